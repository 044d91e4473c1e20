"""Models of a policy's action values: the data that they learn from, their interface, and the tabular model."""

import abc
import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from tfrl.internal.aliases import Nest, Spec
from tfrl.ope._bounds import ReturnRange
from tfrl.ope._weighted_log import WeightedLog
from tfrl.specs.nests import leaves_by_path, map_leaves, rows_of

_Fitted = TypeVar("_Fitted")
_MOST_PROBS = 2**23  # More are sampled.
_ROWS_IN_A_CELL, _MOST_CELLS, _MOST_SWEEPS = 10, 2**24, 10_000


class ModelData(NamedTuple):
    """N steps in episode order, and M contexts: those of the steps, then the next ones of episodes that were cut off.

    Attributes:
        observations: `[M, ...]`.
        times: Each context's step in its episode, `[M]`.
        probs: The policy's probability of each of its C candidate actions, `[M, C]`.
        candidates: `[M, C, size]`, or None where candidate c is action number c.
        actions: The logged ones: `[N, size]`, or numbers `[N]`.
        rewards: `[N]`.
        returns: The logged return from each step on, `[N]`.
        following: The index of the context that each step led to `[N]`; -1 where nothing follows.
        known: `[N]`: false where the episode went on, but the log lacks the next context.
    """

    observations: Nest
    times: np.ndarray
    probs: np.ndarray
    candidates: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    returns: np.ndarray
    following: np.ndarray
    known: np.ndarray

    @property
    def observation_size(self) -> int:
        return sum(math.prod(leaf.shape[1:]) for _, leaf in leaves_by_path(self.observations))


class ValueTask(NamedTuple):
    """What a model needs to know of the task.

    Attributes:
        time_limit: If values depend on the time left, the steps in an episode. Otherwise None.
        reach: About how many steps ahead a reward still matters.
        returns: The range that a value must lie in, at each step.
    """

    observation_spec: Spec
    gamma: float
    time_limit: int | None
    reach: int
    returns: ReturnRange

    def clip(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        times = np.minimum(times, self.time_limit) if self.time_limit else np.zeros(1, int)
        return np.clip(values, self.returns.low[times], self.returns.high[times])


class ModelSupport(NamedTuple):
    """How much data a model's values rest on.

    Attributes:
        unlogged: The policy's mean probability of an action that was never logged in such a context.
        rows: The effective number of rows behind its other actions.
    """

    unlogged: float
    rows: float


class ValueModel(abc.ABC, Generic[_Fitted]):
    """The policy's action values, by fitted Q evaluation. Where nothing follows a step, that is a model of rewards."""

    def support(self, steps: ModelData) -> ModelSupport:
        rows = len(steps.actions)
        if steps.candidates is not None:
            return ModelSupport(0, rows)
        groups, width = self._groups(steps)[:rows], steps.probs.shape[1] + 1
        cells = np.bincount(groups * width + steps.actions, minlength=(groups.max() + 1) * width)
        counts = cells.reshape(-1, width)[:, :-1]
        some = np.arange(0, rows, rows * width // _MOST_PROBS + 1)
        entries = np.full(len(some), 1 / len(some)), (groups[some], np.arange(len(some)))
        masses = sparse.csr_array(entries, (len(counts), len(some))) @ steps.probs[some]
        variance = np.sum(masses[counts > 0] ** 2 / counts[counts > 0])
        return ModelSupport(masses[counts == 0].sum(), 1 / max(variance, 1 / rows))

    def _groups(self, steps: ModelData) -> np.ndarray:
        """A group number for each context, `[M]`. The model doesn't generalise from one group to another."""
        return np.zeros(len(steps.times), np.int64)

    @abc.abstractmethod
    def fit(self, steps: ModelData, rows: np.ndarray) -> _Fitted:
        """Fits these rows alone, and returns the parameters for `predict`."""

    @abc.abstractmethod
    def predict(self, fitted: _Fitted, steps: ModelData, indices: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        """The values `[B, A]` of `actions` `[B, A, size]`. For None, `[B, C + 1]`: of all C, and an unknown one."""


def model_data(weighted: WeightedLog, time_limit: int | None, seed: int) -> ModelData:
    log, episodes, target = weighted.log, weighted.episodes, weighted.target
    rows = len(log)
    lasts = np.arange(rows)[episodes.lasts]
    cut = lasts[~weighted.terminated & (episodes.lengths < (time_limit or np.inf))]
    following, known = np.arange(1, rows + 1), np.ones(rows, bool)
    following[lasts] = -1

    order = slice(None) if episodes.order is None else episodes.order
    probs, candidates = target.candidates(None, seed)
    parts = [rows_of(part, order) for part in (target.contexts(None), probs, candidates)] + [episodes.steps]
    if log.next_observations is None:
        known[cut] = False
    elif len(cut):
        ends = episodes.ordered(np.arange(rows))[cut]
        more = [target.contexts(ends), *target.candidates(ends, seed), episodes.steps[cut] + 1]
        parts = [map_leaves(lambda *pair: np.concatenate(pair), *both) for both in zip(parts, more, strict=True)]
        following[cut] = rows + np.arange(len(cut))
    observations, probs, candidates, times = parts
    actions, returns = episodes.ordered(target.taken()), episodes.to_go(weighted.rewards, weighted.gamma)
    return ModelData(observations, times, probs, candidates, actions, weighted.rewards, returns, following, known)


class TableModel(ValueModel[np.ndarray]):
    """A value for each pair of a context and an action, for logs in which the same contexts come again and again.

    A cell that has no rows takes the mean of its action, or else of all actions, at the same time in the episode.
    """

    def __init__(self, task: ValueTask, steps: ModelData) -> None:
        self._task, self._times = task, task.time_limit or 1
        self._states, keys = pd.factorize(self._keys(steps, slice(None)))
        self._index, self._width, self._source = pd.Index(keys), steps.probs.shape[1] + 1, steps
        self._state_times = np.zeros(len(keys), np.int64)
        self._state_times[self._states] = self._time(steps.times)

    def suits_log(self) -> bool:
        """Whether the log has enough rows for each cell that it visits, and the table isn't too large."""
        steps = self._source
        cells = len(pd.unique(self._states[: len(steps.actions)] * self._width + steps.actions))
        filled = not steps.observation_size or cells * _ROWS_IN_A_CELL <= len(steps.actions)
        return filled and len(self._index) * self._width <= _MOST_CELLS

    def fit(self, steps: ModelData, rows: np.ndarray) -> np.ndarray:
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
        probs, values = visits @ steps.probs, returns
        for _ in range(_MOST_SWEEPS):
            onward_values = np.einsum("sc,sc->s", probs, table(values)[:states, :-1])
            values, before = task.clip(rewards + task.gamma * (moves @ onward_values), times), values
            if np.abs(values - before).max() <= 1e-9 * np.abs(values).max():
                break
        return table(values)

    def predict(
        self, fitted: np.ndarray, steps: ModelData, indices: np.ndarray, actions: np.ndarray | None
    ) -> np.ndarray:
        if steps is self._source:
            return fitted[self._states[indices]]
        states = self._index.get_indexer(self._keys(steps, indices))
        return fitted[np.where(states < 0, len(self._index) + self._time(steps.times[indices]), states)]

    def _groups(self, steps: ModelData) -> np.ndarray:
        return self._states

    def _time(self, times: np.ndarray) -> np.ndarray:
        return np.minimum(times, self._times - 1)

    def _keys(self, steps: ModelData, indices: np.ndarray | slice) -> np.ndarray:
        """A 64-bit hash of each context's observation and time."""
        keys = pd.util.hash_array(self._time(steps.times[indices]))
        for _, leaf in leaves_by_path(steps.observations):
            for column in leaf[indices].reshape(len(keys), -1).T:
                # One number must have one hash, whatever its dtype or the sign of its zero.
                exact = column.dtype == object or (column.dtype.kind in "iu" and np.abs(column).max() > 2**53)
                hashes = pd.util.hash_array(column if exact else column + np.float64(0))
                keys = keys * np.uint64(0x9E3779B97F4A7C15) + hashes
        return keys
