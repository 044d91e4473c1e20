"""A target policy whose actions can't be listed, and so are sampled."""

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest
from tfrl.logs import Log
from tfrl.logs.for_agents import actions_for, observations_for
from tfrl.ope._batch import BatchLike
from tfrl.ope.targets import Candidates, OwnTarget
from tfrl.policies import Policy
from tfrl.policies.distributions import has_mass_at_bounds, is_deterministic, parts_in
from tfrl.specs import Actions, CategoricalSpec
from tfrl.specs.nests import rows_of
from tfrl.specs.types import bounds, positions
from tfrl.tables.column import Column

_DRAWS = 8  # In each context.


class SampledTarget(OwnTarget):
    """A tfrl policy with continuous, multi-discrete or mixed actions."""

    def __init__(self, policy: Policy, log: Log, batch: BatchLike) -> None:
        super().__init__(policy, log, batch)
        self._coding = policy.action_coding

        def shaped(part: Actions, values: np.ndarray) -> np.ndarray:
            if (values.dtype == object) != (part.spec.dtype == tf.string) or values[0].size != part.size:
                raise ValueError(
                    f"The policy's actions are {policy.action_spec!r}, but the log's are {log.action_spec!r}."
                )
            return values.reshape(len(log), *part.spec.shape)

        self._actions = self._coding.map(shaped, actions_for(policy, log))
        first, _ = policy.distribution_in(rows_of(observations_for(policy, log), [0]), policy.initial_leaves(1))
        self._clipped = list(map(has_mass_at_bounds, self._coding.split(parts_in(first))))
        self._one_point = all(map(is_deterministic, self._coding.split(parts_in(first))))
        if is_deterministic(first):
            self.no_weights = (
                "Importance sampling can't judge a deterministic policy with continuous actions, since no logged "
                "action is exactly its own. Use the direct method, DirectMethod, or a policy that explores."
            )

    def log_probs(self) -> np.ndarray:
        def tensor(part: Actions, values: np.ndarray) -> tf.Tensor:
            if part.discrete and not isinstance(part.spec, CategoricalSpec):
                return tf.constant(np.where(values % 1 == 0, values, part.lowest.astype(np.int64) - 1), tf.int64)
            return tf.constant(values.astype(part.spec.dtype.as_numpy_dtype))

        parts = [
            self._policy.score_ops(distribution, self._coding.map(tensor, rows_of(self._actions, chunk)))
            for chunk, distribution in self._on_log.distributions(None)
        ]
        values = np.concatenate(parts).astype(np.float64)
        Column(values, "the policy's log-probability").require(values < np.inf, values, "a number below infinity")
        return values

    def log_ratios(self) -> np.ndarray:
        """At a bound of the actions, a mass can't be compared with a density, so such a step gets weight 0."""
        coding, ratios = self._coding, super().log_ratios()
        for part, actions, clipped in zip(coding.parts, coding.split(self._actions), self._clipped, strict=True):
            if part.discrete:
                continue
            low, high = bounds(part.spec)
            at_bound = (((actions == low) | (actions == high)) & (low < high)).reshape(len(ratios), -1).any(axis=1)
            if not at_bound.any():
                continue
            masses = self._log.meta.masses
            if masses is None:  # A density hits a bound only by rounding, and a mass is never above 1.
                assert self._log.probabilities is not None
                masses = coding.size > 1 or bool(np.median(self._log.probabilities[at_bound]) <= 1)
                if np.median(np.abs(ratios[at_bound])) < 0.01:  # The policy gives the very numbers that were logged.
                    continue
            ratios = np.where(at_bound & (masses != clipped), -np.inf, ratios)
        return ratios

    def taken(self) -> np.ndarray:
        return self._floats(self._coding.map(lambda x, y: positions(x.spec, y) if x.discrete else y, self._actions))

    def candidates(self, following: np.ndarray | None, seed: int) -> Candidates:
        draws, parts = 1 if self._one_point else _DRAWS, []
        rows = len(self._log if following is None else following)
        for chunk, distribution in self._on_log.distributions(following):
            drawn = distribution.sample(draws, tf.constant([seed, 2 * chunk.start + (following is None)], tf.int32))
            parts.append(np.stack([self._floats(rows_of(drawn, i)) for i in range(draws)], 1))
        return Candidates(np.broadcast_to(1 / draws, (rows, draws)), np.concatenate(parts))

    def _floats(self, actions: Nest) -> np.ndarray:
        """Actions as a model's input `[B, size]`. Discrete ones, numbered from 0, become one-hot."""
        pairs = zip(self._coding.parts, map(np.asarray, self._coding.split(actions)), strict=True)
        parts = [x[..., None] == np.arange(part.choices) if part.discrete else x for part, x in pairs]
        return np.hstack([part.reshape(len(part), -1).astype(np.float32) for part in parts])
