"""Bootstrapped DQN with randomised priors (Osband, Aslanides and Cassirer, 2018, arXiv:1806.03335)."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._agent import Agent
from tfrl.agents._config import OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import MaskConfig, option, share
from tfrl.internal.aliases import Nest
from tfrl.internal.checks import count, integer, non_negative, positive
from tfrl.internal.runtime.variables import counter
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import bootstrapped_dqn
from tfrl.networks import WithPrior
from tfrl.policies import Policy, epsilon_greedy


@dataclasses.dataclass(frozen=True, kw_only=True)
class BootstrappedDQNConfig(MaskConfig, OffPolicyConfig):
    """The options of `BootstrappedDQN`."""

    learning_rate: float = 1e-3
    batch_size: int = 64
    hidden_sizes: tuple[int, ...] = (50, 50)
    activation: str | Callable[..., Any] = "tanh"  # With ReLU, a target that follows so closely lets values diverge.
    max_grad_norm: float | None = 10.0
    buffer_size: int = 100_000
    learning_starts: int = 128
    target_update_interval: int = 4
    tau: float = 1.0
    normalize_observations: bool = True
    normalize_rewards: bool = True

    num_heads: int = option(10, count, "How many value functions there are, each with hidden_sizes of its own.")
    prior_scale: float = option(5.0, non_negative, "The weight of each head's fixed random prior in its values.")
    bootstrap_probability: float = option(1.0, share, "The probability that a head learns from a transition.")
    huber_delta: float = option(100.0, positive, "The loss is quadratic in errors up to this, and linear beyond.")


class BootstrappedDQN(Agent):
    """Bootstrapped DQN, for one discrete action. It explores by following one of K Q-functions (heads) per episode.

    `policy` is the heads' majority vote. `collect_policy` draws a head at each call, `tfrl.train` at each episode.
    The options are the fields of `BootstrappedDQNConfig`.

    Attributes:
        network: From observations to the trainable part of each head's values, `[B, K, A]`.
        prior: From observations to the random part, before `prior_scale`. It is never trained.
    """

    config_class = BootstrappedDQNConfig
    config: BootstrappedDQNConfig

    def build(self) -> Wiring:
        self.actions.require("BootstrappedDQN", "discrete")
        config = self.config
        self.network, self.target, self.prior = (
            self.make_network(self.actions.choices, heads=config.num_heads, name=name)
            for name in ("q", "target", "prior")
        )
        return Wiring(
            network=WithPrior(self.network, self.prior, config.prior_scale),
            policy=_vote,
            collect_policy=lambda q, legal=None: tfp.distributions.Categorical(probs=_vote_shares(q, legal)),
            episode_policy=lambda q, draws, legal=None: _follow(q, tf.cast(draws * config.num_heads, tf.int64), legal),
            objectives=[Objective("td", self.loss, [self.network])],
            targets=[(self.network, self.target)],
            bootstrap_probabilities=[config.bootstrap_probability] * config.num_heads,
        )

    def head_policy(self, k: int) -> Policy:
        """The policy that is greedy for head k, from 0. To explore deeply in your own loop, draw k for each episode."""
        if (k := integer("k", k)) >= self.config.num_heads:
            raise ValueError(f"k must be below num_heads, which is {self.config.num_heads}, but is {k}.")

        def make() -> Policy:
            head = counter(k)  # A variable, so that all heads share one program.
            return self._make_policy(
                lambda q, legal=None: _follow(q, tf.fill(tf.shape(q)[:1], head), legal),
                operator.methodcaller("head_policy", k),
            )

        with self.call_lock, tf.init_scope(), tf.device(self.env_steps.device):
            return self.program_cache.get(("head_policy", k), make)

    def head_values(self, observations: Nest) -> Tensor:
        """For a batch, each head's value of each action, prior included: `[B, K, A]`."""
        return self.reward_unit * self.policy.network_outputs(observations, "head_values")

    def uncertainty(self, observations: Nest) -> Tensor:
        """For a batch, the standard deviation between the heads' values of each action: `[B, A]`."""
        return self.reward_unit * tf.math.reduce_std(self.policy.network_outputs(observations, "uncertainty"), axis=1)

    def loss(self, batch: Batch, seed: Tensor) -> Losses:
        """The heads' TD loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        q_t, prior_t = self.network(batch.observation, training=True), self.prior(batch.observation)
        q_tp1, prior_tp1 = self.target(batch.next_observation), self.prior(batch.next_observation)
        beta, legal_tp1 = self._numbers.prior_scale, self.legal_actions(batch.next_observation)
        step = (q_t, prior_t, batch.action, batch.reward, q_tp1, prior_tp1, batch.terminated, batch.discount, beta)
        loss = bootstrapped_dqn.build_loss(
            *step, batch.bootstrap_masks, legal_tp1, batch.weight, self._numbers.huber_delta
        )
        errors = bootstrapped_dqn.build_td_errors(*step, legal_tp1)  # [B, K]
        taken = tf.gather(q_t + beta * prior_t, batch.action, axis=2, batch_dims=1)  # [B, K]
        metrics = {
            "q": self.reward_unit * tf.reduce_mean(batch.weight * tf.reduce_mean(taken, axis=1)),
            "uncertainty": self.reward_unit * tf.reduce_mean(batch.weight * tf.math.reduce_std(taken, axis=1)),
        }
        # A head that never learns from a transition would keep its error, and so its priority, for good.
        masks = tf.cast(batch.bootstrap_masks, errors.dtype)
        return loss, metrics, tf.math.divide_no_nan(tf.reduce_sum(masks * tf.abs(errors), 1), tf.reduce_sum(masks, 1))


def _follow(q: Tensor, heads: Tensor, legal: Tensor | None) -> tfp.distributions.Distribution:
    return epsilon_greedy(tf.gather(q, heads, batch_dims=1), legal=legal)


def _vote_shares(q: Tensor, legal: Tensor | None) -> Tensor:
    """From `[B, K, A]`, the share of the heads that find each action best: `[B, A]`."""
    votes = epsilon_greedy(q, legal=None if legal is None else legal[:, None]).probs_parameter()
    return tf.reduce_mean(votes, axis=1)


def _vote(q: Tensor, legal: Tensor | None = None) -> tfp.distributions.Distribution:
    """The action with the most votes. Of several, that with the highest mean value."""
    shares = _vote_shares(q, legal)
    return epsilon_greedy(tf.reduce_mean(q, axis=1), legal=shares == tf.reduce_max(shares, axis=1, keepdims=True))
