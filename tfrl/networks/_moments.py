"""Running statistics, for normalisers."""

import tensorflow as tf

CLIP = 10.0  # A normalised value is kept within this.


class Moments(tf.Module):
    """A running mean and variance, in float64 so that they still move after millions of rows.

    With `own_counts` each entry has a count, so that lowering one makes only that entry forget.
    """

    def __init__(self, shape: tf.TensorShape, *, own_counts: bool = False) -> None:
        super().__init__()
        self.count = tf.Variable(tf.zeros(shape if own_counts else (), tf.float64), trainable=False)
        self.mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    def update(self, values: tf.Tensor, counted: tf.Tensor) -> None:
        added = tf.reduce_sum(tf.cast(counted, tf.float64))
        counted = tf.reshape(counted, [-1] + [1] * self.mean.shape.rank)

        def average(rows: tf.Tensor) -> tf.Tensor:
            return tf.math.divide_no_nan(tf.reduce_sum(tf.where(counted, rows, 0), axis=0), added)

        mean = average(values)
        variance, shift = average(tf.square(values - mean)), mean - self.mean
        share = tf.math.divide_no_nan(added, self.count.assign(self.count + added))
        self.variance.assign((1 - share) * (self.variance + share * tf.square(shift)) + share * variance)
        self.mean.assign_add(share * shift)

    def standardize(self, values: tf.Tensor) -> tf.Tensor:
        scores = (tf.cast(values, tf.float64) - self.mean) * tf.math.rsqrt(self.variance + 1e-8)
        return tf.clip_by_value(scores, -CLIP, CLIP)
