"""Deep deterministic policy gradient (Lillicrap et al., 2015, arXiv:1509.02971)."""

import dataclasses

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._actor import DeterministicActor
from tfrl.agents._config import ActorCriticConfig, OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import option
from tfrl.internal.checks import non_negative
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import ddpg, returns


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(ActorCriticConfig, OffPolicyConfig):
    """The options of `DDPG`."""

    learning_rate: float = 1e-3
    learning_starts: int = 1000
    group_updates: int = 32
    normalize_observations: bool = True
    normalize_rewards: bool = True

    action_noise: float = option(
        0.1, non_negative, "The standard deviation of exploration noise, as a fraction of half the action's range."
    )


class DDPG(DeterministicActor):
    """Deep deterministic policy gradient, for continuous actions with bounds. The options are in `DDPGConfig`.

    Attributes:
        actor: From observations to actions, before tanh.
        critic: From observations and actions, scaled to [-1, 1], to values `[B, 1]`.
    """

    config_class = DDPGConfig
    config: DDPGConfig

    def build(self) -> Wiring:
        self.actions.require("DDPG", "continuous")
        size = self.actions.size
        self.actor = self.make_network(size, role="actor", name="actor")
        self.target_actor = self.make_target(self.actor, name="target_actor")
        self.critic = self.make_network(1, role="critic", action_size=size, name="critic")
        self.target_critic = self.make_target(self.critic, name="target_critic")
        return Wiring(
            network=self.actor,
            policy=self._deterministic,
            collect_policy=self._noisy,
            objectives=[
                Objective("critic", self.critic_loss, [self.critic]),
                Objective("actor", self.actor_loss, [self.actor]),
            ],
            targets=[(self.critic, self.target_critic), (self.actor, self.target_actor)],
        )

    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """The TD loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        q_tp1 = self.target_critic(batch.next_observation, tf.tanh(self.target_actor(batch.next_observation)))
        q_t = self.critic(batch.observation, batch.action, training=True)
        loss = ddpg.build_critic_loss(q_t, batch.reward, q_tp1, batch.terminated, batch.discount, batch.weight)
        errors = returns.build_td_errors(q_t, batch.reward, q_tp1, batch.terminated, batch.discount)
        return loss, {"q": self.reward_unit * tf.reduce_mean(batch.weight * q_t[:, 0])}, errors

    def actor_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """Minus the value of the actor's actions."""
        action_t = tf.tanh(self.actor(batch.observation, training=True))
        return ddpg.build_actor_loss(self.critic(batch.observation, action_t), batch.weight)
