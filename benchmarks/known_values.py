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


def draw(rng: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    return (rng.random(len(chances))[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def bandit_case(rng: np.random.Generator, rows: int, logging: Any, chances: Any, means: Any, noise: float = 0) -> Case:
    logging, chances, means = map(np.array, (logging, chances, means))
    states = rng.integers(len(means), size=rows)
    actions = draw(rng, logging[states])
    rewards = rng.normal(means[states, actions], noise) if noise else rng.random(rows) < means[states, actions]
    arrays = {"observations": states, "actions": actions, "rewards": rewards, "probabilities": logging[states, actions]}
    return Case(arrays, chances, *((policy * means).sum(axis=1).mean() for policy in (chances, logging)))


LOGGING = [[0.5, 0.3, 0.2], [0.3, 0.4, 0.3], [0.25, 0.25, 0.5]]
JUDGED = [[0.2, 0.4, 0.4], [0.6, 0.2, 0.2], [0.2, 0.5, 0.3]]
MEANS = np.array([[0.2, 0.4, 0.6], [0.5, 0.3, 0.1], [0.3, 0.7, 0.4]])
HEAVY = [[0.549, 0.450902, 0.000098]], [[0, 0.902, 0.098]]  # Weights 0, 2 and 1,000.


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
        actions = draw(rng, logging[states])
        steps.append([states, actions, rng.random(count) < means[states, actions]])
        states = draw(rng, moves[states, actions])
    states, actions, rewards = np.transpose(steps, (1, 2, 0)).reshape(3, -1)
    arrays = {"observations": states, "actions": actions, "rewards": rewards, "probabilities": logging[states, actions]}
    arrays["episode_ids"] = np.repeat(np.arange(count), length)
    return Case(arrays, chances, value(chances), value(logging), gamma)


def _with_floor(case: Case, floor: float) -> Case:
    return case._replace(arrays=case.arrays | {"min_probability": floor})


def users_case(rng: np.random.Generator, gain: float = 0, uneven: bool = False, rate: float = 0.5) -> Case:
    """300 users in 20,000 rows, each with a taste for one of two arms. The judged policy takes the second."""
    visits = rng.lognormal(0, 1.5 * uneven, 300)
    users, actions = rng.choice(300, 20_000, p=visits / visits.sum()), rng.integers(2, size=20_000)
    tastes = rng.choice([-0.6, 0.6], 300)[users] * (2 * actions - 1)
    rewards = rng.random(20_000) < rate * (1 + tastes) + gain * (2 * actions - 1)
    arrays = {"observations": 0 * users, "actions": actions, "rewards": rewards, "probabilities": np.full(20_000, 0.5)}
    return Case(arrays | {"extras": {"user_id": users}}, np.array([[0.0, 1]]), rate + gain, rate)


def _long_jackpot(rng: np.random.Generator, count: int = 500, length: int = 5) -> Case:
    """The rare action, if it is the first of an episode, makes every step pay."""
    logging, chances = np.array([HEAVY[0][0], [0.5, 0.5, 0]]), np.array([HEAVY[1][0], [0.5, 0.5, 0]])
    states = np.tile(np.arange(length) > 0, count).astype(int)
    actions = draw(rng, logging[states])
    rewards = np.repeat(actions[::length] == 2, length) | (rng.random(count * length) < 0.05)
    arrays = {"observations": states, "actions": actions, "rewards": rewards, "probabilities": logging[states, actions]}
    arrays["episode_ids"] = np.repeat(np.arange(count), length)
    return Case(arrays, chances, *(length * (0.05 + 0.95 * policy[0, 2]) for policy in (chances, logging)))


UNIFORM, RARE = np.full((3, 3), 1 / 3), MEANS * 0.005 / 0.37

SETTINGS: dict[str, Callable[[np.random.Generator], Case]] = {
    "mild weights": lambda rng: bandit_case(rng, 2000, LOGGING, JUDGED, MEANS),
    "mild, normal rewards": lambda rng: bandit_case(rng, 2000, LOGGING, JUDGED, MEANS, noise=1),
    "heavy weights": lambda rng: bandit_case(rng, 2000, *HEAVY, [[0.5, 0.3, 0.9]]),
    "0.5% click rate": lambda rng: bandit_case(rng, 2000, LOGGING, JUDGED, RARE),
    "the same, with its floor": lambda rng: _with_floor(bandit_case(rng, 2000, LOGGING, JUDGED, RARE), 0.2),
    "the same, logged uniformly": lambda rng: bandit_case(rng, 2000, UNIFORM, JUDGED, RARE),
    "10-step episodes": _episodes,
    "hidden jackpot": lambda rng: bandit_case(rng, 500, *HEAVY, [[0.05, 0.05, 1]]),
    "the same, over 5 steps": _long_jackpot,
    "repeat users": users_case,
    "the same, some very frequent": lambda rng: users_case(rng, uneven=True),
}
