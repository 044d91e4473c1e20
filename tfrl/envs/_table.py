"""A bandit problem made from a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfrl.envs._tf_env import TableTask
from tfrl.envs.environment import Environment
from tfrl.envs.in_graph import InGraph
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.memory import require_memory
from tfrl.internal.runtime.variables import moved, storable, unmirrored
from tfrl.internal.storage import checksum
from tfrl.specs import CategoricalSpec, DiscreteSpec
from tfrl.specs.nests import leaves_by_path, rows_of
from tfrl.specs.types import category_counts, category_index, is_list_spec, positions
from tfrl.specs.validation import BATCH, Schema
from tfrl.tables.column import as_column
from tfrl.tables.features import nest_of_columns, typed_observations


class TableBandit(Environment):
    """A bandit environment. Each round shows a random row's context, and pays that row's reward for the arm chosen.

    Rows are drawn with replacement, and each round is an episode. The table is in the graph, so
    `tfrl.train` compiles the whole simulation, and reports the regret.

    Args:
        contexts: Numbers `[N, d]`, a DataFrame, or a mapping from names to columns `[N, ...]`. They get the spec
            that `tfrl.logs.from_arrays` would give them, and may have blanks.
        rewards: `[N, K]`, or `[N, K, S]` for S equally likely outcomes.
        seed: Makes the rounds repeatable.
        num_envs: How many rounds are decided together, before their rewards are learnt from.
        arms: The K names or ids of the arms. Without them, arms are numbered from 0.
        action_mask: The key in `contexts` of the legal arms `[N, K]`. Regret is against the best legal arm,
            and the bandit must have the same `action_mask`.

    Attributes:
        uniform_regret: The expected regret in one round of choosing uniformly from the legal arms.
    """

    def __init__(
        self,
        contexts: Nest,
        rewards: ArrayLike,
        seed: int | None = None,
        *,
        num_envs: int = 1,
        arms: Sequence[str] | Sequence[int] | None = None,
        action_mask: str | None = None,
    ) -> None:
        seed = checks.optional(checks.integer)("seed", seed)
        self.task = _Table(contexts, rewards, arms, action_mask)
        self.uniform_regret, self.action_mask = self.task.uniform_regret, action_mask
        self.rows_with_blanks = self.task.rows_with_blanks
        super().__init__(InGraph(self.task, checks.count("num_envs", num_envs)), seed)

    @classmethod
    def from_labels(cls, contexts: Nest, labels: ArrayLike, seed: int | None = None, **options: Any) -> "TableBandit":
        """Makes a bandit task from classification data: `contexts` as for the constructor, and `labels` `[N]`.

        The arms are the distinct labels, sorted, and the right one pays 1. `options` go to the constructor.

        Example:
            >>> table = TableBandit.from_labels(features, labels, seed=0)
        """
        column = as_column(labels, "the label")
        codes, distinct = column.categories()
        spec, labels = CategoricalSpec(sorted(distinct.tolist())), distinct[codes]
        rows, arms = len(labels), len(spec.values)
        require_memory(f"A table of {rows:,} rows by {arms:,} labels", 24 * rows * arms, "Are the labels classes?")
        return cls(contexts, positions(spec, labels)[:, None] == np.arange(arms), seed, arms=spec.values, **options)

    def __repr__(self) -> str:
        return f"TableBandit(rows={self.task.rows}, {super().__repr__().partition('(')[2]}"


class _Table(TableTask):
    """The state is the index of the current row."""

    @unmirrored()
    def __init__(self, contexts: Nest, rewards: Array, arms: Any, mask_key: str | None) -> None:
        self.observation_spec, contexts = typed_observations(nest_of_columns(contexts, ("contexts",)), None)
        if isinstance(contexts, np.ndarray) and contexts.ndim < 2:
            raise ValueError(f"contexts must be [N, d], or a mapping of columns, but have shape {contexts.shape}.")
        self._schema = Schema(self.observation_spec, "contexts")
        if any(map(is_list_spec, self._schema.specs)):
            raise TypeError(
                "A TableBandit can't hold lists of ids, whose lengths vary. Call choose and update instead."
            )
        columns = self._schema.coded(self._schema.conform(contexts, "TableBandit", BATCH))
        self.rows = len(columns[0])
        self.rows_with_blanks = _rows_with_blanks(contexts)
        rewards = self._checked_rewards(rewards)
        self.action_spec = _arms_spec(arms, rewards.shape[1])

        legal = np.ones(rewards.shape[:2], bool) if mask_key is None else _mask(contexts, mask_key, rewards.shape[:2])
        expected = rewards.mean(axis=2, dtype=np.float64)
        gaps = expected.max(axis=1, keepdims=True, where=legal, initial=-np.inf) - expected
        self.uniform_regret = float(gaps.mean(axis=1, where=legal).mean())
        self._dtypes = [tf.as_dtype(column.dtype) for column in columns]
        # Variables, since a constant would be copied into each compiled program.
        self._gaps, self._rewards, *self._columns = (
            tf.Variable(tf.cast(table, storable(tf.as_dtype(table.dtype))), trainable=False)
            for table in (gaps, rewards, *columns)
        )
        self.checksum = checksum([rewards, *columns])

    def reset(self, num_envs: int, seed: tf.Tensor) -> tuple[Any, Any]:
        # One draw picks both the row and its outcome.
        draws = tf.random.stateless_uniform([num_envs], seed, 0, self.rows * self._rewards.shape[2], tf.int64)
        return draws, self._contexts(draws)

    def step(self, state: Nest, actions: tf.Tensor, seed: tf.Tensor) -> tuple[Any, Any, tf.Tensor, tf.Tensor]:
        rewards = self._look_up(self._rewards, state, actions, state // self.rows)
        return state, self._contexts(state), rewards, tf.ones(state.shape, tf.bool)

    def regret_ops(self, state: Nest, actions: tf.Tensor) -> tf.Tensor:
        return self._look_up(self._gaps, state, actions)

    def move_to(self, device: str) -> None:
        if self._gaps.device != device:
            self._gaps, self._rewards, *self._columns = map(moved, [self._gaps, self._rewards, *self._columns])

    def _look_up(self, table: tf.Variable, draws: tf.Tensor, actions: tf.Tensor, *outcomes: tf.Tensor) -> tf.Tensor:
        cells = tf.stack([draws % self.rows, category_index(self.action_spec, actions), *outcomes], 1)
        return tf.gather_nd(table.value(), cells)  # XLA lacks the op that would read the variable itself.

    def _contexts(self, draws: tf.Tensor) -> Nest:
        pairs = zip(self._columns, self._dtypes, strict=True)
        return self._schema.pack([tf.cast(tf.gather(column, draws % self.rows), dtype) for column, dtype in pairs])

    def _checked_rewards(self, rewards: Array) -> np.ndarray:
        shape = np.shape(rewards)
        if len(shape) not in (2, 3) or shape[0] != self.rows or 0 in shape:
            raise ValueError(
                f"TableBandit: with N = {self.rows} contexts, rewards must be [N, K] or [N, K, S], and not empty, but "
                f"have shape {shape}." + " For a column of classes, use TableBandit.from_labels." * (len(shape) == 1)
            )
        (checked,) = Schema(tf.TensorSpec(shape[1:]), "rewards").check([rewards], "TableBandit", BATCH)
        return checked.reshape(*shape[:2], -1)


def _rows_with_blanks(contexts: Nest) -> Nest:
    """A few rows that have a blank wherever any row has, or None."""
    blanks = [
        np.isnan(leaf).reshape(len(leaf), -1)
        for _, leaf in leaves_by_path(contexts)
        if leaf.dtype.kind == "f" and leaf.size
    ]
    rows = {int(row) for blank in blanks for row in blank.argmax(0)[blank.any(0)]}
    return rows_of(contexts, sorted(rows)) if rows else None


def _arms_spec(arms: Any, count: int) -> tf.TensorSpec:
    if arms is None:
        return DiscreteSpec((), tf.int64, 0, count - 1)
    spec = CategoricalSpec(arms)
    if category_counts(spec) != count:
        raise ValueError(f"TableBandit: there are {len(spec.values)} arms, but rewards for {count}.")
    if spec.dtype == tf.int64 and spec.values == tuple(range(spec.values[0], spec.values[0] + count)):
        return DiscreteSpec((), tf.int64, spec.values[0], spec.values[-1])
    return spec


def _mask(contexts: Nest, key: str, shape: tuple[int, ...]) -> np.ndarray:
    if not (isinstance(contexts, Mapping) and np.shape(contexts.get(key, ())) == shape):
        raise ValueError(f"TableBandit: action_mask is {key!r}, so contexts must have that key, with shape {shape}.")
    if np.isnan(contexts[key]).any():
        raise ValueError(f"TableBandit: {key!r} has a blank, but must say of each arm if it is legal.")
    legal = np.asarray(contexts[key], bool)
    if not (some := legal.any(axis=1)).all():
        raise ValueError(f"TableBandit: {key!r} allows no arm in row {some.argmin()}.")
    return legal
