"""What tfrl's own four estimators share: their options, and the metrics that they report."""

import abc
import math
import numbers
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from tfrl.internal import checks
from tfrl.logs._cells import Column
from tfrl.ope import _diagnostics, _ranges
from tfrl.ope._clusters import clusters_of
from tfrl.ope._estimator import OffPolicyEstimate, OffPolicyEstimator
from tfrl.ope._evidence import Evidence
from tfrl.ope._forms import require_policy
from tfrl.ope._intervals import Intervals, Settings, episode_weights
from tfrl.ope._ranges import Range


class StandardEstimator(OffPolicyEstimator, abc.ABC):
    """An estimate is the mean of a value for each episode.

    Args:
        confidence: The level of the intervals.
        reward_range: The least and the most reward that one step could bring. By default, those in the log.
        max_weight: A bound on the importance weights of all episodes, logged or not. Nothing is clipped: it only
            tells the interval how much could be unseen. By default there is none, unless the log proves one.
        cluster: A column whose rows aren't independent, such as the user's id. By default one with a usual name, which
            the metrics then give as `cluster`. False for none.
        seed: Makes the folds and the models repeatable.
    """

    _name: ClassVar[str]

    def __init__(
        self,
        policy: Any,
        gamma: float = 1.0,
        *,
        confidence: float = 0.95,
        reward_range: tuple[float, float] | None = None,
        max_weight: float | None = None,
        cluster: str | bool | None = None,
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
        self._settings = Settings(
            float(confidence), _checked_range(reward_range), max_weight and float(max_weight), cluster
        )
        self._seed = checks.optional(checks.integer)("seed", seed)

    @np.errstate(under="ignore")
    def estimate(self, batch: Any) -> OffPolicyEstimate:
        """What the policy would have earned in an episode, with intervals and warnings."""
        self.check_can_estimate_for(batch)
        return self._judge(self._evidence(batch))

    @np.errstate(under="ignore")
    def process(self, batch: Any) -> None:
        if type(self).estimate is not StandardEstimator.estimate:
            return super().process(batch)
        self.check_can_estimate_for(batch)
        self._process(self._evidence(batch))

    @abc.abstractmethod
    def _each(self, evidence: Evidence) -> np.ndarray:
        """The value of each episode, `[n]`."""

    @abc.abstractmethod
    def _intervals(self, evidence: Evidence, possible: Range) -> Intervals: ...

    def _value(self, evidence: Evidence) -> float:
        return float(self._each(evidence).mean())

    def _obstacle(self, evidence: Evidence) -> str | None:
        """Why this estimator can't judge the policy, if it can't."""
        return evidence.target.no_weights

    def _evidence(self, batch: Any) -> Evidence:
        return Evidence(self.policy, batch, self.gamma)

    def _warnings(self, evidence: Evidence, possible: Range) -> Iterator[str]:
        yield from _diagnostics.about_sample_size(evidence)
        yield from _diagnostics.about_mean_weight(episode_weights(evidence, possible))

    def _judge(self, evidence: Evidence) -> OffPolicyEstimate:
        possible = self._admit(evidence)
        count, value = evidence.episodes.count, self._value(evidence)
        metrics = metrics_of(evidence.logged_value, value, evidence.effective_sample_size, count)
        low, high = float(possible.low[0]), float(possible.high[0])
        if clusters := clusters_of(evidence, self._settings.cluster):
            metrics["cluster"] = clusters.name
        if count > 1:
            metrics["warnings"] += _diagnostics.against_any_interval(evidence, clusters)
            anything = Intervals((low, high), (low - high, high - low))
            found, inside = (
                anything if metrics["warnings"] else self._intervals(evidence, possible),
                min(max(value, low), high),
            )
            metrics["lower"], metrics["upper"] = _fenced(found.value, inside, low, high)
            delta = inside - metrics["v_behavior"]
            metrics["delta_lower"], metrics["delta_upper"] = _fenced(found.delta, delta, low - high, high - low)
            metrics["warnings"] += [*self._warnings(evidence, possible), *_diagnostics.about_actions(evidence)]
            metrics["warnings"] += _diagnostics.about_horizon(evidence, self._settings.reward_range, metrics)
        if count > 1 or self._settings.reward_range:
            metrics["warnings"] += _diagnostics.about_range(value, low, high)
        metrics["warnings"] += _diagnostics.about_episodes(evidence)
        return OffPolicyEstimate(self._name, metrics)

    def _process(self, evidence: Evidence) -> list[OffPolicyEstimate]:
        self._admit(evidence)
        sizes = np.full(evidence.episodes.count, math.nan)
        if evidence.has_weights:
            sizes = 1.0 * (evidence.log_weights[evidence.episodes.lasts] > -math.inf)
        rows = zip(evidence.returns.tolist(), self._each(evidence).tolist(), sizes.tolist(), strict=True)
        estimates = [OffPolicyEstimate(self._name, metrics_of(*row, episodes=1)) for row in rows]
        for index in np.flatnonzero(evidence.cut_short):
            estimates[index].metrics["warnings"].append("The episode is unfinished.")
        self.new_estimates += estimates
        return estimates

    def _admit(self, evidence: Evidence) -> Range:
        """Refuses evidence that contradicts the options, and gives the range of returns."""
        if obstacle := self._obstacle(evidence):
            raise ValueError(obstacle)
        if (limit := self._settings.max_weight) and evidence.has_weights:
            weights = evidence.episodes.unordered(evidence.weights)
            remedy = " max_weight bounds the weights, and doesn't clip them. Raise it, or leave it out."
            Column(weights, "the weight", evidence.log._where).require(
                weights <= limit * (1 + 1e-6), weights, f"at most {limit:g}", remedy
            )
        return _ranges.possible(evidence, self._settings.reward_range)


def metrics_of(behavior: float, target: float, effective_sample_size: float, episodes: int) -> dict[str, Any]:
    """Without intervals or warnings."""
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


def _fenced(interval: tuple[float, float], estimate: float, low: float, high: float) -> tuple[float, float]:
    """Within what is possible, and stretched to hold the estimate."""
    return max(float(min(interval[0], estimate)), low), min(float(max(interval[1], estimate)), high)


def _checked_range(given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    if np.shape(given) != (2,) or not checks.finite("reward_range", given[0]) < checks.finite("reward_range", given[1]):
        raise ValueError(f"reward_range must be (least, most), such as (0, 1), but is {given!r}.")
    return float(given[0]), float(given[1])
