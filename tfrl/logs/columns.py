"""Named columns: made from arrays, parsed as numbers, flags or categories, and combined into observations."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.logs import spelling
from tfrl.specs.nests import label, leaves_by_path, pack

Cells: TypeAlias = np.ndarray | pd.Categorical  # `[N, ...]`. A Categorical is the text of a file that has no types.
ColumnNames: TypeAlias = str | dict[str, str]  # One column's name, or several by their keys in the observation.
Where: TypeAlias = Callable[[int], str]  # From a row's position to what a message calls it.

AS_CATEGORIES = " If these are categories, list the column in the option categorical."
_T = TypeVar("_T")
_PLAIN = ("integer", "floating", "boolean")


def by_position(row: int) -> str:
    return f"row {row}"


@dataclasses.dataclass(frozen=True)
class Column:
    """Cells with a name.

    Attributes:
        label: What a message calls it.
        where: Names a row in an error.
        categorical: Whether even numbers in it are categories.
        decimal: The decimal mark of numbers that are still text.
    """

    cells: Cells
    label: str
    where: Where = by_position
    categorical: bool = False
    decimal: str = "."

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def numeric(self) -> bool:
        return self.cells.dtype.kind in "biuf"

    def holds_categories(self, *, actions: bool = False) -> bool:
        """Whether it holds text, or integers too large for a float to tell apart."""
        if self.categorical or self.holds_lists():
            return self.categorical
        if self.numeric:
            return self.cells.ndim == 1 and self.cells.dtype.kind in "iu" and self.cells.max() > 2**53
        codes, distinct = self.distinct()
        texts = pd.Series(distinct, dtype=object)
        if isinstance(self.cells, pd.Categorical):
            return spelling.are_names(texts, np.bincount(codes[codes >= 0], minlength=len(texts)), actions=actions)
        if pd.api.types.infer_dtype(distinct) == "string":
            return actions or not spelling.are_numbers_as_text(texts)
        return any(isinstance(value, str | bytes) or (type(value) is int and value > 2**53) for value in distinct)

    def holds_lists(self) -> bool:
        """Whether each cell has several numbers."""
        if self.numeric or self.cells.ndim > 1:
            return self.cells.ndim > 1 and self.numeric
        first = next((cell for cell in self.cells[:100] if not isinstance(cell, float | None)), None)
        return spelling.is_list(first) and not (self.categorical and isinstance(first, str))

    def numbers(self, remedy: str = "") -> np.ndarray:
        """Finite numbers `[N, ...]`, in their own dtype if they have one."""
        column = self.unboxed(remedy)
        values = cells = column.cells
        if not column.numeric:
            codes, distinct = column.distinct()
            values = _spread(spelling.as_numbers(distinct, self.decimal), codes).reshape(cells.shape)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            row, *within = np.argwhere(~finite)[0]
            cell = cells[row][tuple(within)] if within else cells[row]
            raise self.cell_error(row, cell, "a finite number", spelling.remedy_for(cell, self.decimal) + remedy)
        return values

    def scalars(self) -> np.ndarray:
        """float64 `[N]`."""
        return self.one_each(self.numbers()).astype(np.float64, copy=False)

    def flags(self) -> np.ndarray:
        values = self.scalars()
        self.require((values == 0) | (values == 1), values, "true or false, or 1 or 0")
        return values == 1

    def categories(self, *, text: bool | None = None, blank: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the distinct values, and those values: all `str`, or int64.

        `text` says which they must be. With `blank`, a missing value is the text "".
        """
        column = dataclasses.replace(self, categorical=True).unboxed()
        codes, distinct = dataclasses.replace(self, cells=self.one_each(column.cells)).distinct()
        if distinct.dtype.kind == "i" and not text:
            return codes, distinct.astype(np.int64)
        self._require_unrounded(codes, distinct)
        values = [value.decode() if isinstance(value, bytes) else value for value in distinct.tolist()]
        if (codes < 0).any():
            codes, values = np.where(codes < 0, len(values), codes), [*values, ""]
        if text is None:
            spelt = isinstance(self.cells, pd.Categorical)
            text = any((isinstance(x, str) and not spelt) or isinstance(spelling.as_id(x), str) for x in values)
            text = text or (self.categorical and any(isinstance(x, float) and x % 1 for x in values))
        names = [_text(value) if text else spelling.as_id(value) for value in values]
        wrong = [type(name) is not (str if text else int) or (name == "" and not blank) for name in names]
        if any(wrong):
            row = int(np.array(wrong)[codes].argmax())
            raise self.cell_error(row, values[codes[row]], "an id: a whole number, stored exactly" + ", or text" * text)
        merged, distinct = pd.factorize(np.array(names, object if text else np.int64))
        return (codes if len(distinct) == len(names) else merged[codes]), distinct

    def as_found(self) -> np.ndarray:
        """The cells of an extra column, as numbers if they all are (a blank is NaN). It never raises."""
        if not isinstance(self.cells, pd.Categorical):
            return self.cells
        codes, distinct = self.distinct()
        # Most text fails the first test, before a million timestamps are tried.
        if all(not pd.isna(spelling.as_numbers(some, self.decimal)).any() for some in (distinct[:100], distinct)):
            exact = codes.min() >= 0 and all(type(spelling.as_id(text)) is int for text in distinct)
            if exact or not pd.Series(distinct, dtype=object).str.fullmatch(spelling.CODE).any():
                return _spread(spelling.as_numbers(distinct, self.decimal), codes)
        return np.append(distinct, "")[codes]

    def unboxed(self, remedy: str = "") -> "Column":
        """If each cell holds a list, the same column as one array `[N, ...]`."""
        if self.numeric or not self.holds_lists():
            return self
        rows = list(self.cells)
        for row, cell in enumerate(rows):
            try:
                rows[row] = spelling.as_array(cell)
            except (ValueError, RecursionError):
                raise self.cell_error(row, cell, "a regular list with commas, such as [0.5, 2]", remedy) from None
            if rows[row].shape != rows[0].shape:
                raise self.cell_error(row, cell, f"a list of shape {rows[0].shape}, like the first", remedy)
        return dataclasses.replace(self, cells=np.stack(rows))

    def one_each(self, values: Cells) -> Cells:
        """Flattens `[N, 1]` to `[N]`, and raises if a row has several values."""
        if values.size != len(values):
            raise ValueError(f"Each row of {self.label} must be one value, but has shape {values.shape[1:]}.")
        return values if values.ndim == 1 else values.reshape(-1)

    def require(self, good: np.ndarray, values: np.ndarray, expected: str, remedy: str = "") -> None:
        """Raises an error that names the first row where `good` is false, and shows its entry of `values`."""
        if not good.all():
            index = tuple(np.argwhere(~good)[0])
            raise self.cell_error(index[0], values[index], expected, remedy)

    def cell_error(self, row: int, cell: object, expected: str, remedy: str = "") -> ValueError:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        shown = "blank (or NaN)" if np.isscalar(missing := pd.isna(cell)) and (missing or cell == "") else repr(cell)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        return ValueError(f"In {self.where(int(row))}, {self.label} is {shown}, but must be {expected}.{remedy}")

    def _require_unrounded(self, codes: np.ndarray, distinct: np.ndarray) -> None:
        """A spreadsheet saves a long id as 1.23457E+15, and different ids are then the same."""
        if distinct.dtype.kind == "f" and len(long := distinct[np.abs(distinct) >= 1e11]):  # noqa: SIM102
            if all(float(f"{value:.5e}") == value for value in long):
                row = int((codes == np.flatnonzero(distinct == long[0])[0]).argmax())
                raise self.cell_error(row, f"{long[0]:.5E}", "an id with all its digits", " Save the column as text.")

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's index among the distinct values (-1 if missing), and those values. Untyped text is trimmed."""
        if isinstance(self.cells, pd.Categorical):
            return self.cells.codes, np.array([text.strip() for text in self.cells.categories.tolist()], object)
        cells = self.cells.ravel()
        try:
            return pd.factorize(cells)
        except TypeError:
            index = next(i for i, cell in enumerate(cells) if not np.isscalar(cell) and cell is not None)
            raise self.cell_error(index * len(self) // len(cells), cells[index], "a single value") from None


def _spread(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return (np.append(numbers, np.nan) if (codes < 0).any() else numbers)[codes]


def _text(value: object) -> str | None:
    if isinstance(value, str) or (isinstance(value, float) and value % 1):
        return str(value)
    return None if (name := spelling.as_id(value)) is None else str(name)


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:30])) + f" and {len(names) - 30} more" * (len(names) > 30)


def by_key(rows: Sequence[Mapping[_T, object]]) -> dict[_T, list[object]]:
    """Rows as columns, with None where a row lacks a key."""
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}


def as_column(values: Array, name: str) -> Column:
    """A copy of an array, a list or a pandas Series, as a `Column`."""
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


def nest_of_columns(values: Nest, path: tuple[Hashable, ...]) -> Nest:
    """Turns each array in a nest into a `Column`. A list is always rows, never a nest."""
    if isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values):
        values = by_key(values)
    if isinstance(values, Mapping):
        return {key: nest_of_columns(part, (*path, key)) for key, part in values.items() if part is not None}
    if isinstance(values, pd.DataFrame):
        return arranged(frame_columns(values), None, label(path))
    if isinstance(values, tuple):
        parts = [nest_of_columns(part, (*path, i)) for i, part in enumerate(values)]
        return getattr(values, "_make", tuple)(() if part is None else part for part in parts)
    return None if values is None else as_column(values, f"the {label(path)[1:-1]}")


def frame_columns(frame: pd.DataFrame) -> dict[str, Column]:
    names = pd.Index(map(str, frame.columns))
    if names.has_duplicates:
        raise ValueError(f"The DataFrame has two columns named {names[names.duplicated()][0]!r}.")
    return {name: as_column(frame.iloc[:, i], f"the column {name!r}") for i, name in enumerate(names)}


def arranged(columns: Mapping[str, Column], spec: Spec, what: str) -> Nest:
    """Arranges columns as `spec` nests them. With no spec they make a vector if all are numbers, or else a dict."""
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


def leaf_keys(spec: Spec) -> list[str]:
    return [".".join(map(str, path)) for path, _ in leaves_by_path(spec)]


def in_order_of(earlier: ColumnNames | None, columns: Mapping[str, _T]) -> dict[str, _T]:
    """Orders the columns as an earlier log had them, so that a vector's entries keep their places."""
    same = isinstance(earlier, Mapping) and earlier.keys() == columns.keys()
    return {key: columns[key] for key in (earlier if earlier and same else columns)}


def stacked(columns: Sequence[Column], *, keep_one: bool) -> Column:
    """Number columns side by side, as one `[N, size]`. With `keep_one`, a single column is returned as it is."""
    if keep_one and len(columns) == 1:
        return columns[0]
    matrix = np.hstack([column.numbers(AS_CATEGORIES).reshape(len(column), -1) for column in columns])
    return Column(matrix, columns[0].label + " with its neighbours" * (len(columns) > 1), columns[0].where)
