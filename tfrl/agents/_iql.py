"""Implicit Q-learning, for learning from a log (Kostrikov, Nair and Levine, 2021, arXiv:2110.06169)."""

import dataclasses

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._actor import ImitatingActor
from tfrl.agents._config import ActorCriticConfig, OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import option
from tfrl.internal.checks import fraction, non_negative, positive
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import iql, one_step_target, per_sample, td3


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(ActorCriticConfig, OffPolicyConfig):
    """The options of `IQL`."""

    buffer_size: int = 100_000
    group_updates: int = 32
    normalize_observations: bool = True
    normalize_rewards: bool = True

    expectile: float = option(
        0.7, fraction, "A state's value is this expectile of its logged actions' values: 0.5 their mean, 1 the best."
    )
    inverse_temperature: float = option(
        3.0, non_negative, "A logged action is imitated with the weight exp(this * advantage). 0 only clones."
    )
    max_weight: float = option(100.0, positive, "The most that this weight may be.")


class IQL(ImitatingActor):
    """Implicit Q-learning, for logs with continuous actions. The options are the fields of `IQLConfig`.

    It values only actions that are in the log, and imitates those that did better than their state's value.

    Attributes:
        actor: From observations to the mean action, with the bounds at -1 and 1.
        critics: Two networks from observations and actions, in those units, to values `[B, 1]`.
        value: From observations to values `[B, 1]`.

    Example:
        >>> agent = tfrl.agents.IQL(log.observation_spec, log.action_spec, seed=0)
        >>> tfrl.train_offline(agent, log)
    """

    config_class = IQLConfig
    config: IQLConfig

    def build(self) -> Wiring:
        self.actions.require(type(self).__name__, "continuous", "unbounded")
        spread, size = self._make_imitator(), self.actions.size
        self.value = self.make_network(1, role="critic", name="value")
        self.critics = [self.make_network(1, role="critic", action_size=size, name=f"critic_{i}") for i in (1, 2)]
        self.target_critics = [self.make_target(self.critics[i - 1], name=f"target_{i}") for i in (1, 2)]
        return Wiring(
            network=self.actor,
            policy=self._likeliest,
            collect_policy=self._distribution,
            objectives=[
                Objective("critic", self.critic_loss, self.critics),
                Objective("value", self.value_loss, [self.value]),
                Objective("actor", self.actor_loss, [self.actor, *spread.values()]),
            ],
            targets=list(zip(self.critics, self.target_critics, strict=True)),
            variables=spread,
        )

    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """Both critics' TD loss, towards the next state's value. Returns it with its metrics and each row's error."""
        v_tp1 = self.value(batch.next_observation)
        step = per_sample(reward=batch.reward, v_tp1=v_tp1, terminated=batch.terminated, discount=batch.discount)
        target = one_step_target(*step)
        q1_t, q2_t = (critic(batch.observation, batch.action, training=True) for critic in self.critics)
        metrics = {"q": self.reward_unit * tf.reduce_mean(batch.weight * tf.minimum(q1_t, q2_t)[:, 0])}
        return td3.build_critic_loss(q1_t, q2_t, target, batch.weight), metrics, td3.build_td_errors(q1_t, q2_t, target)

    def value_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """The expectile regression of each state's value on that of its logged action."""
        v_t = self.value(batch.observation, training=True)
        return iql.build_value_loss(v_t, self._logged_value(batch), self._numbers.expectile, batch.weight)

    def actor_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """The negative log-likelihood of the logged actions, weighted by their advantages."""
        numbers, (log_probs, _) = self._numbers, self._likelihood(batch)
        values = self._logged_value(batch), self.value(batch.observation)
        return iql.build_actor_loss(log_probs, *values, numbers.inverse_temperature, numbers.max_weight, batch.weight)

    def _logged_value(self, batch: Batch) -> Tensor:
        return tf.minimum(*(critic(batch.observation, batch.action) for critic in self.target_critics))
