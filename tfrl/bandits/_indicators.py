"""The features that a bandit gains as it learns: one for each new category, and for each number that has been blank."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal.runtime.compiled import bucket
from tfrl.networks.preprocessor import feature_count
from tfrl.specs import CategoricalSpec
from tfrl.specs.types import positions

_LEAST_ROOM = 4


class Indicator(NamedTuple):
    """A feature that is 1 where a leaf has that `category` or, if that is None, where its `entry` is blank."""

    leaf: int
    entry: int
    category: str | int | None


def lacking_in(leaf: int, spec: tf.TensorSpec, values: np.ndarray) -> list[Indicator]:
    """Those that a leaf's values `[N, ...]` call for: for each entry with a blank, or each category not in its spec."""
    if not isinstance(spec, CategoricalSpec):
        return [Indicator(leaf, entry, None) for entry in np.flatnonzero(np.isnan(values).any(axis=0)).tolist()]
    names = {x.decode() if isinstance(x, bytes) else x for x in set(values.tolist())}
    return [Indicator(leaf, 0, name) for name in sorted(names - spec.positions.keys())]


def room_for(count: int) -> int:
    """How many indicators a model has a place for, so that gaining one seldom compiles."""
    return bucket(max(count, _LEAST_ROOM)) if count else 0


def codes(spec: CategoricalSpec, texts: np.ndarray) -> np.ndarray:
    """Strings as int64: a position in the spec, or else a negative hash.

    So a category has one code before and after it is gained, in a buffer and in a fingerprint. Saves hold both.
    """
    found = positions(spec, texts)
    if (new := found < 0).any():
        places, distinct = pd.factorize(texts[new])
        distinct = np.array([x if isinstance(x, bytes) else x.encode(errors="replace") for x in distinct], object)
        found[new] = -2 - (pd.util.hash_array(distinct) >> np.uint64(2)).astype(np.int64)[places]
    return found


class Indicators(tf.Module):
    """The places for some leaves' indicators. What fills them is a variable, which no save has.

    Attributes:
        width: The features that those leaves have without them.
    """

    def __init__(self, specs: Mapping[int, tf.TensorSpec], room: int) -> None:
        super().__init__()
        self.specs, self.room, self.width = specs, room, sum(map(feature_count, specs.values()))
        self._watched = [i for i, spec in specs.items() if isinstance(spec, CategoricalSpec) or spec.dtype.is_floating]
        # For each place: the entry that it watches, the code that sets it, and for a blank the feature that is missing.
        self._places = tf.Variable(self._table([]), trainable=False) if room else None

    def follow(self, gained: Sequence[Indicator]) -> None:
        if self._places is not None:
            self._places.assign(self._table([one for one in gained if one.leaf in self.specs]))

    def __call__(self, leaves: Mapping[int, tf.Tensor] | Sequence[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
        """`[N, room]`, for the coded leaves `[N, ...]`."""
        assert self._places is not None
        entries = [
            tf.reshape(tf.cast(tf.math.is_nan(x) if x.dtype.is_floating else x, tf.int64), [-1, math.prod(x.shape[1:])])
            if math.prod(x.shape[1:])
            else tf.zeros([tf.shape(x)[0], 0], tf.int64)
            for x in (leaves[i] for i in self._watched)
        ]
        entry, code, _ = tf.unstack(self._places.value())
        return tf.cast((tf.gather(tf.concat(entries, 1), tf.maximum(entry, 0), axis=1) == code) & (entry >= 0), dtype)

    def blanks(self) -> tf.Tensor:
        """float64 `[room, width]`: 1 where a place says that a feature is missing."""
        if self._places is None:
            return tf.zeros([0, self.width], tf.float64)
        return tf.cast(self._places[2][:, None] == np.arange(self.width), tf.float64)

    def _table(self, gained: Sequence[Indicator]) -> np.ndarray:
        table = np.full([3, self.room], -1, np.int64)
        for place, (leaf, entry, category) in enumerate(gained):
            watched = entry + sum(math.prod(self.specs[i].shape) for i in self._watched if i < leaf)
            if category is None:
                table[:, place] = watched, 1, entry + sum(feature_count(x) for i, x in self.specs.items() if i < leaf)
            else:
                code = (
                    codes(self.specs[leaf], np.array([category], object))[0] if isinstance(category, str) else category
                )
                table[:2, place] = watched, code
        return table
