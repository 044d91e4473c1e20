"""What would keep a program or an op off a GPU, told without one from the CUDA build's registry of kernels.

conftest.py asks it of every compiled function, and platform/test_gpu.py of eager ops.
"""

import contextlib
import functools

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels, op_callbacks

_ON_THE_HOST = {tf.string.as_datatype_enum}  # No GPU holds text.


def obstacles(function, *, xla):
    graph = function.graph.as_graph_def()
    called = [part for part in graph.library.function if xla or not _is_for_xla(part)]
    found = {f"an int32 variable, {x.name}" for x in function.variables if xla and x.dtype == tf.int32}
    for node in [*graph.node, *(node for part in called for node in part.node_def)]:
        types = tuple(sorted((name, value.type) for name, value in node.attr.items() if value.type))
        if xla and _has_kernel(node.op, types, "XLA_CPU_JIT") and not _has_kernel(node.op, types, "XLA_GPU_JIT"):
            found.add(f"{node.op}, which XLA has only for a CPU")
        elif not xla and "CPU" not in node.device and node.op != "PyFunc" and _is_for_a_cpu_only(node.op, types):
            found.add(_described(node.op, types))
    return found


@contextlib.contextmanager
def eager_obstacles():
    """Gives a set, which gets every eager op inside that a GPU lacks and that wasn't sent to the CPU."""
    found = set()

    def audit(op, inputs, attrs, outputs, op_name=None, graph=None):
        if graph is None and "CPU" not in context.context().device_name:
            named = dict(zip(attrs[::2], attrs[1::2], strict=True)) if attrs else {}
            kinds = {rule.name for kernel in _kernels(op) for rule in kernel.constraint}
            types = tuple(sorted((k, tf.as_dtype(x).as_datatype_enum) for k, x in named.items() if k in kinds))
            if _is_for_a_cpu_only(op, types):
                found.add(_described(op, types))

    op_callbacks.add_op_callback(audit)
    try:
        yield found
    finally:
        op_callbacks.remove_op_callback(audit)


def has_cuda_registry():
    return _has_kernel("MatMul", (), "GPU")


def _is_for_xla(definition):
    return "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b


def _is_for_a_cpu_only(op, types):
    elsewhere = _has_kernel(op, types, "GPU") or _has_kernel(op, types, "DEFAULT")
    textual = _ON_THE_HOST & {number for _, number in types}
    return has_cuda_registry() and _has_kernel(op, types, "CPU") and not (elsewhere or textual)


def _described(op, types):
    return f"{tf.compat.as_str(op)} on {', '.join(tf.as_dtype(number).name for _, number in types)}"


@functools.cache
def _kernels(op):
    return kernels.get_registered_kernels_for_op(op).kernel


@functools.cache
def _has_kernel(op, types, device):
    return any(
        all(dict(types).get(rule.name, 0) in (0, *rule.allowed_values.list.type) for rule in kernel.constraint)
        for kernel in _kernels(op)
        if kernel.device_type == device
    )
