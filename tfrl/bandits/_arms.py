"""Arms by their names: looking them up, adding them and removing them."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfrl.bandits._problem import Problem
from tfrl.internal import checks
from tfrl.specs import CategoricalSpec, ItemsSpec, ids
from tfrl.specs.types import all_categories
from tfrl.tables.items import items_in_frame

EMPTY, UNKNOWN = -1, -2  # In place of an arm's index.
_MANY = 4096  # From this many names on, it pays to look them up in bulk.
_BETWEEN = "\0"


class Names:
    """From names to the indices of the arms in a spec. As with any id, 17 and "17" are the same name."""

    def __init__(self, spec: tf.TensorSpec) -> None:
        self._spec, self._last = spec, ("", np.zeros(0, np.int32))

    def find(self, lists: np.ndarray) -> np.ndarray:
        """For lists of names `[B]`, a matrix of indices in falling order, with `EMPTY` for repeats and padding."""
        found, lengths = self._as_spelt(lists)
        if len(missed := np.flatnonzero(found == UNKNOWN)):
            wanted = ids.codes_of(np.fromiter(ids.flat(lists)[0], object, len(found))[missed])
            codes, order = self._sorted
            places = codes.searchsorted(wanted).clip(max=len(codes) - 1)
            found[missed] = np.where(
                codes[places] == wanted, order[places], np.where(wanted == ids.NO_ID, EMPTY, UNKNOWN)
            )
        matrix = np.sort(ids.padded(found, lengths, EMPTY, closely=True), 1)[:, ::-1].astype(np.int64)
        matrix[:, 1:][matrix[:, 1:] == matrix[:, :-1]] = EMPTY
        return matrix

    def knows(self, lists: np.ndarray) -> bool:
        """A quicker test than `find`, which is true if all the names are spelt just as in the spec."""
        try:
            return UNKNOWN not in self._as_spelt(lists)[0]
        except (TypeError, ValueError):
            return False

    def find_ops(self, names: tf.Tensor) -> tf.Tensor:
        """`find` in a graph, for names `[B, n]`."""
        wanted, (codes, order) = ids.code_ops(names), map(tf.constant, self._sorted)
        places = tf.searchsorted(codes, tf.reshape(wanted, [-1]), out_type=tf.int64)
        places = tf.reshape(tf.minimum(places, codes.shape[0] - 1), tf.shape(wanted))
        missed = tf.where(wanted == ids.NO_ID, np.int64(EMPTY), np.int64(UNKNOWN))
        found = tf.where(tf.gather(codes, places) == wanted, tf.gather(order, places), missed)
        return ids.distinct_ops(tf.ensure_shape(found, names.shape), EMPTY)

    def each(self, names: Iterable[Any]) -> np.ndarray:
        """The index of each name, or a negative number."""
        return self.find(np.fromiter(([name] for name in names), object)).max(axis=1)

    def _as_spelt(self, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The int32 index of each member, or `UNKNOWN` unless it is spelt just as in the spec; and the lengths."""
        members, lengths = ids.flat(lists)
        if self._spec.dtype == tf.string and lengths.sum() >= max(_MANY, len(self._positions)):
            with contextlib.suppress(TypeError, UnicodeError):  # A member isn't text.
                found = self._in_bulk(_BETWEEN.join(map(_BETWEEN.join, lists[lengths > 0])))
                if len(found) == lengths.sum():
                    return found.copy(), lengths
        places = map(self._positions.get, members, itertools.repeat(UNKNOWN))
        return np.fromiter(places, np.int32, lengths.sum()), lengths

    def _in_bulk(self, joined: str) -> np.ndarray:
        """Arrow splits one text sooner than it converts many. The last is kept, since `update` often gets it again."""
        if (last := self._last)[0] != joined:
            names = pc.split_pattern(pa.scalar(joined), _BETWEEN).values
            last = self._last = joined, pc.index_in(names, self._texts).fill_null(UNKNOWN).to_numpy()
        return last[1]

    @functools.cached_property
    def _positions(self) -> Mapping[Any, int]:
        if isinstance(self._spec, CategoricalSpec):
            return self._spec.positions
        return {name: i for i, name in enumerate(all_categories(self._spec).tolist())}

    @functools.cached_property
    def _texts(self) -> pa.Array:
        return pa.array(all_categories(self._spec), pa.string())

    @functools.cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        codes = ids.codes_of(all_categories(self._spec))
        order = codes.argsort()
        return codes[order], order


def with_more_arms(problem: Problem, arms: Any) -> Problem:
    """The problem after `add_arms(arms)`. New arms come after those that it has."""
    spec = problem.actions.spec
    if isinstance(arms, pd.DataFrame):
        return _with_items(problem, arms) if len(arms) else problem
    if isinstance(arms, str) or not isinstance(arms, Iterable):
        if isinstance(spec, CategoricalSpec):
            raise TypeError(f"add_arms: the arms have names, so give a list of new ones, not {arms!r}.")
        if not (count := checks.integer("add_arms: the count", arms)):
            return problem
        return problem.with_arms(
            type(spec)((), spec.dtype, spec.minimum, int(spec.maximum) + count, spec.name), problem.removed
        )
    if not (names := list(arms)):
        return problem
    removed = set(problem.removed)
    places = Names(spec).each(names).tolist() if removed else [EMPTY] * len(names)
    if new := [name for name, place in zip(names, places, strict=True) if place not in removed]:
        if not isinstance(spec, CategoricalSpec):
            raise TypeError(
                f"add_arms: the arms are numbered, so give a count, not {arms!r}. "
                "For arms with names or ids, build the bandit with a CategoricalSpec."
            )
        try:
            spec = spec.with_values(new)
        except (TypeError, ValueError) as error:
            raise type(error)(f"add_arms: with the arms that there are, {error}") from None
    return problem.with_arms(spec, removed.difference(places))


def without_arms(problem: Problem, names: Any) -> Problem:
    """The problem after `remove_arms(names)`."""
    names = names.index if isinstance(names, pd.DataFrame) else names
    names = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    places = Names(problem.actions.spec).each(names)
    if (places < 0).any():
        raise ValueError(f"remove_arms: there is no arm {names[(places < 0).argmax()]!r}, so none was removed.")
    if len(removed := {*problem.removed, *places.tolist()}) == problem.arms:
        raise ValueError("remove_arms: that would leave no arm, so none was removed. Add the new arms first.")
    return problem if len(removed) == len(problem.removed) else problem.changed(removed=removed)


def _with_items(problem: Problem, frame: pd.DataFrame) -> Problem:
    spec = problem.actions.spec
    has_features = isinstance(spec, ItemsSpec) and spec.features
    if has_features and problem.reading.model == "none" and frame.columns.empty:
        frame = frame.reindex(columns=list(spec.features))
    items = items_in_frame(frame, spec)
    if items.features and not has_features and problem.reading.model != "none":
        raise ValueError(
            f"add_arms: the items have the features {list(items.features)}, but the bandit was built without any. "
            "Give only their names, or build it with a table of items."
        )
    places = Names(spec).each(items.values)
    if has_features:
        spec = spec.updated(items)
    elif new := [name for name, place in zip(items.values, places, strict=True) if place < 0]:
        follow_on = not isinstance(spec, CategoricalSpec) and new == [
            int(spec.maximum) + 1 + i for i in range(len(new))
        ]
        spec = with_more_arms(problem, len(new) if follow_on else new).actions.spec
    return problem.with_arms(spec, set(problem.removed).difference(places.tolist()))
