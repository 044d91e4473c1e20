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


def possible(
    evidence: Evidence, given: tuple[float, float] | None, horizon: float | None = None, *, may_end: bool = True
) -> Range:
    """What the range of rewards allows, when an episode `may_end` after any step, or else only at the horizon.

    By default, rewards that came only in last steps, such as that for reaching a goal, count once.
    """
    episodes, gamma = evidence.episodes, evidence.gamma
    last = running = reward_range(evidence, given)
    if given is None and episodes.longest > 1 and not evidence.cut_short.any():
        before = np.delete(evidence.rewards, episodes.lasts)
        running = (before.min(), before.max()) if evidence.rewards.any() else last
    left = np.maximum((horizon or evidence.horizon) - np.arange(episodes.longest + 1), 1)
    spans = left - 1 if gamma == 1 else (1 - gamma ** (left - 1)) / (1 - gamma)
    low, high = (each * spans + gamma ** (left - 1) * end for each, end in zip(running, last, strict=True))
    if not may_end:  # Nothing follows the last step.
        return Range(np.append(low[:-1], 0), np.append(high[:-1], 0))
    return Range(np.minimum(last[0], low), np.maximum(last[1], high))


def seen(evidence: Evidence, within: Range) -> Range:
    """Narrowed to the returns in the log, unless those are all equal. Episodes of one length narrow each step's own."""
    episodes = evidence.episodes
    if episodes.longest == 1:
        return within
    returns = episodes.to_go(evidence.rewards, evidence.gamma)
    ends = returns.min(), returns.max()
    if episodes.lengths.min() == episodes.longest and np.ptp(evidence.returns) > 0:
        by_step = returns.reshape(episodes.count, -1)
        ends = np.append(by_step.min(axis=0), 0), np.append(by_step.max(axis=0), 0)
    narrowed = Range(*(np.clip(end, *within) for end in ends))
    return narrowed if narrowed.low[0] < narrowed.high[0] else within
