"""The layers that a `Network` is made of: dense ones, and convolutions for images."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import keras
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Nest
from tfrl.networks._renormalization import BatchRenormalization
from tfrl.specs.types import has_channels_first

Activation: TypeAlias = str | Callable[[tf.Tensor], tf.Tensor]
Normalization: TypeAlias = Literal["layer", "batch", "renorm"]


def fan_in_uniform(inputs: int) -> keras.Initializer:
    """Uniform within 1 / sqrt(inputs), for a hidden layer's kernel and its bias.

    With Keras's zero biases every ReLU starts by bending at the origin. DQN and PPO learnt less steadily from there.
    """
    limit = max(inputs, 1) ** -0.5
    return keras.initializers.RandomUniform(-limit, limit)


class Hidden(keras.layers.Dense):
    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel_initializer, self.bias_initializer = (fan_in_uniform(input_shape[-1]) for _ in range(2))
        super().build(input_shape)


class Parallel(keras.Layer):
    """K heads' dense layers as one product: from a shared `[B, d]`, or `[K, B, d]`, to `[K, B, n]`."""

    def __init__(self, heads: int, units: int, activation: Activation | None, **options: Any) -> None:
        super().__init__(**options)
        self.heads, self.units, self.activation = heads, units, keras.activations.get(activation)

    def build(self, input_shape: tuple[int, ...]) -> None:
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


class Statistics(keras.Layer):
    """Puts a preprocessor's variables among a network's weights, so that `get_weights` and `set_weights` carry them."""

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        super().__init__(name="statistics", trainable=False)
        self.held = list(variables)
        self.built = True


_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # Filters, kernel size and stride (Mnih et al., 2015).
_NATURE_SIDE = 36  # The smallest side that those layers fit.
_MOST_CELLS = 144  # In the last layer's output, whose size decides that of the first dense layer.


def hidden_blocks(
    sizes: Sequence[int], activation: Activation, heads: int | None, normalization: str | None, dropout: float
) -> list[keras.Layer]:
    """For each size a dense layer, any normalisation, the activation, and any dropout.

    "renorm" instead comes first, and after each of those blocks.
    """
    if normalization not in (None, *get_args(Normalization)):
        raise ValueError(f"normalization must be 'layer', 'batch', 'renorm' or None, but is {normalization!r}.")
    if checks.fraction("dropout", dropout) == 1:
        raise ValueError("dropout must be below 1, or every output would be dropped.")
    if normalization and heads:
        raise ValueError("normalization would tie the heads together, so it can't be given with heads.")
    inside = normalization in ("layer", "batch")
    layers = [BatchRenormalization(name="normalization")] if normalization == "renorm" else []
    for i, size in enumerate(sizes):
        own, name = None if inside else activation, f"hidden_{i}"
        layers.append(Hidden(size, own, name=name) if heads is None else Parallel(heads, size, own, name=name))
        if inside:
            kind = keras.layers.LayerNormalization if normalization == "layer" else keras.layers.BatchNormalization
            layers += [kind(name=f"normalization_{i}"), keras.layers.Activation(activation, name=f"activation_{i}")]
        if dropout:
            layers.append(keras.layers.Dropout(dropout, name=f"dropout_{i}"))
        if normalization == "renorm":
            layers.append(BatchRenormalization(name=f"normalization_{i}"))
    return layers


class ImageEncoder(keras.Layer):
    """Takes a nest to its leaves, with convolutions on each that is an image.

    Args:
        shapes: For each leaf, in the order of `tf.nest.flatten`, its shape if it is an image, or else None.
    """

    def __init__(self, shapes: list[tuple[int, ...] | None]) -> None:
        super().__init__(name="images")
        self.stacks = [keras.layers.Identity() if shape is None else _convolutions(shape) for shape in shapes]
        self.built = True

    def call(self, observations: Nest, training: bool = False) -> list[tf.Tensor]:
        return [stack(leaf) for stack, leaf in zip(self.stacks, tf.nest.flatten(observations), strict=True)]


def _convolutions(shape: tuple[int, ...]) -> keras.Sequential:
    stack = keras.Sequential([keras.Input(shape)])
    if has_channels_first(shape):
        stack.add(keras.layers.Permute((2, 3, 1)))

    def output() -> Any:
        return stack.layers[-1].output.shape[1:] if stack.layers else shape

    def add(filters: int, size: int, stride: int, padding: str) -> None:
        kernel, bias = (fan_in_uniform(size * size * output()[-1]) for _ in range(2))
        options = {"kernel_initializer": kernel, "bias_initializer": bias, "data_format": "channels_last"}
        stack.add(keras.layers.Conv2D(filters, size, stride, padding, activation="relu", **options))

    if min(output()[:2]) >= _NATURE_SIDE:
        for layer in _NATURE:
            add(*layer, "valid")
    else:
        add(16, 3, 1, "same")
    while output()[0] * output()[1] > _MOST_CELLS:
        add(min(2 * output()[-1], 64), 3, 2, "same")
    return stack
