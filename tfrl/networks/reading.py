"""Choosing which leaves of an observation a network's preprocessor leaves alone."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar

import keras
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.networks.preprocessor import Preprocessor, Reading
from tfrl.networks.probing import embedded_leaves, fitted_leaves
from tfrl.networks.users_models import CriticInputs, declared_inputs
from tfrl.specs.nests import Path, leaves_by_path

T = TypeVar("T")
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


class FirstLayer:
    """Makes the user's layer that follows the preprocessor, and finds the reading that gives it what it wants.

    A leaf is raw if its `keras.Input` is an integer one, or has a category's own shape, or if it goes straight into an
    `Embedding`. That may change the shape that `make` should have been told, and then it is called again.

    Attributes:
        layer: What `make` gave last.
        reading: The given one, with those leaves.
    """

    def __init__(
        self,
        make: Callable[[Spec], keras.Layer],
        call: Callable[[keras.Layer, Nest, bool], object],
        preprocessor: Preprocessor,
        reading: Reading,
        action_spec: tf.TensorSpec | None = None,
    ) -> None:
        self._make, self._call, self._preprocessor, self._action_spec = make, call, preprocessor, action_spec
        self._root = () if action_spec is None else ("observation",)
        self._given = dict(leaves_by_path(preprocessor.observation_spec))
        self.reading = reading
        self.layer = make(self._spec())
        if not reading.adapts:
            return
        self._add_raw(self._declared_ids())
        while (
            not (limits := self._own(embedded_leaves(self.layer, self._run, self._spec()))).keys() <= self.reading.raw
        ):
            self._add_raw(limits)
        numbers = [self._root + path for path in preprocessor.standardized_paths if path not in self.reading.raw]
        fitted = self._own(dict.fromkeys(fitted_leaves(self.layer, self._run, self._spec(), numbers)))
        standardizes = {
            path: keras.Variable(float(path not in fitted), dtype="float32", trainable=False, autocast=False)
            for path in preprocessor.standardized_paths
        }
        self.reading = dataclasses.replace(self.reading, id_limits=limits, standardizes=standardizes)

    def _spec(self) -> Spec:
        spec = self._preprocessor.spec_for(self.reading)
        return spec if self._action_spec is None else CriticInputs(spec, self._action_spec)

    def _run(self, batch: Nest) -> object:
        return self._call(self.layer, batch, False)

    def _own(self, by_path: Mapping[Path, T]) -> dict[Path, T]:
        """From paths in the layer's input to paths in the observation. The action is left out."""
        return {path: by_path[self._root + path] for path in self._given if self._root + path in by_path}

    def _shapes(self) -> dict[Path, tf.TensorShape]:
        return {path: leaf.shape for path, leaf in self._own(dict(leaves_by_path(self._spec()))).items()}

    def _declared_ids(self) -> list[Path]:
        one_hot = self._shapes()
        return [
            path
            for path, x in self._own(declared_inputs(self.layer, self._spec())).items()
            if "int" in x.dtype or one_hot[path] != x.shape[1:] == self._given[path].shape
        ]

    def _add_raw(self, paths: Iterable[Path]) -> None:
        before = self._shapes()
        self.reading = dataclasses.replace(self.reading, raw=self.reading.raw | set(paths))
        if self._shapes() != before:
            self.layer = self._make(self._spec())
