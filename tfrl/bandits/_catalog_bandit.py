"""A bandit for large catalogues, on hashed crosses of ids and features."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._config import ContextualConfig, exploration
from tfrl.bandits._hashed import HashedModel
from tfrl.bandits._model import Belief
from tfrl.bandits._probabilities import highest, uniform
from tfrl.bandits._problem import Problem
from tfrl.base.options import option
from tfrl.internal import checks
from tfrl.internal.runtime.devices import require_device_memory

_OPTIMISM, _TEMPERATURE = 1.3, 0.1  # In standard errors.


def _table_size(name: str, value: object) -> int:
    if (size := checks.count(name, value)) & (size - 1) or size > 2**30:
        raise ValueError(f"{name} must be a power of two up to 2**30, such as {2**22}, but is {value!r}.")
    return size


@dataclasses.dataclass(frozen=True, kw_only=True)
class CatalogBanditConfig(ContextualConfig):
    """The options of `CatalogBandit`."""

    exploration: float = exploration()
    table_size: int = option(2**22, _table_size, "How many weights it has room for, at 10 bytes each.")


class CatalogBandit(Bandit):
    """Learns from ids, words and numbers, and from each one's cross with each item's name and features.

    It finds by itself which crosses matter, and its memory is that of one table, however many users and items there
    are. Rewards of 0 and 1 get a logistic link. It draws from a softmax of optimistic scores, with a uniform share that
    falls as it learns, so every arm on offer keeps a probability above 0.

    Example:
        >>> spec = {"user": IdSpec(), "age": tf.TensorSpec(()), "candidates": IdSpec(many=True)}
        >>> shop = tfrl.bandits.CatalogBandit(spec, items, candidates="candidates", seed=0)
        >>> page = shop.rank(visits, 3)
        >>> shop.update(visits, page.action, clicks)
    """

    config_class = CatalogBanditConfig
    _model: HashedModel
    _learns_from = "hashed"

    def _build(self, problem: Problem) -> HashedModel:
        size = self.config.table_size
        require_device_memory(f"A table of {size:,} weights", 30 * size, "Lower table_size.")
        return HashedModel(problem, size, self._numbers)

    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        exploration, equal = self._numbers.exploration, uniform(legal)
        scores = belief.mean + exploration * _OPTIMISM * belief.width
        temperature = exploration * _TEMPERATURE * tf.reduce_sum(equal * belief.width, -1, keepdims=True)
        weights = tf.where(
            legal, tf.exp((scores - highest(scores, legal)) / tf.maximum(temperature, 1e-300)), np.float64(0)
        )
        share = exploration * tf.math.rsqrt(tf.square(exploration) + self._model.link.rows())
        return (1 - share) * weights / tf.reduce_sum(weights, -1, keepdims=True) + share * equal
