"""SquareCB (Foster and Rakhlin, 2020, arXiv:2002.04926)."""

import dataclasses

import tensorflow as tf

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._config import LinearConfig, exploration
from tfrl.bandits._linear import LinearModel
from tfrl.bandits._model import Belief
from tfrl.bandits._probabilities import best, highest
from tfrl.bandits._problem import Problem

_GREED = 3.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SquareCBConfig(LinearConfig):
    """The options of `SquareCB`."""

    exploration: float = exploration()


class SquareCB(Bandit):
    """Inverse gap weighting: an arm's probability falls with its gap to the best arm, and as rows accumulate.

    A ridge regression predicts the rewards. Every legal arm keeps a probability above 0, so its logs suit off-policy
    evaluation of any policy.
    """

    config_class = SquareCBConfig
    _model: LinearModel

    def _build(self, problem: Problem) -> LinearModel:
        return LinearModel(problem, self.config)

    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        ridge, mean = self._model.ridge, belief.mean
        greedy = best(mean, legal)
        arms = tf.reduce_sum(tf.cast(legal, tf.float64), -1, keepdims=True)
        real = tf.cast(self._model.catalog.live(), tf.float64)
        evidence = arms * tf.reduce_sum(ridge.counts) * tf.reduce_sum(real) / tf.reduce_sum(real * ridge.scales())
        gamma = _GREED / self._numbers.exploration * tf.sqrt(evidence)
        others = tf.where(legal & (greedy == 0), 1 / (arms + gamma * (highest(mean, legal) - mean)), 0)
        return others + greedy * (1 - tf.reduce_sum(others, -1, keepdims=True))
