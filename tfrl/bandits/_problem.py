"""What a bandit's two specs mean, and the validation of contexts and rewards."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.bandits._indicators import Indicator, Indicators, codes, room_for
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.ledger import fingerprints
from tfrl.internal.runtime.compiled import bucket, pad
from tfrl.networks.preprocessor import is_category
from tfrl.specs import Actions, BoundedTensorSpec, CategoricalSpec, DiscreteSpec, FeatureSpec, MultiBinarySpec
from tfrl.specs.nests import label, leaves_by_path, map_leaves
from tfrl.specs.types import LARGEST, NOTHING, as_spec, category_index, columns_in, positions
from tfrl.specs.validation import ONE_OR_BATCH, Layout, Schema, unboxed_shape
from tfrl.tables.fields import is_table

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
        built_spec: The observation spec that the bandit was built with, but for the arms that it has now.
        gained: The features that have been added to that, in order. `observation_spec` has their categories.
        features: The schema of a context without its mask, from `built_spec`. Any float in it may be missing.
        blind: Whether there are no features. Any contexts will then do, and only their rows are counted.
    """

    def __init__(
        self,
        observation_spec: Spec,
        action_spec: Spec,
        mask_key: str | None,
        arms_key: str | None,
        room: int = 0,
        gained: Iterable[Indicator] = (),
    ) -> None:
        if isinstance(observation_spec, numbers.Number):
            observation_spec = tf.TensorSpec([checks.integer("The number of features", observation_spec)])
        if isinstance(action_spec, numbers.Number):
            action_spec = DiscreteSpec((), tf.int64, 0, checks.count("The number of arms", action_spec) - 1)
        self.built_spec, self.actions, self.gained = as_spec(observation_spec), Actions(action_spec), tuple(gained)
        self.actions.require("A bandit", "discrete")
        self.arms, self.mask_key, self.arms_key = self.actions.choices, mask_key, arms_key
        self.room = max(room, self.arms)
        if mask_key is not None and mask_key == arms_key:
            raise ValueError(f"action_mask and arm_features must be different keys, but both are {mask_key!r}.")
        self._require_key("action_mask", mask_key, rank=1)
        self._require_key("arm_features", arms_key, rank=2)

        features = self._without_mask(self.built_spec)
        self.blind = not any(math.prod(spec.shape) for _, spec in leaves_by_path(features))
        self.features = Schema(NOTHING if self.blind else map_leaves(_with_blanks, features), "observation")
        for spec in self.features.specs:
            if spec.dtype == tf.string and not is_category(spec):
                raise TypeError(f"A bandit can't read free text. List the values of {spec!r} in a CategoricalSpec.")
        self.arm_leaf = None if arms_key is None or self.blind else self.features.paths.index(("observation", arms_key))
        self._mask = (
            None if mask_key is None else Schema({mask_key: _without_blanks(self.built_spec[mask_key])}, "observation")
        )
        self.rows = Schema(Rows(self.features.spec, self.actions.spec, tf.TensorSpec((), tf.float64)))
        self._vocabularies = {
            i: spec.with_values(new) if (new := [x.category for x in self.gained if x.leaf == i]) else spec
            for i, spec in enumerate(self.features.specs)
            if isinstance(spec, CategoricalSpec)
        }
        own = [leaf for _, leaf in leaves_by_path(features)]
        self.observation_spec = self._with_leaves([self._vocabularies.get(i, leaf) for i, leaf in enumerate(own)])
        self.checked_spec = self._with_leaves([self._vocabularies.get(i, x) for i, x in enumerate(self.features.specs)])
        if self._mask is not None:
            self.checked_spec = self.checked_spec | self._mask.spec

    def contexts(self, given: Nest, caller: str, layout: Layout, *, masked: bool = True) -> tuple[list[Any], bool]:
        """The checked leaves `[B, ...]`, and whether one context was given without a batch axis."""
        found = self.features.flatten(self._features_of(given), caller)
        leaves = self.features.check(found, caller, layout)
        single = tf.executing_eagerly() and len(unboxed_shape(found[0])) < leaves[0].ndim
        _require_modest(self.features, leaves, caller)
        leaves = self.padded(self._coded(leaves))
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
        return [*self.padded(self._coded(leaves[:-2])), arms, leaves[-1]]

    def lacking(self, contexts: Nest, leaves: Sequence[np.ndarray], *, any_vocabulary: bool) -> list[Indicator]:
        """The features that rows call for, given as they came and as `outcomes` gave them.

        Without `any_vocabulary`, only one that was made from a table grows. A user's own list is taken to be whole.
        """
        found = []
        for i, (spec, leaf) in enumerate(zip(self.features.specs, leaves, strict=False)):
            if spec.dtype.is_floating and (blank := np.isnan(leaf)).any():
                entries = blank.any(axis=(0, 1) if i == self.arm_leaf else 0)
                found += [Indicator(i, entry, None) for entry in np.flatnonzero(entries).tolist()]
            elif i in self._vocabularies and (any_vocabulary or columns_in(spec)):
                if spec.dtype == tf.string:
                    if not (new := leaf < 0).any():
                        continue
                    leaf = np.asarray(self.features.flatten(self._features_of(contexts), "")[i], object).ravel()[new]
                values = {x.decode() if isinstance(x, bytes) else x for x in set(leaf.tolist())}
                found += [Indicator(i, 0, x) for x in sorted(values - self._vocabularies[i].positions.keys())]
        return [one for one in found if one.category is not None or one not in self.gained]

    def with_features(self, more: Iterable[Indicator]) -> "Problem":
        gained = dict.fromkeys([*self.gained, *(Indicator(*one) for one in more)])
        return Problem(self.built_spec, self.actions.spec, self.mask_key, self.arms_key, self.room, gained)

    def indicator_rooms(self) -> list[int]:
        """How many gained features the model has a place for: the context's, and any of the arms' features."""
        of_arms = sum(one.leaf == self.arm_leaf for one in self.gained)
        return [room_for(len(self.gained) - of_arms), *[room_for(of_arms)] * (self.arm_leaf is not None)]

    def new_indicators(self) -> tuple[Indicators, ...]:
        """Empty places of those sizes."""
        sides = [{i: spec for i, spec in enumerate(self.features.specs) if i != self.arm_leaf}]
        if self.arm_leaf is not None:
            sides.append({self.arm_leaf: with_rows(self.features.specs[self.arm_leaf], None)})
        return tuple(map(Indicators, sides, self.indicator_rooms()))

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

    def is_finite(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """In a graph, whether the numbers of `outcomes` are. No feature can be gained there, so a new blank isn't."""
        checks = [tf.math.is_finite(leaves[-1])]
        for i, leaf in enumerate(leaves[:-2]):
            if leaf.dtype.is_floating:
                known = np.zeros(leaf.shape[1 + (i == self.arm_leaf) :], bool)
                known.flat[[one.entry for one in self.gained if one.leaf == i]] = True
                checks.append(tf.math.is_finite(leaf) | (tf.math.is_nan(leaf) & known))
        return tf.reduce_all(list(map(tf.reduce_all, checks)))

    def is_sound(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """In a graph, whether the values of `outcomes` would have passed the checks made eagerly."""
        features = [leaf[:, : self.arms] if i == self.arm_leaf else leaf for i, leaf in enumerate(leaves[:-2])]
        checks = [*self.features.inspect(features), leaves[-2] >= 0, leaves[-2] < self.arms]
        checks += [~(tf.abs(leaf) > LARGEST) for leaf in leaves if leaf.dtype == tf.float64]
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
        return self.padded(self._coded(self.features.flatten(features, "train"), loop=True)) + masks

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
                spec = spec.with_values(count_or_names)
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
        spec = self.built_spec
        for key in {self.mask_key, self.arms_key} - {None}:
            spec = {**spec, key: with_rows(spec[key], Actions(action_spec).choices)}
        return Problem(spec, action_spec, self.mask_key, self.arms_key, room, self.gained)

    def _with_leaves(self, leaves: Sequence[tf.TensorSpec]) -> Spec:
        """`built_spec`, with these in place of the features' leaves."""
        if self.blind:
            return self.built_spec
        features = self.features.pack(leaves)
        return features if self.mask_key is None else self.built_spec | features

    def _coded(self, leaves: Sequence[Array], *, loop: bool = False) -> list[Array]:
        """The features' leaves, with `codes` for strings. A `loop` has put positions in `observation_spec` for them."""
        coded = list(leaves)
        for i, spec in self._vocabularies.items():
            if spec.dtype != tf.string:
                continue
            if not loop and tf.executing_eagerly():
                coded[i] = codes(self.features.specs[i], leaves[i])
            else:
                coded[i] = category_index(spec, leaves[i])
                if spec is not self.features.specs[i]:
                    coded[i] = tf.gather(np.append(-1, codes(self.features.specs[i], spec.array)), coded[i] + 1)
        return coded

    def _require_key(self, option: str, key: str | None, rank: int) -> None:
        if key is None:
            return
        spec = self.built_spec.get(key) if isinstance(self.built_spec, Mapping) else None
        if not (isinstance(spec, tf.TensorSpec) and spec.shape.rank == rank and spec.shape[0] == self.arms):
            example = f"[{self.arms}], tf.bool" if rank == 1 else f"[{self.arms}, d]"
            raise ValueError(
                f"{option} is {key!r}, so the observation spec must be a dict such as {{{key!r}: "
                f"tf.TensorSpec({example}), ...}}, with a row for each arm, but is {self.built_spec!r}."
            )

    def _features_of(self, contexts: Nest) -> Nest:
        if self.blind:
            return _blank(_outer_shape(contexts) if self._mask is None else self._mask_shape(contexts))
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
    if isinstance(spec, FeatureSpec):
        named = len(spec.columns) == 1 or spec.shape == shape  # A column for each arm no longer says all.
        return FeatureSpec(shape, spec.dtype, spec.name, spec.columns * named)
    if not isinstance(spec, BoundedTensorSpec):
        return tf.TensorSpec(shape, spec.dtype, spec.name)
    low, high = (np.broadcast_to(bound, tuple(spec.shape)) for bound in (spec.minimum, spec.maximum))
    return type(spec)(shape, spec.dtype, low.min(axis=0), high.max(axis=0), spec.name)


def _require_modest(schema: Schema, leaves: Sequence[Array], caller: str) -> None:
    for path, leaf in zip(schema.paths, leaves, strict=True):
        if isinstance(leaf, np.ndarray) and leaf.dtype == np.float64 and (np.abs(leaf) > LARGEST).any():
            raise ValueError(f"{caller}: {label(path)} reaches {np.nanmax(np.abs(leaf)):g}, but must fit in a float32.")


def _with_blanks(spec: tf.TensorSpec) -> tf.TensorSpec:
    return FeatureSpec(spec.shape, spec.dtype, spec.name, columns_in(spec)) if spec.dtype.is_floating else spec


def _without_blanks(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(spec.shape, spec.dtype, spec.name) if isinstance(spec, FeatureSpec) else spec


def _shape(value: Any) -> list[Any]:
    if not tf.is_tensor(value):
        return list(np.shape(value))
    return [tf.shape(value)[i] if size is None else size for i, size in enumerate(value.shape)]


def _outer_shape(contexts: Nest) -> list[Any]:
    """`[B]` or `[]`, for contexts without a spec: a table or a mapping of columns is a batch, and a vector is not."""

    if isinstance(contexts, list) and is_table(contexts):
        return [len(contexts)]

    def shortest(nest: Nest) -> list[Any]:
        return min(map(shortest, nest.values()), key=len, default=[]) if isinstance(nest, Mapping) else _shape(nest)

    return (shortest(contexts) if isinstance(contexts, Mapping) else _shape(contexts)[:-1])[:1]


def _blank(outer: Sequence[Any]) -> Any:
    return np.zeros([*outer, 0], np.float32) if tf.executing_eagerly() else tf.zeros([*outer, 0])
