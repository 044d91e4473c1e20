"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347)."""

import dataclasses

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._actor import StochasticActor
from tfrl.agents._config import ActorCriticConfig, OnPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import MaskConfig, option
from tfrl.internal.checks import finite, non_negative, optional, positive
from tfrl.learners import Objective, RolloutBatch
from tfrl.losses import ppo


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


class PPO(StochasticActor):
    """Proximal policy optimisation, for every kind of action. The options are the fields of `PPOConfig`.

    Attributes:
        actor: From observations to logits or, for float actions, to their mean with the bounds at -1 and 1.
        value: From observations to values `[B, 1]`.
        log_std: For float actions, the log of their standard deviation `[size]`. It doesn't depend on the state.

    Example:
        >>> agent = tfrl.agents.PPO(env.observation_spec, env.action_spec, seed=0)
        >>> tfrl.train(agent, env, steps=100_000)
    """

    config_class = PPOConfig
    config: PPOConfig

    def build(self) -> Wiring:
        spread = self._make_actor(self.config.initial_log_std)
        self.value = self.make_network(1, role="critic", name="value")
        return Wiring(
            network=self.actor,
            policy=self._likeliest,
            collect_policy=self._distribution,
            objectives=[Objective("ppo", self.loss, [self.actor, self.value, *spread.values()])],
            variables=spread,
            value=self.value,
        )

    def loss(self, batch: RolloutBatch, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum of the policy, value and entropy losses. Returns the loss and its metrics."""
        numbers, outputs = self._numbers, self.actor(batch.observation, training=True)
        distribution = self._distribution(outputs, self.legal_actions(batch.observation))
        log_probs = tf.cast(distribution.log_prob(batch.action), tf.float32)
        if self.actions.discrete:
            entropy = distribution.entropy()
        else:  # A clipped normal mixes mass with density, so this is the entropy before the clip.
            entries = tfp.distributions.Normal(outputs, tf.exp(self.log_std)).entropy()
            entropy = tf.reduce_sum(self.actions.free * entries, axis=1)
        values = self.value(batch.observation, training=True)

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
