"""A replay buffer that samples uniformly."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.buffers._frames import FrameRing, has_frames
from tfrl.buffers.ring import Ring
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.runtime.compiled import Compiled, bucket, pad
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import unmirrored
from tfrl.specs.validation import Layout, Schema

_optional_count = checks.optional(checks.count)


class BufferInfo(NamedTuple):
    """About sampled items. An id names one item for good; a probability is that of drawing the sample."""

    ids: Array
    probabilities: Any


class TFUniformReplayBuffer(tf.Module):
    """Holds the newest `batch_size * max_length` items, and samples them uniformly.

    `max_length` is not the length of an episode. It is how many steps each of the `batch_size` rows
    keeps: with `batch_size=1` and `max_length=1` the buffer holds one item, and each write replaces it.

    Every method works eagerly, in `tf.function` and under XLA, from any thread, and the contents
    are saved by `tf.train.Checkpoint`.

    Args:
        data_spec: One item, as any nest of specs or spaces. Empty branches are allowed.
        batch_size: How many items are added together, usually the number of environments. It is not
            the size of a sample.
        max_length: How many steps each row keeps before the oldest is overwritten.
        seed: Makes sampling repeatable.
        device: Where the items are kept.
        jit_compile: Whether to use XLA, and so to work inside a caller's XLA function. A buffer with
            strings never does.
        share_frames: Whether a frame of a uint8 image that recent items have too is stored only once. Items come back
            as they were given. `add_batch` then works only eagerly.
    """

    def __init__(
        self,
        data_spec: Spec,
        batch_size: int = 1,
        max_length: int = 1000,
        *,
        seed: int | None = None,
        device: str | None = None,
        jit_compile: bool = True,
        share_frames: bool = False,
    ) -> None:
        super().__init__()
        self.schema = Schema(data_spec, finite=False, bounded=True)
        rows, length = checks.count("batch_size", batch_size), checks.count("max_length", max_length)
        jit_compile = checks.flag("jit_compile", jit_compile) and not self.schema.has_strings
        with tf.init_scope(), unmirrored(), tf.device(device) if device else contextlib.nullcontext():
            self._stream = Stream(seed, "buffer")
            shares = checks.flag("share_frames", share_frames) and any(map(has_frames, self.schema.specs))
            specs = dict(zip(self.schema.names, self.schema.specs, strict=True))
            self.ring = (FrameRing if shares else Ring)(specs, rows, length)
            # Datasets and callers' graphs run outside Python's lock. An XLA call locks all the variables
            # that it uses, so it never meets a half-written item; a plain graph needs this mutex.
            self._mutex = None if jit_compile else tf.CriticalSection()
        self.call_lock = threading.RLock()
        self._add, self._sample, self._gather, self._clear = (
            Compiled(functools.partial(self.in_turn, operation), jit_compile=jit_compile)
            for operation in (self.add_ops, self._sample_ops, self._gather_ops, self._clear_ops)
        )

    @property
    def data_spec(self) -> Spec:
        return self.schema.spec

    @property
    def batch_size(self) -> int:
        return self.ring.rows

    @property
    def max_length(self) -> int:
        return self.ring.length

    @property
    def capacity(self) -> int:
        """How many items the buffer holds when full: `batch_size * max_length`."""
        return self.batch_size * self.max_length

    def num_frames(self) -> tf.Tensor:
        """How many items the buffer holds now."""
        start, end = self.ring.span()
        return (end - start) * self.batch_size

    @tf.autograph.experimental.do_not_convert
    def add_batch(self, items: Nest) -> None:
        """Adds one step `[batch_size, ...]`, or T steps `[batch_size, T, ...]`, to each row.

        With `batch_size=1`, an item without a batch axis will do too. Of more than `max_length` steps
        the newest stay. If a field doesn't fit its spec, nothing is stored. Inside a graph, only shapes
        and dtypes are checked.
        """
        forms = {"B": "one step", "BT": "T steps"} | ({"": "one item"} if self.batch_size == 1 else {})
        leaves = self.schema.conform(items, "add_batch", Layout(forms, {"B": self.batch_size}))
        if not tf.executing_eagerly():
            count = tf.shape(leaves[0], out_type=tf.int64)[1]
        elif count := np.int64(leaves[0].shape[1]):
            leaves = [pad(leaf, bucket(int(count)), axis=1) for leaf in leaves]
        else:
            return
        with self.call_lock:
            self.ring.make_room(count * self.batch_size)
            self._add(count, *leaves)

    @tf.autograph.experimental.do_not_convert
    def get_next(
        self, sample_batch_size: int | None = None, num_steps: int | None = None, time_stacked: bool = True
    ) -> tuple[Any, BufferInfo]:
        """Draws items, with replacement, shaped `[sample_batch_size, num_steps, ...]`.

        An argument that is None leaves its axis out. The `num_steps` items of a sample were added one
        after another to one row; with `time_stacked=False` they come as a tuple instead of an axis.
        Too few steps are an error, except under XLA, which can't raise: there the ids are -1 and floats NaN.
        """
        shape, window = self._sample_shape(sample_batch_size, num_steps)
        with self.call_lock:
            if tf.executing_eagerly() and (held := self.ring.held()) < (window or 1):
                state = f"holds {held} of the num_steps={window} steps needed" if held else "is empty"
                raise ValueError(f"get_next: the buffer {state}. Call add_batch first.")
            probabilities, ids, *leaves = self._sample(shape=shape, window=window)
        if not tf.executing_eagerly():
            message = f"The buffer is empty, or holds fewer than {window or 1} steps. Call add_batch first."
            tf.debugging.assert_non_negative(ids, message)
        if window is None or time_stacked:
            return self.schema.pack(leaves), BufferInfo(ids, probabilities)
        steps = zip(*(tf.unstack(leaf, axis=len(shape)) for leaf in leaves), strict=True)
        ids = tuple(tf.unstack(ids, axis=-1))
        return tuple(map(self.schema.pack, steps)), BufferInfo(ids, probabilities)

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
        single_deterministic_pass: bool = False,
    ) -> tf.data.Dataset:
        """An endless dataset of `get_next(sample_batch_size, num_steps)`, which sees later writes.

        With `single_deterministic_pass` it instead yields once what the buffer holds when iteration
        starts: row by row, oldest first, in windows of `num_steps` that don't overlap. Steps that don't
        fill a row's last window are left out, the last batch may be short, and probabilities are 1.
        Lists in the spec come out as tuples.
        """
        shape, window = self._sample_shape(sample_batch_size, num_steps)

        @tf.autograph.experimental.do_not_convert
        def sample(_: tf.Tensor) -> Any:
            return _without_lists(self.get_next(sample_batch_size, num_steps))

        once = tf.data.Dataset.range(1)
        if single_deterministic_pass:
            dataset = once.flat_map(tf.autograph.experimental.do_not_convert(lambda _: self._windows(window)))
            return dataset.batch(*shape) if shape else dataset
        # Unasked, tf.data would sample ahead on other threads: stale items, and no longer one run for one seed.
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        return once.repeat().map(sample, num_parallel_calls).with_options(options)

    @tf.autograph.experimental.do_not_convert
    def gather_all(self) -> Nest:
        """Everything held, as `[batch_size, T, ...]`, oldest first."""
        return self.schema.pack(self._contents()[1:])

    @tf.autograph.experimental.do_not_convert
    def clear(self) -> None:
        """Forgets every item."""
        with self.call_lock:
            self._clear()

    def __repr__(self) -> str:
        with tf.init_scope():
            held = self.count()
        return (
            f"{type(self).__name__}(holding {held:,} of at most {self.capacity:,} "
            f"item{'s' * (self.capacity != 1)}: batch_size={self.batch_size} x max_length={self.max_length})"
        )

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return {"ring": self.ring, "random": self._stream}

    def count(self) -> int:
        """Internal: `num_frames` as an integer, which is quicker. Eager only."""
        return self.ring.held() * self.batch_size

    def _sample_shape(self, size: int | None, num_steps: int | None) -> tuple[tuple[int, ...], int | None]:
        size, num_steps = _optional_count("sample_batch_size", size), _optional_count("num_steps", num_steps)
        if num_steps is not None and num_steps > self.max_length:
            raise ValueError(
                f"num_steps is {num_steps}, but the buffer keeps only max_length={self.max_length} steps "
                "in each row. Raise max_length."
            )
        return () if size is None else (size,), num_steps

    def _contents(self) -> list[tf.Tensor]:
        """The ids and the leaves of all items, each `[batch_size, T, ...]`."""
        with self.call_lock:
            most = bucket(self.ring.held()) if tf.executing_eagerly() else self.max_length
            held, *padded = self._gather(steps=min(most, self.max_length))
        return [tensor[:, :held] for tensor in padded]

    def _windows(self, window: int | None) -> tf.data.Dataset:
        contents = self._contents()
        count = tf.shape(contents[0])[1] // (window or 1)
        outer = [self.batch_size * count, *([window] if window else [])]
        ids, *leaves = (tf.reshape(x[:, : count * (window or 1)], [*outer, *x.shape[2:]]) for x in contents)
        items = _without_lists(self.schema.pack(leaves))
        return tf.data.Dataset.from_tensor_slices((items, BufferInfo(ids, tf.ones(outer[:1]))))

    def in_turn(self, operation: Callable[..., Any], *arguments: Any, **constants: Any) -> Sequence[tf.Tensor]:
        """Internal: builds the ops of one operation on the buffer, so that no other thread sees it half done."""
        call = functools.partial(operation, *arguments, **constants)
        return call() if self._mutex is None else self._mutex.execute(call, exclusive_resource_access=False)

    def add_ops(self, count: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        self.ring.write(leaves, count)
        return [self.num_frames()]

    def draw_ops(self, shape: Sequence[int], window: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first ids of runs of `window` steps, and the float64 probability of each: 0 if there is no run."""
        ids, choices = self.ring.draw(shape, window, seed)
        return ids, tf.fill(shape, tf.math.reciprocal_no_nan(tf.cast(choices, tf.float64)))

    def _sample_ops(self, *, shape: tuple[int, ...], window: int | None) -> list[tf.Tensor]:
        ids, probabilities = self.draw_ops(shape, window or 1, *self._stream.next())
        if window is not None:
            ids = ids[..., None] + tf.range(window, dtype=tf.int64) * self.batch_size
        # A caller's XLA function can't raise, so what it must not use is marked. An agent refuses NaN.
        found = tf.reduce_all(probabilities > 0)
        leaves = [tf.where(found, x, math.nan) if x.dtype.is_floating else x for x in self.ring.read(ids)]
        return [tf.cast(probabilities, tf.float32), tf.where(found, ids, -1), *leaves]

    def _gather_ops(self, *, steps: int) -> list[tf.Tensor]:
        start, end = self.ring.span()
        ids = self.ring.ids(start + tf.range(steps, dtype=tf.int64))
        return [end - start, ids, *self.ring.read(ids)]

    def _clear_ops(self) -> list[tf.Tensor]:
        self.ring.clear()
        return [self.num_frames()]


def _without_lists(nest: Nest) -> Nest:
    """tf.data would take a list for one tensor."""
    if isinstance(nest, dict):
        return {key: _without_lists(branch) for key, branch in nest.items()}
    if isinstance(nest, list | tuple):
        return getattr(nest, "_make", tuple)(map(_without_lists, nest))
    return nest
