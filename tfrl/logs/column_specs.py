"""Converting columns to observations and actions, under specs that are given, taken from another log, or guessed."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.envs.columns import number_spec
from tfrl.internal.aliases import Nest, Spec
from tfrl.logs.columns import AS_CATEGORIES, Column
from tfrl.logs.spelling import lookalikes
from tfrl.specs import Actions, CategoricalSpec, DiscreteSpec
from tfrl.specs.nests import label, leaves_by_path, map_leaves, pack
from tfrl.specs.types import LARGEST, bounds

_MOST_CHOICES = 1000  # In one entry of a vector of integers that is taken for choices.


class TypedValues(NamedTuple):
    spec: Spec
    values: Nest


def typed_observations(columns: Nest, like: Spec) -> TypedValues:
    """From a nest of `Column`s. Categories that the spec `like` lacks are appended to it."""
    found = dict(leaves_by_path(columns, ("observation",)))
    wanted = dict.fromkeys(found) if like is None else dict(leaves_by_path(like, ("observation",)))
    if wanted.keys() != found.keys():
        raise ValueError(f"Expected {', '.join(map(label, wanted))}, but there is {', '.join(map(label, found))}.")
    leaves = [_feature(found[path], spec) for path, spec in wanted.items()]
    nest = columns if like is None else like
    return TypedValues(pack(nest, (leaf.spec for leaf in leaves)), pack(nest, (leaf.values for leaf in leaves)))


def typed_actions(column: Column, spec: tf.TensorSpec | None, *, grows: bool, scaled: bool) -> TypedValues:
    """With `grows`, actions that a discrete spec lacks are appended to it. With `scaled`, they are from -1 to 1."""
    if scaled and (spec is None or Actions(spec).kind != "continuous"):
        raise ValueError(f"scaled_actions needs an action_spec of floats with bounds, but it is {spec!r}.")
    if isinstance(spec, CategoricalSpec) or (spec is None and column.holds_categories(actions=True)):
        typed = _categories(column, spec, blank=False)
        if spec is not None and not grows and typed.spec != spec:
            column.require(pd.Index(typed.values).isin(spec.values), typed.values, f"in {spec!r}")
        return typed
    values = column.numbers()
    if spec is None:
        return _guessed_actions(column, values)
    values = _shaped(column, values, spec)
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
                    return _categories(column, CategoricalSpec(range(int(low), int(high) + 1)), blank=False)
                actions = Actions(type(spec)((), spec.dtype, low, new.max(), spec.name))
    column.require((values >= actions.lowest) & (values <= actions.highest), values, f"in {spec!r}")
    return TypedValues(actions.spec, values.astype(spec.dtype.as_numpy_dtype, copy=False))


def merged(specs: Sequence[Spec]) -> Spec:
    """The first nest of specs, with the categories and the numbered actions that only the others have."""

    def merge(first: tf.TensorSpec, *others: tf.TensorSpec) -> tf.TensorSpec:
        alike = [spec for spec in (first, *others) if type(spec) is type(first) and spec.dtype == first.dtype]
        if isinstance(first, CategoricalSpec):
            return CategoricalSpec(dict.fromkeys(value for spec in alike for value in spec.values), first.name)
        if isinstance(first, DiscreteSpec) and all(spec.shape == () for spec in alike):
            low, high = min(spec.minimum for spec in alike), max(spec.maximum for spec in alike)
            return DiscreteSpec((), first.dtype, low, high, first.name)
        return first

    if len({tuple(path for path, _ in leaves_by_path(spec)) for spec in specs}) > 1:
        raise ValueError("The files were written with different observations, so they aren't one log.")
    return map_leaves(merge, *specs)


def _feature(column: Column, spec: tf.TensorSpec | None) -> TypedValues:
    if isinstance(spec, CategoricalSpec) or (spec is None and column.holds_categories()):
        return _categories(column, spec, blank=True)
    values = column.numbers(AS_CATEGORIES * (spec is None))
    spec = number_spec(values) if spec is None else spec
    values = _shaped(column, values, spec)
    if values.dtype == np.float64 and spec.dtype != tf.float64:
        column.require(np.abs(values) <= LARGEST, values, "a number that fits in a float32")
    if isinstance(spec, DiscreteSpec):
        low, high = bounds(spec)
        column.require((values >= low) & (values <= high) & (values % 1 == 0), values, f"in {spec!r}")
    return TypedValues(spec, values)


def _categories(column: Column, spec: CategoricalSpec | None, *, blank: bool) -> TypedValues:
    codes, distinct = column.categories(text=None if spec is None else spec.dtype == tf.string, blank=blank)
    known = () if spec is None else spec.values
    new = sorted(set(distinct.tolist()).difference(known))
    if new and distinct.dtype == object and set(alike := lookalikes([*known, *new])).intersection(new):
        warnings.warn(f"In {column.label}, {alike} look alike, but count as different categories.", stacklevel=2)
    return TypedValues(CategoricalSpec([*known, *new], getattr(spec, "name", None)) if new else spec, distinct[codes])


def _shaped(column: Column, values: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    """A flat row may stand for any shape, but rows of another shape are refused, since they may be transposed."""
    shape = tuple(spec.shape)
    if values.shape[1:] != shape and (values.ndim > 2 or math.prod(values.shape[1:]) != math.prod(shape)):
        raise ValueError(f"Each row of {column.label} has shape {values.shape[1:]}, but its spec is {spec!r}.")
    return values.reshape(len(values), *shape)


def _guessed_actions(column: Column, values: np.ndarray) -> TypedValues:
    several = values.size != len(values)
    floats = values.dtype.kind == "f" and (values.ndim > 1 or np.any(values % 1))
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
    low, high, distinct = int(values.min()), int(values.max()), len(pd.unique(values))
    # Numbers that count from 0, 1 or -1 are a range, if any gaps could be those of a small sample. Others are ids.
    span = high - low + 1
    gaps_plausible = low == 0 and span < 2 * distinct and len(values) < span * (math.log(span) + 3)
    if (distinct == span and low <= 1 and high >= 0) or gaps_plausible:
        return TypedValues(DiscreteSpec((), tf.int64, low, high), values.astype(np.int64, copy=False))
    return _categories(Column(values, column.label, column.where), None, blank=False)
