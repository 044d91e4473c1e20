"""Changes of basis, which let a ridge regression penalise other features than those that its evidence sums."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrl.bandits._model import state
from tfrl.internal.runtime.state import State

_STEPS = 32  # A mean that stands in for a blank is rounded to a unit over this, so that it seldom changes.


class Fills(tf.Module):
    """For numbers that are 0 where they are missing, each with an indicator: penalised as if they had their mean there.

    The mean moves, and the evidence can't be gathered again. But x + mean * indicator is only a change of basis.

    Args:
        pairs: Gives `[F, F]` for the first F features, with 1 where the row's says that the column's is missing.
    """

    def __init__(self, pairs: Callable[[], tf.Tensor], size: int) -> None:
        super().__init__()
        self._pairs = pairs
        self.values = state(tf.zeros([size]))  # In their units.

    def named_state(self) -> State:
        return {"values": self.values}

    def present(self, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """From the moments `[D]` of all rows, those of the values that weren't missing."""
        pairs = self._pairs()
        missing = self._padded(tf.linalg.matvec(pairs, mean[: pairs.shape[0]], transpose_a=True))
        mean = tf.math.divide_no_nan(mean, 1 - missing)
        of_zeros = missing * tf.square(mean)
        variance = tf.math.divide_no_nan(variance, 1 - missing) - of_zeros
        return mean, tf.where(variance > 1e-11 * of_zeros, variance, 0)  # Any less is the difference's rounding.

    def wanted(self, means: tf.Tensor) -> tf.Tensor:
        return self._padded(tf.reduce_sum(self._pairs(), 0)) * tf.round(_STEPS * means) / _STEPS

    def basis(self) -> tf.Tensor:
        """The matrix `[F, F]` that takes a row, in its units, to the row with its blanks filled."""
        pairs = self._pairs()
        return tf.eye(pairs.shape[0], dtype=tf.float64) + pairs * self.values[: pairs.shape[0]]

    def _padded(self, values: tf.Tensor) -> tf.Tensor:
        return tf.pad(values, [[0, self.values.shape[0] - values.shape[0]]])


class Products(tf.Module):
    """For features that are `left` factors, `right` factors, and then the product of each left with each right.

    A factor far from zero, such as a year, makes its products nearly collinear with the other factors, and a
    penalty would then hide what they add. Centring the factors is only a change of basis, since
    (u - a)(v - b) = uv - bu - av + ab, so it is done when solving, and the evidence stays as it came.
    """

    def __init__(self, left: int, right: int) -> None:
        super().__init__()
        self._factors, self._size = left + right, left + right + left * right
        self._lefts, self._rights = np.repeat(np.arange(left), right), left + np.tile(np.arange(right), left)
        self.origins = state(tf.zeros([self._size]))  # Where each factor is centred, in its unit.

    def named_state(self) -> State:
        return {"origins": self.origins}

    def units(self, units: tf.Tensor) -> tf.Tensor:
        """`units` `[D]`, with each product measured in the product of its factors' units."""
        return tf.concat([units[: self._factors], tf.gather(units, self._lefts) * tf.gather(units, self._rights)], 0)

    def extended(self, basis: tf.Tensor) -> tf.Tensor:
        """From a change of basis within the left and within the right factors, `[F, F]`, that of all features."""
        left, right = (tf.gather(tf.gather(basis, side), side, axis=1) for side in (self._lefts, self._rights))
        return tf.pad(basis, [[0, len(self._lefts)]] * 2) + tf.pad(left * right, [[self._factors, 0]] * 2)

    def basis(self) -> tf.Tensor:
        """The matrix `[D, D]` that takes a row, in its units, to the row with centred products, up to a constant."""

        def term(factors: np.ndarray, others: np.ndarray) -> tf.Tensor:
            return tf.one_hot(factors, self._size, axis=0, dtype=tf.float64) * tf.gather(self.origins, others)

        terms = term(self._lefts, self._rights) + term(self._rights, self._lefts)
        return tf.eye(self._size, dtype=tf.float64) - tf.pad(terms, [[0, 0], [self._factors, 0]])
