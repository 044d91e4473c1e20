"""Per-decision importance sampling and its weighted form (Precup, Sutton and Singh, 2000)."""

import functools
from typing import NamedTuple

import numpy as np

from tfrl.logs.episodes import Episodes
from tfrl.ope._batch import BatchLike
from tfrl.ope._estimator import OffPolicyEstimate
from tfrl.ope._standard import StandardEstimator, gains
from tfrl.ope._weighted_log import WeightedLog, dot, weighted_returns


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
