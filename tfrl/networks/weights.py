"""Reaching into Keras's layers: their variables as TensorFlow's own, and the layers inside them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.internal.aliases import Variable


def raw(variable: Variable) -> tf.Variable:
    """The TensorFlow variable inside a Keras one. Anything else comes back as it is."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def tracked(*parts: keras.Layer | tf.Module) -> tf.Module:
    """A module that holds their variables.

    `tf.train.Checkpoint` and `tf.Module.variables` don't find Keras 3 layers that are in lists, as a Sequential's are.
    """
    holder = tf.Module()
    holder.values = [raw(variable) for part in parts for variable in part.variables]
    return holder


def layers_in(*layers: keras.Layer) -> list[keras.Layer]:
    """These and all the layers inside them. Keras has a public way to list those only for a model."""
    return [part for layer in layers for part in layer._flatten_layers()]  # noqa: SLF001


def cloned(model: keras.Model, copy: Callable[[keras.Layer], keras.Layer]) -> keras.Model:
    """A Sequential or functional model again, with what `copy` gives for each of its layers."""
    return keras.models.clone_model(model, clone_function=lambda x: copy(x) if isinstance(x, keras.Layer) else x)


@contextlib.contextmanager
def intercepted(layers: Iterable[keras.Layer], stand_in: Callable[..., Any], method: str = "call") -> Iterator[None]:
    """Inside, `stand_in(layer, ...)` takes the place of that method of each of these layers."""
    distinct = {id(layer): layer for layer in layers}.values()
    for layer in distinct:
        setattr(layer, method, functools.partial(stand_in, layer))
    try:
        yield
    finally:
        for layer in distinct:
            delattr(layer, method)


def refresh(*layers: keras.Layer) -> None:
    """Follows an assignment of weights: a `Normalization` layer computes with copies of its own."""
    for layer in layers_in(*layers):
        if isinstance(layer, keras.layers.Normalization) and layer.built:
            layer.finalize_state()


class Trainability:
    """Which weights of some layers are trainable. An optimiser's state, compiled calls and saves all depend on that."""

    def __init__(self, layers: Sequence[keras.Layer]) -> None:
        self._layers = [(layer, layer.trainable) for layer in layers_in(*layers)]  # Each before those inside it.
        self._weights = [(weight, weight.trainable) for layer in layers for weight in layer.weights]

    def require_same(self, caller: str) -> None:
        """Refuses any change since, and undoes it, so that the agent can still be saved."""
        if changed := [weight.path for weight, was in self._weights if weight.trainable != was]:
            for part, was in [*self._layers, *self._weights]:
                part.trainable = was
            raise ValueError(
                f"{caller}: trainable was changed for {changed[0]!r} after the agent was built, and has been set back. "
                "To freeze or unfreeze a layer, build a new agent with it so, copy each network with set_weights, "
                "and call sync_targets."
            )
