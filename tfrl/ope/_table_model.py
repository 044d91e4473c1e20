"""Values in a table, for logs in which the same situations come again and again."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrl.ope._steps import Model, Steps, Task
from tfrl.specs.nests import leaves_by_path

_ROWS_IN_A_CELL, _WIDEST, _MOST_CELLS, _MOST_SWEEPS = 10, 256, 2**24, 10_000


class TableModel(Model):
    """A cell that has no rows takes the mean of its action, or else of all, at the same time in the episode."""

    def __init__(self, task: Task, steps: Steps) -> None:
        self._task, self._times = task, task.time_limit or 1
        self._states, keys = pd.factorize(self._keys(steps, slice(None)))
        self._index, self._width, self._source = pd.Index(keys), steps.chances.shape[1] + 1, steps
        self._state_times = np.zeros(len(keys), np.int64)
        self._state_times[self._states] = self._time(steps.times)

    @classmethod
    def if_suited(cls, task: Task, steps: Steps) -> "TableModel | None":
        numbers = sum(leaf[0].size if leaf.ndim > 1 else 1 for _, leaf in leaves_by_path(steps.observations))
        if steps.options is not None or numbers > _WIDEST:
            return None
        model = cls(task, steps)
        cells = len(pd.unique(model._states[: len(steps.actions)] * model._width + steps.actions))
        filled = not numbers or cells * _ROWS_IN_A_CELL <= len(steps.actions)
        return model if filled and len(model._index) * model._width <= _MOST_CELLS else None

    def fit(self, steps: Steps, rows: np.ndarray) -> np.ndarray:
        """A row of values for each state, and then for an unknown state at each time."""
        states, width, task = len(self._index), self._width, self._task
        cells, seen = pd.factorize(self._states[rows] * width + steps.actions[rows])
        counts = np.bincount(cells)
        rewards, returns = (np.bincount(cells, values[rows]) / counts for values in (steps.rewards, steps.returns))
        times = self._state_times[seen // width]
        groups = times * width + seen % width
        all_times = np.concatenate([self._state_times, np.arange(self._times)])

        def table(values: np.ndarray) -> np.ndarray:
            means = np.full((self._times, 1), np.average(values, weights=counts))
            for group, shape in [(times, (self._times, 1)), (groups, (self._times, width))]:
                total, count = (np.bincount(group, x, np.prod(shape)).reshape(shape) for x in (values * counts, counts))
                means = np.where(count > 0, total / np.maximum(count, 1), means)
            filled = means[all_times]
            filled.flat[seen] = values
            return filled

        if not (onward := steps.following[rows] >= 0).any():
            return table(rewards)
        following = steps.following[rows[onward]]
        reached, share = self._states[following], 1 / counts[cells[onward]]
        moves = sparse.csr_array((share, (cells[onward], reached)), (len(seen), states))
        visits = sparse.csr_array((1 / np.bincount(reached)[reached], (reached, following)), (states, len(steps.times)))
        chances, values = visits @ steps.chances, returns
        for _ in range(_MOST_SWEEPS):
            onward_values = np.einsum("sc,sc->s", chances, table(values)[:states, :-1])
            values, before = task.clip(rewards + task.gamma * (moves @ onward_values), times), values
            if np.abs(values - before).max() <= 1e-9 * np.abs(values).max():
                break
        return table(values)

    def predict(self, fitted: Any, steps: Steps, situations: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        if steps is self._source:
            return fitted[self._states[situations]]
        states = self._index.get_indexer(self._keys(steps, situations))
        return fitted[np.where(states < 0, len(self._index) + self._time(steps.times[situations]), states)]

    def _groups(self, steps: Steps) -> np.ndarray:
        return self._states

    def _time(self, times: np.ndarray) -> np.ndarray:
        return np.minimum(times, self._times - 1)

    def _keys(self, steps: Steps, situations: Any) -> np.ndarray:
        """A 64-bit hash of each situation's observation and time."""
        keys = pd.util.hash_array(self._time(steps.times[situations]))
        for _, leaf in leaves_by_path(steps.observations):
            for column in leaf[situations].reshape(len(keys), -1).T:
                # One number must have one hash, whatever its dtype or the sign of its zero.
                exact = column.dtype == object or (column.dtype.kind in "iu" and np.abs(column).max() > 2**53)
                keys = keys * np.uint64(0x9E3779B97F4A7C15) + pd.util.hash_array(
                    column if exact else column + np.float64(0)
                )
        return keys
