"""Converting between a `Log` and a mapping of arrays, which RLlib calls a batch."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.logs import Log, ScannedLog
from tfrl.logs.actions import action_columns, typed_actions
from tfrl.logs.build import LogFacts, build
from tfrl.logs.episodes import Episodes, by_ids
from tfrl.policies import Policy
from tfrl.tables.column import Column, as_column
from tfrl.tables.features import nest_of_columns

BatchLike: TypeAlias = Any  # A `Log`, or anything with `keys` that gives arrays under RLlib's names.
PolicyLike: TypeAlias = Any  # A policy in any of the forms that `OffPolicyEstimator` lists.

_KEYS = {
    "obs": "observations",
    "actions": "actions",
    "rewards": "rewards",
    "action_prob": "probabilities",
    "eps_id": "episode_ids",
    "new_obs": "next_observations",
    "terminateds": "terminated",
    "truncateds": "truncated",
}
_ROLES = {
    "rewards": "reward",
    "action_prob": "probability",
    "eps_id": "episode",
    "terminateds": "terminated",
    "truncateds": "truncated",
    "dones": "done",
}


class RLlibBatch(dict[str, Nest]):
    """Arrays under RLlib's keys. An episode from `split_episodes` also remembers the batch that it was cut from.

    Attributes:
        whole: That batch, or None.
        rows: Which of its rows these are.
        guess_action_spec: Infers the action spec from all of its rows, since one episode may lack some actions.
    """

    whole: BatchLike = None
    rows: np.ndarray | slice = slice(None)
    guess_action_spec: Callable[[], Spec]

    @property
    def count(self) -> int:
        return row_count(self)


def row_count(batch: BatchLike) -> int:
    actions = batch["actions"]
    while isinstance(actions, Mapping):
        actions = next(iter(actions.values()))
    return len(batch["rewards"] if isinstance(actions, tuple) and "rewards" in batch else actions)


def require_batch(batch: BatchLike, *keys: str) -> None:
    """Refuses anything but one agent's log, or its mapping with these keys."""
    if isinstance(batch, Log):
        return
    if isinstance(batch, ScannedLog):
        raise TypeError(
            "This needs the whole log in memory, so use tfrl.logs.read. Only is and wis estimate from a scan."
        )
    nested = isinstance(batch, Mapping) and "actions" not in batch and "rewards" not in batch and len(batch) > 0
    if hasattr(batch, "policy_batches") or (
        nested and ("policy_batches" in batch or all(isinstance(part, Mapping | Log) for part in batch.values()))
    ):
        raise ValueError(
            "Off-policy estimation can't take a multi-agent batch. Estimate each policy's batch on its own."
        )
    if not hasattr(batch, "keys"):
        raise TypeError(f"Expected a Log or a mapping, but got {type(batch).__name__}. tfrl.logs.read reads files.")
    if missing := [key for key in keys if key not in batch]:
        raise ValueError(
            f"The batch has no {missing[0]!r}, only {list(batch.keys())}. tfrl.logs.read takes other names."
        )


def has_probabilities(batch: BatchLike) -> bool:
    if isinstance(batch, Log):
        return batch.probabilities is not None
    return "action_prob" in batch and batch["action_prob"] is not None


def as_batch(batch: BatchLike) -> BatchLike:
    if not isinstance(batch, Log):
        return batch
    fields = {key: getattr(batch, name) for key, name in _KEYS.items()} | {"obs": batch.contexts}
    return RLlibBatch(batch.extras | {key: values for key, values in fields.items() if values is not None})


def as_log(batch: BatchLike, policy: PolicyLike, like: Log | None = None) -> Log:
    """Validates a batch as a log. Without `eps_id` it is one episode. `like` is a larger log that gives the actions."""
    if isinstance(batch, Log):
        return batch
    require_batch(batch, "actions", "rewards")
    columns: dict[str, Nest] = {role: _column(batch, key) for key, role in _ROLES.items()}
    for key, role in [("obs", "observation"), ("new_obs", "next_observation")]:
        columns[role] = nest_of_columns(batch[key], (key,)) if key in batch and "obs" in batch else None
    if "eps_id" not in batch:
        columns["episode"] = as_column(np.zeros(len(columns["reward"]), np.int64), "'eps_id'")
    else:
        columns["step"] = _column(batch, "t")

    whole = getattr(batch, "whole", None)
    like = like or (whole if isinstance(whole, Log) else None)
    spec = policy.action_spec if isinstance(policy, Policy) else getattr(like, "action_spec", None)
    known, columns["action"] = LogFacts(), action_columns(batch["actions"], spec, "'actions'")
    if isinstance(policy, Policy) and policy.action_coding.has_floats:
        unbounded = policy.action_coding.map(
            lambda x: x.spec if x.discrete else tf.TensorSpec(x.spec.shape, x.spec.dtype)
        )
        known = LogFacts(action_spec=unbounded, grows=True, masses=None if like is None else like.meta.masses)
    elif like is not None:
        known = LogFacts(action_spec=like.action_spec, grows=True, guessed=like.meta.guessed)
    elif hasattr(policy, "compute_log_likelihoods") and _holds_floats(columns["action"]):
        known = LogFacts(action_spec=tf.TensorSpec(columns["action"].cells.shape[1:]))
    elif whole is not None:
        known = LogFacts(action_spec=batch.guess_action_spec(), guessed=True)
    return build(columns, known, {}, {})


def split_episodes(batch: BatchLike) -> Iterator[RLlibBatch]:
    """Each episode's rows, in order. A value that doesn't have a row for each step is passed on whole."""
    require_batch(batch, "actions")
    mapping = as_batch(batch)
    count = row_count(mapping)
    if not count:
        return
    if isinstance(batch, Log):
        episodes = batch.episodes
    elif "eps_id" in batch:
        episodes = by_ids(*as_column(batch["eps_id"], "'eps_id'").categories(), _column(batch, "t"))
    else:
        episodes = Episodes(np.array([count]))
    actions = action_columns(mapping["actions"], getattr(batch, "action_spec", None), "'actions'")
    guess = functools.cache(lambda: typed_actions(actions, None).spec)
    arrays = {key: _as_arrays(mapping[key], count) for key in mapping.keys()}  # noqa: SIM118
    for rows in np.split(episodes.ordered(np.arange(count)), np.cumsum(episodes.lengths)[:-1]):
        episode = RLlibBatch({key: _cut(values, rows, count) for key, values in arrays.items()})
        episode.whole, episode.rows, episode.guess_action_spec = batch, rows, guess
        yield episode


def _holds_floats(column: Nest) -> bool:
    return isinstance(column, Column) and column.cells.dtype.kind == "f"


def _column(batch: BatchLike, key: str) -> Column | None:
    return as_column(batch[key], repr(key)) if key in batch and batch[key] is not None else None


def _as_arrays(values: Nest, count: int) -> Nest:
    if isinstance(values, Mapping):
        return {key: _as_arrays(part, count) for key, part in values.items()}
    if isinstance(values, tuple) and all(np.shape(part)[:1] == (count,) for part in values):
        return getattr(values, "_make", tuple)(map(np.asarray, values))
    per_row = isinstance(values, list | tuple) or len(getattr(values, "shape", ())) > 0
    return as_column(values, "a batch").cells if per_row and len(values) == count else values


def _cut(values: Nest, rows: np.ndarray, count: int) -> Nest:
    if isinstance(values, dict):
        return {key: _cut(part, rows, count) for key, part in values.items()}
    if isinstance(values, tuple):
        return getattr(values, "_make", tuple)(_cut(part, rows, count) for part in values)
    return values[rows] if isinstance(values, np.ndarray) and values.shape[:1] == (count,) else values
