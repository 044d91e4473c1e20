"""Choosing which leaves of an observation a network's preprocessor leaves alone."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import keras
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.networks.preprocessor import Preprocessor, Reading, is_category
from tfrl.networks.users_models import CriticInputs, declared_inputs, find_uses
from tfrl.specs.nests import Path, leaves_by_path

RawInputs: TypeAlias = Sequence[str | int] | Literal[False]


def reading_for(preprocessor: Preprocessor, raw_inputs: RawInputs) -> Reading:
    """The reading that the option asks for. A key stands for all the leaves under it."""
    if raw_inputs is False:
        return Reading(adapts=False)
    keys = {path: _keys(path) for path, _ in leaves_by_path(preprocessor.observation_spec)}
    known = sorted(set().union(*keys.values()))
    for key in set(map(str, raw_inputs)) - set(known):
        raise ValueError(f"raw_inputs has {key!r}, but the observation's keys are {known}.")
    return Reading(raw=frozenset(path for path in keys if keys[path] & set(map(str, raw_inputs))))


def _keys(path: Path) -> set[str]:
    return {".".join(map(str, path[:length])) for length in range(1, len(path) + 1)} or {"observation"}


def first_layer(
    make: Callable[[Spec], keras.Layer],
    call: Callable[[keras.Layer, Nest, bool], object],
    preprocessor: Preprocessor,
    reading: Reading,
    action_spec: tf.TensorSpec | None = None,
) -> tuple[keras.Layer, Reading]:
    """Makes the user's layer that follows the preprocessor. Returns it, and the reading that gives it what it wants.

    A leaf is raw if its `keras.Input` is an integer one, or has a category's own shape, or if it goes straight into an
    `Embedding`. That may change the shape that `make` should have been told, and then it is called again.
    """
    root = () if action_spec is None else ("observation",)
    given = dict(leaves_by_path(preprocessor.observation_spec, root))
    numbers = [root + path for path in preprocessor.standardized_paths]

    def spec_for(reading: Reading) -> Spec:
        spec = preprocessor.spec_for(reading)
        return spec if action_spec is None else CriticInputs(spec, action_spec)

    def shapes(reading: Reading) -> dict[Path, tf.TensorShape]:
        return {path: leaf.shape for path, leaf in leaves_by_path(spec_for(reading))}

    def own(paths: Sequence[Path] | set[Path]) -> frozenset[Path]:
        return frozenset(path[len(root) :] for path in paths if path in given)

    def with_raw(layer: keras.Layer, before: Reading, paths: set[Path]) -> tuple[keras.Layer, Reading]:
        after = dataclasses.replace(before, raw=before.raw | own(paths))
        return layer if shapes(after) == shapes(before) else make(spec_for(after)), after

    layer = make(spec_for(reading))
    if not reading.adapts:
        return layer, reading
    declared = {path: x for path, x in declared_inputs(layer, spec_for(reading)).items() if path in given}
    integers = {path for path, x in declared.items() if "int" in x.dtype}
    unencoded = {path for path, x in declared.items() if is_category(given[path]) and x.shape[1:] == given[path].shape}
    one_hot = {path for path in unencoded if declared[path].shape[1:] == shapes(reading)[path]}
    layer, reading = with_raw(layer, reading, integers | (unencoded - one_hot))
    while True:
        uses = find_uses(layer, lambda batch, layer=layer: call(layer, batch, False), spec_for(reading), numbers)  # type: ignore[misc]
        if own(uses.embedded) <= reading.raw:
            limits = {path[len(root) :]: rows for path, rows in uses.limits.items() if path in given}
            return layer, dataclasses.replace(reading, unscaled=own(uses.fitted), id_limits=limits)
        layer, reading = with_raw(layer, reading, uses.embedded)
