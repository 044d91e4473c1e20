"""The arms as compiled code sees them: which may be chosen, and what describes each."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfrl.bandits._indicators import codes
from tfrl.bandits._problem import Problem
from tfrl.internal.runtime.compiled import pad
from tfrl.internal.runtime.variables import gather
from tfrl.specs import IdSpec, ids


class Catalog(tf.Module):
    """Variables with a row for each place of a problem's `room`. Its specs say what is in them, so no save has them."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self._arm_leaf, self._spec = problem.arm_leaf, problem.actions.spec
        # True until its model is replaced, which a caller's graph can't see.
        self.in_use = tf.Variable(True, trainable=False)
        self._live = tf.Variable(problem.live, trainable=False)
        # TensorFlow tracks a dict only if its keys are text.
        self._tracked = {str(i): tf.Variable(column, trainable=False) for i, column in _coded(problem).items()}

    @property
    def _columns(self) -> dict[int, tf.Variable]:
        return {int(i): column for i, column in self._tracked.items()}

    @property
    def widths(self) -> dict[int, int]:
        """How many numbers each column has for an item."""
        return {i: column.shape[1:].num_elements() for i, column in self._columns.items()}

    def follow(self, problem: Problem) -> bool:
        """Takes up a problem's arms. Returns False, with nothing changed, if an item's list is too long for that."""
        columns = {} if problem.actions.spec is self._spec else _coded(problem)
        if any(column.shape[1:] > tuple(self._columns[i].shape[1:]) for i, column in columns.items()):
            return False
        for i, column in columns.items():
            spare = np.subtract(self._columns[i].shape, column.shape)
            self._columns[i].assign(np.pad(column, [(0, more) for more in spare], constant_values=ids.NO_ID))
        self._live.assign(problem.live)
        self._spec = problem.actions.spec
        return True

    def live(self) -> tf.Tensor:
        """bool `[1, room]`."""
        return self._live.read_value()[None]

    def describe(self, leaves: Sequence[tf.Tensor], arms: tf.Tensor | None) -> dict[int, tf.Tensor]:
        """A problem's `arm_specs` for the `arms` `[B, C]` in contexts with these leaves, each `[B, C, ...]`.

        Without `arms` they are for all, and a column of the table is `[1, room, ...]`.
        """
        found = {i: x.read_value()[None] if arms is None else tf.gather(x, arms) for i, x in self._columns.items()}
        if (i := self._arm_leaf) is None:
            return found
        return {i: leaves[i] if arms is None else gather(leaves[i], arms, batch_dims=1)} | found


def flat_pairs(
    described: Mapping[int, tf.Tensor], rows: int | tf.Tensor
) -> tuple[dict[int, tf.Tensor], int | tf.Tensor]:
    """The result of `describe` as `[B * C, ...]`; and C."""
    each = size_of(next(iter(described.values())), 1)
    spread = {i: tf.broadcast_to(x, [rows, each, *x.shape[2:]]) for i, x in described.items()}
    return {i: tf.reshape(x, [rows * each, *x.shape[2:]]) for i, x in spread.items()}, each


def size_of(values: tf.Tensor, axis: int) -> int | tf.Tensor:
    """A Python number, if it is known while tracing."""
    return tf.shape(values)[axis] if values.shape[axis] is None else values.shape[axis]


def _coded(problem: Problem) -> dict[int, np.ndarray]:
    columns = {}
    for i, values in problem.item_values.items():
        if isinstance(spec := problem.arm_specs[i], IdSpec):
            (values,) = ids.dense([ids.coded(spec, values)])
        elif spec.dtype == tf.string:
            values = codes(spec, values)
        columns[i] = pad(values, problem.room)
    return columns
