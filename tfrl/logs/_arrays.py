"""Arrays and DataFrames as columns, and several columns as one observation or action."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.logs._cells import AS_CATEGORIES, Column
from tfrl.logs._table import by_key, listed
from tfrl.specs.nests import label, leaves_by_path, pack

_PLAIN = ("integer", "floating", "boolean")


def as_column(values: Any, name: str) -> Any:
    """A copy as a `Column`, or None for None."""
    if values is None:
        return None
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.DatetimeTZDtype):
        values = pd.DatetimeIndex(values).tz_convert(None)
    elif isinstance(dtype, pd.api.extensions.ExtensionDtype):
        values = pd.Series(values).astype(object).to_numpy(na_value=None)  # Or ids beside a blank would be floats.
        values = np.array(values.tolist()) if pd.api.types.infer_dtype(values, False) in _PLAIN else values
    elif np.ma.is_masked(values):
        values = np.where(values.mask, np.array(None), values.data)
    try:
        cells = np.array(values)
        if cells.dtype.kind in "US":
            cells = np.array(values, object)  # Or a NaN among texts would become one.
    except ValueError:
        cells = np.fromiter(values, object)  # The rows differ in shape. What reads them will say which.
    if not cells.ndim:
        raise ValueError(f"Expected an array with a row for each step as {name}, but got {values!r}.")
    return Column(cells, name, categorical=isinstance(dtype, pd.CategoricalDtype))


def nest_of_columns(values: Any, path: tuple[Any, ...]) -> Any:
    """A list is always rows, never a nest."""
    if isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values):
        values = by_key(values)
    if isinstance(values, Mapping):
        return {key: nest_of_columns(part, (*path, key)) for key, part in values.items() if part is not None}
    if isinstance(values, pd.DataFrame):
        return arranged(frame_columns(values), None, label(path))
    if isinstance(values, tuple):
        parts = [nest_of_columns(part, (*path, i)) for i, part in enumerate(values)]
        return getattr(values, "_make", tuple)(() if part is None else part for part in parts)
    return as_column(values, f"the {label(path)[1:-1]}")


def frame_columns(frame: pd.DataFrame) -> dict[str, Column]:
    names = pd.Index(map(str, frame.columns))
    if names.has_duplicates:
        raise ValueError(f"The DataFrame has two columns named {names[names.duplicated()][0]!r}.")
    return {name: as_column(frame.iloc[:, i], f"the column {name!r}") for i, name in enumerate(names)}


def arranged(columns: Mapping[str, Column], spec: Any, what: str) -> Any:
    """As the nest that a spec has. Without one, single numbers make a vector, and with any other kind a dict."""
    if not columns:
        return None
    if spec is None and any(column.holds_categories() or column.holds_lists() for column in columns.values()):
        return dict(columns)
    if spec is None or isinstance(spec, tf.TensorSpec):
        return stacked(list(columns.values()), keep_one=spec is not None)
    keys = leaf_keys(spec)
    if set(keys) != set(columns):
        raise ValueError(f"The {what} must have {listed(keys)}, as in its spec, but has {listed(list(columns))}.")
    return pack(spec, (columns[key] for key in keys))


def leaf_keys(spec: Any) -> list[str]:
    return [".".join(map(str, path)) for path, _ in leaves_by_path(spec)]


def in_order_of(earlier: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Columns that make a vector must stand as they did in an earlier log."""
    same = isinstance(earlier, Mapping) and earlier.keys() == columns.keys()
    return {key: columns[key] for key in (earlier if same else columns)}


def stacked(columns: Sequence[Column], *, keep_one: bool) -> Column:
    if keep_one and len(columns) == 1:
        return columns[0]
    matrix = np.hstack([column.numbers(AS_CATEGORIES).reshape(len(column), -1) for column in columns])
    return Column(matrix, columns[0].label + " with its neighbours" * (len(columns) > 1), columns[0].where)
