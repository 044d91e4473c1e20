"""A loss's value in every mode, and where its gradient goes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.learners._minimizer import raw


def assert_matches_numpy(
    function: Callable[..., Any], expected: Any, arguments: Mapping[str, Any], *, rtol: float = 1e-5, atol: float = 1e-6
) -> None:
    """Checks a function's result eagerly, as a graph and under XLA. Shapes must be equal, and NaN never matches.

    Args:
        function: Such as a loss builder, with or without `tf.function`.
        expected: The result, as any nest of arrays; or a NumPy function that gives it from the same arguments.
        arguments: By name. Arrays are passed as tensors, and all else as it is.
        rtol: The relative tolerance.
        atol: The absolute one.
    """
    expected = expected(**arguments) if callable(expected) else expected
    tensors = {name: tf.convert_to_tensor(value) for name, value in arguments.items() if _is_array(value)}

    def call(tensors: dict[str, tf.Tensor]) -> Any:
        return _undecorated(function)(**{**arguments, **tensors})

    modes = {"eagerly": call, "as a graph": tf.function(call), "under XLA": tf.function(call, jit_compile=True)}
    for mode, run in modes.items():
        result = run(tensors)
        found, wanted = ([result], [expected]) if tf.is_tensor(result) else map(tf.nest.flatten, (result, expected))
        if (shapes := [tuple(np.shape(x)) for x in found]) != (others := [tuple(np.shape(x)) for x in wanted]):
            raise AssertionError(f"Run {mode}, the result's shapes are {shapes}, but NumPy's are {others}.")
        for ours, theirs in zip(found, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol, atol, equal_nan=False, err_msg=f"Run {mode}, against NumPy.")


def assert_gradients_flow(function: Callable[..., Any], into: Iterable[str], arguments: Mapping[str, Any]) -> None:
    """Checks that the gradient is finite, and that it is nonzero for the arguments named in `into` and no others.

    Args:
        function: Such as a loss builder.
        into: The names of the arguments that it should train.
        arguments: By name. Arrays of floats, variables, and built Keras layers are looked at.
    """
    given = {name: tf.convert_to_tensor(value) if _is_array(value) else value for name, value in arguments.items()}
    sources = {name: found for name, value in given.items() if (found := _sources(value))}
    wanted = {into} if isinstance(into, str) else set(into)
    for name in sorted(wanted - sources.keys()):
        raise ValueError(f"into names {name!r}, but the arguments that can have a gradient are {list(sources)}.")
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        result = function(**given)
    gradients = tape.gradient(result, sources, unconnected_gradients="zero")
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
    return isinstance(value, np.ndarray | tf.Tensor)


def _undecorated(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `tf.function` would be a graph even when called eagerly. That of a method is left as it is."""
    inner = getattr(function, "python_function", function)
    return function if "." in getattr(inner, "__qualname__", "").rpartition("<locals>.")[2] else inner


def _sources(value: Any) -> list[Any]:
    parts = value.trainable_variables if isinstance(value, keras.Layer) else [value]
    return [part for part in map(raw, parts) if tf.is_tensor(part) and part.dtype.is_floating]
