"""Runs traced functions directly on TensorFlow's runtime. No other module uses its private API.

That buys two things. A call skips Python's argument binding, which costs more than a small network does.
And equal graphs share one XLA executable. TensorFlow never frees one, so a sweep that compiled anew
for each agent would grow by tens of megabytes an agent, and in the end run out of memory maps.

Where a TensorFlow lacks these private calls, plain `tf.function` does the job, more slowly.
"""

import contextlib
import functools
import hashlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.types.experimental import ConcreteFunction

from tfrl.internal.aliases import Array
from tfrl.internal.memory import require_memory_maps


def _private(module: str, name: str) -> Any:
    """Something from TensorFlow's private API, or None if this version lacks it."""
    with contextlib.suppress(ImportError):
        return getattr(importlib.import_module(f"tensorflow.{module}"), name, None)


_runtime = _private("python.eager.context", "context")
_execute = _private("python.eager.execute", "quick_execute")
_EagerTensor = _private("python.framework.ops", "EagerTensor")
_in_xla_context = _private("python.ops.control_flow_util", "GraphOrParentsInXlaContext")
_barrier = _private("compiler.tf2xla.ops.gen_xla_ops", "xla_optimization_barrier")
_local_devices = _private("python.client.device_lib", "list_local_devices")
_freeze = _private("python.framework.convert_to_constants", "convert_variables_to_constants_v2")

# These attributes only hold names, and don't affect what a function computes.
_LABELS = {"_class", "_gradient_op_type", "_user_specified_name"}

_shared: set[str] = set()  # The names of the functions that programs run under XLA.


class Program:
    """A concrete function of flat tensors that returns a flat list, ready for eager calls."""

    def __init__(self, function: ConcreteFunction, *, xla: bool) -> None:
        self._function = function  # The runtime forgets a function that nobody holds.
        self._name = (_share(function) if xla else function.function_def.signature.name).encode()
        self._captures = list(function.captured_inputs)
        self._outputs = len(function.outputs)
        self._xla = xla
        self._host = f"{_runtime().host_address_space()}/device:CPU:0"

    def __call__(self, arguments: Sequence[Array]) -> list[tf.Tensor]:
        runtime = _runtime()
        # Without a device, making a tensor runs an op to place it. It may share the array's memory, hence the copy.
        inputs = [x if isinstance(x, _EagerTensor) else _EagerTensor(np.array(x), self._host, None) for x in arguments]
        if self._xla:  # The options that a call carries are for the graph optimiser, and are slow to pass.
            return _execute(self._name, self._outputs, inputs + self._captures, (), runtime)
        return runtime.call_function(self._name, inputs + self._captures, self._outputs) or []


@functools.cache
def direct_calls_work() -> bool:
    """Whether this TensorFlow has what a `Program` needs. It tries one in both ways, on a graph that XLA never sees."""
    with tf.init_scope(), outside_strategy():
        function = tf.function(lambda x: [x + 1], autograph=False).get_concrete_function(tf.TensorSpec((), tf.int64))
        try:
            return all(Program(function, xla=xla)([np.int64(1)])[0].numpy() == 2 for xla in (False, True))
        except (AttributeError, TypeError):
            return False


def has_started() -> bool:
    """Whether TensorFlow has run anything, and so has read its flags."""
    return bool(_runtime and getattr(_runtime(), "_initialized", False))


def under_xla() -> bool:
    """Whether ops made now are for XLA to compile."""
    return bool(_in_xla_context) and not tf.executing_eagerly() and _in_xla_context(tf.compat.v1.get_default_graph())


def unfused(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the same values, and stops XLA from fusing their computation with the ops that use them."""
    return [_barrier([tensor])[0] for tensor in tensors] if _barrier and under_xla() else tensors


@contextlib.contextmanager
def outside_strategy() -> Iterator[None]:
    """A context in which this thread is in no `tf.distribute` scope. TensorFlow has no public way to leave one."""
    graph = tf.compat.v1.get_default_graph()
    names = ("_distribution_strategy_stack", "_variable_creator_stack") if tf.distribute.has_strategy() else ()
    stacks = {name: getattr(graph, name) for name in names}
    for name in stacks:
        setattr(graph, name, [])
    try:
        yield
    finally:
        for name, stack in stacks.items():
            setattr(graph, name, stack)


def device_memory(name: str) -> int | None:
    """The bytes that TensorFlow can still take on a GPU; None for any other device."""
    spec = tf.DeviceSpec.from_string(name)
    if spec.device_type != "GPU" or not (_local_devices and _runtime):
        return None
    limits = {device.name: device.memory_limit for device in _local_devices(_runtime().config)}
    limit = limits.get(short := f"/device:GPU:{spec.device_index}")
    return int(limit - tf.config.experimental.get_memory_info(short)["current"]) if limit else None


def frozen(function: ConcreteFunction) -> tuple[tf.compat.v1.GraphDef, list[str], list[str]]:
    """A concrete function's GraphDef, with constants for its variables, and the names of its inputs and outputs."""
    if _freeze is None:
        raise ModuleNotFoundError(f"TensorFlow {tf.__version__} can't freeze a graph. Export the format 'saved_model'.")
    fixed = _freeze(function, lower_control_flow=False)
    return fixed.graph.as_graph_def(), [x.name for x in fixed.inputs], [x.name for x in fixed.outputs]


def _share(function: ConcreteFunction) -> str:
    """Registers a copy of the function under a name made from what it computes, unless that is there. Returns the name.

    The copy doesn't hold the variables that the function captured. Its name is the same in every process, as XLA's
    persistent cache needs it to be.
    """
    definitions = [*function.graph.as_graph_def().library.function, function.function_def]
    name_of = _namer({definition.signature.name: definition for definition in definitions})
    root = name_of(function.function_def.signature.name)
    if root not in _shared:
        require_memory_maps()
        for definition in definitions:
            if not _runtime().has_function(name := name_of(definition.signature.name)):
                copy = type(definition).FromString(definition.SerializeToString())
                copy.signature.name = name
                for value in (value for node in copy.node_def for value in node.attr.values()):
                    for called in _called(value):
                        called.name = name_of(called.name)
                _runtime().add_function_def(copy)
        _shared.add(root)
    return root


def _called(attribute: Any) -> Sequence[Any]:
    """The functions that an attribute of an op names."""
    return [attribute.func] if attribute.HasField("func") else attribute.list.func


def _namer(definitions: dict[str, Any]) -> Callable[[str], str]:
    """From a function's name to a hash of it and all that it calls, in which every name is replaced by its position."""

    def attributes(values: Any) -> list[Any]:
        return [(key, attribute(values[key])) for key in sorted(values) if key not in _LABELS]

    def attribute(value: Any) -> Any:
        if called := _called(value):
            return [(digest(function.name), attributes(function.attr)) for function in called]
        return value.SerializeToString(deterministic=True)

    @functools.cache
    def digest(name: str) -> str:
        definition = definitions[name]
        inputs, outputs = definition.signature.input_arg, definition.signature.output_arg
        position = {item.name: i for i, item in enumerate([*inputs, *definition.node_def])}

        def source(edge: str) -> tuple[int, str]:
            node, _, output = edge.partition(":")
            return position[node], output

        parts: list[Any] = [attributes(definition.attr)]
        parts += [(argument.type, [str(handle) for handle in argument.handle_data]) for argument in inputs]
        parts += [(i, attributes(definition.arg_attr[i].attr)) for i in sorted(definition.arg_attr)]
        for node in definition.node_def:
            data = [source(edge) for edge in node.input if not edge.startswith("^")]
            after = sorted(position[edge[1:]] for edge in node.input if edge.startswith("^"))
            parts.append((node.op, node.device, data, after, attributes(node.attr)))
        parts += [source(definition.ret[output.name]) for output in outputs]
        parts += sorted(position[node] for node in definition.control_ret.values())
        return f"tfrl_{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"

    return digest
