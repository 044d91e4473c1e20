"""The policy being judged (the target policy), applied to one log. Arrays are in the log's own row order."""

import abc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfrl.internal.aliases import Nest
from tfrl.logs import Log
from tfrl.logs.for_agents import actions_for, observations_for
from tfrl.ope._batch import BatchLike, PolicyLike, as_batch
from tfrl.policies import Policy
from tfrl.policies.distributions import has_mass_at_bounds, is_deterministic
from tfrl.specs import Actions
from tfrl.specs.nests import leaves_by_path, rows_of
from tfrl.specs.types import bounds
from tfrl.tables.column import Column

_CHUNK_NUMBERS = 2**22  # About the most observed numbers that a policy is given at once.
_DRAWS = 8  # Of a policy whose actions can't be listed, in each context.
_ARMS = 16  # Of a catalogue, in each context.


class Candidates(NamedTuple):
    """The C actions that a model averages over, in each of M contexts.

    Attributes:
        probs: The probability of each, `[M, C]`.
        actions: Sampled actions as floats `[M, C, size]`. None if all actions are enumerated: candidate c is action c.
    """

    probs: np.ndarray
    actions: np.ndarray | None


class Draws(NamedTuple):
    """A few arms `[N, D]` with probabilities, over which a mean is unbiased for the policy's."""

    arms: np.ndarray
    probs: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> "Draws":
        return cls(np.zeros([rows, _ARMS], np.int32), np.zeros([rows, _ARMS]))


def thinned(probs: np.ndarray, rng: np.random.Generator) -> Draws:
    """For probabilities `[B, C]`: all of the C if they are few, and otherwise a systematic sample."""
    rows, count = probs.shape
    if count <= _ARMS:
        return Draws(np.tile(np.arange(_ARMS) % count, (rows, 1)), np.pad(probs, [(0, 0), (0, _ARMS - count)]))
    totals, starts = np.cumsum(probs, axis=1), np.arange(rows)[:, None]
    points = (rng.random([rows, 1]) + np.arange(_ARMS)) / _ARMS
    places = np.searchsorted((totals / totals[:, -1:] + starts).ravel(), points + starts, side="right") - count * starts
    return Draws(places.clip(0, count - 1), np.full([rows, _ARMS], 1 / _ARMS))


class TargetPolicy(abc.ABC):
    """What the estimators need from a policy. There is a subclass for each form in which a policy may be given.

    Attributes:
        no_weights: The reason why importance sampling can't judge this policy, or None.
        no_candidates: The reason why a model can't, or None.
    """

    no_weights: str | None = None
    no_candidates: str | None = None

    def __init__(self, policy: PolicyLike, log: Log, batch: BatchLike) -> None:
        self._policy, self._log, self._batch = policy, log, batch

    @abc.abstractmethod
    def log_probs(self) -> np.ndarray:
        """The policy's log-probability of each logged action, `[N]`."""

    def log_ratios(self) -> np.ndarray:
        assert self._log.probabilities is not None
        logs = np.log(self._log.probabilities)
        return np.subtract(self.log_probs(), logs, out=logs)

    def action_shares(self) -> tuple[np.ndarray, np.ndarray]:
        """Each action's mean probability, and how often it was logged: `[K]`, or empty if they can't be listed."""
        return np.zeros(0), np.zeros(0)

    def taken(self) -> np.ndarray:
        """The logged actions in the terms of `Candidates`: numbers `[N]`, or floats `[N, size]`."""
        raise NotImplementedError

    def candidates(self, following: np.ndarray | None, seed: int) -> Candidates:
        """The policy's actions in the logged contexts or, given the rows `following`, in their next contexts."""
        raise NotImplementedError

    def draws(self) -> tuple[Draws, Draws]:
        """Its arms in each row's slot: given the logged slots above, and whatever is above."""
        raise NotImplementedError

    def observations(self, following: np.ndarray | None) -> tuple[Nest, int]:
        """The logged observations or, given the rows `following`, their next ones; and how many they are."""
        if following is None:
            return self._log.contexts, len(self._log)
        return rows_of(self._log.next_observations, following), len(following)


def log_of(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)


def own_rows(array: ArrayLike, log: Log, batch: BatchLike) -> np.ndarray:
    """The entries of `array` for this log. If the log is one episode of a batch, the array may be for all of that."""
    values, whole = np.asarray(array), getattr(batch, "whole", None)
    if whole is not None and len(values) == len(as_batch(whole)["actions"]):
        values = values[batch.rows]
    if len(values) != len(log):
        raise ValueError(f"The policy is an array of {len(values):,} probabilities, but there are {len(log):,} rows.")
    return values


def policy_chunks(policy: Policy, log: Log, following: np.ndarray | None = None) -> Iterator[tuple[slice, Nest]]:
    """Yields the rows in chunks that fit in memory, each as a slice and its observations as the policy takes them.

    Given the rows `following`, the observations are the next ones of those.
    """
    observations, rows = observations_for(policy, log, following=following is not None), len(log)
    if following is not None:
        observations, rows = rows_of(observations, following), len(following)
    width = sum(leaf.size for _, leaf in leaves_by_path(observations)) // rows + policy.action_coding.choices
    size = max(_CHUNK_NUMBERS // max(width, 256), 1)
    for start in range(0, rows, size):
        yield (chunk := slice(start, start + size)), rows_of(observations, chunk)


def new_probabilities(column: Column, log: Log) -> np.ndarray:
    """Validates a column of the target policy's probabilities of the logged actions. These may be 0."""
    values, most = column.scalars(), 1 + 1e-6 if Actions(log.action_spec).discrete else np.inf
    column.require((values >= 0) & (values <= most), values, "from 0 to 1" if most < np.inf else "at least 0")
    return values


class ArrayTarget(TargetPolicy):
    """An array `[N]` of the target policy's probabilities of the logged actions."""

    no_candidates = (
        "A model needs the probability of every action, but the policy is an array of the logged ones'. "
        "Give a policy or a function, or use importance sampling."
    )

    def log_probs(self) -> np.ndarray:
        column = Column(own_rows(self._policy, self._log, self._batch), "the new probability")
        return log_of(new_probabilities(column, self._log))


class SampledTarget(TargetPolicy):
    """A tfrl policy with continuous or multi-discrete actions, which can't be enumerated and so are sampled."""

    def __init__(self, policy: Policy, log: Log, batch: BatchLike) -> None:
        super().__init__(policy, log, batch)
        spec, actions = policy.action_spec, actions_for(policy, log)
        if actions.dtype == object or actions[0].size != policy.action_coding.size:
            raise ValueError(f"The policy's actions are {spec!r}, but the log's are {log.action_spec!r}.")
        self._actions = actions.reshape(len(log), *spec.shape)
        first = policy.distribution(rows_of(observations_for(policy, log), [0]))
        self._one_point, self._clipped = is_deterministic(first), has_mass_at_bounds(first)
        if self._one_point and not policy.action_coding.discrete:
            self.no_weights = (
                "Importance sampling can't judge a deterministic policy with continuous actions, since no logged "
                "action is exactly its own. Use the direct method, DirectMethod, or a policy that explores."
            )

    def log_probs(self) -> np.ndarray:
        policy, coding, parts = self._policy, self._policy.action_coding, []
        for chunk, observations in policy_chunks(policy, self._log):
            actions = self._actions[chunk]
            if coding.discrete:  # A choice that the policy doesn't have has probability 0.
                known = np.all((actions >= coding.lowest) & (actions <= coding.highest), tuple(range(1, actions.ndim)))
                clipped = np.clip(actions, *bounds(policy.action_spec))
                parts.append(np.where(known, policy.log_prob(observations, clipped), -np.inf))
            else:
                parts.append(policy.log_prob(observations, actions))
        values = np.concatenate(parts).astype(np.float64)
        Column(values, "the policy's log-probability").require(values < np.inf, values, "a number below infinity")
        return values

    def log_ratios(self) -> np.ndarray:
        """At a bound of the actions, a mass can't be compared with a density, so such a step gets weight 0."""
        coding = self._policy.action_coding
        ratios, (low, high) = super().log_ratios(), bounds(self._policy.action_spec)
        ends = ((self._actions == low) | (self._actions == high)) & (low < high)
        at_bound = ends.reshape(len(ratios), -1).any(axis=1)
        if coding.discrete or not at_bound.any():
            return ratios
        masses = self._log.meta.masses
        if masses is None:  # A density hits a bound only by rounding, and a mass is never above 1.
            assert self._log.probabilities is not None
            masses = coding.size > 1 or bool(np.median(self._log.probabilities[at_bound]) <= 1)
            if np.median(np.abs(ratios[at_bound])) < 0.01:  # The policy gives the very numbers that were logged.
                return ratios
        return np.where(at_bound & (masses != self._clipped), -np.inf, ratios)

    def taken(self) -> np.ndarray:
        coding = self._policy.action_coding
        return self._floats(self._actions - coding.lowest if coding.discrete else self._actions)

    def candidates(self, following: np.ndarray | None, seed: int) -> Candidates:
        draws, parts = 1 if self._one_point else _DRAWS, []
        rows = len(self._log if following is None else following)
        for chunk, part in policy_chunks(self._policy, self._log, following):
            key = tf.constant([seed, 2 * chunk.start + (following is None)], tf.int32)
            drawn = self._policy.distribution(part).sample(draws, key).numpy()
            parts.append(np.stack([self._floats(actions) for actions in drawn], 1))
        return Candidates(np.broadcast_to(1 / draws, (rows, draws)), np.concatenate(parts))

    def _floats(self, actions: np.ndarray) -> np.ndarray:
        """Actions as a model's input `[B, size]`. Discrete ones, numbered from 0, become one-hot."""
        if (coding := self._policy.action_coding).discrete:
            actions = actions[..., None] == np.arange(coding.choices)
        return actions.reshape(len(actions), -1).astype(np.float32)
