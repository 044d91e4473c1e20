"""The policy being judged (the target policy), applied to one log. Arrays are in the log's own row order."""

import abc
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrl.internal.aliases import Nest, Spec
from tfrl.logs import Log
from tfrl.ope._along import PolicyOnLog
from tfrl.ope._batch import BatchLike, PolicyLike, as_batch, row_count
from tfrl.policies import Policy
from tfrl.specs import Actions
from tfrl.specs.nests import rows_of
from tfrl.tables.column import Column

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

    @property
    def context_spec(self) -> Spec:
        """The spec of one of the `contexts`."""
        return self._log.observation_spec

    def contexts(self, following: np.ndarray | None) -> Nest:
        """What a model of action values reads in those rows."""
        return self.observations(following)[0]


def log_of(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)


def own_rows(array: ArrayLike, log: Log, batch: BatchLike) -> np.ndarray:
    """The entries of `array` for this log. If the log is one episode of a batch, the array may be for all of that."""
    values, whole = np.asarray(array), getattr(batch, "whole", None)
    if whole is not None and len(values) == row_count(as_batch(whole)):
        values = values[batch.rows]
    if len(values) != len(log):
        raise ValueError(f"The policy is an array of {len(values):,} probabilities, but there are {len(log):,} rows.")
    return values


def new_probabilities(column: Column, log: Log) -> np.ndarray:
    """Validates a column of the target policy's probabilities of the logged actions. These may be 0."""
    values, most = column.scalars(), np.inf if Actions(log.action_spec).has_floats else 1 + 1e-6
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


class OwnTarget(TargetPolicy):
    """The base of the targets that are tfrl policies."""

    def __init__(self, policy: Policy, log: Log, batch: BatchLike) -> None:
        super().__init__(policy, log, batch)
        self._on_log = PolicyOnLog(policy, log, batch)

    @property
    def context_spec(self) -> Spec:
        schema = self._policy.state_schema
        return super().context_spec if schema is None else (super().context_spec, tuple(schema.specs))

    def contexts(self, following: np.ndarray | None) -> Nest:
        """What a policy will do depends on its state, and so do its action values."""
        states = tuple(self._on_log.states(following))
        return (super().contexts(following), states) if states else super().contexts(following)
