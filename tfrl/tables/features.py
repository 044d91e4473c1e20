"""Converting columns to observations, under a spec that is given or guessed. Training and serving both end here."""

import math
import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.specs import BoundedTensorSpec, CategoricalSpec, DiscreteSpec, FeatureSpec, IdSpec
from tfrl.specs.nests import label, leaves_by_path, pack
from tfrl.specs.types import LARGEST, bounds, columns_in
from tfrl.tables import spelling
from tfrl.tables.column import AS_CATEGORIES, Column, as_column
from tfrl.tables.fields import has_names
from tfrl.tables.ids import holds_words, id_spec, id_values
from tfrl.tables.spec_names import leaves_by_key
from tfrl.tables.table import by_key, frame_series

_FEW = 12  # Up to this many numbers, stored as text, lose little as categories.
_MANY = 1000  # More categories than this, if most rows have their own, are ids or free text.
_TOO_MANY = 4096  # More than this always are.
_TIME_NAME = re.compile(r"(?i:time|stamp|date|epoch|(^|_)(ts|at|us|ns)$)|[a-z]At$")
_MEASURE = re.compile(r"[^\d\s]{1,3} -?[\d.,' ]+|-?[\d.,' ]+ [^\d\s]{1,4}")  # Such as R$ 12,50 or 3.5 kg.
_AS_NUMBERS = " If these are numbers, convert them, or list the column in the option numeric."


class TypedValues(NamedTuple):
    spec: Spec
    values: Nest


def nest_of_columns(values: Nest, path: tuple[Hashable, ...]) -> Nest:
    """Turns each array in a nest into a `Column`. A list is always rows, never a nest."""
    if isinstance(values, Column):
        return values
    if isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values):
        values = by_key(values)
    if isinstance(values, Mapping):
        return {key: nest_of_columns(part, (*path, key)) for key, part in values.items() if part is not None}
    if isinstance(values, pd.DataFrame):
        named = has_names(values)
        found = frame_series(values, index=False).items()
        return arranged({name: as_column(x, f"the column {name!r}", (name,) * named) for name, x in found})
    if isinstance(values, tuple):
        parts = [nest_of_columns(part, (*path, i)) for i, part in enumerate(values)]
        return getattr(values, "_make", tuple)(() if part is None else part for part in parts)
    if isinstance(getattr(values, "name", None), str) and isinstance(values, pd.Series) and len(path) == 1:
        return as_column(values, f"the column {values.name!r}", (values.name,))
    keyed = len(path) > 1 and all(isinstance(key, str) for key in path)
    names = (".".join(map(str, path[1:])),) * keyed
    return None if values is None else as_column(values, f"the {label(path)[1:-1]}", names)


def arranged(columns: Mapping[str, Column]) -> Nest:
    """Columns without a spec make a vector if all are numbers, or else a dict."""
    if any(_are_ids(column) or column.holds_lists() or _is_categorical(column) for column in columns.values()):
        return dict(columns)
    return stacked(list(columns.values()), blanks=True) if columns else None


def stacked(columns: Sequence[Column], *, blanks: bool) -> Column:
    """Number columns side by side, as one `[N, size]`."""
    matrix = np.hstack([column.numbers(AS_CATEGORIES, blanks=blanks).reshape(len(column), -1) for column in columns])
    names = tuple(name for column in columns for name in column.names)
    what = columns[0].label + " with its neighbours" * (len(columns) > 1)
    return Column(
        matrix.astype(np.float32) if blanks and matrix.itemsize == 1 else matrix, what, columns[0].where, names=names
    )


def typed_observations(columns: Nest, like: Spec) -> TypedValues:
    """From a nest of `Column`s. Categories that the spec `like` lacks are appended to it."""
    found = dict(leaves_by_path(columns, ("observation",)))
    wanted = dict.fromkeys(found) if like is None else dict(leaves_by_path(like, ("observation",)))
    if wanted.keys() != found.keys():
        raise ValueError(f"Expected {', '.join(map(label, wanted))}, but there is {', '.join(map(label, found))}.")
    leaves = [_typed(found[path], spec) for path, spec in wanted.items()]
    nest = columns if like is None else like
    return TypedValues(pack(nest, (leaf.spec for leaf in leaves)), pack(nest, (leaf.values for leaf in leaves)))


def values_for(column: Column, spec: tf.TensorSpec) -> np.ndarray:
    """A column's values `[N, ...]` for one leaf of a spec. A missing number is NaN."""
    if isinstance(spec, IdSpec):
        return id_values(column, spec)
    if isinstance(spec, CategoricalSpec):
        codes, distinct = known_categories(column, spec, blank=True)
        return np.asarray(distinct[codes])
    if spec.dtype == tf.string:
        return np.asarray(column.cells)
    values = column.numbers(blanks=spec.dtype.is_floating)
    if values.ndim == 1 and values.dtype.kind == "f" and np.isnan(values).all():  # Blanks don't show their shape.
        values = np.full([len(values), *spec.shape], np.nan)
    values = shaped(column, values, spec)
    if values.dtype == np.float64 and spec.dtype != tf.float64:
        column.require(~(np.abs(values) > LARGEST), values, "a number that fits in a float32")
    if isinstance(spec, DiscreteSpec):
        low, high = bounds(spec)
        column.require((values >= low) & (values <= high) & (values % 1 == 0), values, f"in {spec!r}")
    return values


def known_categories(column: Column, spec: CategoricalSpec | None, *, blank: bool) -> tuple[np.ndarray, np.ndarray]:
    """`Column.categories`, where a value that the spec has in another spelling gets the spec's.

    That is so for spaces and accents; and for a number, since pandas makes 7 of a file's 007.
    """
    codes, distinct = column.categories(text=None if spec is None else spec.dtype == tf.string, blank=blank)
    if spec is None or spec.dtype != tf.string or all(text in spec.positions for text in distinct):
        return codes, distinct
    known = {spelling.tidy(value): value for value in reversed(spec.values)}
    texts = [text if text in spec.positions else known.get(spelling.tidy(text), text) for text in distinct]
    if not (column.untyped or column.spelt or isinstance(column.first(), str | bytes)):
        numbers = spelling.as_numbers(np.array(spec.values, object))
        alone = np.isfinite(numbers) & ~pd.Index(numbers).duplicated(keep=False)
        by_number = dict(zip(numbers[alone].tolist(), spec.array[alone], strict=True))
        pairs = zip(texts, spelling.as_numbers(distinct, column.decimal).tolist(), strict=True)
        texts = [text if text in spec.positions else by_number.get(number, text) for text, number in pairs]
    return codes, np.array(texts, object)


def typed_categories(
    column: Column, spec: CategoricalSpec | None, codes: np.ndarray, distinct: np.ndarray
) -> TypedValues:
    """The values, and the spec with any that are new."""
    known = () if spec is None else spec.values
    if not (new := sorted(set(distinct.tolist()).difference(known))):
        return TypedValues(spec, distinct[codes])
    if distinct.dtype == object and set(alike := spelling.lookalikes([*known, *new])).intersection(new):
        warnings.warn(f"In {column.label}, {alike} look alike, but count as different categories.", stacklevel=2)
    grown = CategoricalSpec(new, columns=column.names) if spec is None else spec.with_values(new)
    return TypedValues(grown, distinct[codes])


def shaped(column: Column, values: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    """A flat row may stand for any shape, but rows of another shape are refused, since they may be transposed."""
    shape = tuple(spec.shape)
    if values.shape[1:] != shape and (values.ndim > 2 or math.prod(values.shape[1:]) != math.prod(shape)):
        raise ValueError(f"Each row of {column.label} has shape {values.shape[1:]}, but its spec is {spec!r}.")
    return values.reshape(len(values), *shape)


def _typed(column: Column, spec: tf.TensorSpec | None) -> TypedValues:
    if isinstance(spec, IdSpec) or (spec is None and _are_ids(column)):
        spec = spec or id_spec(column)
        return TypedValues(spec, id_values(column, spec))
    if isinstance(spec, CategoricalSpec) or (spec is None and _is_categorical(column)):
        return typed_categories(column, spec, *known_categories(column, spec, blank=True))
    if spec is None:
        column = column.with_cells(column.numbers(AS_CATEGORIES, blanks=True))
        if column.names and (empty := np.isnan(column.cells).all(0).ravel()).any():
            name = column.names[empty.argmax() % len(column.names)]
            warnings.warn(f"The column {name!r} has no values, and is taken for numbers.{AS_CATEGORIES}", stacklevel=2)
        # Masks and images keep their dtypes. A lone flag doesn't, since tomorrow's may be blank.
        kept = column.cells.dtype in (bool, np.uint8) and (column.cells.ndim > 1 or not column.names)
        spec = tf.TensorSpec(column.cells.shape[1:], column.cells.dtype if kept else tf.float32)
    values = values_for(column, spec)
    if isinstance(spec, FeatureSpec):
        return TypedValues(spec, values)
    blanks = values.dtype.kind == "f" and np.isnan(values)
    if isinstance(spec, BoundedTensorSpec):  # As an environment's is.
        column.require(~np.asarray(blanks), values, f"a finite number, for {spec!r}")
    elif column.names or np.any(blanks):
        spec = FeatureSpec(spec.shape, spec.dtype, spec.name, columns=column.names)
    return TypedValues(spec, values)


def _is_categorical(column: Column) -> bool:
    """The guess of a feature's type. Where it could well be wrong, it is an error that says how to settle it."""
    if column.categorical is not None or column.holds_lists():
        return bool(column.categorical)
    categories = column.holds_categories()
    if column.numeric and not categories:
        if column.spelt and column.cells.dtype.kind == "f" and (np.abs(column.cells) >= 1e11).any():
            codes, texts = column.as_spelt().distinct
            column.require_unrounded(codes, texts.tolist())
        return False
    codes, distinct = column.distinct
    present = [value for value in distinct.tolist() if not spelling.is_missing(value)]

    def refusal(expected: str, remedy: str) -> ValueError:
        row = int((codes == distinct.tolist().index(present[0])).argmax())
        return column.cell_error(row, present[0], expected, remedy + AS_CATEGORIES)

    whole = bool(present) and all(type(spelling.as_id(value)) is int for value in present)
    if not categories:
        column.require_unrounded(codes, distinct.tolist() if column.untyped else [])
        if not (whole and not column.untyped and all(isinstance(value, str) for value in present)):
            return False
        if len(present) <= min(_FEW, len(column) / 2):
            return True
        raise refusal(
            "plainly a number or a category, and as text it could be either",
            _AS_NUMBERS,
        )
    if whole:
        low, high = (extreme(int(spelling.as_id(value) or 0) for value in present) for extreme in (min, max))
        # Microseconds or nanoseconds since 1970, from 2001 to 2039, within ten years. Ids that count up lie closer.
        for unit, closest in [(10**6, 1), (10**9, 10**4)]:
            if 1e9 * unit <= low <= high <= 2.2e9 * unit and high - low < 3e8 * unit:
                if _TIME_NAME.search("".join(column.names)):
                    return False
                if high - low >= closest:
                    raise refusal("plainly a number or an id, and it may be a time", _AS_NUMBERS)
    elif present and (
        isinstance(column.first(), pd.Period) or all(spelling.TIME.fullmatch(str(x)) for x in present[:100])
    ):
        raise refusal("a number or a category, and not a time", " Make numbers of it, such as the hour of the day.")
    elif len(present) > _FEW and all(_MEASURE.fullmatch(str(x)) for x in present[:100]):
        raise refusal("a number without its unit", "")
    return True


def _are_ids(column: Column) -> bool:
    """Whether the user says so; or it has lists of words, or text with too many values to list."""
    if column.ids or column.categorical is not None:
        return column.ids
    if holds_words(column):
        return True
    return _is_categorical(column) and len(column.distinct[1]) > min(max(_MANY, len(column) / 2), _TOO_MANY)


def named_columns(spec: Spec, observations: Nest) -> dict[str, np.ndarray]:
    """A batch of observations as the named columns that it was made from. A bare array has none."""
    columns = {}
    for (key, leaf), (_, values) in zip(leaves_by_key(spec).items(), leaves_by_path(observations), strict=True):
        names = columns_in(leaf) or (key,) * bool(key)
        if len(names) == 1:
            columns[names[0]] = values
        elif values.shape[1:] == (len(names),):
            columns |= zip(names, values.T, strict=True)
    return columns
