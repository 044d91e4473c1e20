"""A target policy on a log with candidates or pages, where what is on offer differs from slot to slot."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfrl.bandits import BanditPolicy
from tfrl.internal.aliases import Nest
from tfrl.logs import Log
from tfrl.logs.for_agents import observations_for
from tfrl.ope._batch import BatchLike, PolicyLike
from tfrl.ope._discrete_targets import checked_probabilities, places_in, probabilities_of
from tfrl.ope.targets import Draws, TargetPolicy, log_of, thinned
from tfrl.policies import Policy, UniformPolicy
from tfrl.policies.policy import Offer
from tfrl.specs import ids
from tfrl.specs.nests import rows_of
from tfrl.specs.types import CANDIDATES, all_categories, category_counts, is_list_spec

_CHUNK_NUMBERS = 2**23  # About the most probabilities that are held at once.
_LISTED, _SAMPLED = 64, 16  # The ways to fill the slots above are listed if they are few, and otherwise sampled.


class _Chunk(NamedTuple):
    """B decisions. `rows` `[B, T]` has the log's row for each slot, or -1; `slots` `[B]` is how many were filled."""

    rows: np.ndarray
    slots: np.ndarray
    offer: Offer


class Slots(NamedTuple):
    """The policy's choice in each row's slot.

    Attributes:
        logged: The probability `[N]` of the logged arm.
        above: Those `[N, T]` of the arms that were logged in the slots above.
        draws: Arms that stand for the whole distribution.
        shares: Each arm's mean probability `[K]`.
    """

    logged: np.ndarray
    above: np.ndarray
    draws: Draws
    shares: np.ndarray


def has_candidates(log: Log) -> bool:
    return isinstance(log.observation_spec, Mapping) and is_list_spec(log.observation_spec.get(CANDIDATES))


class OfferTarget(TargetPolicy):
    """A bandit's policy fills a page as its `rank` does. Any other draws each slot in proportion to its probabilities
    for the arms that are left, and the uniform policy keeps to the log's candidates.
    """

    def __init__(self, policy: PolicyLike, log: Log, batch: BatchLike) -> None:
        super().__init__(policy, log, batch)
        self._is_uniform = type(policy) is UniformPolicy and policy.legal_mask is None
        self._spec = policy.action_spec if isinstance(policy, Policy) else log.action_spec
        self._count = int(category_counts(self._spec))
        numbers = places_in(self._spec, log)
        self._taken = np.where((numbers < 0) | (numbers >= self._count), self._count, numbers)

    @functools.cached_property
    def given_above(self) -> Slots:
        """Given the slots above as they were logged. If the log doesn't have those, it is `overall`."""
        if self._log.positions is not None and not self._log.has_pages:
            return self.overall
        return self._collected(self._conditionals)

    @functools.cached_property
    def overall(self) -> Slots:
        """Where the policy has filled the slots above itself."""
        return self.given_above if self._log.positions is None else self._collected(self._marginals)

    def log_probs(self) -> np.ndarray:
        return log_of(self.given_above.logged)

    def action_shares(self) -> tuple[np.ndarray, np.ndarray]:
        return self.given_above.shares, np.bincount(self._taken, minlength=self._count)[: self._count]

    def taken(self) -> np.ndarray:
        return self._taken

    def draws(self) -> tuple[Draws, Draws]:
        return self.given_above.draws, self.overall.draws

    def _collected(self, walk: Callable[..., Iterator[tuple[np.ndarray, np.ndarray]]]) -> Slots:
        rows, rng, shares = len(self._log), np.random.default_rng(0), np.zeros(self._count + 1)
        logged, above = np.zeros(rows), np.zeros([rows, self._log.episodes.longest - 1])
        draws = Draws.empty(rows)
        for chunk in self._chunks():
            for slot, (some, probs) in enumerate(walk(chunk, rng)):
                kept = chunk.rows[some, slot] >= 0
                some, probs = some[kept], probs[kept]
                arms, here = chunk.offer.arms[some], chunk.rows[some, slot]
                logged[here] = probs.sum(axis=1, where=arms == self._taken[here, None])
                for earlier in range(slot * self._log.has_pages):
                    above[here, earlier] = probs.sum(axis=1, where=arms == self._taken[chunk.rows[some, earlier], None])
                places, draws.probs[here] = thinned(probs, rng)
                draws.arms[here] = np.take_along_axis(arms, places, 1).clip(0)
                shares += np.bincount(arms.ravel() + 1, probs.ravel(), len(shares))
        return Slots(logged, above, draws, shares[1:] / rows)

    def _conditionals(self, chunk: _Chunk, _: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each slot, the decisions that have it, and their probabilities `[B, C]`."""
        left = chunk.offer.arms >= 0
        for slot, rows in enumerate(chunk.rows.T):
            some = np.flatnonzero(chunk.slots > slot)
            yield some, chunk.offer.probabilities(some, left[some])
            left &= chunk.offer.arms != self._taken[rows, None]

    def _marginals(self, chunk: _Chunk, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The same, averaged over the ways to fill the slots above. A sample of those is unbiased."""
        owners, left = np.flatnonzero(chunk.slots), chunk.offer.arms >= 0
        weights: np.ndarray = np.ones(len(owners))
        for slot in range(chunk.rows.shape[1]):
            masses = weights[:, None] * chunk.offer.probabilities(owners, left)
            some, firsts = np.unique(owners, return_index=True)
            yield some, np.add.reduceat(masses, firsts)
            goes_on = chunk.slots[owners] > slot + 1
            if self._is_uniform:  # Every slot is like the first.
                owners, left, weights = owners[goes_on], left[goes_on], weights[goes_on]
            elif goes_on.any():
                parents, places = np.nonzero(masses * goes_on[:, None])
                weights = _resampled(masses[parents, places], owners[parents], rng)
                parents, places, weights = parents[kept := weights > 0], places[kept], weights[kept]
                owners, left = owners[parents], left[parents]
                left[np.arange(len(left)), places] = False

    def _chunks(self) -> Iterator[_Chunk]:
        log, policy, episodes = self._log, self._policy, self._log.episodes
        rows, slots = episodes.ordered(np.arange(len(log))), episodes.ordered(log.slots)
        tops, lengths = rows[episodes.firsts], slots[episodes.lasts] + 1
        starts = np.append(0, np.cumsum(episodes.lengths))
        observations = observations_for(policy, log) if isinstance(policy, Policy) else log.contexts
        key = policy.problem.candidates_key if isinstance(policy, BanditPolicy) else None
        listed = key is not None and isinstance(observations, Mapping) and key in observations
        width = max(map(len, observations[key])) if listed else self._count
        size = _CHUNK_NUMBERS // (width * (_LISTED if lengths.max() > 1 and not self._is_uniform else 8)) + 1
        for start in range(0, episodes.count, size):
            part = slice(start, stop := min(start + size, episodes.count))
            table, own = np.full([stop - start, lengths[part].max()], -1), slice(starts[start], starts[stop])
            table[np.repeat(np.arange(stop - start), episodes.lengths[part]), slots[own]] = rows[own]
            yield _Chunk(
                table, lengths[part], self._offer(rows_of(observations, tops[part]), tops[part], lengths[part])
            )

    def _offer(self, observations: Nest, rows: np.ndarray, slots: np.ndarray) -> Offer:
        policy, log = self._policy, self._log
        if isinstance(policy, BanditPolicy):
            try:
                return policy.offer(observations, slots, "The policy")
            except ValueError as error:  # It counts the rows of this chunk.
                raise ValueError(
                    re.sub(r"(?<= in )row (\d+)", lambda x: log.meta.where(rows[int(x[1])]), str(error))
                ) from None
        arms = np.broadcast_to(np.arange(self._count), [len(rows), self._count])
        if self._is_uniform and has_candidates(log):
            members, lengths = ids.flat(log.observations[CANDIDATES][rows])
            arms = np.sort(ids.padded(self._names.get_indexer(list(members)), lengths, -1), 1)
            arms[:, 1:][arms[:, 1:] == arms[:, :-1]] = -1
        probs = 1.0 * (arms >= 0) if self._is_uniform else self._first_slot(observations, rows)
        for row in np.flatnonzero(np.count_nonzero(probs, axis=1) < slots)[:1]:
            raise ValueError(
                f"In {log.meta.where(rows[row])}, the policy gives too few arms a probability to fill "
                f"{slots[row]} slots. Give a bandit's policy, or some probability to the runners-up."
            )

        def probabilities(some: np.ndarray, left: np.ndarray) -> np.ndarray:
            kept = probs[some] * left
            return np.asarray(kept / kept.sum(axis=1, keepdims=True))

        return Offer(arms, probabilities)

    def _first_slot(self, observations: Nest, rows: np.ndarray) -> np.ndarray:
        policy, log = self._policy, self._log
        if isinstance(policy, Policy):
            return probabilities_of(policy, policy.distribution_in(observations, [])[0], len(rows))
        if not callable(policy):  # An array with a row for each page.
            pages = log.episodes.unordered(log.episodes.spread(np.arange(log.episodes.count)))
        probs = checked_probabilities(
            policy(observations) if callable(policy) else np.asarray(policy)[pages[rows]], len(rows)
        )
        if probs.shape[1] != self._count:
            raise ValueError(
                f"The policy gives {probs.shape[1]} probabilities in each row, but the log has {self._spec!r}. "
                "Say which is which: read the log with items, or an action_spec, in the policy's order."
            )
        return probs

    @functools.cached_property
    def _names(self) -> pd.Index:
        return pd.Index(all_categories(self._spec)).astype(str)


def _resampled(masses: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For owners in order, whose masses sum to 1: the same in expectation, with few above 0.

    Large masses stay, and the others are sampled systematically (Fearnhead and Clifford, 2003).
    """
    sizes = np.bincount(owners)
    stays = (sizes[owners] <= _LISTED) | (masses >= 1 / _SAMPLED)
    steps = np.where(stays, 0, masses * _SAMPLED)
    ends = np.cumsum(steps) + rng.random(len(sizes))[owners]
    return np.where(stays, masses, (np.floor(ends) - np.floor(ends - steps)) / _SAMPLED)
