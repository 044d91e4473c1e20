"""Episodes that aren't independent, such as one user's."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from tfrl.internal.aliases import Array
from tfrl.ope._weighted_log import WeightedLog
from tfrl.specs.nests import leaves_by_path
from tfrl.tables.column import listed
from tfrl.tables.features import named_columns

ClusterOption: TypeAlias = str | Literal[False] | None  # A column's name, False for none, or None for a usual name.

# The first that a log has is taken, so people come before their sessions.
_PEOPLE = ("user", "customer", "visitor", "member", "account", "client", "patient", "player", "subscriber")
_USUAL = [*(name + end for name in _PEOPLE for end in ("id", "")), "uid", "username", "sessionid", "session"]
_FEWEST = 10  # With fewer values, a column such as member or client is taken for a category, and not for ids.


@dataclasses.dataclass(frozen=True, eq=False)
class Clusters:
    """The column's `name`, and for each episode `[n]` the number of its cluster, from 0."""

    name: str
    codes: np.ndarray

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def freedom(self) -> float:
        """The degrees of freedom of a variance between clusters. A few large ones count as few (Kish)."""
        sizes = np.bincount(self.codes).astype(np.float64)
        return max(float(sizes.sum() ** 2 / (sizes @ sizes)) - 1, 1)

    def design_effect(self, values: Callable[[slice], np.ndarray]) -> float:
        """The factor, at least 1, by which clusters inflate the variance of a mean, by a jackknife.

        `values` gives those of some episodes. They are asked for in blocks, since a log may have very many.
        """
        n, sizes = len(self.codes), np.bincount(self.codes)
        mean, sums, squares = sum(values(part).sum() for part in blocks(n)) / n, np.zeros(len(sizes)), 0.0
        for part in blocks(n):
            errors = values(part) - mean
            sums, squares = sums + np.bincount(self.codes[part], errors, len(sizes)), squares + errors @ errors
        shifts = sums / (n - sizes)
        between, alone = float(shifts @ shifts) * (1 - 1 / len(sizes)), float(squares) / (n * (n - 1))
        return max(between / alone, 1) if alone else 1


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + 2**20) for start in range(0, count, 2**20))


def clusters_of(weighted: WeightedLog, name: ClusterOption) -> Clusters | None:
    """Groups the episodes by the column that the option `cluster` names, or returns None if there is none."""
    return None if name is False else weighted.cached(("clusters", name), lambda: _find(weighted, name))


def candidate_columns(weighted: WeightedLog, name: ClusterOption) -> dict[str, np.ndarray]:
    """The columns that the option `cluster` may turn out to mean."""
    wanted = [] if name is False else _USUAL if name is None else [_plain(name)]
    return {column: ids for column, ids in _columns(weighted).items() if _plain(column) in wanted}


def _find(weighted: WeightedLog, name: str | None) -> Clusters | None:
    columns = _columns(weighted)
    by_plain = {_plain(column): column for column in reversed(columns)}
    if name is not None:
        if (found := name if name in columns else by_plain.get(_plain(name))) is None:
            raise ValueError(f"cluster names {name!r}, but the log has no such column. It has {listed(list(columns))}.")
        return _grouped(weighted, found, columns[found])
    for plain in filter(by_plain.__contains__, _USUAL):
        clusters = _grouped(weighted, found := by_plain[plain], columns[found])
        holds_ids = plain.endswith("id") or (plain == "user" and found in weighted.log.extras)
        if clusters.count >= (2 if holds_ids else _FEWEST):
            return clusters
    return None


def _grouped(weighted: WeightedLog, name: str, column: np.ndarray) -> Clusters:
    ids = pd.Series(weighted.episodes.ordered(column)[weighted.episodes.firsts], copy=False)
    ids = ids.map(str, na_action="ignore") if column.dtype == object else ids  # A list or a dict has no hash.
    codes, distinct = pd.factorize(ids.mask(ids == "") if column.dtype.kind in "OU" else ids)
    codes[codes < 0] = len(distinct) + np.arange(np.count_nonzero(codes < 0))  # Nothing ties anonymous rows together.
    return Clusters(name, codes)


def _columns(weighted: WeightedLog) -> dict[str, np.ndarray]:
    """Every named column with one value in each row. The user may be a feature, or name the episodes."""
    log, batch = weighted.log, weighted.batch
    columns: dict[str, Array] = {**log.extras, **(batch if isinstance(batch, Mapping) else {})}
    columns |= {".".join(map(str, path)): leaf for path, leaf in leaves_by_path(log.observations) if path}
    if log.observations is not None:
        columns |= named_columns(log.observation_spec, log.observations)
    if isinstance(episode := log.meta.columns.get("episode"), str):
        columns[episode] = log.episode_ids
    return {str(name): np.asarray(x) for name, x in columns.items() if getattr(x, "shape", None) == (len(log),)}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
