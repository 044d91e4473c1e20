"""Soft actor-critic (Haarnoja et al., 2018: arXiv:1801.01290 and arXiv:1812.05905)."""

import dataclasses

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._soft import SoftActorCritic, SoftConfig, values
from tfrl.agents._wiring import Wiring
from tfrl.base.options import option
from tfrl.internal.checks import flag
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import returns, sac


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(SoftConfig):
    """The options of `SAC`."""

    value_network: bool = option(False, flag, "Train the original form, which bootstraps from a state-value network.")


class SAC(SoftActorCritic):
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
        self._make_networks()
        if not self.config.value_network:
            return self._wiring(self._make_targets())
        self.value = self.make_network(1, role="critic", name="value")
        self.target_value = self.make_target(self.value, name="target_value")
        return self._wiring([(self.value, self.target_value)], Objective("value", self.value_loss, [self.value]))

    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """Both critics' soft TD loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        if self.config.value_network:
            v_tp1 = self.target_value(batch.next_observation)
        else:
            action_tp1, log_prob_tp1 = self._sample(batch.next_observation, seed)
            q1_tp1, q2_tp1 = values(self.target_critics, batch.next_observation, action_tp1)
            v_tp1 = sac.build_soft_value(q1_tp1, q2_tp1, log_prob_tp1, self.scaled_alpha)
        q_t = values(self.critics, batch.observation, batch.action, training=True)
        losses = [sac.build_q_loss(q, batch.reward, v_tp1, batch.terminated, batch.discount, batch.weight) for q in q_t]
        errors = [returns.build_td_errors(q, batch.reward, v_tp1, batch.terminated, batch.discount) for q in q_t]
        metrics = {"q": self.reward_unit * tf.reduce_mean(batch.weight * tf.minimum(*q_t)[:, 0])}
        return tf.add_n(losses), metrics, tf.reduce_mean(tf.abs(errors), axis=0)

    def value_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """With `value_network=True`, the squared error of the soft values."""
        action_t, log_prob_t = self._sample(batch.observation, seed)
        q1_t, q2_t = values(self.critics, batch.observation, action_t)
        v_t = self.value(batch.observation, training=True)
        return sac.build_v_loss(v_t, q1_t, q2_t, log_prob_t, self.scaled_alpha, batch.weight)
