"""What SAC, TQC and CrossQ share: a squashed normal actor, and a temperature that weighs its entropy."""

import abc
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
from tfrl.losses import sac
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
class SoftConfig(ActorCriticConfig, OffPolicyConfig):
    """The options of every agent that maximises reward plus entropy."""

    group_updates: int = 32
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


class SoftActorCritic(Agent):
    """Its `build` calls `_make_networks`, and returns `_wiring`.

    Attributes:
        actor: From observations to the mean and log standard deviation of a normal, before tanh.
        critics: Networks from observations and actions, scaled to [-1, 1], to soft values.
    """

    config: SoftConfig

    @property
    def alpha(self) -> Tensor:
        """The current temperature, in the units of the user's rewards."""
        return self.reward_unit * tf.exp(self.log_alpha) if self.config.alpha == "auto" else self._numbers.alpha

    @property
    def scaled_alpha(self) -> Tensor:
        """The same in the units of `batch.reward`, for a loss."""
        return tf.exp(self.log_alpha) if self.config.alpha == "auto" else self._numbers.alpha / self.reward_unit

    @abc.abstractmethod
    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """The critics' loss, its metrics, and each row's TD error for priorities."""

    def actor_loss(self, batch: Batch, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Minus the soft value of the actor's actions. Returns it with its metrics."""
        action_t, log_prob_t = self._sample(batch.observation, seed, training=True)
        loss = self._pi_loss(log_prob_t, values(self.critics, batch.observation, action_t), batch.weight)
        return loss, {"entropy": -tf.reduce_mean(batch.weight * log_prob_t), "alpha": self.alpha}

    def alpha_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """With `alpha="auto"`, the loss that moves the entropy towards `target_entropy`."""
        _, log_prob_t = self._sample(batch.observation, seed)  # XLA shares the actor's forward pass.
        target = -float(self.actions.free.sum()) if self.config.target_entropy is None else self._numbers.target_entropy
        return sac.build_alpha_loss(log_prob_t, self.log_alpha.value.read_value(), target, batch.weight)

    def _make_networks(self, critics: int = 2, outputs: int = 1, **layers: Any) -> None:
        self.actions.require(type(self).__name__, "continuous")
        size = self.actions.size
        self.actor = self.make_network(2 * size, role="actor", name="actor", **layers)
        self.critics = [
            self.make_network(outputs, role="critic", action_size=size, name=f"critic_{i + 1}", **layers)
            for i in range(critics)
        ]

    def _make_targets(self) -> list[tuple[Network, Network]]:
        self.target_critics = [self.make_target(x, name=f"target_{i + 1}") for i, x in enumerate(self.critics)]
        return list(zip(self.critics, self.target_critics, strict=True))

    def _wiring(self, targets: Sequence[tuple[Network, Network]], *more: Objective, policy_delay: int = 1) -> Wiring:
        objectives = [
            Objective("critic", self.critic_loss, self.critics),
            Objective("actor", self.actor_loss, [self.actor], every=policy_delay),
            *more,
        ]
        if self.config.alpha == "auto":
            self.log_alpha = keras.Variable(0.0, dtype="float32", name="log_alpha")
            objectives.append(Objective("alpha", self.alpha_loss, [self.log_alpha], every=policy_delay))
        return Wiring(
            network=self.actor,
            policy=lambda outputs: deterministic(tf.tanh(outputs[:, : self.actions.size]), self.action_spec),
            collect_policy=lambda outputs: _distribution(outputs, self.action_spec),
            objectives=objectives,
            targets=targets,
            variables={"log_alpha": self.log_alpha} if self.config.alpha == "auto" else {},
        )

    def _pi_loss(self, log_prob_t: Tensor, q_t: list[Tensor], weights: Tensor) -> Tensor:
        """From what each critic makes of the actor's actions."""
        return sac.build_pi_loss(log_prob_t, *q_t, self.scaled_alpha, weights)

    def _sample(self, observations: Nest, seed: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Actions in [-1, 1] and their log-probabilities, so that entropy doesn't depend on the units."""
        free = self.actions.free
        unit_spec = BoundedTensorSpec(free.shape, tf.float32, -free, free)
        distribution = _distribution(self.actor(observations, training=training), unit_spec)
        return distribution.experimental_sample_and_log_prob(seed=seed)


def values(critics: Sequence[Network], observations: Nest, actions: Tensor, training: bool = False) -> list[Tensor]:
    return [critic(observations, actions, training=training) for critic in critics]


def _distribution(outputs: Tensor, action_spec: Spec) -> tfp.distributions.Distribution:
    mean, log_stddev = tf.split(outputs, 2, axis=1)
    return squashed_normal(mean, tf.exp(tf.clip_by_value(log_stddev, *_LOG_STDDEV_RANGE)), action_spec)
