"""A log's rows as fingerprints, and what is kept of them once they have been learnt."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.internal.aliases import Json
from tfrl.internal.ledger.hashes import OUTCOME_BITS, PrintSequence, unordered_digest


class Origin(NamedTuple):
    """Which log some rows were read as, and their places in it. `is_part` is true for a result of `Log.split`."""

    digest: int  # Of that log.
    places: np.ndarray
    is_part: bool


class RowPrints(NamedTuple):
    """The rows of a log.

    Attributes:
        core: Fingerprints of what the agent reads: the context, the action and the reward.
        whole: Those of the other columns too, such as a time, which tell look-alike rows apart. None if there are none.
        columns: A digest of those columns' names. Two logs' `whole` can be compared only where it is equal.
        sources: For each file, a digest of its path, and its number of rows. A log made in memory is one source.
    """

    core: np.ndarray
    whole: np.ndarray | None = None
    columns: int = 0
    sources: Sequence[tuple[int, int]] = ()
    origin: Origin | None = None


@dataclasses.dataclass(eq=False)
class RunSummary:
    """What is kept of the fingerprints of a run of rows.

    Attributes:
        first: The first fingerprint.
        ordered: A digest of them in order, and `unordered` one that ignores the order.
        kept: All of them, in order; or once thinned, those of the rows with the lowest context hashes.
    """

    size: int
    first: int
    ordered: int
    unordered: int
    kept: np.ndarray

    @classmethod
    def of(cls, prints: np.ndarray) -> Self:
        ordered = int(PrintSequence(prints).digests(0, len(prints))[0])
        return cls(len(prints), int(prints[0]), ordered, unordered_digest(prints), prints.copy())

    @property
    def complete(self) -> bool:
        return len(self.kept) == self.size

    def thin(self, most: int) -> None:
        """Keeps at most `most` fingerprints. A context keeps all its rows or none, so that counts stay comparable."""
        if len(self.kept) > most:
            contexts = self.kept >> OUTCOME_BITS
            self.kept = self.kept[contexts < np.partition(contexts, most)[most]]


@dataclasses.dataclass(eq=False)
class Record:
    """A source's rows, which have been learnt.

    Attributes:
        core: The summary of their `RowPrints.core`, and `whole` that of `RowPrints.whole`.
        origin: The digest of the log that they were read as.
        start: The place of their first row in that log.
        chosen: If they are a part from `split`, a bit mask in hex of their places from `start` on. Otherwise empty.
    """

    core: RunSummary
    whole: RunSummary | None = None
    columns: int = 0
    source: int = 0
    origin: int = 0
    start: int = 0
    chosen: str = ""

    @classmethod
    def of(cls, rows: RowPrints, source: int, run: slice) -> Self:
        whole = None if rows.whole is None else RunSummary.of(rows.whole[run])
        record = cls(RunSummary.of(rows.core[run]), whole, rows.columns, source)
        if rows.origin is not None:
            places = rows.origin.places[run]
            record.origin, record.start = rows.origin.digest, int(places[0])
            if rows.origin.is_part:
                record.chosen = np.packbits(np.bincount(places - places[0]) > 0).tobytes().hex()
        return record

    @classmethod
    def from_plain(cls, plain: dict[str, Json], kept: np.ndarray) -> Self:
        """From `to_plain`, and the array that it added to."""
        summaries: dict[str, Any] = {
            name: RunSummary(**plain[name] | {"kept": kept[slice(*plain[name]["kept"])]})
            for name in ("core", "whole")
            if plain[name]
        }
        return cls(**plain | summaries)

    def to_plain(self, kept: list[np.ndarray], ends: list[int]) -> dict[str, Json]:
        """As JSON can hold it. Its fingerprints are appended to `kept`, and their running total to `ends`."""
        plain = dict(vars(self))
        for name, summary in vars(self).items():
            if isinstance(summary, RunSummary):
                kept.append(summary.kept)
                ends.append(ends[-1] + len(summary.kept))
                plain[name] = vars(summary) | {"kept": ends[-2:]}
        return plain

    def places(self) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(self.chosen), np.uint8))
        return self.start + (np.flatnonzero(bits) if self.chosen else np.arange(self.core.size))
