"""Small problems whose true values are known."""

import numpy as np
import pytest

import tfrl

LOGGING = np.array([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])
JUDGED = np.array([[0.1, 0.2, 0.7], [0.7, 0.2, 0.1]])
MEANS = np.array([[0.1, 0.4, 0.8], [0.7, 0.5, 0.2]])
VALUE = (JUDGED * MEANS).sum() / 2
NAMES = ["ImportanceSampling", "WeightedImportanceSampling", "DirectMethod", "DoublyRobust"]


def judged(states):
    return JUDGED[states]


def draw(rng, chances):
    return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def bandit_rows(count, seed=0):
    rng = np.random.default_rng(seed)
    actions = draw(rng, LOGGING[states := rng.integers(2, size=count)])
    rewards = 1.0 * (rng.random(count) < MEANS[states, actions])
    return {"observations": states, "actions": actions, "rewards": rewards, "probabilities": LOGGING[states, actions]}


def episode_rows(count, length=4, seed=0):
    """From state 0. The last action leads to state 1, and the others to 0."""
    rng, states, steps = np.random.default_rng(seed), np.zeros(count, int), []
    for _ in range(length):
        actions = draw(rng, LOGGING[states])
        steps.append([states, actions, rng.random(count) < MEANS[states, actions]])
        states = 1 * (actions == 2)
    states, actions, rewards = np.transpose(steps, (1, 2, 0)).reshape(3, -1)
    rows = {"observations": states, "actions": actions, "rewards": rewards, "probabilities": LOGGING[states, actions]}
    return rows | {"episode_ids": np.repeat(np.arange(count), length)}


def episode_value(gamma, length=4):
    values = np.zeros(2)
    for _ in range(length):
        values = (JUDGED * (MEANS + gamma * values[[0, 0, 1]])).sum(axis=1)
    return values[0]


def estimate(name, policy, rows, gamma=1.0, **options):
    log = rows if isinstance(rows, tfrl.logs.Log) else tfrl.logs.from_arrays(**rows)
    return getattr(tfrl.ope, name)(policy, gamma, **options).estimate(log).metrics


def about(metrics, **tolerance):
    """Equal to metrics with the same warnings, and nearly the same numbers."""
    return {key: value if key == "warnings" else pytest.approx(value, **tolerance) for key, value in metrics.items()}
