"""What a bandit's two specs mean, and how they change as it gains arms and features."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.bandits._indicators import Indicator, Indicators, lacking_in, room_for
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.memory import require_memory
from tfrl.internal.runtime.compiled import bucket
from tfrl.networks.preprocessor import FOR_IDS, is_category
from tfrl.specs import (
    Actions,
    BoundedTensorSpec,
    CategoricalSpec,
    DiscreteSpec,
    FeatureSpec,
    IdSpec,
    ItemsSpec,
    MultiBinarySpec,
)
from tfrl.specs.nests import label, leaves_by_path, map_leaves
from tfrl.specs.types import CANDIDATES, NOTHING, as_spec, columns_in, is_list_spec
from tfrl.specs.validation import Schema
from tfrl.tables.items import as_action_spec


class Rows(NamedTuple):
    """Decisions with their outcomes. Once checked, every leaf is `[B, ...]` and `action` is an arm's index."""

    observation: Nest
    action: Array
    reward: Any


class Reading(NamedTuple):
    """How a bandit reads its specs. The first three are its options, which name keys of a context.

    Attributes:
        model: What its model learns from: features that can be listed, any features as hashed ids, or none.
    """

    mask: str | None = None
    arm_features: str | None = None
    candidates: str | bool | None = None
    model: Literal["listed", "hashed", "none"] = "listed"


class Problem:
    """A context is features, and perhaps a mask and candidates. It travels as flat leaves without strings.

    Attributes:
        arms: How many there are, K, with any that have been removed.
        room: How many the model has a place for, so that adding one seldom compiles. Checked leaves that have a row for
            each arm are padded to this.
        live: bool `[room]`, true for an arm that may be chosen.
        built_spec: The observation spec that the bandit was built with, but for the arms that it has now.
        gained: The features that have been added to that, in order. `observation_spec` has their categories.
        features: The schema of a context's features, from `built_spec`. Any float in it may be missing.
        blind: Whether there are no features. Any contexts will then do, and only their rows are counted.
        context_specs: The leaves that say the same of every arm, by their place among the features' leaves.
        arm_specs: Those that describe an arm, each for one arm: any `arm_features`, and then the columns of a table
            of items, which are numbered as if they followed the features' leaves.
        item_values: Those columns `[K, ...]`, by the same numbers.
    """

    def __init__(
        self,
        observation_spec: Spec,
        action_spec: Spec,
        reading: Reading,
        room: int | None = None,
        gained: Iterable[Indicator] = (),
        removed: Iterable[int] = (),
    ) -> None:
        if isinstance(observation_spec, numbers.Number):
            observation_spec = tf.TensorSpec([checks.integer("The number of features", observation_spec)])
        self.built_spec, self.actions, self.reading = as_spec(observation_spec), arms_of(action_spec), reading
        self.arms, self.hashed, self.removed = self.actions.choices, reading.model == "hashed", sorted(removed)
        spare = max(self.arms // 8, 8) * isinstance(self.actions.spec, ItemsSpec)  # A catalogue is expected to grow.
        self.room = self.arms + spare if room is None else max(room, self.arms)
        require_memory(f"A bandit with {self.arms:,} arms", 8 * self.room, "Use fewer.")
        self.live = np.arange(self.room) < self.arms
        self.live[self.removed] = False
        self._find_keys()

        features = self.features_of(self.built_spec)
        self.blind = not any(math.prod(spec.shape) for _, spec in leaves_by_path(features))
        self.features = Schema(NOTHING if self.blind else map_leaves(self._as_read, features), "observation")
        self.rows = Schema(Rows(self.features.spec, self.actions.spec, tf.TensorSpec((), tf.float64)))
        self._split_features()
        of_items = [] if self.hashed else [x for i in self.item_values for x in self._lacking_in_items(i)]
        self.gained = tuple(dict.fromkeys([*(Indicator(*one) for one in gained), *of_items]))
        self.vocabularies = {
            i: spec.with_values(new) if (new := [x.category for x in self.gained if x.leaf == i]) else spec
            for i, spec in enumerate(self.features.specs)
            if isinstance(spec, CategoricalSpec)
        }
        self.own_specs = [leaf for _, leaf in leaves_by_path(features)]
        self.observation_spec = self._with_leaves(self.own_specs)
        self.checked_spec = self._with_leaves(self.features.specs)
        if self.mask_key is not None:
            self.checked_spec = self.checked_spec | {self.mask_key: _without_blanks(self.built_spec[self.mask_key])}

    def features_of(self, nest: Nest) -> Nest:
        """Contexts, or their spec, without the keys that only limit a decision."""
        if not (self.limit_keys and isinstance(nest, Mapping)):
            return nest
        return {key: value for key, value in nest.items() if key not in self.limit_keys}

    def indicator_rooms(self) -> list[int]:
        """How many gained features the model has a place for: the context's, and any of the arms' features."""
        of_arms = sum(one.leaf in self.arm_specs for one in self.gained)
        return [room_for(len(self.gained) - of_arms), *[room_for(of_arms)] * bool(self.arm_specs)]

    def new_indicators(self) -> tuple[Indicators, ...]:
        """Empty places of those sizes."""
        return tuple(map(Indicators, [self.context_specs, self.arm_specs], self.indicator_rooms()))

    def with_features(self, more: Iterable[Indicator]) -> "Problem":
        return self.changed(gained=[*self.gained, *more]) if (more := list(more)) else self

    def with_arms(self, action_spec: tf.TensorSpec, removed: Iterable[int]) -> "Problem":
        """The same problem with these arms, which start with its own."""
        spec, arms = self.built_spec, Actions(action_spec).choices
        for key in {self.mask_key, self.arms_key} - {None} if arms > self.arms else ():
            spec = {**spec, key: with_rows(spec[key], arms)}
        room = self.room if arms <= self.room else bucket(arms)
        return Problem(spec, action_spec, self.reading, room, self.gained, removed)

    def changed(self, **changes: Any) -> "Problem":
        """The same problem with another `room`, `gained` or `removed`."""
        fields: dict[str, Any] = {"room": self.room, "gained": self.gained, "removed": self.removed}
        return Problem(self.built_spec, self.actions.spec, self.reading, **fields | changes)

    def _find_keys(self) -> None:
        self.mask_key, self.arms_key, candidates, _ = self.reading
        specs = self.built_spec if isinstance(self.built_spec, Mapping) else {}
        if candidates is None:
            candidates = is_list_spec(specs.get(CANDIDATES))
        self.candidates_key = CANDIDATES if candidates is True else candidates or None
        self.limit_keys = [key for key in (self.mask_key, self.candidates_key) if key is not None]
        if self.mask_key is not None and self.mask_key == self.arms_key:
            raise ValueError(f"action_mask and arm_features must be different keys, but both are {self.mask_key!r}.")
        for option, key, rank in [("action_mask", self.mask_key, 1), ("arm_features", self.arms_key, 2)]:
            spec = specs.get(key)
            if key is not None and not (
                isinstance(spec, tf.TensorSpec) and spec.shape.rank == rank and spec.shape[0] == self.arms
            ):
                example = f"[{self.arms}], tf.bool" if rank == 1 else f"[{self.arms}, d]"
                raise ValueError(
                    f"{option} is {key!r}, so the observation spec must be a dict such as {{{key!r}: "
                    f"tf.TensorSpec({example}), ...}}, with a row for each arm, but is {self.built_spec!r}."
                )
        if (key := self.candidates_key) is not None and not is_list_spec(specs.get(key)):
            raise ValueError(
                f"candidates is {key!r}, so the observation spec must be a dict such as {{{key!r}: IdSpec(many=True), "
                f"...}}, but is {self.built_spec!r}."
            )

    def _split_features(self) -> None:
        specs, paths, table = dict(enumerate(self.features.specs)), list(self.features.paths), self.actions.spec
        self.arm_leaf = None if self.arms_key is None or self.blind else paths.index(("observation", self.arms_key))
        self.arm_specs = {} if self.arm_leaf is None else {self.arm_leaf: with_rows(specs.pop(self.arm_leaf), None)}
        self.context_specs, self.item_values = specs, dict[int, np.ndarray]()
        self.item_names = (
            sorted(table.features) if isinstance(table, ItemsSpec) and self.reading.model != "none" else []
        )
        for i, name in enumerate(self.item_names, len(paths)):
            self.arm_specs[i], self.item_values[i] = self._as_read(table.feature_specs[name]), table.features[name]
            paths.append(("items", name))
        for i, spec in (self.context_specs | self.arm_specs).items():
            if isinstance(spec, IdSpec) and not self.hashed:
                raise TypeError(f"This bandit can't read {label(paths[i])}. {FOR_IDS}")
            if spec.dtype == tf.string and not (is_category(spec) or isinstance(spec, IdSpec)):
                raise TypeError(
                    f"A bandit can't read free text. List the values of {spec!r} in a CategoricalSpec, or give "
                    "CatalogBandit an IdSpec."
                )

    def _as_read(self, spec: tf.TensorSpec) -> tf.TensorSpec:
        if self.hashed and isinstance(spec, CategoricalSpec):
            return IdSpec(dtype=spec.dtype, columns=spec.columns)
        return FeatureSpec(spec.shape, spec.dtype, spec.name, columns_in(spec)) if spec.dtype.is_floating else spec

    def _lacking_in_items(self, leaf: int) -> list[Indicator]:
        return lacking_in(leaf, self.arm_specs[leaf], self.item_values[leaf])

    def _with_leaves(self, leaves: Sequence[tf.TensorSpec]) -> Spec:
        """`built_spec`, with these in place of the features' leaves, and with the categories that have been gained."""
        if self.blind:
            return self.built_spec
        features = self.features.pack([self.vocabularies.get(i, leaf) for i, leaf in enumerate(leaves)])
        return self.built_spec | features if self.limit_keys else features


def arms_of(action_spec: Spec) -> Actions:
    """From a spec, a table of items, or a number of arms."""
    if isinstance(action_spec, numbers.Number):
        action_spec = DiscreteSpec((), tf.int64, 0, checks.count("The number of arms", action_spec) - 1)
    actions = Actions(as_action_spec(action_spec))
    actions.require("A bandit", "discrete")
    return actions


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


def _without_blanks(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(spec.shape, spec.dtype, spec.name) if isinstance(spec, FeatureSpec) else spec
