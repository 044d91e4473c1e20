"""What a policy did, and what came of it."""

import dataclasses
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.internal import checks
from tfrl.internal.ledger import Origin
from tfrl.internal.runtime.random import derive
from tfrl.logs._cells import Where, by_position
from tfrl.logs._episodes import Episodes
from tfrl.logs._fingerprints import origin_of
from tfrl.logs._write import write
from tfrl.specs.nests import rows_of

ARRAYS = (
    "observations",
    "actions",
    "rewards",
    "probabilities",
    "episode_ids",
    "next_observations",
    "terminated",
    "truncated",
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log:
    """Checked rows of experience, from `read`, `from_arrays` or `collect`. An array is None where it is unknown.

    Rows keep the order in which they came, so an array of your own still lines up with them.

    Attributes:
        observations: `[N, ...]`, or a nest of such arrays, as is `next_observations`.
        actions: `[N, ...]`, in the user's own units.
        rewards: float64 `[N]`.
        probabilities: float64 `[N]`, with which each action was drawn: a density, for continuous actions.
        episode_ids: Integers or text `[N]`. Without these or end flags, each row is its own episode.
        terminated: bool `[N]`, as is `truncated`.
        extras: The other columns, by name.
        observation_spec: Of one row. Without observations, that of a vector of no numbers.
        action_spec: Of one row.
    """

    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    probabilities: np.ndarray | None
    episode_ids: np.ndarray | None
    next_observations: Any
    terminated: np.ndarray | None
    truncated: np.ndarray | None
    extras: dict[str, np.ndarray]
    observation_spec: Any
    action_spec: Any
    _episodes: Episodes
    _guessed: bool  # Whether nothing but the actions themselves says what the action spec is.
    _time_limit: int | None
    _masses: bool | None  # Whether the probability of a continuous action at its bound is a mass, and not a density.
    _min_probability: float | None  # The least that the logging policy gives any legal action, if that is known.
    _sources: Sequence[tuple[str, int]]  # Each file's path and rows. A log made in memory has a name of its own.
    _origin: Origin | None = None  # If it is a part of another log.
    _names: Mapping[str, Any]  # The columns that it was read from, by role.
    _where: Where  # What a message calls each row.

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def num_episodes(self) -> int:
        return self._episodes.count

    def split(self, fraction: float, seed: int | None = None) -> tuple["Log", "Log"]:
        """That fraction of the episodes, drawn at random, and the rest. Both keep the specs."""
        count = round(checks.fraction("fraction", fraction) * self.num_episodes)
        if not 0 < count < self.num_episodes:
            raise ValueError(f"A fraction of {fraction} of {self.num_episodes:,} episodes leaves one part empty.")
        chosen = np.random.default_rng(derive(seed, "split")).permutation(self.num_episodes) < count
        origin = origin_of(self)
        return self._subset(chosen, origin), self._subset(~chosen, origin)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `read` gives back whole, with its specs. It replaces any file there, all at once.

        The name ends in .csv, .tsv, .jsonl or .parquet, perhaps followed by .gz or .zip.
        """
        write(self, path)

    def __repr__(self) -> str:
        guess = " (guessed; give action_spec to be sure)" * self._guessed
        return (
            f"Log(rows={len(self):_}, episodes={self.num_episodes:_}, action_spec={self.action_spec!r}{guess}, "
            f"observation_spec={None if self.observations is None else self.observation_spec!r}, "
            f"probabilities={self.probabilities is not None})"
        )

    @property
    def _contexts(self) -> Any:
        """Observations that fit `observation_spec` even if there are none."""
        return np.zeros((len(self), 0), np.float32) if self.observations is None else self.observations

    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        """For each episode, whether it is terminated, and whether it is unfinished: neither that nor truncated.

        Where no column could say that an episode has terminated, one that isn't truncated is taken to have.
        """
        episodes, none = self._episodes, np.zeros(self.num_episodes, bool)
        truncated = none if self.truncated is None else episodes.ordered(self.truncated)[episodes.lasts]
        terminated = ~truncated if self.terminated is None else episodes.ordered(self.terminated)[episodes.lasts]
        return terminated, ~(terminated | truncated)

    def _subset(self, chosen: np.ndarray, origin: Origin) -> "Log":
        """The episodes where `chosen` `[n]` is true."""
        episodes = self._episodes
        kept = episodes.unordered(episodes.spread(chosen))
        order = None if episodes.order is None else (np.cumsum(kept) - 1)[episodes.order[episodes.spread(chosen)]]
        arrays = {name: rows_of(getattr(self, name), kept) for name in (*ARRAYS, "extras")}
        return dataclasses.replace(
            self,
            **arrays,
            _episodes=Episodes(episodes.lengths[chosen], order),
            _where=by_position,
            _sources=in_memory(np.count_nonzero(kept)),
            _origin=Origin(origin.digest, origin.places[kept], is_part=True),
        )


def in_memory(rows: Any) -> list[tuple[str, int]]:
    """The `_sources` of a log that came from no file."""
    return [(secrets.token_hex(8), int(rows))]
