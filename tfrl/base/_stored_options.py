"""Options as JSON. What isn't plain data goes through Keras's serialisation, and comes back only if it is no code."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.base._keras_objects import forbidden, without_compiling
from tfrl.base._shared_layers import places_of, shared_layers, with_shared
from tfrl.internal.aliases import Json, Spec
from tfrl.networks import CriticInputs, Network
from tfrl.networks.users_models import kind_of_model
from tfrl.networks.weights import layers_in

_MODELS = ("network", "actor", "critic")  # Options that are functions `(spec, outputs)`.


def to_plain(config: Any, networks: Sequence[Network]) -> dict[str, Any]:
    """In place of a function that makes Keras layers, it stores what that has made for these networks."""
    options = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    plain = {name: value if is_plain(value) else _described(value) for name, value in options.items()}
    encoders = [x.encoder for x in networks if x.encoder is not None and not x.borrows_encoder]
    shared = shared_layers([*encoders, *(x.model for x in networks if x.model is not None)])

    def made(layer: keras.Layer) -> dict[str, Json]:
        more = {
            "shared": places_of(shared, layer),
            # A layer's config has neither of these.
            "frozen": [i for i, weight in enumerate(layer.weights) if not weight.trainable],
            "vocabularies": [
                np.array(x.get_vocabulary(include_special_tokens=False)).tolist() for x in _lookups(layer)
            ],
        }
        return _described(layer) | {key: value for key, value in more.items() if value}

    if options.get("encoder") is not None and encoders:
        plain["encoder"] = made(encoders[0])
    for name in (name for name in _MODELS if callable(options.get(name))):
        models = {x.model_kind(): x.model for x in reversed(networks) if x.model_function is options[name]}
        plain[name] = {"models": {kind: made(model) for kind, model in models.items()}}
    return plain


def from_plain(plain: Mapping[str, Json], config_class: Any) -> dict[str, Any]:
    tuples = {field.name for field in dataclasses.fields(config_class) if isinstance(field.default, tuple)}
    options: dict[str, Any] = {}
    shared: dict[int, keras.Layer] = {}
    for name, value in plain.items():
        if not isinstance(value, dict):
            options[name] = tuple(value) if name in tuples and isinstance(value, list) else value
        elif name == "encoder" or "models" in value:
            options[name] = _maker(name, value, shared)
        else:
            options[name] = _rebuilt(name, value)
    return options


def left_out(config: Any, plain: Mapping[str, Json]) -> dict[str, Any]:
    """The options that `from_plain` couldn't give back."""
    found = {}
    for name, value in plain.items():
        try:
            if isinstance(value, dict):
                for described in value.get("models", {name: value}).values():
                    _relinked(name, described, {})
        except ValueError:
            found[name] = getattr(config, name)
    return found


def is_plain(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or type(item) in (bool, int, float, str) for item in items)


def _described(value: Any) -> dict[str, Any]:
    """Its name and, unless that would store code, its Keras config."""
    described: dict[str, Json] = {"name": getattr(value, "__qualname__", type(value).__qualname__)}
    if excluded := getattr(value, "_exclude_from_weight_decay_pattern", None):  # It isn't in an optimiser's config.
        described["without_weight_decay"] = excluded.pattern
    try:
        with warnings.catch_warnings(action="ignore"):
            text = json.dumps(keras.saving.serialize_keras_object(value))
    except Exception:  # A user's get_config may raise anything, and the agent must be saved all the same.
        return described
    return described if '"__lambda__"' in text else {**described, "keras": json.loads(text)}


def _maker(name: str, stored: Mapping[str, Json], shared: dict[int, keras.Layer]) -> Callable[..., keras.Layer]:
    def saved_layers(spec: Spec, outputs: int | None = None) -> keras.Layer:
        if outputs is None:
            return _relinked(name, stored, shared)
        if (kind := kind_of_model(outputs, isinstance(spec, CriticInputs))) not in stored["models"]:
            raise ValueError(f"The saved {name} has no model for {kind}. Hand it over: tfrl.load(path, {name}=...).")
        return _relinked(name, stored["models"][kind], shared)

    return saved_layers


def _relinked(name: str, described: Mapping[str, Json], shared: dict[int, keras.Layer]) -> Any:
    """`_rebuilt`, but a layer that several networks had is the one in `shared`, which holds the first of each."""
    value = _rebuilt(name, described)
    for i, weight in enumerate(value.weights if "frozen" in described else ()):
        weight.trainable = i not in described["frozen"]
    for i, words in enumerate(described.get("vocabularies", ())):
        _lookups(value)[i].set_vocabulary(words)
    try:
        return with_shared(value, described["shared"], shared) if "shared" in described else value
    except (ValueError, LookupError) as error:
        raise ValueError(
            f"The agent's {name} ({described.get('name')}) is a class with a shared, frozen layer inside, which "
            f"tfrl.load can't put back. Hand it over, as in tfrl.load(path, {name}=...)."
        ) from error


def _lookups(layer: keras.Layer) -> list[keras.Layer]:
    return [part for part in layers_in(layer) if isinstance(part, keras.layers.IntegerLookup)]


def _rebuilt(name: str, described: Mapping[str, Json]) -> Any:
    subject = f"The agent's {name} ({described.get('name')})"
    remedy = f"Hand it over, as in tfrl.load(path, {name}=...)"
    if "keras" not in described or '"__lambda__"' in json.dumps(described):
        raise ValueError(f"{subject} is Python code, which a save doesn't hold. {remedy}.")
    config = without_compiling(described["keras"])  # A copy, since Keras empties a functional model's as it reads it.
    for found in forbidden(config):
        raise ValueError(
            f"{subject} names {found}, which tfrl.load doesn't build: it builds Keras's own layers, activations, "
            f"schedules and optimisers. {remedy}, or register a class or a function of your own with "
            "keras.saving.register_keras_serializable."
        )
    try:
        value = keras.saving.deserialize_keras_object(config, safe_mode=True)
    except Exception as error:  # Likewise a user's from_config.
        raise ValueError(
            f"{subject} can't be rebuilt by Keras {keras.__version__}, and may be from a newer one. {remedy}."
        ) from error
    if "without_weight_decay" in described:
        value.exclude_from_weight_decay(var_names=[described["without_weight_decay"]])
    return value
