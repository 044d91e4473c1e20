"""Batch renormalisation (Ioffe, 2017, arXiv:1702.03275), with CrossQ's constants."""

import keras
import tensorflow as tf

_MOMENTUM, _EPSILON = 0.99, 1e-3
_MOST_RATIO, _MOST_SHIFT = 3.0, 5.0
_WARM_UP = 100_000  # Batches.


class BatchRenormalization(keras.Layer):
    """Batch normalisation of `[B, width]`, whose outputs in training are corrected towards those outside it.

    The correction starts after a warm-up, and takes no part in the gradient.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        width = input_shape[-1:]
        self.gamma = self.add_weight(width, "ones", name="gamma")
        self.beta = self.add_weight(width, "zeros", name="beta")
        self.moving_mean = self.add_weight(width, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(width, "ones", trainable=False, name="moving_variance")
        self.batches = self.add_weight((), "zeros", trainable=False, name="batches")

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        usual = tf.math.rsqrt(self.moving_variance + _EPSILON)
        if not (training and self.trainable):
            return (x - self.moving_mean) * (usual * self.gamma) + self.beta
        centred = x - (mean := tf.reduce_mean(x, 0))
        variance = tf.reduce_mean(tf.square(centred), 0)
        own, corrects = tf.math.rsqrt(variance + _EPSILON), self.batches >= _WARM_UP
        ratio = tf.where(corrects, tf.clip_by_value(tf.stop_gradient(usual / own), 1 / _MOST_RATIO, _MOST_RATIO), 1)
        shift = tf.clip_by_value(tf.stop_gradient((mean - self.moving_mean) * usual), -_MOST_SHIFT, _MOST_SHIFT)
        self.moving_mean.assign_add((1 - _MOMENTUM) * (mean - self.moving_mean))
        self.moving_variance.assign_add((1 - _MOMENTUM) * (variance - self.moving_variance))
        self.batches.assign_add(1)
        return centred * (own * ratio * self.gamma) + (tf.where(corrects, shift, 0) * self.gamma + self.beta)

    def as_batch_normalization(self) -> keras.Layer:
        """Keras's own layer, with the same outputs outside training."""
        plain = keras.layers.BatchNormalization(momentum=_MOMENTUM, epsilon=_EPSILON)
        plain.build((None, *self.gamma.shape))
        plain.set_weights([x.numpy() for x in (self.gamma, self.beta, self.moving_mean, self.moving_variance)])
        return plain
