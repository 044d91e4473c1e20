"""Tests of whether two sets of rows share some, from how often each row occurs and not from their order.

Each test gives bits: minus log₂ of the probability that a fresh log would agree as well.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.internal.aliases import Array
from tfrl.internal.ledger.hashes import OUTCOME_BITS, REWARD_BITS, action_of, reward_of

_REVISED = 0.01  # The share of rows whose reward may have been changed since, as by a late click.
_BY_DESIGN = 3  # Bits of credit where an experiment's design seems to fix the counts, since it may not.


class Tally:
    """The distinct fingerprints, sorted, and so grouped by context and then by action, with how often each occurs."""

    def __init__(self, prints: np.ndarray) -> None:
        self.order = prints.argsort(kind="stable")  # The rows of each value, one value after another.
        self.values, self.starts, self.counts = np.unique(prints[self.order], return_index=True, return_counts=True)
        self.size = len(prints)

    def find(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each of these is among ours, and how often it occurs, which may be never."""
        places = self.values.searchsorted(values).clip(max=len(self.values) - 1)
        return places, np.where(self.values[places] == values, self.counts[places], 0)

    def rows_like(self, values: np.ndarray, bits: np.uint64) -> np.ndarray:
        """How many rows equal each of `values`, ignoring that many of the lowest bits."""
        first, end = self._span(values, bits)
        return np.asarray(self._rows_before[end] - self._rows_before[first])

    def up_to(self, value: Array) -> tuple[int, int]:
        """Among the rows with that context hash or a lower one: how many they are, and how many values occur twice."""
        _, end = self._span(value, OUTCOME_BITS)
        return int(self._rows_before[end]), int(self._twins_before[end])

    def lone_contexts(self, other: "Tally") -> tuple[np.ndarray, np.ndarray]:
        """For the contexts that have one row here and one there, the places of both among the values."""
        lone = (other.rows_like(other.values, OUTCOME_BITS) == 1) & (self.rows_like(other.values, OUTCOME_BITS) == 1)
        return self._span(other.values[lone], OUTCOME_BITS)[0], np.flatnonzero(lone)

    @functools.cached_property
    def reward_shares(self) -> np.ndarray:
        """The share of the rows that have each reward, indexed by the reward's hash."""
        return (np.bincount(reward_of(self.values), self.counts, 2 ** int(REWARD_BITS)) + 1e-3) / (self.size + 1e-3)

    @functools.cached_property
    def _rows_before(self) -> np.ndarray:
        return np.append(self.starts, self.size)

    @functools.cached_property
    def _twins_before(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.counts == 2))

    def _span(self, values: np.ndarray, bits: np.uint64) -> tuple[np.ndarray, np.ndarray]:
        low = (np.uint64(1) << bits) - np.uint64(1)
        return self.values.searchsorted(values & ~low), self.values.searchsorted(values | low, "right")


class Containment(NamedTuple):
    """The bits for one set containing the other: from whole rows, and from the rewards alone. 0 if it doesn't."""

    bits: float = 0
    of_rewards: float = 0


def containment(first: Tally, second: Tally) -> Containment:
    inner, outer = sorted([first, second], key=lambda tally: tally.size)
    if np.any((there := outer.find(inner.values)[1]) < inner.counts):
        return Containment()
    totals = inner.counts + there
    probabilities = special.bdtr(totals // 2, totals, inner.size / totals.sum())
    # Of the rewards that came of one context and action, the least likely stands for all.
    trials, groups = outer.rows_like(inner.values, REWARD_BITS), inner.values >> REWARD_BITS
    rewards = special.bdtrc(inner.counts - 1, trials, outer.reward_shares[reward_of(inner.values)])
    return Containment(
        _bits(probabilities), _bits(np.minimum.reduceat(rewards, np.unique(groups, return_index=True)[1]))
    )


def pairing_bits(new: Tally, old: Tally, *, thinned: bool) -> float:
    """The bits for rows that occur twice being split between the logs, and seldom both in one, as copies would be."""
    there = new.find(old.values)[1]
    if not (across := np.count_nonzero((old.counts == 1) & (there == 1))):
        return 0.0
    rows, twins = new.up_to(old.values[-1] if thinned else ~np.uint64(0))
    inside = np.count_nonzero((old.counts == 2) & (there == 0)) + twins - np.count_nonzero(there == 2)
    share = rows / (rows + old.size)
    return _bits(special.bdtrc(across - 1, across + inside, 2 * share * (1 - share)))


def same_outcome_bits(new: Tally, old: Tally) -> float:
    """The bits for contexts that occur once in each log having the same action and reward in both.

    Customers who come back pair up too, and may well get the same action. But their rewards are drawn anew.
    """
    ours, theirs = new.lone_contexts(old)
    now, before = new.values[ours], old.values[theirs]
    collisions = new.size * old.size / 2 ** (64 - int(OUTCOME_BITS))
    changed, moved = np.count_nonzero(now != before), np.count_nonzero(action_of(now) != action_of(before))
    if moved > 10 * collisions or changed - moved > _REVISED * len(now):
        return 0.0
    return _bits(new.reward_shares[reward_of(now[now == before])]) + (changed - moved) * math.log2(_REVISED)


def same_draw_bits(new: Tally, old: Tally, probabilities: np.ndarray) -> float:
    """The bits for contexts that occur once in each log having the same action, and corresponding rewards.

    It works among look-alike rows, and if the rewards have been rescaled. It is a betting test: a row pays one over
    its logged probability if it has the old action, and otherwise 0. For fresh draws that has a mean of at most 1,
    so the product of such bets is seldom large.
    """
    ours, theirs = new.lone_contexts(old)
    now, before = new.values[ours], old.values[theirs]
    if not (same := action_of(now) == action_of(before)).any():
        return 0.0
    kinds, counts = np.unique(np.c_[reward_of(before), reward_of(now)][same], axis=0, return_counts=True)
    if np.maximum.reduceat(counts, np.unique(kinds[:, 0], return_index=True)[1]).sum() < 0.9 * same.sum():
        return 0.0  # The old reward doesn't tell the new.
    wins = same / probabilities[new.order[new.starts[ours]]]
    return max(-_bits(1 - stake + stake * wins) for stake in (0.1, 0.5, 0.9))


def equality_bits(prints: np.ndarray) -> float:
    """The bits for two logs having each row equally often. Even or round counts may be by design, so give few."""
    bits = _multinomial_bits(np.unique(prints, return_counts=True)[1])
    for kinds in (prints >> REWARD_BITS, action_of(prints)):
        counts = np.unique(kinds, return_counts=True)[1]
        if len(counts) > 1 and counts.min() > 1 and (np.ptp(counts) <= 1 or not np.any(counts % 10)):
            return bits - _multinomial_bits(counts) + _BY_DESIGN
    return bits


def _multinomial_bits(counts: np.ndarray) -> float:
    orders = special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum()
    return float(-(orders + counts @ np.log(counts / counts.sum())) / math.log(2))


def _bits(probabilities: np.ndarray) -> float:
    return float(-np.log2(np.maximum(probabilities, 1e-300)).sum())
