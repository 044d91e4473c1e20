"""A log as a deep agent learns from it."""

from typing import Any

import numpy as np

from tfrl.data import Transition
from tfrl.logs._log import Log
from tfrl.logs._specs import observations_for
from tfrl.specs.nests import rows_of


def transitions_of(log: Log, policy: Any) -> Transition:
    """One for each row, in the log's order, with observations as the policy takes them.

    Each episode's last row is terminated or truncated. Where the log has no next observations, that row
    repeats its own.
    """
    episodes, rows = log._episodes, len(log)
    last = episodes.unordered(episodes.steps + 1 == episodes.spread(episodes.lengths))
    terminated = last & episodes.unordered(episodes.spread(log._ends()[0]))
    after = log.next_observations
    if after is not None and log.terminated is None and log.num_episodes == rows:
        terminated = np.zeros(rows, bool)  # These are loose steps of a task that goes on, and no bandit's rounds.
    if after is None:
        following = episodes.unordered(np.roll(episodes.ordered(np.arange(rows)), -1))
        after = rows_of(log._contexts, np.where(last, np.arange(rows), following))
    now, after = (observations_for(policy, observations, rows) for observations in (log._contexts, after))
    actions = log.actions
    if actions.size == rows and policy.action_spec.shape.num_elements() == 1:
        actions = actions.reshape(rows, *policy.action_spec.shape)
    return Transition(now, actions, log.rewards, after, terminated, last & ~terminated)
