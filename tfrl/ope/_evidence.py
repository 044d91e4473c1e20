"""What a log says about one policy. Estimators share it, so each part is computed once."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tfrl.logs import Log
from tfrl.logs._episodes import Episodes
from tfrl.logs._fingerprints import row_prints
from tfrl.ope._batch import as_log
from tfrl.ope._forms import bind
from tfrl.policies import Policy

LARGEST_LOG_WEIGHT = 300.0  # Weights are cut off at e to this power, so that their squares are finite.

_LONGER = 10  # Without a discount or a time limit, episodes count up to this many times the longest one logged.
_T = TypeVar("_T")


class Evidence:
    """Arrays `[N]` are in episode order, and arrays `[n]` have an entry for each episode.

    Attributes:
        discounts: `[T]`, for each step of the longest episode.
        returns: The logged ones, `[n]`.
        terminated: `[n]`.
        cut_short: `[n]`: unfinished, or truncated before the longest episode's length.
        limited: Whether the longest episodes seem to have met a time limit, so that values depend on the time left.
    """

    def __init__(self, policy: Any, batch: Any, gamma: float, like: Log | None = None) -> None:
        self.batch, self.log = batch, as_log(batch, policy, like)
        self.target, self.gamma = bind(policy, self.log, batch), gamma
        self._policy = policy
        self.episodes = episodes = self.log._episodes
        self.rewards = episodes.ordered(self.log.rewards)
        self.discounts = gamma ** np.arange(episodes.longest)
        self.discounted_rewards = self.discounted(self.rewards)
        self.returns = episodes.totals(self.discounted_rewards)

        self.terminated, unfinished = self.log._ends()
        longest = episodes.lengths == episodes.longest
        self.cut_short = unfinished | ~(self.terminated | longest)
        ended = np.count_nonzero(longest & ~unfinished)
        stopped = longest & ~self.terminated & (~unfinished | (gamma == 1))
        self.limited = bool(stopped.any()) or ended >= max(episodes.count / 20, min(episodes.count, 2))
        self._kept: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def discounted(self, values: np.ndarray) -> np.ndarray:
        return values if self.episodes.longest == 1 else values * self.episodes.at_steps(self.discounts)

    @property
    def has_weights(self) -> bool:
        return self.log.probabilities is not None and self.target.no_weights is None

    @property
    def horizon(self) -> float:
        """The most steps that an episode could have. Another policy's may be longer than any that was logged."""
        if self.limited:
            return self.episodes.longest
        return self.log._time_limit or (math.inf if self.gamma < 1 else _LONGER * self.episodes.longest)

    @functools.cached_property
    def log_weights(self) -> np.ndarray:
        """`[N]`: of the product of the probability ratios up to each step."""
        if self.target.no_weights:
            raise ValueError(self.target.no_weights)
        return self.episodes.so_far(self.episodes.ordered(self.target.log_ratios()))

    @functools.cached_property
    def weights(self) -> np.ndarray:
        capped = np.minimum(self.log_weights, LARGEST_LOG_WEIGHT)
        return np.exp(capped, out=capped)

    @functools.cached_property
    def effective_sample_size(self) -> float:
        """(Σw)² / Σw², of the episodes' last weights."""
        if not self.has_weights:
            return math.nan
        logs = self.log_weights[self.episodes.lasts]
        if (top := logs.max()) == -math.inf:
            return 0.0
        weights = self.weights[self.episodes.lasts] if abs(top) < 100 else np.exp(logs - top)
        return float(weights.sum() ** 2 / dot(weights, weights))

    @functools.cached_property
    def unlogged_share(self) -> float:
        return self.target.unlogged_share()

    @functools.cached_property
    def trained_on(self) -> bool:
        """Whether the policy's agent has learnt from any of these rows."""
        policy, log = self._policy, self.log
        if not isinstance(policy, Policy) or policy.ledger is None:
            return False
        with policy.call_lock:
            return not policy.ledger.is_empty() and policy.ledger.overlaps(row_prints(log, policy), log.probabilities)

    @functools.cached_property
    def logged_value(self) -> float:
        """Summed as the weighted rewards are, so that weights of 1 give the very same number."""
        rewards = self.discounted_rewards
        return dot(np.broadcast_to(1.0, len(rewards)), rewards) / self.episodes.count

    @functools.cached_property
    def weighted_value(self) -> float:
        if self.episodes.longest == 1 and abs(self.log_weights.max()) < 100:
            return dot(self.weights, self.rewards) / float(self.weights.sum())
        return float(weighted_returns(self.episodes, self.log_weights, self.discounted_rewards).mean())


def weighted_returns(episodes: Episodes, log_weights: np.ndarray, discounted_rewards: np.ndarray) -> np.ndarray:
    """Each episode's return `[n]`, with every step's weights scaled to a mean of 1 over all episodes.

    A finished episode stays in that mean with its last weight. A step at which all weights are 0 adds nothing.
    """
    running = _log_sums(log_weights, episodes.steps, episodes.longest)
    by_length = _log_sums(log_weights[episodes.lasts], episodes.lengths, episodes.longest + 1)
    log_means = np.logaddexp(running, np.logaddexp.accumulate(by_length)[:-1]) - math.log(episodes.count)
    log_means[log_means == -math.inf] = 0
    return episodes.totals(np.exp(log_weights - episodes.at_steps(log_means)) * discounted_rewards)


def dot(first: np.ndarray, second: np.ndarray) -> float:
    """In blocks: that is nearly as exact as NumPy's own sums, and makes no array of all the products."""
    starts = range(0, len(first), 2**15)
    return math.fsum(np.sum(first[start : start + 2**15] * second[start : start + 2**15]) for start in starts)


def _log_sums(logs: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """log Σ exp within each group."""
    tops = np.full(count, -math.inf)
    np.maximum.at(tops, groups, logs)
    tops[tops == -math.inf] = 0
    with np.errstate(divide="ignore"):
        return tops + np.log(np.bincount(groups, np.exp(logs - tops[groups]), count))
