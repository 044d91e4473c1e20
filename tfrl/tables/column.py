"""One column of a table, parsed as numbers, flags or categories."""

import dataclasses
import datetime
import functools
import re
from collections.abc import Callable, Sequence
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from tfrl.internal.aliases import Array
from tfrl.internal.memory import require_memory
from tfrl.specs.ids import NO_ID
from tfrl.tables import spelling
from tfrl.tables.kinds import are_names

Cells: TypeAlias = np.ndarray | pd.Categorical  # `[N, ...]`. A Categorical is the text of a file that has no types.
Where: TypeAlias = Callable[[int], str]  # From a row's position to what a message calls it.

AS_CATEGORIES = " If these are categories, list the column in the option categorical."
LONG = 10**15  # From here on, a whole number is taken for an id.
_TIMES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
_PLAIN = ("integer", "floating", "boolean")


def by_position(row: int) -> str:
    return f"row {row}"


@dataclasses.dataclass(frozen=True)
class Column:
    """Cells with a name.

    Attributes:
        label: What a message calls it.
        where: Names a row in an error.
        categorical: Whether it holds categories, if its dtype or the user says so; and otherwise None.
        names: The table's columns that it came from: one, or for a vector several. A bare array has none.
        decimal: For numbers that are still text.
        spelt: Gives a file's own text, if the cells are numbers that were parsed from it.
        ids: Whether the user says that it holds ids without a vocabulary, or lists of them.
        lists: Whether those are known to be lists.
    """

    cells: Cells
    label: str
    where: Where = by_position
    categorical: bool | None = None
    names: tuple[str, ...] = ()
    decimal: spelling.Decimal = spelling.PLAIN
    spelt: Callable[[], pd.Categorical] | None = None
    ids: bool = False
    lists: bool = False

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def numeric(self) -> bool:
        return self.cells.dtype.kind in "biuf"

    @property
    def untyped(self) -> bool:
        return isinstance(self.cells, pd.Categorical)

    def with_cells(self, cells: Cells) -> Self:
        return dataclasses.replace(self, cells=cells, spelt=None)

    def as_spelt(self) -> Self:
        """With a file's own text for its fractions. Its integers have only one spelling."""
        return self if self.spelt is None or self.cells.dtype.kind == "i" else self.with_cells(self.spelt())

    def holds_categories(self, *, actions: bool = False) -> bool:
        """Whether it holds names or ids, and not numbers with a few blanks or typos."""
        if self.categorical is not None or self.holds_lists():
            return bool(self.categorical)
        if self.numeric:
            whole = self.cells.ndim == 1 and self.cells.dtype.kind in "iu"
            return whole and max(int(self.cells.max()), -int(self.cells.min())) >= LONG
        codes, distinct = self.distinct
        counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
        return are_names(distinct, counts, untyped=self.untyped, actions=actions)

    def holds_lists(self) -> bool:
        """Whether each cell has several numbers."""
        if self.numeric or self.cells.ndim > 1:
            return self.cells.ndim > 1 and self.numeric
        first = self.first()
        return spelling.is_list(first) and not (self.categorical and isinstance(first, str))

    def first(self) -> object:
        """The first cell that isn't blank, or None."""
        for cells in (self.cells[:100], self.cells):
            if len(rows := np.flatnonzero(~pd.isna(cells))):
                return cells[rows[0]] if cells.ndim == 1 else cells.flat[rows[0]]
        return None

    def numbers(self, remedy: str = "", *, blanks: bool = False) -> np.ndarray:
        """Finite numbers `[N, ...]`, in their own dtype if they have one. With `blanks`, a missing one is NaN."""
        column = self.unboxed(remedy, blanks=blanks)
        values = cells = column.cells
        if not column.numeric:
            codes, distinct = column.distinct
            values = _spread(spelling.as_numbers(distinct, self.decimal, answers=not blanks), codes).reshape(
                cells.shape
            )
        if values.dtype.kind == "f" and (wrong := np.isinf(values) if blanks else ~np.isfinite(values)).any():
            row, *within = np.argwhere(wrong)[0]
            cell = cells[row][tuple(within)] if within else cells[row]
            raise self.cell_error(row, cell, "a finite number", spelling.remedy_for(cell) + remedy)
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

        `text` says which they must be. With `blank`, a missing value is the text "", or `NO_ID`.
        """
        column = dataclasses.replace(self, categorical=True).unboxed().as_spelt()
        codes, distinct = (
            self
            if column.cells is self.cells and self.cells.ndim == 1
            else column.with_cells(self.one_each(column.cells))
        ).distinct
        if distinct.dtype.kind == "i" and not text:
            return codes, distinct.astype(np.int64)
        values = [
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
            for value in distinct.tolist()
        ]
        self.require_unrounded(codes, values)
        if (codes < 0).any():
            codes, values = np.where(codes < 0, len(values), codes), [*values, ""]
        if text is None:
            text = any(
                (isinstance(x, str) and not column.untyped) or isinstance(spelling.as_id(x), str) for x in values
            )
            text = text or (bool(self.categorical) and any(isinstance(x, float) and x % 1 for x in values))
        name_of = spelling.as_text if text else spelling.as_id
        names = [NO_ID if blank and not text and spelling.is_missing(x) else name_of(x) for x in values]
        wrong = [type(name) is not (str if text else int) or (name == "" and not blank) for name in names]
        if any(wrong):
            row = int(np.array(wrong)[codes].argmax())
            raise self.cell_error(row, values[codes[row]], "an id: a whole number, stored exactly" + ", or text" * text)
        merged, distinct = pd.factorize(np.array(names, object if text else np.int64))
        return (codes if len(distinct) == len(names) else merged[codes]), distinct

    def as_found(self) -> np.ndarray:
        """The cells of an extra column, as numbers if they all are (a blank is NaN). It never raises."""
        if not self.untyped:
            return self.cells
        codes, distinct = self.distinct
        # Most text fails the first test, before a million timestamps are tried.
        if all(np.isfinite(numbers := spelling.as_numbers(x, self.decimal)).all() for x in (distinct[:100], distinct)):
            exact = len(distinct) and codes.min() >= 0 and all(type(spelling.as_id(text)) is int for text in distinct)
            if {text.lower() for text in distinct} <= {"true", "false"}:
                return _spread(numbers.astype(bool), codes)
            if exact or not any(spelling.CODE.fullmatch(text) or text.isalpha() for text in distinct):
                return _spread(numbers, codes)
        return np.append(distinct, "")[codes]

    def unboxed(self, remedy: str = "", *, blanks: bool = False) -> Self:
        """If each cell holds a list, the same column as one array `[N, ...]`. With `blanks`, a blank one is NaN."""
        if self.numeric or not self.holds_lists():
            return self
        rows, shape = {}, None
        for row, (cell, blank) in enumerate(zip(self.cells, pd.isna(self.cells), strict=True)):
            if blanks and (blank or spelling.is_missing(cell)):
                continue
            try:
                rows[row] = spelling.as_array(cell)
            except (ValueError, RecursionError):
                raise self.cell_error(row, cell, "a regular list with commas, such as [0.5, 2]", remedy) from None
            if rows[row].shape != (shape := shape or rows[row].shape):
                raise self.cell_error(row, cell, f"a list of shape {shape}, like the first", remedy)
        missing = np.full(shape or (), np.nan)
        return self.with_cells(np.stack([rows.get(row, missing) for row in range(len(self))]))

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

    def require_unrounded(self, codes: np.ndarray, values: list[object]) -> None:
        """A spreadsheet saves a long id as 1.23457E+15, and different ids are then the same."""
        rounded = re.compile(r"\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)")
        floats = {i: x for i, x in enumerate(values) if isinstance(x, float) and 1e11 <= abs(x) < np.inf}
        found = [i for i, x in enumerate(values) if isinstance(x, str) and "E+" in x and rounded.fullmatch(x)]
        for i in found or list(floats) * all(float(f"{x:.5e}") == x for x in floats.values()):
            shown = f"{floats[i]:.5E}" if i in floats else values[i]
            raise self.cell_error(
                int((codes == i).argmax()), shown, "an id with all its digits", " Save the column as text."
            )

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's index among the distinct values (-1 if missing), and those values. Times become text."""
        if isinstance(self.cells, pd.Categorical):
            return self.cells.codes, self.cells.categories.to_numpy(object)
        cells = self.cells.ravel()
        if cells.dtype.kind == "i" and len(cells) and np.all(cells[1:] >= cells[:-1]):  # Sorted ids need no hashing.
            firsts = np.append(True, cells[1:] != cells[:-1])
            return np.cumsum(firsts) - 1, cells[firsts]
        try:
            codes, distinct = pd.factorize(cells)
        except TypeError:
            index = next(i for i, cell in enumerate(cells) if not np.isscalar(cell) and cell is not None)
            raise self.cell_error(index * len(self) // len(cells), cells[index], "a single value") from None
        if distinct.dtype.kind in "mM" or (len(distinct) and isinstance(distinct[0], _TIMES)):
            distinct = np.array([str(x).removesuffix(" 00:00:00") for x in pd.Index(distinct)], object)
        # As a float64, the float32 9.99 would be named 9.989999771118164.
        return codes, distinct.astype(str).astype(np.float64) if distinct.dtype in ("f2", "f4") else distinct


def _spread(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return (np.append(numbers, np.nan) if (codes < 0).any() else numbers)[codes]


def listed(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names[:30])) + f" and {len(names) - 30} more" * (len(names) > 30)


def as_column(values: Array, label: str, names: tuple[str, ...] = ()) -> Column:
    """A copy of an array, a list, a sparse matrix or a pandas Series, as a `Column`."""
    dtype = getattr(values, "dtype", None)
    if sparse.issparse(values):
        require_memory(f"As a dense array, {label}", 8 * np.prod(values.shape, dtype=float), "Keep fewer columns.")
        values = values.toarray()
    elif isinstance(dtype, pd.DatetimeTZDtype):
        values = pd.DatetimeIndex(values).tz_convert(None)
    elif isinstance(dtype, pd.api.extensions.ExtensionDtype):
        values = pd.Series(values)
        held = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
        if held.kind == "f":
            values = values.to_numpy(np.float32 if "32" in str(held) else np.float64, na_value=np.nan)
        else:
            values = values.astype(object).to_numpy(na_value=None)  # Or ids beside a blank would be floats.
    elif np.ma.is_masked(values):
        values = np.where(values.mask, np.array(None), values.data)
    try:
        cells = np.array(values)
        if cells.dtype.kind in "US":
            cells = np.array(values, object)  # Or a NaN among texts would become one.
    except ValueError:
        cells = np.fromiter(values, object)  # The rows differ in shape. What reads them will say which.
    if not cells.ndim:
        raise ValueError(f"Expected an array with a row for each step as {label}, but got {values!r}.")
    if cells.dtype == object and cells.ndim == 1 and pd.api.types.infer_dtype(cells, False) in _PLAIN:
        cells = typed_cells(cells.tolist())
    return Column(cells, label, categorical=isinstance(dtype, pd.CategoricalDtype) or None, names=names)


def typed_cells(values: list[object]) -> np.ndarray:
    """An array of numbers where that loses nothing, and otherwise of objects."""
    kinds = set(map(type, values))
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds) or kinds <= {list, np.ndarray}:
        try:
            array = np.array(values)
            rounded = array.dtype.kind == "f" and int in kinds and np.abs(array).max() > 2**53
            if array.dtype.kind in "biuf" and not rounded:
                return array
        except ValueError:
            pass  # The rows differ in shape. What reads them will say which.
    return np.fromiter(values, object, len(values))
