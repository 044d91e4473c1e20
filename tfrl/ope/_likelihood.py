"""Empirical likelihood for a mean under importance weights (Karampatziakis, Langford and Mineiro, arXiv:1906.03323).

Each episode is a point (z, x), where z is its weight minus 1, so that z has mean 0. The interval holds the mean
of x under every distribution that gives z that mean and isn't much less likely than the likeliest such one. A
distribution may put mass on outcomes that weren't seen, which is what keeps the level when weights are heavy.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

_MOST_POINTS = 4096  # More are merged into cells.
_BLOCK = 2**15  # Points at a time. Fresh memory for whole arrays would cost more than the arithmetic.
_LEVELS = 128  # Of a value's distance from the mean, on each side: four for each doubling.


class UnseenOutcomes(NamedTuple):
    """Outcomes that are possible, though they may not be in the log.

    Attributes:
        corners: The extreme points (z, x).
        slopes: The least and the most x for each unit of z, if z has no bound.
        unit: The size of x for a unit of weight, roughly.
    """

    corners: Sequence[tuple[float, float]]
    slopes: tuple[float, float] | None
    unit: float


def intervals(
    weights: np.ndarray,
    values: np.ndarray,
    returns: np.ndarray,
    unseen: Sequence[UnseenOutcomes],
    thresholds: Sequence[float],
) -> Iterator[tuple[float, float]]:
    """Yields the interval of the mean of `values`, and then that of `values - returns`.

    Each has its own `unseen` outcomes, and its own threshold for twice the log of the likelihood ratio, such as 1.96².
    """
    count = len(weights)

    def blocks() -> Iterator[np.ndarray]:
        for start in range(0, count, _BLOCK):
            block = np.stack([array[start : start + _BLOCK] for array in (weights, values, returns)])
            block[0] -= 1
            np.subtract(block[1], block[2], out=block[2])
            yield block

    if count > _MOST_POINTS:
        samples = _merged(blocks, np.array([[weights.mean() - 1], [mean := values.mean()], [mean - returns.mean()]]))
    else:
        samples = [(np.hstack(list(blocks()))[[0, row]], np.ones(count)) for row in (1, 2)]
    for (points, counts), outcomes, threshold in zip(samples, unseen, thresholds, strict=True):
        problem = _DualProblem(points, counts / count, outcomes)
        budget = problem.constraint_cost() + threshold / (2 * count)
        yield problem.least_mean(budget, 1), -problem.least_mean(budget, -1)


def _merged(blocks: Callable[[], Iterator[np.ndarray]], means: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """From rows of z and two x: for each x, the mean point of each cell, and how many points it has.

    A cell spans a fifth of its distance from the mean, so merging loses under half a percent of the variance.
    Its number is a float's exponent and leading bits, which is far quicker than a logarithm.
    """
    distances, counts = zip(*((np.abs(block - means).sum(axis=1), block.shape[1]) for block in blocks()), strict=True)
    scales = 8 / np.maximum(np.sum(distances, axis=0) / sum(counts), 1e-290)[:, None]
    totals = np.zeros((2, 3, (2 * _LEVELS) ** 2))
    for block in blocks():
        levels = ((np.abs(block - means) * scales + 1).view(np.int64) >> 50) - (1023 << 2)
        levels = np.minimum(levels, _LEVELS - 1) + (block < means) * _LEVELS
        for sums, x, cells in zip(totals, block[1:], levels[1:] + levels[0] * (2 * _LEVELS), strict=True):
            for row, summed in zip(sums, (None, block[0], x), strict=True):
                added = np.bincount(cells, summed)
                row[: len(added)] += added
    filled = [sums[:, sums[0] > 0] for sums in totals]
    return [(sums[1:] / sums[0], sums[0]) for sums in filled]


class _DualProblem:
    """The bounds on one mean. They are found through the dual, any feasible point of which gives a valid bound."""

    def __init__(self, points: np.ndarray, shares: np.ndarray, unseen: UnseenOutcomes) -> None:
        self._shares, self._slopes, self._unit = shares, unseen.slopes, unseen.unit
        self._z, self._x = np.hstack([points, np.transpose(unseen.corners)])  # The points come first.

    def constraint_cost(self) -> float:
        """How much mean log-likelihood it costs to give z the mean 0: the most of mean log(1 + βz)."""
        z, shares = self._z[: len(self._shares)], self._shares
        low = 0.0 if self._slopes else -(1 - 1e-12) / self._z.max()
        high = -(1 - 1e-12) / self._z.min()

        def slope(beta: float) -> float:
            return float(shares @ (z / (1 + beta * z)))

        if slope(low) > 0 > slope(high):
            beta = optimize.brentq(slope, low, high, xtol=1e-15, maxiter=500)
        else:
            beta = low if slope(low) <= 0 else high
        return float(shares @ np.log1p(beta * z))

    def least_mean(self, budget: float, sign: int) -> float:
        """The lowest mean of `sign` times x: the best bound, over β, for x + βz, which has the same mean."""
        x = sign * self._x
        scale = 1e-3 * self._unit
        # A β below this would let an unseen huge weight pull x + βz down without end.
        least = -15.0 if self._slopes is None else math.asinh(-min(sign * slope for slope in self._slopes) / scale)

        def loss(u: float) -> float:
            return -_least_mean(x + scale * math.sinh(u) * self._z, self._shares, budget)

        best = optimize.minimize_scalar(
            loss, bounds=(least, max(least, 0) + 15), method="bounded", options={"xatol": 1e-4}
        )
        return -min(float(best.fun), loss(least))


def _least_mean(y: np.ndarray, shares: np.ndarray, budget: float) -> float:
    """The least mean of y that the budget allows. Entries beyond those with `shares` may get mass too."""
    floor = float(y.min())
    heights = y[: len(shares)] - floor
    if not (unit := float(shares @ heights)) > 0:
        return floor
    heights /= unit

    def excess(log_shift: float) -> float:
        ratios = heights * math.exp(-log_shift)
        spent = float(shares @ np.log1p(ratios)) + math.log(shares @ (1 / (1 + ratios)))
        return math.log(max(spent, 1e-9 * budget) / budget)  # Nearly straight, so the root is soon found.

    low, high = -30, 30
    shift = math.exp(
        low if excess(low) <= 0 else high if excess(high) >= 0 else optimize.brentq(excess, low, high, xtol=1e-4)
    )
    return floor + unit * shift * math.expm1(float(shares @ np.log1p(heights / shift)) - budget)
