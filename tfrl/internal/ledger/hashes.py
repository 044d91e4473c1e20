"""Rows as 64-bit fingerprints, and digests of runs of them. Saves hold both, so no formula here may change."""

import functools
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tfrl.internal.aliases import Array

# A fingerprint's lowest bits are a hash of the reward, the next of the action, and the rest of the context.
REWARD_BITS, OUTCOME_BITS = np.uint64(14), np.uint64(26)

_BASE = 0x9E3779B97F4A7C15
_WIDEST = 1024  # Of a wider row, such as an image, evenly spaced numbers are read.
_CHUNK_NUMBERS = 2**18
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SINGLE = 0.75  # Absolute discounting: taken off each count, since a row seen once is rarer than 1 / N.


def fingerprints(
    contexts: Iterable[np.ndarray], actions: Iterable[np.ndarray] = (), rewards: Iterable[np.ndarray] = ()
) -> np.ndarray:
    """Hashes columns `[N, ...]` to uint64 `[N]`. The context, the action and the reward each have their own bits."""
    action = hash_rows(actions) >> (np.uint64(64) - OUTCOME_BITS + REWARD_BITS) << REWARD_BITS
    return np.asarray(
        hash_rows(contexts) >> OUTCOME_BITS << OUTCOME_BITS
        | action
        | hash_rows(rewards) >> (np.uint64(64) - REWARD_BITS)
    )


def action_of(prints: np.ndarray) -> np.ndarray:
    return prints % (np.uint64(1) << OUTCOME_BITS) >> REWARD_BITS


def reward_of(prints: np.ndarray) -> np.ndarray:
    return (prints % (np.uint64(1) << REWARD_BITS)).astype(np.int64)


def hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    """uint64 `[N]`, the same whatever dtypes a reader gave the columns. Floats count to float32's precision."""
    total = np.zeros(1, np.uint64)
    for column in columns:
        column = column.reshape(len(column), column.size // max(len(column), 1))
        column = column[:, :: column.shape[1] // _WIDEST + 1]
        factors = mix(np.arange(1, column.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
        chunks = np.array_split(column, column.size // _CHUNK_NUMBERS + 1) if column.dtype != object else [column]
        total = mix(total * np.uint64(_BASE) + np.concatenate([_words(chunk) @ factors for chunk in chunks]))
    return total


def mix(bits: np.ndarray) -> np.ndarray:
    """The output function of the SplitMix64 generator."""
    for shift, factor in np.array([(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)], np.uint64):
        bits = (bits ^ (bits >> shift)) * factor
    return bits


def unordered_digest(prints: np.ndarray) -> int:
    """The same for the same rows in any order. Those of two runs add up to that of both, modulo 2⁶⁴."""
    return int(mix(prints).sum())


class PrintSequence:
    """The fingerprints of rows in order, with hashes of any runs of them. Starts and stops may be arrays."""

    def __init__(self, prints: np.ndarray) -> None:
        self.prints = prints

    def __len__(self) -> int:
        return len(self.prints)

    def digests(self, starts: Array, stops: Array) -> np.ndarray:
        """Rabin and Karp's rolling hash of each run."""
        (sums, inverses), (starts, stops) = self._sums, np.atleast_1d(starts, stops)
        return np.asarray((sums[stops] - sums[starts]) * inverses[starts])

    def bits(self, start: int, stop: int) -> float:
        """Minus log₂ of the probability that a fresh log like this one has that very run at a given place."""
        return float(self._row_bits[start:stop].sum())

    def places_of(self, fingerprint: int) -> np.ndarray:
        order, ordered = self._sorted
        return order[slice(*(ordered.searchsorted(np.uint64(fingerprint), side) for side in ("left", "right")))]

    @functools.cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray]:
        powers, inverses = (np.full(len(self) + 1, x, np.uint64).cumprod() for x in (_BASE, pow(_BASE, -1, 2**64)))
        return np.append(np.uint64(0), (mix(self.prints) * powers[:-1]).cumsum()), inverses

    @functools.cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order = self.prints.argsort(kind="stable")
        return order, self.prints[order]

    @functools.cached_property
    def _row_bits(self) -> np.ndarray:
        """Each row's information given the row before. So a log that is sorted, or that alternates, carries little."""
        codes, distinct = pd.factorize(self.prints)
        counts, before = np.bincount(codes), np.roll(codes, 1)
        pairs, _ = pd.factorize(before * len(distinct) + codes)
        alone = (counts[codes] - _SINGLE) / len(self)
        return np.asarray(-np.log2((np.bincount(pairs)[pairs] - 1 + alone) / counts[before]))


def _words(cells: np.ndarray) -> np.ndarray:
    """A uint64 for each cell, which is the same for one value whether it came as text, a number or a time."""
    if cells.dtype.kind not in "biufmM":
        codes, texts = pd.factorize(pd.Series(cells.ravel()).map(str, na_action="ignore").fillna("").to_numpy(object))
        numbers = pd.to_numeric(texts, errors="coerce").astype(np.float64)  # One blank makes a column objects.
        if _DATE.match(max(texts[:2], key=len, default="")):  # A file has as text what a DataFrame has as times.
            numbers = _seconds(pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).tz_convert(None))
        words = np.where(np.isnan(numbers) & (texts != ""), pd.util.hash_array(texts), _words(numbers))
        return np.asarray(words[codes].reshape(cells.shape))
    cells = _seconds(cells) if cells.dtype.kind == "M" else cells
    values = cells.astype(np.float64)
    if cells.dtype.kind == "f":
        with np.errstate(all="ignore"):  # Whole numbers may be ids or times, and so keep all their digits.
            values = np.where(np.abs(values) < 2**24, values.astype(np.float32), np.nan_to_num(values, nan=np.inf))
    bits = (values + 0.0).view(np.uint64)  # The sum has no negative zero.
    return np.asarray(bits ^ (bits >> np.uint64(32)))


def _seconds(times: Array) -> np.ndarray:
    return np.asarray((np.asarray(times, "M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
