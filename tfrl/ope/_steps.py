"""A log as a model of values learns from it."""

import abc
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tfrl.ope._evidence import Evidence
from tfrl.ope._ranges import Range
from tfrl.specs.nests import map_leaves, rows_of

_MOST_CHANCES = 2**23  # More are sampled.


class Steps(NamedTuple):
    """N steps in episode order, and M situations: those of the steps, then those in which episodes were cut off.

    Attributes:
        observations: `[M, ...]`.
        times: Each situation's step in its episode, `[M]`.
        chances: Of the policy's options, `[M, C]`.
        options: `[M, C, size]`, or None where option c is action number c.
        actions: Those taken: `[N, size]`, or numbers `[N]`.
        rewards: `[N]`.
        returns: As logged from each step on, `[N]`.
        following: The situation that each step led to `[N]`; -1 where nothing follows.
        known: `[N]`: false where something follows, but the log doesn't have it.
    """

    observations: Any
    times: np.ndarray
    chances: np.ndarray
    options: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    returns: np.ndarray
    following: np.ndarray
    known: np.ndarray


class Task(NamedTuple):
    """What is to be valued.

    Attributes:
        time_limit: If values depend on the time left, the steps in an episode. Otherwise None.
        reach: About how many steps ahead a reward still matters.
        returns: What a value can be at each step.
    """

    observation_spec: Any
    gamma: float
    time_limit: int | None
    reach: int
    returns: Range

    def clip(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        times = np.minimum(times, self.time_limit) if self.time_limit else np.zeros(1, int)
        return np.clip(values, self.returns.low[times], self.returns.high[times])


class Support(NamedTuple):
    """What stands behind a model's values.

    Attributes:
        unlogged: The policy's mean chance of an action that was never taken, in situations that the model tells apart.
        rows: The effective number of rows behind its other actions.
    """

    unlogged: float
    rows: float


class Model(abc.ABC):
    """The policy's action values, by fitted Q evaluation. Where nothing follows a step, that is a model of rewards."""

    def support(self, steps: Steps) -> Support:
        rows = len(steps.actions)
        if steps.options is not None:
            return Support(0, rows)
        groups, width = self._groups(steps)[:rows], steps.chances.shape[1] + 1
        counts = np.bincount(groups * width + steps.actions, minlength=(groups.max() + 1) * width).reshape(-1, width)[
            :, :-1
        ]
        some = np.arange(0, rows, rows * width // _MOST_CHANCES + 1)
        shares = sparse.csr_array(
            (np.full(len(some), 1 / len(some)), (groups[some], np.arange(len(some)))), (len(counts), len(some))
        )
        masses = shares @ steps.chances[some]
        return Support(
            masses[counts == 0].sum(), 1 / max(np.sum(masses[counts > 0] ** 2 / counts[counts > 0]), 1 / rows)
        )

    def _groups(self, steps: Steps) -> np.ndarray:
        """Numbers `[M]`, such that nothing is learnt across situations with different ones."""
        return np.zeros(len(steps.times), np.int64)

    @abc.abstractmethod
    def fit(self, steps: Steps, rows: np.ndarray) -> Any:
        """What is learnt from these rows alone."""

    @abc.abstractmethod
    def predict(self, fitted: Any, steps: Steps, situations: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        """The values `[B, A]` of actions `[B, A, size]`; or, for listed ones, `[B, C + 1]` of all and of any other."""


def steps_of(evidence: Evidence, time_limit: int | None, seed: int) -> Steps:
    log, episodes, target = evidence.log, evidence.episodes, evidence.target
    rows = len(log)
    lasts = np.arange(rows)[episodes.lasts]
    cut = lasts[~evidence.terminated & (episodes.lengths < (time_limit or np.inf))]
    following, known = np.arange(1, rows + 1), np.ones(rows, bool)
    following[lasts] = -1

    order = slice(None) if episodes.order is None else episodes.order
    chances, options = target.options(None, seed)
    parts = [rows_of(part, order) for part in (log._contexts, chances, options)] + [episodes.steps]
    if log.next_observations is None:
        known[cut] = False
    elif len(cut):
        ends = episodes.ordered(np.arange(rows))[cut]
        more = [target._observations(ends)[0], *target.options(ends, seed), episodes.steps[cut] + 1]
        parts = [map_leaves(lambda *pair: np.concatenate(pair), *both) for both in zip(parts, more, strict=True)]
        following[cut] = rows + np.arange(len(cut))
    observations, chances, options, times = parts
    actions, returns = episodes.ordered(target.taken()), episodes.to_go(evidence.rewards, evidence.gamma)
    return Steps(observations, times, chances, options, actions, evidence.rewards, returns, following, known)
