"""A small graph as Keras's own operations, which a `.keras` file holds without any code of ours.

The graph is translated op by op, so a policy's preprocessing and its head are written once, and a user's own work too.
Whatever doesn't depend on the arguments becomes a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfrl.internal.aliases import Nest
from tfrl.internal.runtime.in_numpy import Untranslatable, downstream, subscript

_ROWS = 1009  # The batch that is traced, so that every shape is known. No other axis is likely to be as long.

_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": ops.absolute,
    "AddV2": ops.add,
    "BiasAdd": ops.add,
    "Equal": ops.equal,
    "Exp": ops.exp,
    "Greater": ops.greater,
    "GreaterEqual": ops.greater_equal,
    "IsNan": ops.isnan,
    "Less": ops.less,
    "LessEqual": ops.less_equal,
    "Log": ops.log,
    "LogicalAnd": ops.logical_and,
    "LogicalNot": ops.logical_not,
    "LogicalOr": ops.logical_or,
    "MatMul": ops.matmul,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "NotEqual": ops.not_equal,
    "RealDiv": ops.true_divide,
    "Relu": ops.relu,
    "SelectV2": ops.where,
    "Sigmoid": ops.sigmoid,
    "Softmax": ops.softmax,
    "Softplus": ops.softplus,
    "Sqrt": ops.sqrt,
    "Square": ops.square,
    "Sub": ops.subtract,
    "Tanh": ops.tanh,
}
_REDUCTIONS = {"All": ops.all, "Any": ops.any, "Max": ops.max, "Mean": ops.mean, "Min": ops.min, "Sum": ops.sum}
_RESHAPES = {"EnsureShape", "ExpandDims", "Identity", "Reshape", "Squeeze", "StopGradient"}


def as_keras_ops(function: Callable[..., Nest], arguments: Sequence[keras.KerasTensor]) -> Nest:
    """What `function` gives for these symbolic batches. Its rows must not depend on each other."""
    traced: dict[str, Any] = {}

    def constants(*placeholders: tf.Tensor) -> dict[str, tf.Tensor]:
        results, graph = function(*placeholders), placeholders[0].graph
        varying = downstream(graph, {x.op for x in placeholders})
        needed, work = {x.name for x in tf.nest.flatten(results)}, []
        for tensor in reversed([output for op in graph.get_operations() for output in op.outputs]):
            if tensor.name in needed:
                work.append(tensor)
                needed.update(x.name for x in tensor.op.inputs if tensor.op in varying)
        traced.update(results=results, work=work[::-1], inputs=[x.name for x in placeholders])
        return {x.name: x for x in work if x.op not in varying}

    blanks = [tf.zeros([_ROWS, *x.shape[1:]], x.dtype) for x in arguments]
    fixed = tf.function(constants, autograph=False).get_concrete_function(*blanks)(*blanks)
    values = {name: _one_row(x.numpy()) for name, x in fixed.items()} | dict(
        zip(traced["inputs"], arguments, strict=True)
    )
    for tensor in traced["work"]:
        if tensor.name not in values:
            found = _counterpart(tensor, *(values[x.name] for x in tensor.op.inputs))
            # Keras promotes dtypes by rules of its own.
            values[tensor.name] = found if found.dtype == tensor.dtype.name else ops.cast(found, tensor.dtype.name)
    return tf.nest.map_structure(lambda x: values[x.name], traced["results"])


def _one_row(constant: Any) -> np.ndarray:
    """A constant for a whole batch has equal rows, and one of them broadcasts to a batch of any size."""
    return (
        constant[:1]
        if np.shape(constant)[:1] == (_ROWS,) and (constant == constant[:1]).all()
        else np.asarray(constant)
    )


def _counterpart(tensor: tf.Tensor, *given: Any) -> keras.KerasTensor:
    op, shape, x = tensor.op, [-1, *tensor.shape[1:]], given[0]
    match op.type:
        case kind if kind in _PLAIN and not (
            kind == "MatMul" and (op.get_attr("transpose_a") or op.get_attr("transpose_b"))
        ):
            return _PLAIN[kind](*given)
        case kind if kind in (*_RESHAPES, "BroadcastTo") and tensor.shape == op.inputs[0].shape:
            return x
        case kind if kind in _RESHAPES:
            return ops.reshape(x, shape)
        case "BroadcastTo":
            return ops.where(np.ones([1, *shape[1:]], bool), x, x)
        case kind if kind in _REDUCTIONS:
            return _REDUCTIONS[kind](x, tuple(np.ravel(given[1]).tolist()), op.get_attr("keep_dims"))
        case "Cast":
            return ops.cast(x, tensor.dtype.name)
        case "ArgMax":
            return ops.argmax(x, int(given[1]))
        case "ConcatV2":
            return ops.concatenate(list(given[:-1]), int(given[-1]))
        case "GatherV2" if tensor.dtype == tf.string:
            names = [name.decode() for name in x]
            return keras.layers.StringLookup(vocabulary=names, invert=True, num_oov_indices=0)(given[1])
        case "GatherV2" if not op.get_attr("batch_dims"):
            return ops.reshape(ops.take(x, given[1], int(given[2])), shape)
        case "OneHot" if op.get_attr("axis") == -1:
            return ops.where(ops.equal(ops.expand_dims(x, -1), np.arange(shape[-1])), given[2], given[3])
        case "Split":
            return ops.split(given[1], len(op.outputs), int(x))[tensor.value_index]
        case "Transpose":
            return ops.transpose(x, given[1].tolist())
        case "StridedSlice":
            return x[subscript(op, *given[1:])]
    raise Untranslatable(op.type)
