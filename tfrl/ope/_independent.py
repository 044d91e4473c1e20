"""The estimator for pages that takes their slots as independent (Li et al., 2018, arXiv:1804.10488)."""

import numpy as np

from tfrl.logs import Log
from tfrl.ope._estimator import OffPolicyEstimate
from tfrl.ope._importance import ImportanceSampling
from tfrl.ope._offers import OfferTarget
from tfrl.ope._weighted_log import WeightedLog
from tfrl.ope.targets import log_of


class IndependentImportanceSampling(ImportanceSampling):
    """Weights each slot alone, by the probability of its item in its position, whatever is above it.

    Its weights don't multiply down the page, so it still says something when there are many items. It is biased if
    what an item earns depends on the rest of the page. On a log without pages it is `ImportanceSampling`.

    Args:
        policy: A tfrl policy, or a function from observations to the first slot's probabilities `[N, K]`.
        gamma, confidence, reward_range, max_weight, cluster, seed: As for `ImportanceSampling`.

    Example:
        >>> tfrl.ope.IndependentImportanceSampling(shop.policy).estimate(log).metrics["v_target"]
    """

    _name = "iips"

    def weighted_log_obstacle(self, weighted: WeightedLog) -> str | None:
        """Internal: it must be able to fill a page by the policy."""
        if weighted.log.has_pages and not isinstance(weighted.target, OfferTarget):
            return "iips needs a policy or a function that can fill a page, and the whole log in memory."
        return super().weighted_log_obstacle(weighted)

    def estimate_weighted_log(self, weighted: WeightedLog) -> OffPolicyEstimate:
        """Internal: `estimate`, for a log whose target policy may be shared with other estimators."""
        return super().estimate_weighted_log(self._by_slot(weighted))

    def _process(self, weighted: WeightedLog) -> list[OffPolicyEstimate]:
        return super()._process(self._by_slot(weighted))

    def _by_slot(self, weighted: WeightedLog) -> WeightedLog:
        if not (weighted.log.has_pages and isinstance(target := weighted.target, OfferTarget)):
            return weighted
        return weighted.cached("by slot", lambda: _weighted_by_slot(weighted, target))


def _weighted_by_slot(weighted: WeightedLog, target: OfferTarget) -> WeightedLog:
    """A logged probability is one given the slots above, so no weight can speak for an item that stood there.

    But its reward up there is in the log, and stands in for it, scaled by the two positions' effects.
    """
    log, pages = weighted.log, weighted.episodes
    assert log.probabilities is not None
    logged, rewards = pages.ordered(log.probabilities), weighted.rewards
    weights, above = pages.ordered(target.overall.logged), pages.ordered(target.overall.above)
    offered = pages.spread(np.round(1 / logged[pages.firsts]))
    if np.allclose(logged * (offered - pages.steps), 1, rtol=1e-3):  # Uniform, so each position is like the first.
        weights, credited = weights * offered, rewards
    else:
        weights, effects = weights / logged, _position_effects(log, logged, rewards)
        credited = weights * rewards
        for slot, shares in enumerate(above.T):
            rows = np.minimum(np.arange(len(log)) - pages.steps + slot, len(log) - 1)
            credited += shares * rewards[rows] * effects[pages.steps] / effects[slot]
            weights += shares
        credited = np.divide(credited, weights, out=rewards.copy(), where=weights > 0)
    by_slot = WeightedLog(None, log, weighted.gamma, target=target)
    by_slot.trained_on, by_slot.logged_value = weighted.trained_on, weighted.logged_value
    by_slot.log_weights, by_slot.rewards = log_of(weights), credited
    by_slot.discounted_rewards = by_slot.discounted(credited)
    return by_slot


def _position_effects(log: Log, logged: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Each position's factor `[T]`, from pairs of neighbours, weighted so that either order was as likely.

    The weights are exact for a logging policy that draws in proportion to fixed scores, as a softmax does.
    """
    steps = log.episodes.steps
    lower = np.flatnonzero(steps > 0)
    first, second = logged[lower - 1], logged[lower] * (1 - logged[lower - 1])  # Both, for the upper slot.
    swapped = (1 - first) / np.maximum(2 - first - second, 1e-12)
    sizes, size = np.abs(rewards), np.abs(rewards).mean() or 1.0
    upper_sums, lower_sums = (np.bincount(steps[lower], swapped * sizes[rows]) + size for rows in (lower - 1, lower))
    return np.cumprod(lower_sums / upper_sums) if len(lower) else np.ones(1)
