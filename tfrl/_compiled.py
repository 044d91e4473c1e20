"""How tfrl compiles and calls a function: traced once for each shape, and cheap to call."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl._programs import Program, outside_strategy


class Compiled:
    """A function from tensors to a flat list of tensors, run as one graph where its variables are.

    Positional arguments are NumPy arrays or tensors; keyword arguments are Python constants, and each
    new value traces again. It can be called eagerly or inside another graph, and under
    `tf.config.run_functions_eagerly(True)` it is plain Python. The caller holds a lock.

    `variant` reports anything else that the function reads while it is traced. Each new report traces again.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[tf.Tensor]],
        *,
        jit_compile: bool,
        variant: Callable[[], Hashable] = tuple,
    ) -> None:
        self._variant = variant
        self._function = function
        self._jit_compile = jit_compile
        self._traces: dict[Hashable, _Trace] = {}

    def __call__(self, *arguments: Any, **constants: Hashable) -> Sequence[tf.Tensor]:
        if tf.config.functions_run_eagerly():
            with outside_strategy():
                return self._function(*map(tf.convert_to_tensor, arguments), **constants)
        key = (*[(tuple(value.shape), value.dtype) for value in arguments], *constants.items(), self._variant())
        if key not in self._traces:
            signature = [tf.TensorSpec(value.shape, value.dtype) for value in arguments]
            function = functools.partial(self._function, **constants)
            self._traces[key] = _Trace(function, signature, self._jit_compile)
        return self._traces[key](arguments)


class _Trace:
    def __init__(self, function: Callable[..., Any], signature: list[tf.TensorSpec], jit: bool) -> None:
        def tfrl_call(*arguments: tf.Tensor) -> list[tf.Tensor]:
            return list(function(*arguments))

        traced = tf.function(tfrl_call, jit_compile=jit, autograph=False)
        with outside_strategy():
            self._concrete = traced.get_concrete_function(*signature)
        self._program = Program(self._concrete, xla=jit)
        # XLA can't reach a variable on another device. With only one, the scope would be wasted time.
        variables = self._concrete.variables if len(tf.config.list_logical_devices()) > 1 else ()
        self._device = variables[0].device if variables else None

    def __call__(self, arguments: Sequence[Any]) -> Sequence[tf.Tensor]:
        with tf.device(self._device) if self._device else contextlib.nullcontext():
            return self._program(arguments) if tf.executing_eagerly() else self._concrete(*arguments)


def storable(dtype: tf.DType) -> tf.DType:
    """The dtype of a variable for such values. An int32 variable stays on the host, which breaks XLA on a GPU."""
    return tf.int64 if dtype == tf.int32 else dtype


def moved(variable: tf.Variable) -> tf.Variable:
    """A copy on the device of the `tf.device` scope."""
    return tf.Variable(variable.numpy(), trainable=False)


def bucket(size: int) -> int:
    """The next power of two. XLA compiles for each new shape, so sizes that vary are padded to this."""
    return 1 << max(size - 1, 0).bit_length()


def in_chunks(
    function: Callable[..., Sequence[tf.Tensor]], leaves: Sequence[Any], most: int, least: int = 1
) -> list[np.ndarray]:
    """The results of a function that treats each row alone, for any number of rows above 0.

    `most`, a power of two, bounds the rows in one call, and so both memory and the shapes compiled.
    Fewer than `least` are padded.
    """
    rows = len(leaves[0])
    size = min(bucket(max(rows, least)), most)
    if size == rows:
        return [result.numpy() for result in function(*leaves)]
    chunks = [
        [result.numpy() for result in function(*(pad(leaf[start : start + size], size) for leaf in leaves))]
        for start in range(0, rows, size)
    ]
    return [np.concatenate(parts)[:rows] for parts in zip(*chunks, strict=True)]


def pad(array: np.ndarray, size: int, axis: int = 0) -> np.ndarray:
    """`array`, with its last row repeated until it has `size` rows."""
    if array.shape[axis] == size:
        return array
    return array.take(np.arange(size), axis=axis, mode="clip")
