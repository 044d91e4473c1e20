"""Per-decision importance sampling and its weighted form (Precup, Sutton and Singh, 2000)."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tfrl.logs._episodes import Episodes
from tfrl.ope._estimator import OffPolicyEstimate
from tfrl.ope._evidence import Evidence, dot, weighted_returns
from tfrl.ope._intervals import Intervals, weighted_intervals
from tfrl.ope._ranges import Range
from tfrl.ope._standard import StandardEstimator, gains


class ImportanceSampling(StandardEstimator):
    """Weights each reward by the product of the probability ratios up to its step. It is unbiased, but noisy."""

    _name = "is"

    def _each(self, evidence: Evidence) -> np.ndarray:
        return evidence.episodes.totals(evidence.weights * evidence.discounted_rewards)

    def _value(self, evidence: Evidence) -> float:
        return dot(evidence.weights, evidence.discounted_rewards) / evidence.episodes.count

    def _intervals(self, evidence: Evidence, possible: Range) -> Intervals:
        return _shared_intervals(self, evidence, possible)


class _Processed(NamedTuple):
    estimates: list[OffPolicyEstimate]
    lengths: np.ndarray
    log_weights: np.ndarray
    discounted_rewards: np.ndarray


class WeightedImportanceSampling(StandardEstimator):
    """Scales each step's weights to a mean of 1. That is steadier, for a bias that fades as the log grows."""

    _name = "wis"

    @functools.cached_property
    def _processed(self) -> list[_Processed]:
        return []

    @np.errstate(under="ignore")
    def process(self, batch: Any) -> None:
        self._forget_removed()
        before = len(self.new_estimates)
        super().process(batch)
        if type(self).estimate is not StandardEstimator.estimate:  # A subclass has judged each episode alone.
            self._keep(self.new_estimates[before:], self._evidence(batch))

    @np.errstate(under="ignore")
    def get_metrics(self) -> list[OffPolicyEstimate]:
        """Returns `new_estimates` with weights scaled over all of them, so that their mean is the whole's estimate."""
        self._forget_removed()
        if self._processed:
            estimates, *arrays = zip(*self._processed, strict=True)
            lengths, log_weights, rewards = map(np.concatenate, arrays)
            values = weighted_returns(Episodes(lengths), log_weights, rewards).tolist()
            for (_, metrics), value in zip((one for batch in estimates for one in batch), values, strict=True):
                metrics.update(gains(metrics.get("v_behavior", np.nan), value))
            self._processed.clear()
        return super().get_metrics()

    def _each(self, evidence: Evidence) -> np.ndarray:
        return weighted_returns(evidence.episodes, evidence.log_weights, evidence.discounted_rewards)

    def _value(self, evidence: Evidence) -> float:
        return evidence.weighted_value

    def _intervals(self, evidence: Evidence, possible: Range) -> Intervals:
        return _shared_intervals(self, evidence, possible)

    def _process(self, evidence: Evidence) -> list[OffPolicyEstimate]:
        return self._keep(super()._process(evidence), evidence)

    def _keep(self, estimates: list[OffPolicyEstimate], evidence: Evidence) -> list[OffPolicyEstimate]:
        arrays = evidence.episodes.lengths, evidence.log_weights, evidence.discounted_rewards
        self._processed.append(_Processed(estimates, *arrays))
        return estimates

    def _forget_removed(self) -> None:
        if not self.new_estimates:  # The caller has emptied the list.
            self._processed.clear()


def _shared_intervals(estimator: StandardEstimator, evidence: Evidence, possible: Range) -> Intervals:
    """The two estimate one quantity from the same points, so empirical likelihood gives them one interval."""
    settings = estimator._settings
    return evidence.once(settings, lambda: weighted_intervals(evidence, settings, possible, None))
