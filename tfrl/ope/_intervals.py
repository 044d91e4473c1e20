"""The intervals of a policy's value, and of its difference from the logging policy's."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.ope import _likelihood, _ranges
from tfrl.ope._bounds import LARGEST_WEIGHT, proven_max_weight
from tfrl.ope._clusters import clusters_of
from tfrl.ope._cross_fit import Values
from tfrl.ope._evidence import Evidence, dot
from tfrl.ope._likelihood import Unseen
from tfrl.ope._ranges import Range

UNLOGGED = 1e-3  # A policy's share of actions that aren't in the log counts from here.


@dataclasses.dataclass(frozen=True)
class Settings:
    confidence: float
    reward_range: tuple[float, float] | None
    max_weight: float | None
    cluster: str | bool | None


class Intervals(NamedTuple):
    value: tuple[float, float]
    delta: tuple[float, float]


class Weights(NamedTuple):
    """One weight for each episode: the mean of its steps', each counting by how much reward it stands for.

    Attributes:
        each: `[n]`.
        mean: With its standard `error`. It is 1 in the long run, if the log could have had every action.
    """

    each: np.ndarray
    mean: float
    error: float


def episode_weights(evidence: Evidence, returns: Range) -> Weights:
    def compute() -> Weights:
        episodes, weights = evidence.episodes, _capped(evidence)
        if episodes.longest > 1:
            stakes = episodes.at_steps(evidence.discounts * _shares(returns)[:-1])
            later = np.roll(stakes, -1)
            later[episodes.lasts] = 0
            weights = episodes.totals((stakes - later) * weights)
        return Weights(weights, float(weights.mean()), _deviation(weights) / math.sqrt(max(episodes.count - 1, 1)))

    return evidence.once(("weights", _shares(returns).tobytes()), compute)


def weighted_intervals(evidence: Evidence, settings: Settings, possible: Range, values: Values | None) -> Intervals:
    """By empirical likelihood, around a model's values or, without any, around a constant share of the range."""
    episodes, returns = evidence.episodes, possible
    if evidence.limited and episodes.lengths.min() == episodes.longest and not evidence.cut_short.any():
        returns = _ranges.possible(evidence, settings.reward_range, may_end=False)
    weights = episode_weights(evidence, returns)
    # If weight is plainly missing, the policy takes actions that the logging one never could, whatever its floor.
    missing = 1 - weights.mean > special.ndtri(0.975) * weights.error or evidence.unlogged_share > UNLOGGED
    limit = settings.max_weight or (math.inf if missing else proven_max_weight(evidence))
    if missing or settings.max_weight == math.inf:
        returns, weights = possible, episode_weights(evidence, possible)

    starts, surprises, low, high = (
        _baseline(evidence, returns) if values is None else _modelled(evidence, returns, values)
    )
    surprises = evidence.discounted(surprises)
    corrections = episodes.totals(np.multiply(surprises, _capped(evidence), out=surprises))
    slopes, heaviest = (None, limit) if limit < math.inf else ((low, high), float(weights.each.max()))

    heaviest, first, last = max(heaviest, 1 + 1e-9), float(np.min(starts)), float(np.max(starts))
    z, unit = heaviest - 1, high - low
    value = [(-1, first), (-1, last), (z, first + heaviest * low), (z, last + heaviest * high)]
    delta = [(-1, first - returns.high[0]), (-1, last - returns.low[0]), (z, z * low), (z, z * high)]
    x = np.add(corrections, starts, out=corrections)
    unseen = [Unseen(corners, slopes, unit) for corners in (value, delta)]
    freedom, effects = episodes.count - 1.0, [1.0, 1.0]
    if clusters := clusters_of(evidence, settings.cluster):
        # The interval rests on x, or on what the weights leave unexplained of it, or on something in between.
        pairs = [(each, _unexplained(each, weights.each)) for each in (x, x - evidence.returns)]
        freedom, effects = clusters.freedom, [max(map(clusters.design_effect, pair)) for pair in pairs]
    # With clusters the likelihood is that of fewer episodes (Rao and Scott's correction).
    thresholds = [effect * special.stdtrit(freedom, (1 + settings.confidence) / 2) ** 2 for effect in effects]
    return Intervals(*_likelihood.intervals(weights.each, x, evidence.returns, unseen, thresholds))


def model_intervals(evidence: Evidence, settings: Settings, possible: Range, values: Values) -> Intervals:
    """Student's t, from the spread between episodes and, by the jackknife, between the folds' models."""
    count, folds, clusters = evidence.episodes.count, len(values.by_fold), clusters_of(evidence, settings.cluster)
    between = clusters.freedom if clusters else count - 1
    of_models = float(np.var(values.by_fold)) * (folds - 1)
    unlogged = min(values.support.unlogged * float(evidence.episodes.lengths.mean()), 1)
    down, up = values.most.max() - possible.low[0], possible.high[0] - values.least.min()
    # Few rows that all paid the same show no spread. As in Wilson's interval, others could still have been missed.
    missed = 1 / (1 + values.support.rows / special.ndtri((1 + settings.confidence) / 2) ** 2)
    usual, value = _ranges.seen(evidence, possible), values.starts.mean()
    floors = missed * max(value - usual.low[0], 0), missed * max(usual.high[0] - value, 0)

    def interval(each: np.ndarray) -> tuple[float, float]:
        of_episodes = float(each.var(ddof=1)) / count * (clusters.design_effect(each) if clusters else 1)
        total = of_episodes + of_models
        # Welch and Satterthwaite's degrees of freedom.
        freedom = 1 / ((of_episodes / total) ** 2 / between + (of_models / total) ** 2 / (folds - 1)) if total else 1
        reach = special.stdtrit(freedom, (1 + settings.confidence) / 2) * math.sqrt(total)
        below, above = np.hypot(reach, floors)
        return each.mean() - below - unlogged * down, each.mean() + above + unlogged * up

    return Intervals(interval(values.starts), interval(values.starts - evidence.returns))


def with_remainders(found: Intervals, evidence: Evidence, possible: Range) -> Intervals:
    """A model completes the episodes that were cut short, but what the logging policy would have added is unknown."""
    lengths = evidence.episodes.lengths[evidence.cut_short]
    lengths = lengths[lengths < evidence.horizon]
    low, high = (dot(evidence.gamma**lengths, side[lengths]) / evidence.episodes.count for side in possible)
    return found._replace(delta=(found.delta[0] - max(high, 0), found.delta[1] - min(low, 0)))


def _unexplained(values: np.ndarray, by: np.ndarray) -> np.ndarray:
    """The residuals of a straight line, up to a constant."""
    centred = by - by.mean()
    return values - centred * (dot(centred, values) / (dot(centred, centred) or 1))


def _deviation(values: np.ndarray) -> float:
    """`values.std()`, without a copy of them."""
    return math.sqrt(max(dot(values, values) / len(values) - values.mean() ** 2, 0))


def _capped(evidence: Evidence) -> np.ndarray:
    weights = evidence.weights
    return evidence.once(
        "capped", lambda: weights if weights.max() < LARGEST_WEIGHT else weights.clip(max=LARGEST_WEIGHT)
    )


def _shares(returns: Range) -> np.ndarray:
    """How wide the range of returns is from each step on, against the first."""
    widths = np.maximum.accumulate((returns.high - returns.low)[::-1])[::-1]
    return widths / widths[0]


def _baseline(evidence: Evidence, returns: Range) -> tuple[float, np.ndarray, float, float]:
    """A stand-in for a model: the value of each step is the same share of the way through its range."""
    episodes, (low, high) = evidence.episodes, returns
    share = float(np.clip((evidence.weighted_value - low[0]) / (high[0] - low[0]), 0, 1))
    values = low + share * (high - low)
    surprises = evidence.rewards - episodes.at_steps(values)
    if episodes.longest > 1:
        following = episodes.at_steps(values[1:])
        following[episodes.lasts] = 0
        surprises += evidence.gamma * following
    return values[0], surprises, low[0] - values[0], high[0] - values[0]


def _modelled(evidence: Evidence, returns: Range, values: Values) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The values of the starts, each step's surprise, and how far below and above its value a return could be."""
    low, high, shares = (evidence.episodes.at_steps(x) for x in (*returns, np.maximum(_shares(returns), 1e-12)))
    below, above = (low - np.clip(values.most, low, high)) / shares, (high - np.clip(values.least, low, high)) / shares
    return values.starts, values.surprises.copy(), float(below.min()), float(above.max())
