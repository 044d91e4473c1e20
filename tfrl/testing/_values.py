"""Random values that fit a spec."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.specs import BoundedTensorSpec, CategoricalSpec
from tfrl.specs.actions import UNBOUNDED
from tfrl.specs.nests import map_leaves
from tfrl.specs.types import as_spec, bounds, categories, is_list_spec


def random_values(spec: Spec, batch_shape: int | Sequence[int] = (), *, seed: int | None = None) -> Nest:
    """Returns random NumPy values for any nest of specs or spaces, with the leading axes `batch_shape`.

    They are uniform between bounds and over categories. Floats without bounds are standard normal, and those with one
    bound are half-normal from it. Integers without bounds lie from -255 to 255, as far as their dtype allows.

    Example:
        >>> agent.train(random_values(agent.transition_spec, 32, seed=0))
    """
    outer = (batch_shape,) if isinstance(batch_shape, int | np.integer) else tuple(batch_shape)
    generator = np.random.default_rng(seed)
    return map_leaves(lambda leaf: np.asarray(_draw(leaf, (*outer, *leaf.shape), generator)), as_spec(spec))


def _draw(spec: tf.TensorSpec, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    dtype = spec.dtype.as_numpy_dtype
    if isinstance(spec, CategoricalSpec):
        return np.asarray(categories(spec, generator.integers(len(spec.values), size=shape)), dtype)
    if is_list_spec(spec):
        lists = (generator.integers(10**6, size=3).astype(str).tolist() for _ in np.ndindex(shape))
        return np.fromiter(lists, object).reshape(shape)
    if spec.dtype == tf.string:
        return generator.integers(10**6, size=shape).astype(str).astype(object)
    low, high = bounds(spec)
    if not spec.dtype.is_floating:
        if not isinstance(spec, BoundedTensorSpec):
            low, high = np.array(
                (0, 1) if spec.dtype.is_bool else (max(spec.dtype.min, -255), min(spec.dtype.max, 255))
            )
        return np.asarray(generator.integers(low, high, shape, dtype, endpoint=True))
    below, above = (np.abs(bound, dtype=np.float64) < UNBOUNDED for bound in (low, high))
    start, end = np.where(below, low, 0.0), np.where(above, high, 0.0)
    normal, share = generator.standard_normal(shape), generator.random(shape)
    ways = [(1 - share) * start + share * end, start + np.abs(normal), end - np.abs(normal)]
    return np.clip(np.select([below & above, below, above], ways, normal).astype(dtype), low, high).astype(dtype)
