"""The table of items that goes with a log."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import pandas as pd
import tensorflow as tf

from tfrl.logs._sources import FileOptions
from tfrl.logs.files import read_tables
from tfrl.specs import ItemsSpec
from tfrl.tables.items import frame_of_items, typed_items
from tfrl.tables.names import column_named
from tfrl.tables.table import Table

Items: TypeAlias = pd.DataFrame | str | os.PathLike[str]
_USUAL = ["item", "item_id", "sku", "product_id", "arm", "action", "action_id", "id", "name"]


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
    `numeric`, `categorical` and `ids` of `read`.
    """
    names = None
    if isinstance(source, pd.DataFrame):
        names, table = frame_of_items(source)
        if source.index.name is None and source.index.dtype.kind == "i" and _named_column(table.names, action):
            names = None
    elif isinstance(source, str | os.PathLike):
        table = Table([part for _, part in read_tables(source, FileOptions(encoding=encoding))], decimal)
    else:
        raise TypeError(f"items must be a path or a DataFrame, but is {type(source).__name__}.")
    kinds = {column_named(table.names, name): kind for kind, found in typed.items() for name in found}
    table.ids.update(name for name in table.names if kinds.get(name) == "ids")
    flags = {name: kind == "categorical" for name, kind in kinds.items() if kind != "ids"}
    columns = {name: table.column(name, categorical=flags.get(name)) for name in table.names}
    return typed_items(
        columns[_named_column(table.names, action) or table.names[0]] if names is None else names, columns, like
    )


def joined_items(known: tf.TensorSpec | None, items: ItemsSpec) -> ItemsSpec:
    """The items of an earlier log or of a bandit, with these."""
    return known.updated(items) if isinstance(known, ItemsSpec) and known.features else items


def _named_column(names: list[str], action: str | None) -> str | None:
    return next(filter(None, (column_named(names, name) for name in filter(None, [action, *_USUAL]))), None)
