"""Policies that give the chance of each of K actions."""

import abc
import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.logs import Log
from tfrl.logs._cells import Column
from tfrl.ope._batch import Batch, as_batch
from tfrl.ope._target import Options, Target, log_of, own_rows, runs
from tfrl.specs import Actions, CategoricalSpec
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.types import categories, category_counts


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
        return log_of(self._summary[1])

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
        numbers = actions.astype(np.int64, copy=False)
        return numbers - int(spec.minimum) if spec.minimum else numbers


class Function(_Listed):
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


class Matrix(Function):
    def _call(self, observations: Any) -> Any:
        if observations is not self._log.observations and self._log.observations is not None:
            raise ValueError("An array says nothing of what follows an episode that was cut off. Give a function.")
        return own_rows(self._policy, self._log, self._batch)


class Likelihoods(_Listed):
    """RLlib's kind. To list its actions, it is asked about each of those in the log's spec."""

    def __init__(self, policy: Any, log: Log, batch: Any) -> None:
        super().__init__(policy, log, as_batch(batch))
        if Actions(log.action_spec).kind != "discrete":
            self.no_options = "With such actions a model must draw from the policy, so it must be a tfrl policy."

    def log_probs(self) -> np.ndarray:
        return log_likelihoods(self._policy, self._batch)

    def unlogged_share(self) -> float:
        return 0.0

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
                f"The policy's probabilities of the actions in {spec!r} don't sum to 1. If it has more actions than "
                "the log shows, read the log with action_spec."
            )
        yield chances


class Discrete(_Listed):
    def _chances(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        policy = self._policy
        for _, observations in runs(policy, *self._observations(following)):
            distribution = policy.check_distribution(policy.distribution(observations))
            if isinstance(distribution, tfp.distributions.Categorical):
                chances = np.asarray(distribution.probs_parameter(), np.float64)
            else:
                each = [distribution.prob(tf.cast(i, distribution.dtype)) for i in range(policy.action_coding.choices)]
                chances = np.stack(each, axis=-1).astype(np.float64)
            if not np.isfinite(chances).all():
                raise ValueError("The policy gives probabilities that aren't finite.")
            rows = len(next(leaves_by_path(observations))[1])
            yield np.broadcast_to(chances, (rows, chances.shape[-1]))

    def _numbers(self, count: int) -> np.ndarray:
        return self._places_in(self._policy.action_spec)


class Uniform(Discrete):
    """The usual baseline needs no table of chances, which would take longer to make than a log takes to read."""

    @functools.cached_property
    def _summary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = self._policy.action_coding.choices
        taken = self._known(count)
        logged = np.broadcast_to(1 / count, len(taken)) if taken.max() < count else (taken < count) / count
        return taken, logged, np.full(count, 1 / count)

    def _chances(self, following: np.ndarray | None) -> Iterator[np.ndarray]:
        count = self._policy.action_coding.choices
        yield np.broadcast_to(1 / count, (len(self._log if following is None else following), count))
