"""What a saved Keras config may name.

Keras's safe mode lets through a layer that runs a SavedModel, and most of Keras's own functions, and a process can turn
it off. So each name is checked here before Keras sees it.
"""

import sys
from collections.abc import Iterator

import keras

from tfrl.internal.aliases import Json

_VALUES = {f"__{kind}__" for kind in ("bytes", "ellipsis", "keras_tensor", "numpy", "slice", "tensor", "tuple")}
# Where in Keras they are defined. Its layers that wrap other frameworks' code, or a SavedModel, are elsewhere.
_FUNCTIONS = ("activations", "ops")
_CLASSES = (
    "applications",
    "constraints",
    "dtype_policies",
    "initializers",
    "layers",
    "models",
    "ops",
    "optimizers",
    "random",
    "regularizers",
)


def without_compiling(config: Json) -> Json:
    """A copy without the losses, metrics and optimisers that a model was compiled with, which an agent doesn't use."""
    if isinstance(config, dict):
        return {key: without_compiling(part) for key, part in config.items() if key != "compile_config"}
    return list(map(without_compiling, config)) if isinstance(config, list) else config


def forbidden(config: Json) -> Iterator[str]:
    """The names in a config, at any depth, that are neither parts of a Keras model nor registered by the user."""
    if isinstance(config, dict) and "class_name" in config:
        yield from _faults(config)
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from forbidden(part)


def _faults(config: dict[str, Json]) -> Iterator[str]:
    kind, options = str(config["class_name"]), config.get("config")
    if kind in _VALUES and not config.get("module"):
        return
    name = str(options) if kind == "function" else kind
    module = str(config.get("module"))
    # Without a module Keras takes a config for its older format, and looks among all its classes.
    if "module" in config and _is_registered(name if kind == "function" else config.get("registered_name")):
        return
    # A module that Keras hasn't imported already holds nothing that is allowed.
    found = getattr(sys.modules.get("keras.activations" if module == "builtins" else module), name, None)
    homes = _FUNCTIONS if kind == "function" else _CLASSES
    if isinstance(found, type) == (kind == "function") or not str(getattr(found, "__module__", "")).startswith(
        tuple(f"keras.src.{home}." for home in homes)
    ):
        yield name if kind == "function" or not kind.startswith("__") else "a lambda"
    elif isinstance(options, dict):
        if found is keras.layers.Lambda and "class_name" not in _as_dict(options.get("function")):
            yield "a lambda"
        if any(isinstance(options.get(key), str) for key in ("vocabulary", "idf_weights")):
            yield f"{name} with a file to read"


def _is_registered(name: Json) -> bool:
    return isinstance(name, str) and keras.saving.get_registered_object(name) is not None


def _as_dict(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}
