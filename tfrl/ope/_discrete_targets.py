"""Target policies with one discrete action, which give the probability of each of K actions."""

import abc
import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp
from numpy.typing import ArrayLike

from tfrl.internal.aliases import Array, Nest
from tfrl.logs import Log
from tfrl.ope._along import state_keys
from tfrl.ope._batch import BatchLike, PolicyLike, RLlibBatch, as_batch, row_count
from tfrl.ope.targets import Candidates, Draws, OwnTarget, TargetPolicy, log_of, own_rows, thinned
from tfrl.policies import Policy
from tfrl.specs import Actions, CategoricalSpec
from tfrl.specs.nests import rows_of
from tfrl.specs.types import all_categories, category_counts
from tfrl.tables.column import Column

MANY_ARMS = 256  # With more, a number for each arm in each row costs too much.
_CHUNK_NUMBERS = 2**22


def log_likelihoods(policy: PolicyLike, batch: BatchLike) -> np.ndarray:
    """Calls `compute_log_likelihoods` as RLlib does."""
    result = policy.compute_log_likelihoods(
        actions=batch["actions"],
        obs_batch=batch.get("obs"),
        state_batches=[batch[key] for key in state_keys(batch)],
        prev_action_batch=batch.get("prev_actions"),
        prev_reward_batch=batch.get("prev_rewards"),
    )
    values = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result, np.float64)
    if values.size != (rows := row_count(batch)):
        raise ValueError(
            f"compute_log_likelihoods must give one number for each of {rows} rows, but gave {values.shape}."
        )
    values = values.reshape(rows)
    Column(values, "the policy's log-likelihood").require(values < np.inf, values, "a number below infinity")
    return values


def places_in(spec: tf.TensorSpec, log: Log) -> np.ndarray:
    """Each logged action's index in a policy's spec, or a number outside its range."""
    actions = log.actions
    single = isinstance(actions, np.ndarray) and actions.size == len(actions)
    if not single or (actions.dtype == object) != (spec.dtype == tf.string) or _has_fractions(actions):
        raise ValueError(
            f"The policy's actions are {spec!r}, but the log's are {log.action_spec!r}. If they are the same "
            "actions, read the log with like= set to the agent."
        )
    actions = actions.reshape(-1)
    if isinstance(spec, CategoricalSpec):
        codes, distinct = pd.factorize(actions)
        return pd.Index(spec.values).get_indexer(distinct)[codes]
    numbers = actions.astype(np.int64, copy=False)
    return numbers - int(spec.minimum) if spec.minimum else numbers


def _has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool(np.any(values % 1))


def checked_probabilities(given: ArrayLike, rows: int) -> np.ndarray:
    """What a user's function gave."""
    probs = np.asarray(given, np.float64)
    if probs.ndim != 2 or len(probs) != rows:
        raise ValueError(f"The policy must give [N, K] probabilities for N = {rows} rows, but gave {probs.shape}.")
    column, totals = Column(probs, "the policy's probability"), probs.sum(axis=1)
    column.require(probs >= 0, probs, "at least 0")
    Column(totals, "the sum of the policy's probabilities").require(np.abs(totals - 1) <= 1e-3, totals, "1")
    return probs


def probabilities_of(policy: Policy, distribution: tfp.distributions.Distribution, rows: int) -> np.ndarray:
    """`[B, K]`, from its distribution for a batch."""
    if isinstance(distribution, tfp.distributions.Categorical):
        probs = np.asarray(distribution.probs_parameter(), np.float64)
    else:
        each = [distribution.prob(tf.cast(i, distribution.dtype)) for i in range(policy.action_coding.choices)]
        probs = np.stack(each, axis=-1).astype(np.float64)
    if not np.isfinite(probs).all():
        raise ValueError("The policy gives probabilities that aren't finite.")
    return np.broadcast_to(probs, (rows, probs.shape[-1]))


class _EnumeratedTarget(TargetPolicy):
    """A policy that gives the probability of each of K actions. A logged action that it lacks is number K."""

    @abc.abstractmethod
    def _probs(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        """Yields the probabilities `[B, K]` for one chunk of rows after another."""

    @abc.abstractmethod
    def _numbers(self, count: int) -> np.ndarray:
        """Each logged action's index among the K. An action that the policy lacks is outside 0 to K - 1."""

    @functools.cached_property
    def _summary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logged actions' numbers and probabilities `[N]`, and every action's mean probability `[K]`."""
        taken: Array = None
        logged, totals, start = [], 0, 0
        for probs in self._probs(None):
            rows, count = probs.shape
            taken = self._known(count) if taken is None else taken
            numbers = taken[start : (start := start + rows)]
            logged.append(np.where(numbers < count, probs[np.arange(rows), numbers % count], 0))
            totals = totals + probs.sum(axis=0)
        return taken, np.concatenate(logged), np.divide(totals, start)

    def log_probs(self) -> np.ndarray:
        return log_of(self._summary[1])

    def action_shares(self) -> tuple[np.ndarray, np.ndarray]:
        taken, _, means = self._summary
        return means, np.bincount(taken, minlength=len(means))[: len(means)]

    def taken(self) -> np.ndarray:
        return self._summary[0]

    def candidates(self, following: np.ndarray | None, seed: int) -> Candidates:
        chunks = list(self._probs(following))
        return Candidates(chunks[0] if len(chunks) == 1 else np.concatenate(chunks), None)

    def draws(self) -> tuple[Draws, Draws]:
        rng, parts = np.random.default_rng(0), list[Draws]()
        for probs in self._probs(None):
            size = _CHUNK_NUMBERS // probs.shape[1] + 1
            parts += [thinned(probs[start : start + size], rng) for start in range(0, len(probs), size)]
        return (draws := Draws(*map(np.concatenate, zip(*parts, strict=True)))), draws

    def _known(self, count: int) -> np.ndarray:
        numbers = self._numbers(count)
        if numbers.min() >= 0 and numbers.max() < count:
            return numbers
        return np.where((numbers < 0) | (numbers >= count), count, numbers)


class FunctionTarget(_EnumeratedTarget):
    """A function from observations to `[N, K]` probabilities, whose columns are the log's actions in order."""

    def __init__(self, policy: PolicyLike, log: Log, batch: BatchLike) -> None:
        super().__init__(policy, log, batch)
        if Actions(log.action_spec).kind != "discrete":
            raise ValueError(
                f"Probabilities [N, K] are for one discrete action, but the log's are {log.action_spec!r}. "
                "Give a tfrl policy, or an array [N] of the logged actions' new probabilities."
            )

    def _probs(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        observations, rows = self.observations(following)
        size = _CHUNK_NUMBERS // int(category_counts(self._log.action_spec)) + 1
        if rows <= size or not callable(self._policy) or category_counts(self._log.action_spec) <= MANY_ARMS:
            yield checked_probabilities(self._call(observations), rows)
            return
        for start in range(0, rows, size):
            part = rows_of(observations, slice(start, start + size))
            yield checked_probabilities(self._call(part), min(size, rows - start))

    def _call(self, observations: Nest) -> ArrayLike:
        return self._policy(observations)

    def _numbers(self, count: int) -> np.ndarray:
        actions, spec = self._log.actions, self._log.action_spec
        if not self._log.meta.guessed or count == category_counts(spec):
            return places_in(spec, self._log)
        # The guessed spec has another number of actions than the policy. Try the actions as column numbers.
        if actions.dtype != object and actions.min() >= 0 and (actions.min() == 0 or actions.max() < count):
            return actions
        raise ValueError(
            f"The policy gives {count} probabilities in each row, but the log has the actions {spec!r}. "
            "Say which is which: read the log with an action_spec that lists the policy's actions in order."
        )


class MatrixTarget(FunctionTarget):
    """An array `[N, K]` of probabilities."""

    def _call(self, observations: Nest) -> ArrayLike:
        if observations is not self._log.observations and self._log.observations is not None:
            raise ValueError("An array says nothing of what follows an episode that was cut off. Give a function.")
        return own_rows(self._policy, self._log, self._batch)


class RLlibTarget(_EnumeratedTarget):
    """An object with `compute_log_likelihoods`. To enumerate its actions, it is asked about each in the log's spec."""

    def __init__(self, policy: PolicyLike, log: Log, batch: BatchLike) -> None:
        super().__init__(policy, log, as_batch(batch))
        if Actions(log.action_spec).kind != "discrete":
            self.no_candidates = "With such actions a model must draw from the policy, so it must be a tfrl policy."

    def log_probs(self) -> np.ndarray:
        return log_likelihoods(self._policy, self._batch)

    def action_shares(self) -> tuple[np.ndarray, np.ndarray]:
        return TargetPolicy.action_shares(self)

    def taken(self) -> np.ndarray:
        return self._numbers(0)

    def _numbers(self, count: int) -> np.ndarray:
        return places_in(self._log.action_spec, self._log)

    def _probs(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        batch, spec = self._batch, self._log.action_spec
        observations, rows = self.observations(following)
        if following is not None:
            moved = {"prev_actions": "actions", "prev_rewards": "rewards"}
            moved |= {key: key.replace("_in_", "_out_") for key in batch if str(key).startswith("state_in_")}
            batch = {key: np.asarray(batch[to])[following] for key, to in moved.items() if key in batch and to in batch}
        actions = all_categories(spec)
        asked = (
            RLlibBatch(batch, obs=observations, actions=np.full(rows, action, actions.dtype)) for action in actions
        )
        probs = np.exp(np.stack([log_likelihoods(self._policy, one) for one in asked], axis=1))
        if np.abs(probs.sum(axis=1) - 1).max() > 1e-3:
            raise ValueError(
                f"The policy's probabilities of the actions in {spec!r} don't sum to 1. If it has more actions than "
                "the log shows, read the log with action_spec."
            )
        yield probs


class DiscreteTarget(_EnumeratedTarget, OwnTarget):
    """A tfrl policy."""

    def _probs(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        for chunk, distribution in self._on_log.distributions(following):
            yield probabilities_of(self._policy, distribution, chunk.stop - chunk.start)

    def _numbers(self, count: int) -> np.ndarray:
        return places_in(self._policy.action_spec, self._log)


class UniformTarget(DiscreteTarget):
    """The uniform policy. It skips the `[N, K]` table, which would take longer to make than the log takes to read."""

    @functools.cached_property
    def _summary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = self._policy.action_coding.choices
        taken = self._known(count)
        logged = np.broadcast_to(1 / count, len(taken)) if taken.max() < count else (taken < count) / count
        return taken, logged, np.full(count, 1 / count)

    def _probs(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        count = self._policy.action_coding.choices
        yield np.broadcast_to(1 / count, (len(self._log if following is None else following), count))
