"""The one network that actors, critics and value functions are made of."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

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
from tfrl.networks._layers import Hidden, ImageEncoder, Normalization, Parallel, Statistics, hidden_blocks
from tfrl.networks._renormalization import BatchRenormalization
from tfrl.networks.preprocessor import Preprocessor
from tfrl.networks.reading import FirstLayer, RawInputs, reading_for
from tfrl.networks.users_models import CriticInputs, call_encoder, call_model, joined, kind_of_model, warn_of_squashing
from tfrl.networks.weights import refresh, tracked
from tfrl.specs.nests import map_leaves
from tfrl.specs.types import is_image
from tfrl.specs.validation import Schema

_TRAINED_OTHERWISE = (BatchRenormalization, keras.layers.BatchNormalization, keras.layers.Dropout)


class Network(keras.Model):
    """A Keras model from observations, and optionally actions, to float32 `[B, outputs]` or `[B, heads, outputs]`.

    The observation goes through the preprocessor and the encoder, is flattened and concatenated with the
    action and with a flag for each value that may be missing, and goes through dense layers. The constructor builds
    the weights, the last of which are the preprocessor's statistics. Call it as `network(observations)` or
    `network(observations, actions)`, with `training=True` only in the loss that trains it.

    Args:
        observation_spec: A nest of specs, or a `Preprocessor` to share with other networks.
        outputs: The width of the last, linear layer.
        action_size: The width of the action input `[B, action_size]`; 0 for none.
        heads: How many sets of dense layers follow the one encoder. They run as one batched computation.
        hidden_sizes: The widths of the dense layers before the last.
        activation: Their activation, as a Keras name or a function.
        normalization: "layer" or "batch", to normalise each of those layers' outputs before the activation.
            "renorm" is batch renormalisation of every dense layer's inputs, as in CrossQ.
        dropout: The fraction of those layers' outputs to drop in a call with `training=True`.
        encoder: A function from the spec of the preprocessed observation to a new Keras layer or model.
            Without it and `model`, each image goes through convolutions that suit its size.
        encoder_of: Another network, whose encoder this one uses in place of a new one.
        model: A function `(spec, outputs)` to a Keras model that replaces all the dense layers. With an
            `action_size`, the spec is a `CriticInputs`.
        raw_inputs: The keys of leaves that skip the preprocessor, besides those that the first Keras model takes as
            ids. With False every leaf is preprocessed, whatever that model does with it.
        varying_actions: `[action_size]`, with 0 for each entry of the action to ignore.
        statistics: More variables to end its weights with, such as those of the unit that its outputs are in.
        name: The Keras model's name.

    Attributes:
        encoder: The layer from that function, or None.
        model: Likewise.
        head: The last dense layer; None with a `model`.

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
        normalization: Normalization | None = None,
        dropout: float = 0.0,
        encoder: Callable[[Spec], keras.Layer] | None = None,
        encoder_of: "Network | None" = None,
        model: Callable[[Spec, int], keras.Layer] | None = None,
        raw_inputs: RawInputs = (),
        varying_actions: np.ndarray | None = None,
        statistics: Sequence[keras.Variable] = (),
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, autocast=False)
        shared = isinstance(observation_spec, Preprocessor)
        self.preprocessor = observation_spec if shared else Preprocessor(observation_spec)
        self.heads = checks.optional(checks.count)("heads", heads)
        self._output_size, self._action_size, self._varying_actions = outputs, action_size, varying_actions
        self.borrows_encoder, self.model_function = encoder_of is not None, model
        self._add_users_layers(encoder, encoder_of, raw_inputs)
        self.blocks: list[keras.Layer] = []
        self.head: keras.Layer = None
        if model is None:
            self.blocks = hidden_blocks(hidden_sizes, activation, self.heads, normalization, dropout)
            self.head = (
                keras.layers.Dense(outputs, name="head")
                if self.heads is None
                else Parallel(self.heads, outputs, None, name="head")
            )
        self.statistics = Statistics([*self.preprocessor.statistics, *self.reading.standardizes.values(), *statistics])
        options: dict[str, Any] = {"hidden_sizes": hidden_sizes, "activation": activation, "dropout": dropout}
        options |= {"encoder": encoder, "model": model, "raw_inputs": raw_inputs, "normalization": normalization}
        options |= {"action_size": action_size, "varying_actions": varying_actions, "heads": heads, "name": name}
        options["statistics"] = statistics
        self.like = functools.partial(Network, self.preprocessor, outputs, **options)  # Makes another of its kind.
        self.built = True
        self(self._blank(), tf.zeros([1, action_size]) if action_size else None)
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
        return (None, self._output_size) if self.heads is None else (None, self.heads, self._output_size)

    def call(self, observations: Nest, actions: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        with without_tf32():
            if self.model is not None:
                inputs = self._with_actions(self._encoded(observations, training), actions)
                return self._shaped(call_model(self.model, inputs, training))
            outputs = self.head(self.features(observations, actions, training))
        return outputs if self.heads is None else tf.transpose(outputs, [1, 0, 2])

    def features(self, observations: Nest, actions: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """The input of the last dense layer, for the same arguments as a call."""
        x = joined(
            [self._with_actions(self._encoded(observations, training), actions), self.preprocessor.flags(observations)]
        )
        for layer in self.blocks:
            x = layer(x, training=training) if isinstance(layer, _TRAINED_OTHERWISE) else layer(x)
        return x

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Takes what `get_weights` gives or, as from a plain Keras model, that without the statistics at its end."""
        statistics = self.statistics.get_weights()
        super().set_weights([*weights, *statistics] if len(weights) + len(statistics) == len(self.weights) else weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.like, self.get_weights(), self.trainable)

    def named_state(self) -> State:
        """Internal: what a save holds."""
        layers = {layer.name: layer for layer in [*self.blocks, self.head] if layer is not None}
        named = {name: {variable.name: variable for variable in layer.variables} for name, layer in layers.items()}
        switches = {".".join(map(str, ("observation", *path))): x for path, x in self.reading.standardizes.items()}
        users = {"encoder": self.encoder, "model": self.model, "standardizes": switches}
        return {"normalizer": self.preprocessor, **users, **named, "other": self.variables}

    def model_kind(self) -> str:
        """Internal: what its `model` was asked to be. See `kind_of_model`."""
        return kind_of_model(self._output_size * (self.heads or 1), self._action_size > 0)

    def ignore_last_inputs(self, count: int) -> None:
        """Internal: zeroes their weights, so that an input which has always been 0 adds no noise when it isn't."""
        if count and self.head is not None:
            kernel = next(iter(self.hidden), self.head).kernel
            kernel.assign(tf.concat([kernel[:-count], tf.zeros_like(kernel[-count:])], 0))

    def _add_users_layers(
        self, encoder: Callable[[Spec], keras.Layer] | None, encoder_of: "Network | None", raw_inputs: RawInputs
    ) -> None:
        """Sets `encoder`, `model` and `reading`. Whichever of the two comes first decides the reading."""
        function, action_spec = self.model_function, tf.TensorSpec([self._action_size]) if self._action_size else None
        self.reading = reading_for(self.preprocessor, raw_inputs)
        self.encoder: keras.Layer = None
        self.model: keras.Layer = None
        if encoder_of is not None:
            self.reading, self.encoder = encoder_of.reading, encoder_of.encoder
        elif encoder is not None:
            first = FirstLayer(
                lambda spec: _require_layer("encoder", encoder(spec)), call_encoder, self.preprocessor, self.reading
            )
            self.encoder, self.reading = first.layer, first.reading
        elif function is None and any(map(is_image, specs := tf.nest.flatten(self.observation_spec))):
            self.encoder = ImageEncoder([tuple(spec.shape) if is_image(spec) else None for spec in specs])
        if function is None:
            return

        def make(spec: Spec) -> keras.Layer:
            return _require_layer("The function of a model", function(spec, self._output_size * (self.heads or 1)))

        if self.encoder is None:
            first = FirstLayer(make, call_model, self.preprocessor, self.reading, action_spec)
            self.model, self.reading = first.layer, first.reading
        else:
            spec = map_leaves(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), self._encoded(self._blank(), False))
            self.model = make(spec if action_spec is None else CriticInputs(spec, action_spec))
        warn_of_squashing(self.model)

    def _blank(self) -> Nest:
        return map_leaves(lambda spec: zeros([1, *spec.shape], spec.dtype), Schema(self.observation_spec).coded_spec)

    def _encoded(self, observations: Nest, training: bool) -> Nest:
        features = self.preprocessor(observations, self.reading)
        return features if self.encoder is None else call_encoder(self.encoder, features, training)

    def _with_actions(self, features: Nest, actions: tf.Tensor | None) -> Nest:
        if actions is None:
            return features
        return CriticInputs(features, actions if self._varying_actions is None else actions * self._varying_actions)

    def _shaped(self, outputs: tf.Tensor) -> tf.Tensor:
        """What a user's model gave, in `output_shape`."""
        width = self._output_size * (self.heads or 1)
        if not tf.is_tensor(outputs) or outputs.shape[1:] not in ([width], self.output_shape[1:]):
            found = f"the shape {outputs.shape}" if tf.is_tensor(outputs) else f"a {type(outputs).__name__}"
            raise ValueError(
                f"The model {self.model.name!r} must give one tensor [B, {width}], since its function was given "
                f"outputs={width}, but for one row it gives {found}."
            )
        return tf.reshape(tf.cast(outputs, tf.float32), [-1, *self.output_shape[1:]])


def _require_layer(who: str, made: object) -> keras.Layer:
    if not isinstance(made, keras.Layer):
        raise TypeError(f"{who} must return a Keras 3 layer or model, but returned {made!r}.")
    return made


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
