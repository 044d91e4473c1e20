"""Masks of the legal actions, which come with the observation."""

import functools
import operator
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs.actions import Actions
from tfrl.specs.nests import Path, label, leaves_by_path
from tfrl.specs.types import as_spec, category_counts


class ActionMask:
    """The key of an observation whose vector is nonzero for each legal action.

    For an action with several entries, the vector has the first entry's choices, then the second's, and so on. For a
    mixed action it runs through the discrete parts, or is a nest with a vector for each part that has a mask.
    """

    def __init__(self, key: str, observation_spec: Spec, actions: Actions) -> None:
        widths, observation_spec = mask_widths(actions), as_spec(observation_spec)
        spec = observation_spec.get(key) if isinstance(observation_spec, Mapping) else None
        found = dict(leaves_by_path(spec))
        if not (isinstance(spec, tf.TensorSpec) or (found and actions.kind == "mixed")):
            raise ValueError(
                f"action_mask is {key!r}, so the observation spec must be a dict such as {{{key!r}: "
                f"tf.TensorSpec([{sum(widths.values())}], tf.bool), ...}}, but is {observation_spec!r}. "
                "tfrl.envs.make(action_mask=...) lifts a mask from an environment's info. In a log's table, a mask "
                "is one column with cells such as [1, 0, 1]."
            )
        self.key, self._actions = key, actions
        self._parts: dict[Path, _PartMask] = {}
        parts = dict(zip(actions.paths, actions.parts, strict=True))
        for place, leaf in found.items():
            if place and place not in widths:
                raise ValueError(
                    f"The action_mask has {label((key, *place))}, but the action has no such discrete part: "
                    f"{actions.spec!r}."
                )
            start = 0
            for path in [place] if place else widths:
                self._parts[path] = _PartMask(parts[path], (key, *place), start)
                start += widths[path]
            if leaf.shape != [start]:
                raise ValueError(
                    f"The action_mask {label((key, *place))} has shape {leaf.shape}, but must be [{start}], an entry "
                    f"for each choice of {parts.get(place, actions).spec!r}. If that spec was guessed from a log, give "
                    "its reader an action_spec."
                )

    def legal(self, observations: Nest) -> Nest:
        """bool `[B, size * choices]`, for each part. An all-zero mask, as at an episode's end, allows every action."""
        found = {path: part.legal(observations) for path, part in self._parts.items()}
        rows = next(iter(found.values()))[:, :1]
        return self._actions.join(
            found[path] if path in found else rows | np.ones([1, part.size * part.choices], bool)
            for path, part in zip(self._actions.paths, self._actions.parts, strict=True)
        )

    def has_choice(self, observations: Nest) -> tf.Tensor:
        """For each observation, whether some action is legal."""
        each = (tf.reduce_all(tf.reduce_any(part.allowed(observations), -1), -1) for part in self._parts.values())
        return functools.reduce(operator.and_, each)

    def allows(self, observations: Nest, actions: Nest) -> tf.Tensor:
        """For each observation, whether its action is legal."""
        taken = dict(zip(self._actions.paths, self._actions.split(actions), strict=True))
        each = (part.allows(observations, tf.convert_to_tensor(taken[path])) for path, part in self._parts.items())
        return functools.reduce(operator.and_, each)

    def check(self, observations: Nest, caller: str, field: str = "observation", ended: Array = np.False_) -> None:
        """Refuses a batch with a mask that allows nothing, unless its episode has `ended`. Eager only."""
        for part in self._parts.values():
            part.check(observations, caller, field, ended)


class _PartMask:
    """That of one discrete part, which begins at `start` in the vector at the observation's `path`."""

    def __init__(self, actions: Actions, path: Path, start: int) -> None:
        self._actions, self._path, counts = actions, path, category_counts(actions.spec).ravel()
        # Each [size, choices]: whether an entry has that choice, and its position in the mask.
        self._exists = np.arange(actions.choices) < counts[:, None]
        self._places = start + (np.cumsum(counts) - counts)[:, None] + np.arange(actions.choices) * self._exists

    def allowed(self, observations: Nest) -> tf.Tensor:
        return tf.gather(tf.cast(self._vector(observations), tf.bool), self._places, axis=-1) & self._exists

    def legal(self, observations: Nest) -> tf.Tensor:
        allowed = self.allowed(observations)
        allowed |= ~tf.reduce_any(allowed, -1, keepdims=True) & self._exists
        return tf.reshape(allowed, [-1, self._exists.size])

    def allows(self, observations: Nest, actions: tf.Tensor) -> tf.Tensor:
        allowed = self.allowed(observations)
        taken = tf.reshape(self._actions.encode(actions), tf.shape(allowed)[:-1])[..., None]
        return tf.reduce_all(tf.reduce_any(allowed & (taken == np.arange(self._actions.choices)), -1), -1)

    def check(self, observations: Nest, caller: str, field: str, ended: Array) -> None:
        mask = np.asarray(self._vector(observations))
        if mask.dtype.kind == "f" and np.isnan(mask).any():
            name = label((field, *self._path))
            raise ValueError(f"{caller}: {name} has a blank, but must say of each action if it is legal.")
        allowed = (mask != 0)[..., self._places] & self._exists
        if (stuck := ~allowed.any(-1).all(-1) & ~ended).any():
            raise ValueError(
                f"{caller}: {label((field, *self._path))} allows no action at index {np.argwhere(stuck)[0].tolist()}. "
                "A mask may be empty only where the episode has ended."
            )

    def _vector(self, observations: Nest) -> Array:
        return functools.reduce(operator.getitem, self._path, observations)


def mask_widths(actions: Actions) -> dict[Path, int]:
    """How many entries of a mask each discrete part has, by its path, in the order in which the spec lists them."""
    parts = dict(zip(actions.paths, actions.parts, strict=True))
    widths = {x: int(category_counts(parts[x].spec).sum()) for x in _as_listed(actions.spec, ()) if parts[x].discrete}
    if not widths:
        raise ValueError(f"action_mask is for discrete actions, but the action spec is {actions.spec!r}.")
    return widths


def _as_listed(spec: Spec, path: Path) -> Iterator[Path]:
    if isinstance(spec, tf.TensorSpec):
        yield path
        return
    keys = spec if isinstance(spec, Mapping) else getattr(spec, "_fields", range(len(spec)))
    for key, branch in zip(keys, spec.values() if isinstance(spec, Mapping) else spec, strict=True):
        yield from _as_listed(branch, (*path, key))
