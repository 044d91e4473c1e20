"""Matching a table to the spec that an agent has."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs import CategoricalSpec, IdSpec
from tfrl.specs.ids import are_sequences, is_sequence
from tfrl.tables.column import Column, as_column, by_position, listed, typed_cells
from tfrl.tables.features import nest_of_columns, stacked, values_for
from tfrl.tables.fields import Fields, has_names, is_record, is_table
from tfrl.tables.names import ColumnNames, column_named
from tfrl.tables.spec_names import names_for
from tfrl.tables.spelling import Decimal
from tfrl.tables.table import shown_decimal

_FEW = 1024  # Up to this many names are quicker to look up one by one.


def observations_from(given: Nest, spec: Spec, lent: ColumnNames | None = None) -> Nest:
    """One row or many, as a nest like `spec`. Columns go by name, and cells mean what they do to `logs.read`.

    `lent` has the columns' names, for a spec without any. A bare array goes by position. What the table lacks, or
    has in a wrong shape, is left for the caller's validation.
    """
    return _matched(given, spec, "", lent, _Picked.values_for)


def columns_for(given: Nest, spec: Spec, lent: ColumnNames | None, role: str) -> Nest:
    """`observations_from`, for a log: a nest of `Column`s, which have yet to be typed."""
    return nest_of_columns(_matched(given, spec, "", lent, _Picked.column_for), (role,))


def cells_for(given: Array, spec: tf.TensorSpec, name: str) -> Array:
    """One cell, or a column of them, for one leaf."""
    return _Picked([given], label=name).values_for(spec)


def is_plain(given: object, spec: Spec) -> bool:
    """A quick test for observations that are just as the spec has them, so that matching would change nothing."""
    if type(given) is dict and type(spec) is dict:
        return given.keys() == spec.keys() and all(is_plain(value, spec[key]) for key, value in given.items())
    if isinstance(spec, IdSpec):
        return type(given) in ((list,) if spec.many else (str, int))
    if isinstance(spec, CategoricalSpec):
        return type(given) in (str, int) and given in spec.positions
    if type(given) is np.ndarray:
        return given.dtype.kind in "biuf" and isinstance(spec, tf.TensorSpec) and given.ndim >= spec.shape.rank
    return type(given) in (int, float) and isinstance(spec, tf.TensorSpec) and spec.shape.rank == 0


@dataclasses.dataclass
class _Picked:
    """What was given for one leaf: a bare value, or one or several named fields."""

    values: list[Any]
    names: tuple[str, ...] = ()
    fields: Fields | None = None
    label: str = "the observation"

    def column_for(self, spec: tf.TensorSpec) -> Nest:
        return self._column(self.values) if self.names else self.values[0]

    def values_for(self, spec: tf.TensorSpec) -> Array:
        """The leaf `[N, ...]`, or for one row without that axis."""
        values = self.values
        if not isinstance(values[0], pd.Series) and any(map(tf.is_tensor, values)):
            return tf.stack([tf.cast(x, spec.dtype) for x in values], -1) if len(values) > 1 else values[0]
        if isinstance(spec, IdSpec):
            return self._ids(spec)
        if not any(isinstance(x, Column) or sparse.issparse(x) for x in values):
            arrays = list(map(_as_array, values))
            if (ready := self._without_parsing(arrays, spec)) is not None:
                return ready
            whole = len(arrays) == 1 and arrays[0].shape == spec.shape and all(map(_is_cell, arrays[0].flat))
            if not self._many and (whole or not any(array.ndim for array in arrays)):
                return values_for(self._column([typed_cells([array[()]]) for array in arrays]), spec)[0]
        if not len(column := self._column(values)):
            return np.zeros([0, *spec.shape], spec.dtype.as_numpy_dtype)
        return values_for(column, spec)

    def _ids(self, spec: IdSpec) -> Array:
        """Validation takes ids and lists as they are. Only a list that is written as text needs parsing."""
        (value,) = self.values
        if not (self._many or isinstance(value, Column)):
            is_cell = spec.many and not is_sequence(value)
            return values_for(self._column([typed_cells([value])]), spec).reshape(()) if is_cell else value
        cells = None if isinstance(value, Column) else _as_array(value)
        if cells is not None and (not spec.many or are_sequences(cells)):
            return cells
        return values_for(self._column([value]), spec)

    @property
    def _many(self) -> bool:
        """Whether it is known to be a batch. Otherwise the shapes tell."""
        return (self.fields is not None and self.fields.index is not None) or isinstance(self.values[0], pd.Series)

    def _without_parsing(self, arrays: list[np.ndarray], spec: tf.TensorSpec) -> np.ndarray | None:
        """The leaf, if its cells are just as the spec has them, or if only validation can say what is wrong."""
        first, rank = arrays[0], spec.shape.rank
        ready = all(array.shape == first.shape and _needs_no_parsing(array, spec) for array in arrays)
        is_vector = len(arrays) == 1 and first.shape == (1,) and not self._many
        if ready and self.names and spec.shape == [len(arrays)] and first.ndim < 2 and not is_vector:
            return np.stack(arrays, -1)
        if len(arrays) > 1:
            return None
        misshapen = first.ndim > rank + 1 or (not self.names and not first.ndim and rank and not pd.isna(first))
        return first if misshapen or (ready and first.ndim >= rank + self._many) else None

    def _column(self, values: Sequence[Any]) -> Column:
        index = None if self.fields is None else self.fields.index
        where = by_position if index is None else lambda row: f"row {index[row]}"
        others = self.fields.values.values() if self.fields else ()
        decimal = Decimal(None, lambda: shown_decimal(x for x in others if isinstance(x, pd.Series | str)))
        labels = [f"the column {name!r}" for name in self.names] or [self.label]
        columns = [
            x if isinstance(x, Column) else dataclasses.replace(as_column(x, label), where=where, decimal=decimal)
            for x, label in zip(values, labels, strict=True)
        ]
        if len(lengths := set(map(len, columns))) > 1:
            raise ValueError(f"The columns {listed(self.names)} must be equally long, but have {sorted(lengths)} rows.")
        one = columns[0] if len(columns) == 1 or lengths == {0} else stacked(columns, blanks=True)
        return dataclasses.replace(one, names=self.names)


def _matched(given: Nest, spec: Spec, key: str, lent: ColumnNames | None, finish: Callable[..., Nest]) -> Nest:
    if not isinstance(spec, Mapping | tf.TensorSpec):
        if not (isinstance(given, tuple) and len(given) == len(spec)):
            return given
        parts = (
            _matched(*pair, f"{key}.{i}".removeprefix("."), lent, finish)
            for i, pair in enumerate(zip(given, spec, strict=True))
        )
        return getattr(given, "_make", tuple)(parts)
    if type(given) is tuple and is_table(list(given)):
        given = list(given)
    if isinstance(spec, tf.TensorSpec):
        picked = _leaf(given, spec, names_for(spec, key, lent))
        return given if picked is None else finish(picked, spec)
    if not (isinstance(given, Fields) or is_record(given) or is_table(given)):
        return given
    fields, found = given if isinstance(given, Fields) else Fields(given), {}
    for name, part in spec.items():
        path, value = f"{key}.{name}" if key else str(name), fields.values.get(name)
        nested = isinstance(value, Mapping | pd.DataFrame)
        if not isinstance(part, tf.TensorSpec):
            within = nested or isinstance(value, tuple) or not isinstance(part, Mapping)
            found[name] = _matched(value if within else fields, part, path, lent, finish)
            continue
        names = names_for(part, path, lent) or (path,)
        if nested or (
            name in fields.values and not all(one in fields.values for one in names)
        ):  # As the spec nests it.
            whole = nested or len(names) > 1 or (part.shape.rank == 1 and fields.index is None and has_names(value))
            found[name] = _matched(value, part, path, lent, finish) if whole else finish(_pick(fields, [name]), part)
        elif any(fields.find(one) is not None for one in names):
            found[name] = finish(_pick(fields, names), part)
    return found


def _leaf(given: Nest, spec: tf.TensorSpec, names: tuple[str, ...]) -> _Picked | None:
    """What was given for a whole leaf, or None if it is nothing that could be matched."""
    size = math.prod(spec.shape)
    if isinstance(given, pd.Series):  # A row has names for an index. Otherwise it is a column, or a bare vector.
        if not (has_names(given) and names) or column_named(names, str(given.name)):
            is_vector = spec.shape == [len(given)] and all(map(_is_cell, given))
            return _Picked([given.to_numpy() if is_vector else given])
    elif (
        isinstance(given, pd.DataFrame) and not has_names(given) and not (names and set(names) <= set(map(str, given)))
    ):
        return _Picked([given.to_numpy() if given.shape[1] > 1 or spec.shape == [1] else given.squeeze(axis=1)])
    elif not (is_table(given) or isinstance(given, Mapping) or (names and is_record(given))):
        return _Picked([given]) if given is not None or names else None
    fields = Fields(given)
    if len(names) == 1 and size > 1 and fields.find(names[0]) is None and len(fields.own) in (1, size):
        names = ()  # One column of lists says nothing of its entries' names.
    in_order = not isinstance(given, Mapping) or all(isinstance(x, Column) for x in given.values())
    return _pick(fields, names or fields.own) if names or (in_order and fields.own) else None


def _pick(fields: Fields, names: Sequence[Hashable]) -> _Picked:
    keys = list(map(fields.find, names))
    if lacking := [name for name, key in zip(names, keys, strict=True) if key is None]:
        raise ValueError(
            f"The observation is made of the columns {listed(names)}, but the table lacks {listed(lacking)}. It "
            f"has {listed(list(fields.values))}. Rename them, or give a bare array, which goes by position."
        )
    return _Picked([fields.values[key] for key in keys], tuple(map(str, names)), fields)


def _needs_no_parsing(array: np.ndarray, spec: tf.TensorSpec) -> bool:
    """A shortcut for what a server mostly gets: numbers, or a few names that are known."""
    if not isinstance(spec, CategoricalSpec):
        return array.dtype.kind in "biuf"
    if spec.dtype != tf.string:
        return array.dtype.kind in "iu"
    return array.size <= _FEW and all(isinstance(x, str | bytes) and x in spec.positions for x in array.flat)


def _as_array(given: object) -> np.ndarray:
    if isinstance(given, pd.Series):  # As floats, ids beside a blank would be rounded.
        return np.asarray(given.to_numpy(None if isinstance(given.dtype, np.dtype) else object))
    try:
        array = np.asarray(given)
    except ValueError:
        return np.fromiter(given, object)  # type: ignore[call-overload]
    return np.asarray(given, object) if array.dtype.kind in "US" else array


def _is_cell(value: object) -> bool:
    return np.isscalar(value) or not (hasattr(value, "__len__") or isinstance(value, Column))
