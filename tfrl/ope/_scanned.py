"""Importance weights for a log that is read piece by piece. A few numbers are kept for each row, and no observation."""

import dataclasses
from collections import defaultdict

import numpy as np
import pandas as pd

from tfrl.internal.ledger import hash_rows
from tfrl.logs import Log, ScannedLog
from tfrl.logs.build import episodes_from, positions_from
from tfrl.logs.episodes import WHOLE_PAGES
from tfrl.ope._batch import PolicyLike
from tfrl.ope._clusters import ClusterOption, candidate_columns, clusters_of
from tfrl.ope._weighted_log import WeightedLog
from tfrl.ope.targets import TargetPolicy, own_rows
from tfrl.tables.column import Column, by_position
from tfrl.tables.table import joined


class _KnownTarget(TargetPolicy):
    """What the pieces have shown of a policy."""

    no_candidates = "A model needs the whole log in memory. Use tfrl.logs.read, or the estimators is and wis."

    def __init__(self, rows: int) -> None:
        self._ratios, self._means, self._counts = np.zeros(rows), np.zeros(0), np.zeros(0)

    def add(self, target: TargetPolicy, rows: slice) -> None:
        self.no_weights = target.no_weights
        if not self.no_weights:
            self._ratios[rows], (means, counts) = target.log_ratios(), target.action_shares()
            means = means * (rows.stop - rows.start) / len(self._ratios)
            self._means, self._counts = (means + self._means, counts + self._counts) if rows.start else (means, counts)

    def log_probs(self) -> np.ndarray:
        raise NotImplementedError

    def log_ratios(self) -> np.ndarray:
        return self._ratios

    def action_shares(self) -> tuple[np.ndarray, np.ndarray]:
        return self._means, self._counts


def weigh_pieces(policy: PolicyLike, log: ScannedLog, gamma: float, cluster: ClusterOption) -> WeightedLog:
    """What `WeightedLog` would give for all the rows."""
    if "probability" not in log.roles:
        raise ValueError("Importance sampling needs the logged probabilities. Name their column as probability=.")
    rows, start, trained_on, pages = len(log), 0, False, 0
    array = own_rows(policy, log, None) if np.ndim(policy) else None  # type: ignore[arg-type]
    target, rewards, floors, extremes = _KnownTarget(rows), np.empty(rows), [], set()
    clusters: dict[str, np.ndarray] = defaultdict(lambda: np.full(rows, np.nan))
    of_episodes: dict[str, list[Column]] = defaultdict(list)
    for piece in log.pieces("Judging"):
        part = slice(start, start := start + len(piece))
        one = WeightedLog(policy if array is None else array[part], piece, gamma)
        target.add(one.target, part)
        rewards[part], trained_on = piece.rewards, trained_on or one.trained_on
        extremes |= {np.min(piece.probabilities), np.max(piece.probabilities)}  # type: ignore[arg-type]
        pages += piece.num_episodes
        floors.append(piece.meta.min_probability or 0)
        for name, ids in candidate_columns(one, cluster).items():
            clusters[name][part] = _hashes(ids)
        for role, column in piece.meta.episode_columns.items():
            of_episodes[role].append(column)

    columns = {role: Column(joined([x.cells for x in found]), found[0].label) for role, found in of_episodes.items()}
    ids, episodes, terminated, truncated = episodes_from(columns, rows, piece.meta.time_limit)
    if "slate" in columns and episodes.count < pages:
        raise ValueError(f"Some pages' ids come in several files. {WHOLE_PAGES}")
    whole = Log(
        observations=None,
        actions=np.broadcast_to(0, rows),
        rewards=rewards,
        # Now that the ratios are known, it only matters whether the logging was uniform.
        probabilities=np.broadcast_to(extremes.pop() if len(extremes) == 1 else np.nan, rows),
        episode_ids=ids,
        next_observations=None,
        terminated=terminated,
        truncated=truncated,
        positions=positions_from(columns, episodes),
        extras=clusters,
        observation_spec=log.observation_spec,
        action_spec=log.action_spec,
        episodes=episodes,
        meta=dataclasses.replace(piece.meta, min_probability=min(floors) or None, where=by_position),
    )
    weighted = WeightedLog(None, whole, gamma, target=target)
    weighted.trained_on = trained_on
    clusters_of(weighted, cluster)  # It keeps the result, so the ids can go.
    clusters.clear()
    return weighted


def _hashes(ids: np.ndarray) -> np.ndarray:
    """A number for each id, whichever dtype a piece gave the column, and NaN for a blank."""
    codes, distinct = pd.factorize(
        pd.Series(ids).map(str, na_action="ignore").to_numpy(object) if ids.dtype == object else ids
    )
    hashes = hash_rows([distinct])
    if distinct.dtype.kind in "iu":  # As floats, long ids would be rounded.
        hashes = np.where(np.abs(distinct) > 2**53, pd.util.hash_array(distinct), hashes)
    return np.asarray(
        np.append(np.where(distinct.astype(object) == "", np.nan, hashes >> np.uint64(11)), np.nan)[codes]
    )
