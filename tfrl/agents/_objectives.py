"""What an agent changes in the objectives that its `Wiring` declares."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.agents._wiring import Wiring
from tfrl.learners import Objective
from tfrl.networks import Network
from tfrl.networks.weights import raw


def with_one_trainer(objectives: Sequence[Objective], encoder: keras.Layer) -> list[Objective]:
    """Leaves a shared encoder to the first objective that has it. That is the critics', as in SAC-AE and DrQ."""
    having = [x for x in objectives if any(isinstance(part, Network) and part.encoder is encoder for part in x.trains)]
    later = set(map(id, having[1:]))
    return [dataclasses.replace(x, spares=[*x.spares, encoder]) if id(x) in later else x for x in objectives]


def without_stale_targets(wiring: Wiring, layers: Mapping[str, keras.Layer]) -> list[Objective]:
    """The objectives, whose losses refuse to read any of these layers that looks like a forgotten target.

    Such a layer has a trained network's shapes and isn't frozen, though nothing will ever change its weights.
    """
    objectives = list(wiring.objectives)
    parts = [wiring.network, *(part for objective in objectives for part in objective.trains)]
    trained = [part for part in parts if isinstance(part, keras.Layer)]
    targets = [pair[-1] for pair in wiring.targets if isinstance(pair, Sequence)]
    moving = {id(weight) for part in [*trained, *targets] for weight in part.weights}
    for name, layer in layers.items():
        idle = layer.trainable_weights and moving.isdisjoint(map(id, layer.trainable_weights))
        if idle and _shapes(layer) in map(_shapes, trained):
            objectives = [dataclasses.replace(x, loss=_refusing_to_read(name, layer, x.loss)) for x in objectives]
    return objectives


def _shapes(layer: keras.Layer) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in layer.trainable_weights]


def _refusing_to_read(name: str, layer: keras.Layer, loss: Callable[..., Any]) -> Callable[..., Any]:
    def checked(batch: Any, seed: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:  # It lists the variables that are read.
            result = loss(batch, seed)
        if set(map(id, tape.watched_variables())) & {id(raw(w)) for w in layer.trainable_weights}:
            raise ValueError(
                f"A loss reads the network {name!r}, which would keep its random weights: no objective trains it, and "
                "it isn't in the Wiring's targets. Add (network, target) there or, if it should stay as it is or you "
                "update it yourself, set its trainable to False in build."
            )
        return result

    return checked
