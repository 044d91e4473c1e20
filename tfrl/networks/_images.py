"""The encoder that images get unless another is given."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.networks._dense import fan_in_uniform

_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # Filters, kernel size and stride (Mnih et al., 2015).
_NATURE_SIDE = 36  # The least that those layers fit.
_MOST_CELLS = 144  # In the last layer's output, whose size decides that of the first dense layer.


class ImageEncoder(keras.Layer):
    """Takes a nest to its leaves, with convolutions on each that is an image.

    Args:
        shapes: For each leaf, in the order of `tf.nest.flatten`, its shape if it is an image, or else None.
    """

    def __init__(self, shapes: list[tuple[int, ...] | None]) -> None:
        super().__init__(name="images")
        self.stacks = [keras.layers.Identity() if shape is None else _convolutions(shape) for shape in shapes]
        self.built = True

    def call(self, observations: Any, training: bool = False) -> list[tf.Tensor]:
        return [stack(leaf) for stack, leaf in zip(self.stacks, tf.nest.flatten(observations), strict=True)]


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Two equal neighbours are the height and the width. Otherwise the channels are at the shorter end."""
    first, middle, last = shape
    return first != middle and (middle == last or first < last)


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
