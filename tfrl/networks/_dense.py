"""The dense layers of a network."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


def fan_in_uniform(inputs: int) -> keras.Initializer:
    """Uniform within 1 / sqrt(inputs), for a hidden layer's kernel and its bias.

    With Keras's zero biases every ReLU starts by bending at the origin. DQN and PPO learnt less steadily from there.
    """
    limit = max(inputs, 1) ** -0.5
    return keras.initializers.RandomUniform(-limit, limit)


class Hidden(keras.layers.Dense):
    def build(self, input_shape: Any) -> None:
        self.kernel_initializer, self.bias_initializer = (fan_in_uniform(input_shape[-1]) for _ in range(2))
        super().build(input_shape)


class Parallel(keras.Layer):
    """K heads' dense layers as one product: from a shared `[B, d]`, or `[K, B, d]`, to `[K, B, n]`."""

    def __init__(self, heads: int, units: int, activation: str | Callable[..., Any] | None, **options: Any) -> None:
        super().__init__(**options)
        self.heads, self.units, self.activation = heads, units, keras.activations.get(activation)

    def build(self, input_shape: Any) -> None:
        inputs = input_shape[-1]
        first = len(input_shape) == 2
        shape = (inputs, self.heads * self.units) if first else (self.heads, inputs, self.units)
        self.kernel = self.add_weight(
            shape=shape, initializer=keras.initializers.TruncatedNormal(0, max(inputs, 1) ** -0.5), name="kernel"
        )
        # Without the first biases, all heads would agree at an input of 0. Later ones would drown out a sparse input.
        bias = fan_in_uniform(inputs) if first else "zeros"
        self.bias = self.add_weight(shape=(self.heads, 1, self.units), initializer=bias, name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        y = tf.matmul(x, self.kernel)
        if x.shape.rank == 2:
            y = tf.transpose(tf.reshape(y, [-1, self.heads, self.units]), [1, 0, 2])
        return self.activation(y + self.bias)
