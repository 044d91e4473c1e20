"""A column's cells as numbers, flags or categories, or an error that names the row."""

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Where: TypeAlias = Callable[[int], str]  # From a row's position to what a message calls it.

_MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
# Numbers as spreadsheets show them: 1,5 and 1,234.5 and 12% and $3 and (4).
_DRESSED_NUMBER = r"[(\s$€£¥+\-−]*(?:\d+(?:[\s,.'’]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?[\s%$€£¥)\-]*"  # noqa: RUF001
_TRUTHS = {"true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
CODE = r"0\d+|-?\d{16,}"  # Digits that a number would lose: a leading zero, or more than a float holds.


def by_position(row: int) -> str:
    return f"row {row}"


@dataclasses.dataclass(frozen=True)
class Column:
    """Cells with a name.

    Attributes:
        cells: An array `[N, ...]`, or a `pd.Categorical` of text from a file that has no types.
        label: What a message calls it.
        categorical: Whether even numbers in it are categories.
    """

    cells: Any
    label: str
    where: Where = by_position
    categorical: bool = False

    def __len__(self) -> int:
        return len(self.cells)

    def holds_categories(self, *, any_text: bool = False) -> bool:
        """Whether it is text, and not numbers with a few slips. With `any_text`, text among integers is no slip."""
        if self.categorical or self._is_numeric() or self._holds_lists():
            return self.categorical
        codes, distinct = self._distinct()
        if not isinstance(self.cells, pd.Categorical):
            return any(isinstance(value, str | bytes) for value in distinct)
        texts = pd.Series(distinct, dtype=object)
        if texts.str.lower().isin(_TRUTHS).all():
            return False
        if texts.str.fullmatch(CODE).any():
            return True
        if any_text and (integers := texts.str.fullmatch(r"-?\d+")).any():
            others = texts[~integers]
            if len(others) and not _look_like_numbers(others).any():
                return True
        return not mostly_numbers(texts, np.bincount(codes[codes >= 0], minlength=len(texts)))

    def numbers(self, remedy: str = "") -> np.ndarray:
        """Finite numbers `[N, ...]`, in their own dtype if they have one."""
        cells = self._stacked() if self._holds_lists() else self.cells
        values = cells
        if not _is_numeric(cells):
            codes, distinct = dataclasses.replace(self, cells=cells)._distinct()
            parsed = _parsed(distinct)
            values = (np.append(parsed, np.nan) if (codes < 0).any() else parsed)[codes].reshape(cells.shape)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            index = tuple(np.argwhere(~finite)[0])
            cell = cells[index[0]] if len(index) == 1 else cells[index]
            raise self.refusal(index[0], cell, "a finite number", _spelling_help(cell) + remedy)
        return values

    def scalars(self) -> np.ndarray:
        """float64 `[N]`."""
        return self._one_each(self.numbers()).astype(np.float64, copy=False)

    def flags(self) -> np.ndarray:
        values = self.scalars()
        self.require((values == 0) | (values == 1), values, "true or false, or 1 or 0")
        return values == 1

    def categories(self, *, text: bool | None = None, blank: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the distinct values, and those values: all `str`, or int64.

        `text` says which they must be. With `blank`, a missing text is the category "".
        """
        cells = self._stacked() if self._holds_lists() else self.cells
        codes, distinct = dataclasses.replace(self, cells=self._one_each(cells))._distinct()
        if distinct.dtype.kind == "i" and not text:
            return codes, distinct.astype(np.int64)
        untyped = isinstance(self.cells, pd.Categorical)
        values = [value.decode() if isinstance(value, bytes) else value for value in distinct.tolist()]
        if text is None and any(
            isinstance(value, str) and not (untyped and _INTEGER.fullmatch(value)) for value in values
        ):
            text = True
        ids = [value if text and isinstance(value, str) else _as_id(value) for value in values]
        text = any(isinstance(value, str) for value in ids) if text is None else text
        if text:
            values = [
                value if isinstance(value, str) or i is None else str(i) for value, i in zip(values, ids, strict=True)
            ]
        else:
            values = [value if i is None else i for value, i in zip(values, ids, strict=True)]
        if (codes < 0).any():
            codes, values = np.where(codes < 0, len(values), codes), [*values, "" if text else None]
        wrong = [type(value) is not (str if text else int) or (value == "" and not blank) for value in values]
        if any(wrong):
            row = int(np.array(wrong)[codes].argmax())
            raise self.refusal(row, values[codes[row]], "text" if text else "a whole number that names a category")
        merged, distinct = pd.factorize(np.array(values, object if text else np.int64))
        return (codes if len(distinct) == len(values) else merged[codes]), distinct

    def as_found(self) -> np.ndarray:
        """The cells of a column that has no role. Nothing is refused, and a blank among numbers is NaN."""
        if not isinstance(self.cells, pd.Categorical):
            return self.cells
        codes, distinct = self._distinct()
        parsed = _parsed(distinct[:100])  # Most text fails here, before a million timestamps are tried.
        if not pd.isna(parsed).any() and not pd.isna(parsed := _parsed(distinct)).any():
            blanks, texts = (codes < 0).any(), pd.Series(distinct, dtype=object)
            exact = not blanks and all(type(_as_id(text)) is int for text in distinct)
            if exact or not texts.str.fullmatch(CODE).any():
                return (np.append(parsed, np.nan) if blanks else parsed)[codes]
        return np.append(distinct, "")[codes]

    def require(self, good: np.ndarray, values: np.ndarray, expected: str, remedy: str = "") -> None:
        if not good.all():
            index = tuple(np.argwhere(~good)[0])
            raise self.refusal(index[0], values[index], expected, remedy)

    def refusal(self, row: int, cell: Any, expected: str, remedy: str = "") -> ValueError:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        shown = "blank (or NaN)" if np.isscalar(missing := pd.isna(cell)) and (missing or cell == "") else repr(cell)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        return ValueError(f"In {self.where(int(row))}, {self.label} is {shown}, but must be {expected}.{remedy}")

    def _is_numeric(self) -> bool:
        return _is_numeric(self.cells)

    def _holds_lists(self) -> bool:
        if self._is_numeric() or self.cells.ndim > 1:
            return False
        first = self.cells[0]
        return isinstance(first, list | tuple | np.ndarray) or (
            isinstance(first, str)
            and not self.categorical
            and re.match(r"\[[\[\s]*(\]$|[-.\d]|true|false)", first) is not None
        )

    def _stacked(self) -> np.ndarray:
        """A column with a list in each cell, perhaps as JSON, as one array."""
        rows = list(self.cells)
        for row, cell in enumerate(rows):
            try:
                rows[row] = np.asarray(json.loads(cell) if isinstance(cell, str) else cell)
            except (ValueError, RecursionError):
                raise self.refusal(row, cell, "a regular list with commas, such as [0.5, 2]") from None
            if rows[row].shape != rows[0].shape:
                raise self.refusal(row, cell, f"a list of shape {rows[0].shape}, like the first")
        return np.stack(rows)

    def _one_each(self, values: Any) -> Any:
        if values.size != len(values):
            raise ValueError(
                f"{self.label.capitalize()} must have one value in each row, but has shape {values.shape}."
            )
        return values if values.ndim == 1 else values.reshape(-1)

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


def mostly_numbers(texts: pd.Series, counts: Any = 1) -> bool:
    """Whether most cells, apart from those that say that a value is missing, are numbers in some spelling."""
    present = ~texts.str.lower().isin(_MISSING)
    return bool((counts * (present & _look_like_numbers(texts))).sum() > (counts * present).sum() / 2)


def _look_like_numbers(texts: pd.Series) -> pd.Series:
    return np.isfinite(pd.to_numeric(texts, errors="coerce").astype(float)) | texts.str.fullmatch(_DRESSED_NUMBER)


def _is_numeric(cells: Any) -> bool:
    return cells.dtype.kind in "biuf"


def _parsed(distinct: np.ndarray) -> np.ndarray:
    """Numbers, with NaN for whatever isn't one."""
    values = [_TRUTHS.get(value.lower(), value) if isinstance(value, str) else value for value in distinct.tolist()]
    values = [str(value) if type(value) is int and abs(value) >= 2**63 else value for value in values]
    parsed = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy()
    return parsed if _is_numeric(parsed) else parsed.astype(np.float64)


def _as_id(value: Any) -> int | str | None:
    """An int64 if the value is one exactly, text for text and longer integers, and otherwise None."""
    if isinstance(value, str):
        if not _INTEGER.fullmatch(value):
            return value
    elif isinstance(value, float | np.floating):
        if value % 1 or not abs(float(value)) < 2**53:  # A larger float has lost the id's last digits.
            return None
    elif not isinstance(value, int | np.integer | np.bool_):
        return None
    return int(value) if -(2**63) <= int(value) < 2**63 else str(value)


def _spelling_help(cell: Any) -> str:
    if not isinstance(cell, str):
        return ""
    if "%" in cell:
        return " Write percentages as plain numbers: 0.25 for 25%."
    if re.search(r"\d,\d", cell):
        return " For decimal commas, give the option decimal as ','. Thousands must have no separator."
    return " Write it plainly, such as -1234.5."
