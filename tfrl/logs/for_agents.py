"""A log in the forms that agents take: transitions, a policy's observations, and fingerprints for the ledger."""

import re
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfrl.data import Transition
from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.ledger import RowPrints, fingerprints
from tfrl.logs.log import Log, digest, origin_of
from tfrl.policies import Policy
from tfrl.specs.nests import leaves_by_path, rows_of
from tfrl.specs.types import NOTHING

# Columns that each export writes anew, and so say nothing of which row this is.
_OF_THE_EXPORT = re.compile(r"|#|index|unnamed.*|row[ _]?(num.*|no)?|.*(export|extract|ingest|synced|loaded).*", re.I)


def transitions_of(log: Log, policy: Policy) -> Transition:
    """A batch with a transition for each row, in the log's order, with observations as the policy takes them.

    Each episode's last row is terminated or truncated. If the log has no next observations, that row repeats its own.
    """
    episodes, rows = log.episodes, len(log)
    last = episodes.unordered(episodes.steps + 1 == episodes.spread(episodes.lengths))
    terminated = last & episodes.unordered(episodes.spread(log.ends()[0]))
    after = log.next_observations
    if after is not None and log.terminated is None and log.num_episodes == rows:
        terminated = np.zeros(rows, bool)  # These are steps of a continuing task, not a bandit's rounds.
    if after is None:
        following = episodes.unordered(np.roll(episodes.ordered(np.arange(rows)), -1))
        after = rows_of(log.contexts, np.where(last, np.arange(rows), following))
    now, after = (observations_for(policy, observations, rows) for observations in (log.contexts, after))
    actions = log.actions
    if actions.size == rows and policy.action_spec.shape.num_elements() == 1:
        actions = actions.reshape(rows, *policy.action_spec.shape)
    return Transition(now, actions, log.rewards, after, terminated, last & ~terminated)


def observations_for(policy: Policy, observations: Nest, rows: int) -> Nest:
    """A log's observations as a policy or a bandit takes them: only its keys, and a column as `[N]` or `[N, 1]`."""

    def fitted(spec: Spec, values: Nest) -> Nest:
        if isinstance(spec, Mapping) and isinstance(values, Mapping):
            return {key: fitted(part, values[key]) for key, part in spec.items() if key in values}
        if isinstance(spec, tf.TensorSpec) and isinstance(values, np.ndarray):
            single = values.size == rows and spec.shape.num_elements() == 1
            return values.reshape(rows, *spec.shape) if single else values
        return values

    return fitted(policy.observation_spec, policy.relevant_part(observations, rows))


def row_prints(log: Log, policy: Policy, core: np.ndarray | None = None) -> RowPrints:
    """The rows' fingerprints, for the ledger of this policy's agent. Pass `core` if it has been computed already."""
    if core is None:
        core = policy.row_fingerprints(observations_for(policy, log.contexts, len(log)), log.actions, log.rewards)
    others: dict[str, Nest] = {"extras": {k: x for k, x in log.extras.items() if not _OF_THE_EXPORT.fullmatch(str(k))}}
    others["episode"] = log.episode_ids
    if policy.observation_schema.spec == NOTHING:
        others["observation"] = log.observations
    columns = dict(leaves_by_path(others))
    whole = core ^ fingerprints(columns.values()) if columns else None
    sources = [(digest(name.encode(errors="replace")), size) for name, size in log.meta.sources]
    return RowPrints(core, whole, digest(repr(list(columns)).encode()), sources, origin_of(log))
