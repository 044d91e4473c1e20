"""Ridge regressions that learn a row at a time, and say how sure they are."""

import numpy as np
import tensorflow as tf

from tfrl.bandits._basis import Fills, Products
from tfrl.bandits._model import Belief, counted, repeat, state
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.devices import require_device_memory
from tfrl.internal.runtime.state import State
from tfrl.networks.moments import Moments

ROW_BY_ROW = 16  # Up to this many rows, rank-one updates are cheaper than solving again.

_SOLVE_EVERY = 4096  # Rank-one updates, before their rounding errors are cleared.
_PRIOR_ROWS = 8.0  # How many rows' worth of evidence it takes to halve the prior's share of the noise.
_FEWEST_ROWS = 1e-4  # So an arm without evidence is 100 times as uncertain as one with a row.
_LOWEST = 0.4993  # A feature's least variance in its unit. Not 1/2, which small whole numbers often have exactly.
_TINY = 1e-200  # A variance that forgetting has worn down to this is none, before it underflows.
_UNBLOCKED = 256  # Up to this many features, solving a row at a time is faster than in blocks.
_WORKING_COPIES = 8  # Of the matrices, while they are solved.


class Ridge(tf.Module):
    """One regression for each group of rows, each with an intercept that isn't penalised.

    The evidence is each group's count, mean and centred scatter of features and reward, in float64.
    The solution is a function of that alone, so it doesn't depend on how rows were ordered or
    batched. It is kept as weights and as a square root of the inverse matrix, whose rank-one update
    can't make a variance negative.

    The penalty is `regularization` times the squared weights, with each feature that `scaled` `[D]`
    marks measured in its standard deviation. That is rounded to a power of two, so that it seldom
    changes, because a change means solving again. Where the last features are `products`, their
    factors' means are rounded to whole units for the same reason. So are the means that `fills` puts for blanks.
    """

    def __init__(
        self,
        groups: int,
        scaled: np.ndarray,
        regularization: float,
        products: Products | None = None,
        fills: Fills | None = None,
    ) -> None:
        super().__init__()
        self.size = size = len(scaled)
        self._scaled, self._products, self._fills = scaled, products, fills
        self._numbers = Numbers(tf.float64, regularization=regularization)
        self.overall = Moments(tf.TensorShape([size + 1]), own_counts=True)  # Of all groups, with the reward last.
        self.counts = state(tf.zeros([groups]))
        self._means = state(tf.zeros([groups, size + 1]))
        self._scatter = state(tf.zeros([groups, size + 1, size + 1], tf.float64))

        self._units = state(tf.ones([size]))
        # The root, with the weights as one more column, so that one product gives a prediction and its leverage.
        self._solution = state(tf.eye(size, size + 1, [groups], tf.float64) / np.sqrt(regularization))
        self._errors = state(tf.zeros([groups]))  # The sum of squares that each regression minimised.
        self._patience = state(_SOLVE_EVERY, tf.int64)  # Rank-one updates left until it is solved again.

    def named_state(self) -> State:
        evidence = {"counts": self.counts, "means": self._means, "scatter": self._scatter, "overall": self.overall}
        solved = {"solution": self._solution, "errors": self._errors, "units": self._units, "products": self._products}
        return evidence | solved | {"patience": self._patience, "fills": self._fills}

    def belief(self, features: tf.Tensor) -> Belief:
        """For features `[B, 1, D]` with a group for each arm, or `[B, K, D]` with one group for all."""
        centres, counts = self._centres(), tf.maximum(self.counts, _FEWEST_ROWS)
        offsets = (features - centres[:, :-1]) / self._units  # [B, K, D]
        if self._solution.shape[0] == 1:
            products = tf.tensordot(offsets, self._solution[0], 1)
        else:
            products = tf.einsum("bki,kij->bkj", offsets, self._solution)
        leverage = 1 / counts + tf.reduce_sum(tf.square(products[..., :-1]), -1)
        return Belief(centres[:, -1] + products[..., -1], tf.sqrt(self.noise() * leverage))

    def expected(self, features: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
        """The prediction `[B]` for features `[B, D]`, each in its own group."""
        centres, weights = tf.gather(self._centres(), groups), tf.gather(self._solution[..., -1], groups)
        return centres[:, -1] + tf.reduce_sum((features - centres[:, :-1]) / self._units * weights, -1)

    def note_widening(self, old: np.ndarray) -> None:
        """After it has taken over a narrower one's features, at the places `old`: the others were 0 in every row."""
        new = ~np.isin(np.arange(self.size + 1), [*old, self.size])
        self.overall.count.assign(tf.where(new, self.overall.count[0], self.overall.count))
        self.overall.variance.assign(tf.where(new & (self.overall.count > 0), np.float64(0), self.overall.variance))
        self._patience.assign(0)

    def spread(self) -> tf.Tensor:
        """The variance of all rewards."""
        return _variances(self.overall.mean, self.overall.variance)[-1]

    def scales(self) -> tf.Tensor:
        """The mean square `[groups]` of all rewards' distance from each group's mean.

        Unlike `spread`, it doesn't vanish while an arm that always pays the same is taken over and over.
        So one early loss doesn't shut another arm out.
        """
        return self.spread() + tf.square(self._centres()[:, -1] - self.overall.mean[-1])

    def noise(self) -> tf.Tensor:
        """The variance `[groups]` of a reward around its prediction. With few rows it is the group's scale.

        It is never below that of all groups pooled, or an arm that hasn't been clicked yet would seem free of noise.
        """
        rows = tf.maximum(self.counts - 1, 0)
        pooled = (_PRIOR_ROWS * self.spread() + tf.reduce_sum(self._errors)) / (_PRIOR_ROWS + tf.reduce_sum(rows))
        return tf.maximum((_PRIOR_ROWS * self.scales() + self._errors) / (_PRIOR_ROWS + rows), pooled)

    def add(
        self,
        features: tf.Tensor,
        groups: tf.Tensor,
        rewards: tf.Tensor,
        count: tf.Tensor,
        looks: tf.Tensor | None = None,
    ) -> None:
        """Takes in the first `count` rows of features `[B, D]`. `looks` is as for `Model.add`."""
        rewards = rewards if looks is None else rewards / looks
        rows, real = tf.concat([features, rewards[:, None]], 1), counted(count, rewards)
        if looks is not None:
            self.merge(features, groups, rewards, tf.where(real, looks, 0))
        elif rows.shape[0] == 1:
            self._add_row(rows[0], groups[0], real[0])
        elif rows.shape[0] <= ROW_BY_ROW:
            repeat(count, lambda i: self._add_row(tf.gather(rows, i), tf.gather(groups, i), tf.constant(True)))
        else:
            self.merge(features, groups, rewards, tf.cast(real, tf.float64))
        self.overall.update(rows, real)

    def merge(self, features: tf.Tensor, groups: tf.Tensor, rewards: tf.Tensor, weights: tf.Tensor) -> None:
        """Adds weighted rows to the evidence."""
        rows = tf.where(weights[:, None] > 0, tf.concat([features, rewards[:, None]], 1), 0)  # Padding may be NaN.
        members = tf.one_hot(groups, self.counts.shape[0], dtype=tf.float64) * weights[:, None]  # [B, groups]
        added = tf.reduce_sum(members, 0)
        means = tf.math.divide_no_nan(tf.matmul(members, rows, transpose_a=True), added[:, None])
        centred = rows - tf.gather(means, groups)
        scatter = tf.tensordot(members[:, :, None] * centred[:, None, :], centred, [[0], [0]])
        self._combine(added, means, scatter)

    def evidence(self) -> list[tf.Variable]:
        return [self.counts, self._means, self._scatter, self.overall.count, self.overall.mean, self.overall.variance]

    def absorb(self, *evidence: tf.Tensor) -> None:
        self._combine(*evidence[:3])
        self.overall.merge(*evidence[3:])

    def forget(self, factor: tf.Tensor) -> None:
        """Shrinks the evidence, and the weight of past rewards in their spread.

        The features' units stay. Were they to shrink too, the penalty would never outweigh old evidence.
        """
        self.overall.count.assign(tf.concat([self.overall.count[:-1], factor * self.overall.count[-1:]], 0))
        self.shrink(factor)

    def shrink(self, factor: tf.Tensor) -> None:
        """Shrinks the evidence alone. The penalty stays, so no rank-one update could follow this."""
        self.counts.assign(factor * self.counts)
        self._scatter.assign(factor * self._scatter)
        self._patience.assign(0)

    def stale(self) -> tf.Tensor:
        """Whether `solve` must come before the next `belief`."""
        ratios = _variances(*self._moments()) / tf.square(self._units)
        moved = self._scaled & ((ratios < _LOWEST) | (ratios >= 4 * _LOWEST))
        if self._products is not None:
            moved |= self._products.origins != self._wanted_origins(self._units)
        if self._fills is not None:
            moved |= self._fills.values != self._fills.wanted(self._moments()[0] / self._units)
        return (self._patience <= 0) | tf.reduce_any(moved)

    def solve(self) -> None:
        units = self._wanted_units()
        gram = self._scatter[:, :-1, :-1] / _outer(units, units)
        targets = self._scatter[:, :-1, -1] / units
        # The floor keeps collinear features positive definite where the penalty would be lost in rounding.
        penalty = tf.linalg.diag(tf.maximum(1e-11 * tf.linalg.diag_part(gram), self._numbers.regularization))
        if (basis := self._new_basis(units)) is None:
            roots = _inverse_roots(gram + penalty)
        else:
            roots = basis @ _inverse_roots(tf.matmul(basis, gram @ basis, transpose_a=True) + penalty)
        whitened = _times(targets, roots)
        self._units.assign(units)
        self._solution.assign(tf.concat([roots, tf.matmul(roots, whitened[..., None])], -1))
        self._errors.assign(tf.maximum(self._scatter[:, -1, -1] - tf.reduce_sum(tf.square(whitened), -1), 0))
        self._patience.assign(_SOLVE_EVERY)

    def _new_basis(self, units: tf.Tensor) -> tf.Tensor | None:
        """`[1, D, D]`, from the features of the evidence to those that are penalised, if they differ."""
        basis = None
        if self._fills is not None:
            self._fills.values.assign(self._fills.wanted(self._moments()[0] / units))
            basis = self._fills.basis()
        if self._products is not None:
            self._products.origins.assign(self._wanted_origins(units))
            centring = self._products.basis()
            basis = centring if basis is None else self._products.extended(basis) @ centring
        return None if basis is None else basis[None]

    def _moments(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Each feature's mean and variance, where it wasn't missing."""
        moments = self.overall.mean[:-1], self.overall.variance[:-1]
        return moments if self._fills is None else self._fills.present(*moments)

    def _combine(self, added: tf.Tensor, means: tf.Tensor, scatter: tf.Tensor) -> None:
        """The pairwise formula of Chan, Golub and LeVeque."""
        shift, before = means - self._means, self.counts.read_value()
        share = tf.math.divide_no_nan(added, before + added)
        self._scatter.assign_add(scatter + (before * share)[:, None, None] * _outer(shift, shift))
        self._means.assign_add(share[:, None] * shift)
        self.counts.assign_add(added)
        self._patience.assign(0)

    def _add_row(self, row: tf.Tensor, group: tf.Tensor, real: tf.Tensor) -> None:
        """Welford's update of the evidence, and Potter's of the solution."""

        def add(variable: tf.Variable, value: tf.Tensor) -> None:
            if variable.shape.rank > 2:
                variable.scatter_nd_add(group[None, None], value[None])
            else:  # One op, where a scatter is four.
                own = tf.range(variable.shape[0], dtype=group.dtype) == group
                variable.assign_add(tf.where(own[:, None] if value.shape.rank else own, value, 0))

        count, mean, solution = (tf.gather(variable, group) for variable in (self.counts, self._means, self._solution))
        shift = tf.where(real, row - mean, 0)
        centred = shift * tf.sqrt(count / (count + 1))  # What it adds to the scatter, as a row.
        products = _times(centred[:-1] / self._units, solution)
        whitened, error = products[:-1], centred[-1] - products[-1]
        variance = 1 + tf.reduce_sum(tf.square(whitened))
        gain = tf.linalg.matvec(solution, tf.pad(whitened, [[0, 1]]))
        steps = tf.concat([-whitened / (variance + tf.sqrt(variance)), [error / variance]], 0)
        add(self.counts, tf.cast(real, tf.float64))
        add(self._means, shift / (count + 1))
        add(self._scatter, _outer(centred, centred))
        add(self._solution, _outer(gain, steps))
        add(self._errors, tf.square(error) / variance)
        self._patience.assign_sub(1)

    def _centres(self) -> tf.Tensor:
        """Each group's mean row; that of all rows for a group that has none."""
        return tf.where(self.counts[:, None] > 0, self._means, self.overall.mean)

    def _wanted_units(self) -> tf.Tensor:
        exponents = tf.floor(tf.math.log(_variances(*self._moments()) / _LOWEST) / np.log(4))
        units = tf.where(self._scaled, tf.pow(np.float64(2), exponents), 1)
        return units if self._products is None else self._products.units(units)

    def _wanted_origins(self, units: tf.Tensor) -> tf.Tensor:
        return tf.where(self._scaled, tf.round(self._moments()[0] / units), 0)


def require_room(groups: int, size: int, remedy: str) -> None:
    what = f"A bandit with {groups:,} linear model{'s' * (groups > 1)} of {size:,} features"
    require_device_memory(what, _WORKING_COPIES * 8 * groups * (size + 1) ** 2, remedy)


def _inverse_roots(matrices: tf.Tensor) -> tf.Tensor:
    """For positive definite matrices `[G, D, D]`, the upper triangular R whose R Rᵀ is the inverse of each."""
    groups, size, _ = matrices.shape
    identity = tf.eye(size, batch_shape=[groups], dtype=tf.float64)
    if size > _UNBLOCKED:
        return tf.linalg.matrix_transpose(tf.linalg.triangular_solve(tf.linalg.cholesky(matrices), identity))

    # Cholesky's method on [A | I] gives [Lᵀ | L⁻¹] a row at a time. XLA's own takes a matrix product for each row.
    given = tf.concat([matrices, identity], 2)

    def next_row(j: tf.Tensor, done: tf.Tensor) -> list[tf.Tensor]:
        row = tf.gather(given, j, axis=1) - _times(tf.gather(done, j, axis=2), done)
        row *= tf.math.rsqrt(tf.gather(row, j, axis=1))[:, None]
        cells = tf.stack([tf.range(groups), tf.fill([groups], j)], 1)
        return [j + 1, tf.tensor_scatter_nd_update(done, cells, row)]

    _, done = tf.while_loop(lambda j, _: j < size, next_row, [0, tf.zeros_like(given)])
    return tf.linalg.matrix_transpose(done[:, :, size:])


def _times(rows: tf.Tensor, matrices: tf.Tensor) -> tf.Tensor:
    return tf.matmul(rows[..., None, :], matrices)[..., 0, :]


def _variances(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """A column that hasn't varied, beyond rounding, has no scale yet, so its size or 1 stands in."""
    square = tf.square(mean)
    return tf.where(variance > 1e-24 * square + _TINY, variance, tf.where(square > _TINY, square, 1))


def _outer(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return left[..., :, None] * right[..., None, :]
