"""The format that `Log.write` writes.

It is a plain table. The first cell of its first column, `tfrl`, is JSON that says what a table can't:

    format_version      2
    observation_spec    and action_spec, as `specs.serialization` writes them
    guessed             whether the action spec began as a guess
    time_limit          in steps, or null
    masses              whether the probability of a continuous action at its bound is a mass; null if unknown
    min_probability     the logging policy's floor; null if unknown, and absent in version 1
    roles               for each role, the name of its column; for observations, the prefix of their columns
    extras              from the name of each extra to that of its column
    columns             for each column: the dtype and the shape of a row, and how a cell is written

A cell is written as a "number", as "text", as a flat "list" of numbers, or as "json". CSV and TSV hold lists as
JSON. There, text that a spreadsheet would run or trim has an apostrophe before it.
"""

import dataclasses
import json
import re

import numpy as np
import pandas as pd

from tfrl.internal.aliases import Json
from tfrl.logs._table import JoinedTable, RawTable
from tfrl.logs.columns import Cells, Column

HEADER, FORMAT_VERSION = "tfrl", 2

AS_PLAIN_TABLE = "Without that column it is read as a plain table, with any apostrophes that tfrl put before text."

_UNSAFE = re.compile(r"[=+\-@'\s]|$")


def escaped(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula, or trim."""
    return f"'{text}" if _UNSAFE.match(text) else text


def parse_header(cells: Cells, name: str) -> dict[str, Json] | None:
    """The header in the cells of the column `tfrl`, or None if they hold something else."""
    found = pd.Series(np.asarray(cells, object)).dropna()
    texts = {text for text in found if isinstance(text, str) and text.startswith('{"format_version"')}
    if len(texts) > 1:
        raise ValueError(
            f"{name} joins logs that tfrl wrote with different columns or specs. Read them as separate files."
        )
    if len(cells) and found.empty:
        raise ValueError(f"{name} has lost the header in its column {HEADER!r}. {AS_PLAIN_TABLE}")
    if not texts:
        return None
    try:
        header: dict[str, Json] = json.loads(texts.pop())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The column {HEADER!r} of {name} is damaged ({error}).") from None
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{name} has format version {header['format_version']}, but this tfrl reads up to {FORMAT_VERSION}. "
            "Upgrade tfrl."
        )
    return header


def text_columns(cells: Cells, name: str) -> set[str] | None:
    """In a CSV that tfrl wrote, the columns that don't hold numbers."""
    if (header := parse_header(cells, name)) is None:
        return None
    return {HEADER, *(column for column, how in header.get("columns", {}).items() if how["as"] != "number")}


def restored(part: RawTable, header: dict[str, Json], *, delimited: bool) -> RawTable:
    """Gives each column the dtype and the shape that it had before it was written."""
    table, columns = JoinedTable([part]), dict(part.columns)
    del columns[HEADER]
    for name, how in header["columns"].items():
        column = table.column(name)
        if how["as"] == "text":
            texts = [cell if isinstance(cell, str) else "" for cell in column.cells]
            columns[name] = np.array([text.removeprefix("'") for text in texts] if delimited else texts, object)
        elif how["as"] == "json":
            texts = [cell.removeprefix("'") if isinstance(cell, str) else "null" for cell in column.cells]
            columns[name] = np.fromiter(map(json.loads, texts), object, len(texts))
        else:
            columns[name] = _numbers(column, np.dtype(how["dtype"]), how["shape"])
        if np.dtype(how["dtype"]).kind in "mM":
            columns[name] = columns[name].astype(how["dtype"])
    return dataclasses.replace(part, columns=columns)


def _numbers(column: Column, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    """Casts the cells back. If edits by hand prevent that, they stay as they are, so that validation names the row."""
    cells = column.unboxed().cells if shape else column.cells
    dtype = np.dtype(np.int64) if dtype.kind in "mM" else dtype
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            values = cells.astype(dtype).reshape(len(cells), *shape)
    except (ValueError, TypeError, OverflowError):
        return cells
    return values if dtype.kind == "f" or np.array_equal(values.ravel(), cells.ravel()) else cells
