"""Making, reading and writing variables in ways that work on a GPU and under a strategy too."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfrl.internal.aliases import Array
from tfrl.internal.runtime.devices import where_xla_runs
from tfrl.internal.runtime.programs import outside_strategy, under_xla
from tfrl.internal.runtime.workers import current_workers

_GATHERED_AS = dict.fromkeys([tf.int8, tf.uint8], tf.float16) | dict.fromkeys([tf.int16, tf.uint16], tf.float32)
_GATHERED_AS |= dict.fromkeys([tf.uint32, tf.uint64], tf.int64)


@contextlib.contextmanager
def unmirrored() -> Iterator[None]:
    """A context or decorator in which new variables are local to this worker, even in a strategy's scope."""
    devices = current_workers().devices
    with outside_strategy(), tf.device(devices[0]) if devices else where_xla_runs():
        yield


@unmirrored()
def counter(value: int = 0) -> tf.Variable:
    """An integer variable that is local to this worker. `int()` wouldn't take a mirrored one."""
    return tf.Variable(value, dtype=tf.int64, trainable=False)


def storable(dtype: tf.DType) -> tf.DType:
    """The dtype of a variable for such values. An int32 variable stays on the host, which breaks XLA on a GPU."""
    return tf.int64 if dtype == tf.int32 else dtype


def zeros(shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
    """`tf.zeros`, which a GPU lacks for the wide unsigned integers."""
    return tf.cast(tf.zeros(shape, tf.uint8), dtype) if dtype in (tf.uint32, tf.uint64) else tf.zeros(shape, dtype)


def widened(values: tf.Tensor) -> tf.Tensor:
    """Casts to a dtype that holds the values exactly, and that a GPU can gather outside XLA."""
    return values if under_xla() else tf.cast(values, _GATHERED_AS.get(values.dtype, values.dtype))


def gather(values: Array, indices: tf.Tensor, batch_dims: int = 0) -> tf.Tensor:
    """`tf.gather` for a user's values, which may have any dtype."""
    values = tf.convert_to_tensor(values)
    return tf.cast(tf.gather(widened(values), indices, batch_dims=batch_dims), values.dtype)


def assign_rows(variable: tf.Variable, rows: tf.Tensor, values: tf.Tensor) -> Any:
    """`variable[rows] = values`, by an op that a GPU has for that dtype."""
    if 0 in variable.shape[1:]:  # TensorFlow refuses to write nothing.
        return tf.no_op()
    if variable.dtype == tf.bool and not under_xla():
        return variable.scatter_update(tf.IndexedSlices(tf.convert_to_tensor(values), tf.cast(rows, tf.int32)))
    return variable.scatter_nd_update(rows[..., None], values)


def moved(variable: tf.Variable) -> tf.Variable:
    """A copy on the device of the `tf.device` scope."""
    return tf.Variable(variable.numpy(), trainable=False)
