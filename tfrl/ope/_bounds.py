"""Bounds on what the log doesn't show: the return from each step on, and an episode's importance weight."""

import math
from typing import NamedTuple

import numpy as np

from tfrl.logs import Log
from tfrl.ope._weighted_log import WeightedLog
from tfrl.specs import Actions
from tfrl.specs.types import category_counts
from tfrl.tables.column import Column

MAX_WEIGHT = 1e12  # Empirical likelihood treats all weights far above the number of episodes alike.


class ReturnRange(NamedTuple):
    """The least and the most return from each step, `[T + 1]`."""

    low: np.ndarray
    high: np.ndarray


def reward_range_of(weighted: WeightedLog, given: tuple[float, float] | None) -> tuple[float, float]:
    """The given range, checked, or else the log's. If all rewards are equal it reaches to 0, or from 0 to 1."""
    rewards = weighted.log.rewards
    low, high = weighted.cached("rewards", lambda: (float(rewards.min()), float(rewards.max())))
    if given is None:
        return (low, high) if low < high else (min(low, 0.0), max(high, 0.0) if high else 1.0)
    if low < given[0] or high > given[1]:
        inside = (rewards >= given[0]) & (rewards <= given[1])
        Column(rewards, "the reward", weighted.log.meta.where).require(inside, rewards, f"in reward_range, {given}")
    return given


def possible_returns(
    weighted: WeightedLog, given: tuple[float, float] | None, horizon: float | None = None, *, may_end: bool = True
) -> ReturnRange:
    """The returns that the range of rewards allows, if an episode `may_end` at any step, or else only at the horizon.

    Unless a range is `given`, rewards that came only in last steps, such as that for reaching a goal, count once.
    """
    episodes, gamma = weighted.episodes, weighted.gamma
    last = running = reward_range_of(weighted, given)
    if given is None and episodes.longest > 1 and not (weighted.cut_short.any() or weighted.log.has_pages):
        before = np.delete(weighted.rewards, episodes.lasts)
        running = (before.min(), before.max()) if weighted.rewards.any() else last
    left = np.maximum((horizon or weighted.horizon) - np.arange(episodes.longest + 1), 1)
    spans = left - 1 if gamma == 1 else (1 - gamma ** (left - 1)) / (1 - gamma)
    low, high = (each * spans + gamma ** (left - 1) * end for each, end in zip(running, last, strict=True))
    if not may_end:  # Nothing follows the last step.
        return ReturnRange(np.append(low[:-1], 0), np.append(high[:-1], 0))
    return ReturnRange(np.minimum(last[0], low), np.maximum(last[1], high))


def observed_returns(weighted: WeightedLog, within: ReturnRange) -> ReturnRange:
    """Narrows a range to the log's returns, unless they are all equal. With equal lengths, it does so by step."""
    episodes = weighted.episodes
    if episodes.longest == 1:
        return within
    returns = episodes.to_go(weighted.rewards, weighted.gamma)
    ends = returns.min(), returns.max()
    if episodes.lengths.min() == episodes.longest and np.ptp(weighted.returns) > 0:
        by_step = returns.reshape(episodes.count, -1)
        ends = np.append(by_step.min(axis=0), 0), np.append(by_step.max(axis=0), 0)
    narrowed = ReturnRange(*(np.clip(end, *within) for end in ends))
    return narrowed if narrowed.low[0] < narrowed.high[0] else within


def proven_max_weight(weighted: WeightedLog) -> float:
    """The largest weight that an episode could have, from the logging policy's floor; infinite without one."""
    log = weighted.log
    floor = not Actions(log.action_spec).has_floats and (log.meta.min_probability or _uniform_probability(log))
    if not floor or -math.log(floor) * weighted.horizon > math.log(MAX_WEIGHT):
        return math.inf
    return max(float(floor**-weighted.horizon), float(weighted.weights.max()))


def _uniform_probability(log: Log) -> float | None:
    """The logged probability, if in every row it is 1 / K (perhaps rounded) and the log has at most K actions."""
    assert log.probabilities is not None
    if (logged := float(log.probabilities[0])) != log.probabilities.min() or logged != log.probabilities.max():
        return None
    count, digits = round(1 / logged), len(np.format_float_positional(logged).partition(".")[2])
    exact = math.isclose(logged * count, 1, rel_tol=1e-6) or round(1 / count, digits) == logged
    actions = math.prod(np.prod(category_counts(part.spec), dtype=float) for part in Actions(log.action_spec).parts)
    return logged if exact and count >= max(actions, 2) else None
