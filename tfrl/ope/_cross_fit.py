"""Cross-fitting: each episode is valued by a model that was fitted to the other folds."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfrl.internal.runtime.random import derive
from tfrl.logs import Log
from tfrl.ope._bounds import possible_returns
from tfrl.ope._clusters import ClusterOption, clusters_of
from tfrl.ope._network_model import NetworkModel
from tfrl.ope._value_model import ModelData, ModelSupport, TableModel, ValueModel, ValueTask, model_data
from tfrl.ope._weighted_log import WeightedLog

_CHUNK_NUMBERS = 2**21  # About the most values that are predicted at once.
_WIDEST_TABLE = 256  # With more numbers in an observation, model="auto" doesn't try the table.
COMPARED = 4096  # The most starts on which the folds' models are compared.


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    model: str
    folds: int
    hidden_sizes: tuple[int, ...]
    reward_range: tuple[float, float] | None
    seed: int | None
    cluster: ClusterOption


class ModelValues(NamedTuple):
    """The models' predictions for a log.

    Attributes:
        starts: The value of each episode's first context, `[n]`.
        td_errors: Each step's reward plus the discounted next value, less the value of its action, `[N]`.
        least: The lowest value of an action that the policy might take in each step `[N]`, and `most` the highest.
        by_fold: The mean value of the first contexts under each fold's model.
    """

    starts: np.ndarray
    td_errors: np.ndarray
    least: np.ndarray
    most: np.ndarray
    by_fold: np.ndarray
    support: ModelSupport


class CrossFit:
    """A model for each fold of a log. It values that log, and other batches of the same kind."""

    def __init__(self, weighted: WeightedLog, options: ModelOptions) -> None:
        episodes = weighted.episodes
        self._seed, self._task = derive(options.seed, "cross-fit"), _task(weighted, options)
        self._folds = folds_of(weighted, options, self._seed)
        self._steps = steps = model_data(weighted, self._task.time_limit, self._seed)
        self.source, self._ids = weighted, episode_ids(weighted)
        self._model = _model(self._task, steps, options, self._seed)
        self._support = self._model.support(steps)
        folds = range(self._folds.max() + 1)
        trained = [np.flatnonzero(episodes.spread(self._folds != fold) & steps.known) for fold in folds]
        if not all(map(len, trained)):
            raise ValueError(
                "No step of the log says what followed it: its episodes are cut off, without next observations."
            )
        self._fitted = [self._model.fit(steps, rows) for rows in trained]

    def values(self, weighted: WeightedLog) -> ModelValues:
        """An episode whose id was in the fitted log keeps its fold. Where there are no ids, its place is its id."""
        episodes, steps, folds = weighted.episodes, self._steps, self._folds
        if weighted is not self.source:
            steps = model_data(weighted, self._task.time_limit, self._seed)
            if steps.candidates is None and steps.probs.shape[1] != self._steps.probs.shape[1]:
                raise ValueError("The policy has other actions than when the model was fitted. Call fit again.")
            steps = _from_first_times(steps, weighted)
            folds = folds[self._ids.get_indexer(episode_ids(weighted))]  # Any fold will do for a new episode.
        rows, onward = len(steps.rewards), steps.following >= 0
        owners = np.concatenate([episodes.spread(folds), episodes.spread(folds)[steps.following >= rows]])
        found = np.empty((4, len(owners)))
        for fold, fitted in enumerate(self._fitted):
            indices = np.flatnonzero(owners == fold)
            found[:, indices] = self._evaluate(fitted, steps, indices)
        expected, taken, least, most = found
        td_errors = steps.rewards + weighted.gamma * np.where(onward, expected[steps.following], 0) - taken[:rows]
        starts = np.arange(rows)[episodes.firsts]
        compared = starts[:: -(-len(starts) // COMPARED)]
        by_fold = np.array([self._evaluate(fitted, steps, compared)[0].mean() for fitted in self._fitted])
        td_errors = np.where(steps.known, td_errors, 0)
        return ModelValues(expected[starts], td_errors, least[:rows], most[:rows], by_fold, self._support)

    def _evaluate(self, fitted: object, steps: ModelData, indices: np.ndarray) -> np.ndarray:
        """`[4, B]`: the policy's value, the logged action's (if any), and the lowest and highest of a candidate."""
        found, size = np.empty((4, len(indices))), min(_CHUNK_NUMBERS // steps.probs.shape[1] + 1, 2**14)
        for start in range(0, len(indices), size):
            some = indices[start : start + size]
            probs, actions = steps.probs[some], steps.actions[np.minimum(some, len(steps.actions) - 1)]
            asked = (
                None if steps.candidates is None else np.concatenate([steps.candidates[some], actions[:, None]], axis=1)
            )
            values = self._task.clip(self._model.predict(fitted, steps, some, asked), steps.times[some, None])
            of_candidates, possible = values[:, :-1], probs > 0
            found[:, start : start + size] = [
                np.einsum("bc,bc->b", probs, of_candidates),
                values[np.arange(len(some)), actions if asked is None else -1],
                of_candidates.min(axis=1, where=possible, initial=np.inf),
                of_candidates.max(axis=1, where=possible, initial=-np.inf),
            ]
        return found


def folds_of(weighted: WeightedLog, options: ModelOptions, seed: int) -> np.ndarray:
    """Each episode's fold `[n]`. A cluster stays in one."""
    if weighted.episodes.count < 2:
        raise ValueError(
            "A model is fitted to other episodes than the one that it judges, but there is only one. "
            "Call fit(log) on a larger log first."
        )
    clusters = clusters_of(weighted, options.cluster)
    groups = clusters.codes if clusters and clusters.count > 1 else np.arange(weighted.episodes.count)
    count = min(options.folds, int(groups.max()) + 1)
    return np.asarray(np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % count)


def _task(weighted: WeightedLog, options: ModelOptions) -> ValueTask:
    episodes, gamma = weighted.episodes, weighted.gamma
    reach = 3 / (1 - gamma) if gamma < 1 else np.inf
    returns = possible_returns(weighted, options.reward_range)
    time_limit = episodes.longest if weighted.limited else None
    return ValueTask(weighted.target.context_spec, gamma, time_limit, int(min(reach, weighted.horizon)), returns)


def _model(task: ValueTask, steps: ModelData, options: ModelOptions, seed: int) -> ValueModel:
    if options.model == "table":
        if steps.candidates is not None:
            raise ValueError("model='table' needs one discrete action. Use model='network'.")
        return TableModel(task, steps)
    may_suit = options.model == "auto" and steps.candidates is None and steps.observation_size <= _WIDEST_TABLE
    if may_suit and (table := TableModel(task, steps)).suits_log():
        return table
    return NetworkModel(task, steps, options.hidden_sizes, seed)


def _from_first_times(steps: ModelData, weighted: WeightedLog) -> ModelData:
    """Shifts the times of a fragment of an episode by its first `t`, which says how far in it starts."""
    if isinstance(weighted.batch, Log) or "t" not in weighted.batch:
        return steps
    episodes, rows = weighted.episodes, len(steps.rewards)
    offsets = episodes.spread(episodes.ordered(np.asarray(weighted.batch["t"], np.int64))[episodes.firsts].clip(0))
    return steps._replace(times=steps.times + np.concatenate([offsets, offsets[steps.following >= rows]]))


def episode_ids(weighted: WeightedLog) -> pd.Index:
    ids, episodes = weighted.log.episode_ids, weighted.episodes
    return pd.Index(np.arange(episodes.count) if ids is None else episodes.ordered(ids)[episodes.firsts])
