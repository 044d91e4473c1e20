"""Telling rows that have been learnt from rows that merely look like them.

One row proves nothing: a log of clicks on three items has six kinds of row. So rows count as learnt only where many
agree with a record at once, in a way that a fresh log hardly would. Probabilities are in bits, as minus their log₂.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from tfrl.internal.ledger import tallies
from tfrl.internal.ledger.hashes import PrintSequence, unordered_digest
from tfrl.internal.ledger.records import Record, RowPrints, RunSummary
from tfrl.internal.ledger.tallies import Tally

_AS_A_WHOLE = 10  # The bits needed to accept a match of a whole record, from the log's first row on.
_IN_PART = 20  # The bits needed for any other match.
_OF_REWARDS = 8  # If one set of rows contains the other, the bits needed from the rewards alone.


class RowMatch:
    """Which of a log's rows are in the given records.

    Attributes:
        known: bool `[N]`, true for the rows that are.
        covered: The records that lie wholly in the log, each with the row at which it stops.
        unplaced: Whether more rows are in a record that has been thinned, so that they can't be picked out.
    """

    def __init__(self, rows: RowPrints, records: Sequence[Record]) -> None:
        self.rows, self.known, self.unplaced = rows, np.zeros(len(rows.core), bool), False
        self.covered: dict[Record, int] = {}
        self._tries = math.log2(max(len(records), 1))
        whole: dict[Record, RunSummary] = {}
        core: dict[Record, RunSummary] = {}
        for record in records:
            if (origin := rows.origin) and origin.digest == record.origin and (origin.is_part or record.chosen):
                self._mark(np.flatnonzero(np.isin(origin.places, record.places())), record)
            elif record.whole and record.columns == rows.columns:
                whole[record] = record.whole
            else:
                core[record] = record.core
        self._searches = [
            (x, found) for x, found in [(rows.whole, whole), (rows.core, core)] if x is not None and found
        ]
        for prints, summaries in self._searches:  # Each search takes out the summaries that it has placed.
            for search in (self._same_sources, self._same_runs, self._same_order, self._same_counts):
                if summaries and not self.known.all():
                    search(prints, summaries)

    def suggests_overlap(self, probabilities: np.ndarray | None) -> bool:
        """Whether some rows have been learnt, even if they can't be told from their look-alikes."""
        if self.known.any() or self.unplaced:
            return True
        for prints, summaries in self._searches:
            new, kept = Tally(prints), [summary.kept for summary in summaries.values() if len(summary.kept)]
            for old in map(Tally, [*kept, np.concatenate(kept)] if len(kept) > 1 else kept):
                if tallies.containment(new, old).bits >= _AS_A_WHOLE + self._tries or (
                    probabilities is not None and tallies.same_draw_bits(new, old, probabilities) >= _IN_PART
                ):
                    return True
        return False

    def _mark(self, rows: np.ndarray, *records: Record) -> None:
        self.known[rows] = True
        if len(rows) == sum(record.core.size for record in records):
            self.covered |= dict.fromkeys(records, int(rows.max()) + 1)

    def _same_sources(self, prints: np.ndarray, summaries: dict[Record, RunSummary]) -> None:
        """Matches a file that starts as it did before, and a file or log with exactly earlier rows, in any order."""
        sequence, records = PrintSequence(prints), list(summaries)
        by_source = {record.source: record for record in records}
        # Records that were made one after another may since have been joined, so these are running totals.
        sizes = np.cumsum([0, *(summary.size for summary in summaries.values())])
        totals = np.array([0, *(summary.unordered for summary in summaries.values())], np.uint64).cumsum()
        stops = np.cumsum([size for _, size in self.rows.sources]).tolist()
        spans = [(source, stop - size, stop) for (source, size), stop in zip(self.rows.sources, stops, strict=True)]
        for source, start, stop in [*spans, *[(-1, 0, len(prints))] * (len(spans) != 1)]:
            if self.known[start:stop].any():
                continue
            ends = sizes.searchsorted(sizes + stop - start).clip(max=len(records))
            as_long = sizes[ends] - sizes == stop - start
            equal = as_long & (totals[ends] - totals == np.uint64(unordered_digest(prints[start:stop])))
            found = [records[first : ends[first]] for first in np.flatnonzero(equal)]
            if found and tallies.equality_bits(prints[start:stop]) < _AS_A_WHOLE + math.log2(as_long.sum()):
                found = []
            if (earlier := by_source.get(source)) in summaries and start + (size := earlier.core.size) <= stop:
                found += [[earlier]] * int(sequence.digests(start, start + size)[0] == summaries[earlier].ordered)
            if free := next((group for group in found if all(record in summaries for record in group)), None):
                self._mark(start + np.arange(sum(summaries.pop(record).size for record in free)), *free)

    def _same_runs(self, prints: np.ndarray, summaries: dict[Record, RunSummary]) -> None:
        """Matches runs of rows in the same order: a whole record, the whole log, or an overlap of their ends."""
        rest = np.flatnonzero(~self.known)
        sequence = PrintSequence(prints[rest])
        for record, summary in list(summaries.items()):
            if runs := [run for run, spare in _alignments(sequence, summary) if spare >= self._tries]:
                self._mark(rest[max(runs, key=lambda run: run.stop - run.start)], record)
                del summaries[record]

    def _same_order(self, prints: np.ndarray, summaries: dict[Record, RunSummary]) -> None:
        """Matches a file that has gained rows between its old ones, as a sorted export does."""
        by_source, stop = {record.source: record for record in summaries if summaries[record].complete}, 0
        for source, size in self.rows.sources:
            start, stop = stop, stop + size
            if not (record := by_source.pop(source, None)) or record.core.size >= size or self.known[start:stop].any():
                continue
            old, rows = summaries[record].kept, enumerate(prints[start:stop].tolist(), start)
            places = [next((place for place, row in rows if row == wanted), -1) for wanted in old.tolist()]
            ways = -special.betaln(size - len(old) + 1, len(old) + 1) / math.log(2)  # Of choosing those places.
            if places[-1] >= 0 and PrintSequence(old).bits(0, len(old)) - ways >= _IN_PART:
                self._mark(np.array(places), record)
                del summaries[record]

    def _same_counts(self, prints: np.ndarray, summaries: dict[Record, RunSummary]) -> None:
        """Matches rows in any order, if one set contains the other or rare rows pair up with the same outcomes."""
        rest = np.flatnonzero(~self.known)
        new, needed = Tally(prints[rest]), _IN_PART + self._tries
        used = np.zeros_like(new.counts)
        for record, summary in summaries.items():
            if not len(summary.kept):
                continue
            old = Tally(summary.kept)
            within = tallies.containment(new, old)
            paired = tallies.pairing_bits(new, old, thinned=not summary.complete) >= needed
            if not (
                ((paired or within.bits >= needed) and within.of_rewards >= _OF_REWARDS + self._tries)
                or (paired and tallies.same_outcome_bits(new, old) >= needed)
            ):
                continue
            if not summary.complete:
                self.unplaced = True
                continue
            places, there = new.find(old.values)
            places, taken = places[there > 0], np.minimum(old.counts, there - used[places])[there > 0]
            firsts = new.starts[places] + used[places] - (taken.cumsum() - taken)
            self._mark(rest[new.order[np.repeat(firsts, taken) + np.arange(taken.sum())]], record)
            used[places] += taken


def _alignments(sequence: PrintSequence, summary: RunSummary) -> Iterator[tuple[slice, float]]:
    """Yields the runs of a log that equal a record or an end of it, each with its bits beyond those needed."""
    size, rows = summary.size, len(sequence)
    starts = sequence.places_of(summary.first)
    starts = starts[starts + size <= rows]
    for start in starts[sequence.digests(starts, starts + size) == summary.ordered][:1].tolist():
        needed = _IN_PART + math.log2(rows) if start else _AS_A_WHOLE
        yield slice(start, start + size), sequence.bits(start, start + size) - needed
    if not summary.complete:
        return
    old = PrintSequence(summary.kept)
    starts = np.flatnonzero(old.prints[: max(size - rows + 1, 0)] == sequence.prints[0])
    for start in starts[old.digests(starts, starts + rows) == sequence.digests(0, rows)][:1].tolist():
        yield slice(0, rows), old.bits(start, start + rows) - _IN_PART - math.log2(size)
    lengths = np.arange(min(size, rows), 0, -1)
    for length in lengths[sequence.digests(0, lengths) == old.digests(size - lengths, size)][:1].tolist():
        yield slice(0, length), sequence.bits(0, length) - _IN_PART
    for length in lengths[sequence.digests(rows - lengths, rows) == old.digests(0, lengths)][:1].tolist():
        yield slice(rows - length, rows), sequence.bits(rows - length, rows) - _IN_PART
