"""The one network that actors, critics and value functions are made of."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.devices import where_xla_runs, without_tf32
from tfrl.internal.runtime.keras_settings import float32_by_default
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import zeros
from tfrl.networks._layers import Hidden, ImageEncoder, Parallel, hidden_blocks
from tfrl.networks.preprocessor import Preprocessor
from tfrl.networks.weights import refresh, tracked
from tfrl.specs.types import is_image

_TRAINED_OTHERWISE = (keras.layers.BatchNormalization, keras.layers.Dropout)


class Network(keras.Model):
    """A Keras model from observations, and optionally actions, to float32 `[B, outputs]` or `[B, heads, outputs]`.

    The observation goes through the preprocessor and the encoder, is flattened and concatenated with the
    action and with a flag for each value that may be missing, and goes through dense layers. The constructor builds
    the weights. Call it as `network(observations)` or `network(observations, actions)`, with `training=True` only in
    the loss that trains it.

    Args:
        observation_spec: A nest of specs, or a `Preprocessor` to share with other networks.
        outputs: The width of the last, linear layer.
        action_size: The width of the action input `[B, action_size]`; 0 for none.
        heads: How many sets of dense layers follow the one encoder. They run as one batched computation.
        hidden_sizes: The widths of the dense layers before the last.
        activation: Their activation, as a Keras name or a function.
        normalization: "layer" or "batch", to normalise each of those layers' outputs before the activation.
        dropout: The fraction of those layers' outputs to drop in a call with `training=True`.
        encoder: A function from the spec of the preprocessed observation to a new Keras layer or model.
            Without one, each image goes through convolutions that suit its size.
        varying_actions: `[action_size]`, with 0 for each entry of the action to ignore.
        name: The Keras model's name.

    Attributes:
        head: The last layer.

    Example:
        >>> critic = Network(env.observation_spec, 1, action_size=2, hidden_sizes=(64, 64), normalization="layer")
        >>> values = critic(observations, actions)
    """

    @float32_by_default()
    @where_xla_runs()
    def __init__(
        self,
        observation_spec: Spec,
        outputs: int,
        *,
        action_size: int = 0,
        heads: int | None = None,
        hidden_sizes: Sequence[int] = (256, 256),
        activation: str | Callable[..., Any] = "relu",
        normalization: Literal["layer", "batch"] | None = None,
        dropout: float = 0.0,
        encoder: Callable[[Spec], keras.Layer] | None = None,
        varying_actions: np.ndarray | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, autocast=False)
        shared = isinstance(observation_spec, Preprocessor)
        self.preprocessor = observation_spec if shared else Preprocessor(observation_spec)
        self.encoder = None if encoder is None else encoder(self.preprocessor.output_spec)
        if encoder is not None and not isinstance(self.encoder, keras.Layer):
            raise TypeError(f"encoder must return a Keras 3 layer or model, but returned {self.encoder!r}.")
        images = [tuple(spec.shape) if is_image(spec) else None for spec in tf.nest.flatten(self.observation_spec)]
        if encoder is None and any(images):
            self.encoder = ImageEncoder(images)
        self.heads = checks.optional(checks.count)("heads", heads)
        self.blocks = hidden_blocks(hidden_sizes, activation, self.heads, normalization, dropout)
        self.head = (
            keras.layers.Dense(outputs, name="head")
            if self.heads is None
            else Parallel(self.heads, outputs, None, name="head")
        )
        options: dict[str, Any] = {
            "hidden_sizes": hidden_sizes,
            "activation": activation,
            "normalization": normalization,
        }
        options |= {"encoder": encoder, "action_size": action_size, "varying_actions": varying_actions}
        options |= {"heads": heads, "dropout": dropout, "name": name}
        self._like = functools.partial(Network, self.preprocessor, outputs, **options)
        self._varying_actions = varying_actions
        self.built = True
        blank = tf.nest.map_structure(lambda spec: zeros([1, *spec.shape], spec.dtype), self.observation_spec)
        self(blank, tf.zeros([1, action_size]) if action_size else None)
        self.ignore_last_inputs(self.preprocessor.flag_count)
        self._checkpointed = tracked(self)

    @property
    def hidden(self) -> list[keras.Layer]:
        """The dense layers before the last."""
        return [layer for layer in self.blocks if isinstance(layer, Hidden | Parallel)]

    @property
    def observation_spec(self) -> Spec:
        return self.preprocessor.observation_spec

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return (None, self.head.units) if self.heads is None else (None, self.heads, self.head.units)

    def call(self, observations: Nest, actions: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        with without_tf32():
            outputs = self.head(self.features(observations, actions, training))
        return outputs if self.heads is None else tf.transpose(outputs, [1, 0, 2])

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._like, self.get_weights(), self.trainable)

    def named_state(self) -> State:
        """Internal: what a save holds."""
        layers = {layer.name: layer for layer in self.blocks} | {"head": self.head}
        named = {name: {variable.name: variable for variable in layer.variables} for name, layer in layers.items()}
        return {"normalizer": self.preprocessor, "encoder": self.encoder, **named, "other": self.variables}

    def ignore_last_inputs(self, count: int) -> None:
        """Internal: zeroes their weights, so that an input which has always been 0 adds no noise when it isn't."""
        if count:
            kernel = next(iter(self.hidden), self.head).kernel
            kernel.assign(tf.concat([kernel[:-count], tf.zeros_like(kernel[-count:])], 0))

    def features(self, observations: Nest, actions: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """The input of the last layer, for the same arguments as a call."""
        features = self.preprocessor(observations)
        if self.encoder is not None:
            features = self.encoder(features, training=training)
        if actions is not None and self._varying_actions is not None:
            actions *= self._varying_actions
        parts = (
            tf.nest.flatten(features) + ([] if actions is None else [actions]) + self.preprocessor.flags(observations)
        )
        x = tf.concat([tf.reshape(tf.cast(part, tf.float32), [-1, math.prod(part.shape[1:])]) for part in parts], 1)
        for layer in self.blocks:
            x = layer(x, training=training) if isinstance(layer, _TRAINED_OTHERWISE) else layer(x)
        return x


def _rebuilt(like: Callable[[], Network], weights: list[Any], trainable: bool) -> Network:
    network = like()
    network.trainable = trainable
    network.set_weights(weights)
    refresh(network)
    return network


class WithPrior(tf.Module):
    """Computes `network(x) + scale * prior(x)`, and freezes `prior`. It can be the network of a `Wiring`."""

    def __init__(self, network: Network, prior: Network, scale: float) -> None:
        super().__init__()
        prior.trainable = False
        self.network, self.prior, self.scale = network, prior, checks.finite("scale", scale)
        self._numbers = Numbers(tf.float32, scale=self.scale)
        self.preprocessor = network.preprocessor
        self._checkpointed = tracked(network, prior)

    @property
    def observation_spec(self) -> Spec:
        return self.network.observation_spec

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return self.network.output_shape

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return {"network": self.network, "prior": self.prior}

    def __call__(self, observations: Nest, training: bool = False) -> tf.Tensor:
        prior = self._numbers.scale * tf.stop_gradient(self.prior(observations))
        return self.network(observations, training=training) + prior
