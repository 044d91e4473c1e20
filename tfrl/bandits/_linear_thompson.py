"""Thompson sampling with linear rewards (Agrawal and Goyal, 2013, arXiv:1209.3352)."""

import dataclasses

import tensorflow as tf

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._config import LinearConfig, exploration
from tfrl.bandits._linear import LinearModel
from tfrl.bandits._model import Belief
from tfrl.bandits._probabilities import normal_thompson
from tfrl.bandits._problem import Problem


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearThompsonConfig(LinearConfig):
    """The options of `LinearThompson`."""

    exploration: float = exploration()


class LinearThompson(Bandit):
    """Takes each arm with the probability that it is the best, under the posterior of a ridge regression.

    Example:
        >>> bandit = tfrl.bandits.LinearThompson(8, CategoricalSpec(["email", "push"]), seed=0)
    """

    config_class = LinearThompsonConfig

    def _build(self, problem: Problem) -> LinearModel:
        return LinearModel(problem, self.config)

    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        return normal_thompson(belief, self._numbers.exploration, legal)
