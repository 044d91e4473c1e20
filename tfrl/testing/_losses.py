"""Assertions on a loss's value, in every execution mode, and on its gradients."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.networks.weights import raw
from tfrl.specs.nests import label, leaves_by_path


def assert_matches_numpy(
    function: Callable[..., Any], expected: Any, arguments: Mapping[str, Any], *, rtol: float = 1e-5, atol: float = 1e-6
) -> None:
    """Checks a function's result eagerly, as a graph and under XLA. Shapes must be equal, and NaN never matches.

    Args:
        function: Such as a loss builder, with or without `tf.function`.
        expected: The result, as any nest of arrays; or a NumPy function that gives it from the same arguments.
        arguments: By name. Arrays, in nests too, are passed as tensors, and all else as it is.
        rtol: The relative tolerance.
        atol: The absolute tolerance.

    Example:
        >>> assert_matches_numpy(ddpg.build_actor_loss, lambda q_t: -q_t.mean(), {"q_t": np.ones(8)})
    """
    expected = expected(**arguments) if callable(expected) else expected
    leaves = tf.nest.flatten(arguments)

    def call(tensors: dict[int, tf.Tensor]) -> Any:
        given = tf.nest.pack_sequence_as(arguments, [tensors.get(i, leaf) for i, leaf in enumerate(leaves)])
        return _undecorated(function)(**given)

    modes = {"eagerly": call, "as a graph": tf.function(call), "under XLA": tf.function(call, jit_compile=True)}
    for mode, run in modes.items():
        result = run({i: tf.convert_to_tensor(leaf) for i, leaf in enumerate(leaves) if _is_array(leaf)})
        found = dict(leaves_by_path(result))
        wanted = {(): expected} if tf.is_tensor(result) else dict(leaves_by_path(expected))
        ours, theirs = ({label(path): tuple(np.shape(x)) for path, x in side.items()} for side in (found, wanted))
        if ours != theirs:
            raise AssertionError(f"Run {mode}, the result's shapes are {ours}, but NumPy's are {theirs}.")
        for path, value in found.items():
            message = f"Run {mode}, {label(path)} against NumPy's."
            np.testing.assert_allclose(value, wanted[path], rtol, atol, equal_nan=False, err_msg=message)


def assert_gradients_flow(function: Callable[..., Any], into: Iterable[str], arguments: Mapping[str, Any]) -> None:
    """Checks that the gradient is finite, and that it is nonzero for the arguments named in `into` and no others.

    Args:
        function: Such as a loss builder. Of a tuple, such as a loss with its metrics, only the first entry counts.
        into: The names of the arguments that it should train.
        arguments: By name. Arrays of floats, variables, modules and built Keras layers are looked at, in nests too.

    Example:
        >>> assert_gradients_flow(ddpg.build_actor_loss, ["q_t"], {"q_t": np.ones(8)})
    """
    given = tf.nest.map_structure(lambda leaf: tf.convert_to_tensor(leaf) if _is_array(leaf) else leaf, dict(arguments))
    sources = {name: found for name, value in given.items() if (found := _sources(value))}
    wanted = {into} if isinstance(into, str) else set(into)
    for name in sorted(wanted - sources.keys()):
        raise ValueError(f"into names {name!r}, but the arguments that can have a gradient are {list(sources)}.")
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        result = function(**given)
    results, generator = tf.nest.flatten(result[0] if isinstance(result, tuple) else result), np.random.default_rng(0)
    # In a plain sum, the gradients of a result's entries could cancel.
    weights = [tf.constant(generator.uniform(0.5, 1.5, tuple(part.shape)), part.dtype) for part in results]
    gradients = tape.gradient(results, sources, weights, unconnected_gradients="zero")
    problems = []
    for name, parts in gradients.items():
        values = np.concatenate([np.ravel(tf.convert_to_tensor(part)) for part in parts])
        if not np.isfinite(values).all():
            problems.append(f"The gradient for {name!r} is not finite.")
        elif values.any() != (name in wanted):
            problems.append(f"No gradient reaches {name!r}." if name in wanted else f"A gradient leaks into {name!r}.")
    if problems:
        raise AssertionError(" ".join(problems))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | tf.Tensor)


def _undecorated(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `tf.function` would be a graph even when called eagerly. That of a method is left as it is."""
    inner = getattr(function, "python_function", function)
    return function if "." in getattr(inner, "__qualname__", "").rpartition("<locals>.")[2] else inner


def _sources(value: Any) -> list[Any]:
    parts = tf.nest.flatten([getattr(leaf, "trainable_variables", leaf) for leaf in tf.nest.flatten(value)])
    return [part for part in map(raw, parts) if tf.is_tensor(part) and part.dtype.is_floating]
