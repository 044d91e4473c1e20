"""From a table of items to the spec of arms with features."""

import dataclasses
import os
import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal.aliases import Spec
from tfrl.specs import CategoricalSpec, FeatureSpec, ItemsSpec
from tfrl.tables.column import Column, as_column, listed
from tfrl.tables.features import known_categories, typed_observations, values_for
from tfrl.tables.names import column_named
from tfrl.tables.table import Table, from_frame

_USUAL = ["item", "item_id", "sku", "product_id", "arm", "action_id", "id"]
_ROW_NUMBERS = re.compile(r"Unnamed: \d+")  # What pandas calls the index that it wrote itself.


def as_action_spec(given: Spec) -> Spec:
    """A DataFrame as the spec of its items. Anything else stays as it is."""
    if isinstance(given, str | os.PathLike):
        raise TypeError(
            f"The action spec is {given!r}. For a file of items, give pandas.read_csv(path, index_col=...)."
        )
    return items_in_frame(given) if isinstance(given, pd.DataFrame) else given


def items_in_frame(frame: pd.DataFrame, like: tf.TensorSpec | None = None) -> ItemsSpec:
    """The index names the items. `like` is as for `typed_items`."""
    names, table = frame_of_items(frame)
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        called = like.index_name if isinstance(like, ItemsSpec) else None
        column = names_column(table.names, called)
        if (column or called) and not (column and frame[column].tolist() == frame.index.tolist()):
            raise ValueError(
                f"The index names the items, but this table's only counts its rows. Give it "
                f"set_index({column or called!r}), or if they are 0, 1 and so on, rename_axis({called or 'number'!r})."
            )
        names = table.column(column) if column else names
    return typed_items(names, {name: table.column(name) for name in table.names}, like)


def names_column(columns: Sequence[str], called: str | None) -> str | None:
    """The column that is `called` so, or else has a usual name for the items' names."""
    return next(filter(None, (column_named(columns, name) for name in filter(None, [called, *_USUAL]))), None)


def frame_of_items(frame: pd.DataFrame) -> tuple[Column, Table]:
    """Its index, and its columns."""
    if frame.index.nlevels > 1 or not len(frame):
        raise ValueError(f"A table of items needs a row for each, with its name as the index, but is {frame!r:.200}.")
    names = as_column(frame.index, "an item's name", (str(frame.index.name),) * (frame.index.name is not None))
    return names, Table([dataclasses.replace(from_frame(frame.rename_axis(None)), name="the items")])


def typed_items(names: Column, columns: Mapping[str, Column], like: tf.TensorSpec | None = None) -> ItemsSpec:
    """The names get the type of those in the spec `like`. If that has a table, so do the features."""
    known = like if isinstance(like, CategoricalSpec) else None
    codes, distinct = known_categories(names, known, blank=False)
    if (again := pd.Index(values := distinct[codes]).duplicated()).any():
        row = int(again.argmax())
        name, first = values.tolist()[row], int((values == values[row]).argmax())
        raise ValueError(
            f"The item {name!r} is in {names.where(first)} and again in {names.where(row)}. "
            "Each item needs a name of its own, and one row."
        )
    columns = {name: x for name, x in columns.items() if not _ROW_NUMBERS.fullmatch(name) and name not in names.names}
    if isinstance(like, ItemsSpec) and like.feature_specs:
        specs, found = like.feature_specs, {name: column_named(list(columns), name) for name in like.feature_specs}
        if lacking := [name for name, column in found.items() if column is None]:
            raise ValueError(
                f"The items have the features {listed(list(specs))}, but this table lacks {listed(lacking)}."
            )
        columns = {name: columns[str(column)] for name, column in found.items()}
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The column .* has no values")
            try:
                specs = {name: _feature_spec(column) for name, column in columns.items()}
            except ValueError as error:
                raise ValueError(
                    f"{error} Or leave it out of the items, as a log's option item_features does."
                ) from None
    features = {name: values_for(columns[name], spec) for name, spec in specs.items()}
    features = {name: x.astype(np.float32) if specs[name].dtype.is_floating else x for name, x in features.items()}
    return ItemsSpec(values.tolist(), specs, features, next(iter(names.names), None))


def _feature_spec(column: Column) -> tf.TensorSpec:
    """Any number may be blank for a later item."""
    spec = typed_observations(column, None).spec
    return FeatureSpec(spec.shape, columns=column.names) if spec.dtype not in (tf.string, tf.int64) else spec
