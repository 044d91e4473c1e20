"""Empirical likelihood for a mean under importance weights (Karampatziakis, Langford and Mineiro, arXiv:1906.03323).

Each episode is a point (z, x), where z is its weight minus 1, so that z has mean 0. The interval holds the mean
of x under every distribution that gives z that mean and isn't much less likely than the likeliest such one. A
distribution may put mass on outcomes that weren't seen, which is what keeps the level when weights are heavy.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_MOST_POINTS = 4096  # More are merged into cells.
_BLOCK = 2**15  # Points at a time. Fresh memory for whole arrays would cost more than the arithmetic.
_LEVELS = 128  # Of a value's distance from the mean, on each side: four for each doubling.


class Unseen(NamedTuple):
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
    z: np.ndarray, problems: Sequence[tuple[np.ndarray, Unseen]], confidence: float
) -> list[tuple[float, float]]:
    """For each `x` with its unseen outcomes, the interval of its mean."""
    count = len(z)
    allowance = special.stdtrit(count - 1, (1 + confidence) / 2) ** 2 / (2 * count)  # Of the mean log-likelihood.
    xs = [x for x, _ in problems]
    samples = _merged(z, xs) if count > _MOST_POINTS else [(np.stack([z, x]), np.full(count, 1 / count)) for x in xs]
    found = []
    for (points, shares), (_, unseen) in zip(samples, problems, strict=True):
        problem = _Problem(points, shares, unseen)
        budget = problem.misfit() + allowance
        found.append((problem.least_mean(budget, 1), -problem.least_mean(budget, -1)))
    return found


def _merged(z: np.ndarray, xs: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each x, the mean point of each cell, and its share of the points."""
    totals = np.zeros((len(xs), 3, (2 * _LEVELS) ** 2))
    for (z_block, z_cells), *others in zip(*map(_in_cells, [z, *xs]), strict=True):
        for sums, (x_block, x_cells) in zip(totals, others, strict=True):
            x_cells += z_cells * (2 * _LEVELS)
            for row, values in zip(sums, (None, z_block, x_block), strict=True):
                added = np.bincount(x_cells, values)
                row[: len(added)] += added
    filled = [sums[:, sums[0] > 0] for sums in totals]
    return [(sums[1:] / sums[0], sums[0] / len(z)) for sums in filled]


def _in_cells(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of values, with numbers that are equal for values within a fifth of their distance from the mean.

    Merging such points keeps their mean, and loses under half a percent of their variance. The number is
    a float's exponent and leading bits, which is far quicker than a logarithm.
    """
    blocks, mean = [values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK)], values.mean()
    scale = 8 * len(values) / max(sum(np.abs(block - mean).sum() for block in blocks), 1e-290)
    for block in blocks:
        levels = ((np.abs(block - mean) * scale + 1).view(np.int64) >> 50) - (1023 << 2)
        yield block, np.minimum(levels, _LEVELS - 1) * 2 + (block < mean)


class _Problem:
    """Solved through its dual, any feasible point of which gives a valid bound."""

    def __init__(self, points: np.ndarray, shares: np.ndarray, unseen: Unseen) -> None:
        self._shares, self._slopes, self._unit = shares, unseen.slopes, unseen.unit
        self._z, self._x = np.hstack([points, np.transpose(unseen.corners)])  # The points come first.

    def misfit(self) -> float:
        """How much mean log-likelihood it costs to give z the mean 0: the most of mean log(1 + βz)."""
        z, shares = self._z[: len(self._shares)], self._shares
        low = 0.0 if self._slopes else -(1 - 1e-12) / self._z.max()
        high = -(1 - 1e-12) / self._z.min()

        def slope(beta: float) -> float:
            return float(shares @ (z / (1 + beta * z)))

        inside = slope(low) > 0 > slope(high)
        beta = (
            optimize.brentq(slope, low, high, xtol=1e-15, maxiter=500) if inside else low if slope(low) <= 0 else high
        )
        return float(shares @ np.log1p(beta * z))

    def least_mean(self, budget: float, sign: int) -> float:
        """Of `sign` times x. It is the most, over β, of the bound for x + βz, which has the same mean."""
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
