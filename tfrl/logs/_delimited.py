"""CSV and its kin. CleverCSV finds the separator, and Arrow splits the cells, which all stay text for now."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrl.logs._format import HEADER
from tfrl.logs._layout import COMMENT, HEAD, TOTAL, find_header, framed
from tfrl.logs._sources import FileOptions, LogFile
from tfrl.tables.table import RawTable

_SEPARATORS, _SAMPLE = [",", ";", "\t", "|"], 2**13
_STATED = re.compile(r'"?sep=(.)|"tfrl"(.)')  # By Excel's first line, or in a log that tfrl wrote.
_STAND_IN = "\x1f"  # For a separator that Arrow can't take.
_HELP = "All rows must be as wide. Numbers with commas need quotes. If that is so, give the option separator."


def read_delimited(file: LogFile, options: FileOptions) -> RawTable:
    data, separator = _separated(file.utf8(options.encoding), options.separator)
    lines = _head(data)
    rows, ends = [], [0]
    with contextlib.suppress(csv.Error):  # A cell too long for it ends the head.
        for row in (reader := csv.reader(lines, delimiter=separator)):
            rows.append(row)
            ends.append(reader.line_num)
    if not any("".join(row).strip() for row in rows):
        return RawTable(file.name, {}, [])
    top, headed = find_header(rows, options.header)
    header, start = rows[top] if headed else None, top + headed
    named = max(i for i, cell in enumerate(rows[top]) if cell.strip()) + 1
    # Either the header or the rows may have empty cells at the end.
    below = next((row for row in rows[start:] if "".join(row).strip() and not COMMENT.match(row[0])), rows[top])
    width = len(below if named <= len(below) and not "".join(below[len(rows[top]) :]).strip() else rows[top])
    if header and separator == " " and len(below) == len(header) + 1:  # R writes row names, and no name above them.
        header, width = ["", *header], len(below)
    body = memoryview(data)[len("".join(lines[: ends[start]]).encode()) :]
    block = max(2**20, len(body) // 64, 4 * max(map(len, lines)))  # No row may be longer.
    quoted = b'"' in data
    columns, numbers = _split(file.name, body, separator, width, start + 1, quoted=quoted, block=block)
    part = framed(file.name, header, columns, numbers)
    part.may_have_commas = separator in ";\t"
    if quoted and HEADER not in part.columns:
        _require_closed_quotes(part, separator, width)
    return part


def _head(data: bytes) -> list[str]:
    return list(itertools.islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), HEAD))


def _separated(data: bytes, separator: str | None) -> tuple[bytes, str]:
    """The file with one character between its cells, and that character."""
    lines = [line.rstrip("\r\n").replace("\0", "") for line in _head(data) if line.strip()] or [""]
    separator = {r"\t": "\t", "tab": "\t", r"\s+": " "}.get(separator or "", separator)
    if separator is None and (stated := _STATED.match(lines[0])):
        separator = stated[1] or stated[2]
    if separator is None:
        sample = "\n".join([line for line in lines if not COMMENT.match(line)] or lines)
        sample = sample if len(sample) < _SAMPLE else sample[:_SAMPLE].rpartition("\n")[0] or sample[:_SAMPLE]
        present = [one for one in _SEPARATORS if one in re.sub(r'"[^"]*"', "", sample)] or [" "]
        found = clevercsv.Detector().detect(sample, present) if len(present) > 1 else None
        separator = (found and found.delimiter) or present[0]
    if separator == " ":
        data = re.sub(rb'(?m)("[^"]*")|^ +| +(?=[ \r\n]|\Z)', rb"\1", data)
    elif len(separator.encode()) > 1:
        data, separator = data.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN
    elif any(line.count(f"{separator} ") == line.count(separator) > 0 for line in lines[:2]):
        data = re.sub(rb'(?<=%b) +(?=")' % re.escape(separator.encode()), b"", data)  # A quote must start its cell.
    return data, separator


def _split(
    name: str, body: memoryview, separator: str, width: int, first: int, *, quoted: bool, block: int
) -> tuple[list[pa.ChunkedArray], range | np.ndarray]:
    """The columns, without empty rows and comments, and each row's number, counted from `first`."""
    names, odd = list(map(str, range(width))), list[pyarrow.csv.InvalidRow]()

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    def parse(*, regular: bool) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body if len(body) else b"\n"),
            pyarrow.csv.ReadOptions(use_threads=regular, block_size=block, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=None if regular else skip,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["", " "],
                strings_can_be_null=True,
            ),
        )

    with _explained(name):
        try:
            table = parse(regular=True)
        except pa.ArrowInvalid:
            table = parse(regular=False)  # Only one thread can number the rows of another width.
    numbers: range | np.ndarray = range(first, first + len(table) + len(odd))
    if odd:
        numbers = np.delete(numbers, [row.number - 1 for row in odd])
    if all(column.null_count for column in table.columns[1:]):
        kept = pc.invert(pc.match_substring_regex(table[0], r"^\s*(#\s.*)?$")).fill_null(False)
        kept = functools.reduce(pc.or_, map(pc.is_valid, table.columns[1:]), kept)
        table, numbers = table.filter(kept), np.asarray(numbers)[kept.to_numpy()]
    for row in odd:
        words, number = row.text.strip(f'{separator}"\x1a \t\r\n'), first + row.number - 1
        is_footer = (not len(numbers) or number > numbers[-1]) and TOTAL.fullmatch(
            words.partition(separator)[0].strip('" :')
        )
        if words and not (COMMENT.match(words) or is_footer):
            raise ValueError(
                f"Row {number} of {name} has {row.actual_columns} cells, but the header has {width}. {_HELP}"
            )
    return table.columns, numbers


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:
        raise ValueError(f"{name} isn't a table ({error}). {_HELP}") from None


def _require_closed_quotes(part: RawTable, separator: str, width: int) -> None:
    """A stray quote at the start of a cell makes one cell of all the rows up to the next quote."""
    for name, cells in part.columns.items():
        for row in np.flatnonzero(pc.match_substring(cells, "\n").fill_null(False).to_numpy()).tolist():
            text = cells[row].as_py().rstrip()
            if (rows := text.count("\n")) and text.count(separator) == rows * (width - 1):
                raise ValueError(
                    f"In row {part.numbers[row]} of {part.name}, the column {name!r} opens a quote that takes in the "
                    f"next {rows:,} rows. Remove it, or double it inside quotes."
                )
