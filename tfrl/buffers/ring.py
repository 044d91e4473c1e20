"""The storage under every buffer: a ring of steps in variables, read and written with graph ops."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.devices import require_device_memory
from tfrl.internal.runtime.state import BufferContents, State, View
from tfrl.internal.runtime.variables import assign_rows, storable, zeros
from tfrl.specs.types import is_list_spec

TOO_LARGE = (
    "Lower max_length, or an agent's buffer_size. Beside a GPU, device='CPU' keeps it on the host, as does an agent's "
    "buffer_device='CPU'."
)


class Ring(BufferContents):
    """The newest `length` steps of `rows` parallel streams.

    Steps are numbered from 0 and a number is never used again, so `step * rows + row` is an id that
    names one item for good.
    """

    def __init__(self, specs_by_name: Mapping[str, tf.TensorSpec], rows: int, length: int) -> None:
        super().__init__()
        self.rows, self.length, self._names, specs = rows, length, list(specs_by_name), list(specs_by_name.values())
        if any(map(is_list_spec, specs)):
            raise TypeError(
                "A buffer can't hold lists of ids, whose lengths vary. Give a tf.TensorSpec of padded lists."
            )
        self._dtypes = [spec.dtype for spec in specs]
        check_fits(specs, rows * length, TOO_LARGE)
        # One spare step takes the writes that `write` must drop.
        self._columns = [
            tf.Variable(zeros([(length + 1) * rows, *spec.shape], storable(spec.dtype)), trainable=False)
            for spec in specs
        ]
        self._span = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
        # Empty, and there for its shape: a checkpoint with as many slots in other rows is then refused.
        self._geometry = tf.Variable(tf.zeros([rows, length, 0]), trainable=False)

    @property
    def device(self) -> str:
        return str(self._span.device)

    def named_state(self) -> State:
        items = dict(zip(self._names, map(self._filled_rows, self._columns), strict=True))
        return {"items": items, "span": self._span, "geometry": self._geometry}

    def span(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The number of the oldest step held, and that of the next to be written."""
        start, end = tf.unstack(self._span)
        return start, end

    def held(self) -> int:
        """How many steps are held. Eager only."""
        start, end = self._span.value().numpy()
        return int(end - start)

    def written(self) -> int:
        """How many steps have ever been written. Eager only."""
        return int(self._span.numpy()[1])

    def make_room(self, items: int) -> float:
        """Must come before a `write` of that many. Returns how many may follow before the next call. Eager only."""
        return math.inf

    def write(self, leaves: Sequence[tf.Tensor], count: tf.Tensor) -> None:
        """Appends the first `count` steps of `leaves`, each `[rows, T, ...]`. The rest is padding."""
        start, end = self.span()
        offsets = tf.range(tf.shape(leaves[0], out_type=tf.int64)[1])
        kept = (offsets < count) & (offsets >= count - self.length)
        slots = self.ids(tf.where(kept, (end + offsets) % self.length, self.length))
        writes = [
            assign_rows(column, slots, tf.cast(leaf, column.dtype))
            for column, leaf in zip(self._columns, leaves, strict=True)
        ]
        with tf.control_dependencies(writes):  # Whoever sees the new span, such as a mutex, waits for the items.
            self._span.assign([tf.maximum(start, end + count - self.length), end + count])

    def edit(self, column: int, ids: tf.Tensor, values: tf.Tensor, where: tf.Tensor) -> None:
        """Replaces one leaf of some items `[N]`, if they are still held."""
        slots = tf.where(where & self.holds(ids), ids % (self.length * self.rows), self.length * self.rows)
        assign_rows(self._columns[column], slots, values)

    def holds(self, ids: tf.Tensor) -> tf.Tensor:
        start, end = self.span()
        return (ids >= start * self.rows) & (ids < end * self.rows)

    def read(self, ids: tf.Tensor) -> list[tf.Tensor]:
        """The items with these ids, each leaf shaped `[*ids.shape, ...]`."""
        return [self.read_leaf(column, ids) for column in range(len(self._columns))]

    def read_leaf(self, column: int, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._columns[column], ids % (self.length * self.rows)), self._dtypes[column])

    def ids(self, steps: tf.Tensor) -> tf.Tensor:
        """The ids `[rows, T]` of every item in `steps` `[T]`."""
        return steps * self.rows + tf.range(self.rows, dtype=tf.int64)[:, None]

    def draw(self, shape: Sequence[int], window: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first ids of uniformly drawn runs of `window` steps, and how many such runs there are."""
        start, end = self.span()
        choices = tf.maximum(end - start - window + 1, 0) * self.rows
        drawn = tf.random.stateless_uniform(shape, seed, 0, tf.maximum(choices, 1), dtype=tf.int64)
        return start * self.rows + drawn, choices

    def clear(self) -> None:
        _, end = self.span()
        self._span.assign([end, end])

    def rewind(self) -> None:
        """Clears it, and numbers the steps from 0 again."""
        self._span.assign([0, 0])

    def _filled_rows(self, column: tf.Variable) -> View:
        """The rows that have ever been written. They are read without a copy, for which there may be no room."""
        return View(
            tf.TensorShape([None, *column.shape[1:]]),
            column.dtype,
            lambda: column.read_value_no_copy()[: min(self.written(), self.length) * self.rows],
            lambda rows: assign_rows(column, np.arange(len(rows)), rows),
        )


def item_bytes(specs: Sequence[tf.TensorSpec]) -> int:
    return sum(math.prod(spec.shape) * storable(spec.dtype).size for spec in specs)


def check_fits(specs: Sequence[tf.TensorSpec], items: int, remedy: str) -> None:
    """Refuses to allocate more than the current device has."""
    require_device_memory(f"A buffer of {items:,} items", items * item_bytes(specs), remedy)
