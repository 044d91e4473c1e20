"""The names of the columns that an observation is made from.

A spec from a table has its own. For any other spec, an agent lends those of the first table that it learnt from.
"""

import math
from collections.abc import Mapping

import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.types import columns_in
from tfrl.tables.fields import Fields, has_names
from tfrl.tables.names import ColumnNames, columns_of


def leaves_by_key(spec: Spec) -> dict[str, tf.TensorSpec]:
    """The leaves under their dotted paths. That of a spec which is one leaf is ""."""
    return {".".join(map(str, path)): leaf for path, leaf in leaves_by_path(spec)}


def is_named(spec: Spec) -> bool:
    return any(columns_in(leaf) for _, leaf in leaves_by_path(spec))


def names_in(spec: Spec) -> ColumnNames | None:
    """The columns that an observation with this spec would be read from, in the form in which they are lent."""
    if isinstance(spec, tf.TensorSpec):
        own = columns_in(spec)
        return own[0] if len(own) == 1 else _entries("", own) or None
    names: dict[str, str] = {}
    for key, leaf in leaves_by_key(spec).items():
        own = columns_in(leaf) or (key,)
        names |= _entries(key, own) if len(own) > 1 else {key: own[0]}
    return names


def names_given(given: Nest, spec: Spec, key: str = "") -> dict[str, str]:
    """The names that a table has for the entries of a spec's vectors, if those have none."""
    if isinstance(spec, Mapping) and isinstance(given, Mapping):
        parts = (names_given(given.get(name), part, f"{key}.{name}".removeprefix(".")) for name, part in spec.items())
        return {entry: name for part in parts for entry, name in part.items()}
    if not isinstance(spec, tf.TensorSpec) or spec.shape.rank != 1 or columns_in(spec) or not has_names(given):
        return {}
    own = tuple(map(str, Fields(given).own))
    return _entries(key, own) if spec.shape == [len(own)] else {}


def names_for(spec: tf.TensorSpec, key: str, lent: ColumnNames | None) -> tuple[str, ...]:
    """The columns of the leaf with that key: its own, or else those that are `lent`."""
    if columns_in(spec) or not lent:
        return columns_in(spec)
    if not key:
        return tuple(columns_of(lent))
    if isinstance(lent, str) or key in lent:
        return () if isinstance(lent, str) else (lent[key],)
    names = tuple(name for entry, name in lent.items() if entry.rpartition(".")[0] == key)
    return names if len(names) == math.prod(spec.shape) else ()  # A mask may have gained arms.


def _entries(key: str, names: tuple[str, ...]) -> dict[str, str]:
    return {f"{key}.{i}" if key else name: name for i, name in enumerate(names)}
