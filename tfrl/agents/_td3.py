"""Twin delayed DDPG (Fujimoto, van Hoof and Meger, 2018, arXiv:1802.09477)."""

import dataclasses

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._actor import DeterministicActor
from tfrl.agents._ddpg import DDPGConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import option
from tfrl.internal.checks import count, non_negative
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import td3


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(DDPGConfig):
    """The options of `TD3`."""

    target_update_interval: int = option(
        None, count, "Gradient steps between updates of the target networks. None means policy_delay."
    )
    policy_delay: int = option(2, count, "Gradient steps between updates of the actor.")
    target_noise: float = option(
        0.2, non_negative, "The standard deviation of the noise on the target's action, in action_noise's units."
    )
    target_noise_clip: float = option(0.5, non_negative, "The target's noise is clipped to plus or minus this.")

    def __post_init__(self) -> None:
        if self.target_update_interval is None:
            object.__setattr__(self, "target_update_interval", count("policy_delay", self.policy_delay))
        super().__post_init__()


class TD3(DeterministicActor):
    """Twin delayed DDPG, for continuous actions with bounds. The options are the fields of `TD3Config`.

    Attributes:
        actor: From observations to actions, before tanh.
        critics: Two networks from observations and actions, scaled to [-1, 1], to values `[B, 1]`.
    """

    config_class = TD3Config
    config: TD3Config

    def build(self) -> Wiring:
        self.actions.require(type(self).__name__, "continuous")
        size = self.actions.size
        self.actor = self.make_network(size, role="actor", name="actor")
        self.target_actor = self.make_target(self.actor, name="target_actor")
        self.critics = [self.make_network(1, role="critic", action_size=size, name=f"critic_{i}") for i in (1, 2)]
        self.target_critics = [self.make_target(self.critics[i - 1], name=f"target_{i}") for i in (1, 2)]
        return Wiring(
            network=self.actor,
            policy=self._deterministic,
            collect_policy=self._noisy,
            objectives=[
                Objective("critic", self.critic_loss, self.critics),
                Objective("actor", self.actor_loss, [self.actor], every=self.config.policy_delay),
            ],
            targets=[*zip(self.critics, self.target_critics, strict=True), (self.actor, self.target_actor)],
        )

    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """Both critics' TD loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        action_tp1 = tf.tanh(self.target_actor(batch.next_observation))
        noise = tf.random.stateless_normal(tf.shape(action_tp1), seed, stddev=self._numbers.target_noise)
        action_tp1 = td3.build_smoothed_action(action_tp1, noise, self._numbers.target_noise_clip)
        q1_tp1, q2_tp1 = (critic(batch.next_observation, action_tp1) for critic in self.target_critics)
        target = td3.build_target(batch.reward, q1_tp1, q2_tp1, batch.terminated, batch.discount)
        q1_t, q2_t = (critic(batch.observation, batch.action, training=True) for critic in self.critics)
        loss = td3.build_critic_loss(q1_t, q2_t, target, batch.weight)
        errors = td3.build_td_errors(q1_t, q2_t, target)
        return loss, {"q": self.reward_unit * tf.reduce_mean(batch.weight * tf.minimum(q1_t, q2_t)[:, 0])}, errors

    def actor_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """Minus the value of the actor's actions."""
        action_t = tf.tanh(self.actor(batch.observation, training=True))
        q1_t, q2_t = (critic(batch.observation, action_t) for critic in self.critics)
        return -td3.build_actor_loss(q1_t, q2_t, batch.weight)
