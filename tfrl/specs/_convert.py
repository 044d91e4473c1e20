"""Specs from gymnasium's spaces and from other libraries' specs."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from gymnasium import spaces

from tfrl.specs._types import BoundedTensorSpec, CategoricalSpec, DiscreteSpec, MultiBinarySpec


def from_space(space: spaces.Space[Any]) -> Any:
    """The spec of a gymnasium space. `Dict` and `Tuple` give a dict and a tuple of specs."""
    match space:
        case spaces.Box():
            return BoundedTensorSpec(space.shape, space.dtype, space.low, space.high)
        case spaces.Discrete():
            return DiscreteSpec((), space.dtype, space.start, int(space.start) + int(space.n) - 1)
        case spaces.MultiDiscrete():
            return DiscreteSpec(space.shape, space.dtype, space.start, space.start + (space.nvec - 1))
        case spaces.MultiBinary():
            return MultiBinarySpec(space.shape, space.dtype)
        case spaces.Dict():
            return {key: from_space(part) for key, part in space.spaces.items()}
        case spaces.Tuple():
            return tuple(from_space(part) for part in space.spaces)
    raise TypeError(
        f"Expected a gymnasium Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, but got {space!r}. "
        "Wrap the environment so that its observations and actions have a fixed shape."
    )


def as_spec(spec: Any) -> Any:
    """A nest of tfrl's specs, from any nest of specs and spaces."""
    if isinstance(spec, spaces.Space):
        return from_space(spec)
    if spec is None:
        return ()
    if isinstance(spec, Mapping):
        return {key: as_spec(part) for key, part in spec.items()}
    if hasattr(spec, "_make"):
        return spec._make(map(as_spec, spec))
    if isinstance(spec, list | tuple):
        return (list if isinstance(spec, list) else tuple)(map(as_spec, spec))
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")) or hasattr(spec, "__array__"):
        raise TypeError(
            f"Expected a spec such as tf.TensorSpec, a gymnasium space, or a nest of them, but got {spec!r}."
        )
    if not tf.TensorShape(spec.shape).is_fully_defined():
        raise ValueError(f"A spec needs a fixed shape, without a batch dimension, but got {spec!r}.")
    if isinstance(spec, BoundedTensorSpec | CategoricalSpec):
        return spec
    name = getattr(spec, "name", None)
    if hasattr(spec, "minimum"):
        return BoundedTensorSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum, name)
    return tf.TensorSpec(spec.shape, spec.dtype, name)
