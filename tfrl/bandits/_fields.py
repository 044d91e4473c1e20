"""A context or an item as fields of hashed features, and the slots of a table that their crosses take."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.bandits._catalog import size_of
from tfrl.bandits._model import state
from tfrl.internal.runtime.state import State
from tfrl.networks.moments import Moments
from tfrl.specs import DiscreteSpec, IdSpec
from tfrl.specs.ids import NO_ID
from tfrl.specs.types import is_list_spec

_FACTORS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64).view(np.int64)
_FEWEST = 30  # Values, to tell a long tail.
_CLIP = 5.0  # A number is kept within this many standard deviations of its mean.


class Features(NamedTuple):
    """N features of each context or item, along the last axis.

    Attributes:
        keys: int64, each a hash of its field and of its id or its place in a vector.
        values: float32. Padding is 0.
        fields: The number of each one's field, `[N]`.
    """

    keys: tf.Tensor
    values: tf.Tensor
    fields: tf.Tensor

    def after(self, key: tf.Tensor, field: int) -> "Features":
        """The same, after one more feature with that key `[...]` and the value 1."""
        shape = tf.concat([tf.shape(self.keys)[:-1], [1]], 0)
        first = tf.broadcast_to(key[..., None], shape), tf.ones(shape), tf.constant([field], tf.int64)
        return Features(*(tf.concat(pair, -1) for pair in zip(first, self, strict=True)))


class Fields(tf.Module):
    """Turns leaves into features. Each leaf is a field, numbered from `first`, whose values have a size of about 1.

    An id or a category has the value 1, and a number its standard score. A blank is a category of its own.

    Args:
        known: The values `[K, ...]` of some leaves, which settle for good whether their numbers are read as logarithms.

    Attributes:
        end: One more than the last field's number.
    """

    def __init__(self, specs: Mapping[int, tf.TensorSpec], first: int, known: Mapping[int, np.ndarray] = {}) -> None:
        super().__init__()
        self._specs = [(i, spec) for i, spec in specs.items() if math.prod(spec.shape)]
        self._first, self.end = first, first + len(self._specs)
        self._numbers = [(i, math.prod(x.shape)) for i, x in self._specs if not isinstance(x, IdSpec | DiscreteSpec)]
        size = sum(size for _, size in self._numbers)
        self._moments = Moments(tf.TensorShape([size]), blanks=True) if size else None
        knees = [_knee(x) for i, size in self._numbers for x in known.get(i, np.zeros(size)).reshape(-1, size).T]
        self._knees = state(knees) if known and size else None

    def named_state(self) -> State:
        return {"moments": self._moments, "knees": self._knees}

    def update(self, leaves: Mapping[int, tf.Tensor], counted: tf.Tensor) -> None:
        """Adds the numbers of the rows `[B]` that are `counted` to the running moments."""
        if self._moments is not None:
            self._moments.update(self._all_numbers(leaves, [counted.shape[0]]), counted)

    def __call__(self, leaves: Mapping[int, tf.Tensor], outer: list[int | tf.Tensor]) -> Features:
        """For leaves whose leading axes broadcast to `outer`. Numbers come first, all in one piece."""
        fields = {i: self._first + place for place, (i, _) in enumerate(self._specs)}
        parts = [(tf.zeros([*outer, 0], tf.int64), tf.zeros([*outer, 0]), tf.zeros([0], tf.int64))]
        if self._moments is not None:
            sizes = [size for _, size in self._numbers]
            numbers = self._all_numbers(leaves, outer)
            blank, own = tf.math.is_nan(numbers), np.repeat([fields[i] for i, _ in self._numbers], sizes)
            scores = tf.cast(tf.clip_by_value(self._moments.standardize(numbers), -_CLIP, _CLIP), tf.float32)
            entries = tf.constant(2 * np.arange(sum(sizes)) + (own << 40))
            keys = tf.where(blank, mixed(entries + 1), mixed(entries))
            parts.append((keys, tf.where(blank, 1.0, scores) / np.sqrt(np.repeat(sizes, sizes)), tf.constant(own)))
        for i, spec in self._specs:
            if not isinstance(spec, IdSpec | DiscreteSpec):
                continue
            width = size_of(leaves[i], -1) if is_list_spec(spec) else math.prod(spec.shape)
            codes = _spread(tf.cast(leaves[i], tf.int64), outer, width)
            values = tf.cast(codes != NO_ID, tf.float32) if is_list_spec(spec) else tf.ones_like(codes, tf.float32)
            values *= tf.math.rsqrt(tf.maximum(tf.reduce_sum(values, -1, keepdims=True), 1))
            entries = np.zeros(1, np.int64) if is_list_spec(spec) else np.arange(width)
            salts = mixed(tf.constant(entries + (fields[i] << 40)))
            parts.append((mixed(codes + salts), values, tf.fill([width], np.int64(fields[i]))))
        return Features(*(tf.concat(column, -1) for column in zip(*parts, strict=True)))

    def _all_numbers(self, leaves: Mapping[int, tf.Tensor], outer: list[int | tf.Tensor]) -> tf.Tensor:
        numbers = tf.concat([_spread(tf.cast(leaves[i], tf.float64), outer, size) for i, size in self._numbers], -1)
        if self._knees is None:
            return numbers
        logs = tf.sign(numbers) * tf.math.log1p(tf.math.divide_no_nan(tf.abs(numbers), self._knees))
        return tf.where((self._knees > 0) & ~tf.math.is_nan(numbers), logs, numbers)


def mixed(keys: tf.Tensor) -> tf.Tensor:
    """A hash of int64 keys, after SplitMix64. Saved weights depend on it."""
    for factor in _FACTORS[:2]:
        keys *= factor
        keys = tf.bitwise.bitwise_xor(keys, tf.bitwise.right_shift(keys, 32))
    return keys


def starts(keys: tf.Tensor, fields: tf.Tensor) -> tf.Tensor:
    """Where the weights of a context's features `[B, N]` start for each of an item's fields `[M]`: `[B, N, M]`.

    A cross's slot is that plus the item's key, so that the work for each candidate is one sum and one read.
    """
    return mixed(keys[..., None] + fields * _FACTORS[2])


def _knee(values: np.ndarray) -> float:
    """For amounts with a long tail, such as prices, a small one, above which they are read as logarithms. Else 0."""
    values = values[~np.isnan(values)].astype(np.float64)
    if len(values) < _FEWEST or values.min() < 0 or np.mean((values - values.mean()) ** 3) <= values.std() ** 3:
        return 0
    return float(np.quantile(values[values > 0], 0.05) / 2)


def _spread(leaf: tf.Tensor, outer: list[int | tf.Tensor], width: int | tf.Tensor) -> tf.Tensor:
    own = [size_of(leaf, axis) for axis in range(len(outer))]
    return tf.broadcast_to(tf.reshape(leaf, [*own, width]), [*outer, width])
