"""Priorities in a tree of sums, so that neither drawing an item nor changing one scans the rest."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.state import BufferContents, State

_BRANCHES = 16  # Each level costs a few ops, which cost more than their math, so the tree is wide and shallow.
_CHILDREN = np.arange(_BRANCHES)
_BEFORE = np.triu(np.ones([_BRANCHES] * 2), 1)  # A product with this sums the earlier children.


class Stretch(NamedTuple):
    """Consecutive slots, which wrap around."""

    first: tf.Tensor
    length: int


class Priorities(BufferContents):
    """A mass for each of `size` slots, at first 0. Its methods build graph ops.

    A parent is always computed again from its children, so rounding errors never add up.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size  # The slot with this number takes the writes that must be dropped, and stays 0.
        nodes = [size // _BRANCHES + 1]
        while nodes[-1] > 1:
            nodes.append(-(-nodes[-1] // _BRANCHES))
        # Each has a row for each node, from the bottom up, and a column for each child: the masses, their sums under
        # that child, and the largest there. Drawing reads no more than it needs, since the cache decides its speed.
        self._masses = _zeros(nodes[0], tf.float32)
        self._sums = [_zeros(count, tf.float64) for count in nodes[1:]]
        self._largest = [_zeros(count, tf.float32) for count in nodes[1:]]

    def named_state(self) -> State:
        return {"masses": self._masses, "sums": self._sums, "largest": self._largest}

    def highest(self) -> tf.Tensor:
        return tf.reduce_max([self._masses, *self._largest][-1])

    def set(self, slots: tf.Tensor, masses: tf.Tensor, where: tf.Tensor) -> None:
        """Sets the masses `[N]` of some slots `[N]`. A slot that comes twice gets the larger."""
        slots, masses = tf.where(where, slots, self._size), tf.where(where, masses, 0)
        self._masses.scatter_nd_update(_cells(slots), tf.zeros_like(masses))
        rows = masses[:, None] * tf.one_hot(slots % _BRANCHES, _BRANCHES)  # XLA takes a maximum only of whole rows.
        self._masses.scatter_max(tf.IndexedSlices(rows, slots // _BRANCHES))
        self._sum_above(slots)
        nodes = slots // _BRANCHES
        _carry_up(self._largest, nodes, tf.gather(self._masses, nodes), tf.reduce_max)

    def draw(
        self, shape: Sequence[int], seed: tf.Tensor, skipped: Stretch | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Slots drawn in proportion to their masses, and the probability of each. With no mass, that is 0."""
        if skipped is None:
            return self._descend(shape, seed, None)
        left_out = (skipped.first + tf.range(skipped.length, dtype=tf.int64)) % self._size
        self._sum_above(left_out, skipped)
        slots, probabilities = self._descend(shape, seed, skipped)
        # Made to wait for the draw, since XLA would otherwise copy the tree for it.
        self._sum_above(tf.minimum(left_out, tf.reduce_max(slots) + self._size))
        return slots, probabilities

    def clear(self) -> None:
        for level in (self._masses, *self._sums, *self._largest):
            level.assign(tf.zeros(level.shape, level.dtype))

    def _sum_above(self, slots: tf.Tensor, skipped: Stretch | None = None) -> None:
        nodes = slots // _BRANCHES
        _carry_up(self._sums, nodes, self._masses_under(nodes, skipped), tf.reduce_sum)

    def _descend(self, shape: Sequence[int], seed: tf.Tensor, skipped: Stretch | None) -> tuple[tf.Tensor, tf.Tensor]:
        count = math.prod(shape)
        # A fresh point at each level, since one for all would lose a small mass in the rounding of large ones.
        points = tf.random.stateless_uniform([len(self._sums) + 1, count, 1], seed, dtype=tf.float64)
        nodes, probabilities = tf.zeros([count], tf.int64), tf.ones([count], tf.float64)
        for level, point in zip([*reversed(self._sums), None], tf.unstack(points), strict=True):
            masses = self._masses_under(nodes, skipped) if level is None else tf.gather(level, nodes)
            starts, total = masses @ _BEFORE, tf.reduce_sum(masses, 1)
            # The last child that starts at or before the point. Rounding must not choose one without mass.
            child = tf.reduce_max(tf.where((starts <= point * total[:, None]) & (masses > 0), _CHILDREN, 0), 1)
            probabilities *= tf.math.divide_no_nan(tf.gather(masses, child, batch_dims=1), total)
            nodes = nodes * _BRANCHES + child
        return tf.reshape(nodes, shape), tf.reshape(probabilities, shape)

    def _masses_under(self, nodes: tf.Tensor, skipped: Stretch | None) -> tf.Tensor:
        masses = tf.cast(tf.gather(self._masses, nodes), tf.float64)
        if skipped is None:
            return masses
        ahead = nodes[:, None] * _BRANCHES + _CHILDREN - skipped.first % self._size
        return tf.where(tf.where(ahead < 0, ahead + self._size, ahead) < skipped.length, tf.zeros_like(masses), masses)


def _carry_up(
    levels: Sequence[tf.Variable], nodes: tf.Tensor, rows: tf.Tensor, summary: Callable[..., tf.Tensor]
) -> None:
    """Writes the summary of each of the bottom nodes' rows in its parent's, and so on to the root."""
    for level in levels:
        level.scatter_nd_update(_cells(nodes), summary(rows, axis=1))
        nodes //= _BRANCHES
        rows = tf.gather(level, nodes)


def _cells(children: tf.Tensor) -> tf.Tensor:
    return tf.stack([children // _BRANCHES, children % _BRANCHES], 1)


def _zeros(nodes: int, dtype: tf.DType) -> tf.Variable:
    return tf.Variable(tf.zeros([nodes, _BRANCHES], dtype), trainable=False)
