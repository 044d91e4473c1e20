"""A hashed table of a fixed size."""

import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.state import View


class Table(tf.Module):
    """Two float32 numbers in each of `size` slots, a power of two. They start at 0."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size, self._pairs = size, tf.Variable(tf.zeros([size, 2]), trainable=False)

    def slots(self, *keys: tf.Tensor) -> tf.Tensor:
        """The slot of the sum of these keys, as an int32. A key is an int64, or a slot."""
        first, *others = (x if x.dtype == tf.int32 else tf.cast(self._lowest(x), tf.int32) for x in keys)
        return self._lowest(sum(others, first)) if others else first

    def read(self, slots: tf.Tensor) -> list[tf.Tensor]:
        return list(tf.unstack(tf.gather(self._pairs, slots), 2, -1))

    def add(self, slots: tf.Tensor, pairs: tf.Tensor) -> None:
        self._pairs.scatter_nd_add(tf.reshape(slots, [-1, 1]), tf.cast(tf.reshape(pairs, [-1, 2]), tf.float32))

    def multiply(self, factor: tf.Tensor) -> None:
        self._pairs.assign(self._pairs * tf.cast(factor, tf.float32))

    def _lowest(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.bitwise.bitwise_and(keys, self._size - 1)

    def view(self) -> View:
        """For a save, which holds only the slots in use: int32 rows of a slot and the bits of its two numbers."""

        def read() -> np.ndarray:
            bits = self._pairs.numpy().view(np.int32)
            used = np.flatnonzero(bits.view(np.int64))
            return np.column_stack([used.astype(np.int32), bits[used]])

        def assign(rows: np.ndarray) -> None:
            bits = np.zeros([self._size, 2], np.int32)
            bits[rows[:, 0]] = rows[:, 1:]
            self._pairs.assign(bits.view(np.float32))

        return View(tf.TensorShape([None, 3]), tf.int32, lambda: tf.constant(read()), assign)
