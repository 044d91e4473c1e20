"""A ring that stores each frame of its images once.

A step's next observation is usually the next step's observation, and a stack of frames shares all but one with the
stack before it. Repeats are found by their content, so the order of environments, resets and time limits doesn't
matter, and an image always comes back as it was given. Where fewer frames repeat, the store grows.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfrl.buffers.ring import TOO_LARGE, Ring
from tfrl.internal.runtime.devices import require_device_memory
from tfrl.internal.runtime.programs import unfused
from tfrl.internal.runtime.state import State, View
from tfrl.internal.runtime.variables import assign_rows
from tfrl.specs import DiscreteSpec
from tfrl.specs.types import has_channels_first

_LEAST_BYTES = 1024  # A smaller image isn't worth its frames' ids.
_SPARE = 1.1  # Frames for each item, since an episode has one more observation than it has steps.
_TELLING = 256  # After this many items, the frames that they took foretell what a full ring needs.


def has_frames(spec: tf.TensorSpec) -> bool:
    large = spec.dtype == tf.uint8 and math.prod(spec.shape) >= _LEAST_BYTES
    return large and spec.shape.rank > 1 and not isinstance(spec, DiscreteSpec)


class FrameRing(Ring):
    """Its items hold their frames' ids. Images of one shape share a `FramePool`."""

    def __init__(self, specs_by_name: Mapping[str, tf.TensorSpec], rows: int, length: int) -> None:
        specs = list(specs_by_name.values())
        shapes = {i: tuple(spec.shape) for i, spec in enumerate(specs) if has_frames(spec)}
        groups = [[i for i in shapes if shapes[i] == shape] for shape in dict.fromkeys(shapes.values())]
        pools = [FramePool(shapes[group[0]], len(group), rows * length) for group in groups]
        coded = {
            i: tf.TensorSpec([pool.stacked], tf.int64) for group, pool in zip(groups, pools, strict=True) for i in group
        }
        super().__init__({name: coded.get(i, specs[i]) for i, name in enumerate(specs_by_name)}, rows, length)
        self._pools = tuple(zip(map(tuple, groups), pools, strict=True))

    def named_state(self) -> State:
        return super().named_state() | {"frames": {self._names[group[0]]: pool for group, pool in self._pools}}

    def make_room(self, items: int) -> float:
        if not tf.executing_eagerly():
            raise TypeError("A buffer that shares frames may have to grow, so add to it outside tf.function.")
        return min(pool.make_room(items, self.held() * self.rows) for _, pool in self._pools)

    def write(self, leaves: Sequence[tf.Tensor], count: tf.Tensor) -> None:
        leaves = list(leaves)
        for group, pool in self._pools:
            images = tf.stack([leaves[i] for i in group], 2)
            by_step = tf.transpose(images, [1, 0, *range(2, images.shape.rank)])
            ids = tf.transpose(pool.add(by_step, count * self.rows), [1, 0, 2, 3])
            for i, own in zip(group, tf.unstack(ids, axis=2), strict=True):
                leaves[i] = own
        super().write(leaves, count)
        for group, pool in self._pools:
            pool.keep_from(super().read_leaf(group[0], self.span()[0] * self.rows))

    def read_leaf(self, column: int, ids: tf.Tensor) -> tf.Tensor:
        stored = super().read_leaf(column, ids)
        return next((pool.read(stored) for group, pool in self._pools if column in group), stored)

    def clear(self) -> None:
        super().clear()
        for _, pool in self._pools:
            pool.keep_from(None)


class FramePool(tf.Module):
    """A ring of frames, numbered from 0, in which a frame that equals a recent one isn't stored again.

    Args:
        shape: That of an image. Its channels are frames, unless they look like colours.
        images: How many an item has.
        items: The most that refer to the pool at one time.

    Attributes:
        stacked: The frames in an image.
    """

    def __init__(self, shape: tuple[int, ...], images: int, items: int) -> None:
        super().__init__()
        self._shape, self._last = shape, len(shape) == 3 and not has_channels_first(shape)
        channels = shape[-1 if self._last else 0]
        self.stacked = channels if len(shape) > 3 or (len(shape) == 3 and channels != 3) else 1
        self._items, self._each, self._bytes = items, images * self.stacked, math.prod(shape) // self.stacked
        # How far back a repeat is looked for. That must span a stack of each environment.
        self._recent = int(np.clip(items // 32, 16 * self.stacked, 1024 * self.stacked))
        self._margin = self._recent + 4 * self._each
        capacity = max(math.ceil(_SPARE * items), items + self._margin)
        self._require_memory(capacity)
        self._frames = tf.Variable(tf.zeros([capacity, self._bytes], tf.uint8), False, shape=[None, self._bytes])
        self._hashes = tf.Variable(tf.zeros([self._recent], tf.int64), False)
        # The oldest frame that may still be needed, the next to be stored, and how many there is room for.
        self._marks = tf.Variable([0, 0, capacity], False, dtype=tf.int64)

    def named_state(self) -> State:
        def filled() -> tf.Tensor:
            return self._frames.read_value_no_copy()[: self._marks.numpy()[1:].min()]

        frames = View(self._frames.shape, tf.uint8, filled, self._restore)
        return {"marks": self._marks, "hashes": self._hashes, "frames": frames}  # `_restore` needs the marks.

    def make_room(self, items: int, held: int) -> int:
        """Grows, if it must, so that it can take that many items even if none of their frames is a repeat."""
        oldest, end, capacity = self._marks.value().numpy().tolist()
        needed = end - oldest + items * self._each
        foretold = (end - oldest - self._margin) * self._items // held if held >= _TELLING else 0
        if needed > capacity or foretold > 1.5 * capacity:
            most = self._each * (self._items + items) + 2 * self._margin
            self._require_memory(larger := max(min(math.ceil(_SPARE * max(needed, foretold)), most), needed))
            newest = end - 1 - (end - 1 - np.arange(larger)) % larger  # The frame that each new slot is for.
            with tf.device(self._marks.device):
                self._frames.assign(tf.gather(self._frames, newest % capacity))
            self._marks.assign([oldest, end, capacity := larger])
        return int(capacity - (end - oldest)) // self._each

    def add(self, images: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Stores the first `items` of `[T, rows, images, *shape]`, and gives the ids `[T, rows, images, stacked]`."""
        if self._last and self.stacked > 1:
            images = tf.transpose(images, [0, 1, 2, 5, 3, 4])
        frames = tf.reshape(images, [-1, self._bytes])
        # Two frames with one hash are compared byte by byte, so a collision costs only room.
        factors = np.random.RandomState(0).randint(1, 2**31, self._bytes, np.int32)
        hashes = tf.cast(tf.reduce_sum(tf.cast(frames, tf.int32) * factors, 1), tf.int64)
        oldest, end, capacity = tf.unstack(self._marks)
        places = np.arange(self._recent)

        def add_one(i: tf.Tensor, end: tf.Tensor, recent: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
            frame, own = tf.gather(frames, i), tf.gather(hashes, i)
            twin = tf.reduce_max(tf.where(recent == own, end - 1 - (end - 1 - places) % self._recent, -1))
            repeats = (twin >= 0) & tf.reduce_all(tf.gather(self._frames, twin % capacity) == frame)
            number = tf.where(repeats, twin, end)
            # A repeat is written too. The write then depends on the read, and XLA needn't copy the pool.
            assign_rows(self._frames, (number % capacity)[None], frame[None])
            recent = tf.where(places == number % self._recent, own, recent)
            return (
                i + 1,
                tf.maximum(end, number + 1),
                recent,
                tf.tensor_scatter_nd_update(ids, i[None, None], number[None]),
            )

        start = tf.zeros_like(end), end, self._hashes.read_value(), tf.zeros_like(hashes)
        _, end, recent, ids = tf.while_loop(lambda i, *_: i < items * self._each, add_one, start, parallel_iterations=1)
        self._hashes.assign(recent)
        self._marks.assign([oldest, end, capacity])
        return tf.reshape(ids, [-1, *images.shape[1:3], self.stacked])

    def read(self, ids: tf.Tensor) -> tf.Tensor:
        """The images whose frames have these ids `[..., stacked]`."""
        # Fused with the gather, the remainder would be taken again for each pixel.
        frames = tf.gather(self._frames, *unfused([ids % self._marks[2]]))
        if self._last and self.stacked > 1:
            frames = tf.linalg.matrix_transpose(frames)
        return tf.reshape(frames, [*ids.shape[:-1], *self._shape])

    def keep_from(self, ids: tf.Tensor | None) -> None:
        """Frees what no item needs, given some ids of the oldest, or None if there is none."""
        _, end, capacity = tf.unstack(self._marks)
        # No frame of that item, or of a later one, was further back than this when it was stored.
        newest = end if ids is None else tf.reduce_max(ids)
        self._marks.assign([tf.maximum(newest - self._recent - self._each, 0), end, capacity])

    def _restore(self, frames: np.ndarray) -> None:
        if (capacity := int(self._marks.numpy()[2])) != self._frames.read_value_no_copy().shape[0]:
            self._require_memory(capacity)
            self._frames.assign(tf.zeros([capacity, self._bytes], tf.uint8))
        assign_rows(self._frames, np.arange(len(frames)), frames)

    def _require_memory(self, frames: int) -> None:
        require_device_memory(f"A buffer of {self._items:,} items", frames * self._bytes, TOO_LARGE)
