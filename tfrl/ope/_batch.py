"""Between a `Log` and the mappings that RLlib calls batches."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.logs import Log
from tfrl.logs._arrays import as_column, nest_of_columns
from tfrl.logs._build import Known, build
from tfrl.logs._episodes import Episodes, by_ids
from tfrl.logs._specs import typed_actions
from tfrl.policies import Policy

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
    "actions": "action",
    "rewards": "reward",
    "action_prob": "probability",
    "eps_id": "episode",
    "terminateds": "terminated",
    "truncateds": "truncated",
    "dones": "done",
}


class Batch(dict[str, Any]):
    """Arrays under RLlib's keys.

    Attributes:
        whole: What it was cut from, and `rows` says which of its rows these are.
        guess: A function that gives the action spec of the whole.
    """

    whole: Any = None
    rows: Any = slice(None)
    guess: Any = None

    @property
    def count(self) -> int:
        return len(self["actions"])


def require_batch(batch: Any, *keys: str) -> None:
    """Refuses anything but one agent's log, or its mapping with these keys."""
    if isinstance(batch, Log):
        return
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


def has_probabilities(batch: Any) -> bool:
    if isinstance(batch, Log):
        return batch.probabilities is not None
    return "action_prob" in batch and batch["action_prob"] is not None


def as_batch(batch: Any) -> Any:
    if not isinstance(batch, Log):
        return batch
    fields = {key: getattr(batch, name) for key, name in _KEYS.items()} | {"obs": batch._contexts}
    return Batch(batch.extras | {key: values for key, values in fields.items() if values is not None})


def as_log(batch: Any, policy: Any, like: Log | None = None) -> Log:
    """A mapping without `eps_id` is one episode. It may lack some actions, so a larger log says what they are."""
    if isinstance(batch, Log):
        return batch
    require_batch(batch, "actions", "rewards")
    columns = {role: as_column(batch[key], repr(key)) for key, role in _ROLES.items() if key in batch}
    for key, role in [("obs", "observation"), ("new_obs", "next_observation")]:
        columns[role] = nest_of_columns(batch[key], (key,)) if key in batch and "obs" in batch else None
    if "eps_id" not in batch:
        columns["episode"] = as_column(np.zeros(len(columns["reward"]), np.int64), "'eps_id'")
    elif "t" in batch:
        columns["step"] = as_column(batch["t"], "'t'")

    whole = getattr(batch, "whole", None)
    like = like or (whole if isinstance(whole, Log) else None)
    known = Known()
    if isinstance(policy, Policy) and policy.action_spec.dtype.is_floating:
        unbounded = tf.TensorSpec(policy.action_spec.shape, policy.action_spec.dtype)
        known = Known(action_spec=unbounded, masses=None if like is None else like._masses)
    elif like is not None:
        known = Known(action_spec=like.action_spec, grows=True, guessed=like._guessed)
    elif hasattr(policy, "compute_log_likelihoods") and columns["action"].cells.dtype.kind == "f":
        known = Known(action_spec=tf.TensorSpec(columns["action"].cells.shape[1:]))
    elif whole is not None:
        known = Known(action_spec=batch.guess(), guessed=True)
    return build(columns, known, {})


def split_episodes(batch: Any) -> Iterator[Batch]:
    """Each episode's rows, in order. A value that doesn't have a row for each step is passed on whole."""
    require_batch(batch, "actions")
    mapping = as_batch(batch)
    count = len(mapping["actions"])
    if not count:
        return
    if isinstance(batch, Log):
        episodes = batch._episodes
    elif "eps_id" in batch:
        step = as_column(batch["t"], "'t'") if "t" in batch else None
        codes, ids = as_column(batch["eps_id"], "'eps_id'").categories()
        episodes = by_ids(codes, ids, step)
    else:
        episodes = Episodes(np.array([count]))
    actions = as_column(mapping["actions"], "'actions'")
    guess = functools.cache(lambda: typed_actions(actions, None, grows=False, scaled=False).spec)
    arrays = {key: _as_arrays(mapping[key], count) for key in mapping.keys()}  # noqa: SIM118
    for rows in np.split(episodes.ordered(np.arange(count)), np.cumsum(episodes.lengths)[:-1]):
        episode = Batch({key: _cut(values, rows, count) for key, values in arrays.items()})
        episode.whole, episode.rows, episode.guess = batch, rows, guess
        yield episode


def _as_arrays(values: Any, count: int) -> Any:
    if isinstance(values, Mapping):
        return {key: _as_arrays(part, count) for key, part in values.items()}
    if isinstance(values, tuple) and all(np.shape(part)[:1] == (count,) for part in values):
        return getattr(values, "_make", tuple)(map(np.asarray, values))
    per_row = isinstance(values, list | tuple) or len(getattr(values, "shape", ())) > 0
    return as_column(values, "a batch").cells if per_row and len(values) == count else values


def _cut(values: Any, rows: np.ndarray, count: int) -> Any:
    if isinstance(values, dict):
        return {key: _cut(part, rows, count) for key, part in values.items()}
    if isinstance(values, tuple):
        return getattr(values, "_make", tuple)(_cut(part, rows, count) for part in values)
    return values[rows] if isinstance(values, np.ndarray) and values.shape[:1] == (count,) else values
