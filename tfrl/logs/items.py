"""The table of items that goes with a log."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import pandas as pd
import tensorflow as tf

from tfrl.logs._sources import FileOptions
from tfrl.logs.files import read_tables
from tfrl.specs import ItemsSpec
from tfrl.tables.column import listed
from tfrl.tables.items import frame_of_items, names_column, typed_items
from tfrl.tables.names import column_named, matches_any
from tfrl.tables.table import Table

Items: TypeAlias = pd.DataFrame | str | os.PathLike[str]
_KINDS = ("numeric", "categorical", "ids", "words")


def read_items(
    source: Items,
    like: tf.TensorSpec | None = None,
    action: str | None = None,
    typed: Mapping[str, Sequence[str]] = {},
    decimal: str | None = None,
    encoding: str | None = None,
) -> ItemsSpec:
    """The items in a file or a DataFrame, typed as those of the spec `like`.

    Their names are in the column named as the log's `action`, or else under a usual name, or else first. A DataFrame's
    index holds them, unless that only counts the rows and there is such a column. `typed` has the options
    `numeric`, `categorical`, `ids`, `words` and `item_features` of `read`.
    """
    names = None
    if isinstance(source, pd.DataFrame):
        names, table = frame_of_items(source)
        if source.index.name is None and source.index.dtype.kind == "i" and names_column(table.names, action):
            names = None
    elif isinstance(source, str | os.PathLike):
        table = Table([part for _, part in read_tables(source, FileOptions(encoding=encoding))], decimal)
    else:
        raise TypeError(f"items must be a path or a DataFrame, but is {type(source).__name__}.")
    kinds = {column_named(table.names, name): kind for kind in _KINDS for name in typed.get(kind, ())}
    table.lists.update(name for name in table.names if kinds.get(name) == "words")
    table.ids.update(name for name in table.names if kinds.get(name) in ("ids", "words"))
    names = table.column(names_column(table.names, action) or table.names[0]) if names is None else names
    wanted = typed.get("item_features") or ["*"]
    if lacking := [
        one for one in typed.get("item_features", ()) if not any(matches_any(x, [one]) for x in table.names)
    ]:
        raise ValueError(f"item_features names {lacking[0]!r}, but the items' columns are {listed(table.names)}.")
    flags = {name: kind == "categorical" for name, kind in kinds.items() if kind in _KINDS[:2]}
    columns = {
        name: table.column(name, categorical=flags.get(name)) for name in table.names if matches_any(name, wanted)
    }
    return typed_items(names, columns, like)


def joined_items(known: tf.TensorSpec | None, items: ItemsSpec) -> ItemsSpec:
    """The items of an earlier log or of a bandit, with these."""
    return known.updated(items) if isinstance(known, ItemsSpec) and known.features else items
