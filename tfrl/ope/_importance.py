"""Per-decision importance sampling and its weighted form (Precup, Sutton and Singh, 2000).

Their base, `StandardEstimator`, has the options and the metrics of all the built-in estimators.
"""

import abc
import functools
import math
import numbers
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from tfrl.internal import checks
from tfrl.internal.aliases import Json
from tfrl.logs import ScannedLog
from tfrl.logs.episodes import Episodes
from tfrl.ope import _diagnostics
from tfrl.ope._batch import BatchLike, PolicyLike
from tfrl.ope._bounds import ReturnRange, possible_returns
from tfrl.ope._clusters import ClusterOption, clusters_of
from tfrl.ope._estimator import OffPolicyEstimate, OffPolicyEstimator
from tfrl.ope._intervals import IntervalOptions, Intervals, episode_weights, weighted_intervals
from tfrl.ope._scanned import weigh_pieces
from tfrl.ope._weighted_log import WeightedLog, dot, require_policy, weighted_returns
from tfrl.tables.column import Column


class StandardEstimator(OffPolicyEstimator, abc.ABC):
    """An estimator whose estimate is the mean of a value for each episode. `ImportanceSampling` lists the options."""

    _name: ClassVar[str]

    def __init__(
        self,
        policy: PolicyLike,
        gamma: float = 1.0,
        *,
        confidence: float = 0.95,
        reward_range: tuple[float, float] | None = None,
        max_weight: float | None = None,
        cluster: ClusterOption = None,
        seed: int | None = 0,
    ) -> None:
        require_policy(policy)
        super().__init__(policy, gamma)
        if not 0 < checks.finite("confidence", confidence) < 1:
            raise ValueError(f"confidence must be between 0 and 1, such as 0.95, but is {confidence!r}.")
        if max_weight is not None and not (isinstance(max_weight, numbers.Real) and max_weight >= 1):
            raise ValueError(f"max_weight must be at least 1, which is the mean weight, but is {max_weight!r}.")
        if not (isinstance(cluster, str) or cluster is None or cluster is False):
            raise TypeError(f"cluster must be the name of one of the log's columns, or False, but is {cluster!r}.")
        max_weight = max_weight and float(max_weight)
        self._settings = IntervalOptions(float(confidence), _checked_range(reward_range), max_weight, cluster)
        self._seed = checks.optional(checks.integer)("seed", seed)

    @np.errstate(under="ignore")
    def estimate(self, batch: BatchLike) -> OffPolicyEstimate:
        """Estimates the policy's mean return in an episode.

        Args:
            batch: A log or a mapping. Importance sampling also takes the result of `tfrl.logs.scan`.

        Returns:
            The estimator's name and its metrics, with intervals and warnings.
        """
        if not isinstance(batch, ScannedLog):
            self.check_can_estimate_for(batch)
        return self.estimate_weighted_log(self._weigh(batch))

    @np.errstate(under="ignore")
    def process(self, batch: BatchLike) -> None:
        if type(self).estimate is not StandardEstimator.estimate:
            return super().process(batch)
        self.check_can_estimate_for(batch)
        self._process(self._weigh(batch))

    @abc.abstractmethod
    def _episode_values(self, weighted: WeightedLog) -> np.ndarray:
        """The value of each episode, `[n]`."""

    def _intervals(self, weighted: WeightedLog, possible: ReturnRange) -> Intervals:
        # Plain and weighted importance sampling estimate one quantity from the same points, so they share these.
        return weighted.cached(self._settings, lambda: weighted_intervals(weighted, self._settings, possible, None))

    def _value(self, weighted: WeightedLog) -> float:
        return float(self._episode_values(weighted).mean())

    def weighted_log_obstacle(self, weighted: WeightedLog) -> str | None:
        """Internal: the reason why this estimator can't judge the policy from this log, or None."""
        return weighted.target.no_weights

    def _weigh(self, batch: BatchLike) -> WeightedLog:
        if isinstance(batch, ScannedLog):
            return weigh_pieces(self.policy, batch, self.gamma, self._settings.cluster)
        return WeightedLog(self.policy, batch, self.gamma)

    def _warnings(self, weighted: WeightedLog, possible: ReturnRange) -> Iterator[str]:
        yield from _diagnostics.about_sample_size(weighted)
        yield from _diagnostics.about_mean_weight(episode_weights(weighted, possible))

    def estimate_weighted_log(self, weighted: WeightedLog) -> OffPolicyEstimate:
        """Internal: `estimate`, for a log whose weights may be shared with other estimators."""
        possible = self._validate(weighted)
        count, value = weighted.episodes.count, self._value(weighted)
        metrics = metrics_of(weighted.logged_value, value, weighted.effective_sample_size, count)
        low, high = float(possible.low[0]), float(possible.high[0])
        if clusters := clusters_of(weighted, self._settings.cluster):
            metrics["cluster"] = clusters.name
        if count > 1:
            metrics["warnings"] += _diagnostics.against_any_interval(weighted, clusters)
            anything = Intervals((low, high), (low - high, high - low))
            found = anything if metrics["warnings"] else self._intervals(weighted, possible)
            inside = min(max(value, low), high)
            metrics["lower"], metrics["upper"] = _clamped(found.value, inside, low, high)
            delta = inside - metrics["v_behavior"]
            metrics["delta_lower"], metrics["delta_upper"] = _clamped(found.delta, delta, low - high, high - low)
            metrics["warnings"] += [*self._warnings(weighted, possible), *_diagnostics.about_actions(weighted)]
            metrics["warnings"] += _diagnostics.about_horizon(weighted, self._settings.reward_range, metrics)
        if count > 1 or self._settings.reward_range:
            metrics["warnings"] += _diagnostics.about_range(value, low, high)
        metrics["warnings"] += _diagnostics.about_episodes(weighted)
        return OffPolicyEstimate(self._name, metrics)

    def _process(self, weighted: WeightedLog) -> list[OffPolicyEstimate]:
        """Appends an estimate for each episode to `new_estimates`, all computed at once, and returns them."""
        self._validate(weighted)
        sizes = np.full(weighted.episodes.count, math.nan)
        if weighted.has_weights:
            sizes = 1.0 * (weighted.log_weights[weighted.episodes.lasts] > -math.inf)
        rows = zip(weighted.returns.tolist(), self._episode_values(weighted).tolist(), sizes.tolist(), strict=True)
        estimates = [OffPolicyEstimate(self._name, metrics_of(*row, episodes=1)) for row in rows]
        for index in np.flatnonzero(weighted.cut_short):
            estimates[index].metrics["warnings"].append("The episode is unfinished.")
        self.new_estimates += estimates
        return estimates

    def _validate(self, weighted: WeightedLog) -> ReturnRange:
        """Raises if the estimator can't be used or the log contradicts its options. Returns the range of returns."""
        if obstacle := self.weighted_log_obstacle(weighted):
            raise ValueError(obstacle)
        if (limit := self._settings.max_weight) and weighted.has_weights:
            weights = weighted.episodes.unordered(weighted.weights)
            remedy = " max_weight bounds the weights, and doesn't clip them. Raise it, or leave it out."
            column = Column(weights, "the weight", weighted.log.meta.where)
            column.require(weights <= limit * (1 + 1e-6), weights, f"at most {limit:g}", remedy)
        return possible_returns(weighted, self._settings.reward_range)


def metrics_of(behavior: float, target: float, effective_sample_size: float, episodes: int) -> dict[str, Json]:
    """The metrics of an estimate, with NaN for the intervals and no warnings yet."""
    return {
        "v_behavior": behavior,
        **gains(behavior, target),
        **dict.fromkeys(["lower", "upper", "delta_lower", "delta_upper"], math.nan),
        "effective_sample_size": effective_sample_size,
        "episodes": episodes,
        "warnings": [],
    }


def gains(behavior: float, target: float) -> dict[str, float]:
    return {"v_target": target, "v_delta": target - behavior, "v_gain": target / behavior if behavior > 0 else math.nan}


def _clamped(interval: tuple[float, float], estimate: float, low: float, high: float) -> tuple[float, float]:
    """Stretches an interval to hold the estimate, and cuts it to the range from `low` to `high`."""
    return max(float(min(interval[0], estimate)), low), min(float(max(interval[1], estimate)), high)


def _checked_range(given: tuple[float, float] | None) -> tuple[float, float] | None:
    if given is None:
        return None
    if np.shape(given) != (2,) or not checks.finite("reward_range", given[0]) < checks.finite("reward_range", given[1]):
        raise ValueError(f"reward_range must be (least, most), such as (0, 1), but is {given!r}.")
    return float(given[0]), float(given[1])


class ImportanceSampling(StandardEstimator):
    """Weights each reward by the product of the probability ratios up to its step. It is unbiased, but noisy.

    Args:
        policy: The policy to judge, in any form that `OffPolicyEstimator` takes.
        gamma: The discount.
        confidence: The level of the intervals.
        reward_range: The least and the most reward that one step could bring. By default, those in the log.
        max_weight: A bound on the importance weights of all episodes, logged or not. Nothing is clipped: it only
            tells the interval how much could be unseen. By default there is none, unless the log proves one.
        cluster: A column whose rows aren't independent, such as the user's id, or False for none. By default one with
            a usual name, which the metrics then give as `cluster`.
        seed: Makes the folds and the models repeatable, in the estimators that have them.

    Example:
        >>> tfrl.ope.ImportanceSampling(agent.collect_policy, gamma=0.99).estimate(log).metrics["v_target"]
    """

    _name = "is"

    def _episode_values(self, weighted: WeightedLog) -> np.ndarray:
        return weighted.episodes.totals(weighted.weights * weighted.discounted_rewards)

    def _value(self, weighted: WeightedLog) -> float:
        return dot(weighted.weights, weighted.discounted_rewards) / weighted.episodes.count


class _ProcessedBatch(NamedTuple):
    estimates: list[OffPolicyEstimate]
    lengths: np.ndarray
    log_weights: np.ndarray
    discounted_rewards: np.ndarray


class WeightedImportanceSampling(StandardEstimator):
    """Importance sampling with each step's weights scaled to a mean of 1: steadier, for a bias that fades with data.

    Args:
        policy, gamma, confidence, reward_range, max_weight, cluster, seed: As for `ImportanceSampling`.
    """

    _name = "wis"

    @functools.cached_property
    def _processed(self) -> list[_ProcessedBatch]:
        return []

    @np.errstate(under="ignore")
    def process(self, batch: BatchLike) -> None:
        self._forget_removed()
        before = len(self.new_estimates)
        super().process(batch)
        if type(self).estimate is not StandardEstimator.estimate:  # A subclass has judged each episode alone.
            self._keep(self.new_estimates[before:], self._weigh(batch))

    @np.errstate(under="ignore")
    def get_metrics(self) -> list[OffPolicyEstimate]:
        """Empties `new_estimates`.

        Returns:
            The estimates that it held, with the weights scaled over all of them. So their mean is the joint estimate.
        """
        self._forget_removed()
        if self._processed:
            estimates, *arrays = zip(*self._processed, strict=True)
            lengths, log_weights, rewards = map(np.concatenate, arrays)
            values = weighted_returns(Episodes(lengths), log_weights, rewards).tolist()
            for (_, metrics), value in zip((one for batch in estimates for one in batch), values, strict=True):
                metrics.update(gains(metrics.get("v_behavior", np.nan), value))
            self._processed.clear()
        return super().get_metrics()

    def _episode_values(self, weighted: WeightedLog) -> np.ndarray:
        return weighted_returns(weighted.episodes, weighted.log_weights, weighted.discounted_rewards)

    def _value(self, weighted: WeightedLog) -> float:
        return weighted.wis_value

    def _process(self, weighted: WeightedLog) -> list[OffPolicyEstimate]:
        return self._keep(super()._process(weighted), weighted)

    def _keep(self, estimates: list[OffPolicyEstimate], weighted: WeightedLog) -> list[OffPolicyEstimate]:
        arrays = weighted.episodes.lengths, weighted.log_weights, weighted.discounted_rewards
        self._processed.append(_ProcessedBatch(estimates, *arrays))
        return estimates

    def _forget_removed(self) -> None:
        if not self.new_estimates:  # The caller has emptied the list.
            self._processed.clear()
