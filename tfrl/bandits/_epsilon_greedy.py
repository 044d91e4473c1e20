"""Epsilon-greedy."""

import dataclasses

import tensorflow as tf

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._config import LinearConfig
from tfrl.bandits._linear import LinearModel
from tfrl.bandits._model import Belief
from tfrl.bandits._probabilities import uniform
from tfrl.bandits._problem import Problem
from tfrl.base.options import option
from tfrl.internal.checks import fraction


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedyConfig(LinearConfig):
    """The options of `EpsilonGreedy`."""

    epsilon: float = option(0.05, fraction, "The probability of drawing uniformly from the legal arms.")


class EpsilonGreedy(Bandit):
    """Takes a uniformly random legal arm with probability `epsilon`, and else the best under a ridge regression."""

    config_class = EpsilonGreedyConfig

    def _build(self, problem: Problem) -> LinearModel:
        return LinearModel(problem, self.config)

    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        epsilon = self._numbers.epsilon
        return (1 - epsilon) * self._exploit(belief, legal) + epsilon * uniform(legal)

    def _floor(self) -> float:
        return float(max(self.config.min_probability, self.config.epsilon / self.problem.live.sum()))
