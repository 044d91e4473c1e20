"""Validating a bandit's contexts, actions and rewards, and turning them into the leaves that its model reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.bandits._indicators import Indicator, codes, lacking_in
from tfrl.bandits._limits import Limits
from tfrl.bandits._one_row import OneRow
from tfrl.bandits._problem import Problem
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.ledger import fingerprints
from tfrl.internal.ledger.hashes import mix
from tfrl.internal.runtime.compiled import pad
from tfrl.policies import Decision
from tfrl.specs import CategoricalSpec, IdSpec, ids
from tfrl.specs.nests import label
from tfrl.specs.types import LARGEST, categories, category_index, columns_in, is_list_spec, positions
from tfrl.specs.validation import ONE_OR_BATCH, Layout, Schema, unboxed_shape
from tfrl.tables.column import as_column
from tfrl.tables.fields import is_table
from tfrl.tables.matching import cells_for

_ROWS = Layout({"": "one", "B": "a batch", "BT": "B sequences of T steps"})
_PAGES = Layout({"BK": "B pages of K slots"})


class Inputs:
    """The checks of one problem. Eagerly they give NumPy arrays; in a graph, tensors whose values aren't checked."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._features, self.limits = problem, problem.features, Limits(problem)
        self.one_row = OneRow(problem)

    def features(self, contexts: Nest, caller: str, layout: Layout) -> tuple[list[Any], bool]:
        """The checked leaves `[B, ...]` of the features, and whether one context was given without a batch axis."""
        found = self._features.flatten(self._features_of(contexts), caller)
        leaves = self._features.check(found, caller, layout)
        _require_modest(self._features, leaves, caller)
        return self._padded(self._coded(leaves)), tf.executing_eagerly() and not self._features.outer_rank(found)

    def contexts(
        self, given: Nest, caller: str, layout: Layout, *, slots: int | np.ndarray = 1, all_on_offer: bool = False
    ) -> tuple[list[Any], bool]:
        """`features`, then any mask and any candidates, which must leave an arm for each of that many `slots`."""
        problem, (leaves, single) = self.problem, self.features(given, caller, layout)
        same_rows = layout._replace(sizes={"B": leaves[0].shape[0]})
        if problem.mask_key is not None:
            leaves.append(self._with_spare_rows(self.limits.mask(given, caller, same_rows)))
        if problem.candidates_key is not None and not all_on_offer:
            leaves.append(self.limits.candidates(given, caller, same_rows))
        if tf.executing_eagerly():
            self.limits.require_arms(leaves, slots, caller)
        return leaves, single

    def outcomes(self, contexts: Nest, actions: Array, rewards: Array, caller: str) -> list[Array]:
        """The checked leaves `[B, ...]` of `Rows`. A mask and candidates matter only to decisions, so none are needed.

        In a graph, an unknown action's index is outside 0 to K - 1.
        """
        problem = self.problem
        features = _blank(_shape(rewards)) if problem.blind else self._features_of(contexts)
        eager, given = tf.executing_eagerly(), [*self._features.flatten(features, caller), actions, rewards]
        flat = eager and np.ndim(actions) <= 1 and np.ndim(rewards) <= 1  # Quicker to check.
        leaves = problem.rows.check(given, caller, ONE_OR_BATCH if flat else _ROWS)
        if eager:
            leaves = leaves if flat else [leaf.reshape(leaves[-1].size, *leaf.shape[2:]) for leaf in leaves]
            problem.actions.check(leaves[-2], caller)
            _require_modest(problem.rows, leaves, caller)
            arms = positions(problem.actions.spec, leaves[-2])
        else:
            rows = tf.size(leaves[-1]) if leaves[-1].shape.num_elements() is None else leaves[-1].shape.num_elements()
            leaves = [tf.reshape(leaf, [rows, *_shape(leaf)[2:]]) for leaf in leaves]
            arms = self._indices_ops(leaves[-2])
        return [*self._padded(self._coded(leaves[:-2])), arms, leaves[-1]]

    def for_update(self, contexts: Nest, actions: Array, rewards: Array) -> tuple[list[Array], np.ndarray | None]:
        """`outcomes` for rows or pages, and the latter's positions. Any candidates must be in the catalogue.

        A table's columns mean what they do in a log, such as the arm "9.99" for 9.99, and 1 for "yes".
        """
        spec = self.problem.actions.spec
        if isinstance(actions, Decision):
            raise TypeError("update: the actions are a Decision. Give its .action.")
        actions, rewards = (x.tolist() if _holds_pages(x) else x for x in (actions, rewards))
        if isinstance(actions, pd.Series) or (spec.dtype == tf.string and not isinstance(actions, str)):
            actions = cells_for(actions, spec, "the action")
        if isinstance(rewards, pd.Series) and rewards.dtype.kind == "O" and len(rewards):
            rewards = as_column(rewards, "the reward").scalars()
        self.limits.require_known(contexts, "update")
        if self._are_pages(contexts, actions):
            return self._pages(contexts, actions, rewards, "update")
        return self.outcomes(contexts, actions, rewards, "update"), None

    def lacking(self, contexts: Nest, leaves: Sequence[np.ndarray], *, any_vocabulary: bool) -> list[Indicator]:
        """The features that rows call for, given as they came and as `outcomes` gave them.

        Without `any_vocabulary`, only one that was made from a table grows. A user's own list is taken to be whole.
        """
        problem, found = self.problem, list[Indicator]()
        for i, (spec, leaf) in enumerate(zip(self._features.specs, () if problem.hashed else leaves, strict=False)):
            if spec.dtype.is_floating:
                found += lacking_in(i, spec, leaf.reshape(-1, *leaf.shape[2:]) if i == problem.arm_leaf else leaf)
            elif i in problem.vocabularies and (any_vocabulary or columns_in(spec)):
                if spec.dtype == tf.string:
                    if not (new := leaf < 0).any():
                        continue
                    texts = np.asarray(self._features.flatten(self._features_of(contexts), "")[i], object).ravel()
                    leaf = texts.repeat(len(leaf) // len(texts))[new]
                found += lacking_in(i, problem.vocabularies[i], leaf)
        return [one for one in found if one.category is not None or one not in problem.gained]

    def no_outcomes(self) -> list[np.ndarray]:
        """What `outcomes` gives for no rows."""
        specs = [*Schema(self._features.coded_spec).specs, tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.float64)]
        leaves = [np.zeros([0, *spec.shape], spec.dtype.as_numpy_dtype) for spec in specs]
        lists = [i for i, spec in enumerate(self._features.specs) if is_list_spec(spec)]
        return self._padded([leaf.astype(object) if i in lists else leaf for i, leaf in enumerate(leaves)])

    def fingerprints(self, leaves: Sequence[np.ndarray]) -> np.ndarray:
        """Of `outcomes`. Of arm features only the pulled arm's count, so that adding arms changes none."""
        *contexts, arms, rewards = leaves
        problem, pulled = self.problem, []
        if problem.arm_leaf is not None:
            pulled = [contexts.pop(problem.arm_leaf)[np.arange(len(arms)), arms.clip(0, problem.arms - 1)]]
        return fingerprints((_digests(x) if x.dtype == object else x for x in contexts), [arms, *pulled], [rewards])

    def is_finite(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """In a graph, whether the numbers of `outcomes` are. No feature can be gained there, so a new blank isn't."""
        problem, checks = self.problem, [tf.math.is_finite(leaves[-1])]
        for i, leaf in enumerate(leaves[:-2]):
            if leaf.dtype.is_floating:
                known = np.full(leaf.shape[1 + (i == problem.arm_leaf) :], problem.hashed)
                known.flat[[one.entry for one in problem.gained if one.leaf == i]] = True
                checks.append(tf.math.is_finite(leaf) | (tf.math.is_nan(leaf) & known))
        return tf.reduce_all(list(map(tf.reduce_all, checks)))

    def is_sound(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """In a graph, whether the values of `outcomes` would have passed the checks made eagerly."""
        arms, arm_leaf = self.problem.arms, self.problem.arm_leaf
        features = [leaf[:, :arms] if i == arm_leaf else leaf for i, leaf in enumerate(leaves[:-2])]
        checks = [*self._features.inspect(features), leaves[-2] >= 0, leaves[-2] < arms]
        checks += [~(tf.abs(leaf) > LARGEST) for leaf in leaves if leaf.dtype == tf.float64]
        return tf.reduce_all([tf.reduce_all(check) for check in checks])

    def from_loop(self, observations: Nest) -> list[tf.Tensor]:
        """The leaves that `contexts` would give, for a batch that a loop has checked and put positions in."""
        problem, rows = self.problem, tf.nest.flatten(observations)[0].shape[0]
        features = _blank([rows]) if problem.blind else problem.features_of(observations)
        masks = [] if problem.mask_key is None else [self._with_spare_rows(observations[problem.mask_key])]
        return self._padded(self._coded(self._features.flatten(features, "train"), loop=True)) + masks

    def relevant(self, observations: Nest, rows: int) -> Nest:
        """The part of a batch of `rows` observations that is read."""
        if not self.problem.blind:
            return observations
        return self.limits.given(observations) or _blank([rows])

    def _are_pages(self, contexts: Nest, actions: Array) -> bool:
        """Whether the actions have several slots for each context."""
        if not (shape := unboxed_shape(actions)) or shape[-1] < 2:
            return False
        if self.problem.blind and not self.limits.given(contexts):
            return len(shape) == 2 and (isinstance(contexts, Mapping) or is_table(contexts) or np.ndim(contexts) < 3)
        rank = self._features.outer_rank(self._features.flatten(self._features_of(contexts), "update"))
        return len(shape) == rank + 1 <= 2

    def _pages(self, contexts: Nest, actions: Array, rewards: Array, caller: str) -> tuple[list[Array], np.ndarray]:
        """`outcomes`, with a row for each slot of one page or of a batch; and those slots' positions."""
        problem, spec = self.problem, self.problem.rows.spec
        given = {"action": actions, "reward": rewards}
        given = {name: [x] if len(unboxed_shape(actions)) == 1 else x for name, x in given.items()}
        schema = Schema({"action": spec.action, "reward": spec.reward})
        actions, rewards = checked = schema.conform(given, caller, _PAGES)
        problem.actions.check(actions, caller)
        _require_modest(schema, checked, caller)
        arms, (rows, slots) = positions(spec.action, actions), actions.shape
        ordered = np.sort(arms, 1)
        for row, slot in np.argwhere(ordered[:, 1:] == ordered[:, :-1])[:1]:
            name = categories(spec.action, ordered[row]).tolist()[slot]
            raise ValueError(f"{caller}: the page in row {row} has {name!r} twice, but a page's arms must all differ.")
        layout = ONE_OR_BATCH._replace(sizes={"B": rows})
        leaves = [_blank([rows])] if problem.blind else self.features(contexts, caller, layout)[0]
        return [*(x.repeat(slots, 0) for x in leaves), arms.ravel(), rewards.ravel()], np.tile(np.arange(slots), rows)

    def _indices_ops(self, actions: tf.Tensor) -> tf.Tensor:
        if self.problem.hashed:
            return self.limits.names.find_ops(actions[:, None])[:, 0]
        return category_index(self.problem.actions.spec, actions)

    def _padded(self, leaves: Sequence[Array]) -> list[Array]:
        """Leaves that start with the features', with any arm features padded to `room`."""
        return [self._with_spare_rows(leaf) if i == self.problem.arm_leaf else leaf for i, leaf in enumerate(leaves)]

    def _with_spare_rows(self, leaf: Array) -> Any:
        """From `[B, K, ...]` to `[B, room, ...]`, by repeating the last arm."""
        room, arms = self.problem.room, self.problem.arms
        if room == arms:
            return leaf
        if isinstance(leaf, np.ndarray):
            return pad(leaf, room, axis=1)
        return tf.concat([leaf, tf.repeat(leaf[:, -1:], room - arms, axis=1)], 1)

    def _coded(self, leaves: Sequence[Array], *, loop: bool = False) -> list[Array]:
        """The features' leaves, with codes for strings. A `loop` has put positions in `observation_spec` for them."""
        problem, coded = self.problem, list(leaves)
        for i, spec in enumerate(self._features.specs if problem.hashed else ()):
            if isinstance(spec, IdSpec):
                own = problem.own_specs[i]
                placed = loop and isinstance(own, CategoricalSpec) and own.dtype == tf.string
                coded[i] = tf.gather(ids.codes_of(own.array), leaves[i]) if placed else ids.coded(spec, leaves[i])
        for i, spec in problem.vocabularies.items():
            if spec.dtype != tf.string:
                continue
            if not loop and tf.executing_eagerly():
                coded[i] = codes(self._features.specs[i], leaves[i])
            else:
                coded[i] = category_index(spec, leaves[i])
                if spec is not self._features.specs[i]:
                    coded[i] = tf.gather(np.append(-1, codes(self._features.specs[i], spec.array)), coded[i] + 1)
        return coded

    def _features_of(self, contexts: Nest) -> Nest:
        problem = self.problem
        if not problem.blind:
            return problem.features_of(contexts)
        for key, given in self.limits.given(contexts).items():
            if tf.is_tensor(given):
                return _blank(_shape(given)[:-1][:1])
            return _blank(ids.as_lists(given).shape if key == problem.candidates_key else unboxed_shape(given)[:-1][:1])
        return _blank(_outer_shape(contexts))


def _holds_pages(column: object) -> bool:
    return isinstance(column, pd.Series) and len(column) > 0 and ids.is_sequence(column.iloc[0])


def _digests(lists: np.ndarray) -> np.ndarray:
    """A number for each list of codes."""
    sums = np.append(np.uint64(0), mix(np.concatenate([np.zeros(0, np.int64), *lists]).view(np.uint64)).cumsum())
    return np.diff(sums[np.cumsum([0, *map(len, lists)])])


def _require_modest(schema: Schema, leaves: Sequence[Array], caller: str) -> None:
    for path, leaf in zip(schema.paths, leaves, strict=True):
        if isinstance(leaf, np.ndarray) and leaf.dtype == np.float64 and (np.abs(leaf) > LARGEST).any():
            raise ValueError(f"{caller}: {label(path)} reaches {np.nanmax(np.abs(leaf)):g}, but must fit in a float32.")


def _shape(value: Any) -> list[Any]:
    if not tf.is_tensor(value):
        return list(np.shape(value))
    if isinstance(value, tf.RaggedTensor):
        return [value.nrows() if value.shape[0] is None else value.shape[0], None]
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
