"""Telling rows that have been learnt from rows that merely look like them.

One row proves nothing: a log of clicks on three items has six kinds of row. So rows count as learnt only where many
agree with a record at once, in a way that a fresh log hardly would. Chances are in bits, as minus their log₂.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from tfrl._ledger.hashes import OUTCOME_BITS, Series, unordered_digest
from tfrl._ledger.records import Record, RowPrints, Summary

_AS_A_WHOLE, _IN_PART = 10, 20  # The bits that it takes, where all of a record agrees from the first row, or otherwise.


class Match:
    """Which of a log's rows are in some records.

    Attributes:
        known: bool `[N]`.
        covered: The records that lie wholly in the log, each with the row at which it stops.
        unplaced: Whether more rows are in a record that has been thinned, so that they can't be picked out.
    """

    def __init__(self, rows: RowPrints, records: Sequence[Record]) -> None:
        self.rows, self.known, self.unplaced = rows, np.zeros(len(rows.core), bool), False
        self.covered: dict[Record, int] = {}
        self._tries = math.log2(max(len(records), 1))
        self._shared: list[tuple[np.ndarray, np.ndarray]] = []
        whole: dict[Record, Summary] = {}
        core: dict[Record, Summary] = {}
        for record in records:
            if (origin := rows.origin) and origin.digest == record.origin and (origin.is_part or record.chosen):
                self._mark(np.flatnonzero(np.isin(origin.places, record.places())), record)
            elif record.whole and record.columns == rows.columns:
                whole[record] = record.whole
            else:
                core[record] = record.core
        for prints, summaries in [(rows.whole, whole), (rows.core, core)]:
            if prints is not None and summaries:
                for search in (self._same_sources, self._same_runs, self._same_rare_rows):
                    if not self.known.all():
                        search(prints, summaries)

    def repeats_draws(self, probabilities: np.ndarray) -> bool:
        """Whether contexts that were learnt come with their old outcomes more often than fresh draws would.

        That shows an overlap even where the rows in it can't be told from their look-alikes. For a fresh draw, one
        over its probability if it is the old action, and otherwise 0, has a mean of at most 1.
        """
        terms = (agree / probabilities[rows] for rows, agree in self._shared)
        return any(np.sum(each - 1) > 5 * np.linalg.norm(each - 1) for each in terms)

    def _mark(self, rows: np.ndarray, *records: Record) -> None:
        self.known[rows] = True
        if len(rows) == sum(record.core.size for record in records):
            self.covered |= dict.fromkeys(records, int(rows.max()) + 1)

    def _same_sources(self, prints: np.ndarray, summaries: dict[Record, Summary]) -> None:
        """A file that starts as it did; and a file, or the log, that has the rows of earlier ones in any order."""
        series, records = Series(prints), list(summaries)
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
            if found and _unordered_bits(prints[start:stop]) < _AS_A_WHOLE + math.log2(as_long.sum()):
                found = []
            if (earlier := by_source.get(source)) in summaries and start + (size := earlier.core.size) <= stop:
                found += [[earlier]] * int(series.digests(start, start + size)[0] == summaries[earlier].ordered)
            if free := next((group for group in found if all(record in summaries for record in group)), None):
                self._mark(start + np.arange(sum(summaries.pop(record).size for record in free)), *free)

    def _same_runs(self, prints: np.ndarray, summaries: dict[Record, Summary]) -> None:
        """Rows in the same order: all of a record, all of the log, or where one ends and the other begins."""
        rest = np.flatnonzero(~self.known)
        series = Series(prints[rest])
        for record, summary in list(summaries.items()):
            if runs := [run for run, spare in _alignments(series, summary) if spare >= self._tries]:
                self._mark(rest[max(runs, key=lambda run: run.stop - run.start)], record)
                del summaries[record]

    def _same_rare_rows(self, prints: np.ndarray, summaries: dict[Record, Summary]) -> None:
        """Rows in any order, where far more occur once in each of the two than twice in either.

        Where the same customers come every day, that happens too. But then some have another outcome than before.
        """
        rest = np.flatnonzero(~self.known)
        new, repeated = _Tally(prints[rest]), 0
        for record, summary in summaries.items():
            if not len(summary.kept):
                continue
            old = _Tally(summary.kept)
            within = len(new.values) if summary.complete else new.count_up_to(old.values[-1])
            if _pairing_bits(new, old, within) < _IN_PART + self._tries:
                continue
            ours, theirs = new.lone_contexts(old)
            agree = new.values[ours] == old.values[theirs]
            self._shared.append((rest[new.firsts[ours]], agree))
            if np.count_nonzero(~agree) > 10 * len(rest) * len(summary.kept) / 2 ** (64 - int(OUTCOME_BITS)):
                continue  # More than hashes that collide would explain.
            if summary.complete:
                before, repeated = repeated, repeated + new.counts_in(old)[new.codes]
                self._mark(rest[(new.ranks >= before) & (new.ranks < repeated)], record)
            else:
                self.unplaced = True


class _Tally:
    """The distinct fingerprints, sorted, with how often each occurs."""

    def __init__(self, prints: np.ndarray) -> None:
        found = np.unique(prints, return_index=True, return_inverse=True, return_counts=True)
        self.values, self.firsts, self.codes, self.counts = found

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """For each row, how many like it came before."""
        return np.asarray(pd.Series(self.codes).groupby(self.codes).cumcount())

    @functools.cached_property
    def totals(self) -> Mapping[str, np.ndarray]:
        """Running totals over the values, from 0."""
        return {name: np.append(0, x.cumsum()) for name, x in {"rows": self.counts, "twins": self.counts == 2}.items()}

    def count_up_to(self, fingerprint: np.uint64) -> int:
        """How many values have that context hash or a lower one."""
        return int(self.values.searchsorted(fingerprint | np.uint64(2 ** int(OUTCOME_BITS) - 1), "right"))

    def counts_in(self, other: "_Tally") -> np.ndarray:
        """How often each of these values occurs there."""
        places = other.values.searchsorted(self.values).clip(max=len(other.values) - 1)
        return np.where(other.values[places] == self.values, other.counts[places], 0)

    def lone_contexts(self, other: "_Tally") -> tuple[np.ndarray, np.ndarray]:
        """For the contexts that have one row here and one there, the places of both among the values."""
        lone = []
        for tally in (self, other):
            contexts, places, kinds = np.unique(tally.values >> OUTCOME_BITS, return_index=True, return_counts=True)
            single = (kinds == 1) & (tally.counts[places] == 1)
            lone.append((contexts[single], places[single]))
        _, ours, theirs = np.intersect1d(lone[0][0], lone[1][0], assume_unique=True, return_indices=True)
        return lone[0][1][ours], lone[1][1][theirs]


def _alignments(series: Series, summary: Summary) -> Iterator[tuple[slice, float]]:
    """The runs of a log that equal a record or an end of it, each with the bits that it has to spare."""
    size, rows = summary.size, len(series)
    starts = series.places_of(summary.first)
    starts = starts[starts + size <= rows]
    for start in starts[series.digests(starts, starts + size) == summary.ordered][:1].tolist():
        needed = _IN_PART + math.log2(rows) if start else _AS_A_WHOLE
        yield slice(start, start + size), series.bits(start, start + size) - needed
    if not summary.complete:
        return
    old = Series(summary.kept)
    starts = np.flatnonzero(old.prints[: max(size - rows + 1, 0)] == series.prints[0])
    for start in starts[old.digests(starts, starts + rows) == series.digests(0, rows)][:1].tolist():
        yield slice(0, rows), old.bits(start, start + rows) - _IN_PART - math.log2(size)
    lengths = np.arange(min(size, rows), 0, -1)
    for length in lengths[series.digests(0, lengths) == old.digests(size - lengths, size)][:1].tolist():
        yield slice(0, length), series.bits(0, length) - _IN_PART
    for length in lengths[series.digests(rows - lengths, rows) == old.digests(0, lengths)][:1].tolist():
        yield slice(rows - length, rows), series.bits(rows - length, rows) - _IN_PART


def _unordered_bits(prints: np.ndarray) -> float:
    """Of a fresh log having each kind of row just as often, by the multinomial distribution."""
    counts = np.unique(prints, return_counts=True)[1]
    orders = special.gammaln(len(prints) + 1) - special.gammaln(counts + 1).sum()
    return float(-(orders + counts @ np.log(counts / len(prints))) / math.log(2))


def _pairing_bits(new: _Tally, old: _Tally, within: int) -> float:
    """Of so many pairs of equal rows having one row in each log, if both logs were drawn alike.

    Only the `within` first values of the new log count, which are those that the old one would have kept.
    """
    there, rows = old.counts_in(new), int(new.totals["rows"][within])
    across = np.count_nonzero((old.counts == 1) & (there == 1))
    if not across:
        return 0.0
    inside = np.count_nonzero((old.counts == 2) & (there == 0)) + new.totals["twins"][within] - np.sum(there == 2)
    share = rows / (rows + len(old.codes))
    return -math.log2(max(special.bdtrc(across - 1, int(across + inside), 2 * share * (1 - share)), 1e-300))
