"""Where the table is in a sheet or a CSV: below any title or comments, and above any row of totals."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tfrl.tables import spelling
from tfrl.tables.column import Cells
from tfrl.tables.table import RawTable, Table

Row: TypeAlias = Sequence[str]

HEAD = 200  # The rows that are searched for the header.
COMMENT = re.compile(r"\s*(#|//|```|sep=)")
TOTAL = re.compile(
    r"\W*((grand|overall) )?(totals?|sum|summe|gesamt\w*|totale|totaal|suma|soma|somme|合計|итого)\W*", re.I
)


def first_row(rows: Sequence[Row]) -> int:
    """The place of the header or, if there is none, of the first row of data."""
    filled = {i: [cell for cell in row if cell.strip()] for i, row in enumerate(rows) if "".join(row).strip()}
    most = max((len(cells) for cells in filled.values() if not COMMENT.match(cells[0])), default=0)
    for (i, cells), below in zip(filled.items(), [*list(filled.values())[1:], ["0"]], strict=False):
        above_names = (COMMENT.match(cells[0]) or len(set(cells)) < len(set(below))) and not _numbers(below).any()
        if len(cells) > most / 2 and not above_names:
            if not _numbers(cells).any():
                return i
            break
    return next((i for i, cells in filled.items() if len(cells) > 1 and not COMMENT.match(cells[0])), min(filled))


def has_header(rows: Sequence[Row]) -> bool:
    """Whether the first of these rows has names: words above numbers, or else words that don't come again."""
    first, *rest = ([cell.strip() for cell in row] for row in rows if "".join(row).strip())
    columns = list(zip(first, *rest, strict=False))
    numeric = [column[0] for column in columns if rest and _numbers(column[1:]).mean() > 0.5]
    if first == list(map(str, range(len(first)))):  # As pandas numbers its columns.
        return True
    if numeric:
        return not _numbers(numeric).any() and not all(map(spelling.is_missing, numeric))
    return not any(name in cells for name, *cells in columns if name)


def framed(
    name: str, header: Row | None, columns: Sequence[Cells | pa.ChunkedArray], numbers: Sequence[int] | np.ndarray
) -> RawTable:
    """The table with these columns, without empty ones that have no name, and without a last row of totals."""
    named: dict[str, Cells | pa.ChunkedArray] = {}
    for i, cells in enumerate(columns):
        title = spelling.tidy(header[i]).removeprefix("# " * (i == 0)) if header and i < len(header) else ""
        if title in named:
            raise ValueError(f"{name} has two columns named {title!r}.")
        if title or (
            cells.null_count < len(cells) if isinstance(cells, pa.ChunkedArray) else any(x is not None for x in cells)
        ):
            named[title or (f"Unnamed: {i}" if header else str(i))] = cells
    part = RawTable(name, named, numbers, headed=header is not None)
    if len(numbers) > 1 and _ends_in_totals(part):
        part.columns, part.numbers = {title: cells[:-1] for title, cells in named.items()}, numbers[:-1]
    return part


def _ends_in_totals(part: RawTable) -> bool:
    """Whether the last row has such a word, which no other row has, and either a blank or a column's sum."""
    last = {name: np.asarray(cells[-1:], object)[0] for name, cells in part.columns.items()}
    if not (words := [name for name, cell in last.items() if isinstance(cell, str) and TOTAL.fullmatch(cell)]):
        return False
    table = Table([part])
    if np.count_nonzero((codes := table.column(words[0]).distinct[0]) == codes[-1]) > 1:
        return False

    def is_summed(name: str) -> bool:
        codes, distinct = (column := table.column(name)).distinct
        values = np.append(spelling.as_numbers(distinct, column.decimal), np.nan)[codes]
        return bool(0 < abs(values[-1]) < np.inf and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3))

    return any(cell is None for cell in last.values()) or any(map(is_summed, last))


def _numbers(cells: Row) -> np.ndarray:
    return spelling.look_like_numbers(cells)
