"""Converts observations to a network's float inputs."""

import dataclasses
import math
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.runtime.state import State
from tfrl.networks.moments import Moments
from tfrl.specs import BoundedTensorSpec, CategoricalSpec, DiscreteSpec, IdSpec
from tfrl.specs.nests import Path, label
from tfrl.specs.types import category_counts, category_index, is_image, takes_blanks
from tfrl.specs.validation import Schema

FOR_IDS = (
    "It is an IdSpec, which only CatalogBandit learns from. Use that, leave the column out, or if its values can be "
    "listed, name it in the option categorical."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """The exceptions that a preprocessor makes for one network. Leaves go by their paths in the observation.

    Attributes:
        raw: These stay as they are, except that a string becomes its position in its spec.
        standardizes: For numbers, a variable that is 0 if they aren't to be standardised. It is among the network's
            weights, so that layers which are copied with `set_weights` get the inputs that they were fitted to.
        id_limits: For leaves that an `Embedding` looks up, how many ids each entry may take.
        adapts: Whether the network's first layer may add to those.
    """

    raw: frozenset[Path] = frozenset()
    standardizes: Mapping[Path, keras.Variable] = dataclasses.field(default_factory=dict)
    id_limits: Mapping[Path, np.ndarray] = dataclasses.field(default_factory=dict)
    adapts: bool = True


_USUAL = Reading()


class Preprocessor(tf.Module):
    """Turns a batch of observations into float32 tensors, in a nest of the same structure.

    Categories become one-hot, images are divided by 255, and other numbers stay as they are. With
    `normalize`, those numbers are standardised by the mean and variance of all that `update` was
    given, and clipped to 10 standard deviations. The entry under the key `action_mask` is never normalised.
    In a `FeatureSpec`, a missing value becomes the mean. An agent's networks share one preprocessor.

    Attributes:
        flag_count: How many numbers `flags` gives for a row.
    """

    def __init__(
        self, observation_spec: Spec, *, normalize: bool = False, action_mask: str | None = None, flags: bool = True
    ) -> None:
        super().__init__()
        self._schema = Schema(observation_spec, "observation")
        try:
            tf.nest.flatten(self._schema.spec)
        except TypeError:
            raise TypeError(
                f"A network needs each dict's keys to be of one type, but got {self._schema.spec!r}."
            ) from None
        for path, spec in zip(self._schema.paths, self._schema.specs, strict=True):
            if isinstance(spec, IdSpec):
                raise TypeError(f"A network can't read {label(path)}. {FOR_IDS}")
            if spec.dtype == tf.string and not isinstance(spec, CategoricalSpec):
                raise TypeError(f"A network can't read free text. List the values of {spec!r} in a CategoricalSpec.")
        mask = None if action_mask is None else ("observation", action_mask)
        pairs = zip(self._schema.paths, self._schema.specs, strict=True)
        numbers = [not (is_category(spec) or is_image(spec) or path[:2] == mask) for path, spec in pairs]
        self._normalize = normalize
        self._moments = [
            Moments(spec.shape, blanks=takes_blanks(spec)) if number and (normalize or takes_blanks(spec)) else None
            for spec, number in zip(self._schema.specs, numbers, strict=True)
        ]
        self._flagged = tuple(i for i, moments in enumerate(self._moments) if flags and moments and moments.blanks)
        self.flag_count = sum(math.prod(self._schema.specs[i].shape[:1]) for i in self._flagged)

    @property
    def observation_spec(self) -> Spec:
        return self._schema.spec

    @property
    def output_spec(self) -> Spec:
        """The spec of the output, which an `encoder` function receives."""
        return self.spec_for(_USUAL)

    @property
    def statistics(self) -> list[keras.Variable]:
        """The variables that `update` changes."""
        return [part for moments in filter(None, self._moments) for part in moments.keras.variables]

    @property
    def standardized_paths(self) -> list[Path]:
        """Internal: the leaves that it standardises."""
        return [path for path, _, moments in self._leaves() if moments and self._normalize]

    def spec_for(self, reading: Reading) -> Spec:
        """Internal: `output_spec`, with a network's exceptions."""
        specs = []
        for path, spec, moments in self._leaves():
            if path in reading.raw and spec.dtype == tf.string:
                specs.append(BoundedTensorSpec((), tf.int64, 0, category_counts(spec) - 1, spec.name))
            elif path in reading.raw or (spec.dtype == tf.float32 and moments is None):
                specs.append(spec)
            else:
                shape = [category_counts(spec).sum()] if is_category(spec) else spec.shape
                specs.append(tf.TensorSpec(shape, tf.float32, spec.name))
        return self._schema.pack(specs)

    def __call__(self, observations: Nest, reading: Reading = _USUAL) -> Nest:
        leaves = map(tf.convert_to_tensor, self._schema.flatten(observations, "Preprocessor"))
        return self._schema.pack(
            [self._read(x, reading, *leaf) for x, leaf in zip(leaves, self._leaves(), strict=True)]
        )

    def flags(self, observations: Nest) -> list[tf.Tensor]:
        """For each `FeatureSpec`, 1 where a value is missing: `[B]`, or `[B, d]` for the d rows of a larger leaf."""
        leaves = self._schema.flatten(observations, "Preprocessor")
        blanks = (tf.math.is_nan(leaves[i]) for i in self._flagged)
        return [tf.reduce_any(x, range(2, x.shape.rank)) if x.shape.rank > 2 else x for x in blanks]

    def update(self, observations: Nest, counted: tf.Tensor) -> None:
        """Adds the rows of a batch where `counted` `[B]` is true to the running statistics."""
        for leaf, moments in zip(self._schema.flatten(observations, "update"), self._moments, strict=True):
            if moments is not None:
                moments.update(tf.cast(leaf, tf.float64), counted)

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return dict(zip(self._schema.names, self._moments, strict=True))

    def share(self) -> None:
        """Internal: merges the statistics that all workers have given to `update`."""
        for moments in filter(None, self._moments):
            moments.share()

    def _leaves(self) -> list[tuple[Path, tf.TensorSpec, Moments | None]]:
        return list(zip([path[1:] for path in self._schema.paths], self._schema.specs, self._moments, strict=True))

    def _read(
        self, values: tf.Tensor, reading: Reading, path: Path, spec: tf.TensorSpec, moments: Moments | None
    ) -> tf.Tensor:
        if moments is not None and moments.blanks:
            values = tf.where(tf.math.is_nan(values), moments.mean, tf.cast(values, tf.float64))
        if path in reading.raw:
            return category_index(spec, values) if spec.dtype == tf.string else tf.cast(values, spec.dtype)
        if moments is None or not self._normalize:
            return as_floats(values, spec, tf.float32)
        scores, switch = tf.cast(moments.standardize(values), tf.float32), reading.standardizes.get(path)
        return scores if switch is None else tf.where(switch.value > 0, scores, tf.cast(values, tf.float32))


def is_category(spec: tf.TensorSpec) -> bool:
    return isinstance(spec, DiscreteSpec | CategoricalSpec)


def feature_count(spec: tf.TensorSpec) -> int:
    """The numbers that `as_floats` gives for one row."""
    return int(category_counts(spec).sum()) if is_category(spec) else math.prod(spec.shape)


def as_floats(values: tf.Tensor, spec: tf.TensorSpec, dtype: tf.DType) -> tf.Tensor:
    """A batch with categories one-hot, side by side, and images from 0 to 1."""
    if is_category(spec):
        counts = category_counts(spec).ravel()
        index = tf.reshape(category_index(spec, values), [-1, len(counts)])
        entry, category = np.repeat(np.arange(len(counts)), counts), np.concatenate(list(map(np.arange, counts)))
        return tf.cast(tf.gather(index, entry, axis=1) == category, dtype)
    return tf.cast(values, dtype) / 255 if is_image(spec) else tf.cast(values, dtype)
