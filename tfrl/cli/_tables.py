"""Reading a labelled table from a file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tfrl.logs.files import FileOptions, read_tables
from tfrl.specs import CategoricalSpec, IdSpec
from tfrl.tables.column import listed
from tfrl.tables.features import typed_observations
from tfrl.tables.names import column_named
from tfrl.tables.table import Table

_MOST_CATEGORIES = 1000  # In one column. Each is a feature, and a linear model's cost grows with their square.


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
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> LabelledTable:
    """Reads the features, by the rules for a log's, and the label."""
    parts = [part for _, part in read_tables(path, FileOptions(separator, encoding, sheet, header, "text"))]
    table = Table(parts, decimal)
    label = _find(table.names, label, "--label")
    labels = _labels(table, label)
    kinds = {_find(table.names, name, "--numeric"): False for name in numeric}
    kinds |= {_find(table.names, name, "--categorical"): True for name in categorical}
    left_out = [label, *(_find(table.names, name, "--ignore") for name in ignore)]
    numbers, categories = {}, {}
    for name in (name for name in table.names if name not in left_out):
        try:
            spec, values = typed_observations(column := table.column(name, categorical=kinds.get(name)), None)
        except ValueError as error:
            raise ValueError(f"{error} To leave the column out, pass it to --ignore.") from None
        if not isinstance(spec, CategoricalSpec | IdSpec):
            numbers[name] = column.one_each(values)
        elif isinstance(spec, CategoricalSpec) and len(spec.values) <= _MOST_CATEGORIES:
            categories[name] = pd.Categorical(list(map(str, values)))
        else:
            raise ValueError(
                f"The column {name!r} has {len(set(values)):,} different texts, too many to be categories (the most "
                f"is {_MOST_CATEGORIES:,}). Leave it out with --ignore."
            )
    frames = (pd.DataFrame(columns, labels.index) for columns in (numbers, categories))
    return LabelledTable(*frames, labels, parts[0].headed)  # type: ignore[call-arg]


def _find(names: Sequence[str], name: str, flag: str) -> str:
    if found := column_named(names, name):
        return found
    if re.fullmatch(r"-?\d+", name) and -len(names) <= int(name) < len(names):
        return names[int(name)]
    remedy = " If those are several columns in one, pass --separator." * (len(names) == 1)
    raise ValueError(
        f"{flag} {name}: there is no such column. Give a position from 0 to {len(names) - 1}, or one of the names "
        f"{listed(names)}. If the header wasn't found, pass --header.{remedy}"
    )


def _labels(table: Table, name: str) -> pd.Series:
    codes, distinct = (column := table.column(name, categorical=True)).categories(text=True, blank=True)
    labels = distinct[codes]
    column.require(labels != "", labels, "a class")
    for row in np.flatnonzero(labels == name)[: not name.isdecimal()].tolist():
        if all(table.column(other).cells[row] == other for other in table.names):
            raise ValueError(f"The table repeats the header in {column.where(row)}. Delete that, or pass --no-header.")
    if not 1 < (classes := len(distinct)) <= min(max(len(labels) // 2, 10), _MOST_CATEGORIES):
        raise ValueError(
            f"The label must be a class, but {name!r} has {classes:,} different value{'s' * (classes > 1)} in "
            f"{len(labels):,} rows."
        )
    return pd.Series(labels, dtype=object)
