"""Names for the types that a checker can't describe, so that a signature still says what it takes."""

from typing import Any, TypeAlias

Nest: TypeAlias = Any  # An array or a tensor, or dicts, tuples and lists of them.
Spec: TypeAlias = Any  # A `tf.TensorSpec` or a gymnasium space, or a nest of them.
Array: TypeAlias = Any  # A NumPy array or a scalar in eager code, and a tensor in a graph.
Seed: TypeAlias = Any  # An int32 tensor `[2]`, for stateless random ops.
Variable: TypeAlias = Any  # A Keras or a TensorFlow variable.
Json: TypeAlias = Any  # Plain data that JSON can hold.
EnvLike: TypeAlias = Any  # Whatever `tfrl.envs.make` takes or returns.
