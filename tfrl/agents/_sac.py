"""Soft actor-critic (Haarnoja et al., 2018: arXiv:1801.01290 and arXiv:1812.05905)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import keras
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._agent import Agent
from tfrl.agents._config import ActorCriticConfig, OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import option
from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import returns, sac
from tfrl.networks import Network
from tfrl.policies import deterministic, squashed_normal
from tfrl.specs import BoundedTensorSpec

_LOG_STDDEV_RANGE = (-10.0, 2.0)  # Below it, float32 can't tell a sample from the mean.


def _temperature(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return checks.non_negative(name, value)
    if value != "auto":
        raise ValueError(f"{name} must be a number or 'auto', but is {value!r}.")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(ActorCriticConfig, OffPolicyConfig):
    """The options of `SAC`."""

    normalize_observations: bool = True
    normalize_rewards: bool = True

    alpha: float | Literal["auto"] = option(
        "auto", _temperature, "The weight of entropy against reward. 'auto' learns it, starting from 1."
    )
    target_entropy: float | None = option(
        None,
        checks.optional(checks.finite),
        "What 'auto' aims at, for actions scaled to [-1, 1]. By default, minus the number of entries that can vary.",
    )
    value_network: bool = option(
        False, checks.flag, "Train the original form, which bootstraps from a state-value network."
    )


class SAC(Agent):
    """Soft actor-critic, for continuous actions with bounds. The options are the fields of `SACConfig`.

    Attributes:
        actor: From observations to the mean and log standard deviation of a normal, before tanh.
        critics: Two networks from observations and actions, scaled to [-1, 1], to soft values `[B, 1]`.
        value: With `value_network=True`, the network from observations to soft values.

    Example:
        >>> agent = tfrl.agents.SAC(env.observation_spec, env.action_spec, seed=0)
        >>> tfrl.train(agent, env, steps=20_000)
    """

    config_class = SACConfig
    config: SACConfig

    def build(self) -> Wiring:
        self.actions.require("SAC", "continuous")
        size = self.actions.size
        self.actor = self.make_network(2 * size, role="actor", name="actor")
        self.critics = [self.make_network(1, role="critic", action_size=size, name=f"critic_{i}") for i in (1, 2)]
        objectives = [
            Objective("critic", self.critic_loss, self.critics),
            Objective("actor", self.actor_loss, [self.actor]),
        ]
        if self.config.value_network:
            self.value = self.make_network(1, role="critic", name="value")
            self.target_value = self.make_target(self.value, name="target_value")
            targets = [(self.value, self.target_value)]
            objectives.append(Objective("value", self.value_loss, [self.value]))
        else:
            self.target_critics = [self.make_target(self.critics[i - 1], name=f"target_{i}") for i in (1, 2)]
            targets = list(zip(self.critics, self.target_critics, strict=True))
        if self.config.alpha == "auto":
            self.log_alpha = keras.Variable(0.0, dtype="float32", name="log_alpha")
            objectives.append(Objective("alpha", self.alpha_loss, [self.log_alpha]))
        return Wiring(
            network=self.actor,
            policy=lambda outputs: deterministic(tf.tanh(outputs[:, :size]), self.action_spec),
            collect_policy=lambda outputs: _distribution(outputs, self.action_spec),
            objectives=objectives,
            targets=targets,
            variables={"log_alpha": self.log_alpha} if self.config.alpha == "auto" else {},
        )

    @property
    def alpha(self) -> Tensor:
        """The current temperature, in the units of the user's rewards."""
        return self.reward_unit * tf.exp(self.log_alpha) if self.config.alpha == "auto" else self._numbers.alpha

    @property
    def scaled_alpha(self) -> Tensor:
        """The same in the units of `batch.reward`, for a loss."""
        return tf.exp(self.log_alpha) if self.config.alpha == "auto" else self._numbers.alpha / self.reward_unit

    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """Both critics' soft TD loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        if self.config.value_network:
            v_tp1 = self.target_value(batch.next_observation)
        else:
            action_tp1, log_prob_tp1 = self._sample(batch.next_observation, seed)
            q1_tp1, q2_tp1 = _values(self.target_critics, batch.next_observation, action_tp1)
            v_tp1 = sac.build_soft_value(q1_tp1, q2_tp1, log_prob_tp1, self.scaled_alpha)
        q_t = _values(self.critics, batch.observation, batch.action, training=True)
        losses = [sac.build_q_loss(q, batch.reward, v_tp1, batch.terminated, batch.discount, batch.weight) for q in q_t]
        errors = [returns.build_td_errors(q, batch.reward, v_tp1, batch.terminated, batch.discount) for q in q_t]
        metrics = {"q": self.reward_unit * tf.reduce_mean(batch.weight * tf.minimum(*q_t)[:, 0])}
        return tf.add_n(losses), metrics, tf.reduce_mean(tf.abs(errors), axis=0)

    def actor_loss(self, batch: Batch, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Minus the soft value of the actor's actions. Returns it with its metrics."""
        action_t, log_prob_t = self._sample(batch.observation, seed, training=True)
        q1_t, q2_t = _values(self.critics, batch.observation, action_t)
        loss = sac.build_pi_loss(log_prob_t, q1_t, q2_t, self.scaled_alpha, batch.weight)
        return loss, {"entropy": -tf.reduce_mean(batch.weight * log_prob_t), "alpha": self.alpha}

    def value_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """With `value_network=True`, the squared error of the soft values."""
        action_t, log_prob_t = self._sample(batch.observation, seed)
        q1_t, q2_t = _values(self.critics, batch.observation, action_t)
        v_t = self.value(batch.observation, training=True)
        return sac.build_v_loss(v_t, q1_t, q2_t, log_prob_t, self.scaled_alpha, batch.weight)

    def alpha_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """With `alpha="auto"`, the loss that moves the entropy towards `target_entropy`."""
        _, log_prob_t = self._sample(batch.observation, seed)  # XLA shares the actor's forward pass.
        target = -float(self.actions.free.sum()) if self.config.target_entropy is None else self._numbers.target_entropy
        return sac.build_alpha_loss(log_prob_t, self.log_alpha.value.read_value(), target, batch.weight)

    def _sample(self, observations: Nest, seed: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Actions in [-1, 1] and their log-probabilities, so that entropy doesn't depend on the units."""
        free = self.actions.free
        unit_spec = BoundedTensorSpec(free.shape, tf.float32, -free, free)
        distribution = _distribution(self.actor(observations, training=training), unit_spec)
        return distribution.experimental_sample_and_log_prob(seed=seed)


def _distribution(outputs: Tensor, action_spec: Spec) -> tfp.distributions.Distribution:
    mean, log_stddev = tf.split(outputs, 2, axis=1)
    return squashed_normal(mean, tf.exp(tf.clip_by_value(log_stddev, *_LOG_STDDEV_RANGE)), action_spec)


def _values(critics: Sequence[Network], observations: Nest, actions: Tensor, training: bool = False) -> list[Tensor]:
    return [critic(observations, actions, training=training) for critic in critics]
