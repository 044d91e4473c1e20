"""Target networks."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfrl.internal.aliases import Variable
from tfrl.networks.weights import refresh


class Targets:
    """Pairs of a network and the target network that follows it, which starts as a copy.

    The two may share what isn't trained, such as a frozen encoder. Several pairs may share a layer, which moves once.
    """

    def __init__(self, pairs: Sequence[tuple[keras.Layer, keras.Layer]], trained: Sequence[Variable]) -> None:
        for pair in pairs:
            if not (isinstance(pair, Sequence) and len(pair) == 2):
                raise TypeError(f"targets must be a list of pairs (network, target), but holds {pair!r}.")
            network, target = pair
            if set(map(id, network.trainable_weights)) & set(map(id, target.weights)):
                raise ValueError(f"{network.name} shares weights with its target network. Build each from new layers.")
            if set(map(id, trained)) & set(map(id, target.weights)):
                raise ValueError(f"An objective trains the target {target.name}. A pair's order is (network, target).")
        self._pairs = list(pairs)
        self.copy()
        both = (two for network, target in pairs for two in zip(network.weights, target.weights, strict=True))
        self._moves = list({id(weight): (source, weight) for source, weight in both if weight is not source}.values())
        self.weights: list[Variable] = [weight for _, weight in self._moves]

    def copy(self) -> None:
        for network, target in self._pairs:
            target.set_weights(network.get_weights())
            refresh(network, target)

    def move_ops(self, tau: tf.Tensor) -> None:
        for source, weight in self._moves:
            if source.trainable:
                share = tf.cast(tau, weight.dtype)
                weight.assign((1 - share) * weight.value + share * source.value)
            else:
                weight.assign(source.value)
