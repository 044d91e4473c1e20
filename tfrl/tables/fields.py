"""The named fields of a table, in any of the forms that people hold one in."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfrl.tables.column import Column, typed_cells
from tfrl.tables.names import column_named
from tfrl.tables.table import as_object, by_key, flattened, frame_series


def is_table(given: object) -> bool:
    """Whether it is a DataFrame or the like, a row of one, or a list of records. A mapping isn't."""
    if isinstance(given, np.ndarray | np.void):
        return given.dtype.names is not None
    if isinstance(given, list):
        return bool(given) and is_record(given[0])
    return isinstance(given, pd.DataFrame | pd.Series) or hasattr(given, "to_pandas")


def is_record(given: object) -> bool:
    return isinstance(given, Mapping | pd.Series) or hasattr(given, "_asdict")


def has_names(given: object) -> bool:
    """Whether it is a table or a record with names. One that was made from a bare array has only 0, 1 and so on."""
    if isinstance(given, pd.Series):
        return given.index.inferred_type == "string"
    if isinstance(given, pd.DataFrame):
        return list(given.columns) != list(range(given.shape[1]))
    return is_table(given) or is_record(given)


class Fields:
    """The named values of one row, or the named columns of many.

    Attributes:
        own: The keys of its own fields, without those of an index.
        index: The rows' labels, if it is known to have many. A mapping may have one row or many.
    """

    def __init__(self, given: Any) -> None:
        self.index: Any = None
        given, levels = given.to_pandas() if hasattr(type(given), "to_pandas") else given, 0
        if isinstance(given, np.ndarray | np.void):
            given = {name: given[name] for name in given.dtype.names or ()}
        elif isinstance(given, list):
            rows = [row._asdict() if hasattr(row, "_asdict") else dict(row) for row in given]
            given, self.index = {key: typed_cells(cells) for key, cells in by_key(rows).items()}, range(len(rows))
        elif isinstance(given, pd.DataFrame):
            self.index, series = given.index, frame_series(given)
            given, levels = series, len(series) - given.shape[1]
        self.values: dict[Hashable, Any] = given._asdict() if hasattr(given, "_asdict") else dict(given)
        self.own = list(self.values)[levels:]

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
