"""LinUCB (Li, Chu, Langford and Schapire, 2010, arXiv:1003.0146)."""

import dataclasses

import tensorflow as tf

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._config import LinearConfig, exploration
from tfrl.bandits._linear import LinearModel
from tfrl.bandits._model import Belief
from tfrl.bandits._probabilities import best
from tfrl.bandits._problem import Problem

_STANDARD_ERRORS = 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinUCBConfig(LinearConfig):
    """The options of `LinUCB`."""

    exploration: float = exploration()


class LinUCB(Bandit):
    """Takes the arm with the highest upper confidence bound under a ridge regression.

    It is deterministic except for ties. To use its logs for off-policy evaluation, set `min_probability`.

    Example:
        >>> bandit = tfrl.bandits.LinUCB(32, 20)  # 32 features, 20 arms
    """

    config_class = LinUCBConfig

    def _build(self, problem: Problem) -> LinearModel:
        return LinearModel(problem, self.config)

    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        mean, width = belief
        return best(mean + _STANDARD_ERRORS * self._numbers.exploration * width, legal)
