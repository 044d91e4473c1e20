"""A log with the importance weights of one policy. The estimators share it, so each quantity is computed once."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tfrl.bandits import BanditPolicy
from tfrl.logs import Log
from tfrl.logs.episodes import Episodes
from tfrl.logs.for_agents import row_prints
from tfrl.ope._batch import BatchLike, PolicyLike, as_log
from tfrl.ope._discrete_targets import DiscreteTarget, FunctionTarget, MatrixTarget, RLlibTarget, UniformTarget
from tfrl.ope._offers import OfferTarget, has_candidates
from tfrl.ope._sampled_target import SampledTarget
from tfrl.ope.targets import ArrayTarget, TargetPolicy
from tfrl.policies import Policy, UniformPolicy
from tfrl.specs import Actions

LARGEST_LOG_WEIGHT = 300.0  # Weights are cut off at e to this power, so that their squares are finite.

_LONGER = 10  # Without a discount or a time limit, episodes count up to this many times the longest one logged.
_T = TypeVar("_T")


class WeightedLog:
    """A log and a target policy. Arrays `[N]` have the steps in episode order; arrays `[n]`, an entry for each episode.

    Attributes:
        discounts: Gamma to the power of each step of the longest episode, `[T]`.
        returns: The logged discounted returns, `[n]`.
        terminated: bool `[n]`.
        cut_short: bool `[n]`: unfinished, or truncated before the longest episode's length.
        limited: Whether the longest episodes seem to have met a time limit, so that values depend on the time left.
    """

    def __init__(
        self,
        policy: PolicyLike,
        batch: BatchLike,
        gamma: float,
        like: Log | None = None,
        target: TargetPolicy | None = None,
    ) -> None:
        self.batch, self.log = batch, as_log(batch, policy, like)
        self.target, self.gamma = target or as_target(policy, self.log, batch), gamma
        self.policy = policy
        self.episodes = episodes = self.log.episodes
        self.rewards = episodes.ordered(self.log.rewards)
        self.discounts = gamma ** np.arange(episodes.longest)
        self.discounted_rewards = self.discounted(self.rewards)
        self.returns = episodes.totals(self.discounted_rewards)

        self.terminated, unfinished = self.log.ends()
        longest = episodes.lengths == episodes.longest
        self.cut_short = unfinished | ~(self.terminated | longest)
        ended = np.count_nonzero(longest & ~unfinished)
        stopped = longest & ~self.terminated & (~unfinished | (gamma == 1))
        self.limited = (
            self.log.has_pages or bool(stopped.any()) or ended >= max(episodes.count / 20, min(episodes.count, 2))
        )
        self._cache: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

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
        return self.log.meta.time_limit or (math.inf if self.gamma < 1 else _LONGER * self.episodes.longest)

    @functools.cached_property
    def log_weights(self) -> np.ndarray:
        """The logarithm of the product of the probability ratios up to each step, `[N]`."""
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
        """The policy's mean probability of actions that are nowhere in the log, or 0 if that is unknown."""
        means, counts = self.target.action_shares()
        return float(means[counts == 0].sum())

    @functools.cached_property
    def trained_on(self) -> bool:
        """Whether the policy's agent has learnt from any of these rows."""
        policy, log = self.policy, self.log
        if not isinstance(policy, Policy) or policy.ledger is None:
            return False
        with policy.call_lock:
            return not policy.ledger.is_empty() and policy.ledger.overlaps(row_prints(log, policy), log.probabilities)

    @functools.cached_property
    def logged_value(self) -> float:
        """The mean logged return. It is summed as the weighted rewards are, so that weights of 1 give exactly this."""
        rewards = self.discounted_rewards
        return dot(np.broadcast_to(1.0, len(rewards)), rewards) / self.episodes.count

    @functools.cached_property
    def wis_value(self) -> float:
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
    """A dot product in blocks, which is nearly as exact as NumPy's pairwise sum and needs no array of all products."""
    starts = range(0, len(first), 2**15)
    return math.fsum(np.sum(first[start : start + 2**15] * second[start : start + 2**15]) for start in starts)


def _log_sums(logs: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """log Σ exp within each group."""
    tops = np.full(count, -math.inf)
    np.maximum.at(tops, groups, logs)
    tops[tops == -math.inf] = 0
    with np.errstate(divide="ignore"):
        return tops + np.log(np.bincount(groups, np.exp(logs - tops[groups]), count))


def require_policy(policy: PolicyLike) -> None:
    if hasattr(policy, "collect_policy") and not callable(policy):
        raise TypeError(f"Expected a policy, but got {type(policy).__name__}. Give its policy or its collect_policy.")
    if not (callable(policy) or hasattr(policy, "compute_log_likelihoods") or np.ndim(policy) in (1, 2)):
        raise TypeError(
            "policy must be a tfrl policy, a function from observations to [N, K] probabilities, an object with "
            f"compute_log_likelihoods, or an array of the logged actions' new probabilities, but is {policy!r}."
        )


def as_target(policy: PolicyLike, log: Log, batch: BatchLike) -> TargetPolicy:
    """Wraps a policy, in any of the forms that the estimators take, for this log."""
    require_policy(policy)
    pages, is_array = log.episodes, not (callable(policy) or hasattr(policy, "compute_log_likelihoods"))
    if is_array and log.has_pages and np.ndim(policy) == 2:
        of_all_arms = np.shape(policy)[1] == Actions(log.action_spec).choices and np.allclose(
            np.sum(policy, 1), 1, 1e-3
        )
        if np.shape(policy) == (pages.count, pages.longest) and np.size(policy) == len(log) and not of_all_arms:
            return ArrayTarget(pages.unordered(np.ravel(policy)), log, batch)
        if len(policy) != pages.count:
            raise ValueError(
                f"For {pages.count:,} pages, an array must be [N, k] with the logged items' new probabilities, or "
                f"[N, K] with the first slot's, but has shape {np.shape(policy)}."
            )
    lists = isinstance(policy, BanditPolicy) and policy.problem.candidates_key is not None
    offers = lists or log.positions is not None or (type(policy) is UniformPolicy and has_candidates(log))
    if offers and (callable(policy) or (is_array and np.ndim(policy) == 2 and np.shape(policy)[1] > 1)):
        if pages.longest > 1 and not log.has_pages:
            raise ValueError(
                "Candidates are for a bandit's log, but this one has episodes. If they are pages, give slate."
            )
        if getattr(policy, "state_schema", None):
            raise ValueError("A recurrent policy is judged along episodes, so not on a log of pages or candidates.")
        return OfferTarget(policy, log, batch)
    if isinstance(policy, Policy):
        if policy.action_coding.kind != "discrete":
            return SampledTarget(policy, log, batch)
        uniform = type(policy) is UniformPolicy and policy.legal_mask is None
        return (UniformTarget if uniform else DiscreteTarget)(policy, log, batch)
    if hasattr(policy, "compute_log_likelihoods"):
        return RLlibTarget(policy, log, batch)
    if callable(policy):
        return FunctionTarget(policy, log, batch)
    return (MatrixTarget if np.ndim(policy) == 2 and np.shape(policy)[1] > 1 else ArrayTarget)(policy, log, batch)
