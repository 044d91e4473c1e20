"""Policies whose actions can't be listed, so that a model draws some."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.logs import Log
from tfrl.logs._cells import Column
from tfrl.logs._specs import observations_for
from tfrl.ope._target import Options, Target, runs
from tfrl.policies import Policy
from tfrl.policies.distributions import has_mass_at_bounds, is_deterministic
from tfrl.specs.nests import rows_of
from tfrl.specs.types import bounds

_DRAWS = 8  # Of a policy whose actions can't be listed, in each situation.


class Drawn(Target):
    """A tfrl policy with continuous actions, or several choices at once."""

    def __init__(self, policy: Policy, log: Log, batch: Any) -> None:
        super().__init__(policy, log, batch)
        spec = policy.action_spec
        if log.actions.dtype == object or log.actions[0].size != policy.action_coding.size:
            raise ValueError(f"The policy's actions are {spec!r}, but the log's are {log.action_spec!r}.")
        self._actions = log.actions.reshape(len(log), *spec.shape)
        first = policy.distribution(observations_for(policy, rows_of(log._contexts, [0]), 1))
        self._one_point, self._clipped = is_deterministic(first), has_mass_at_bounds(first)
        if self._one_point and not policy.action_coding.discrete:
            self.no_weights = (
                "Importance sampling can't judge a deterministic policy with continuous actions, since no logged "
                "action is exactly its own. Use the direct method, DirectMethod, or a policy that explores."
            )

    def log_probs(self) -> np.ndarray:
        policy, parts = self._policy, []
        for run, observations in runs(policy, self._log._contexts, len(self._log)):
            actions = self._actions[run]
            if not policy.action_coding.discrete:
                parts.append(policy.log_prob(observations, actions))
                continue
            known = np.all(
                (actions >= policy.action_coding.lowest) & (actions <= policy.action_coding.highest),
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
        if self._policy.action_coding.discrete or not at_bound.any():
            return ratios
        masses = self._log._masses
        if masses is None:  # A density hits a bound only by rounding, but a mass is never above 1.
            logged: Any = self._log.probabilities
            masses = self._policy.action_coding.size > 1 or np.median(logged[at_bound]) <= 1
            if np.median(np.abs(ratios[at_bound])) < 0.01:  # The policy gives the very numbers that were logged.
                return ratios
        return np.where(at_bound & (masses != self._clipped), -np.inf, ratios)

    def taken(self) -> np.ndarray:
        return self._floats(
            self._actions - self._policy.action_coding.lowest if self._policy.action_coding.discrete else self._actions
        )

    def options(self, following: np.ndarray | None, seed: int) -> Options:
        draws, parts = 1 if self._one_point else _DRAWS, []
        observations, rows = self._observations(following)
        for run, part in runs(self._policy, observations, rows):
            key = tf.constant([seed, 2 * run.start + (following is None)], tf.int32)
            parts.append(
                np.stack(list(map(self._floats, self._policy.distribution(part).sample(draws, key).numpy())), 1)
            )
        return Options(np.broadcast_to(1 / draws, (rows, draws)), np.concatenate(parts))

    def _floats(self, actions: np.ndarray) -> np.ndarray:
        """Choices, numbered from 0, become one-hot."""
        if self._policy.action_coding.discrete:
            actions = actions[..., None] == np.arange(self._policy.action_coding.choices)
        return actions.reshape(len(actions), -1).astype(np.float32)
