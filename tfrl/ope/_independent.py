"""The estimator for pages that takes their slots as independent (Li et al., 2018, arXiv:1804.10488)."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from tfrl.ope._bounds import ReturnRange
from tfrl.ope._estimator import OffPolicyEstimate
from tfrl.ope._importance import ImportanceSampling
from tfrl.ope._intervals import Intervals
from tfrl.ope._offers import OfferTarget, Slots
from tfrl.ope._weighted_log import WeightedLog
from tfrl.ope.targets import log_of

# For the logarithm of a position's effect over the one above: how far it may be from 0, and from what pairs show.
_PRIOR_ERROR, _PAIRS_ERROR = 1.0, 0.25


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

    def _intervals(self, weighted: WeightedLog, possible: ReturnRange) -> Intervals:
        down, up = weighted.slack(self._settings.confidence) if isinstance(weighted, _SlotWeightedLog) else (0, 0)
        return Intervals(*((low + down, high + up) for low, high in super()._intervals(weighted, possible)))

    def _warnings(self, weighted: WeightedLog, possible: ReturnRange) -> Iterator[str]:
        return (f"For iips, {text[0].lower()}{text[1:]}" for text in super()._warnings(weighted, possible))

    def _by_slot(self, weighted: WeightedLog) -> WeightedLog:
        if not (weighted.log.has_pages and isinstance(target := weighted.target, OfferTarget)):
            return weighted
        return weighted.cached("by slot", lambda: _SlotWeightedLog(weighted, target.overall))


class _SlotWeightedLog(WeightedLog):
    """A weight for each slot alone.

    A logged probability is one given the slots above, so no weight can speak for an item that stood there. But its
    reward up there is in the log, and stands in for it, scaled by the two positions' effects. A slot's `rewards` is
    then a weighted mean of its own and of those.
    """

    def __init__(self, whole: WeightedLog, slots: Slots) -> None:
        super().__init__(None, whole.log, whole.gamma, target=whole.target)
        self.trained_on, self.logged_value, pages = whole.trained_on, whole.logged_value, self.episodes
        logged, new, self._above = map(pages.ordered, (np.asarray(whole.log.probabilities), slots.logged, slots.above))
        offered, self._own = pages.spread(np.round(1 / logged[pages.firsts])), whole.rewards
        if np.allclose(logged * (offered - pages.steps), 1, rtol=1e-3):  # Uniform, so each position is like the first.
            logged, self._above = 1 / offered, self._above[:, :0]
        self._falls, self._errors = _falls(pages.steps, logged, new, self._above, np.abs(self._own))
        weights = new / logged + self._above.sum(axis=1)
        credited = new / logged * self._own + self._borrowed(self._falls)
        self.rewards = np.divide(credited, weights, out=self._own.copy(), where=weights > 0)
        self.log_weights, self.discounted_rewards = log_of(weights), self.discounted(self.rewards)
        sums, squares = (np.bincount(pages.steps, x) for x in (weights, np.square(weights)))
        self.effective_sample_size = float(np.min(sums**2 / np.maximum(squares, 1e-300)))  # That of the worst slot.

    def slack(self, confidence: float) -> tuple[float, float]:
        """How much lower and higher the estimate would be at the ends of the interval of the positions' effects."""
        reach = special.ndtri((1 + confidence) / 2) * self._errors
        values = [
            self.discounted(self._borrowed(self._falls + x * reach)).sum() / self.episodes.count for x in (0, -1, 1)
        ]
        return min(values) - values[0], max(values) - values[0]

    def _borrowed(self, falls: np.ndarray) -> np.ndarray:
        steps, effects, total = self.episodes.steps, np.exp(np.cumsum(falls)), np.zeros(len(self._own))
        for slot, shares in enumerate(self._above.T):
            rows = np.minimum(np.arange(len(steps)) - steps + slot, len(steps) - 1)
            total += shares * self._own[rows] * effects[steps] / effects[slot]
        return total


def _falls(
    steps: np.ndarray, logged: np.ndarray, new: np.ndarray, above: np.ndarray, rewards: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of each position's effect over that of the one above `[T]`, and its standard error.

    It is the mean of two estimates from neighbouring slots, by their precisions. One weighs each pair so that either
    order was as likely, which is steady, but exact only for a logging policy that draws in proportion to fixed scores.
    The other values the same items in both slots by importance sampling, which is noisy, but right for any.
    """
    if not above.size:
        return np.zeros(steps.max() + 1), np.zeros(steps.max() + 1)
    upper = (lower := np.flatnonzero(steps > 0)) - 1

    def log_ratio(uppers: np.ndarray, lowers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With its precision, which is 0 where either side has no reward."""
        terms = uppers * rewards[upper], lowers * rewards[lower]
        sums, squares = (np.array([np.bincount(steps[lower], x**power) for x in terms]) for power in (1, 2))
        known = (sums > 0).all(axis=0)
        sums, squares = np.where(known, sums, 1), np.where(known, squares, 1)
        return np.log(sums[1] / sums[0]), known / (squares / sums**2).sum(axis=0)

    swapped = (1 - logged[upper]) / np.maximum(2 - logged[upper] - logged[lower] * (1 - logged[upper]), 1e-12)
    paired, of_pairs = log_ratio(swapped, swapped)
    sampled, of_samples = log_ratio(above[lower, steps[upper]] * (1 / logged[upper] - 1).clip(0), (new / logged)[lower])
    of_pairs /= 1 + of_pairs * _PAIRS_ERROR**2
    precisions = of_pairs + of_samples + 1 / _PRIOR_ERROR**2
    return (paired * of_pairs + sampled * of_samples) / precisions, precisions**-0.5
