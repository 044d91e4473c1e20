"""A small graph run by NumPy, where one call to TensorFlow would cost several times its arithmetic.

The graph is translated op by op, so a policy is written once, and a user's own gains too. Whatever doesn't depend on
the arguments, such as the weights, is left to TensorFlow, which computes it when asked.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.compiled import Compiled

_MOST_NUMBERS = 2**19  # In the weights. A larger network is worth TensorFlow's threads, or its GPU.

_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "AddV2": np.add,
    "BiasAdd": np.add,
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Equal": np.equal,
    "Exp": np.exp,
    "IsNan": np.isnan,
    "Log": np.log,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "RealDiv": np.divide,
    "Relu": lambda x: np.maximum(x, 0),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Transpose": lambda x, axes: x.transpose(axes),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"Any": np.any, "Max": np.max, "Mean": np.mean, "Sum": np.sum}
_RESHAPES = {"EnsureShape", "ExpandDims", "Identity", "Reshape", "Squeeze", "StopGradient"}
_SLICE_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


class Untranslatable(Exception):
    """The graph has to stay in TensorFlow."""


class InNumPy:
    """Runs `function(seed, *arguments)` in NumPy. It must return a list of tensors, and have no side effects.

    Its stateless random ops draw from NumPy: the same distributions, but other numbers.

    Args:
        function: Builds the ops.
        signature: The specs of `arguments`.
        counter: A scalar variable that changes too often for `refresh`. Each call passes its value.
    """

    def __init__(
        self, function: Callable[..., Sequence[tf.Tensor]], signature: Sequence[tf.TensorSpec], counter: Any
    ) -> None:
        self._function, self._counter = function, counter
        self._bits = np.random.Philox(0)
        self._random, self._start = np.random.Generator(self._bits), self._bits.state
        self._blanks = [np.zeros(2, np.int32), *(np.zeros(s.shape, s.dtype.as_numpy_dtype) for s in signature)]
        self._fixed = Compiled(self._translate, jit_compile=False)
        self.refresh()

    def restart(self, key: int) -> None:
        """Sets the random key. Draws depend only on `key` and a call's `position`."""
        self._start["state"]["key"][0] = key

    def refresh(self) -> None:
        """Reads the variables again."""
        tensors = self._fixed(*self._blanks)
        for slot, tensor in zip(self._fixed_slots, tensors, strict=True):
            self._values[slot] = tensor.numpy()

    @np.errstate(all="ignore")
    def __call__(self, position: int, count: int, *arguments: np.ndarray) -> list[np.ndarray]:
        values = self._values
        values[: 1 + len(arguments)] = np.int64(count), *arguments
        self._start["state"]["counter"][2] = position
        self._bits.state = self._start
        for slot, function, first, others in self._steps:
            values[slot] = function(*others(values)) if others else function(values[first])
        return [np.array(values[slot]) for slot in self._results]

    def _translate(self, seed: tf.Tensor, *arguments: tf.Tensor) -> list[tf.Tensor]:
        """Makes `_steps` while the function is traced, and returns the tensors that they need from TensorFlow."""
        graph, results = seed.graph, self._function(seed, *arguments)
        handles = [inner.name for outer, inner in graph.captures if outer is self._counter.handle]
        reads = [op for op in graph.get_operations() if op.type == "ReadVariableOp" and op.inputs[0].name in handles]
        slots = {op.outputs[0].name: 0 for op in reads} | {x.name: 1 + i for i, x in enumerate(arguments)}
        varying = downstream(graph, {seed.op, *reads, *(argument.op for argument in arguments)})

        needed, work = {result.name for result in results}, []
        for tensor in reversed([output for op in graph.get_operations() for output in op.outputs]):
            if tensor.name in needed and tensor.name not in slots:
                function, count = _counterpart(tensor, self._random) if tensor.op in varying else (None, 0)
                sources = [source.name for source in list(tensor.op.inputs)[:count]]
                needed.update(sources)
                work.append((tensor, function, sources))

        self._values: list[Any] = [None] * (1 + len(arguments))
        self._steps: list[tuple[int, Callable[..., Any], int, Any]] = []
        fixed: dict[int, tf.Tensor] = {}
        for tensor, function, sources in reversed(work):
            places = [slots[name] for name in sources]
            if function is _unchanged:
                slots[tensor.name] = places[0]
                continue
            slots[tensor.name] = slot = len(self._values)
            self._values.append(None if function else tf.get_static_value(tensor))
            if function:
                self._steps.append((slot, function, places[0], operator.itemgetter(*places) if places[1:] else None))
            elif self._values[slot] is None:
                fixed[slot] = tensor
        self._results, self._fixed_slots = [slots[result.name] for result in results], list(fixed)
        if sum(tensor.shape.num_elements() or 0 for tensor in fixed.values()) > _MOST_NUMBERS:
            raise Untranslatable("The weights are too many.")
        return list(fixed.values())


def downstream(graph: tf.Graph, sources: set[tf.Operation]) -> set[tf.Operation]:
    """The `sources` and all ops that depend on them. It refuses any op with a side effect or a state."""
    found = set(sources)
    for op in graph.get_operations():
        if op.op_def.is_stateful and op.type != "ReadVariableOp":
            raise Untranslatable(op.type)
        if any(source.op in found for source in op.inputs):
            found.add(op)
    return found


def _unchanged(x: np.ndarray) -> np.ndarray:
    return x


def _counterpart(tensor: tf.Tensor, random: np.random.Generator) -> tuple[Callable[..., Any], int | None]:
    """The function that computes `tensor`, and how many of its op's first inputs that takes. None means all."""
    if not tensor.shape.is_fully_defined() or tensor.dtype in (tf.string, tf.float16, tf.bfloat16):
        raise Untranslatable(tensor.name)
    op, shape, dtype = tensor.op, tuple(tensor.shape), tensor.dtype.as_numpy_dtype
    match op.type:
        case kind if kind in (*_RESHAPES, "BroadcastTo") and shape == op.inputs[0].shape:
            return _unchanged, 1
        case "BroadcastTo":
            return np.broadcast_to, None
        case kind if kind in _PLAIN and not (kind == "BiasAdd" and op.get_attr("data_format") == b"NCHW"):
            return _PLAIN[kind], None
        case kind if kind in _RESHAPES:
            return operator.methodcaller("reshape", shape), 1
        case kind if kind in _REDUCTIONS:
            reduce = functools.partial(_REDUCTIONS[kind], keepdims=op.get_attr("keep_dims"))
            return lambda x, axes: reduce(x, tuple(np.ravel(axes))).astype(dtype), None
        case "Cast":
            return operator.methodcaller("astype", dtype), 1
        case "MatMul" if not (op.get_attr("transpose_a") or op.get_attr("transpose_b")):
            return np.dot, None
        case "ArgMax":
            return lambda x, axis: x.argmax(axis).astype(dtype, copy=False), None
        case "ConcatV2":
            return lambda *parts: np.concatenate(parts[:-1], parts[-1]), None
        case "GatherV2" if not op.get_attr("batch_dims"):
            return lambda x, indices, axis: x.take(indices, axis), None
        case "OneHot" if op.get_attr("axis") == -1:
            choices = np.arange(shape[-1])
            return lambda indices, _, on, off: np.where(indices[..., None] == choices, on, off), None
        case "Split":
            return lambda axis, x: np.split(x, len(op.outputs), axis)[tensor.value_index], None
        case "StridedSlice" if all(tf.get_static_value(x) is not None for x in list(op.inputs)[1:]):
            return operator.itemgetter(subscript(op, *map(tf.get_static_value, list(op.inputs)[1:]))), 1
        case "StatelessRandomNormalV2":
            return lambda _: random.standard_normal(shape, dtype), 1
        case "StatelessRandomUniformV2":
            return lambda _: random.random(shape, dtype), 1
        case "StatelessMultinomial":  # The highest of the logits, each with Gumbel noise, is a draw from their softmax.
            noise = (*shape, op.inputs[0].shape[1])
            return lambda logits: (logits[:, None] + random.gumbel(size=noise)).argmax(2).astype(dtype, copy=False), 1
    raise Untranslatable(op.type)


def subscript(op: tf.Operation, *ranges: np.ndarray) -> tuple[Any, ...]:
    """The subscript that a strided slice stands for, from its starts, ends and strides."""
    key: list[Any] = []
    for axis, (start, end, stride) in enumerate(zip(*(part.tolist() for part in ranges), strict=True)):
        marks = {name for name in _SLICE_MASKS if op.get_attr(f"{name}_mask") >> axis & 1}
        plain = slice(None if "begin" in marks else start, None if "end" in marks else end, stride)
        special = {"ellipsis": ..., "new_axis": None, "shrink_axis": start}
        key.append(next((special[name] for name in special if name in marks), plain))
    return tuple(key)
