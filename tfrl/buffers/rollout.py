"""Where an on-policy agent keeps its steps until it learns."""

import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.buffers.ring import check_fits
from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.runtime.compiled import bucket
from tfrl.internal.runtime.state import BufferContents, State
from tfrl.internal.runtime.variables import assign_rows, gather, storable, unmirrored, zeros
from tfrl.specs.validation import Schema


class RolloutBuffer(BufferContents):
    """Every step since it was last cleared, of environments that step together. It overwrites nothing.

    The number of environments is only known at the first step, and a user's loop may run past `steps`.
    So the variables have no fixed length: `reserve` sizes them, and a graph is traced for one `shape`.
    Item `t * num_envs + i` is step t of environment i.
    """

    @unmirrored()
    def __init__(self, data_spec: Spec, steps: int) -> None:
        super().__init__()
        self.schema = Schema(data_spec)
        self._steps = steps
        self.call_lock = threading.RLock()
        self._size = tf.Variable([0, 1], dtype=tf.int64, trainable=False)  # The steps and environments allocated.
        self._held = tf.Variable(0, dtype=tf.int64, trainable=False)
        # One spare item, the last, takes the writes that `write_ops` must drop.
        self._columns = [
            tf.Variable(zeros([1, *spec.shape], storable(spec.dtype)), shape=[None, *spec.shape], trainable=False)
            for spec in self.schema.specs
        ]

    def num_frames(self) -> tf.Tensor:
        """How many transitions the buffer holds."""
        return self._held.read_value()

    def gather_all(self) -> Nest:
        """Everything held, as `[num_envs, T, ...]`, oldest first."""
        with self.call_lock:
            _, width = self.shape()
            items = tf.transpose(tf.reshape(tf.range(self._held), [-1, width]))
            return self.schema.pack([gather(leaf, items) for leaf in self.read_ops()])

    def clear(self) -> None:
        """Forgets every transition."""
        with self.call_lock:
            self._held.assign(0)

    def __repr__(self) -> str:
        with tf.init_scope():
            return f"RolloutBuffer(holding {self.count():,} transitions)"

    def named_state(self) -> State:
        return {
            "items": dict(zip(self.schema.names, self._columns, strict=True)),
            "size": self._size,
            "held": self._held,
        }

    def truncate(self, envs: np.ndarray) -> None:
        """Marks the newest step as truncated, unless it terminated, for each environment where `envs` is true."""
        columns, items = self.schema.pack(self._columns), self.count() - len(envs) + envs.nonzero()[0]
        cut = tf.gather(columns.truncated, items) | ~tf.gather(columns.terminated, items)
        assign_rows(columns.truncated, items, cut)

    def drop_ops(self, count: tf.Tensor) -> None:
        """Forgets that many of the newest items."""
        self._held.assign_sub(count)

    def count(self) -> int:
        return int(self._held.value().numpy())  # A third of the time of the variable's own `numpy`.

    def shape(self) -> tuple[int, int]:
        with tf.init_scope():
            return tuple(self._size.value().numpy().tolist())

    def reserve(self, steps: int, num_envs: int, caller: str) -> None:
        """Makes room for that many more steps. The size depends only on how many that makes in all."""
        held, shape = self.count(), self.shape()
        if held and num_envs != shape[1]:
            raise ValueError(
                f"{caller}: the agent holds part of a rollout with num_envs={shape[1]}, so it can't take steps with "
                f"num_envs={num_envs}. Call agent.learn() to use that part, or agent.buffer.clear() to drop it."
            )
        length = self._steps * bucket(-(-(held // num_envs + steps) // self._steps))
        if (length, num_envs) != shape:
            with tf.device(self._held.device):
                check_fits(self.schema.specs, length * num_envs, "Lower rollout_steps or num_envs.")
            for column in self._columns:
                room = zeros([length * num_envs + 1 - held, *column.shape[1:]], column.dtype)
                column.assign(tf.concat([column[:held], room], 0))
            self._size.assign([length, num_envs])

    def write_ops(self, leaves: Sequence[tf.Tensor], count: tf.Tensor) -> None:
        """Appends the first `count` items of `leaves`. The rest is padding."""
        (length, width), offsets = self.shape(), tf.range(leaves[0].shape[0], dtype=tf.int64)
        slots = tf.where(offsets < count, self._held + offsets, length * width)
        for column, leaf in zip(self._columns, leaves, strict=True):
            assign_rows(column, slots, tf.cast(leaf, column.dtype))
        self._held.assign_add(count)

    def read_ops(self) -> list[tf.Tensor]:
        """Every item that there is room for. Those after the first `num_frames()` mean nothing."""
        length, width = self.shape()
        return [
            tf.ensure_shape(tf.cast(column[:-1], spec.dtype), [length * width, *spec.shape])
            for column, spec in zip(self._columns, self.schema.specs, strict=True)
        ]
