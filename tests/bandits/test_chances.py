import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, stats

from tfrl.bandits._model import Belief
from tfrl.bandits._probabilities import at_least, best, beta_thompson, normal_thompson


def row(values):
    return tf.constant([values], tf.float64)


def everywhere(count):
    return tf.ones([1, count], tf.bool)


def chance_of_highest(posteriors):
    """Each arm's chance, by integrating over its own quantiles."""

    def beats_the_rest(level, arm):
        return np.prod([other.cdf(arm.ppf(level)) for other in posteriors if other is not arm], axis=0)

    levels = (np.arange(20_000) + 0.5) / 20_000
    return [integrate.trapezoid(beats_the_rest(levels, arm), levels) for arm in posteriors]


@pytest.mark.parametrize(
    ("means", "widths"),
    [
        ([0, 1], [1, 1]),
        ([0, 0.1, 0.2, -3], [0.05, 0.3, 0.1, 2]),
        ([0.5, 0.501, 0], [0.001, 0.002, 100]),
        ([1e9, 1e9 + 1, 1e9 - 50], [1, 2, 1]),
        ([3, 3, 3, 0], [1e-6, 2e-6, 1e-6, 1e3]),
    ],
)
def test_normal_posteriors_however_unlike(means, widths):
    found = normal_thompson(Belief(row(means), row(widths) / 2), 2.0, everywhere(len(means)))[0]
    np.testing.assert_allclose(found, chance_of_highest(list(map(stats.norm, means, widths))), atol=3e-3)


@pytest.mark.parametrize(
    ("a", "b"),
    [([1, 2], [1, 1]), ([3, 9, 1], [7, 14, 1]), ([1, 2, 40], [900, 1500, 30_000]), ([0.5, 0.5], [0.5, 3.5])],
)
def test_beta_posteriors(a, b):
    found = beta_thompson(row(a), row(b), everywhere(len(a)))[0]
    np.testing.assert_allclose(found, chance_of_highest(list(map(stats.beta, a, b))), atol=3e-3)


def test_beta_posteriors_of_a_billion_rows_are_normal():
    a, b = np.array([1e7, 1e7 + 4000]), np.array([1e9, 1e9])
    gap = np.diff(stats.beta.mean(a, b)) / np.sqrt(stats.beta.var(a, b).sum())
    assert float(beta_thompson(row(a), row(b), everywhere(2))[0, 1]) == pytest.approx(stats.norm.cdf(gap[0]), abs=1e-3)


def test_an_illegal_arm_is_as_good_as_absent():
    found = normal_thompson(Belief(row([0, 9, 1]), row([1, 5, 1])), 1.0, tf.constant([[True, False, True]]))[0]
    np.testing.assert_allclose(found, [stats.norm.cdf(-(0.5**0.5)), 0, stats.norm.cdf(0.5**0.5)], rtol=2e-3)


def test_ties_are_shared_among_legal_arms_despite_rounding():
    found = best(row([0.3, 0.1 + 0.2, 0.3, 0.2999, 7]), tf.constant([[True, True, False, True, False]]))
    np.testing.assert_array_equal(found, [[0.5, 0.5, 0, 0, 0]])


@pytest.mark.parametrize(
    ("floor", "expected"),
    [
        (0.05, [0.7, 0.2, 0.1, 0]),
        (0.15, [0.15 + 0.55 * 11 / 12, 0.15 + 0.55 / 12, 0.15, 0]),
        (1 / 3, [1 / 3] * 3 + [0]),
    ],
)
def test_a_floor_changes_no_more_than_it_must(floor, expected):
    found = at_least(row([0.7, 0.2, 0.1, 0]), tf.constant([[True, True, True, False]]), floor)
    np.testing.assert_allclose(found[0], expected, atol=1e-15)
