"""What a bandit's two specs mean, and the validation of contexts and rewards."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.ledger import fingerprints
from tfrl.internal.runtime.compiled import bucket, pad
from tfrl.networks.preprocessor import is_category
from tfrl.specs import Actions, BoundedTensorSpec, CategoricalSpec, DiscreteSpec, MultiBinarySpec
from tfrl.specs.nests import label, leaves_by_path
from tfrl.specs.types import LARGEST, NOTHING, as_spec, category_index, positions
from tfrl.specs.validation import ONE_OR_BATCH, Layout, Schema, unboxed_shape

_ROWS = Layout({"": "one", "B": "a batch", "BT": "B sequences of T steps"})


class Rows(NamedTuple):
    """Decisions with their outcomes. Once checked, every leaf is `[B, ...]` and `action` is an arm's index."""

    observation: Nest
    action: Array
    reward: Any


class Problem:
    """A context is features and perhaps a mask. It travels as flat leaves without strings, the mask last.

    Attributes:
        arms: How many there are, K.
        room: How many the model has a place for, so that adding one seldom compiles. Checked leaves that have a row for
            each arm are padded to this.
        features: The schema of a context without its mask.
        blind: Whether there are no features. Any contexts will then do, and only their rows are counted.
    """

    def __init__(
        self, observation_spec: Spec, action_spec: Spec, mask_key: str | None, arms_key: str | None, room: int = 0
    ) -> None:
        if isinstance(observation_spec, numbers.Number):
            observation_spec = tf.TensorSpec([checks.integer("The number of features", observation_spec)])
        if isinstance(action_spec, numbers.Number):
            action_spec = DiscreteSpec((), tf.int64, 0, checks.count("The number of arms", action_spec) - 1)
        self.observation_spec, self.actions = as_spec(observation_spec), Actions(action_spec)
        self.actions.require("A bandit", "discrete")
        self.arms, self.mask_key, self.arms_key = self.actions.choices, mask_key, arms_key
        self.room = max(room, self.arms)
        if mask_key is not None and mask_key == arms_key:
            raise ValueError(f"action_mask and arm_features must be different keys, but both are {mask_key!r}.")
        self._require_key("action_mask", mask_key, rank=1)
        self._require_key("arm_features", arms_key, rank=2)

        features = self._without_mask(self.observation_spec)
        self.blind = not any(math.prod(spec.shape) for _, spec in leaves_by_path(features))
        self.features = Schema(NOTHING if self.blind else features, "observation")
        for spec in self.features.specs:
            if spec.dtype == tf.string and not is_category(spec):
                raise TypeError(f"A bandit can't read free text. List the values of {spec!r} in a CategoricalSpec.")
        self.arm_leaf = None if arms_key is None or self.blind else self.features.paths.index(("observation", arms_key))
        self._mask = None if mask_key is None else Schema({mask_key: self.observation_spec[mask_key]}, "observation")
        self.rows = Schema(Rows(self.features.spec, self.actions.spec, tf.TensorSpec((), tf.float64)))

    def contexts(self, given: Nest, caller: str, layout: Layout, *, masked: bool = True) -> tuple[list[Any], bool]:
        """The checked leaves `[B, ...]`, and whether one context was given without a batch axis."""
        found = self.features.flatten(self._features_of(given), caller)
        leaves = self.features.check(found, caller, layout)
        single = tf.executing_eagerly() and len(unboxed_shape(found[0])) < leaves[0].ndim
        _require_modest(self.features, leaves, caller)
        leaves = self.padded(self.features.coded(leaves))
        if masked and self._mask is not None:
            same_rows = layout._replace(sizes={"B": leaves[0].shape[0]})
            (legal,) = self._mask.conform(self._mask_of(given), caller, same_rows)
            if tf.executing_eagerly() and not (some := legal.any(axis=1)).all():
                raise ValueError(f"{caller}: {label(self._mask.paths[0])} allows no arm in row {some.argmin()}.")
            leaves.append(self.with_spare_rows(legal))
        return leaves, single

    def outcomes(self, contexts: Nest, actions: Array, rewards: Array, caller: str) -> list[Array]:
        """The checked leaves `[B, ...]` of `Rows`. A mask matters only to decisions, so none is needed.

        In a graph values aren't checked, and an unknown action's index is outside 0 to K - 1.
        """
        features = _blank(_shape(rewards)) if self.blind else self._features_of(contexts)
        eager, given = tf.executing_eagerly(), [*self.features.flatten(features, caller), actions, rewards]
        flat = eager and np.ndim(actions) <= 1 and np.ndim(rewards) <= 1  # Quicker to check.
        leaves = self.rows.check(given, caller, ONE_OR_BATCH if flat else _ROWS)
        if eager:
            leaves = leaves if flat else [leaf.reshape(leaves[-1].size, *leaf.shape[2:]) for leaf in leaves]
            self.actions.check(leaves[-2], caller)
            _require_modest(self.rows, leaves, caller)
            arms = positions(self.actions.spec, leaves[-2])
        else:
            rows = tf.size(leaves[-1]) if leaves[-1].shape.num_elements() is None else leaves[-1].shape.num_elements()
            leaves = [tf.reshape(leaf, [rows, *leaf.shape[2:]]) for leaf in leaves]
            arms = category_index(self.actions.spec, leaves[-2])
        return [*self.padded(self.features.coded(leaves[:-2])), arms, leaves[-1]]

    def no_outcomes(self) -> list[np.ndarray]:
        """What `outcomes` gives for no rows."""
        specs = [*Schema(self.features.coded_spec).specs, tf.TensorSpec((), tf.int64), self.rows.specs[-1]]
        return self.padded([np.zeros([0, *spec.shape], spec.dtype.as_numpy_dtype) for spec in specs])

    def padded(self, leaves: Sequence[Array]) -> list[Array]:
        """Leaves that start with the features', with any arm features padded to `room`."""
        return [self.with_spare_rows(leaf) if i == self.arm_leaf else leaf for i, leaf in enumerate(leaves)]

    def with_spare_rows(self, leaf: Array) -> Any:
        """From `[B, K, ...]` to `[B, room, ...]`, by repeating the last arm."""
        if self.room == self.arms:
            return leaf
        if isinstance(leaf, np.ndarray):
            return pad(leaf, self.room, axis=1)
        return tf.concat([leaf, tf.repeat(leaf[:, -1:], self.room - self.arms, axis=1)], 1)

    def fingerprints(self, leaves: Sequence[np.ndarray]) -> np.ndarray:
        """Of `outcomes`. Of arm features only the pulled arm's count, so that adding arms changes none."""
        *contexts, arms, rewards = leaves
        pulled = (
            []
            if self.arm_leaf is None
            else [contexts.pop(self.arm_leaf)[np.arange(len(arms)), arms.clip(0, self.arms - 1)]]
        )
        return fingerprints(contexts, [arms, *pulled], [rewards])

    def is_sound(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """In a graph, whether the values of `outcomes` would have passed the checks made eagerly."""
        features = [leaf[:, : self.arms] if i == self.arm_leaf else leaf for i, leaf in enumerate(leaves[:-2])]
        checks = [*self.features.inspect(features), leaves[-2] >= 0, leaves[-2] < self.arms]
        checks += [tf.abs(leaf) <= LARGEST for leaf in leaves if leaf.dtype == tf.float64]
        return tf.reduce_all([tf.reduce_all(check) for check in checks])

    def split(self, leaves: Sequence[tf.Tensor]) -> tuple[Any, tf.Tensor]:
        """The nest of features, and which arms the mask allows: `[B, room]`, or `[1, room]` without one."""
        if self._mask is None:
            return self.features.pack(leaves), tf.ones([1, self.room], tf.bool)
        return self.features.pack(leaves[:-1]), tf.cast(leaves[-1], tf.bool)

    def coded_leaves(self, observations: Nest) -> list[tf.Tensor]:
        """The leaves that `contexts` would give, for a batch that a loop has checked and put positions in."""
        rows = tf.nest.flatten(observations)[0].shape[0]
        features = _blank([rows]) if self.blind else self._without_mask(observations)
        masks = [] if self.mask_key is None else [self.with_spare_rows(observations[self.mask_key])]
        return self.padded(self.features.flatten(features, "train")) + masks

    def relevant(self, observations: Nest, rows: int) -> Nest:
        """The part of a batch of `rows` observations that is read."""
        if not self.blind:
            return observations
        return _blank([rows]) if self._mask is None else self._mask_of(observations)

    def with_more_arms(self, count_or_names: Any) -> "Problem":
        """The same problem with more arms, after those that it has."""
        spec = self.actions.spec
        if isinstance(spec, CategoricalSpec):
            if isinstance(count_or_names, str) or not isinstance(count_or_names, Iterable):
                raise TypeError(f"add_arms: the arms have names, so give a list of new ones, not {count_or_names!r}.")
            try:
                spec = CategoricalSpec([*spec.values, *count_or_names], spec.name)
            except (TypeError, ValueError) as error:
                raise type(error)(f"add_arms: with the arms that there are, {error}") from None
        elif np.ndim(count_or_names):
            raise TypeError(
                f"add_arms: the arms are numbered, so give a count, not {count_or_names!r}. "
                "For arms with names or ids, build the bandit with a CategoricalSpec."
            )
        else:
            last = int(spec.maximum) + checks.integer("add_arms: the count", count_or_names)
            spec = type(spec)((), spec.dtype, spec.minimum, last, spec.name)
        arms = Actions(spec).choices
        return self._with_arms(spec, self.room if arms <= self.room else bucket(arms))

    def with_room(self, room: int) -> "Problem":
        return self._with_arms(self.actions.spec, room)

    def filled(self) -> "Problem":
        """As the model sees it, with an arm in every place."""
        return self if self.room == self.arms else self._with_arms(DiscreteSpec((), tf.int64, 0, self.room - 1), 0)

    def _with_arms(self, action_spec: tf.TensorSpec, room: int) -> "Problem":
        spec = self.observation_spec
        for key in {self.mask_key, self.arms_key} - {None}:
            spec = {**spec, key: with_rows(spec[key], Actions(action_spec).choices)}
        return Problem(spec, action_spec, self.mask_key, self.arms_key, room)

    def _require_key(self, option: str, key: str | None, rank: int) -> None:
        if key is None:
            return
        spec = self.observation_spec.get(key) if isinstance(self.observation_spec, Mapping) else None
        if not (isinstance(spec, tf.TensorSpec) and spec.shape.rank == rank and spec.shape[0] == self.arms):
            example = f"[{self.arms}], tf.bool" if rank == 1 else f"[{self.arms}, d]"
            raise ValueError(
                f"{option} is {key!r}, so the observation spec must be a dict such as {{{key!r}: "
                f"tf.TensorSpec({example}), ...}}, with a row for each arm, but is {self.observation_spec!r}."
            )

    def _features_of(self, contexts: Nest) -> Nest:
        if self.blind:
            return _blank(_outer_shape(contexts) if self._mask is None else self._mask_shape(contexts))
        if _is_table(contexts) and isinstance(self.observation_spec, Mapping):
            contexts = {key: contexts[key] for key in self.observation_spec if key in contexts}
        return self._without_mask(contexts)

    def _without_mask(self, nest: Nest) -> Nest:
        if self.mask_key is None or not isinstance(nest, Mapping):
            return nest
        return {key: value for key, value in nest.items() if key != self.mask_key}

    def _mask_of(self, contexts: Nest) -> dict[Any, Any]:
        present = hasattr(contexts, "keys") and self.mask_key in contexts
        return {self.mask_key: contexts[self.mask_key]} if present else {}

    def _mask_shape(self, contexts: Nest) -> list[Any]:
        mask = self._mask_of(contexts).get(self.mask_key, ())
        return list(_shape(mask) if tf.is_tensor(mask) else unboxed_shape(mask))[:-1][:1]


def with_rows(spec: tf.TensorSpec, rows: int | None) -> tf.TensorSpec:
    """The spec of something with a row for each arm, for that many arms; with None, that of one row."""
    shape = [*([] if rows is None else [rows]), *spec.shape[1:]]
    if isinstance(spec, MultiBinarySpec):
        return MultiBinarySpec(shape, spec.dtype, spec.name)
    if not isinstance(spec, BoundedTensorSpec):
        return tf.TensorSpec(shape, spec.dtype, spec.name)
    low, high = (np.broadcast_to(bound, tuple(spec.shape)) for bound in (spec.minimum, spec.maximum))
    return type(spec)(shape, spec.dtype, low.min(axis=0), high.max(axis=0), spec.name)


def _require_modest(schema: Schema, leaves: Sequence[Array], caller: str) -> None:
    for path, leaf in zip(schema.paths, leaves, strict=True):
        if isinstance(leaf, np.ndarray) and leaf.dtype == np.float64 and np.abs(leaf).max(initial=0) > LARGEST:
            raise ValueError(f"{caller}: {label(path)} reaches {np.abs(leaf).max():g}, but must fit in a float32.")


def _is_table(contexts: Nest) -> bool:
    """Whether this is like a DataFrame, or a row of one. Its other columns are ignored."""
    return hasattr(contexts, "keys") and not isinstance(contexts, Mapping)


def _shape(value: Any) -> list[Any]:
    if not tf.is_tensor(value):
        return list(np.shape(value))
    return [tf.shape(value)[i] if size is None else size for i, size in enumerate(value.shape)]


def _outer_shape(contexts: Nest) -> list[Any]:
    """`[B]` or `[]`, for contexts without a spec: a table or a mapping of columns is a batch, and a vector is not."""

    def shortest(nest: Nest) -> list[Any]:
        return min(map(shortest, nest.values()), key=len, default=[]) if isinstance(nest, Mapping) else _shape(nest)

    return (shortest(contexts) if isinstance(contexts, Mapping) else _shape(contexts)[:-1])[:1]


def _blank(outer: Sequence[Any]) -> Any:
    return np.zeros([*outer, 0], np.float32) if tf.executing_eagerly() else tf.zeros([*outer, 0])
