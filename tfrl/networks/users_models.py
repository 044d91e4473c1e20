"""Calling a user's Keras layer or model on observations, and finding out in what form it wants each leaf."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest
from tfrl.networks.weights import layers_in
from tfrl.specs.nests import Path, leaves_by_path, pack

_SCALES = (keras.layers.Normalization, keras.layers.Rescaling)


class CriticInputs(NamedTuple):
    """What a model that values actions gets, and the spec of that. A model with one input gets the two joined.

    Attributes:
        observation: As for any other model.
        action: float32 `[B, size]`, with the bounds at -1 and 1.
    """

    observation: Nest
    action: Nest

    @property
    def shape(self) -> tuple[int]:
        """Of the spec: that of the one vector which joins the observation and the action."""
        return (sum(math.prod(spec.shape) for spec in tf.nest.flatten(self)),)


def joined(parts: Nest) -> tf.Tensor:
    """The leaves of a batch side by side, as float32 `[B, width]`. They may be Keras's symbolic tensors."""
    ops = keras.ops
    rows = [ops.reshape(ops.cast(x, "float32"), [-1, math.prod(x.shape[1:])]) for x in tf.nest.flatten(parts)]
    return ops.concatenate(rows, 1) if len(rows) > 1 else rows[0]


def call_encoder(encoder: keras.Layer, inputs: Nest, training: bool | None) -> Nest:
    """A frozen layer is never in training mode, or its dropout would be on."""
    return encoder(inputs, **({} if training is None else {"training": training and encoder.trainable}))


def call_model(model: keras.Layer, inputs: Nest, training: bool | None) -> tf.Tensor:
    """Gives a whole model the leaves in the structure of its own inputs."""
    leaves, declared = dict(leaves_by_path(inputs)), declared_inputs(model, inputs)
    if len(leaves) > 1 and not declared and (isinstance(model, keras.Sequential) or len(_inputs(model)) == 1):
        inputs = joined(inputs)
    elif isinstance(model, keras.Sequential):
        inputs = leaves[next(iter(declared or leaves))]
    elif declared:
        by_id = {id(symbol): leaves[path] for path, symbol in declared.items()}
        inputs = keras.tree.map_structure(lambda symbol: by_id[id(symbol)], _structure(model))
    return call_encoder(model, inputs, training)


def declared_inputs(layer: keras.Layer, inputs: Nest) -> dict[Path, keras.KerasTensor]:
    """The `keras.Input` that each leaf goes to, if the layer has them: by path, by name, or else in order."""
    symbols, paths = _inputs(layer), [path for path, _ in leaves_by_path(inputs)]
    if not symbols:
        return {}
    by_path = dict(leaves_by_path(_structure(layer)))
    if by_path.keys() <= set(paths):
        return by_path
    last_keys = {path[-1]: path for path in paths if path}
    names = [path[-1] if path and isinstance(path[-1], str) else symbol.name for path, symbol in by_path.items()]
    if set(names) <= last_keys.keys():
        return {last_keys[name]: symbol for name, symbol in zip(names, by_path.values(), strict=True)}
    return dict(zip(paths, by_path.values(), strict=True)) if len(paths) == len(symbols) else {}


def _inputs(layer: keras.Layer) -> Sequence[keras.KerasTensor]:
    return getattr(layer, "inputs", None) or ()


def _structure(model: keras.Model) -> Nest:
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


class Uses(NamedTuple):
    """Which leaves go, with their values unchanged, into which kind of layer.

    Attributes:
        embedded: Into an `Embedding`.
        limits: For those of them, how many ids each entry may take: the embedding's rows, or infinity.
        fitted: Into a layer that was fitted to them as they are: a frozen one, or one that rescales.
    """

    embedded: set[Path]
    limits: dict[Path, np.ndarray]
    fitted: set[Path]


def find_uses(layer: keras.Layer, call: Callable[[Nest], object], spec: Nest, numbers: Sequence[Path]) -> Uses:
    """Gives every entry of the input a number of its own, and sees where those arrive. That works for any layer.

    Args:
        layer: What to look into.
        call: Calls it on a batch.
        spec: That of the batch's rows.
        numbers: The only leaves for which `fitted` matters.
    """
    uses, specs = Uses(set(), {}, set()), dict(leaves_by_path(spec))
    watched = {id(x): x for x in layers_in(layer) if isinstance(x, keras.layers.Embedding) or (numbers and _fitted(x))}
    if not watched:
        return uses
    ends = np.cumsum([math.prod(leaf.shape) for leaf in specs.values()])
    entries = np.arange(ends[-1])

    def arrivals(factor: int, shift: int) -> list[tuple[keras.Layer, np.ndarray]]:
        """Each watched layer's inputs, as the entries that they would be."""
        pairs = zip(np.split(factor * entries + shift, ends[:-1]), specs.values(), strict=True)
        batch = [tf.constant(x.reshape(1, *s.shape), tf.float32 if s.dtype.is_floating else tf.int64) for x, s in pairs]
        with _recording(watched) as seen, contextlib.suppress(tf.errors.InvalidArgumentError):  # It may look them up.
            call(pack(spec, iter(batch)))
        return [(part, (values - shift) / factor) for part, values in seen]

    # A computed value may pass for an entry once, but not for the same one twice. The third has ids beyond any clip.
    first, second, far = arrivals(1, 2), arrivals(3, 7), arrivals(1, 10**6)
    for i, ((part, found), (_, again)) in enumerate(zip(first, second, strict=False)):
        if not (np.array_equal(found, again) and np.isin(found, entries).all()):
            continue
        for (path, leaf), reached in zip(specs.items(), np.split(np.isin(entries, found), ends[:-1]), strict=True):
            if reached.any():
                (uses.embedded if isinstance(part, keras.layers.Embedding) else uses.fitted).add(path)
                if isinstance(part, keras.layers.Embedding) and i < len(far) and np.array_equal(found, far[i][1]):
                    rows = np.where(reached, part.input_dim, np.inf).reshape(leaf.shape)
                    uses.limits[path] = np.minimum(uses.limits.get(path, np.inf), rows)
    return uses


def _fitted(layer: keras.Layer) -> bool:
    return isinstance(layer, _SCALES) or bool(layer.weights and not layer.trainable)


@contextlib.contextmanager
def _recording(layers: Mapping[int, keras.Layer]) -> Iterator[list[tuple[keras.Layer, np.ndarray]]]:
    """Inside, these layers list what they are given. An `Embedding` looks up row 0, since it may lack the others."""
    seen: list[tuple[keras.Layer, np.ndarray]] = []

    def watch(layer: keras.Layer) -> None:
        def call(inputs: Nest, *others: Any, **options: Any) -> Nest:
            if tf.executing_eagerly():  # Keras also traces a layer, to build it.
                given = [x for x in tf.nest.flatten(inputs) if tf.is_tensor(x) and x.dtype != tf.string]
                seen.extend((layer, x.numpy().astype(np.float64).ravel()) for x in given)
            embeds = isinstance(layer, keras.layers.Embedding)
            return type(layer).call(layer, tf.zeros_like(inputs) if embeds else inputs, *others, **options)

        layer.call = call

    for layer in layers.values():
        watch(layer)
    try:
        yield seen
    finally:
        for layer in layers.values():
            del layer.call
