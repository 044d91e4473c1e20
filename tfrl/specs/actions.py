"""Actions in the environment's units, and in the units that networks and losses work in."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec
from tfrl.specs import nests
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

Kind = Literal["continuous", "unbounded", "discrete", "multi-discrete", "mixed"]

_REMEDIES: dict[Kind, str] = {
    "continuous": "Continuous actions need SAC, CrossQ, TQC, TD3, DDPG or PPO or, for a log, IQL, TD3BC or BC.",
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
    "mixed": "Dict and Tuple actions need PPO or, for a log, BC.",
}
UNBOUNDED = 1e38  # Many environments write "no bound" as the largest float32.


class Actions:
    """Describes an action spec, and converts actions between the environment's units and a network's.

    Attributes:
        spec: The spec.
        kind: "continuous" (floats with finite bounds), "unbounded" (other floats), "discrete" (one
            choice), "multi-discrete" (several) or "mixed" (a nest of any of those, as from a `Dict` or a `Tuple`).
        size: How many numbers one action has.
        choices: For discrete actions, how many values an entry can take (the maximum, if entries differ). Else 0.
        paths: Where each of its `parts` is in the spec.
    """

    def __init__(self, action_spec: Spec) -> None:
        self.spec = as_spec(action_spec)
        self.kind = _kind(self.spec)
        self.choices: int = int(category_counts(self.spec).max()) if self.discrete else 0
        leaves = dict(nests.leaves_by_path(self.spec))
        self.paths, self.size = list(leaves), sum(math.prod(spec.shape) for spec in leaves.values())
        self._parts: list[Actions] = list(map(Actions, leaves.values())) if self.kind == "mixed" else []
        if self._parts:
            return
        self.lowest, self.highest = _with_slack(self.spec)
        # [size]: 0 for a float that equal bounds fix, and otherwise 1.
        self.free = np.ones(self.size, np.float32)
        if not self.discrete:
            self.free *= np.ravel(middle_and_radius(self.spec)[1] > 0)

    @property
    def discrete(self) -> bool:
        """Whether `kind` is "discrete" or "multi-discrete"."""
        return self.kind in ("discrete", "multi-discrete")

    @property
    def parts(self) -> list["Actions"]:
        """One for each leaf of a mixed action, with a dict's keys sorted. Any other action is its own only part."""
        return self._parts or [self]

    @property
    def has_floats(self) -> bool:
        """Whether any part has, so that a probability is a density."""
        return not all(part.discrete for part in self.parts)

    @property
    def outputs(self) -> int:
        """The width of an actor: a logit for each choice of each discrete entry, and a mean for each float."""
        return sum(part.size * (part.choices or 1) for part in self.parts)

    def split(self, actions: Nest) -> list[Any]:
        """A value for each of the `parts`, from a nest like the spec."""
        return list(nests.match(self.spec, actions, ("action",), "Actions")) if self._parts else [actions]

    def join(self, values: Iterable[Any]) -> Nest:
        """The inverse of `split`."""
        return nests.pack(self.spec, iter(values))

    def map(self, function: Callable[..., Any], *actions: Nest) -> Nest:
        """A nest like the spec, of `function(part, *its_values)`."""
        return self.join(map(function, self.parts, *map(self.split, actions)))

    def split_outputs(self, outputs: tf.Tensor) -> Nest:
        """From an actor's `[B, outputs]`, each part's columns, in a nest like the spec."""
        if not self._parts:
            return outputs
        ends = np.cumsum([part.outputs for part in self._parts]).tolist()
        return self.join(outputs[:, start:end] for start, end in zip([0, *ends], ends, strict=False))

    def require(self, who: str, *kinds: Kind) -> None:
        """Raises an error unless `kind` is one of `kinds`. The message names `who`, and says what to use instead."""
        if self.kind not in kinds:
            raise ValueError(
                f"{who} takes {' or '.join(kinds)} actions, but the action spec is {self.kind}: "
                f"{self.spec!r}. {_REMEDIES[self.kind]}"
            )

    def encode(self, actions: Nest) -> Nest:
        """Converts a batch to a network's units: indices from 0, or float32 `[B, size]` with the bounds at -1 and 1.

        A mixed action is converted part by part.
        """
        if self._parts:
            return self.map(Actions.encode, actions)
        if self.discrete:
            return category_index(self.spec, actions)
        middle, radius = middle_and_radius(self.spec)
        return tf.reshape(tf.cast(tf.math.divide_no_nan(actions - middle, radius), tf.float32), [-1, self.size])

    def decode(self, encoded: Nest) -> Nest:
        """The inverse of `encode`. Floats never leave their bounds."""
        if self._parts:
            return self.map(Actions.decode, encoded)
        if isinstance(self.spec, CategoricalSpec):
            return tf.gather(tf.constant(self.spec.values, self.spec.dtype), encoded)
        if self.discrete:
            return tf.cast(tf.cast(encoded, tf.int64) + self.spec.minimum.astype(np.int64), self.spec.dtype)
        return stretch(tf.reshape(tf.cast(encoded, self.spec.dtype), [-1, *self.spec.shape]), self.spec)

    def contains(self, actions: Nest) -> Nest:
        """For each number in `actions`, whether the spec allows it. Floats may be off by a rounding."""
        if self._parts:
            return self.map(Actions.contains, actions)
        if self.discrete:
            index = self.encode(actions)
            return (index >= 0) & (index < category_counts(self.spec))
        return (actions >= self.lowest) & (actions <= self.highest)

    def check(self, actions: Nest, caller: str) -> None:
        """Raises an error, which names `caller`, if the batch has an action that the spec doesn't allow."""
        for path, part, values in zip(self.paths, self.parts, self.split(actions), strict=True):
            if isinstance(part.spec, CategoricalSpec):
                allowed = positions(part.spec, values) >= 0
            else:
                allowed = (values >= part.lowest) & (values <= part.highest)
            if not allowed.all():
                name = nests.label(("action", *path))
                raise ValueError(f"{caller}: {name} holds {values[~allowed][0]}, which is not in {part.spec!r}.")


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
        if not any(nests.leaves_by_path(spec)):
            raise ValueError(f"The action spec has no leaves: {spec!r}.")
        return "mixed"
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
