"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347)."""

import dataclasses

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._actor import StochasticActor
from tfrl.agents._config import ActorCriticConfig, OnPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import MaskConfig, option
from tfrl.internal.checks import count, finite, non_negative, optional, positive
from tfrl.learners import Objective, RolloutBatch
from tfrl.losses import ppo
from tfrl.policies.distributions import parts_in


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(MaskConfig, ActorCriticConfig, OnPolicyConfig):
    """The options of `PPO`."""

    batch_size: int = 64
    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    max_grad_norm: float | None = 0.5
    normalize_observations: bool = True

    clip_range: float = option(0.2, positive, "The objective clips probability ratios to within this of 1.")
    value_clip_range: float | None = option(
        None, optional(positive), "Clips a value's change in one round to this, after any reward normalisation."
    )
    entropy_coef: float = option(0.0, non_negative, "The weight of the policy's entropy in the loss.")
    value_coef: float = option(0.5, non_negative, "The weight of the value's error in the loss.")
    initial_log_std: float = option(
        0.0, finite, "The log of the initial standard deviation of float actions, in units of half their range."
    )
    recurrent_size: int | None = option(
        None, optional(count), "The units of an LSTM after the encoder, with which the agent remembers an episode."
    )


class PPO(StochasticActor):
    """Proximal policy optimisation, for every kind of action. The options are the fields of `PPOConfig`.

    Attributes:
        actor: From observations to logits or, for float actions, to their mean with the bounds at -1 and 1.
        value: From observations to values `[B, 1]`.
        log_std: For float actions, the log of their standard deviation `[size]`. It doesn't depend on the state.
        recurrent: With `recurrent_size`, the encoder and the LSTM. `actor` and `value` then both take its outputs.

    Example:
        >>> agent = tfrl.agents.PPO(env.observation_spec, env.action_spec, seed=0)
        >>> tfrl.train(agent, env, steps=100_000)
    """

    config_class = PPOConfig
    config: PPOConfig

    def build(self) -> Wiring:
        size = self.config.recurrent_size
        self.recurrent = None if size is None else self.make_recurrent(size)
        spread = self._make_actor(self.config.initial_log_std, after=self.recurrent)
        self.value = self.make_network(1, role="critic", after=self.recurrent, name="value")
        trains = [self.actor, self.value, *spread.values(), *([self.recurrent] if size else [])]
        return Wiring(
            network=self.actor,
            policy=self._likeliest,
            collect_policy=self._distribution,
            objectives=[Objective("ppo", self.loss, trains)],
            variables=spread,
            value=self.value,
            recurrent=self.recurrent,
        )

    def loss(self, batch: RolloutBatch, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum of the policy, value and entropy losses. Returns the loss and its metrics."""
        numbers, outputs = self._numbers, self.actor(batch.inputs, training=True)
        distribution = self._distribution(outputs, self.legal_actions(batch.observation))
        log_probs = tf.cast(distribution.log_prob(batch.action), tf.float32)
        entropy, values = self._entropy(distribution), self.value(batch.inputs, training=True)

        policy_loss = ppo.build_policy_loss(
            log_probs, batch.log_prob, batch.advantage, numbers.clip_range, batch.weight
        )
        value_clip = None if self.config.value_clip_range is None else numbers.value_clip_range
        value_loss = ppo.build_value_loss(
            values, batch.returns, batch.value, value_clip, numbers.value_coef, True, batch.weight
        )
        entropy_loss = ppo.build_entropy_loss(entropy, numbers.entropy_coef, batch.weight)
        return policy_loss + value_loss + entropy_loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": tf.reduce_mean(batch.weight * entropy),
            "approx_kl": ppo.build_approx_kl(log_probs, batch.log_prob, batch.weight),
        }

    def _entropy(self, distribution: tfp.distributions.Distribution) -> Tensor:
        """A clipped normal mixes mass with density, so that of floats is the entropy before the clip."""
        stddevs, total = self._stddevs(), tf.zeros(distribution.batch_shape_tensor())
        for part, own in zip(self.actions.parts, self.actions.split(parts_in(distribution)), strict=True):
            if part.discrete:
                total += own.entropy()
            else:
                total += tf.reduce_sum(part.free * tfp.distributions.Normal(0.0, next(stddevs)).entropy())
        return total
