"""A log in the forms that agents take: transitions, a policy's observations, and fingerprints for the ledger."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.data import Transition
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.ledger import RowPrints, fingerprints
from tfrl.logs.actions import as_amounts
from tfrl.logs.log import Log, digest, origin_of
from tfrl.policies import Policy
from tfrl.specs import Actions
from tfrl.specs.nests import leaves_by_path, map_leaves, rows_of
from tfrl.specs.types import NOTHING, columns_in, is_list_spec
from tfrl.tables.features import named_columns
from tfrl.tables.matching import observations_from
from tfrl.tables.names import ColumnNames
from tfrl.tables.spec_names import names_for

# Columns that each export writes anew, and so say nothing of which row this is.
_OF_THE_EXPORT = re.compile(r"|#|index|unnamed.*|row[ _]?(num.*|no)?|.*(export|extract|ingest|synced|loaded).*", re.I)


def transitions_of(log: Log, policy: Policy) -> Transition:
    """A batch with a transition for each row, in the log's order, with observations as the policy takes them.

    Each episode's last row is terminated or truncated. If the log has no next observations, that row repeats its own.
    """
    episodes, rows = log.episodes, len(log)
    last = episodes.unordered(episodes.steps + 1 == episodes.spread(episodes.lengths))
    terminated = last & episodes.unordered(episodes.spread(log.ends()[0]))
    now = observations_for(policy, log)
    if log.next_observations is None:
        following = episodes.unordered(np.roll(episodes.ordered(np.arange(rows)), -1))
        after = rows_of(now, np.where(last, np.arange(rows), following))
    else:
        after = observations_for(policy, log, following=True)
        if log.terminated is None and log.num_episodes == rows:
            terminated = np.zeros(rows, bool)  # These are steps of a continuing task, not a bandit's rounds.
    return Transition(now, actions_for(policy, log), log.rewards, after, terminated, last & ~terminated)


def actions_for(policy: Policy, log: Log) -> Nest:
    """A log's actions, in a nest like the policy's. A lone number gets the shape that the policy gives it."""
    coding, theirs = policy.action_coding, Actions(log.action_spec)
    if coding.paths != theirs.paths:
        raise ValueError(
            f"The policy's actions are {coding.spec!r}, but the log's are {theirs.spec!r}. If they are the same "
            "actions, read the log with like= set to the agent."
        )

    def fitted(part: Actions, logged: Actions, values: np.ndarray) -> np.ndarray:
        values = values if part.discrete else as_amounts(values, logged.spec)
        return values.reshape(len(log), *part.spec.shape) if values.size == len(log) and part.size == 1 else values

    return coding.join(map(fitted, coding.parts, theirs.parts, theirs.split(log.actions)))


def observations_for(policy: Policy, log: Log, *, following: bool = False) -> Nest:
    """A log's observations, or the `following` ones, as a policy takes them: by name, if both have names."""
    rows, given = len(log), log.next_observations if following else log.contexts

    def fitted(spec: Spec, values: Nest) -> Nest:
        if isinstance(spec, Mapping) and isinstance(values, Mapping):
            return {key: fitted(part, values[key]) for key, part in spec.items() if key in values}
        if isinstance(spec, tf.TensorSpec) and isinstance(values, np.ndarray):
            single = values.size == rows and spec.shape.num_elements() == 1
            return values.reshape(rows, *spec.shape) if single else values
        return values

    spec, lent = policy.observation_spec, policy.lent_names()
    has_lists = any(is_list_spec(leaf) for _, leaf in leaves_by_path(spec))
    if (observations := policy.relevant_part(given, rows)) is given or has_lists:
        table = _as_table(log.observation_spec, given, spec, lent, {} if following else log.extras)
        if has_lists and isinstance(table, Mapping):  # Or a column of texts would be taken for one list.
            table = {key: pd.Series(x, dtype=object) if _is_text(x) else x for key, x in table.items()}
        observations = observations_from(table, spec, lent)
    return fitted(policy.observation_spec, observations)


def _is_text(values: Nest) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1


def _as_table(
    theirs: Spec, observations: Nest, wanted: Spec, lent: ColumnNames | None, extras: Mapping[str, Array]
) -> Nest:
    """Observations in the spec `theirs`, with their columns' names, and with any other columns that may be `wanted`."""

    def framed(spec: tf.TensorSpec, values: np.ndarray) -> Array:
        names = columns_in(spec)
        return pd.DataFrame(values, columns=names, copy=False) if 1 < len(names) == values[0].size else values

    columns = named_columns(theirs, observations)
    if isinstance(wanted, tf.TensorSpec):
        names = names_for(wanted, "", lent)
        vectors = isinstance(theirs, tf.TensorSpec) and theirs.shape.num_elements() > 1
        unnamed = isinstance(theirs, tf.TensorSpec) and theirs != NOTHING and not columns
        if not names or unnamed or names == columns_in(theirs) or (vectors and 1 in (len(names), len(columns))):
            return observations  # One column of lists says nothing of its entries' names.
        return {**extras, **columns}
    nest = map_leaves(framed, theirs, observations)
    if isinstance(wanted, Mapping) and (isinstance(nest, Mapping) or columns or theirs == NOTHING):
        return {**extras, **columns, **(nest if isinstance(nest, Mapping) else {})}
    return nest


def row_prints(log: Log, policy: Policy, core: np.ndarray | None = None) -> RowPrints:
    """The rows' fingerprints, for the ledger of this policy's agent. Pass `core` if it has been computed already."""
    if core is None:
        core = policy.row_fingerprints(observations_for(policy, log), log.actions, log.rewards)
    others: dict[str, Nest] = {"extras": {k: x for k, x in log.extras.items() if not _OF_THE_EXPORT.fullmatch(str(k))}}
    others["episode"] = log.episode_ids
    if policy.observation_schema.spec == NOTHING:
        others["observation"] = log.observations
    columns = dict(leaves_by_path(others))
    whole = core ^ fingerprints(columns.values()) if columns else None
    sources = [(digest(name.encode(errors="replace")), size) for name, size in log.meta.sources]
    return RowPrints(core, whole, digest(repr(list(columns)).encode()), sources, origin_of(log))
