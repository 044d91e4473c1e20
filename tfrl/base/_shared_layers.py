"""Frozen layers that several networks share. A Keras config describes one model, and so can't say that."""

import collections
from collections.abc import Mapping, Sequence

import keras

from tfrl.networks.weights import cloned, layers_in


def shared_layers(made: Sequence[keras.Layer]) -> dict[int, int]:
    """From the `id` of each layer that is inside more than one of these, to a number for it."""
    counts = collections.Counter(id(part) for layer in made for part in _weighted(layer))
    return {key: number for number, key in enumerate(key for key, count in counts.items() if count > 1)}


def places_of(shared: Mapping[int, int], layer: keras.Layer) -> list[list[int]]:
    """For each shared layer inside this one, its place there and its number."""
    return [[place, shared[id(part)]] for place, part in enumerate(_weighted(layer)) if id(part) in shared]


def with_shared(layer: keras.Layer, places: Sequence[Sequence[int]], shared: dict[int, keras.Layer]) -> keras.Layer:
    """`layer`, with the layers of `shared` at those places. Where that lacks one yet, it gains this one's."""
    parts = _weighted(layer)
    numbers = {id(parts[place]): number for place, number in places}

    def relinked(part: keras.Layer) -> keras.Layer:
        if id(part) in numbers:
            return shared.setdefault(numbers[id(part)], part)
        if numbers.keys().isdisjoint(map(id, layers_in(part))):
            return part
        return cloned(part, relinked)

    return relinked(layer)


def _weighted(layer: keras.Layer) -> list[keras.Layer]:
    return [part for part in layers_in(layer) if part.weights]
