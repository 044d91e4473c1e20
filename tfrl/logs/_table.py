"""Named columns from one or several files, which remember where each row came from."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from tfrl.logs.columns import Cells, Column, listed


@dataclasses.dataclass
class RawTable:
    """The columns of one file, before any has a role or a spec. The reader of each format returns one.

    Attributes:
        name: What errors call the file.
        numbers: Each row's number in the file, for errors.
        unit: What those numbers count: "row", "line" or "item".
        categorical: The columns whose type says that they are categories.
    """

    name: str
    columns: dict[str, Cells]
    numbers: range | np.ndarray | pd.Index
    unit: str = "row"
    categorical: frozenset[str] = frozenset()


class _RowLocator:
    """Names a row by its file and its number there. It holds no cells, so a log can keep it cheaply."""

    def __init__(self, parts: Sequence[RawTable]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *(len(part.numbers) for part in parts)])

    def __call__(self, row: int) -> str:
        index = int(np.searchsorted(self._starts, row, side="right")) - 1
        part = self._parts[index]
        return f"{part.unit} {part.numbers[row - self._starts[index]]} of {part.name}"


class JoinedTable:
    """The rows of several files, one after another."""

    def __init__(self, parts: Sequence[RawTable], decimal: str = ".") -> None:
        self._decimal = decimal
        self._parts = [part for part in parts if len(part.numbers)]  # A day without rows is no fault.
        if not self._parts:
            raise ValueError(f"{parts[0].name} has no rows.")
        self.name = self._parts[0].name
        self.names = list(dict.fromkeys(name for part in self._parts for name in part.columns))
        self.where = _RowLocator([dataclasses.replace(part, columns={}) for part in self._parts])

    def column(self, name: str, *, categorical: bool = False, everywhere: bool = True) -> Column:
        """A column of all the files. If one lacks it, that is an error or, without `everywhere`, blank cells."""
        if everywhere and (lacking := [part for part in self._parts if name not in part.columns]):
            raise ValueError(f"{lacking[0].name} lacks the column {name!r}. It has {listed(list(lacking[0].columns))}.")
        pieces = [part.columns.get(name, np.full(len(part.numbers), np.nan)) for part in self._parts]
        categorical = categorical or any(name in part.categorical for part in self._parts)
        return Column(joined(pieces, self._decimal), f"the column {name!r}", self.where, categorical, self._decimal)


def joined(pieces: Sequence[Cells], decimal: str = ".") -> Cells:
    """Cells of any kinds, one after another, without rounding an id."""
    if len(pieces) == 1:
        return pieces[0]
    if any(isinstance(piece, pd.Categorical) for piece in pieces) and all(piece.ndim == 1 for piece in pieces):
        return union_categoricals([untyped(piece, decimal) for piece in pieces])
    pieces = list(map(np.asarray, pieces))
    if len({piece.shape[1:] for piece in pieces}) > 1:
        return np.fromiter((row for piece in pieces for row in piece), object)
    kinds = {piece.dtype.kind for piece in pieces}
    exact = len(kinds) == 1 or all(p.dtype.kind in "biuf" and not np.any(np.abs(p * 1.0) > 2**53) for p in pieces)
    return np.concatenate(pieces, dtype=None if exact else object)


def untyped(cells: Cells, decimal: str = ".") -> pd.Categorical:
    """Cells as the text that a file without types would have."""
    if isinstance(cells, pd.Categorical):
        return cells.rename_categories(cells.categories.astype(object))
    codes, distinct = pd.factorize(cells)
    if pd.api.types.infer_dtype(distinct) != "string":
        # Beside a blank, pandas makes floats of integers.
        texts = [
            str(x).removesuffix(".0").replace(".", decimal) if isinstance(x, float) else str(x)
            for x in distinct.tolist()
        ]
        places, distinct = pd.factorize(np.array(texts, object))
        codes = np.append(places, -1)[codes]
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=object), validate=False)
