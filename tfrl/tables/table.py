"""Named columns from a DataFrame, or from one or several files, which remember where each row came from."""

import contextlib
import dataclasses
import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from tfrl.internal.aliases import Json
from tfrl.tables import spelling
from tfrl.tables.column import Cells, Column, as_column, listed, typed_cells
from tfrl.tables.names import matches_any

_T = TypeVar("_T")
# A cell that shows a column to be plain floats. 12.0 may be an id, and 1.234 thousands.
_FRACTION = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d+\.\d*[1-9]\d*(e[+-]\d+)?|0\.0+")
_SAMPLE = 200  # The cells of each column that are searched for a decimal mark.


@dataclasses.dataclass
class RawTable:
    """The columns of one file, before any has a role or a spec. The reader of each format returns one.

    Attributes:
        name: What errors call the file.
        columns: A CSV's are Arrow strings, which are parsed only once it is known what they are for.
        numbers: Each row's number in the file, for errors.
        unit: What those numbers count: "row", "line" or "item".
        categorical: The columns whose type says that they are categories.
        ids: Those whose type says that they are ids.
        items: If it describes its actions, the features of each by its name.
        contexts: With `items`, the features of each row. All the files together decide which columns they make.
        may_have_commas: Whether its separator is one that goes with decimal commas.
        headed: Whether it names its columns. If not, they are named by their positions from 0.
    """

    name: str
    columns: dict[str, Cells | pa.ChunkedArray]
    numbers: Sequence[int] | np.ndarray | pd.Index
    unit: str = "row"
    categorical: frozenset[str] = frozenset()
    may_have_commas: bool = False
    headed: bool = True
    ids: frozenset[str] = frozenset()
    items: Mapping[str, Mapping[str, Json]] | None = None
    contexts: Sequence[Mapping[str, Json]] = ()


class NoRows(ValueError):
    """No file has more than a header."""


class _RowLocator:
    """Names a row by its file and its number there. It holds no cells, so a log can keep it cheaply."""

    def __init__(self, parts: Sequence[RawTable]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *(len(part.numbers) for part in parts)])

    def __call__(self, row: int) -> str:
        index = int(np.searchsorted(self._starts, row, side="right")) - 1
        part = self._parts[index]
        return f"{part.unit} {part.numbers[row - self._starts[index]]} of {part.name}"


class Table:
    """The rows of several files, one after another. `decimal` is the user's option, or None.

    Attributes:
        used: The columns that have a role, once that is known. Only those may show the decimal mark.
        ids: The columns that hold ids, and `lists` those of them that are known to hold lists.
    """

    def __init__(self, parts: Sequence[RawTable], decimal: str | None = None) -> None:
        self._parts = [part for part in parts if len(part.numbers)]  # A day without rows is no fault.
        if not self._parts:
            raise NoRows(f"{parts[0].name} {'has no rows' if parts[0].columns else 'is empty'}.")
        self.name, self._columns = self._parts[0].name, dict[str, Column]()
        self.where = _RowLocator([RawTable(part.name, {}, part.numbers, part.unit) for part in self._parts])
        self.used: list[str] = []
        self.ids, self.lists = {name for part in parts for name in part.ids}, set[str]()
        used = self.used  # So that no column refers back to the table, which would delay freeing it.

        def shown() -> spelling.Shown:
            columns = (cells for part in parts for name, cells in part.columns.items() if name in used or not used)
            return shown_decimal(columns, may_have_commas=any(part.may_have_commas for part in parts))

        self._decimal = spelling.Decimal(decimal, shown)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self._parts for name in part.columns))

    def column(self, name: str, *, categorical: bool | None = None, everywhere: bool = True) -> Column:
        """A column of all the files. If one lacks it, that is an error or, without `everywhere`, blank cells."""
        # JSON may leave out a field that is blank.
        if everywhere and (
            lacking := [part for part in self._parts if name not in part.columns and part.unit == "row"]
        ):
            raise ValueError(f"{lacking[0].name} lacks the column {name!r}. It has {listed(list(lacking[0].columns))}.")
        if name not in self._columns:
            cells, spelt = self._joined(name)
            typed = any(name in part.categorical for part in self._parts) or None
            self._columns[name] = Column(
                cells, f"the column {name!r}", self.where, typed, (name,), self._decimal, spelt
            )
        column = self._columns[name]
        if name in self.ids and categorical is None:
            return dataclasses.replace(column, ids=True, lists=name in self.lists)
        return column if categorical is None else dataclasses.replace(column, categorical=categorical)

    def parse_all(self) -> None:
        """Parses the columns side by side, which is quicker than as each is asked for."""
        texts = [name for name, cells in self._parts[0].columns.items() if isinstance(cells, pa.ChunkedArray)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(functools.partial(self.column, everywhere=False), texts))

    def _joined(self, name: str) -> tuple[Cells, Callable[[], pd.Categorical] | None]:
        pieces: list[Any] = [
            x.columns[name] if name in x.columns else np.full(len(x.numbers), np.nan) for x in self._parts
        ]
        if not all(isinstance(piece, pa.ChunkedArray) for piece in pieces):
            return joined([untyped(piece) if isinstance(piece, pa.ChunkedArray) else piece for piece in pieces]), None
        texts = pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks], pa.string())
        cells = _parsed(texts, points=self._decimal.given != ",")
        return cells, functools.partial(untyped, texts) if cells.dtype.kind in "if" else None

    def open_objects(self, wanted: Sequence[str]) -> None:
        """Replaces each column of objects that one of the `wanted` names or patterns reaches into, by its fields."""
        stems = [name[:end] for name in wanted for end in range(1, len(name) + 1) if name[end : end + 1] in ("", ".")]
        for part in self._parts:
            for name in [name for name in part.columns if matches_any(name, stems)]:
                if len(part.columns[name]) and any(map(as_object, head_of(part.columns[name]))):
                    column = Table([part]).column(name)
                    rows = [as_object(cell) for cell in column.cells]
                    column.require(
                        pd.isna(column.cells) | pd.notna(rows), column.cells, "a JSON object, like the others"
                    )
                    fields = fields_of([flattened(row or {}, f"{name}.") for row in rows])
                    del part.columns[name]
                    part.columns |= {key: typed_cells(values) for key, values in fields.items()}


def shown_decimal(columns: Iterable[Any], *, may_have_commas: bool = False) -> spelling.Shown:
    """What a table's columns, and its separator, say about 1.234 and 1,234."""
    heads = (head_of(x if isinstance(x, Cells | pa.ChunkedArray) else pd.Series(x).to_numpy()) for x in columns)
    marks = {spelling.proven_mark([cell for cell in head if isinstance(cell, str)]) for head in heads} - {None}
    if marks == {"."}:
        return "."
    return "," if may_have_commas and marks == {","} else "unsure" if may_have_commas or marks == {","} else "plain"


def from_frame(frame: pd.DataFrame) -> RawTable:
    """A DataFrame's columns. A named level of its index counts as a column."""
    columns = {name: as_column(values, name) for name, values in frame_series(frame).items()}
    categorical = frozenset(name for name, column in columns.items() if column.categorical)
    cells = {name: column.cells for name, column in columns.items()}
    return RawTable("the DataFrame", cells, frame.index, categorical=categorical)


def frame_series(frame: pd.DataFrame, *, index: bool = True) -> dict[str, Any]:
    names = list(map(str, frame.columns.tolist()))
    if len(set(names)) < len(names):
        raise ValueError(f"The DataFrame has two columns named {Counter(names).most_common(1)[0][0]!r}.")
    levels = [name for name in frame.index.names if index and name is not None and str(name) not in names]
    found = {str(name): frame.index.get_level_values(name) for name in levels}
    return found | {name: values for name, (_, values) in zip(names, frame.items(), strict=True)}


def by_key(rows: Sequence[Mapping[_T, object]]) -> dict[_T, list[object]]:
    """Rows as columns, with None where a row lacks a key."""
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}


def fields_of(records: Sequence[Mapping[str, object]]) -> dict[str, list[object]]:
    """`by_key` for flattened records. Where an object is null or empty, its fields are blank, and it is no column."""
    fields = by_key(records)
    objects = {name[:end] for name in fields for end, letter in enumerate(name) if letter == "."}
    return {name: cells for name, cells in fields.items() if name not in objects or any(cells)}


def as_object(cell: object) -> Mapping[str, Json] | None:
    """The fields of a cell that is a mapping, a list of mappings, or JSON for either. Otherwise None."""
    if isinstance(cell, str) and cell.lstrip("[ ").startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, list | np.ndarray) and len(cell) and all(isinstance(item, Mapping) for item in cell):
        merged = {key: value for item in cell for key, value in item.items()}
        return merged if len(merged) == sum(map(len, cell)) else {str(i): item for i, item in enumerate(cell)}
    return cell if isinstance(cell, Mapping) else None


def flattened(record: Mapping[str, Json], prefix: str = "", *, lists: bool = True) -> dict[str, Json]:
    """{"user": {"age": 31}} has the column user.age. With `lists`, so has {"user": [{"age": 31}]}."""
    flat: dict[str, Json] = {}
    for key, value in record.items():
        if isinstance(value, dict) or (lists and isinstance(value, list) and value and isinstance(value[0], dict)):
            value = as_object(value) or value
        flat |= (
            flattened(value, f"{prefix}{key}.", lists=lists) if isinstance(value, dict) else {f"{prefix}{key}": value}
        )
    return flat


def joined(pieces: Sequence[Cells]) -> Cells:
    """Cells of any kinds, one after another, without rounding an id."""
    if len(pieces) == 1:
        return pieces[0]
    if any(isinstance(piece, pd.Categorical) for piece in pieces) and all(piece.ndim == 1 for piece in pieces):
        return union_categoricals([untyped(piece) for piece in pieces])
    pieces = list(map(np.asarray, pieces))
    if len({piece.shape[1:] for piece in pieces}) > 1:
        return np.fromiter((row for piece in pieces for row in piece), object)
    kinds = {piece.dtype.kind for piece in pieces}
    exact = len(kinds) == 1 or all(p.dtype.kind in "biuf" and not np.any(np.abs(p * 1.0) > 2**53) for p in pieces)
    return np.concatenate(pieces, dtype=None if exact else object)


def untyped(cells: Cells | pa.ChunkedArray) -> pd.Categorical:
    """Cells as the tidy text that a file without types would have."""
    if isinstance(cells, pd.Categorical):
        return cells
    if isinstance(cells, pa.ChunkedArray):
        encoded = cells.dictionary_encode().combine_chunks()
        codes, distinct = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    else:
        codes, distinct = Column(cells, "a column").distinct
        distinct = [spelling.as_text(value) or str(value) for value in distinct.tolist()]
    if (texts := [spelling.tidy(text) or None for text in distinct]) != distinct or not isinstance(
        cells, pa.ChunkedArray
    ):
        places, texts = pd.factorize(np.array(texts, object))
        codes = np.append(places, -1)[codes]
    return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object), validate=False)


def _parsed(texts: pa.ChunkedArray, *, points: bool) -> Cells:
    """Numbers, if a cast gives what the rules for text would. That is far quicker, and is most columns."""
    head = head_of(texts)
    with contextlib.suppress(pa.ArrowInvalid):
        if not texts.null_count and all(type(spelling.as_id(text)) is int for text in head):
            numbers = texts.cast(pa.int64()).to_numpy()
            if pc.sum(pc.binary_length(texts)).as_py() == _letters(numbers):  # Not if one is like 007.
                return numbers
        elif points and any(map(_FRACTION.fullmatch, head)):
            return texts.cast(pa.float64()).to_numpy()
    return untyped(texts)


def _letters(numbers: np.ndarray) -> int:
    """How long all these integers are, written plainly."""
    signs = np.count_nonzero(numbers < 0)
    sizes = np.abs(numbers) if signs else numbers
    powers = range(1, len(str(sizes.max())))
    return int(len(numbers) + signs + sum(np.count_nonzero(sizes >= 10**power) for power in powers))


def head_of(cells: Cells | pa.ChunkedArray) -> list[Any]:
    """The first cells that aren't blank."""
    if isinstance(cells, pa.ChunkedArray):
        return list((cells.drop_null() if cells.null_count else cells)[:_SAMPLE].to_pylist())
    return [] if cells.dtype.kind in "biufmM" or cells.ndim > 1 else list(cells[~pd.isna(cells)][:_SAMPLE])
