"""The intervals of a policy's value, and of its difference from the logging policy's."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.ope import _likelihood
from tfrl.ope._bounds import MAX_WEIGHT, ReturnRange, observed_returns, possible_returns, proven_max_weight
from tfrl.ope._clusters import ClusterOption, blocks, clusters_of
from tfrl.ope._cross_fit import ModelValues
from tfrl.ope._likelihood import UnseenOutcomes
from tfrl.ope._weighted_log import WeightedLog, dot

UNLOGGED = 1e-3  # Up to this share of a policy's actions may be missing from the log unremarked.


@dataclasses.dataclass(frozen=True)
class IntervalOptions:
    confidence: float
    reward_range: tuple[float, float] | None
    max_weight: float | None
    cluster: ClusterOption


class Intervals(NamedTuple):
    value: tuple[float, float]
    delta: tuple[float, float]


class EpisodeWeights(NamedTuple):
    """One weight for each episode: the mean of its steps' weights, by the share of the return that each step can bring.

    Attributes:
        each: `[n]`.
        mean: Their mean, which tends to 1 if the logging policy could take every action that the target does.
        error: The standard error of that mean.
    """

    each: np.ndarray
    mean: float
    error: float


def episode_weights(weighted: WeightedLog, returns: ReturnRange) -> EpisodeWeights:
    def compute() -> EpisodeWeights:
        episodes, weights = weighted.episodes, _capped(weighted)
        if episodes.longest > 1:
            stakes = episodes.at_steps(weighted.discounts * _shares(returns)[:-1])
            later = np.roll(stakes, -1)
            later[episodes.lasts] = 0
            weights = episodes.totals((stakes - later) * weights)
        return EpisodeWeights(
            weights, float(weights.mean()), _deviation(weights) / math.sqrt(max(episodes.count - 1, 1))
        )

    return weighted.cached(("weights", _shares(returns).tobytes()), compute)


def weighted_intervals(
    weighted: WeightedLog, settings: IntervalOptions, possible: ReturnRange, values: ModelValues | None
) -> Intervals:
    """Empirical likelihood intervals. A model's `values`, or else `_baseline`, serve as the control variate."""
    episodes, returns = weighted.episodes, possible
    if weighted.limited and episodes.lengths.min() == episodes.longest and not weighted.cut_short.any():
        returns = possible_returns(weighted, settings.reward_range, may_end=False)
    weights = episode_weights(weighted, returns)
    # If weight is plainly missing, the policy takes actions that the logging one never could, whatever its floor.
    missing = 1 - weights.mean > special.ndtri(0.975) * weights.error or weighted.unlogged_share > UNLOGGED
    limit = settings.max_weight or (math.inf if missing else proven_max_weight(weighted))
    if missing or settings.max_weight == math.inf:
        returns, weights = possible, episode_weights(weighted, possible)

    model = _baseline(weighted, returns) if values is None else _modelled(weighted, returns, values)
    starts, td_errors, low, high = model
    td_errors = weighted.discounted(td_errors)
    corrections = episodes.totals(np.multiply(td_errors, _capped(weighted), out=td_errors))
    slopes, heaviest = (None, limit) if limit < math.inf else ((low, high), float(weights.each.max()))

    heaviest, first, last = max(heaviest, 1 + 1e-9), float(np.min(starts)), float(np.max(starts))
    z, unit = heaviest - 1, high - low
    value = [(-1, first), (-1, last), (z, first + heaviest * low), (z, last + heaviest * high)]
    delta = [(-1, first - returns.high[0]), (-1, last - returns.low[0]), (z, z * low), (z, z * high)]
    x = np.add(corrections, starts, out=corrections)
    unseen = [UnseenOutcomes(corners, slopes, unit) for corners in (value, delta)]
    freedom, effects = episodes.count - 1.0, [1.0, 1.0]
    if clusters := clusters_of(weighted, settings.cluster):
        of_x = x.__getitem__, lambda part: x[part] - weighted.returns[part]
        # The interval rests on x, or on what the weights leave unexplained of it, or on something in between.
        pairs = [(each, _unexplained(each, weights)) for each in of_x]
        freedom, effects = clusters.freedom, [max(map(clusters.design_effect, pair)) for pair in pairs]
    # With clusters the likelihood is that of fewer episodes (Rao and Scott's correction).
    thresholds = [effect * special.stdtrit(freedom, (1 + settings.confidence) / 2) ** 2 for effect in effects]
    return Intervals(*_likelihood.intervals(weights.each, x, weighted.returns, unseen, thresholds))


def model_intervals(
    weighted: WeightedLog, settings: IntervalOptions, possible: ReturnRange, values: ModelValues
) -> Intervals:
    """Student's t, from the spread between episodes and, by the jackknife, between the folds' models."""
    count, folds, clusters = weighted.episodes.count, len(values.by_fold), clusters_of(weighted, settings.cluster)
    between = clusters.freedom if clusters else count - 1
    of_models = float(np.var(values.by_fold)) * (folds - 1)
    unlogged = min(values.support.unlogged * float(weighted.episodes.lengths.mean()), 1)
    down, up = values.most.max() - possible.low[0], possible.high[0] - values.least.min()
    # A few rows with equal rewards have no variance, but other rewards may be unseen. So widen as Wilson does.
    missed = 1 / (1 + values.support.rows / special.ndtri((1 + settings.confidence) / 2) ** 2)
    usual, value = observed_returns(weighted, possible), values.starts.mean()
    floors = missed * max(value - usual.low[0], 0), missed * max(usual.high[0] - value, 0)

    def interval(each: np.ndarray) -> tuple[float, float]:
        of_episodes = float(each.var(ddof=1)) / count * (clusters.design_effect(each.__getitem__) if clusters else 1)
        total = of_episodes + of_models
        # Welch and Satterthwaite's degrees of freedom.
        freedom = 1 / ((of_episodes / total) ** 2 / between + (of_models / total) ** 2 / (folds - 1)) if total else 1
        reach = special.stdtrit(freedom, (1 + settings.confidence) / 2) * math.sqrt(total)
        below, above = np.hypot(reach, floors)
        return each.mean() - below - unlogged * down, each.mean() + above + unlogged * up

    return Intervals(interval(values.starts), interval(values.starts - weighted.returns))


def with_remainders(found: Intervals, weighted: WeightedLog, possible: ReturnRange) -> Intervals:
    """Widens the difference's interval by what the logging policy might have earned after the cut-off episodes."""
    lengths = weighted.episodes.lengths[weighted.cut_short]
    lengths = lengths[lengths < weighted.horizon]
    low, high = (dot(weighted.gamma**lengths, side[lengths]) / weighted.episodes.count for side in possible)
    return found._replace(delta=(found.delta[0] - max(high, 0), found.delta[1] - min(low, 0)))


def _unexplained(values: Callable[[slice], np.ndarray], weights: EpisodeWeights) -> Callable[[slice], np.ndarray]:
    """The residuals of a straight line in the weights, up to a constant."""

    def centred(part: slice) -> np.ndarray:
        return weights.each[part] - weights.mean

    together, alone = (
        sum(dot(centred(part), x(part)) for part in blocks(len(weights.each))) for x in (values, centred)
    )
    return lambda part: values(part) - centred(part) * (together / (alone or 1))


def _deviation(values: np.ndarray) -> float:
    """`values.std()`, without a copy of them."""
    return math.sqrt(max(dot(values, values) / len(values) - values.mean() ** 2, 0))


def _capped(weighted: WeightedLog) -> np.ndarray:
    weights = weighted.weights
    return weighted.cached("capped", lambda: weights if weights.max() < MAX_WEIGHT else weights.clip(max=MAX_WEIGHT))


def _shares(returns: ReturnRange) -> np.ndarray:
    """The width of the range of returns from each step on, as a share of the width at the first step."""
    widths = np.maximum.accumulate((returns.high - returns.low)[::-1])[::-1]
    return widths / widths[0]


def _baseline(weighted: WeightedLog, returns: ReturnRange) -> tuple[float, np.ndarray, float, float]:
    """What `_modelled` gives, without a model: each step's value is at the same relative place in its range."""
    episodes, (low, high) = weighted.episodes, returns
    share = float(np.clip((weighted.wis_value - low[0]) / (high[0] - low[0]), 0, 1))
    values = low + share * (high - low)
    td_errors = weighted.rewards - episodes.at_steps(values)
    if episodes.longest > 1:
        following = episodes.at_steps(values[1:])
        following[episodes.lasts] = 0
        td_errors += weighted.gamma * following
    return values[0], td_errors, low[0] - values[0], high[0] - values[0]


def _modelled(
    weighted: WeightedLog, returns: ReturnRange, values: ModelValues
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The values of the first steps, each step's TD error, and how far below and above its value a return can be."""
    low, high, shares = (weighted.episodes.at_steps(x) for x in (*returns, np.maximum(_shares(returns), 1e-12)))
    below, above = (low - np.clip(values.most, low, high)) / shares, (high - np.clip(values.least, low, high)) / shares
    return values.starts, values.td_errors.copy(), float(below.min()), float(above.max())
