"""Logs of problems whose true values are known exactly. Each function draws one `Case`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    arrays: dict[str, Any]  # For `tfrl.logs.from_arrays`, in whole episodes of one length.
    chances: np.ndarray  # The judged policy's, [states, actions].
    value: float
    logging_value: float
    gamma: float = 1.0


def _draw(rng: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    return (rng.random(len(chances))[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def _bandit(rng: np.random.Generator, rows: int, logging: Any, chances: Any, means: Any, noise: float = 0) -> Case:
    logging, chances, means = map(np.array, (logging, chances, means))
    states = rng.integers(len(means), size=rows)
    actions = _draw(rng, logging[states])
    rewards = rng.normal(means[states, actions], noise) if noise else rng.random(rows) < means[states, actions]
    arrays = {"observations": states, "actions": actions, "rewards": rewards, "probabilities": logging[states, actions]}
    return Case(arrays, chances, *((policy * means).sum(axis=1).mean() for policy in (chances, logging)))


_LOGGING = [[0.5, 0.3, 0.2], [0.3, 0.4, 0.3], [0.25, 0.25, 0.5]]
_JUDGED = [[0.2, 0.4, 0.4], [0.6, 0.2, 0.2], [0.2, 0.5, 0.3]]
_MEANS = np.array([[0.2, 0.4, 0.6], [0.5, 0.3, 0.1], [0.3, 0.7, 0.4]])
_HEAVY = [[0.549, 0.450902, 0.000098]], [[0, 0.902, 0.098]]  # Weights 0, 2 and 1,000.


def _episodes(rng: np.random.Generator, count: int = 500, length: int = 10, gamma: float = 0.95) -> Case:
    """A walk on three states, which the judged policy steers to the one that pays best."""
    logging, chances = np.full((3, 2), 0.5), np.array([[0.3, 0.7], [0.25, 0.75], [0.35, 0.65]])
    moves = np.array([[[0.8, 0.2, 0], [0.2, 0.8, 0]], [[0.7, 0.3, 0], [0, 0.3, 0.7]], [[0.3, 0.6, 0.1], [0, 0.2, 0.8]]])
    means = np.array([[0.2, 0.1], [0.4, 0.3], [0.6, 0.8]])

    def value(policy: np.ndarray) -> float:
        values = np.zeros(3)
        for _ in range(length):
            values = (policy * (means + gamma * moves @ values)).sum(axis=1)
        return values[0]

    states, steps = np.zeros(count, int), []
    for _ in range(length):
        actions = _draw(rng, logging[states])
        steps.append([states, actions, rng.random(count) < means[states, actions]])
        states = _draw(rng, moves[states, actions])
    states, actions, rewards = np.transpose(steps, (1, 2, 0)).reshape(3, -1)
    arrays = {"observations": states, "actions": actions, "rewards": rewards, "probabilities": logging[states, actions]}
    arrays["episode_ids"] = np.repeat(np.arange(count), length)
    return Case(arrays, chances, value(chances), value(logging), gamma)


SETTINGS: dict[str, Callable[[np.random.Generator], Case]] = {
    "mild weights": lambda rng: _bandit(rng, 2000, _LOGGING, _JUDGED, _MEANS),
    "mild, normal rewards": lambda rng: _bandit(rng, 2000, _LOGGING, _JUDGED, _MEANS, noise=1),
    "heavy weights": lambda rng: _bandit(rng, 2000, *_HEAVY, [[0.5, 0.3, 0.9]]),
    "0.5% click rate": lambda rng: _bandit(rng, 2000, _LOGGING, _JUDGED, _MEANS * 0.005 / 0.37),
    "10-step episodes": _episodes,
    "hidden jackpot": lambda rng: _bandit(rng, 500, *_HEAVY, [[0.05, 0.05, 1]]),
}
