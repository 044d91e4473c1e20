"""Finding all of an agent's state, by following `named_state` from part to part."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.state import State, View
from tfrl.networks.weights import raw


class Stateful(Protocol):
    def named_state(self) -> State: ...


def walk(state: State, owner: object = None, without: tuple[type, ...] = ()) -> Iterator[tuple[str, object]]:
    """Finds every part at any depth, once, under the first name that leads to it.

    It doesn't go back into the state's `owner`, nor into parts of the classes in `without`.
    """
    seen: dict[int, object] = {id(owner): owner}  # It holds each part, so that no other takes its id.

    def visit(prefix: str, holder: object) -> Iterator[tuple[str, object]]:
        for key, child in children(holder).items():
            if id(part := raw(child)) not in seen and not isinstance(part, without):
                seen[id(part)] = part
                yield f"{prefix}{key}", part
                yield from visit(f"{prefix}{key}/", part)

    return visit("", state)


def entries(owner: Stateful, without: tuple[type, ...] = ()) -> dict[str, tf.Variable | View]:
    """The variables and views, by their full names."""
    parts = walk(children(owner), owner, without)
    return {name: part for name, part in parts if isinstance(part, tf.Variable | View)}


def names_by_id(state: State, owner: object) -> dict[int, str]:
    """From the `id` of each TensorFlow variable and module to its full name."""
    return {id(part): name for name, part in walk(state, owner) if isinstance(part, tf.Variable | tf.Module)}


def children(part: object) -> State:
    """What a part holds directly."""
    if hasattr(part, "named_state"):
        state = part.named_state()
        if not (type(part).__module__.startswith("tfrl.") or isinstance(part, keras.Layer)):
            state.setdefault("attributes", attributes(part))  # A user's subclass may hold more.
        return state
    if isinstance(part, keras.Layer | keras.Optimizer):  # Keras numbers their names anew in each process.
        return {str(i): variable for i, variable in enumerate(part.variables)}
    if isinstance(part, tf.Module | tf.random.Generator):
        return attributes(part)
    if isinstance(part, Mapping):
        return {str(key): value for key, value in part.items()}
    if isinstance(part, list | tuple) and not isinstance(part, View):
        return {str(i): value for i, value in enumerate(part)}
    return {}


def attributes(part: object) -> State:
    """The attributes of a user's object, public ones first, without TensorFlow's bookkeeping."""
    names = [name for name in vars(part) if not name.startswith(("_self_", "_tf_"))]
    return {name: vars(part)[name] for name in sorted(names, key=lambda name: (name.startswith("_"), name))}


def mismatch(wanted: Mapping[str, tf.Variable | View], arrays: Mapping[str, np.ndarray]) -> str | None:
    """Why the arrays of a save can't be assigned to these entries, or None if they can."""
    for name in sorted(wanted.keys() ^ arrays.keys()):
        return f"the save has no {name!r}" if name in wanted else f"the agent has no {name!r}"
    for name, entry in wanted.items():
        array = arrays[name]
        if not (entry.shape.is_compatible_with(array.shape) and entry.dtype == tf.as_dtype(array.dtype)):
            ours = f"{entry.dtype.name}{entry.shape.as_list()}"
            return f"{name!r} is {array.dtype}{list(array.shape)} in the save, but {ours} in the agent"
    return None
