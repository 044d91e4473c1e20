"""All of an agent's variables, by the names that they have in a save.

A name is the shortest path of attributes to the variable, with a Keras layer's variables numbered. Saves don't follow
TensorFlow's object graph, which runs through Keras's private attributes and so changes with its versions.
"""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.buffers._priorities import Priorities
from tfrl.buffers.ring import Ring
from tfrl.buffers.rollout import RolloutBuffer
from tfrl.internal.runtime.compiled import assign_rows
from tfrl.internal.runtime.random import Stream
from tfrl.learners._optimizers import raw

_BUFFERS = (Ring, Priorities, RolloutBuffer)


class Variables:
    """Those of an agent or a bandit, as it is now."""

    def __init__(self, agent: tf.Module) -> None:
        self._parts = dict(_walk(agent))
        self._named = {name: part for name, part in self._parts.items() if isinstance(part, tf.Variable)}
        self._rings = {id(column): ring for ring in self.of_kind(Ring) for column in ring._columns}

    def of_kind(self, kind: Any) -> list[Any]:
        """The agent's modules or layers of this class."""
        return list(self.named(kind).values())

    def named(self, kind: Any) -> dict[str, Any]:
        """Those, by their names."""
        return {name: part for name, part in self._parts.items() if isinstance(part, kind)}

    def read(self, *, buffer: bool) -> dict[str, tf.Tensor]:
        """Their values. Of a ring, only the rows that have been filled."""
        values = {}
        for name, variable in self._without(() if buffer else _BUFFERS).items():
            ring = self._rings.get(id(variable))
            values[name] = variable.read_value() if ring is None else _first_rows(variable, ring.filled())
        return values

    def misfit(self, arrays: Mapping[str, np.ndarray], *, buffer: bool) -> str | None:
        """Why these can't be what `read` gave, if they can't."""
        wanted = self._without(() if buffer else _BUFFERS)
        for name in sorted(wanted.keys() ^ arrays.keys()):
            return f"the save has no {name!r}" if name in wanted else f"the agent has no {name!r}"
        for name, variable in wanted.items():
            array, shape = arrays[name], variable.shape
            if id(variable) in self._rings and array.ndim and len(array) <= shape[0]:
                shape = tf.TensorShape([None, *shape[1:]])
            if not (shape.is_compatible_with(array.shape) and variable.dtype == tf.as_dtype(array.dtype)):
                ours = f"{variable.dtype.name}{variable.shape.as_list()}"
                return f"{name!r} is {array.dtype}{list(array.shape)} in the save, but {ours} in the agent"
        return None

    def write(self, arrays: dict[str, np.ndarray], *, streams: bool) -> None:
        """Assigns values that fit, and lets go of each. Without `streams`, the agent keeps its own random state."""
        for name, variable in self._without(() if streams else Stream).items():
            if (array := arrays.pop(name, None)) is None:
                continue
            if id(variable) in self._rings:
                assign_rows(variable, np.arange(len(array)), array)
            else:
                variable.assign(array)

    def _without(self, kinds: Any) -> dict[str, tf.Variable]:
        left_out = {id(variable) for module in self.of_kind(kinds) for variable in module.variables}
        return {name: variable for name, variable in self._named.items() if id(variable) not in left_out}


def _first_rows(variable: tf.Variable, rows: int) -> tf.Tensor:
    """Without a copy, for which a large buffer may leave no room."""
    return variable.read_value_no_copy()[:rows]


def _walk(root: tf.Module) -> Iterator[tuple[str, Any]]:
    """Everything that `root` holds, once each, nearest first."""
    queue, seen = collections.deque([("agent", root)]), {id(root)}
    while queue:
        name, part = queue.popleft()
        yield name, part
        for key, child in _children(part):
            if id(child := raw(child)) not in seen:
                seen.add(id(child))
                queue.append((f"{name}/{key}", child))


def _children(part: Any) -> list[tuple[Any, Any]]:
    if isinstance(part, keras.Layer | keras.Optimizer):
        return list(enumerate(part.variables))
    if isinstance(part, tf.Module | tf.random.Generator):
        attributes = [item for item in vars(part).items() if not item[0].startswith(("_self_", "_tf_"))]
        return sorted(attributes, key=lambda item: (item[0].startswith("_"), item[0]))
    if isinstance(part, Mapping):
        return sorted(part.items(), key=lambda item: str(item[0]))
    return list(enumerate(part)) if isinstance(part, list | tuple) else []
