"""Networks again, as snapshots that are made of Keras's own layers alone."""

import itertools
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfrl.internal.aliases import Nest
from tfrl.internal.runtime.in_keras import as_keras_ops
from tfrl.internal.runtime.in_numpy import Untranslatable
from tfrl.internal.runtime.keras_settings import float32_by_default
from tfrl.internal.runtime.programs import outside_strategy
from tfrl.networks._layers import Hidden, ImageEncoder, Parallel
from tfrl.networks._network import Network, WithPrior
from tfrl.networks._renormalization import BatchRenormalization
from tfrl.networks.users_models import call_encoder, call_model, declared_inputs, joined
from tfrl.networks.weights import cloned, refresh
from tfrl.specs import CategoricalSpec
from tfrl.specs.nests import Path, distinct, leaves_by_path, pack
from tfrl.specs.validation import Schema

Symbols = list[keras.KerasTensor]


@float32_by_default()
@outside_strategy()
def policy_as_keras(schema: Schema, actions: Callable[[Symbols], Nest]) -> keras.Model:
    """A model with an input for each leaf of an observation. `actions` gets those, with positions for strings."""
    names = distinct("_".join(map(str, path[1:])).replace("/", "_") or "observation" for path in schema.paths)
    pairs = zip(schema.specs, names, strict=True)
    inputs = [keras.Input(tuple(spec.shape), dtype=spec.dtype.name, name=name) for spec, name in pairs]
    try:
        outputs = actions([_coded(x, spec) for x, spec in zip(inputs, schema.specs, strict=True)])
    except Untranslatable as error:
        raise ValueError(
            f"to_keras: the policy uses the op {error}, for which tfrl knows no Keras operation. Use tfrl.export."
        ) from None
    # A named tuple's class would have to be imported to load the model.
    return keras.Model(_without_named_tuples(schema.pack(inputs)), _without_named_tuples(outputs), name="policy")


def plain_outputs(network: keras.Layer | WithPrior, schema: Schema, leaves: Symbols) -> keras.KerasTensor:
    """The symbolic outputs of a copy of a network, or of any model that takes the observations."""
    if isinstance(network, WithPrior):
        trained, prior = (plain_outputs(part, schema, leaves) for part in (network.network, network.prior))
        return trained + network.scale * prior
    if not isinstance(network, Network):
        return _copied(network)(_as_declared(network, schema.pack(leaves)))

    def preprocess(*given: tf.Tensor) -> Nest:
        observations = schema.pack(given)
        return network.preprocessor(observations, network.reading), network.preprocessor.flags(observations)

    features, flags = as_keras_ops(preprocess, leaves)
    if isinstance(network.encoder, ImageEncoder):
        features = [
            _copied(stack)(x) for stack, x in zip(network.encoder.stacks, tf.nest.flatten(features), strict=True)
        ]
    elif network.encoder is not None:
        features = call_encoder(_copied(network.encoder), _as_declared(network.encoder, features), None)
    if network.model is not None:
        outputs = call_model(_copied(network.model), _as_declared(network.model, features), None)
        return keras.ops.reshape(keras.ops.cast(outputs, "float32"), [-1, *network.output_shape[1:]])
    x = joined([features, flags])
    for layer in [*network.blocks, network.head]:
        x = _heads_of(layer, x) if isinstance(layer, Parallel) else _copied(layer)(x)
    return x


def _as_declared(layer: keras.Layer, inputs: Nest) -> Nest:
    """Keras adds or drops a last axis of 1 to suit a `keras.Input`, but only for a real tensor."""
    declared = declared_inputs(layer, inputs)

    def shaped(path: Path, x: keras.KerasTensor) -> keras.KerasTensor:
        wanted = declared[path].shape if path in declared else x.shape
        return keras.ops.reshape(x, [-1, *wanted[1:]]) if len(wanted) != len(x.shape) else x

    return pack(inputs, itertools.starmap(shaped, leaves_by_path(inputs)))


def _coded(leaf: keras.KerasTensor, spec: tf.TensorSpec) -> keras.KerasTensor:
    if not (isinstance(spec, CategoricalSpec) and spec.dtype == tf.string):
        return leaf
    # The lookup gives 0 for a value that isn't listed, and would drop one that is spelt like its own marker.
    marker = max(map(str, spec.values), key=len) + "?"
    return keras.layers.StringLookup(vocabulary=list(spec.values), oov_token=marker)(leaf) - 1


def _copied(layer: keras.Layer) -> keras.Layer:
    """With weights of its own."""
    if not layer.weights and not isinstance(layer, keras.Model):
        lacking = isinstance(layer, keras.layers.Lambda) or hasattr(layer, "get_vocabulary")  # In their configs.
        return layer if lacking else _from_config(layer)
    if isinstance(layer, BatchRenormalization):
        return layer.as_batch_normalization()
    if isinstance(layer, Hidden):
        copy = keras.layers.Dense(layer.units, layer.activation)
    elif getattr(layer, "inputs", None):
        copy = cloned(layer, _copied)
        copy.name = keras.layers.Layer().name.replace("layer", layer.name)
        return copy
    else:
        copy = _from_config(layer)
    if not copy.built:
        copy.build_from_config(layer.get_build_config())
    copy.set_weights(layer.get_weights())
    refresh(copy)
    return copy


def _from_config(layer: keras.Layer) -> keras.Layer:
    """With a new name, since another network's layer may have the old one too."""
    try:
        return type(layer).from_config({key: value for key, value in layer.get_config().items() if key != "name"})
    except (NotImplementedError, TypeError) as error:
        raise ValueError(
            f"to_keras: {type(layer).__name__} can't be made again from its config, as a .keras file needs. Give it a "
            "get_config, or use tfrl.export."
        ) from error


def _heads_of(layer: Parallel, x: keras.KerasTensor) -> keras.KerasTensor:
    """From `[B, d]` or `[B, K, d]` to `[B, K, n]`."""
    shape, equation = (layer.heads, layer.units), "bd,dkn->bkn" if len(x.shape) == 2 else "bkd,kdn->bkn"
    copy = keras.layers.EinsumDense(equation, shape, layer.activation, bias_axes="kn")
    outputs = copy(x)
    copy.set_weights([old.reshape(new.shape) for old, new in zip(layer.get_weights(), copy.weights, strict=True)])
    return outputs


def _without_named_tuples(nest: Nest) -> Nest:
    if isinstance(nest, dict):
        return {key: _without_named_tuples(part) for key, part in nest.items()}
    return list(map(_without_named_tuples, nest)) if isinstance(nest, Sequence) else nest
