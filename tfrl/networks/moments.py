"""Running statistics, for normalisers."""

import contextlib
import threading
import types
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import unmirrored
from tfrl.internal.runtime.workers import current_workers

CLIP = 10.0  # A normalised value is kept within this.
_steady = threading.local()


class Moments(tf.Module):
    """A running mean and variance, in float64 so that they still move after millions of rows.

    With `own_counts` each entry has its own count, so that one entry's history can be down-weighted alone.
    With `blanks` it has too, and a NaN isn't counted.
    Among several workers, an update takes effect at the next `share`.
    """

    def __init__(self, shape: tf.TensorShape, *, own_counts: bool = False, blanks: bool = False) -> None:
        super().__init__()
        self.blanks = blanks
        starts = np.zeros(shape if own_counts or blanks else ()), np.zeros(shape), np.ones(shape)
        # As Keras's variables, for a network to list among its weights. A checkpoint needs only the ones inside.
        self.keras = types.SimpleNamespace(
            variables=[keras.Variable(x, dtype="float64", trainable=False, autocast=False) for x in starts]
        )
        self.count, self.mean, self.variance = (variable.value for variable in self.keras.variables)
        self.workers, self._unshared = current_workers(), None
        if self.workers.count > 1:
            with unmirrored():  # Hidden from checkpoints, so that one from a cluster fits a single device.
                self._unshared = types.SimpleNamespace(moments=Moments(shape, blanks=blanks))

    def named_state(self) -> State:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def update(self, values: tf.Tensor, counted: tf.Tensor) -> None:
        added = tf.reduce_sum(tf.cast(counted, tf.float64))
        counted = tf.reshape(counted, [-1] + [1] * self.mean.shape.rank)
        if self.blanks:
            counted &= ~tf.math.is_nan(values)
            added = tf.reduce_sum(tf.cast(counted, tf.float64), 0)

        def average(rows: tf.Tensor) -> tf.Tensor:
            return tf.math.divide_no_nan(tf.reduce_sum(tf.where(counted, rows, 0), axis=0), added)

        mean = average(values)
        (self._unshared.moments if self._unshared else self).merge(added, mean, average(tf.square(values - mean)))

    def merge(self, added: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> None:
        """Merges in the mean and variance of `added` more rows."""
        shift, count = mean - self.mean, self.count + added
        share = tf.math.divide_no_nan(added, count)
        self.count.assign(count)
        self.variance.assign((1 - share) * (self.variance + share * tf.square(shift)) + share * variance)
        self.mean.assign_add(share * shift)

    def share(self) -> None:
        """Merges every worker's updates since the last call."""
        if self._unshared:
            own = self._unshared.moments
            for part in tf.unstack(self.workers.stack(tf.stack([own.count + 0 * own.mean, own.mean, own.variance]))):
                self.merge(part[0] if self.blanks else tf.reduce_max(part[0]), part[1], part[2])
            own.count.assign(tf.zeros_like(own.count))

    def standardize(self, values: tf.Tensor) -> tf.Tensor:
        scales, key = getattr(_steady, "scales", {}), (id(self), tf.compat.v1.get_default_graph())
        if key not in scales:
            # The floor follows the mean, so that it suits any unit. A spread below it is the rounding of that mean.
            scales[key] = tf.math.rsqrt(tf.maximum(self.variance, tf.square(1e-12 * self.mean) + 1e-60))
        return tf.clip_by_value((tf.cast(values, tf.float64) - self.mean) * scales[key], -CLIP, CLIP)


@contextlib.contextmanager
def steady_moments() -> Iterator[None]:
    """A context in which no `Moments` move, so that each one's scale is traced once.

    XLA would hoist each copy out of a loop by itself, and then miss that two forward passes are the same.
    """
    _steady.scales = {}
    try:
        yield
    finally:
        vars(_steady).pop("scales", None)
