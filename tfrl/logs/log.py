"""The `Log` class: the steps that a policy took, and their rewards."""

import dataclasses
import hashlib
import os
import secrets
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.ledger import Origin, hash_rows
from tfrl.internal.runtime.random import derive
from tfrl.logs._format import write
from tfrl.logs.episodes import Episodes
from tfrl.policies import Policy
from tfrl.specs import ItemsSpec
from tfrl.specs.nests import leaves_by_path, rows_of
from tfrl.tables.column import Column, Where, by_position
from tfrl.tables.names import ColumnNames

ARRAYS = (
    "observations",
    "actions",
    "rewards",
    "probabilities",
    "episode_ids",
    "next_observations",
    "terminated",
    "truncated",
    "positions",
)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LogMeta:
    """What is known about a log besides its arrays and specs.

    Attributes:
        guessed: Whether the action spec was inferred from the logged actions alone.
        time_limit: The most steps that an episode can have, if known.
        masses: Whether the probability of a continuous action at its bound is a mass, and not a density, if known.
        min_probability: The least that the logging policy gives any legal action, if known.
        sources: Each file's path and number of rows. A log made in memory has one source, with a random name.
        origin: For a result of `split`, where its rows are in the log that was read.
        columns: The names of the columns that it was read from, by role.
        where: Names a row in an error, as in "row 7 of clicks.csv".
        episode_columns: In a piece of a scanned log, those that mark episodes, since one may go on in the next.
    """

    guessed: bool = False
    time_limit: int | None = None
    masses: bool | None = None
    min_probability: float | None = None
    sources: Sequence[tuple[str, int]] = ()
    origin: Origin | None = None
    columns: Mapping[str, ColumnNames] = dataclasses.field(default_factory=dict)
    where: Where = by_position
    episode_columns: Mapping[str, Column] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log:
    """Validated steps of experience, from `read`, `from_arrays` or `collect`.

    An array is None where it is unknown. Rows keep the order in which they came, so your own arrays line up with them.

    Attributes:
        observations: `[N, ...]`, or a nest of such arrays.
        actions: `[N, ...]`, in the user's own units. Mixed actions are a nest of such arrays.
        rewards: float64 `[N]`.
        probabilities: float64 `[N]`, with which each action was drawn. For continuous actions it is a density.
        episode_ids: Integers or text `[N]`. Without these or end flags, each row is its own episode.
        next_observations: Like `observations`.
        terminated: bool `[N]`, true where the task ended.
        truncated: bool `[N]`, true where the episode was cut off.
        positions: int64 `[N]`, each row's slot in its page, from 0. If there are episode ids too, those are the pages.
        extras: The other columns, by name.
        observation_spec: The spec of one observation. Without observations, that of an empty vector.
        action_spec: The spec of one action.
    """

    observations: Nest
    actions: Nest
    rewards: np.ndarray
    probabilities: np.ndarray | None
    episode_ids: np.ndarray | None
    next_observations: Nest
    terminated: np.ndarray | None
    truncated: np.ndarray | None
    positions: np.ndarray | None = None
    extras: dict[str, np.ndarray]
    observation_spec: Spec
    action_spec: Spec
    episodes: Episodes  # Internal, as is `meta`.
    meta: LogMeta

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def num_episodes(self) -> int:
        """The number of episodes. In a bandit log, that is the number of rows, or of pages."""
        return self.episodes.count

    @property
    def items(self) -> pd.DataFrame | None:
        """The table of items that it was read with, if any. `action_spec` has the same."""
        return self.action_spec.to_frame() if isinstance(self.action_spec, ItemsSpec) else None

    @property
    def has_pages(self) -> bool:
        """Internal: whether each episode is a page."""
        return self.positions is not None and self.episode_ids is not None

    @property
    def slots(self) -> np.ndarray:
        """Internal: the positions or, if there are none, zeros."""
        return np.zeros(len(self), np.int64) if self.positions is None else self.positions

    def split(self, fraction: float, seed: int | None = None) -> tuple["Log", "Log"]:
        """Divides the episodes at random between two logs, which both keep the specs.

        Args:
            fraction: The share of the episodes that the first log gets.
            seed: Makes the split repeatable.

        Returns:
            The chosen episodes, and the rest.
        """
        count = round(checks.fraction("fraction", fraction) * self.num_episodes)
        if not 0 < count < self.num_episodes:
            raise ValueError(f"A fraction of {fraction} of {self.num_episodes:,} episodes leaves one part empty.")
        chosen = np.random.default_rng(derive(seed, "split")).permutation(self.num_episodes) < count
        origin = origin_of(self)
        return self._subset(chosen, origin), self._subset(~chosen, origin)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `read` gives back whole, with its specs. An existing file is replaced atomically.

        Args:
            path: Ends in .csv, .tsv, .jsonl or .parquet, perhaps followed by .gz or .zip.
        """
        write(self, path)

    def __repr__(self) -> str:
        guess = " (guessed; give action_spec to be sure)" * self.meta.guessed
        return (
            f"Log(rows={len(self):_}, episodes={self.num_episodes:_}, action_spec={self.action_spec!r}{guess}, "
            f"observation_spec={None if self.observations is None else self.observation_spec!r}, "
            f"probabilities={self.probabilities is not None})"
        )

    @property
    def contexts(self) -> Nest:
        """Internal: the observations or, if there are none, an empty array `[N, 0]` that fits `observation_spec`."""
        return np.zeros((len(self), 0), np.float32) if self.observations is None else self.observations

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Internal: for each episode, whether it is terminated, and whether it is unfinished (has neither end flag).

        If the log has no `terminated`, every episode that isn't truncated counts as terminated.
        """
        episodes, none = self.episodes, np.zeros(self.num_episodes, bool)
        truncated = none if self.truncated is None else episodes.ordered(self.truncated)[episodes.lasts]
        terminated = ~truncated if self.terminated is None else episodes.ordered(self.terminated)[episodes.lasts]
        return terminated, ~(terminated | truncated)

    def _subset(self, chosen: np.ndarray, origin: Origin) -> "Log":
        """The episodes where `chosen` `[n]` is true."""
        episodes = self.episodes
        kept = episodes.unordered(episodes.spread(chosen))
        order = None if episodes.order is None else (np.cumsum(kept) - 1)[episodes.order[episodes.spread(chosen)]]
        arrays = {name: rows_of(getattr(self, name), kept) for name in (*ARRAYS, "extras")}
        origin = Origin(origin.digest, origin.places[kept], is_part=True)
        meta = dataclasses.replace(self.meta, where=by_position, sources=in_memory(len(origin.places)), origin=origin)
        return dataclasses.replace(self, **arrays, episodes=Episodes(episodes.lengths[chosen], order), meta=meta)


def in_memory(rows: int) -> list[tuple[str, int]]:
    """The `sources` of a log that came from no file."""
    return [(secrets.token_hex(8), rows)]


def columns_like(like: object) -> dict[str, ColumnNames]:
    """The column names, by role, that the option `like` lends: those of a log, or of an agent's last one."""
    if isinstance(meta := getattr(like, "meta", None), LogMeta):
        return dict(meta.columns)
    if hasattr(like, "provenance"):
        return dict(like.provenance.columns)
    names = like.lent_names() if isinstance(like, Policy) else None
    return {"observation": names} if names else {}


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


def origin_of(log: Log) -> Origin:
    """Which log these rows were read as, and where they are in it. It is a digest, so no formula here may change."""
    if log.meta.origin is not None:
        return log.meta.origin
    rows = hash_rows(leaf for _, leaf in leaves_by_path([log.observations, log.actions, log.rewards]))
    return Origin(digest(rows.tobytes()), np.arange(len(log)), is_part=False)
