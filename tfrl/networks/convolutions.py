"""Convolutions whose gradients XLA can take quickly on a CPU.

Inside a loop, XLA's CPU backend has only a naive kernel for a convolution's gradient, which takes 17 times as
long as the same sums written as a matrix product. Every round of learning is such a loop.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.programs import under_xla
from tfrl.networks.weights import intercepted, layers_in


@contextlib.contextmanager
def quick_convolutions(layers: Iterable[keras.Layer]) -> Iterator[None]:
    """While XLA traces these layers for a CPU, their plain `Conv2D`s are matrix products."""
    parts = layers_in(*layers) if under_xla() else []
    with intercepted(filter(_is_plain, parts), _convolve, "convolution_op"):
        yield


def _is_plain(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.built
        and (layer.groups, tuple(layer.dilation_rate)) == (1, (1, 1))
        and "CPU" in layer.variables[0].value.device
    )


def _convolve(layer: keras.layers.Conv2D, images: tf.Tensor, kernel: Any) -> tf.Tensor:
    first = layer.data_format == "channels_first"
    images = tf.transpose(images, [0, 2, 3, 1]) if first else images
    result = as_product(images, tf.cast(kernel, images.dtype), layer.strides, layer.padding)
    return tf.transpose(result, [0, 3, 1, 2]) if first else result


def as_product(images: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int], padding: str) -> tf.Tensor:
    """`tf.nn.conv2d` of `[B, H, W, C]` with a kernel `[h, w, C, F]`."""
    counts, reaches = [], []
    for axis, stride in enumerate(strides):
        side, size = images.shape[1 + axis], kernel.shape[axis]
        count = -(-side // stride) if padding == "same" else (side - size) // stride + 1
        before = max((count - 1) * stride + size - side, 0) // 2
        reach = -(-size // stride)
        images = _fitted(images, 1 + axis, before, (count + reach - 1) * stride)
        kernel = _fitted(kernel, axis, 0, reach * stride)
        counts.append(count)
        reaches.append(reach)

    # With each block of one stride as a pixel, the stride is 1.
    (down, across), (height, width), (rows, columns) = strides, counts, reaches
    *_, channels, filters = kernel.shape
    tall, wide, depth = height + rows - 1, width + columns - 1, down * across * channels
    pixels = tf.transpose(tf.reshape(images, [-1, tall, down, wide, across * channels]), [0, 1, 3, 2, 4])
    kernel = tf.reshape(kernel, [rows, down, columns, across * channels, filters])
    windows = [np.s_[:, i : i + height, j : j + width] for i in range(rows) for j in range(columns)]
    # Either the inputs or the outputs are repeated for each of the kernel's places, so take the narrower.
    if depth < filters:
        pixels = tf.reshape(pixels, [-1, tall, wide, depth])
        patches = tf.reshape(tf.concat([pixels[window] for window in windows], 3), [-1, len(windows) * depth])
        result = patches @ tf.reshape(tf.transpose(kernel, [0, 2, 1, 3, 4]), [-1, filters])
        return tf.reshape(result, [-1, height, width, filters])
    terms = tf.reshape(pixels, [-1, depth]) @ tf.reshape(tf.transpose(kernel, [1, 3, 0, 2, 4]), [depth, -1])
    terms = tf.split(tf.reshape(terms, [-1, tall, wide, len(windows) * filters]), len(windows), axis=3)
    return tf.add_n([term[window] for term, window in zip(terms, windows, strict=True)])


def _fitted(x: tf.Tensor, axis: int, before: int, length: int) -> tf.Tensor:
    """`x` after that many zeros, and then cut, or padded with zeros, to a length."""
    after = max(length - before - x.shape[axis], 0)
    if before or after:
        x = tf.pad(x, [[before, after] if i == axis else [0, 0] for i in range(4)])
    return x if x.shape[axis] == length else x[(slice(None),) * axis + (slice(length),)]
