"""Calling a user's Keras layer or model on observations."""

import contextlib
import inspect
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.internal.aliases import Nest
from tfrl.networks.weights import intercepted, layers_in, refresh
from tfrl.specs.nests import Path, leaves_by_path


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


def kind_of_model(outputs: int, takes_actions: bool) -> str:
    """Tells apart the models that one function may make for an agent. A save holds one of each kind."""
    return f"{outputs} from observation{' and action' * takes_actions}"


def joined(parts: Nest) -> tf.Tensor:
    """The leaves of a batch side by side, as float32 `[B, width]`. They may be Keras's symbolic tensors."""
    ops = keras.ops
    rows = [ops.reshape(ops.cast(x, "float32"), [-1, math.prod(x.shape[1:])]) for x in tf.nest.flatten(parts)]
    return ops.concatenate(rows, 1) if len(rows) > 1 else rows[0]


def call_encoder(encoder: keras.Layer, inputs: Nest, training: bool | None) -> Nest:
    """`training` is None for symbolic inputs. A frozen layer is never in training mode, or its dropout would be on."""
    if training is None:
        return encoder(inputs)
    parts = layers_in(encoder)
    frozen = [x for x in parts if training and not x.trainable and "training" in inspect.signature(x.call).parameters]
    with intercepted(frozen, _not_training), _reading_weights(parts):
        return encoder(inputs, training=training)


def warn_of_squashing(model: keras.Layer) -> None:
    """Agents apply their own tanh or softmax, and a second one silently narrows what the policy can do."""
    last = model.layers[-1] if _inputs(model) or isinstance(model, keras.Sequential) else None
    name = (
        "softmax"
        if isinstance(last, keras.layers.Softmax)
        else getattr(getattr(last, "activation", None), "__name__", "")
    )
    if name in ("tanh", "sigmoid", "softmax"):
        warnings.warn(
            f"A model ends in {name}, which limits its outputs. tfrl takes them as values, logits or actions before "
            "tanh, so the last layer should have no activation.",
            stacklevel=2,
        )


def _not_training(layer: keras.Layer, *inputs: Any, **options: Any) -> Nest:
    return type(layer).call(layer, *inputs, **options | {"training": False})


@contextlib.contextmanager
def _reading_weights(layers: Sequence[keras.Layer]) -> Iterator[None]:
    """A `Normalization` computes with copies of its weights. Made in the graph, those follow any later assignment."""
    kept = [(x, x.mean, x.variance) for x in layers if isinstance(x, keras.layers.Normalization) and x.built]
    try:
        refresh(*(layer for layer, *_ in kept))
        yield
    finally:
        for layer, mean, variance in kept:
            layer.mean, layer.variance = mean, variance


def call_model(model: keras.Layer, inputs: Nest, training: bool | None) -> tf.Tensor:
    """Gives a whole model the leaves in the structure of its own inputs."""
    leaves, declared = dict(leaves_by_path(inputs)), declared_inputs(model, inputs)
    if len(leaves) > 1 and not declared and (isinstance(model, keras.Sequential) or len(_inputs(model)) == 1):
        inputs = joined(inputs)
        for shape in (x.shape[1:] for x in _inputs(model) if x.shape[1:] != tuple(inputs.shape[1:])):
            raise ValueError(
                f"The model {model.name!r} has one input, so it gets all {len(leaves)} leaves, with any action, joined "
                f"in a vector of {inputs.shape[1]}. But that input has the shape {shape}."
            )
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
