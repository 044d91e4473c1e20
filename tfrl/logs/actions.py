"""Converting a column to actions, under a spec that is given, taken from another log, or guessed."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.specs import Actions, CategoricalSpec, DiscreteSpec, ItemsSpec, ids
from tfrl.specs.nests import label, leaves_by_path, pack
from tfrl.specs.types import LARGEST, all_categories, bounds
from tfrl.tables import spelling
from tfrl.tables.column import AS_CATEGORIES, Column, Where, as_column
from tfrl.tables.features import TypedValues, known_categories, nest_of_columns, shaped, typed_categories

_MOST_CHOICES = 1000  # In one entry of a vector of integers that is taken for choices.
_ITEMS = " The items' names are from their column {!r}. If another has them, call it as the log's action is called."
_MOST_PRICES = 20  # Up to this many fractions, if they come again and again in a bandit's log, are arms.


def action_columns(actions: Any, spec: Spec, name: str) -> Nest:
    """A `Column`, or a nest of them for mixed actions. Unless `spec` is mixed, only dicts are taken for those."""
    rows = actions if isinstance(actions, list) or getattr(actions, "dtype", None) == np.dtype(object) else ()
    if len(rows) and all(isinstance(row, Mapping) for row in rows):
        return nest_of_columns(list(rows), ("action",))
    mixed = spec is not None and not isinstance(spec, tf.TensorSpec)
    if mixed and len(rows) and all(isinstance(row, tuple | list) and len(row) == len(spec) for row in rows):
        actions = tuple(map(list, zip(*rows, strict=True)))
    elif mixed and isinstance(actions, pd.DataFrame):
        actions = dict(actions.items())
    if isinstance(actions, Mapping) or (mixed and isinstance(actions, tuple)):
        return nest_of_columns(actions, ("action",))
    return as_column(actions, name)


def typed_actions(columns: Nest, spec: Spec, *, scaled: bool = False, **options: bool) -> TypedValues:
    """From a `Column`, or a nest of them, part by part. The options are those of `_typed_part`."""
    if isinstance(columns, Column) and isinstance(spec, tf.TensorSpec | None):
        return _typed_part(columns, spec, scaled=scaled, **options)
    found = dict(leaves_by_path(columns, ("action",)))
    wanted = dict.fromkeys(found) if spec is None else dict(leaves_by_path(spec, ("action",)))
    if wanted.keys() != found.keys():
        raise ValueError(
            f"The action spec has {', '.join(map(label, wanted))}, but the log has {', '.join(map(label, found))}."
        )
    options = options | {"bandit": False}  # Beside a choice, a few prices are an amount.
    parts = [
        _typed_part(found[path], part, scaled=scaled and (part is None or part.dtype.is_floating), **options)
        for path, part in wanted.items()
    ]
    nest = columns if spec is None else spec
    return TypedValues(pack(nest, (part.spec for part in parts)), pack(nest, (part.values for part in parts)))


def _typed_part(
    column: Column, spec: tf.TensorSpec | None, *, grows: bool = False, scaled: bool = False, bandit: bool = False
) -> TypedValues:
    """With `grows`, actions that a discrete spec lacks are appended to it. With `scaled`, they are from -1 to 1."""
    column = dataclasses.replace(column, names=())
    if scaled and (spec is None or Actions(spec).kind != "continuous"):
        raise ValueError(f"scaled_actions needs an action_spec of floats with bounds, but it is {spec!r}.")
    if isinstance(spec, CategoricalSpec) or (spec is None and column.holds_categories(actions=True)):
        typed = _categories(column, spec)
        if spec is not None and not grows and typed.spec != spec:
            remedy = _ITEMS.format(spec.index_name) if isinstance(spec, ItemsSpec) and spec.index_name else ""
            column.require(pd.Index(typed.values).isin(spec.values), typed.values, f"in {spec!r}", remedy)
        return typed
    values = column.numbers()
    if spec is None:
        return _guessed(column, values, bandit=bandit)
    values = shaped(column, values, spec)
    if scaled:
        column.require(np.abs(values) <= 1 + 1e-6, values, "from -1 to 1, since scaled_actions is set")
        low, high = (bound.astype(np.float64) for bound in bounds(spec))
        values = np.clip(low + (values + 1.0) / 2 * (high - low), low, high)
    if (actions := Actions(spec)).discrete:
        column.require(values % 1 == 0, values, "a whole number")
        if grows and actions.kind == "discrete":
            low, high = spec.minimum, spec.maximum
            if len(new := pd.unique(values[(values < low) | (values > high)])):
                if new.min() < low or new.max() > int(high) + 2 * len(new) + 2:  # Too sparse for a range, so ids.
                    return _categories(column.with_cells(values), CategoricalSpec(range(int(low), int(high) + 1)))
                actions = Actions(type(spec)((), spec.dtype, low, new.max(), spec.name))
    column.require((values >= actions.lowest) & (values <= actions.highest), values, f"in {spec!r}")
    return TypedValues(actions.spec, values.astype(spec.dtype.as_numpy_dtype, copy=False))


def with_candidates(
    spec: tf.TensorSpec, lists: np.ndarray, actions: np.ndarray, where: Where, *, grows: bool
) -> tf.TensorSpec:
    """The action spec, with any candidates that it lacks if it `grows`. Each row's action must be a candidate."""
    for row, (action, offered) in enumerate(zip(actions.tolist(), lists, strict=True)):
        if str(action) not in offered:
            raise ValueError(
                f"In {where(row)}, the action {action!r} isn't among the candidates, {list(offered)!r:.100}. "
                "Names with spaces or commas need a | between them, or a list as in JSON."
            )
    known = all_categories(spec).tolist()
    if not (new := sorted(set(ids.flat(lists)[0]).difference(map(str, known)))):
        return spec
    numbered = [name for name in new if name == str(ids.codes_of([name])[0])] if spec.dtype != tf.string else new
    if not grows or len(numbered) < len(new):
        name = min(set(new).difference(numbered), default=new[0])
        row = next(row for row, offered in enumerate(lists) if name in offered)
        raise ValueError(f"In {where(row)}, the candidate {name!r} isn't in the catalogue, {spec!r}.")
    spec = spec if isinstance(spec, CategoricalSpec) else CategoricalSpec(known)
    return spec.with_values(new if spec.dtype == tf.string else sorted(map(int, new)))


def as_amounts(actions: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    """For an agent with continuous actions: the numbers again, if they were taken for arms such as "9.99"."""
    return (
        Column(actions, "the action").numbers() if isinstance(spec, CategoricalSpec) and _are_prices(spec) else actions
    )


def _categories(column: Column, spec: CategoricalSpec | None) -> TypedValues:
    if spec is not None and _are_prices(spec) and not column.holds_categories(actions=True):
        column = _by_value(column, column.numbers())
    elif spec is not None and spec.dtype == tf.int64 and column.untyped and not column.holds_categories(actions=True):
        column = column.with_cells(column.numbers())  # As the guess read 1,001.
    return typed_categories(column, spec, *known_categories(column, spec, blank=False))


def _are_prices(spec: CategoricalSpec) -> bool:
    """Whether its names are numbers as `_by_value` spells them."""
    if spec.dtype != tf.string or not any("." in name for name in spec.values):
        return False
    return tuple(map(spelling.as_text, spelling.as_numbers(spec.array).tolist())) == spec.values


def _by_value(column: Column, values: np.ndarray) -> Column:
    """Numbers as categories, so that 9.90, 9,9 and 9.9 are the arm "9.9" on any day."""
    named, (codes, spelt) = dataclasses.replace(column.with_cells(values), categorical=True), column.as_spelt().distinct
    if len(spelt) > len(named.distinct[1]):
        rows = np.unique(codes, return_index=True)[1]
        row = rows[pd.Index(values[rows].ravel()).duplicated().argmax()]
        raise column.cell_error(row, spelt[codes[row]], "spelt as in the other rows with that number", AS_CATEGORIES)
    return named


def _guessed(column: Column, values: np.ndarray, *, bandit: bool) -> TypedValues:
    several = values.size != len(values)
    floats = values.dtype.kind == "f" and (values.ndim > 1 or np.any(values % 1))
    if floats and bandit and values.ndim == 1 and 1 < len(pd.unique(values)) <= min(_MOST_PRICES, len(values) / 2):
        return _categories(_by_value(column, values), None)
    if floats or (several and np.abs(values).max() > _MOST_CHOICES):
        column.require(np.abs(values) <= LARGEST, values, "a number that fits in a float32")
        return TypedValues(
            tf.TensorSpec(values.shape[1:]), values.astype(np.result_type(values, np.float32), copy=False)
        )
    if several:
        values = values.astype(np.int64)
        return TypedValues(
            DiscreteSpec(values.shape[1:], tf.int64, np.minimum(values.min(0), 0), values.max(0)), values
        )
    values = values.reshape(-1)
    low, high = int(values.min()), int(values.max())
    small = values.dtype == np.int64 and 0 <= low <= high < len(values)
    distinct = np.count_nonzero(np.bincount(values)) if small else len(pd.unique(values))
    # Numbers that count from 0, 1 or -1 are a range, if any gaps could be those of a small sample. Others are ids.
    span = high - low + 1
    gaps_plausible = low == 0 and span < 2 * distinct and len(values) < span * (math.log(span) + 3)
    if (distinct == span and low <= 1 and high >= 0) or gaps_plausible:
        return TypedValues(DiscreteSpec((), tf.int64, low, high), values.astype(np.int64, copy=False))
    if max(-low, high) >= 1e11:  # As numbers, ids that a spreadsheet has rounded would pass.
        return _categories(column, None)
    return _categories(column.with_cells(values), None)
