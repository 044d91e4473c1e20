"""Cross-fitting: each episode is valued by a model that was fitted to the other folds."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfrl.internal.runtime.random import derive
from tfrl.logs import Log
from tfrl.ope import _ranges
from tfrl.ope._clusters import clusters_of
from tfrl.ope._evidence import Evidence
from tfrl.ope._network_model import NetworkModel
from tfrl.ope._steps import Model, Steps, Support, Task, steps_of
from tfrl.ope._table_model import TableModel

_CHUNK_NUMBERS = 2**21  # About the most values that are predicted at once.
_COMPARED = 4096  # The most starts on which the folds' models are compared.


@dataclasses.dataclass(frozen=True)
class Recipe:
    model: str
    folds: int
    hidden_sizes: tuple[int, ...]
    reward_range: tuple[float, float] | None
    seed: int | None
    cluster: str | bool | None


class Values(NamedTuple):
    """What the models say of a log.

    Attributes:
        starts: The value of each episode's first situation, `[n]`.
        surprises: Each step's reward and discounted next value, less the value of its action, `[N]`.
        least: The lowest value of an action that the policy might take in each step `[N]`, and `most` the highest.
        by_fold: The mean value of the starts under each fold's model.
    """

    starts: np.ndarray
    surprises: np.ndarray
    least: np.ndarray
    most: np.ndarray
    by_fold: np.ndarray
    support: Support


class CrossFit:
    """A model for each fold of a log. It values that log, and other batches of the same kind."""

    def __init__(self, evidence: Evidence, recipe: Recipe) -> None:
        episodes = evidence.episodes
        if episodes.count < 2:
            raise ValueError(
                "A model is fitted to other episodes than the one that it judges, but there is only one. "
                "Call fit(log) on a larger log first."
            )
        self._seed, self._task = derive(recipe.seed, "cross-fit"), _task(evidence, recipe)
        self._steps = steps = steps_of(evidence, self._task.time_limit, self._seed)
        self.source, self._ids = evidence, pd.Index(_ids(evidence))
        self._model = _model(self._task, steps, recipe, self._seed)
        self._support = self._model.support(steps)
        clusters = clusters_of(evidence, recipe.cluster)
        groups = clusters.codes if clusters and clusters.count > 1 else np.arange(episodes.count)
        count = min(recipe.folds, int(groups.max()) + 1)
        self._folds = np.random.default_rng(self._seed).permutation(groups.max() + 1)[groups] % count
        trained = [np.flatnonzero(episodes.spread(self._folds != fold) & steps.known) for fold in range(count)]
        if not all(map(len, trained)):
            raise ValueError(
                "No step of the log says what followed it: its episodes are cut off, without next observations."
            )
        self._fitted = [self._model.fit(steps, rows) for rows in trained]

    def values(self, evidence: Evidence) -> Values:
        """An episode whose id was in the fitted log keeps its fold. Where there are no ids, its place is its id."""
        episodes, steps, folds = evidence.episodes, self._steps, self._folds
        if evidence is not self.source:
            steps = steps_of(evidence, self._task.time_limit, self._seed)
            if steps.options is None and steps.chances.shape[1] != self._steps.chances.shape[1]:
                raise ValueError("The policy has other actions than when the model was fitted. Call fit again.")
            steps = _from_first_times(steps, evidence)
            folds = folds[self._ids.get_indexer(_ids(evidence))]  # Any fold will do for a new episode.
        rows, onward = len(steps.rewards), steps.following >= 0
        owners = np.concatenate([episodes.spread(folds), episodes.spread(folds)[steps.following >= rows]])
        found = np.empty((4, len(owners)))
        for fold, fitted in enumerate(self._fitted):
            situations = np.flatnonzero(owners == fold)
            found[:, situations] = self._appraise(fitted, steps, situations)
        expected, taken, least, most = found
        surprises = steps.rewards + evidence.gamma * np.where(onward, expected[steps.following], 0) - taken[:rows]
        starts = np.arange(rows)[episodes.firsts]
        compared = starts[:: -(-len(starts) // _COMPARED)]
        by_fold = np.array([self._appraise(fitted, steps, compared)[0].mean() for fitted in self._fitted])
        return Values(
            expected[starts], np.where(steps.known, surprises, 0), least[:rows], most[:rows], by_fold, self._support
        )

    def _appraise(self, fitted: Any, steps: Steps, situations: np.ndarray) -> np.ndarray:
        """`[4, B]`: the policy's value, that of the action taken (if one was), and the least and most of an option."""
        found, size = np.empty((4, len(situations))), min(_CHUNK_NUMBERS // steps.chances.shape[1] + 1, 2**14)
        for start in range(0, len(situations), size):
            some = situations[start : start + size]
            chances, actions = steps.chances[some], steps.actions[np.minimum(some, len(steps.actions) - 1)]
            asked = None if steps.options is None else np.concatenate([steps.options[some], actions[:, None]], axis=1)
            values = self._task.clip(self._model.predict(fitted, steps, some, asked), steps.times[some, None])
            options, possible = values[:, :-1], chances > 0
            found[:, start : start + size] = [
                np.einsum("bc,bc->b", chances, options),
                values[np.arange(len(some)), actions if asked is None else -1],
                options.min(axis=1, where=possible, initial=np.inf),
                options.max(axis=1, where=possible, initial=-np.inf),
            ]
        return found


def _task(evidence: Evidence, recipe: Recipe) -> Task:
    episodes, gamma = evidence.episodes, evidence.gamma
    reach = 3 / (1 - gamma) if gamma < 1 else np.inf
    returns = _ranges.possible(evidence, recipe.reward_range)
    time_limit = episodes.longest if evidence.limited else None
    return Task(evidence.log.observation_spec, gamma, time_limit, int(min(reach, evidence.horizon)), returns)


def _model(task: Task, steps: Steps, recipe: Recipe, seed: int) -> Model:
    if recipe.model == "table":
        if steps.options is not None:
            raise ValueError("model='table' needs one discrete action. Use model='network'.")
        return TableModel(task, steps)
    table = TableModel.if_suited(task, steps) if recipe.model == "auto" else None
    return table or NetworkModel(task, steps, recipe.hidden_sizes, seed)


def _from_first_times(steps: Steps, evidence: Evidence) -> Steps:
    """A fragment's `t` says how far into its episode it starts."""
    if isinstance(evidence.batch, Log) or "t" not in evidence.batch:
        return steps
    episodes, rows = evidence.episodes, len(steps.rewards)
    offsets = episodes.spread(episodes.ordered(np.asarray(evidence.batch["t"], np.int64))[episodes.firsts].clip(0))
    return steps._replace(times=steps.times + np.concatenate([offsets, offsets[steps.following >= rows]]))


def _ids(evidence: Evidence) -> np.ndarray:
    ids, episodes = evidence.log.episode_ids, evidence.episodes
    return np.arange(episodes.count) if ids is None else episodes.ordered(ids)[episodes.firsts]
