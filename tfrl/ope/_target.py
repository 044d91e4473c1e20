"""The policy being judged, in any of its forms, set against one log. Arrays are in the log's own row order."""

import abc
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.logs import Log
from tfrl.logs._cells import Column
from tfrl.logs._specs import observations_for
from tfrl.ope._batch import Batch, as_batch
from tfrl.policies import Policy, UniformPolicy
from tfrl.policies._continuous import has_mass_at_bounds, is_deterministic
from tfrl.specs import Actions, CategoricalSpec
from tfrl.specs._nests import leaves_by_path, rows_of
from tfrl.specs._types import bounds, categories, category_counts

_CHUNK_NUMBERS = 2**22  # About the most observed numbers that a policy is given at once.
_DRAWS = 8  # Of a policy whose actions can't be listed, in each situation.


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
        return self.log_probs() - np.log(self._log.probabilities)  # type: ignore[arg-type]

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


def require_policy(policy: Any) -> None:
    if hasattr(policy, "collect_policy") and not callable(policy):
        raise TypeError(f"Expected a policy, but got {type(policy).__name__}. Give its policy or its collect_policy.")
    if not (callable(policy) or hasattr(policy, "compute_log_likelihoods") or np.ndim(policy) in (1, 2)):
        raise TypeError(
            "policy must be a tfrl policy, a function from observations to [N, K] probabilities, an object with "
            f"compute_log_likelihoods, or an array of the logged actions' new probabilities, but is {policy!r}."
        )


def bind(policy: Any, log: Log, batch: Any) -> Target:
    require_policy(policy)
    kind: type[Target] = _Function if callable(policy) else _Given
    if isinstance(policy, Policy):
        listed = policy._actions.kind == "discrete"
        kind = (_Uniform if type(policy) is UniformPolicy else _Discrete) if listed else _Drawn
    elif hasattr(policy, "compute_log_likelihoods"):
        kind = _Likelihoods
    elif kind is _Given and np.ndim(policy) == 2 and np.shape(policy)[1] > 1:
        kind = _Matrix
    return kind(policy, log, batch)


def log_likelihoods(policy: Any, batch: Any) -> np.ndarray:
    """Calls `compute_log_likelihoods` as RLlib does."""
    states = {int(m[1]): key for key in batch.keys() if (m := re.fullmatch(r"state_in_(\d+)", str(key)))}  # noqa: SIM118
    result = policy.compute_log_likelihoods(
        actions=batch["actions"],
        obs_batch=batch.get("obs"),
        state_batches=[batch[states[number]] for number in sorted(states)],
        prev_action_batch=batch.get("prev_actions"),
        prev_reward_batch=batch.get("prev_rewards"),
    )
    values = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result, np.float64)
    if values.size != (rows := len(batch["actions"])):
        raise ValueError(
            f"compute_log_likelihoods must give one number for each of {rows} rows, but gave {values.shape}."
        )
    values = values.reshape(rows)
    Column(values, "the policy's log-likelihood").require(values < np.inf, values, "a number below infinity")
    return values


def _log(values: Any) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)


def _own_rows(array: Any, log: Log, batch: Any) -> np.ndarray:
    """An array that was given for a whole batch, of which this may be one episode."""
    values, whole = np.asarray(array), getattr(batch, "whole", None)
    if whole is not None and len(values) == len(as_batch(whole)["actions"]):
        values = values[batch.rows]
    if len(values) != len(log):
        raise ValueError(f"The policy is an array of {len(values):,} probabilities, but there are {len(log):,} rows.")
    return values


class _Given(Target):
    no_options = (
        "A model needs the chance of every action, but the policy is an array of those of the logged ones. "
        "Give a policy or a function, or use importance sampling."
    )

    def log_probs(self) -> np.ndarray:
        column = Column(_own_rows(self._policy, self._log, self._batch), "the new probability")
        values, most = column.scalars(), 1 + 1e-6 if Actions(self._log.action_spec).discrete else np.inf
        column.require((values >= 0) & (values <= most), values, "from 0 to 1" if most < np.inf else "at least 0")
        return _log(values)


class _Listed(Target):
    """A policy that gives the chance of each of K actions. A logged action that it doesn't know is number K."""

    @abc.abstractmethod
    def _chances(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        """`[B, K]`, for one run of rows after another."""

    @abc.abstractmethod
    def _numbers(self, count: int) -> np.ndarray:
        """Each logged action's place among the K, or anything outside 0 to K - 1."""

    @functools.cached_property
    def _summary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logged actions' numbers and chances `[N]`, and every action's mean chance `[K]`."""
        taken, logged, totals, start = None, [], 0, 0
        for chances in self._chances(None):
            rows, count = chances.shape
            taken = self._known(count) if taken is None else taken
            numbers = taken[start : (start := start + rows)]
            logged.append(np.where(numbers < count, chances[np.arange(rows), numbers % count], 0))
            totals = totals + chances.sum(axis=0)
        return taken, np.concatenate(logged), np.divide(totals, start)  # type: ignore[return-value]

    def log_probs(self) -> np.ndarray:
        return _log(self._summary[1])

    def log_ratios(self) -> np.ndarray:
        return (
            _log(self._summary[1] / self._log.probabilities)
            if self._log.probabilities.min() > 1e-300
            else super().log_ratios()
        )

    def unlogged_share(self) -> float:
        taken, _, means = self._summary
        return float(means[np.bincount(taken, minlength=len(means))[: len(means)] == 0].sum())

    def taken(self) -> np.ndarray:
        return self._summary[0]

    def options(self, following: np.ndarray | None, seed: int) -> Options:
        chunks = list(self._chances(following))
        return Options(chunks[0] if len(chunks) == 1 else np.concatenate(chunks), None)

    def _known(self, count: int) -> np.ndarray:
        numbers = self._numbers(count)
        return (
            numbers
            if numbers.min() >= 0 and numbers.max() < count
            else np.where((numbers < 0) | (numbers >= count), count, numbers)
        )

    def _places_in(self, spec: tf.TensorSpec) -> np.ndarray:
        actions = self._log.actions
        if (
            actions.size != len(actions)
            or (actions.dtype == object) != (spec.dtype == tf.string)
            or (actions.dtype.kind == "f" and np.any(actions % 1))
        ):
            raise ValueError(
                f"The policy's actions are {spec!r}, but the log's are {self._log.action_spec!r}. If they are the same "
                "actions, read the log with like= set to the agent."
            )
        actions = actions.reshape(-1)
        if isinstance(spec, CategoricalSpec):
            codes, distinct = pd.factorize(actions)
            return pd.Index(spec.values).get_indexer(distinct)[codes]
        return actions.astype(np.int64, copy=False) - int(spec.minimum)


class _Function(_Listed):
    """Its columns are the actions of the log's spec, in order."""

    def __init__(self, policy: Any, log: Log, batch: Any) -> None:
        super().__init__(policy, log, batch)
        if Actions(log.action_spec).kind != "discrete":
            raise ValueError(
                f"Probabilities [N, K] are for one discrete action, but the log's are {log.action_spec!r}. "
                "Give a tfrl policy, or an array [N] of the logged actions' new probabilities."
            )

    def _chances(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        observations, rows = self._observations(following)
        chances = np.asarray(self._call(observations), np.float64)
        if chances.ndim != 2 or len(chances) != rows:
            raise ValueError(
                f"The policy must give [N, K] probabilities for N = {rows} rows, but gave {chances.shape}."
            )
        column, totals = Column(chances, "the policy's probability"), chances.sum(axis=1)
        column.require(chances >= 0, chances, "at least 0")
        Column(totals, "the sum of the policy's probabilities").require(np.abs(totals - 1) <= 1e-3, totals, "1")
        yield chances

    def _call(self, observations: Any) -> Any:
        return self._policy(observations)

    def _numbers(self, count: int) -> np.ndarray:
        log, spec = self._log, self._log.action_spec
        if not log._guessed or count == category_counts(spec):
            return self._places_in(spec)
        # The guess can't be the policy's actions, so these must be numbered from 0.
        if (
            log.actions.dtype != object
            and log.actions.min() >= 0
            and (log.actions.min() == 0 or log.actions.max() < count)
        ):
            return log.actions
        raise ValueError(
            f"The policy gives {count} probabilities in each row, but the log has the actions {spec!r}. "
            "Say which is which: read the log with an action_spec that lists the policy's actions in order."
        )


class _Matrix(_Function):
    def _call(self, observations: Any) -> Any:
        if observations is not self._log.observations and self._log.observations is not None:
            raise ValueError("An array says nothing of what follows an episode that was cut off. Give a function.")
        return _own_rows(self._policy, self._log, self._batch)


class _Likelihoods(_Listed):
    """RLlib's kind. To list its actions, it is asked about each of those in the log's spec."""

    def __init__(self, policy: Any, log: Log, batch: Any) -> None:
        super().__init__(policy, log, as_batch(batch))
        if Actions(log.action_spec).kind != "discrete":
            self.no_options = "With such actions a model must draw from the policy, so it must be a tfrl policy."

    def log_probs(self) -> np.ndarray:
        return log_likelihoods(self._policy, self._batch)

    log_ratios, unlogged_share = Target.log_ratios, Target.unlogged_share

    def taken(self) -> np.ndarray:
        return self._numbers(0)

    def _numbers(self, count: int) -> np.ndarray:
        return self._places_in(self._log.action_spec)

    def _chances(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        batch, spec = self._batch, self._log.action_spec
        observations, rows = self._observations(following)
        if following is not None:
            moved = {"prev_actions": "actions", "prev_rewards": "rewards"}
            moved |= {key: key.replace("_in_", "_out_") for key in batch if str(key).startswith("state_in_")}
            batch = {key: np.asarray(batch[to])[following] for key, to in moved.items() if key in batch and to in batch}
        actions = categories(spec, np.arange(int(category_counts(spec))))
        asked = (Batch(batch, obs=observations, actions=np.full(rows, action, actions.dtype)) for action in actions)
        chances = np.exp(np.stack([log_likelihoods(self._policy, one) for one in asked], axis=1))
        if np.abs(chances.sum(axis=1) - 1).max() > 1e-3:
            raise ValueError(
                f"The policy's probabilities of the actions in {spec!r} don't sum to 1. If it has more actions than the "
                "log shows, read the log with action_spec."
            )
        yield chances


def _runs(policy: Policy, observations: Any, rows: int) -> Iterator[tuple[slice, Any]]:
    """Runs of rows, each with its observations as the policy takes them."""
    observations = observations_for(policy, observations, rows)
    width = sum(leaf.size for _, leaf in leaves_by_path(observations)) // rows + policy._actions.choices
    size = max(_CHUNK_NUMBERS // max(width, 256), 1)
    for start in range(0, rows, size):
        yield (run := slice(start, start + size)), rows_of(observations, run)


class _Discrete(_Listed):
    def _chances(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        policy = self._policy
        for _, observations in _runs(policy, *self._observations(following)):
            distribution = policy._checked(policy.distribution(observations))
            if isinstance(distribution, tfp.distributions.Categorical):
                chances = np.asarray(distribution.probs_parameter(), np.float64)
            else:
                each = [distribution.prob(tf.cast(i, distribution.dtype)) for i in range(policy._actions.choices)]
                chances = np.stack(each, axis=-1).astype(np.float64)
            if not np.isfinite(chances).all():
                raise ValueError("The policy gives probabilities that aren't finite.")
            rows = len(next(leaves_by_path(observations))[1])
            yield np.broadcast_to(chances, (rows, chances.shape[-1]))

    def _numbers(self, count: int) -> np.ndarray:
        return self._places_in(self._policy.action_spec)


class _Uniform(_Discrete):
    """The usual baseline needs no table of chances, which would take longer to make than a log takes to read."""

    @functools.cached_property
    def _summary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = self._policy._actions.choices
        taken = self._known(count)
        return taken, (taken < count) / count, np.full(count, 1 / count)

    def _chances(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        count = self._policy._actions.choices
        yield np.broadcast_to(1 / count, (len(self._log if following is None else following), count))


class _Drawn(Target):
    """A tfrl policy with continuous actions, or several choices at once."""

    def __init__(self, policy: Policy, log: Log, batch: Any) -> None:
        super().__init__(policy, log, batch)
        spec = policy.action_spec
        if log.actions.dtype == object or log.actions[0].size != policy._actions.size:
            raise ValueError(f"The policy's actions are {spec!r}, but the log's are {log.action_spec!r}.")
        self._actions = log.actions.reshape(len(log), *spec.shape)
        first = policy.distribution(observations_for(policy, rows_of(log._contexts, [0]), 1))
        self._one_point, self._clipped = is_deterministic(first), has_mass_at_bounds(first)
        if self._one_point and not policy._actions.discrete:
            self.no_weights = (
                "Importance sampling can't judge a deterministic policy with continuous actions, since no logged action "
                "is exactly its own. Use the direct method, DirectMethod, or a policy that explores."
            )

    def log_probs(self) -> np.ndarray:
        policy, parts = self._policy, []
        for run, observations in _runs(policy, self._log._contexts, len(self._log)):
            actions = self._actions[run]
            if not policy._actions.discrete:
                parts.append(policy.log_prob(observations, actions))
                continue
            known = np.all(
                (actions >= policy._actions._low) & (actions <= policy._actions._high),
                axis=tuple(range(1, actions.ndim)),
            )
            parts.append(
                np.where(known, policy.log_prob(observations, np.clip(actions, *bounds(policy.action_spec))), -np.inf)
            )
        values = np.concatenate(parts).astype(np.float64)
        Column(values, "the policy's log-probability").require(values < np.inf, values, "a number below infinity")
        return values

    def log_ratios(self) -> np.ndarray:
        """At a bound, a mass is only ever divided by a mass, and a density by a density."""
        ratios, (low, high) = super().log_ratios(), bounds(self._policy.action_spec)
        ends = ((self._actions == low) | (self._actions == high)) & (low < high)
        at_bound = ends.reshape(len(ratios), -1).any(axis=1)
        if self._policy._actions.discrete or not at_bound.any():
            return ratios
        # A squashed action that was rounded to its bound has a density there, about a million times any other.
        logged: Any = self._log.probabilities
        dense = np.median(logged[at_bound]) > 1e3 * (1.0 if at_bound.all() else np.median(logged[~at_bound]))
        return np.where(at_bound & (dense == self._clipped), -np.inf, ratios)

    def taken(self) -> np.ndarray:
        return self._floats(
            self._actions - self._policy._actions._low if self._policy._actions.discrete else self._actions
        )

    def options(self, following: np.ndarray | None, seed: int) -> Options:
        draws, parts = 1 if self._one_point else _DRAWS, []
        observations, rows = self._observations(following)
        for run, part in _runs(self._policy, observations, rows):
            key = tf.constant([seed, 2 * run.start + (following is None)], tf.int32)
            parts.append(
                np.stack(list(map(self._floats, self._policy.distribution(part).sample(draws, key).numpy())), 1)
            )
        return Options(np.broadcast_to(1 / draws, (rows, draws)), np.concatenate(parts))

    def _floats(self, actions: np.ndarray) -> np.ndarray:
        """Choices, numbered from 0, become one-hot."""
        if self._policy._actions.discrete:
            actions = actions[..., None] == np.arange(self._policy._actions.choices)
        return actions.reshape(len(actions), -1).astype(np.float32)
