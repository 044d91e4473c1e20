"""Actions in the environment's units, and in the units that networks and losses work in."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs.types import (
    BoundedTensorSpec,
    CategoricalSpec,
    DiscreteSpec,
    MultiBinarySpec,
    as_spec,
    bounds,
    category_counts,
    category_index,
    positions,
)

Kind = Literal["continuous", "unbounded", "discrete", "multi-discrete"]

_REMEDIES: dict[Kind, str] = {
    "continuous": "Continuous actions need SAC, TD3, DDPG or PPO or, for a log, TD3BC or BC.",
    "unbounded": (
        "SAC, TD3 and DDPG squash each action into a range, so every bound must be finite. "
        "Give the action space bounds, or use PPO, which takes unbounded actions. "
        "For a log, give its reader an action_spec, or use BC."
    ),
    "discrete": (
        "Discrete actions need DQN or PPO, BootstrappedDQN, a bandit or, for a log, CQL or BC. "
        "If a log's whole numbers are amounts, give its reader an action_spec."
    ),
    "multi-discrete": "MultiDiscrete and MultiBinary actions need PPO or, for a log, BC.",
}
UNBOUNDED = 1e38  # Many environments write "no bound" as the largest float32.


class Actions:
    """Describes an action spec, and converts actions between the environment's units and a network's.

    Attributes:
        spec: The spec.
        kind: "continuous" (floats with finite bounds), "unbounded" (other floats), "discrete" (one
            choice) or "multi-discrete" (several).
        size: How many numbers one action has.
        choices: For discrete actions, how many values an entry can take (the maximum, if entries differ). Else 0.
    """

    def __init__(self, action_spec: Spec) -> None:
        self.spec = as_spec(action_spec)
        self.kind = _kind(self.spec)
        self.size = math.prod(self.spec.shape)
        self.choices = int(category_counts(self.spec).max()) if self.discrete else 0
        self.lowest, self.highest = _with_slack(self.spec)
        # [size]: 0 for a float that equal bounds fix, and otherwise 1.
        self.free = np.ones(self.size, np.float32)
        if not self.discrete:
            self.free *= np.ravel(middle_and_radius(self.spec)[1] > 0)

    @property
    def discrete(self) -> bool:
        """Whether `kind` is "discrete" or "multi-discrete"."""
        return self.kind in ("discrete", "multi-discrete")

    def require(self, who: str, *kinds: Kind) -> None:
        """Raises an error unless `kind` is one of `kinds`. The message names `who`, and says what to use instead."""
        if self.kind not in kinds:
            raise ValueError(
                f"{who} takes {' or '.join(kinds)} actions, but the action spec is {self.kind}: "
                f"{self.spec!r}. {_REMEDIES[self.kind]}"
            )

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        """Converts a batch to a network's units: indices from 0, or float32 `[B, size]` with the bounds at -1 and 1."""
        if self.discrete:
            return category_index(self.spec, actions)
        middle, radius = middle_and_radius(self.spec)
        return tf.reshape(tf.cast(tf.math.divide_no_nan(actions - middle, radius), tf.float32), [-1, self.size])

    def decode(self, encoded: tf.Tensor) -> tf.Tensor:
        """The inverse of `encode`. Floats never leave their bounds."""
        if isinstance(self.spec, CategoricalSpec):
            return tf.gather(tf.constant(self.spec.values, self.spec.dtype), encoded)
        if self.discrete:
            return tf.cast(tf.cast(encoded, tf.int64) + self.spec.minimum.astype(np.int64), self.spec.dtype)
        return stretch(tf.reshape(tf.cast(encoded, self.spec.dtype), [-1, *self.spec.shape]), self.spec)

    def contains(self, actions: tf.Tensor) -> tf.Tensor:
        """For each number in `actions`, whether the spec allows it. Floats may be off by a rounding."""
        if self.discrete:
            index = self.encode(actions)
            return (index >= 0) & (index < category_counts(self.spec))
        return (actions >= self.lowest) & (actions <= self.highest)

    def check(self, actions: np.ndarray, caller: str) -> None:
        """Raises an error, which names `caller`, if the batch has an action that the spec doesn't allow."""
        if isinstance(self.spec, CategoricalSpec):
            allowed = positions(self.spec, actions) >= 0
        else:
            allowed = (actions >= self.lowest) & (actions <= self.highest)
        if not allowed.all():
            raise ValueError(f"{caller}: 'action' holds {actions[~allowed][0]}, which is not in {self.spec!r}.")


def middle_and_radius(spec: tf.TensorSpec) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's midpoint and half-range. Without two bounds, they are the allowed value nearest to 0, and 1."""
    low, high = bounds(spec)
    closed, dtype = _has_both_bounds(spec), spec.dtype.as_numpy_dtype
    with np.errstate(invalid="ignore"):
        middle, radius = high / 2 + low / 2, high / 2 - low / 2
    return np.where(closed, middle, np.clip(0, low, high)).astype(dtype), np.where(closed, radius, 1).astype(dtype)


def stretch(unit: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """Rescales from [-1, 1] to the spec's bounds, and clips, since rounding can overshoot."""
    middle, radius = middle_and_radius(spec)
    return tf.clip_by_value(middle + radius * unit, *bounds(spec))


def _has_both_bounds(spec: tf.TensorSpec) -> np.ndarray:
    return np.all(np.abs(bounds(spec), dtype=np.float64) < UNBOUNDED, axis=0)


def _with_slack(spec: tf.TensorSpec) -> tuple[np.ndarray, np.ndarray]:
    low, high = bounds(spec)
    if not spec.dtype.is_floating:
        return low, high
    with np.errstate(over="ignore"):
        return low - 1e-6 * np.abs(low), high + 1e-6 * np.abs(high)


def _kind(spec: Spec) -> Kind:
    if not isinstance(spec, tf.TensorSpec):
        raise TypeError(
            f"An action must be one array, but its spec is a nest: {spec!r}. "
            "Wrap the environment so that it takes one Box, Discrete or MultiDiscrete action."
        )
    if spec.dtype.is_floating:
        return "continuous" if _has_both_bounds(spec).all() else "unbounded"
    if isinstance(spec, BoundedTensorSpec | CategoricalSpec) and spec.shape.rank == 0:
        return "discrete"
    if isinstance(spec, DiscreteSpec | MultiBinarySpec):
        return "multi-discrete"
    raise ValueError(
        f"The action spec {spec!r} is neither floats nor choices. For choices, use a Discrete or "
        "MultiDiscrete space (a DiscreteSpec) instead of an integer Box; for amounts, a Box of floats."
    )


class ActionMask:
    """The key of an observation whose vector is nonzero for each legal action.

    For an action with several entries, the vector has the first entry's choices, then the second's, and so on.
    """

    def __init__(self, key: str, observation_spec: Spec, actions: Actions) -> None:
        if not actions.discrete:
            raise ValueError(f"action_mask is for discrete actions, but the action spec is {actions.spec!r}.")
        counts, observation_spec = category_counts(actions.spec).ravel(), as_spec(observation_spec)
        spec = observation_spec.get(key) if isinstance(observation_spec, Mapping) else None
        if not isinstance(spec, tf.TensorSpec):
            raise ValueError(
                f"action_mask is {key!r}, so the observation spec must be a dict such as {{{key!r}: "
                f"tf.TensorSpec([{counts.sum()}], tf.bool), ...}}, but is {observation_spec!r}. "
                "tfrl.envs.make(action_mask=...) lifts a mask from an environment's info. In a log's table, a mask "
                "is one column with cells such as [1, 0, 1]."
            )
        if spec.shape != [counts.sum()]:
            raise ValueError(
                f"The action_mask {key!r} has shape {spec.shape}, but must be [{counts.sum()}], an entry for each "
                f"choice of {actions.spec!r}. If that spec was guessed from a log, give its reader an action_spec."
            )
        self.key, self._actions = key, actions
        # Each [size, choices]: whether an entry has that choice, and its position in the mask.
        self._exists = np.arange(actions.choices) < counts[:, None]
        self._places = (np.cumsum(counts) - counts)[:, None] + np.arange(actions.choices) * self._exists

    def legal(self, observations: Nest) -> tf.Tensor:
        """bool `[B, size * choices]`. An all-zero mask, which may come at an episode's end, allows every action."""
        allowed = self._allowed(observations)
        allowed |= ~tf.reduce_any(allowed, -1, keepdims=True) & self._exists
        return tf.reshape(allowed, [-1, self._exists.size])

    def has_choice(self, observations: Nest) -> tf.Tensor:
        """For each observation, whether some action is legal."""
        return tf.reduce_all(tf.reduce_any(self._allowed(observations), -1), -1)

    def allows(self, observations: Nest, actions: tf.Tensor) -> tf.Tensor:
        """For each observation, whether its action is legal."""
        allowed = self._allowed(observations)
        taken = tf.reshape(self._actions.encode(actions), tf.shape(allowed)[:-1])[..., None]
        return tf.reduce_all(tf.reduce_any(allowed & (taken == np.arange(self._actions.choices)), -1), -1)

    def check(self, observations: Nest, caller: str, field: str = "observation", ended: Array = np.False_) -> None:
        """Refuses a batch with a mask that allows nothing, unless its episode has `ended`. Eager only."""
        mask = np.asarray(observations[self.key])
        if mask.dtype.kind == "f" and np.isnan(mask).any():
            raise ValueError(f"{caller}: '{field}.{self.key}' has a blank, but must say of each action if it is legal.")
        allowed = (mask != 0)[..., self._places] & self._exists
        if (stuck := ~allowed.any(-1).all(-1) & ~ended).any():
            raise ValueError(
                f"{caller}: '{field}.{self.key}' allows no action at index {np.argwhere(stuck)[0].tolist()}. "
                "A mask may be empty only where the episode has ended."
            )

    def _allowed(self, observations: Nest) -> tf.Tensor:
        return tf.gather(tf.cast(observations[self.key], tf.bool), self._places, axis=-1) & self._exists
