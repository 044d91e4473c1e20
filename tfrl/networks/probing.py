"""Finding out what a user's layer does with each leaf, by calling it and watching the layers inside.

That works for a subclass too, which has no graph to read.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.networks.weights import intercepted, layers_in
from tfrl.specs.nests import Path, leaves_by_path, pack

Call: TypeAlias = Callable[[Nest], object]
_SCALES = (keras.layers.Normalization, keras.layers.Rescaling, keras.layers.Discretization)


def embedded_leaves(layer: keras.Layer, call: Call, spec: Spec) -> dict[Path, np.ndarray]:
    """The leaves that reach an `Embedding` unchanged, each with how many ids its entries may take.

    That is infinite for an entry that isn't embedded, or that the layer clips first. `call` gives the layer a batch of
    rows of `spec`. Every entry gets a number of its own, to be recognised by where it arrives.
    """
    tables = [part for part in layers_in(layer) if isinstance(part, keras.layers.Embedding)]
    shapes = {path: leaf.shape for path, leaf in leaves_by_path(spec)}
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    entries, limits = np.arange(ends[-1]), dict[Path, np.ndarray]()

    def by_leaf(values: np.ndarray) -> dict[Path, np.ndarray]:
        return {path: x.reshape(shapes[path]) for path, x in zip(shapes, np.split(values, ends[:-1]), strict=True)}

    def arrivals(factor: int, shift: int) -> list[tuple[keras.Layer, np.ndarray]]:
        seen = _inputs_of(tables, call, spec, by_leaf(factor * entries + shift)) if tables else []
        return [(table, (values - shift) / factor) for table, values in seen]

    # A computed value may pass for an entry once, but not for the same one twice. The third has ids beyond any clip.
    first, second, far = arrivals(1, 2), arrivals(3, 7), arrivals(1, 10**6)
    for i, ((table, found), (_, again)) in enumerate(zip(first, second, strict=False)):
        if np.array_equal(found, again) and np.isin(found, entries).all():
            rows = table.input_dim if i < len(far) and np.array_equal(found, far[i][1]) else np.inf
            for path, reached in by_leaf(np.isin(entries, found)).items():
                if reached.any():
                    limits[path] = np.minimum(limits.get(path, np.inf), np.where(reached, rows, np.inf))
    return limits


def fitted_leaves(layer: keras.Layer, call: Call, spec: Spec, among: Iterable[Path]) -> set[Path]:
    """Those leaves that reach a frozen layer, or one that scales or bins, without passing a layer that is trained."""
    fitted = [x for x in layers_in(layer) if isinstance(x, _SCALES) or (x.weights and not x.trainable)]
    if not (fitted and among):
        return set()
    zeros = {path: np.zeros(leaf.shape) for path, leaf in leaves_by_path(spec)}
    _inputs_of([], call, spec, zeros)  # Only a layer that has been built knows whether it has weights.
    trained = [x for x in layers_in(layer) if x.trainable_weights and len(layers_in(x)) == 1]

    def silenced(part: keras.Layer, *inputs: Any, **options: Any) -> Nest:
        return tf.nest.map_structure(tf.zeros_like, type(part).call(part, *inputs, **options))

    def seen(changes: Mapping[Path, np.ndarray]) -> list[bytes]:
        with intercepted(trained, silenced):
            return [values.tobytes() for _, values in _inputs_of(fitted, call, spec, zeros | dict(changes))]

    still = seen({})
    return {path for path in among if seen({path: zeros[path] + 1}) != still}


def _inputs_of(
    layers: Iterable[keras.Layer], call: Call, spec: Spec, row: Mapping[Path, np.ndarray]
) -> list[tuple[keras.Layer, np.ndarray]]:
    """What these layers are given in a call on one row. An `Embedding` then looks up row 0, as it may lack the rest."""
    seen: list[tuple[keras.Layer, np.ndarray]] = []

    def watched(layer: keras.Layer, inputs: Nest, *others: Any, **options: Any) -> Nest:
        if tf.executing_eagerly():  # Keras also traces a layer, to build it.
            given = [x for x in tf.nest.flatten(inputs) if tf.is_tensor(x) and x.dtype != tf.string]
            seen.extend((layer, x.numpy().astype(np.float64).ravel()) for x in given)
        inputs = tf.zeros_like(inputs) if isinstance(layer, keras.layers.Embedding) else inputs
        return type(layer).call(layer, inputs, *others, **options)

    batch = (
        tf.cast(row[path][None], tf.float32 if x.dtype.is_floating else tf.int64) for path, x in leaves_by_path(spec)
    )
    # The row may not suit the layer, as when an id is still one-hot. A true fault comes again in the first real call.
    with intercepted(layers, watched), contextlib.suppress(tf.errors.InvalidArgumentError, TypeError, ValueError):
        call(pack(spec, batch))
    return seen
