"""Specs as plain data, for files."""

import collections
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Json, Spec
from tfrl.specs.items import ItemsSpec
from tfrl.specs.types import (
    BoundedTensorSpec,
    CategoricalSpec,
    DiscreteSpec,
    FeatureSpec,
    IdSpec,
    MultiBinarySpec,
    columns_in,
    is_list_spec,
)

_KINDS = {
    "discrete": DiscreteSpec,
    "binary": MultiBinarySpec,
    "bounded": BoundedTensorSpec,
    "features": FeatureSpec,
    "tensor": tf.TensorSpec,
}


def to_plain(spec: Spec, *, named_tuples: bool = False) -> dict[str, Any]:
    """Converts a nest of specs to data that strict JSON can hold.

    Without `named_tuples`, they come back as dicts, whose leaves have the same paths but another order.
    """
    branch = functools.partial(to_plain, named_tuples=named_tuples)
    if hasattr(spec, "_asdict"):
        return branch(spec._asdict()) | ({"kind": "named tuple"} if named_tuples else {})
    if isinstance(spec, Mapping):
        return {"kind": "dict", "items": [[_plain_key(key), branch(part)] for key, part in spec.items()]}
    if isinstance(spec, list | tuple):
        return {"kind": "list" if isinstance(spec, list) else "tuple", "items": list(map(branch, spec))}
    named = {"columns": list(columns)} if (columns := columns_in(spec)) else {}
    if isinstance(spec, ItemsSpec):
        features = [[name, to_plain(x), _plain_cells(spec.features[name])] for name, x in spec.feature_specs.items()]
        return {"kind": "items", "values": list(spec.values), "features": features, "index_name": spec.index_name}
    if isinstance(spec, IdSpec):
        return {"kind": "ids", "many": spec.many, "dtype": spec.dtype.name, "name": spec.name, **named}
    if isinstance(spec, CategoricalSpec):
        return {"kind": "categorical", "values": list(spec.values), "name": spec.name, **named}
    kind = next(kind for kind, cls in _KINDS.items() if isinstance(spec, cls))
    plain = {"kind": kind, "shape": spec.shape.as_list(), "dtype": spec.dtype.name, "name": spec.name, **named}
    if kind in ("discrete", "bounded"):
        plain |= {"minimum": _plain_bound(spec.minimum), "maximum": _plain_bound(spec.maximum)}
    return plain


def from_plain(plain: Mapping[str, Json]) -> Any:
    """The inverse of `to_plain`."""
    fields = dict(plain)
    match kind := fields.pop("kind"):
        case "dict":
            return {_key(key): from_plain(part) for key, part in fields["items"]}
        case "named tuple":
            names, parts = [key for key, _ in fields["items"]], [from_plain(part) for _, part in fields["items"]]
            return collections.namedtuple("Observation", names)(*parts)
        case "list" | "tuple":
            return (list if kind == "list" else tuple)(map(from_plain, fields["items"]))
        case "categorical":
            return CategoricalSpec(**fields)
        case "ids":
            return IdSpec(**fields)
        case "items":
            specs = {name: from_plain(spec) for name, spec, _ in fields["features"]}
            features = {name: _cells(specs[name], cells) for name, _, cells in fields["features"]}
            return ItemsSpec(fields["values"], specs, features, fields["index_name"])
    for name in fields.keys() & {"minimum", "maximum"}:
        fields[name] = np.array(fields[name], object).astype(fields["dtype"])
    return _KINDS[kind](**fields)


def _plain_cells(values: np.ndarray) -> Json:
    """JSON has no NaN."""
    return (np.where(np.isnan(values), np.array(None), values) if values.dtype.kind == "f" else values).tolist()


def _cells(spec: tf.TensorSpec, cells: Json) -> np.ndarray:
    if is_list_spec(spec):
        return np.fromiter(map(tuple, cells), object, len(cells))
    return np.array(cells, spec.dtype.as_numpy_dtype)


def _plain_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return list(map(_plain_key, key))
    if not isinstance(plain := key.item() if isinstance(key, np.generic) else key, str | int | float | None):
        raise TypeError(f"A spec has the key {key!r}, which can't be saved. Use strings or numbers as keys.")
    return plain


def _key(plain: Json) -> Any:
    return tuple(map(_key, plain)) if isinstance(plain, list) else plain


def _plain_bound(bound: np.ndarray) -> Any:
    """One number where all are equal. JSON has no infinity, so that is text."""
    if bound.size and np.all(bound == bound.flat[0]):
        bound = np.array(bound.flat[0])
    return np.where(np.isinf(bound), bound.astype(str), bound.astype(object)).tolist()
