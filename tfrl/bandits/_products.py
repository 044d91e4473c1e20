"""Products of features, penalised as if their factors were centred."""

import numpy as np
import tensorflow as tf

from tfrl.bandits._model import state
from tfrl.internal.runtime.state import State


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

    def basis(self) -> tf.Tensor:
        """The matrix `[D, D]` that takes a row, in its units, to the row with centred products, up to a constant."""

        def term(factors: np.ndarray, others: np.ndarray) -> tf.Tensor:
            return tf.one_hot(factors, self._size, axis=0, dtype=tf.float64) * tf.gather(self.origins, others)

        terms = term(self._lefts, self._rights) + term(self._rights, self._lefts)
        return tf.eye(self._size, dtype=tf.float64) - tf.pad(terms, [[0, 0], [self._factors, 0]])
