"""From scores or posteriors to each arm's probability. All are float64 `[B, K]`, and 0 where not `legal`."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrl.bandits._catalog import size_of
from tfrl.bandits._model import CELLS, Belief

_OUTER_CELLS = 12  # Of the quadrature's cells, how many lie where only one posterior reaches.
_REACH = 5  # How many standard deviations a posterior is taken to reach from its mean.


def uniform(legal: tf.Tensor) -> tf.Tensor:
    return _normalized(tf.cast(legal, tf.float64))


def best(scores: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """Equal shares for the arms with the highest score. Scores that differ only by rounding are tied."""
    top = highest(scores, legal)
    return uniform(legal & (scores >= top - 1e-12 * tf.abs(top)))


def highest(scores: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.where(legal, scores, np.float64(-math.inf)), -1, keepdims=True)


def at_least(probabilities: tf.Tensor, legal: tf.Tensor, floor: tf.Tensor) -> tf.Tensor:
    """Raises each legal arm to `floor`, at the cost of the others in proportion to their lead over it."""
    floors = tf.minimum(floor, uniform(legal))  # There may be more candidates than the floor allows for.
    lead, spare = tf.maximum(probabilities - floors, 0), tf.maximum(1 - tf.reduce_sum(floors, -1, keepdims=True), 0)
    return floors + lead * tf.math.divide_no_nan(spare, tf.reduce_sum(lead, -1, keepdims=True))


def normal_thompson(belief: Belief, exploration: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """The probability that an arm's draw from its normal posterior is the highest. `exploration` is above 0."""
    mean, width = belief.mean - highest(belief.mean, legal), exploration * belief.width

    def beyond(edges: tf.Tensor) -> tf.Tensor:
        return tf.math.erfc((edges - mean[..., None]) / (math.sqrt(2) * width[..., None])) / 2

    return _probability_of_highest(beyond, mean, width, legal)


def beta_thompson(a: tf.Tensor, b: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """The probability that an arm's draw from Beta(a, b), each `[B or 1, K]`, is the highest.

    It compares the draws' log-odds, which are nearly normal. Their densities are integrated by Simpson's
    rule, since the incomplete beta function takes hundreds of iterations at large counts.
    """
    mean = tf.math.digamma(a) - tf.math.digamma(b)
    width = tf.sqrt(1 / a + 1 / tf.square(a) + 1 / b + 1 / tf.square(b))  # At least their standard deviation.
    log_beta = (tf.math.lgamma(a) + tf.math.lgamma(b) - tf.math.lgamma(a + b))[..., None]
    a, b = a[..., None], b[..., None]

    def density(odds: tf.Tensor) -> tf.Tensor:
        return tf.exp(a * tf.math.log_sigmoid(odds) + b * tf.math.log_sigmoid(-odds) - log_beta)

    def beyond(edges: tf.Tensor) -> tf.Tensor:
        left, right, ends = edges[..., :-1], edges[..., 1:], density(edges)
        cells = (right - left) * (ends[..., :-1] + 4 * density((left + right) / 2) + ends[..., 1:]) / 6
        return tf.tensordot(cells, np.tri(CELLS, CELLS + 1), 1)  # The sums from each edge on.

    return _probability_of_highest(beyond, mean, width, legal)


def _probability_of_highest(
    beyond: Callable[[tf.Tensor], tf.Tensor], mean: tf.Tensor, width: tf.Tensor, legal: tf.Tensor
) -> tf.Tensor:
    """For independent draws, whose probabilities `[B, K, G]` of exceeding `edges` `[B, 1, G]` are `beyond(edges)`.

    The highest draw's distribution function is the product of the arms'. Its mass in each cell of a
    grid is shared between the arms in proportion to the rise in their logarithms.
    """
    edges = _grid(mean, width, legal)[:, None, :]
    logs = tf.where(legal[..., None], tf.math.log1p(-tf.minimum(beyond(edges), 1 - 1e-12)), 0)  # [B, K, G]
    overall = tf.reduce_sum(logs, 1, keepdims=True)
    shares = tf.math.divide_no_nan(_rises(tf.exp(overall)), _rises(overall))
    return _normalized(tf.maximum(tf.reduce_sum(_rises(logs) * shares, -1), 0))


def _grid(mean: tf.Tensor, width: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """The edges `[B, CELLS + 1]`, from where the highest draw can first lie.

    That is within the reach of every arm that has a probability. So only wide posteriors matter far from
    there, and the cells can grow geometrically.
    """
    start = highest(mean - _REACH * width, legal)
    reach = tf.where(legal, mean + _REACH * width - start, 0)
    knee, end = -2 * highest(-width, reach > 0), tf.reduce_max(reach, -1, keepdims=True)
    others = tf.one_hot(tf.argmax(reach, -1), size_of(reach, -1), False, True)
    contested = tf.maximum(highest(reach, others), knee)
    inner = knee * tf.math.expm1(tf.math.log1p(contested / knee) * np.linspace(0, 1, CELLS - _OUTER_CELLS + 1))
    return start + tf.concat([inner, contested + (end - contested) * np.linspace(0, 1, _OUTER_CELLS + 1)[1:]], -1)


def _rises(values: tf.Tensor) -> tf.Tensor:
    return values[..., 1:] - values[..., :-1]


def _normalized(weights: tf.Tensor) -> tf.Tensor:
    return weights / tf.reduce_sum(weights, -1, keepdims=True)
