"""Where the table is in a sheet or a CSV: below any title or comments, and above any rows of totals."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tfrl.logs._format import HEADER
from tfrl.tables import spelling
from tfrl.tables.column import Cells, Column
from tfrl.tables.table import RawTable, Table

Row: TypeAlias = Sequence[str]

HEAD = 200  # The rows that are searched for the header.
COMMENT = re.compile(r"\s*(#(\s|#|$)|//|```|sep=|[-+]{3,}$|\(\d+ rows?\)$)")  # The last two are psql's.
TOTAL = re.compile(
    r"\W*(grand |overall |sub)?(totals?|sum|summe|gesamt\w*|ergebnis|totale|totaal|suma|soma|somme"
    r"|合計|итого|average|mean)\b",
    re.IGNORECASE,
)
_ENOUGH = 5  # A number that is the sum of this many others is hardly so by chance.


def find_header(rows: Sequence[Row], expected: bool | None) -> tuple[int, bool]:
    """Where the table starts, and whether that row is a header. `expected` is what the user says of that."""
    filled = {i: [cell.strip() for cell in row] for i, row in enumerate(rows) if "".join(row).strip()}
    body = {i: row for i, row in filled.items() if not COMMENT.match(row[0] or "x")} or filled
    width = len(middle := list(body.values())[len(body) // 2])
    columns = zip(*(row for row in body.values() if len(row) == width), strict=True)
    lower = [[cell for cell in cells[len(cells) // 2 :][:20] if not spelling.is_missing(cell)] for cells in columns]
    owners = np.repeat(np.arange(width), list(map(len, lower)))
    votes = np.bincount(owners, 2 * _numbers([cell for cells in lower for cell in cells]) - 1, width)
    numeric = np.flatnonzero(votes > 0).tolist()
    named = []  # Rows with words above all the numbers, up to the first row of data.
    for i, row in filled.items() if numeric and expected is not False else ():
        above = [row[j] if j < len(row) else "" for j in numeric if j or row[0]]  # An index may have no name.
        if above and not (_numbers(above).any() or any(map(spelling.is_missing, above))):
            named.append(i)
        elif i in body and len(row) == width and _count(row) > _count(middle) / 2 and _numbers(above).any():
            break
    if named:  # A title, or a row of group names, has fewer. Of two with as many, an empty row ends a title.
        names = {i: min(len(set(filled[i]) - {""}) + (not filled[i][0]), width) for i in named}
        return max(named, key=lambda i: (i in body, names[i], i + 1 in filled, -i)), True
    titles = {
        i
        for i, row in body.items()
        if _count(row) == 1 < _count(middle) and (len(row) < width or expected is not False)
    }
    top = min(body.keys() - titles, default=min(body))
    first, *rest = (row for i, row in body.items() if i >= top)
    if expected is not None:
        return top, expected
    counted = first == list(map(str, range(len(first))))  # As pandas numbers its columns.
    return top, counted or not (
        numeric or any(name and name in cells for name, *cells in zip(first, *rest, strict=False))
    )


def framed(
    name: str, header: Row | None, columns: Sequence[Cells | pa.ChunkedArray], numbers: Sequence[int] | np.ndarray
) -> RawTable:
    """The table with these columns, without empty ones that have no name, and without its last rows of totals."""
    named: dict[str, Cells | pa.ChunkedArray] = {}
    for i, cells in enumerate(columns):
        title = spelling.tidy(header[i]).removeprefix("# " * (i == 0)) if header and i < len(header) else ""
        if title in named:
            raise ValueError(f"{name} has two columns named {title!r}.")
        if title or len(cells) > (
            cells.null_count if isinstance(cells, pa.ChunkedArray) else cells.tolist().count(None)
        ):
            named[title or (f"Unnamed: {i}" if header else str(i))] = cells
    part = RawTable(name, named, numbers, headed=header is not None)
    # A log that tfrl wrote has none, whatever its last row looks like.
    while HEADER not in named and len(part.numbers) > 1 and _ends_in_totals(part):
        part.columns, part.numbers = {title: cells[:-1] for title, cells in part.columns.items()}, part.numbers[:-1]
    return part


def _ends_in_totals(part: RawTable) -> bool:
    """Whether the last row has such a word, which no other row has, and has a column's sum or no other data."""
    last = {name: np.asarray(cells[-1:], object)[0] for name, cells in part.columns.items()}
    words = [name for name, cell in last.items() if isinstance(cell, str) and TOTAL.match(cell)]
    if not (words or None in last.values()):
        return False
    table, where = Table([part]), f"Row {part.numbers[-1]} of {part.name}"
    numbers = [name for name, cell in last.items() if spelling.look_like_numbers([str(cell)])[0]]
    summands = max((_summands(table.column(name), 1e-3 if words else 1e-9) for name in numbers), default=0)
    if not words and summands >= _ENOUGH:
        raise ValueError(f"{where} has the sum of the rows above it. Delete it or, if it is data, move it up.")
    if not words:
        return False
    (codes, distinct), word = table.column(words[0]).distinct, last[words[0]]
    first = word is next(cell for cell in last.values() if cell is not None) and bool(TOTAL.fullmatch(word.strip(" :")))
    if np.count_nonzero(codes == codes[-1]) > 1:
        return False
    if summands > 1 or (first and (summands or TOTAL.match(str(distinct[codes[-2]])))):  # Or it is a mean below a sum.
        return True
    blanks = list(last.values()).count(None)
    if first and 0 < blanks < len(last) - 1:
        raise ValueError(f"{where} starts with {word!r}, so it may be totals. Delete it or, if it is data, move it up.")
    return first and blanks > 0


def _summands(column: Column, tolerance: float) -> int:
    """How many numbers other than 0 the last cell is the sum of."""
    values = column.cells
    if not column.numeric:
        codes, distinct = column.distinct
        values = np.append(spelling.as_numbers(distinct, column.decimal), 0)[codes]
    above = values[:-1][np.isfinite(values[:-1])]
    return int(np.count_nonzero(above)) if values[-1] and np.isclose(above.sum(), values[-1], rtol=tolerance) else 0


def _count(row: Row) -> int:
    return sum(map(bool, row))


def _numbers(cells: Row) -> np.ndarray:
    return spelling.look_like_numbers(cells) | np.array([cell.lower() in ("true", "false") for cell in cells], bool)
