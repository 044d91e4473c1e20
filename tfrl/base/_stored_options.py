"""Options as JSON. What isn't plain data goes through Keras's serialisation, and comes back only if it is no code."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras

from tfrl.base._keras_objects import forbidden, without_compiling
from tfrl.internal.aliases import Json, Spec


def to_plain(config: Any, encoder: keras.Layer | None) -> dict[str, Any]:
    """`encoder` is a layer that the option of that name has made, which is stored in place of the function."""
    options = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    if options.get("encoder") is not None:
        options["encoder"] = options["encoder"] if encoder is None else encoder
    return {name: value if is_plain(value) else _described(value) for name, value in options.items()}


def from_plain(plain: Mapping[str, Json], config_class: Any) -> dict[str, Any]:
    tuples = {field.name for field in dataclasses.fields(config_class) if isinstance(field.default, tuple)}
    options = {}
    for name, value in plain.items():
        if not isinstance(value, dict):
            options[name] = tuple(value) if name in tuples and isinstance(value, list) else value
        elif name == "encoder":
            options[name] = _encoder(value)
        else:
            options[name] = _rebuilt(name, value)
    return options


def left_out(config: Any, plain: Mapping[str, Json]) -> dict[str, Any]:
    """The options that `from_plain` couldn't give back."""
    found = {}
    for name, value in plain.items():
        try:
            if isinstance(value, dict):
                _rebuilt(name, value)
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


def _encoder(described: Mapping[str, Json]) -> Callable[[Spec], keras.Layer]:
    def saved_encoder(spec: Spec) -> keras.Layer:
        return _rebuilt("encoder", described)

    return saved_encoder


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
