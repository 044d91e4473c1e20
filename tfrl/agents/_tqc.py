"""Truncated quantile critics (Kuznetsov, Shvechikov, Grishin and Vetrov, 2020, arXiv:2005.04269)."""

import dataclasses

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._soft import SoftActorCritic, SoftConfig, values
from tfrl.agents._wiring import Wiring
from tfrl.base.options import option
from tfrl.internal.checks import count, integer
from tfrl.learners import Batch, Losses
from tfrl.losses import tqc


@dataclasses.dataclass(frozen=True, kw_only=True)
class TQCConfig(SoftConfig):
    """The options of `TQC`."""

    num_critics: int = option(2, count, "How many critics it has.")
    quantiles: int = option(25, count, "The quantiles of the return that each critic gives.")
    dropped_quantiles: int = option(2, integer, "For each critic, how many of the pooled target's highest to drop.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.quantiles:
            raise ValueError(f"dropped_quantiles must be below quantiles, {self.quantiles}, or none would be left.")


class TQC(SoftActorCritic):
    """SAC with critics that give quantiles of the return. The options are the fields of `TQCConfig`.

    It keeps values from being overestimated by dropping the highest quantiles, which is finer than SAC's minimum.

    Attributes:
        actor: As in `SAC`.
        critics: Networks from observations and actions, scaled to [-1, 1], to `[B, quantiles]`.

    Example:
        >>> agent = tfrl.agents.TQC(env.observation_spec, env.action_spec, seed=0)
        >>> tfrl.train(agent, env, steps=20_000)
    """

    config_class = TQCConfig
    config: TQCConfig

    def build(self) -> Wiring:
        self._make_networks(self.config.num_critics, self.config.quantiles)
        return self._wiring(self._make_targets())

    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """The critics' quantile loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        action_tp1, log_prob_tp1 = self._sample(batch.next_observation, seed)
        z_tp1 = tf.stack(values(self.target_critics, batch.next_observation, action_tp1), 1)
        ending = batch.terminated, batch.discount, self.scaled_alpha
        target = tqc.build_target(z_tp1, log_prob_tp1, batch.reward, *ending, self.config.dropped_quantiles)
        z_t = tf.stack(values(self.critics, batch.observation, batch.action, training=True), 1)
        q_t = tf.reduce_mean(z_t, [1, 2])
        metrics = {"q": self.reward_unit * tf.reduce_mean(batch.weight * q_t)}
        return tqc.build_critic_loss(z_t, target, batch.weight), metrics, tf.reduce_mean(target, 1) - q_t

    def _pi_loss(self, log_prob_t: Tensor, q_t: list[Tensor], weights: Tensor) -> Tensor:
        return tqc.build_actor_loss(log_prob_t, tf.stack(q_t, 1), self.scaled_alpha, weights)
