"""Reading a labelled table from a text file."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfrl.logs.delimited import explained
from tfrl.logs.spelling import mostly_numbers

_MOST_CATEGORIES = 1000  # In one column. Each is a feature, and a linear model's cost grows with their square.
_ENCODING_HELP = "Save it as CSV in UTF-8, or pass --encoding, such as cp1252 or utf-16."
_HEADER_HELP = "If it is data, pass --no-header; if it is a title, delete it."
_SHAPE_HELP = "There must be no title above the table, and all rows must be as wide. If that is so, pass --separator."


class LabelledTable(NamedTuple):
    """Every name is text. Without a header, a column's name is its position from 0."""

    numbers: pd.DataFrame
    categories: pd.DataFrame
    labels: pd.Series
    header: bool


def read_table(
    path: Path,
    label: str,
    *,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> LabelledTable:
    """Reads the features and the label. An ambiguous column is an error that names the row, and the flag to use."""
    cells = _read_cells(path, separator, encoding)
    if header is None:
        header = _has_header(cells, label)
    cells.columns = [name or str(i) for i, name in cells.iloc[0].items()] if header else cells.columns.astype(str)
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()][0]
        raise ValueError(f"The first row of {path}, read as its header, has {twice!r} twice. {_HEADER_HELP}")
    first, cells = cells.iloc[0], cells.iloc[int(header) :]
    if header and _parsed(first).isna().any() and (again := (cells == first).all(axis=1)).any():
        raise ValueError(f"Row {again.idxmax()} of {path} repeats the header. Delete it, or pass --no-header.")
    if cells.empty:
        raise ValueError(f"{path} has a header, but no rows.")

    label = _find(cells, label, "--label")
    labels = _labels(cells[label])
    categorical = [_find(cells, name, "--categorical") for name in categorical]
    features = cells.drop(columns=[label, *(_find(cells, name, "--ignore") for name in ignore)])
    numbers = {name: _numbers(column) for name, column in features.items() if name not in categorical}
    numbers = {name: column for name, column in numbers.items() if column is not None}
    categories = features.drop(columns=list(numbers))
    for name, column in categories.items():
        if (distinct := column.nunique()) > _MOST_CATEGORIES:
            raise ValueError(
                f"The column {name!r} has {distinct:,} different texts, too many to be categories (the most is "
                f"{_MOST_CATEGORIES:,}). Leave it out with --ignore."
            )
    return LabelledTable(pd.DataFrame(numbers, index=cells.index), categories, labels, header)


def _read_cells(path: Path, separator: str | None, encoding: str) -> pd.DataFrame:
    """Every cell as trimmed text, indexed by its row's number from 1, without empty rows and columns."""
    with explained(path, encoding, _ENCODING_HELP, _SHAPE_HELP):
        cells = pd.read_csv(
            path,
            sep=separator,
            encoding=encoding,
            engine="python",
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        )
    cells.index += 1
    short = cells.isna().any(axis=1)
    cells = cells.fillna("").map(_tidy)
    rows, columns = (cells != "").any(axis=1), (cells != "").any(axis=0)
    if (short & rows).any():
        row = (short & rows).idxmax()
        raise ValueError(f"Row {row} of {path} has fewer cells than the first row's {len(columns)}. {_SHAPE_HELP}")
    if not rows.any():
        raise ValueError(f"{path} is empty.")
    return cells.loc[rows, columns]


def _tidy(text: str) -> str:
    """One spelling for accents and for spaces, such as a web page's no-break ones."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _has_header(cells: pd.DataFrame, label: str) -> bool:
    first, rest = cells.iloc[0], cells.iloc[1:]
    if not _is_position(label) or list(first) == list(map(str, cells.columns)):  # As pandas numbers its columns.
        return True
    numeric = rest.apply(lambda column: _parsed(column).notna().mean() > 0.5)
    if len(rest) and numeric.any():
        return bool(_parsed(first[numeric]).isna().all())
    return not (rest == first).any(axis=None)  # Names don't come again as values.


def _find(cells: pd.DataFrame, name: str, flag: str) -> str:
    name, width = _tidy(name), len(cells.columns)
    if name in cells.columns:
        return name
    if len(alike := [column for column in cells.columns if column.casefold() == name.casefold()]) == 1:
        return alike[0]
    if _is_position(name) and -width <= int(name) < width:
        return cells.columns[int(name)]
    remedy = " If those are several columns in one, pass --separator." * (width == 1)
    raise ValueError(
        f"{flag} {name}: there is no such column. Give a position from 0 to {width - 1}, or one of the names in the "
        f"first row, which must be the header and not a title: {list(cells.columns[:30])}.{remedy}"
    )


def _labels(column: pd.Series) -> pd.Series:
    if (column == "").any():
        raise ValueError(f"The label {column.name!r} is blank in row {(column == '').idxmax()}.")
    if not 1 < (classes := column.nunique()) <= min(max(len(column) // 2, 10), _MOST_CATEGORIES):
        raise ValueError(
            f"The label must be a class, but {column.name!r} has {classes:,} different "
            f"value{'s' * (classes > 1)} in {len(column):,} rows."
        )
    return column


def _numbers(column: pd.Series) -> pd.Series | None:
    """The column as numbers, or None if it is text."""
    values = _parsed(column)
    if values.notna().all():
        return values
    if not mostly_numbers(column):
        return None
    row = values.isna().idxmax()
    raise ValueError(
        f"The column {column.name!r} holds numbers, but row {row} is {repr(column[row]) if column[row] else 'blank'}. "
        "Write each as a plain finite number, such as 1234.5, or pass the column to --categorical or --ignore."
    )


def _parsed(texts: pd.Series) -> pd.Series:
    """NaN for whatever isn't a finite number."""
    values = pd.to_numeric(texts, errors="coerce").astype(np.float64)
    return values.where(np.isfinite(values))


def _is_position(name: str) -> bool:
    return re.fullmatch(r"-?\d+", name) is not None
