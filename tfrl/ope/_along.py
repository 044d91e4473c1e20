"""A tfrl policy on the rows of a log. One that carries a state is run along each episode."""

import functools
import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Nest
from tfrl.logs import Log
from tfrl.logs.for_agents import observations_for
from tfrl.ope._batch import BatchLike, as_batch
from tfrl.policies import Policy, RecurrentPolicy
from tfrl.specs.nests import leaves_by_path, rows_of
from tfrl.tables.column import as_column

_CHUNK_NUMBERS = 2**22  # About the most observed numbers that a policy is given at once.
_COMPARED = 4096  # The most steps on which logged states are checked.


class PolicyOnLog:
    """Arrays are in the log's own row order. Given the rows `following`, a method is about what those led to."""

    def __init__(self, policy: Policy, log: Log, batch: BatchLike) -> None:
        self._policy, self._log, self._batch = policy, log, batch

    def distributions(self, following: np.ndarray | None) -> Iterator[tuple[slice, tfp.distributions.Distribution]]:
        """Yields the rows in chunks that fit in memory, each as a slice and the policy's distribution."""
        policy, states = self._policy, self.states(following)
        observations, rows = observations_for(policy, self._log, following=following is not None), len(self._log)
        if following is not None:
            observations, rows = rows_of(observations, following), len(following)
        width = sum(leaf.size for _, leaf in leaves_by_path(observations)) // rows + policy.action_coding.outputs
        size = max(_CHUNK_NUMBERS // max(width, 256), 1)
        for start in range(0, rows, size):
            chunk = slice(start, min(start + size, rows))
            yield chunk, policy.distribution_in(*rows_of([observations, states], chunk))[0]

    def states(self, following: np.ndarray | None) -> list[np.ndarray]:
        """The leaves of the state in which the policy meets each row; none if it carries no state."""
        if following is None or not isinstance(self._policy, RecurrentPolicy):
            return self._states
        return self._policy.next_leaves(*rows_of([observations_for(self._policy, self._log), self._states], following))

    @functools.cached_property
    def _states(self) -> list[np.ndarray]:
        if not isinstance(policy := self._policy, RecurrentPolicy):
            return []
        observations, episodes = observations_for(policy, self._log), self._log.episodes
        order = episodes.ordered(np.arange(len(self._log)))
        if logged := self._logged_states():
            later = np.flatnonzero(episodes.steps > 0)[:_COMPARED]
            if _are_its_own(policy, observations, logged, order[later - 1], order[later]):
                return _shaped(logged, policy.state_schema.specs)
            warnings.warn(
                "The log's state_in_* aren't this policy's states, so it is run along each episode instead.",
                stacklevel=2,
            )
        states = [np.array(leaf) for leaf in policy.initial_leaves(len(order))]
        places, lengths = np.arange(len(order))[episodes.firsts], episodes.lengths
        for step in range(1, episodes.longest):
            places, lengths = places[lengths > step] + 1, lengths[lengths > step]
            following = policy.next_leaves(*rows_of([observations, states], order[places - 1]))
            for leaf, values in zip(states, following, strict=True):
                leaf[order[places]] = values
        return states

    def _logged_states(self) -> list[np.ndarray]:
        batch = as_batch(self._batch)
        return [as_column(batch[key], repr(key)).numbers() for key in state_keys(batch)]


def state_keys(batch: BatchLike) -> list[str]:
    """RLlib's names for the leaves of a logged state, in order."""
    found = {int(m[1]): key for key in batch.keys() if (m := re.fullmatch(r"state_in_(\d+)", str(key)))}  # noqa: SIM118
    return [found[number] for number in sorted(found)]


def _shaped(leaves: Sequence[np.ndarray], specs: Sequence[tf.TensorSpec]) -> list[np.ndarray]:
    return [x.reshape(-1, *spec.shape).astype(spec.dtype.as_numpy_dtype) for x, spec in zip(leaves, specs, strict=True)]


def _are_its_own(
    policy: RecurrentPolicy, observations: Nest, logged: list[np.ndarray], rows: np.ndarray, later: np.ndarray
) -> bool:
    """Whether they have its shapes, and it would go from the state in most of the `rows` to that in the `later` one."""
    specs = policy.state_schema.specs
    if [leaf[0].size for leaf in logged] != [spec.shape.num_elements() for spec in specs]:
        return False
    if not len(rows):
        return True
    logged = _shaped(logged, specs)
    pairs = zip(policy.next_leaves(*rows_of([observations, logged], rows)), rows_of(logged, later), strict=True)
    close = [np.isclose(ours, theirs, 1e-3, 1e-3).reshape(len(rows), -1).all(1) for ours, theirs in pairs]
    return bool(np.mean(np.all(close, 0)) > 0.5)
