"""How tfrl compiles and calls a function: traced once for each shape, and cheap to call."""

import collections
import contextlib
import functools
import re
import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Array
from tfrl.internal.runtime.devices import without_tf32
from tfrl.internal.runtime.programs import Program, direct_calls_work, outside_strategy

_tracing = threading.local()  # Its `depth` counts the `Compiled` functions that this thread is tracing.
_UNSUPPORTED = re.compile(r"unsupported operations when trying to compile graph .*?: (\w+) \(", re.DOTALL)
_CALLS = {
    "StringFormat": "tf.print",
    "PrintV2": "tf.print",
    "EagerPyFunc": "tf.py_function",
    "PyFunc": "tf.numpy_function",
}


class Compiled:
    """A function from tensors to a flat list of tensors, run as one graph where its variables are.

    Positional arguments are NumPy arrays or tensors; keyword arguments are Python constants, and each
    new value traces again. It can be called eagerly or inside another graph, and under
    `tf.config.run_functions_eagerly(True)` it is plain Python. The caller holds a lock.

    `variant` returns a key for anything else that tracing depends on. Each new key traces again.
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

    def __call__(self, *arguments: Array, **constants: Hashable) -> Sequence[tf.Tensor]:
        if tf.config.functions_run_eagerly():
            with outside_strategy():
                return self._function(*map(tf.convert_to_tensor, arguments), **constants)
        key = (*[(tuple(value.shape), value.dtype) for value in arguments], *constants.items(), self._variant())
        if (trace := self._traces.get(key)) is None:
            signature = [tf.TensorSpec(value.shape, value.dtype) for value in arguments]
            function = functools.partial(self._function, **constants)
            trace = self._traces[key] = _Trace(function, signature, self._jit_compile)
        return trace(arguments)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_traces": {}}


class Numbers:
    """A config's numeric options, as attributes that are tensors.

    In a compiled function they are read from one variable, so that agents which differ only in them share a program.
    Checkpoints don't see that variable, so restoring one doesn't override the config. Anywhere else, as in an export,
    they are constants.
    """

    def __init__(self, dtype: tf.DType, **values: object) -> None:
        self._values = {name: float(value) for name, value in values.items() if isinstance(value, int | float)}
        with np.errstate(over="ignore"):
            self._variable = tf.Variable(np.array(list(self._values.values()), dtype.as_numpy_dtype), trainable=False)

    def __getattr__(self, name: str) -> tf.Tensor:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(name)
        if not getattr(_tracing, "depth", 0):
            return tf.constant(self._values[name], self._variable.dtype)
        return self._variable.read_value()[list(self._values).index(name)]


class _Trace:
    def __init__(self, function: Callable[..., Sequence[tf.Tensor]], signature: list[tf.TensorSpec], jit: bool) -> None:
        def tfrl_call(*arguments: tf.Tensor) -> list[tf.Tensor]:
            _tracing.depth = getattr(_tracing, "depth", 0) + 1
            try:
                return list(function(*arguments))
            finally:
                _tracing.depth -= 1

        traced = tf.function(tfrl_call, jit_compile=jit, autograph=False)
        with outside_strategy():
            self._concrete = traced.get_concrete_function(*signature)
        self._program = Program(self._concrete, xla=jit) if direct_calls_work() else None
        # XLA can't reach a variable on another device. With only one, the scope would be wasted time.
        variables = self._concrete.variables if len(tf.config.list_logical_devices()) > 1 else ()
        devices = collections.Counter(variable.device for variable in variables)  # A buffer may be elsewhere.
        self._device = max(devices, key=devices.__getitem__, default=None)

    def __call__(self, arguments: Sequence[Array]) -> Sequence[tf.Tensor]:
        with tf.device(self._device) if self._device else contextlib.nullcontext(), without_tf32():
            try:
                return (
                    self._program(arguments) if self._program and tf.executing_eagerly() else self._concrete(*arguments)
                )
            except tf.errors.InvalidArgumentError as error:
                if (found := _UNSUPPORTED.search(error.message)) is None:
                    raise
        # Out here, the error doesn't drag XLA's own along, which runs to dozens of lines.
        raise ValueError(
            f"XLA can't compile {_CALLS.get(found[1], f'the op {found[1]}')}, which a loss, a layer or an environment "
            "uses. Take it out, or pass jit_compile=False. To watch a value, return it among the loss's metrics."
        )


def bucket(size: int) -> int:
    """The next power of two. XLA compiles for each new shape, so sizes that vary are padded to this."""
    return 1 << max(size - 1, 0).bit_length()


def in_chunks(
    function: Callable[..., Sequence[tf.Tensor]], leaves: Sequence[Array], most: int, least: int = 1
) -> list[np.ndarray]:
    """Applies a row-wise function to one or more rows, in chunks, and joins the results.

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
