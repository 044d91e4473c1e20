"""A replay buffer that samples by priority (Schaul et al., 2015, arXiv:1511.05952)."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.buffers._priorities import Priorities, Stretch
from tfrl.buffers._uniform import TFUniformReplayBuffer
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Spec
from tfrl.internal.runtime.compiled import Compiled, Numbers, bucket, pad
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import unmirrored
from tfrl.specs.validation import BATCH, Schema


class PrioritizedReplayBuffer(TFUniformReplayBuffer):
    """Like `TFUniformReplayBuffer`, but an item's probability is in proportion to its priority, raised to a power.

    A new item gets the highest priority held, or 1 if there is none. A window of `num_steps` has the priority
    of its first item. The time to sample or to update grows with the logarithm of the capacity.

    Args:
        priority_exponent: That power, from 0, which samples uniformly, to 1.
        min_priority: A lower priority counts as this, so that an error of 0 leaves its item within reach.
    """

    def __init__(
        self,
        data_spec: Spec,
        batch_size: int = 1,
        max_length: int = 1000,
        *,
        priority_exponent: float = 1.0,
        min_priority: float = 1e-4,
        seed: int | None = None,
        device: str | None = None,
        jit_compile: bool = True,
        share_frames: bool = False,
    ) -> None:
        exponent = checks.fraction("priority_exponent", priority_exponent)
        floor = max(checks.positive("min_priority", min_priority), float(np.finfo(np.float32).tiny))
        options: dict[str, Any] = {"seed": seed, "device": device, "jit_compile": jit_compile}
        super().__init__(data_spec, batch_size, max_length, share_frames=share_frames, **options)
        with tf.init_scope(), unmirrored(), tf.device(self.ring.device):
            self._priorities = Priorities(self.capacity)
            self._numbers = Numbers(tf.float32, exponent=exponent, floor=floor)
        self._update = Compiled(functools.partial(self.in_turn, self.update_ops), jit_compile=self._mutex is None)

    @tf.autograph.experimental.do_not_convert
    def update_priorities(self, ids: Array, priorities: Array) -> None:
        """Gives the items with these ids, from a `BufferInfo`, new priorities: one for each, or one for all.

        An item that has been overwritten or cleared since is left out, and one that is named twice gets the
        larger. A priority that is negative or not finite is an error; inside a graph, it is left out too.
        """
        eager, shape = tf.executing_eagerly(), _shape(ids)
        if not (_shape(priorities).rank == 0 or _shape(priorities).is_compatible_with(shape)):
            raise ValueError(
                f"update_priorities: 'priorities' has shape {_shape(priorities)}, but 'ids' has {shape}. "
                "Give one for each id or, for windows of num_steps, for each first id, as in ids[:, 0]."
            )
        if eager:
            flat = np.ravel(ids), np.broadcast_to(priorities, shape).ravel()
        else:
            flat = tf.reshape(ids, [-1]), tf.reshape(tf.broadcast_to(priorities, tf.shape(ids)), [-1])
        ids, priorities = _UPDATE.check(flat, "update_priorities", BATCH)
        with self.call_lock:
            if eager:
                if not len(ids):
                    return
                for priority in priorities[priorities < 0]:
                    raise ValueError(f"update_priorities: 'priorities' holds {priority}. Give errors without a sign.")
                for id_ in ids[ids >= self.ring.written() * self.batch_size]:
                    raise ValueError(f"update_priorities: 'ids' holds {id_}, which no item of this buffer has had.")
                ids, priorities = (pad(x, bucket(len(ids))) for x in (ids, priorities))
            self._update(ids, priorities)

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return super().named_state() | {"priorities": self._priorities}

    def update_ops(self, ids: tf.Tensor, priorities: tf.Tensor) -> list[tf.Tensor]:
        usable = self.ring.holds(ids) & (priorities >= 0) & tf.math.is_finite(priorities)
        masses = tf.maximum(priorities, self._numbers.floor) ** self._numbers.exponent
        self._priorities.set(ids % self.capacity, masses, usable)
        return [self._priorities.highest()]

    def add_ops(self, count: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        _, end = self.ring.span()
        ids = tf.reshape(self.ring.ids(end + tf.range(tf.shape(leaves[0], out_type=tf.int64)[1])), [-1])
        results, highest = super().add_ops(count, *leaves), self._priorities.highest()
        self._priorities.set(ids % self.capacity, tf.where(highest > 0, highest, 1), self.ring.holds(ids))
        return [*results, self._priorities.highest()]

    def draw_ops(self, shape: Sequence[int], window: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        start, end = self.ring.span()
        skipped = (window - 1) * self.batch_size  # The newest items start no whole window.
        newest = Stretch(end * self.batch_size - skipped, skipped) if skipped else None
        slots, probabilities = self._priorities.draw(shape, seed, newest)
        first = start * self.batch_size
        return first + (slots - first) % self.capacity, probabilities

    def _clear_ops(self) -> list[tf.Tensor]:
        self._priorities.clear()
        return [*super()._clear_ops(), self._priorities.highest()]


_UPDATE = Schema({"ids": tf.TensorSpec((), tf.int64), "priorities": tf.TensorSpec((), tf.float32)})


def _shape(values: Any) -> tf.TensorShape:
    return values.shape if tf.is_tensor(values) else tf.TensorShape(np.shape(values))
