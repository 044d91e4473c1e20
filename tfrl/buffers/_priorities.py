"""Priorities in a tree of sums, so that neither drawing an item nor changing one scans the rest."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

_BRANCHES = 16  # Each level costs a few ops, which cost more than their math, so the tree is wide and shallow.


class Priorities(tf.Module):
    """A mass for each of `size` slots, at first 0. Its methods build graph ops.

    A parent is always computed again from its children, so rounding errors never add up.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._spare = size  # This slot takes the writes that must be dropped, and stays 0.
        nodes = [size // _BRANCHES + 1]
        while nodes[-1] > 1:
            nodes.append(-(-nodes[-1] // _BRANCHES))
        self._masses = _zeros([nodes[0], _BRANCHES], tf.float32)
        # From the bottom up, for each node: the sum of the masses under each of its children, and the largest.
        self._levels = [_zeros([count, _BRANCHES, 2], tf.float64) for count in nodes[1:]]

    def highest(self) -> tf.Tensor:
        return tf.cast(tf.reduce_max(self._levels[-1][..., 1] if self._levels else self._masses), tf.float32)

    def get(self, slots: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(self._masses, _place(slots))

    def set(self, slots: tf.Tensor, masses: tf.Tensor, where: tf.Tensor) -> None:
        """Sets the masses `[N]` of some slots `[N]`. A slot that comes twice gets the larger."""
        slots, masses = tf.where(where, slots, self._spare), tf.where(where, masses, 0)
        place = _place(slots)
        cleared = tf.tensor_scatter_nd_update(self._masses, place, tf.zeros_like(masses))
        self._masses.assign(tf.tensor_scatter_nd_max(cleared, place, masses))
        nodes = slots // _BRANCHES
        sums = largest = tf.cast(tf.gather(self._masses, nodes), tf.float64)
        for level in self._levels:
            level.scatter_nd_update(_place(nodes), tf.stack([tf.reduce_sum(sums, 1), tf.reduce_max(largest, 1)], 1))
            nodes //= _BRANCHES
            sums, largest = tf.unstack(tf.gather(level, nodes), axis=2)

    def draw(self, shape: Sequence[int], seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Slots drawn in proportion to their masses, and the probability of each. With no mass, that is 0."""
        count = int(np.prod(shape))
        # A fresh point at each level, since one for all would lose a small mass in the rounding of large ones.
        points = tf.random.stateless_uniform([len(self._levels) + 1, count, 1], seed, dtype=tf.float64)
        nodes, chances = tf.zeros([count], tf.int64), tf.ones([count], tf.float64)
        for level, point in zip([*reversed(self._levels), self._masses], tf.unstack(points), strict=True):
            masses = tf.gather(level, nodes)
            masses = tf.cast(masses, tf.float64) if level is self._masses else masses[..., 0]
            totals = masses @ np.triu(np.ones([_BRANCHES] * 2))  # Running sums.
            starts = tf.pad(totals[:, :-1], [[0, 0], [1, 0]])
            # The last child that starts at or before the point. Rounding must not choose one without mass.
            child = tf.reduce_max(
                tf.where((starts <= point * totals[:, -1:]) & (masses > 0), np.arange(_BRANCHES), 0), 1
            )
            chances *= tf.math.divide_no_nan(tf.gather(masses, child, batch_dims=1), totals[:, -1])
            nodes = nodes * _BRANCHES + child
        return tf.reshape(nodes, shape), tf.reshape(chances, shape)

    def clear(self) -> None:
        for level in (self._masses, *self._levels):
            level.assign(tf.zeros(level.shape, level.dtype))


def _zeros(shape: list[int], dtype: tf.DType) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)


def _place(nodes: tf.Tensor) -> tf.Tensor:
    """Each one's parent, and which of its children it is."""
    return tf.stack([nodes // _BRANCHES, nodes % _BRANCHES], -1)
