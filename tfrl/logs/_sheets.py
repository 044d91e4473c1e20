"""Excel's workbooks, through openpyxl. No formula or macro is run: a cell has the value that Excel last showed."""

import warnings
import zipfile
from typing import Any
from xml.etree.ElementTree import ParseError

from tfrl.internal.extras import require_extra
from tfrl.logs._layout import COMMENT, HEAD, find_header, framed
from tfrl.logs._sources import Budget, FileOptions, LogFile
from tfrl.tables import spelling
from tfrl.tables.column import listed, typed_cells
from tfrl.tables.table import RawTable

_Sheet = dict[int, list[Any]]  # The rows that aren't empty, by their numbers.


def read_sheet(file: LogFile, options: FileOptions, budget: Budget) -> RawTable:
    sheets = _sheets(file, options.sheet, budget)
    tables = [name for name, rows in sheets.items() if sum(len(row) - row.count(None) > 1 for row in rows.values()) > 1]
    if len(tables := tables or list(sheets)[:1]) > 1:
        raise ValueError(
            f"{file.name} has a table in each of the sheets {listed(tables)}. Name one as the option sheet."
        )
    if not (tables and sheets[tables[0]]):
        raise ValueError(f"{file.name} is empty.")
    numbers, rows = list(sheets[tables[0]]), list(sheets[tables[0]].values())
    width = max(map(len, rows))
    rows = [row + [None] * (width - len(row)) for row in rows]
    head = [["" if cell is None else str(cell) for cell in row] for row in rows[:HEAD]]
    top, headed = find_header(head, options.header)
    header, start = head[top] if headed else None, top + headed
    columns = [[row[i] for row in rows[start:]] for i in range(width)]
    return framed(file.name, header, list(map(typed_cells, columns)), numbers[start:])


def _sheets(file: LogFile, wanted: str | None, budget: Budget) -> dict[str, _Sheet]:
    """The `wanted` sheet, or all that are visible."""
    excel = require_extra("openpyxl", "excel", "Reading .xlsx")
    with file.open() as stream, warnings.catch_warnings(action="ignore"):  # It warns of styles that it lacks.
        try:
            budget.spend(sum(member.file_size for member in zipfile.ZipFile(stream).infolist()), file.name)
            shown, written = (excel.load_workbook(stream, read_only=True, data_only=x) for x in (True, False))
            names = [sheet.title for sheet in shown.worksheets if wanted or sheet.sheet_state == "visible"]
            if wanted not in (None, *names):
                raise ValueError(f"sheet names {wanted!r}, but {file.name} has the sheets {listed(names)}.")
            return {name: _rows(shown[name], written[name], file) for name in ([wanted] if wanted else names)}
        except (zipfile.BadZipFile, ParseError, KeyError, OSError) as error:
            raise ValueError(f"{file.name} can't be read as a workbook ({error}).") from None


def _rows(shown: Any, written: Any, file: LogFile) -> _Sheet:
    shown.reset_dimensions()  # Many programs state them wrongly.
    written.reset_dimensions()
    rows, blanks = {}, set()
    for number, row in enumerate(shown.iter_rows(), 1):
        blanks |= {x.coordinate for x in row if x.value is None and x.data_type == "n" and hasattr(x, "coordinate")}
        cells = [(spelling.tidy(x.value) or None) if isinstance(x.value, str) else x.value for x in row]
        if (count := len(cells) - cells.count(None)) > 1 or (count and not COMMENT.match(str(cells[0]))):
            rows[number] = cells
    for cell in (x for row in (written.iter_rows() if blanks else ()) for x in row if x.data_type == "f"):
        if cell.coordinate in blanks:
            raise ValueError(
                f"The formula in {cell.coordinate} of {file.name} has no value. Open the file, and save it again."
            )
    return rows
