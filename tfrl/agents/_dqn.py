"""Deep Q-learning (Mnih et al., 2015), double (arXiv:1509.06461) and dueling (arXiv:1511.06581)."""

import dataclasses

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._agent import Agent
from tfrl.agents._config import OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import MaskConfig, option
from tfrl.internal.checks import count, flag, fraction, optional, positive
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import dqn
from tfrl.policies import categorical, epsilon_greedy


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(MaskConfig, OffPolicyConfig):
    """The options of `DQN`."""

    learning_rate: float = 5e-4
    batch_size: int = 128
    max_grad_norm: float | None = 10.0
    learning_starts: int = 1000
    train_every: int = 4
    group_updates: int = 32
    target_update_interval: int = 100
    tau: float = 1.0
    normalize_observations: bool = True
    normalize_rewards: bool = True

    double: bool = option(True, flag, "Let the online network choose the next action, and the target network value it.")
    dueling: bool = option(False, flag, "Learn the state's value and each action's advantage separately.")
    huber_delta: float = option(100.0, positive, "The loss is quadratic in errors up to this, and linear beyond.")
    epsilon_start: float = option(1.0, fraction, "The initial probability of a uniformly random action.")
    epsilon_end: float = option(0.1, fraction, "The probability of a random action after epsilon_steps.")
    epsilon_steps: int = option(10_000, count, "Transitions over which epsilon moves linearly from start to end.")
    temperature: float | None = option(
        None, optional(positive), "Explore by softmax(q / temperature), in place of epsilon-greedy."
    )


class DQN(Agent):
    """Deep Q-learning, for one discrete action. The options are the fields of `DQNConfig`.

    Attributes:
        network: From observations to each action's value or, with `dueling`, to the state's value and the advantages.

    Example:
        >>> agent = tfrl.agents.DQN(env.observation_spec, env.action_spec, dueling=True, seed=0)
        >>> tfrl.train(agent, env, steps=50_000)
    """

    config_class = DQNConfig
    config: DQNConfig

    def build(self) -> Wiring:
        self.actions.require(type(self).__name__, "discrete")
        outputs = self.actions.choices + self.config.dueling
        self.network = self.make_network(outputs, name="q")
        self.target = self.make_target(self.network, name="target")
        return Wiring(
            network=self.network,
            policy=lambda outputs, legal=None: epsilon_greedy(self._q(outputs), legal=legal),
            collect_policy=lambda outputs, legal=None: self._explore(self._q(outputs), legal),
            objectives=[Objective("td", self.loss, [self.network])],
            targets=[(self.network, self.target)],
        )

    def _q(self, outputs: Tensor) -> Tensor:
        if not self.config.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)

    def _explore(self, q: Tensor, legal: Tensor | None) -> tfp.distributions.Distribution:
        numbers = self._numbers
        if self.config.temperature is not None:
            return categorical(q * (self.reward_unit / numbers.temperature), self.action_spec, legal=legal)
        left = 1 - tf.minimum(tf.cast(self.exploration_steps, tf.float32) / numbers.epsilon_steps, 1)
        epsilon = numbers.epsilon_end + left * (numbers.epsilon_start - numbers.epsilon_end)
        return epsilon_greedy(q, epsilon, legal=legal)

    def loss(self, batch: Batch, seed: Tensor) -> Losses:
        """The Huber TD loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        q_tp1 = self._q(self.target(batch.next_observation))
        selector_tp1 = self._q(self.network(batch.next_observation)) if self.config.double else None
        q_t = self._q(self.network(batch.observation, training=True))
        legal_tp1 = self.legal_actions(batch.next_observation)
        step = (q_t, batch.action, batch.reward, q_tp1, batch.terminated, batch.discount, selector_tp1, legal_tp1)
        loss = dqn.build_loss(*step, weights=batch.weight, delta=self._numbers.huber_delta)
        best = epsilon_greedy(q_t, legal=self.legal_actions(batch.observation)).mode()
        metrics = {"q": self.reward_unit * tf.reduce_mean(batch.weight * tf.gather(q_t, best, batch_dims=1))}
        return *self._regularized(loss, metrics, q_t, batch), dqn.build_td_errors(*step)

    def _regularized(
        self, loss: Tensor, metrics: dict[str, Tensor], q_t: Tensor, batch: Batch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Where a subclass adds a loss on the same values."""
        return loss, metrics
