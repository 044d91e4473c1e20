"""An agent's records of the rows that it has learnt from."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Json
from tfrl.internal.ledger.hashes import PrintSequence
from tfrl.internal.ledger.matching import RowMatch
from tfrl.internal.ledger.records import Record, RowPrints, RunSummary

_IN_FULL = 2**20  # The newest rows, whose every fingerprint is kept. Older records are thinned.
_SAMPLED, _SAMPLE = 1000, 256  # When thinned, the newest 1,000 records keep up to 256 fingerprints each.
_WAITING, _WAITING_BYTES = 1024, 2**22  # Rows from `update` are hashed together, since one call costs as much as many.
_LIVE_RECORD = 2**16  # The rows from `update` in one record.


class Ledger(tf.train.experimental.PythonState):
    """Records the rows that an agent learns, and finds them again in a later log.

    The caller holds the agent's lock. A ledger is part of the agent's checkpoint, so restoring one forgets later rows.

    Attributes:
        unfinished: The digest of a log that training stopped in the middle of, and the row that it had reached.
    """

    unfinished: Sequence[int] | None
    _records: list[Record]
    _live: np.ndarray  # The newest fingerprints from `update`, which are in no record yet.
    _open: (
        tuple[RowMatch, int, bool] | None
    )  # The arguments of the last `note`. Its records are made when first needed.
    _waiting: list[list[np.ndarray]]  # Leaves from `update`, for `_fingerprints` to hash.
    _waiting_bytes: int
    _fingerprints: Callable[[list[np.ndarray]], np.ndarray] | None

    def __init__(self) -> None:
        self._restore({"records": [], "unfinished": None, "live": 0}, np.zeros(0, np.uint64))

    def is_empty(self) -> bool:
        return not self._settled()

    def find(self, rows: RowPrints) -> RowMatch:
        """Which of these rows have been learnt."""
        match = RowMatch(rows, self._settled())
        match.known[: self.reached(rows)] = True
        return match

    def overlaps(self, rows: RowPrints, probabilities: np.ndarray | None) -> bool:
        """Whether some of these rows have been learnt, even if it can't be told which."""
        forms = [rows] if rows.whole is None else [rows, rows._replace(whole=None, columns=0)]
        return any(self.find(form).suggests_overlap(probabilities) for form in forms)

    def reached(self, rows: RowPrints) -> int:
        """The row at which training stopped, if it did so in the middle of this log; else 0."""
        self._settle_log()
        return self.unfinished[1] if self.unfinished and self.unfinished[0] == _digest(rows) else 0

    def note(self, match: RowMatch, stop: int, *, more: bool = False) -> None:
        """Records that a log's rows before `stop` have been learnt. It may be called again with a later stop.

        With `more`, the log is a piece of a larger one, which is unfinished even at this piece's end.
        """
        if self._open is not None and self._open[0] is not match:
            self._settle_log()
        self._open = match, stop, more

    def note_live(self, leaves: Sequence[np.ndarray], fingerprints: Callable[[list[np.ndarray]], np.ndarray]) -> None:
        """Records rows from `update`. `fingerprints` is called later, on the leaves of many calls at once."""
        if fingerprints != self._fingerprints:
            self._hash_waiting()
            self._fingerprints = fingerprints
        self._waiting.append([leaf.copy() for leaf in leaves])
        self._waiting_bytes += sum(leaf.nbytes for leaf in leaves)
        if len(self._waiting) >= _WAITING or self._waiting_bytes >= _WAITING_BYTES:
            self._hash_waiting()

    def to_arrays(self) -> dict[str, np.ndarray]:
        kept, ends = [np.zeros(0, np.uint64)], [0]
        records = [record.to_plain(kept, ends) for record in self._settled()[: len(self._records)]]
        index = {"records": records, "unfinished": self.unfinished, "live": len(self._live)}
        return {
            "index": np.frombuffer(json.dumps(index).encode(), np.uint8),
            "fingerprints": np.concatenate([*kept, self._live]).view(np.int64),
        }

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._restore(json.loads(arrays["index"].tobytes()), arrays["fingerprints"].view(np.uint64))

    def serialize(self) -> str:
        return json.dumps({name: base64.b64encode(array.data).decode() for name, array in self.to_arrays().items()})

    def deserialize(self, string_value: str) -> None:
        self.from_arrays({k: np.frombuffer(base64.b64decode(x), np.uint8) for k, x in json.loads(string_value).items()})

    def _restore(self, index: Mapping[str, Json], kept: np.ndarray) -> None:
        self._records = [Record.from_plain(plain, kept) for plain in index["records"]]
        self.unfinished, self._live = index["unfinished"], kept[len(kept) - index["live"] :]
        self._open, self._waiting, self._waiting_bytes, self._fingerprints = None, [], 0, None

    def _settled(self) -> list[Record]:
        """All records, after the pending rows have been added."""
        self._hash_waiting()
        self._settle_log()
        return self._records + ([Record(RunSummary.of(self._live))] if len(self._live) else [])

    def _hash_waiting(self) -> None:
        if self._waiting and self._fingerprints is not None:
            leaves = list(map(np.concatenate, zip(*self._waiting, strict=True)))
            self._waiting, self._waiting_bytes = [], 0
            self._live = np.concatenate([self._live, self._fingerprints(leaves)])
            if len(self._live) >= _LIVE_RECORD:
                self._add([Record(RunSummary.of(self._live))])
                self._live = self._live[:0].copy()

    def _settle_log(self) -> None:
        """Turns the last `note` into a record for each file. Older records that the log wholly contains are dropped."""
        if self._open is None:
            return
        (match, stop, more), self._open = self._open, None
        self._records = [record for record in self._records if match.covered.get(record, stop + 1) > stop]
        added, start = [], 0
        for source, size in match.rows.sources:
            if start < stop:
                added.append(Record.of(match.rows, source, slice(start, min(start + size, stop))))
            start += size
        match.covered |= dict.fromkeys(added, stop)
        self.unfinished = (_digest(match.rows), stop) if stop < start or more else None
        self._add(added)

    def _add(self, records: Sequence[Record]) -> None:
        self._records += records
        room = _IN_FULL
        for age, record in enumerate(reversed(self._records)):
            if record.core.complete and record.core.size <= room:
                room -= record.core.size
                continue
            for summary in filter(None, (record.core, record.whole)):
                summary.thin(_SAMPLE if age < _SAMPLED else 0)


def _digest(rows: RowPrints) -> int:
    return int(PrintSequence(rows.core).digests(0, len(rows.core))[0])
