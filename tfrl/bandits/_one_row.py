"""A short way through the checks for the commonest call: one row of finite numbers, among numbered arms."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.bandits._problem import Problem
from tfrl.specs import CategoricalSpec
from tfrl.specs.types import LARGEST


class OneRow:
    """Each method gives what `Inputs` would, or None if there is any doubt. It leaves all refusals to `Inputs`."""

    def __init__(self, problem: Problem) -> None:
        spec, arms = problem.features.spec, problem.actions.spec
        plain = isinstance(spec, tf.TensorSpec) and spec.dtype in (tf.float32, tf.float64) and spec.shape.rank == 1
        plain &= not (problem.blind or problem.limit_keys or isinstance(arms, CategoricalSpec)) and problem.live.any()
        self._shapes = {(spec.shape[0],), (1, spec.shape[0])} if plain else set()
        if plain:
            self._dtype, self._arms = spec.dtype.as_numpy_dtype, range(int(arms.minimum), int(arms.maximum) + 1)

    def context(self, given: object) -> np.ndarray | None:
        """The leaf `[1, D]`."""
        if type(given) is not np.ndarray or given.shape not in self._shapes or given.dtype.kind != "f":
            return None
        if not float(np.maximum.reduce(np.abs(given), None)) <= LARGEST:
            return None
        if given.dtype != self._dtype:
            with np.errstate(under="ignore"):
                given = given.astype(self._dtype)
        return given.reshape(1, -1)

    def outcome(self, context: object, action: object, reward: object) -> list[np.ndarray] | None:
        """The leaves of `Rows`."""
        if (leaf := self.context(context)) is None:
            return None
        arm, paid = _one(action), _one(reward)
        if type(arm) is not int or arm not in self._arms or type(paid) not in (float, int, bool):
            return None
        if not abs(paid) <= 2**53:
            return None
        return [leaf, np.array([arm - self._arms.start], np.int64), np.array([paid], np.float64)]


def _one(given: object) -> Any:
    """A NumPy scalar, or a vector of one, as Python's number."""
    if isinstance(given, np.generic) or (type(given) is np.ndarray and given.shape == (1,)):
        return given.item() if given.dtype.kind in "biuf" else None
    return given
