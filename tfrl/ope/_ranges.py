"""How much a policy could earn from each step on."""

from typing import NamedTuple

import numpy as np

from tfrl.logs._cells import Column
from tfrl.ope._evidence import Evidence


class Range(NamedTuple):
    """The least and the most return from each step, `[T + 1]`."""

    low: np.ndarray
    high: np.ndarray


def reward_range(evidence: Evidence, given: tuple[float, float] | None) -> tuple[float, float]:
    """By default that of the log. Rewards that are all equal may have been 0 instead, or 1 if they are 0."""
    rewards = evidence.log.rewards
    low, high = evidence.once("rewards", lambda: (float(rewards.min()), float(rewards.max())))
    if given is None:
        return (low, high) if low < high else (min(low, 0.0), max(high, 0.0) if high else 1.0)
    if low < given[0] or high > given[1]:
        inside = (rewards >= given[0]) & (rewards <= given[1])
        Column(rewards, "the reward", evidence.log._where).require(inside, rewards, f"in reward_range, {given}")
    return given


def possible(evidence: Evidence, given: tuple[float, float] | None, horizon: float) -> Range:
    """What the range of rewards allows, when an episode may end after any step."""
    (low, high), gamma = reward_range(evidence, given), evidence.gamma
    left = np.maximum(horizon - np.arange(evidence.episodes.longest + 1), 1)
    spans = left if gamma == 1 else (1 - gamma**left) / (1 - gamma)
    return Range(np.minimum(low, low * spans), np.maximum(high, high * spans))


def seen(evidence: Evidence, within: Range) -> Range:
    """Narrowed to the returns in the log, from any step on, unless those are all equal."""
    if evidence.episodes.longest == 1:
        return within
    returns = evidence.episodes.to_go(evidence.rewards, evidence.gamma)
    narrowed = Range(np.clip(returns.min(), *within), np.clip(returns.max(), *within))
    return narrowed if narrowed.low[0] < narrowed.high[0] else within
