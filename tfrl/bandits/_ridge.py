"""Ridge regressions that learn a row at a time, and say how sure they are."""

import numpy as np
import tensorflow as tf

from tfrl._memory import require_memory
from tfrl.bandits._model import Belief, counted, repeat, state
from tfrl.networks._moments import Moments

ROW_BY_ROW = 16  # Up to this many rows, rank-one updates are cheaper than solving again.

_SOLVE_EVERY = 4096  # Rank-one updates, before their rounding errors are cleared.
_PRIOR_ROWS = 8.0  # How many rows' worth of evidence it takes to halve the prior's share of the noise.
_FEWEST_ROWS = 1e-4  # So an arm without evidence is 100 times as uncertain as one with a row.
_WORKING_COPIES = 6  # Of the matrices, while they are solved.
PER_GROUP = True


class Ridge(tf.Module):
    """One regression for each group of rows, each with an intercept that isn't penalised.

    The evidence is each group's count, mean and centred scatter of features and reward, in float64.
    The solution is a function of that alone, so it doesn't depend on how rows were ordered or
    batched. It is kept as weights and as a square root of the inverse matrix, whose rank-one update
    can't make a variance negative.

    The penalty is `regularization` times the squared weights, with each feature that `scaled` `[D]`
    marks measured in its standard deviation. That is rounded to a power of two, so that it seldom
    changes, because a change means solving again.
    """

    def __init__(self, groups: int, scaled: np.ndarray, regularization: float) -> None:
        super().__init__()
        size = len(scaled)
        self._scaled, self._regularization = scaled, regularization
        self.overall = Moments(tf.TensorShape([size + 1]))  # Of all rows ever added, with the reward last.
        self.counts = state(tf.zeros([groups]))
        self._means = state(tf.zeros([groups, size + 1]))
        self._scatter = state(tf.zeros([groups, size + 1, size + 1], tf.float64))

        self._units = state(tf.ones([size]))
        self._weights = state(tf.zeros([groups, size]))
        self._roots = state(tf.eye(size, batch_shape=[groups], dtype=tf.float64) / np.sqrt(regularization))
        self._errors = state(tf.zeros([groups]))  # The sum of squares that each regression minimised.
        self._patience = state(_SOLVE_EVERY, tf.int64)  # Rank-one updates left until it is solved again.

    def belief(self, features: tf.Tensor) -> Belief:
        """For features `[B, 1, D]` with a group for each arm, or `[B, K, D]` with one group for all."""
        centres, counts = self._centres(), tf.maximum(self.counts, _FEWEST_ROWS)
        offsets = (features - centres[:, :-1]) / self._units  # [B, K, D]
        if self._roots.shape[0] == 1:
            whitened = tf.tensordot(offsets, self._roots[0], 1)
        elif offsets.shape[0] == 1:  # XLA would make a call for each matrix.
            whitened = tf.reduce_sum(offsets[..., None] * self._roots, -2)
        else:
            whitened = tf.einsum("bki,kij->bkj", offsets, self._roots)
        mean = centres[:, -1] + tf.reduce_sum(offsets * self._weights, -1)
        return Belief(mean, tf.sqrt(self.noise() * (1 / counts + tf.reduce_sum(tf.square(whitened), -1))))

    def spread(self) -> tf.Tensor:
        """The variance of all rewards."""
        return _variances(self.overall)[-1]

    def noise(self) -> tf.Tensor:
        """The variance `[groups]` of a reward around its prediction. With few rows it is that of all rewards."""
        total = self.spread()
        seen = tf.maximum(self.counts - 1, 0)
        if not PER_GROUP:
            pooled = (_PRIOR_ROWS * total + tf.reduce_sum(self._errors)) / (_PRIOR_ROWS + tf.reduce_sum(seen))
            return (_PRIOR_ROWS * total + seen * pooled) / (_PRIOR_ROWS + seen)
        return (_PRIOR_ROWS * total + self._errors) / (_PRIOR_ROWS + seen)

    def add(self, features: tf.Tensor, groups: tf.Tensor, rewards: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Takes in the first `count` rows of features `[B, D]`, and returns each row's error before that."""
        rows, real = tf.concat([features, rewards[:, None]], 1), counted(count, rewards)
        offsets = rows - tf.gather(self._centres(), groups)
        errors = offsets[:, -1] - tf.reduce_sum(offsets[:, :-1] / self._units * tf.gather(self._weights, groups), -1)
        self.overall.update(rows, real)
        if rows.shape[0] > ROW_BY_ROW:
            self.merge(features, groups, rewards, tf.cast(real, tf.float64))
        elif rows.shape[0] > 1:
            repeat(count, lambda i: self._add_row(tf.gather(rows, i), tf.gather(groups, i), tf.constant(True)))
        else:
            self._add_row(rows[0], groups[0], real[0])
        return errors

    def merge(self, features: tf.Tensor, groups: tf.Tensor, rewards: tf.Tensor, weights: tf.Tensor) -> None:
        """Adds weighted rows to the evidence, by the pairwise formula of Chan, Golub and LeVeque."""
        rows = tf.where(weights[:, None] > 0, tf.concat([features, rewards[:, None]], 1), 0)  # Padding may be NaN.
        members = tf.one_hot(groups, self.counts.shape[0], dtype=tf.float64) * weights[:, None]  # [B, groups]
        added = tf.reduce_sum(members, 0)
        means = tf.math.divide_no_nan(tf.matmul(members, rows, transpose_a=True), added[:, None])
        centred = rows - tf.gather(means, groups)
        scatter = tf.tensordot(members[:, :, None] * centred[:, None, :], centred, [[0], [0]])
        shift, before = means - self._means, self.counts.read_value()
        share = tf.math.divide_no_nan(added, before + added)
        self._scatter.assign_add(scatter + (before * share)[:, None, None] * _outer(shift, shift))
        self._means.assign_add(share[:, None] * shift)
        self.counts.assign_add(added)
        self._patience.assign(0)

    def forget(self, factor: tf.Tensor) -> None:
        """Shrinks the evidence. The penalty stays, so no rank-one update could follow this."""
        self.counts.assign(factor * self.counts)
        self._scatter.assign(factor * self._scatter)
        self._patience.assign(0)

    def stale(self) -> tf.Tensor:
        """Whether `solve` must come before the next `belief`."""
        return (self._patience <= 0) | tf.reduce_any(self._wanted_units() != self._units)

    def solve(self) -> None:
        units = self._wanted_units()
        gram = self._scatter[:, :-1, :-1] / _outer(units, units)
        targets = self._scatter[:, :-1, -1] / units
        diagonal = tf.linalg.diag_part(gram)
        # The floor keeps collinear features positive definite where the penalty would be lost in rounding.
        lower = tf.linalg.cholesky(gram + tf.linalg.diag(tf.maximum(1e-11 * diagonal, self._regularization)))
        identity = tf.eye(len(self._scaled), batch_shape=self.counts.shape, dtype=tf.float64)
        roots = tf.linalg.matrix_transpose(tf.linalg.triangular_solve(lower, identity))
        whitened = tf.reduce_sum(targets[:, :, None] * roots, 1)
        self._units.assign(units)
        self._roots.assign(roots)
        self._weights.assign(tf.reduce_sum(roots * whitened[:, None, :], -1))
        self._errors.assign(tf.maximum(self._scatter[:, -1, -1] - tf.reduce_sum(tf.square(whitened), -1), 0))
        self._patience.assign(_SOLVE_EVERY)

    def _add_row(self, row: tf.Tensor, group: tf.Tensor, real: tf.Tensor) -> None:
        """Welford's update of the evidence, and Potter's of the solution."""

        def read(variable: tf.Variable) -> tf.Tensor:
            return tf.gather(variable, group)

        def write(variable: tf.Variable, value: tf.Tensor) -> None:
            variable.scatter_nd_update(group[None, None], value[None])

        count, mean, root, weights = map(read, (self.counts, self._means, self._roots, self._weights))
        shift, added = tf.where(real, row - mean, 0), tf.cast(real, tf.float64)
        centred = shift * tf.sqrt(count / (count + 1))  # What it adds to the scatter, as a row.
        offset = centred[:-1] / self._units
        error = centred[-1] - tf.reduce_sum(offset * weights)
        whitened = tf.reduce_sum(offset[:, None] * root, 0)
        surprise, gain = 1 + tf.reduce_sum(tf.square(whitened)), tf.reduce_sum(root * whitened, 1)
        write(self.counts, count + added)
        write(self._means, mean + shift / (count + 1))
        write(self._scatter, read(self._scatter) + _outer(centred, centred))
        write(self._roots, root - _outer(gain, whitened) / (surprise + tf.sqrt(surprise)))
        write(self._weights, weights + gain * (error / surprise))
        write(self._errors, read(self._errors) + tf.square(error) / surprise)
        self._patience.assign_sub(1)

    def _centres(self) -> tf.Tensor:
        """Each group's mean row; that of all rows for a group that has none."""
        return tf.where(self.counts[:, None] > 0, self._means, self.overall.mean)

    def _wanted_units(self) -> tf.Tensor:
        # Small whole numbers often have a variance of exactly 2 or 1/2, where rounding would decide. Hence 0.501.
        exponents = tf.floor(tf.math.log(_variances(self.overall)[:-1]) / np.log(4) + 0.501)
        return tf.where(self._scaled, tf.pow(np.float64(2), exponents), 1)


def require_room(groups: int, size: int, remedy: str) -> None:
    what = f"A bandit with {groups:,} linear model{'s' * (groups > 1)} of {size:,} features"
    require_memory(what, _WORKING_COPIES * 8 * groups * (size + 1) ** 2, remedy)


def _variances(moments: Moments) -> tf.Tensor:
    """A column that hasn't varied, beyond rounding, has no scale yet, so its size or 1 stands in."""
    square = tf.square(moments.mean)
    return tf.where(moments.variance > 1e-24 * square, moments.variance, tf.where(square > 0, square, 1))


def _outer(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return left[..., :, None] * right[..., None, :]
