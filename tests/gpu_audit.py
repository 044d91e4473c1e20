"""What would keep a compiled function off a GPU, told without one. conftest.py asks it of every one."""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels


def obstacles(function):
    found = {f"an int32 variable, {variable.name}" for variable in function.variables if variable.dtype == tf.int32}
    graph = function.graph.as_graph_def()
    for node in [*graph.node, *(node for called in graph.library.function for node in called.node_def)]:
        types = tuple(sorted((name, value.type) for name, value in node.attr.items() if value.type))
        if _has_kernel(node.op, types, "XLA_CPU_JIT") and not _has_kernel(node.op, types, "XLA_GPU_JIT"):
            found.add(f"{node.op}, which XLA has only for a CPU")
    return found


@functools.cache
def _has_kernel(op, types, device):
    return any(
        all(dict(types).get(rule.name, 0) in (0, *rule.allowed_values.list.type) for rule in kernel.constraint)
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
        if kernel.device_type == device
    )
