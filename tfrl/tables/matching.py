"""Matching a table, in any of the forms that people hold one in, to the spec that an agent has."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs import CategoricalSpec
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.types import columns_in
from tfrl.tables.column import Column, as_column, by_position, listed, typed_cells
from tfrl.tables.features import has_names, leaf_keys, nest_of_columns, stacked, values_for
from tfrl.tables.names import ColumnNames, column_named, columns_of
from tfrl.tables.spelling import Decimal
from tfrl.tables.table import as_object, by_key, flattened, frame_series, shown_decimal

_FEW = 1024  # Up to this many names are quicker to look up one by one.


def observations_from(given: Nest, spec: Spec, lent: ColumnNames | None = None) -> Nest:
    """One row or many, as a nest like `spec`. Columns go by name, and cells mean what they do to `logs.read`.

    `lent` has the columns' names, for a spec without any. A bare array goes by position. What the table lacks, or
    has in a wrong shape, is left for the caller's validation.
    """
    return _matched(given, spec, None, lent, _Picked.values_for)


def columns_for(given: Nest, spec: Spec, lent: ColumnNames | None, role: str) -> Nest:
    """`observations_from`, for a log: a nest of `Column`s, which have yet to be typed."""
    return nest_of_columns(_matched(given, spec, None, lent, _Picked.column_for), (role,))


def cells_for(given: Array, spec: tf.TensorSpec, name: str) -> Array:
    """One cell, or a column of them, for one leaf."""
    return _Picked([given], label=name).values_for(spec)


def is_table(given: object) -> bool:
    """Whether it is a DataFrame, a row of one, or a list of records. A mapping isn't."""
    if isinstance(given, np.ndarray | np.void):
        return given.dtype.names is not None
    if isinstance(given, list):
        return bool(given) and _is_record(given[0])
    return isinstance(given, pd.DataFrame | pd.Series) or hasattr(given, "to_pandas")


def is_plain(given: object, spec: Spec) -> bool:
    """A quick test for observations that are just as the spec has them, so that matching would change nothing."""
    if type(given) is dict and type(spec) is dict:
        return given.keys() == spec.keys() and all(is_plain(value, spec[key]) for key, value in given.items())
    if isinstance(spec, CategoricalSpec):
        return type(given) in (str, int) and given in spec.positions
    if type(given) is np.ndarray:
        return given.dtype.kind in "biuf" and isinstance(spec, tf.TensorSpec) and given.ndim >= spec.shape.rank
    return type(given) in (int, float) and isinstance(spec, tf.TensorSpec) and spec.shape.rank == 0


def is_named(spec: Spec) -> bool:
    """Whether a spec was made from named columns."""
    return any(columns_in(leaf) for _, leaf in leaves_by_path(spec))


def names_in(spec: Spec) -> ColumnNames | None:
    """The columns that an observation with this spec would be read from."""
    if isinstance(spec, tf.TensorSpec):
        own = columns_in(spec)
        return own[0] if len(own) == 1 else dict(zip(own, own, strict=True)) or None
    leaves = zip(leaf_keys(spec), (columns_in(leaf) for _, leaf in leaves_by_path(spec)), strict=True)
    return {name if len(own) > 1 else key: name for key, own in leaves for name in own or [key]}


def names_for(spec: tf.TensorSpec, key: str | None, lent: ColumnNames | None) -> tuple[str, ...]:
    """The columns of a leaf: its own or else, from those that are `lent`, all or that of its key."""
    if columns_in(spec) or not lent:
        return columns_in(spec)
    if key is None:
        return tuple(columns_of(lent))
    return (lent[key],) if isinstance(lent, Mapping) and key in lent else ()


class _Fields:
    """The named values of one row, or the named columns of many.

    Attributes:
        index: The rows' labels, if it is known to have many. A mapping may have one row or many.
    """

    def __init__(self, given: Any) -> None:
        self.index: Any = None
        if isinstance(given, np.ndarray | np.void):
            given = {name: given[name] for name in given.dtype.names or ()}
        elif isinstance(given, list):
            rows = [row._asdict() if hasattr(row, "_asdict") else dict(row) for row in given]
            given, self.index = {key: typed_cells(cells) for key, cells in by_key(rows).items()}, range(len(rows))
        elif isinstance(given, pd.DataFrame):
            given, self.index = frame_series(given), given.index
        self.values: dict[Hashable, Any] = given._asdict() if hasattr(given, "_asdict") else dict(given)

    def find(self, name: Hashable) -> Hashable | None:
        """The key of the column with that name, in any style, or within a column of objects."""
        if name in self.values:
            return name
        for stem in [key for key in self.values if str(name).casefold().startswith(f"{key}.".casefold())]:
            value = self.values[stem]
            if self.index is None and (fields := as_object(value)) is not None:
                self.values = {name: None} | self.values | flattened(fields, f"{stem}.")  # It may leave out a blank.
            elif not isinstance(value, Column) and np.ndim(value) == 1:
                rows = [{name: None} | flattened(as_object(cell) or {}, f"{stem}.") for cell in value]
                self.values |= {key: typed_cells(cells) for key, cells in by_key(rows).items()}
        keys = {str(key): key for key in self.values}
        return keys.get(column_named(list(keys), str(name)) or "")

    def pick(self, names: Sequence[Hashable]) -> "_Picked":
        keys = list(map(self.find, names))
        if lacking := [name for name, key in zip(names, keys, strict=True) if key is None]:
            raise ValueError(
                f"The observation is made of the columns {listed(names)}, but the table lacks {listed(lacking)}. It "
                f"has {listed(list(self.values))}. Rename them, or give a bare array, which goes by position."
            )
        return _Picked([self.values[key] for key in keys], tuple(map(str, names)), self)


@dataclasses.dataclass
class _Picked:
    """What was given for one leaf: a bare value, or one or several named fields."""

    values: list[Any]
    names: tuple[str, ...] = ()
    fields: _Fields | None = None
    label: str = "the observation"

    def column_for(self, spec: tf.TensorSpec) -> Nest:
        return self._column(self.values) if self.names else self.values[0]

    def values_for(self, spec: tf.TensorSpec) -> Array:
        """The leaf `[N, ...]`, or for one row without that axis."""
        values, first = self.values, self.values[0]
        many = (self.fields is not None and self.fields.index is not None) or isinstance(first, pd.Series | Column)
        # Each field is then one entry of a vector.
        entries = len(values) > 1 or (spec.shape.rank == 1 and columns_in(spec) == self.names and spec.shape == [1])
        if any(map(tf.is_tensor, values)):
            return tf.stack([tf.cast(x, spec.dtype) for x in values], -1) if len(values) > 1 else first
        if not any(isinstance(x, Column) or sparse.issparse(x) for x in values):
            arrays = list(map(_as_array, values))
            shapes = {array.shape for array in arrays}
            if len(shapes) == 1 and all(_needs_no_parsing(array, spec) for array in arrays):
                if (
                    entries
                    and (len(values) > 1 or arrays[0].ndim == 0 or many or arrays[0].size > 1)
                    and arrays[0].ndim < 2
                ):
                    return np.stack(arrays, -1)
                if len(values) == 1 and arrays[0].ndim >= spec.shape.rank + many:
                    return arrays[0]
            if len(values) == 1 and arrays[0].ndim > spec.shape.rank + 1:  # Sequences of steps.
                return arrays[0]
            whole = len(values) == 1 and arrays[0].shape == spec.shape and all(map(_is_cell, arrays[0].flat))
            if not many and (whole or shapes == {()}):
                if not (self.names or np.any(pd.isna(arrays[0])) or arrays[0].shape == spec.shape):
                    return arrays[0]
                return values_for(self._column([typed_cells([array[()]]) for array in arrays]), spec)[0]
        if not len(column := self._column(values)):
            return np.zeros([0, *spec.shape], spec.dtype.as_numpy_dtype)
        return values_for(column, spec)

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


def _matched(given: Nest, spec: Spec, key: str | None, lent: ColumnNames | None, finish: Callable[..., Nest]) -> Nest:
    given = given.to_pandas() if hasattr(type(given), "to_pandas") else given
    if isinstance(spec, tf.TensorSpec):
        picked = _leaf(given, spec, names_for(spec, key, lent))
        return given if picked is None else finish(picked, spec)
    if not isinstance(spec, Mapping):
        if isinstance(given, tuple) and len(given) == len(spec):
            parts = (_matched(value, part, "", None, finish) for value, part in zip(given, spec, strict=True))
            return getattr(given, "_make", tuple)(parts)
        return given
    if not (isinstance(given, _Fields) or _is_record(given) or is_table(given)):
        return given
    fields, found = given if isinstance(given, _Fields) else _Fields(given), {}
    for name, part in spec.items():
        path, value = str(name) if key is None else f"{key}.{name}", fields.values.get(name)
        if not isinstance(part, tf.TensorSpec):
            within = isinstance(value, Mapping | tuple | pd.DataFrame) or not isinstance(part, Mapping)
            found[name] = _matched(value if within else fields, part, path, lent, finish)
            continue
        names: Sequence[Hashable] = names_for(part, path, lent) or [path]
        if name in fields.values and not all(one in fields.values for one in names):  # As the spec itself nests it.
            nested = isinstance(value, pd.DataFrame | Mapping) or len(names) > 1
            found[name] = _matched(value, part, path, lent, finish) if nested else finish(fields.pick([name]), part)
        elif isinstance(value, pd.DataFrame | Mapping):
            found[name] = _matched(value, part, path, lent, finish)
        elif len(names) > 1 or fields.find(names[0]) is not None:
            found[name] = finish(fields.pick(names), part)
    return found


def _leaf(given: Nest, spec: tf.TensorSpec, names: tuple[str, ...]) -> _Picked | None:
    if isinstance(given, pd.Series):  # A row has names for an index. Otherwise it is a column, or a bare vector.
        by_name = bool(names) and (
            names[0] in given.index or (spec.shape.rank and given.index.inferred_type == "string")
        )
        if not by_name:
            is_column = not spec.shape.rank or not all(map(_is_cell, given.iloc[:1])) or len(given) != spec.shape[0]
            return _Picked([given if is_column else given.to_numpy()])
    elif not (is_table(given) or isinstance(given, Mapping) or (names and hasattr(given, "_asdict"))):
        return None if given is None else _Picked([given])
    fields, size = _Fields(given), math.prod(spec.shape)
    if isinstance(given, pd.DataFrame):
        own: list[Any] = list(map(str, given.columns))
        names = names if has_names(given) or set(names) <= set(own) else ()
    else:
        own = list(fields.values) if all(isinstance(x, Column) for x in fields.values.values()) else []
    if len(names) == 1 and size > 1 and own and fields.find(names[0]) is None and len(own) in (1, size):
        names = ()  # One column of lists says nothing of its entries' names.
    if names or not own:
        return fields.pick(names) if names else None
    picked = fields.pick(own)
    return picked if not isinstance(given, pd.DataFrame) or has_names(given) else _Picked([given.to_numpy()])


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


def _is_record(given: object) -> bool:
    return isinstance(given, Mapping | pd.Series) or hasattr(given, "_asdict")
