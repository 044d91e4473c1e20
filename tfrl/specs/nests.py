"""Nests matched by the paths of their leaves, so that key order and empty branches don't matter."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from tfrl.internal.aliases import Array, Nest, Spec

Path: TypeAlias = tuple[Any, ...]


def label(path: Path) -> str:
    return "'" + (".".join(map(str, path)) or "value") + "'"


def distinct(names: Iterable[str]) -> list[str]:
    """Makes names unique, by numbering repeats from 2."""
    found: list[str] = []
    for name in names:
        numbered = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(2)))
        found.append(next(one for one in numbered if one not in found))
    return found


def leaves_by_path(nest: Nest, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf with its path, mappings in the order of their sorted keys."""
    branches = _branches(nest)
    if branches is not None:
        for key, branch in branches.items():
            yield from leaves_by_path(branch, (*path, key))
    elif nest is not None:
        yield path, nest


def match(spec: Spec, values: Any, path: Path, caller: str) -> Iterator[Any]:
    """The leaves of `values` at the paths of the leaves of `spec`, in the order of `leaves_by_path`."""
    if isinstance(spec, tf.TensorSpec):
        if values is None or isinstance(values, Mapping):
            raise TypeError(f"{caller}: {label(path)} must be an array for {spec!r}, but is {values!r}.")
        yield values
        return
    expected, found = _branches(spec) or {}, _branches(values)
    if found is None:  # Any object with the right fields will do.
        if not _has_leaves(spec) and _has_leaves(values):
            raise ValueError(f"{caller}: {label(path)} holds a value, but its spec is empty.")
        found = {key: getattr(values, key) for key in expected if hasattr(values, str(key))}
    for key, branch in expected.items():
        if key not in found and _has_leaves(branch):
            raise ValueError(
                f"{caller}: {label((*path, key))} is missing. Expected the fields {list(expected)}, "
                f"but got {type(values).__name__} with {list(found) or 'none of them'}."
            )
        yield from match(branch, found.get(key), (*path, key), caller)
    for key, branch in found.items():
        if key not in expected and _has_leaves(branch):
            raise ValueError(f"{caller}: {label((*path, key))} is not in the spec, which has {list(expected)}.")


def pack(spec: Spec, leaves: Iterator[Any]) -> Nest:
    """A nest like `spec` that holds `leaves`."""
    branches = _branches(spec)
    if branches is None:
        return next(leaves)
    packed = {key: pack(branch, leaves) for key, branch in branches.items()}
    if isinstance(spec, Mapping):
        return {key: packed[key] for key in spec}
    return getattr(spec, "_make", type(spec))(packed.values())


def map_leaves(function: Callable[..., Any], *nests: Nest) -> Nest:
    """Maps `function` over the leaves of the nests, and keeps the first one's structure. None stays None."""
    if nests[0] is None:
        return None
    leaves = zip(*([leaf for _, leaf in leaves_by_path(nest)] for nest in nests), strict=True)
    return pack(nests[0], (function(*together) for together in leaves))


def rows_of(nest: Nest, rows: Array) -> Nest:
    return map_leaves(lambda leaf: leaf[rows], nest)


def _branches(nest: Nest) -> dict[Any, Any] | None:
    if isinstance(nest, list | tuple):
        return dict(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    if isinstance(nest, Mapping):
        return {key: nest[key] for key in sorted(nest, key=str)}
    return None


def _has_leaves(nest: Nest) -> bool:
    return next(leaves_by_path(nest), None) is not None
