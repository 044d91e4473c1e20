"""Priorities in a tree of sums, so that neither drawing an item nor changing one scans the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_BRANCHES = 16  # Each level costs a few ops, which cost more than their math, so the tree is wide and shallow.
_CHILDREN = np.arange(_BRANCHES)
_BEFORE = np.triu(np.ones([_BRANCHES] * 2), 1)  # A product with this sums the earlier children.


class Run(NamedTuple):
    """Consecutive slots, which wrap around."""

    first: tf.Tensor
    length: int


class Priorities(tf.Module):
    """A mass for each of `size` slots, at first 0. Its methods build graph ops.

    A parent is always computed again from its children, so rounding errors never add up.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size  # The slot with this number takes the writes that must be dropped, and stays 0.
        nodes = [size // _BRANCHES + 1]
        while nodes[-1] > 1:
            nodes.append(-(-nodes[-1] // _BRANCHES))
        self._masses = _zeros([nodes[0] * _BRANCHES], tf.float32)
        # From the bottom up, for each node: the sum of the masses under each of its children, and the largest.
        self._levels = [_zeros([count, _BRANCHES, 2], tf.float64) for count in nodes[1:]]

    def highest(self) -> tf.Tensor:
        return tf.cast(tf.reduce_max(self._levels[-1][..., 1] if self._levels else self._masses), tf.float32)

    def set(self, slots: tf.Tensor, masses: tf.Tensor, where: tf.Tensor) -> None:
        """Sets the masses `[N]` of some slots `[N]`. A slot that comes twice gets the larger."""
        slots, masses = tf.where(where, slots, self._size), tf.where(where, masses, 0)
        self._masses.scatter_update(tf.IndexedSlices(tf.zeros_like(masses), slots))
        self._masses.scatter_max(tf.IndexedSlices(masses, slots))
        self._sum_above(slots)

    def draw(self, shape: Sequence[int], seed: tf.Tensor, skipped: Run | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Slots drawn in proportion to their masses, and the probability of each. With no mass, that is 0."""
        if skipped is None:
            return self._descend(shape, seed, None)
        left_out = (skipped.first + tf.range(skipped.length, dtype=tf.int64)) % self._size
        self._sum_above(left_out, skipped)
        slots, chances = self._descend(shape, seed, skipped)
        # Made to wait for the draw, since XLA would otherwise copy the tree for it.
        self._sum_above(tf.minimum(left_out, tf.reduce_max(slots) + self._size))
        return slots, chances

    def clear(self) -> None:
        for level in (self._masses, *self._levels):
            level.assign(tf.zeros(level.shape, level.dtype))

    def _sum_above(self, slots: tf.Tensor, skipped: Run | None = None) -> None:
        nodes = slots // _BRANCHES
        sums = largest = self._masses_under(nodes, skipped)
        for level in self._levels:
            nodes, children = nodes // _BRANCHES, nodes % _BRANCHES
            summaries = tf.stack([tf.reduce_sum(sums, 1), tf.reduce_max(largest, 1)], 1)
            level.scatter_nd_update(tf.stack([nodes, children], 1), summaries)
            sums, largest = tf.unstack(tf.gather(level, nodes), axis=2)

    def _descend(self, shape: Sequence[int], seed: tf.Tensor, skipped: Run | None) -> tuple[tf.Tensor, tf.Tensor]:
        count = math.prod(shape)
        # A fresh point at each level, since one for all would lose a small mass in the rounding of large ones.
        points = tf.random.stateless_uniform([len(self._levels) + 1, count, 1], seed, dtype=tf.float64)
        nodes, chances = tf.zeros([count], tf.int64), tf.ones([count], tf.float64)
        for level, point in zip([*reversed(self._levels), None], tf.unstack(points), strict=True):
            masses = self._masses_under(nodes, skipped) if level is None else tf.gather(level, nodes)[..., 0]
            starts, total = masses @ _BEFORE, tf.reduce_sum(masses, 1)
            # The last child that starts at or before the point. Rounding must not choose one without mass.
            child = tf.reduce_max(tf.where((starts <= point * total[:, None]) & (masses > 0), _CHILDREN, 0), 1)
            chances *= tf.math.divide_no_nan(tf.gather(masses, child, batch_dims=1), total)
            nodes = nodes * _BRANCHES + child
        return tf.reshape(nodes, shape), tf.reshape(chances, shape)

    def _masses_under(self, nodes: tf.Tensor, skipped: Run | None) -> tf.Tensor:
        slots = nodes[:, None] * _BRANCHES + _CHILDREN
        masses = tf.cast(tf.gather(self._masses, slots), tf.float64)
        return (
            masses if skipped is None else tf.where((slots - skipped.first) % self._size >= skipped.length, masses, 0)
        )


def _zeros(shape: list[int], dtype: tf.DType) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)
