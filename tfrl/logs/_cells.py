"""A column's cells as numbers, flags or categories, or an error that names the row."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tfrl.logs import _spelling

Where: TypeAlias = Callable[[int], str]  # From a row's position to what a message calls it.

AS_CATEGORIES = " If these are categories, list the column in the option categorical."


def by_position(row: int) -> str:
    return f"row {row}"


@dataclasses.dataclass(frozen=True)
class Column:
    """Cells with a name.

    Attributes:
        cells: An array `[N, ...]`, or a `pd.Categorical` of text from a file that has no types.
        label: What a message calls it.
        categorical: Whether even numbers in it are categories.
        decimal: The decimal mark of numbers that are still text.
    """

    cells: Any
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
        """Whether it is text, or integers that would run together as floats."""
        if self.categorical or self.holds_lists():
            return self.categorical
        if self.numeric:
            return self.cells.ndim == 1 and self.cells.dtype.kind in "iu" and self.cells.max() > 2**53
        codes, distinct = self._distinct()
        texts = pd.Series(distinct, dtype=object)
        if isinstance(self.cells, pd.Categorical):
            return _spelling.are_names(texts, np.bincount(codes[codes >= 0], minlength=len(texts)), actions=actions)
        if pd.api.types.infer_dtype(distinct) == "string":
            return actions or not _spelling.are_numbers_as_text(texts)
        return any(isinstance(value, str | bytes) or (type(value) is int and value > 2**53) for value in distinct)

    def holds_lists(self) -> bool:
        """Whether each cell has several numbers."""
        if self.numeric or self.cells.ndim > 1:
            return self.cells.ndim > 1 and self.numeric
        first = next((cell for cell in self.cells[:100] if not isinstance(cell, float | None)), None)
        return _spelling.is_list(first) and not (self.categorical and isinstance(first, str))

    def numbers(self, remedy: str = "") -> np.ndarray:
        """Finite numbers `[N, ...]`, in their own dtype if they have one."""
        column = self.unboxed(remedy)
        values = cells = column.cells
        if not column.numeric:
            codes, distinct = column._distinct()
            values = _spread(_spelling.as_numbers(distinct, self.decimal), codes).reshape(cells.shape)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            row, *within = np.argwhere(~finite)[0]
            cell = cells[row][tuple(within)] if within else cells[row]
            raise self.refusal(row, cell, "a finite number", _spelling.remedy_for(cell, self.decimal) + remedy)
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
        codes, distinct = dataclasses.replace(self, cells=self.one_each(column.cells))._distinct()
        if distinct.dtype.kind == "i" and not text:
            return codes, distinct.astype(np.int64)
        self._require_unrounded(codes, distinct)
        values = [value.decode() if isinstance(value, bytes) else value for value in distinct.tolist()]
        if (codes < 0).any():
            codes, values = np.where(codes < 0, len(values), codes), [*values, ""]
        if text is None:
            spelt = isinstance(self.cells, pd.Categorical)
            text = any((isinstance(x, str) and not spelt) or isinstance(_spelling.as_id(x), str) for x in values)
            text = text or (self.categorical and any(isinstance(x, float) and x % 1 for x in values))
        names = [_text(value) if text else _spelling.as_id(value) for value in values]
        wrong = [type(name) is not (str if text else int) or (name == "" and not blank) for name in names]
        if any(wrong):
            row = int(np.array(wrong)[codes].argmax())
            raise self.refusal(row, values[codes[row]], "an id: a whole number, stored exactly" + ", or text" * text)
        merged, distinct = pd.factorize(np.array(names, object if text else np.int64))
        return (codes if len(distinct) == len(names) else merged[codes]), distinct

    def as_found(self) -> np.ndarray:
        """The cells of a column that has no role. Nothing is refused, and a blank among numbers is NaN."""
        if not isinstance(self.cells, pd.Categorical):
            return self.cells
        codes, distinct = self._distinct()
        # Most text fails the first test, before a million timestamps are tried.
        if all(not pd.isna(_spelling.as_numbers(some, self.decimal)).any() for some in (distinct[:100], distinct)):
            exact = codes.min() >= 0 and all(type(_spelling.as_id(text)) is int for text in distinct)
            if exact or not pd.Series(distinct, dtype=object).str.fullmatch(_spelling.CODE).any():
                return _spread(_spelling.as_numbers(distinct, self.decimal), codes)
        return np.append(distinct, "")[codes]

    def unboxed(self, remedy: str = "") -> "Column":
        """With a list in each cell, as one array."""
        if self.numeric or not self.holds_lists():
            return self
        rows = list(self.cells)
        for row, cell in enumerate(rows):
            try:
                rows[row] = _spelling.as_array(cell)
            except (ValueError, RecursionError):
                raise self.refusal(row, cell, "a regular list with commas, such as [0.5, 2]", remedy) from None
            if rows[row].shape != rows[0].shape:
                raise self.refusal(row, cell, f"a list of shape {rows[0].shape}, like the first", remedy)
        return dataclasses.replace(self, cells=np.stack(rows))

    def one_each(self, values: Any) -> Any:
        if values.size != len(values):
            raise ValueError(f"Each row of {self.label} must be one value, but has shape {values.shape[1:]}.")
        return values if values.ndim == 1 else values.reshape(-1)

    def require(self, good: np.ndarray, values: np.ndarray, expected: str, remedy: str = "") -> None:
        if not good.all():
            index = tuple(np.argwhere(~good)[0])
            raise self.refusal(index[0], values[index], expected, remedy)

    def refusal(self, row: int, cell: Any, expected: str, remedy: str = "") -> ValueError:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        shown = "blank (or NaN)" if np.isscalar(missing := pd.isna(cell)) and (missing or cell == "") else repr(cell)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        return ValueError(f"In {self.where(int(row))}, {self.label} is {shown}, but must be {expected}.{remedy}")

    def _require_unrounded(self, codes: np.ndarray, distinct: np.ndarray) -> None:
        """A spreadsheet saves a long id as 1.23457E+15, and different ids are then the same."""
        if distinct.dtype.kind == "f" and len(long := distinct[np.abs(distinct) >= 1e11]):  # noqa: SIM102
            if all(float(f"{value:.5e}") == value for value in long):
                row = int((codes == np.flatnonzero(distinct == long[0])[0]).argmax())
                raise self.refusal(row, f"{long[0]:.5E}", "an id with all its digits", " Save the column as text.")

    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's place among the distinct ones, or -1 if it is missing. A file without types is trimmed."""
        if isinstance(self.cells, pd.Categorical):
            return self.cells.codes, np.array([text.strip() for text in self.cells.categories.tolist()], object)
        cells = self.cells.ravel()
        try:
            return pd.factorize(cells)
        except TypeError:
            index = next(i for i, cell in enumerate(cells) if not np.isscalar(cell) and cell is not None)
            raise self.refusal(index * len(self) // len(cells), cells[index], "a single value") from None


def _spread(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return (np.append(numbers, np.nan) if (codes < 0).any() else numbers)[codes]


def _text(value: Any) -> str | None:
    if isinstance(value, str) or (isinstance(value, float) and value % 1):
        return str(value)
    return None if (name := _spelling.as_id(value)) is None else str(name)
