"""The policy being judged, set against one log. Arrays are in the log's own row order."""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.logs import Log
from tfrl.logs._specs import observations_for
from tfrl.ope._batch import as_batch
from tfrl.policies import Policy
from tfrl.specs.nests import leaves_by_path, rows_of

_CHUNK_NUMBERS = 2**22  # About the most observed numbers that a policy is given at once.


class Options(NamedTuple):
    """What the policy would do in each of M situations.

    Attributes:
        chances: `[M, C]`.
        actions: Drawn actions as floats `[M, C, size]`. None if they are listed: action c is then number c.
    """

    chances: np.ndarray
    actions: np.ndarray | None


class Target(abc.ABC):
    """A policy's view of a log.

    Attributes:
        no_weights: Why importance sampling can't judge it, if it can't.
        no_options: Why a model can't.
    """

    no_weights: str | None = None
    no_options: str | None = None

    def __init__(self, policy: Any, log: Log, batch: Any) -> None:
        self._policy, self._log, self._batch = policy, log, batch

    @abc.abstractmethod
    def log_probs(self) -> np.ndarray:
        """Of the logged actions, `[N]`."""

    def log_ratios(self) -> np.ndarray:
        logged: Any = self._log.probabilities
        logs = np.log(logged)
        return np.subtract(self.log_probs(), logs, out=logs)

    def unlogged_share(self) -> float:
        """The mean chance of an action that is nowhere in the log, or 0 if that can't be told."""
        return 0.0

    def taken(self) -> np.ndarray:
        """The logged actions in the terms of `Options`: numbers `[N]`, or floats `[N, size]`."""
        raise NotImplementedError

    def options(self, following: np.ndarray | None, seed: int) -> Options:
        """In the logged situations or, given some rows, in those that followed them."""
        raise NotImplementedError

    def _observations(self, following: np.ndarray | None) -> tuple[Any, int]:
        if following is None:
            return self._log._contexts, len(self._log)
        return rows_of(self._log.next_observations, following), len(following)


def log_of(values: Any) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)


def own_rows(array: Any, log: Log, batch: Any) -> np.ndarray:
    """An array that was given for a whole batch, of which this may be one episode."""
    values, whole = np.asarray(array), getattr(batch, "whole", None)
    if whole is not None and len(values) == len(as_batch(whole)["actions"]):
        values = values[batch.rows]
    if len(values) != len(log):
        raise ValueError(f"The policy is an array of {len(values):,} probabilities, but there are {len(log):,} rows.")
    return values


def runs(policy: Policy, observations: Any, rows: int) -> Iterator[tuple[slice, Any]]:
    """Runs of rows, each with its observations as the policy takes them."""
    observations = observations_for(policy, observations, rows)
    width = sum(leaf.size for _, leaf in leaves_by_path(observations)) // rows + policy.action_coding.choices
    size = max(_CHUNK_NUMBERS // max(width, 256), 1)
    for start in range(0, rows, size):
        yield (run := slice(start, start + size)), rows_of(observations, run)
