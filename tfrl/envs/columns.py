"""Specs for the columns of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest
from tfrl.specs import CategoricalSpec
from tfrl.specs.validation import unboxed


def as_contexts(table: Nest) -> tuple[Any, Any]:
    """The spec of one row, and the table as a matching nest of arrays."""
    if hasattr(table, "columns") and any(_holds_categories(cells) or _holds_lists(cells) for _, cells in table.items()):
        if table.columns.has_duplicates:
            raise ValueError(f"contexts has two columns named {table.columns[table.columns.duplicated()][0]!r}.")
        table = dict(table.items())
    if not isinstance(table, Mapping):
        array = table.to_numpy(np.float64, na_value=np.nan) if hasattr(table, "columns") else np.asarray(table)
        if array.ndim < 2:
            raise ValueError(f"contexts must be [N, d], or a mapping of columns, but have shape {array.shape}.")
        return number_spec(array), array
    specs, columns = {}, {}
    for name, column in table.items():
        if np.ndim(column) == 0:
            raise ValueError(f"The column {name!r} must have a value for each row, but is {column!r}.")
        if _holds_categories(column):
            specs[name], columns[name] = as_categories(f"The column {name!r}", column)
        else:
            try:
                columns[name] = unboxed(column)
            except ValueError:
                raise ValueError(f"The column {name!r} has rows of different shapes.") from None
            specs[name] = number_spec(columns[name])
    return specs, columns


def as_categories(name: str, column: Any) -> tuple[CategoricalSpec, np.ndarray]:
    """The spec of a column's distinct values, sorted, and the column in its dtype."""
    array = np.asarray(column, object)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or not len(array):
        raise ValueError(f"{name} must be one value for each row, [N], but the shape is {array.shape}.")
    values = [int(value) if _is_whole(value) else value for value in array]
    kind = str if any(isinstance(value, str) for value in values) else int
    for row, value in enumerate(values):
        if not isinstance(value, kind):
            raise ValueError(f"{name} must be all text or all whole numbers, but row {row} is {value!r}.")
    spec = CategoricalSpec(sorted(set(values)))
    return spec, np.array(values, spec.dtype.as_numpy_dtype)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer | np.bool_) or (isinstance(value, float | np.floating) and value % 1 == 0)


def _holds_categories(column: Any) -> bool:
    array = np.asarray(column)
    text = array.dtype.kind == "U" or (array.dtype == object and any(isinstance(value, str) for value in array.flat))
    return text or str(getattr(column, "dtype", "")) == "category"


def _holds_lists(column: Any) -> bool:
    return column.dtype == object and any(map(np.ndim, column))


def number_spec(array: np.ndarray) -> tf.TensorSpec:
    """Masks and images keep their dtypes, and other numbers are float32."""
    return tf.TensorSpec(array.shape[1:], array.dtype if array.dtype in (bool, np.uint8) else tf.float32)
