"""Rewards that are linear in the features."""

import math

import numpy as np
import tensorflow as tf

from tfrl.bandits._config import LinearConfig
from tfrl.bandits._model import Belief, Model, repeat
from tfrl.bandits._problem import Problem, Rows, with_rows
from tfrl.bandits._products import Products
from tfrl.bandits._ridge import Ridge, require_room
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import gather
from tfrl.networks.preprocessor import as_floats, is_category
from tfrl.specs.types import category_counts


class LinearModel(Model):
    """A ridge regression for each arm or, with arm features, one for all on the context, the arm and their products."""

    def __init__(self, problem: Problem, config: LinearConfig) -> None:
        super().__init__()
        self.problem, self._interactions = problem, config.interactions
        schema, key, self._arm_leaf = problem.features, problem.arms_key, problem.arm_leaf
        context = [spec for i, spec in enumerate(schema.specs) if i != self._arm_leaf]
        numbers = np.concatenate([np.zeros(0, bool), *map(_number_columns, context)])
        products = None
        if self._arm_leaf is None:
            remedy = "Describe the arms with arm_features, so that they share one model, or use fewer features."
            require_room(problem.arms, len(numbers), remedy)
            numbers = numbers if len(numbers) else np.zeros(1, bool)
        else:
            self._arm_spec = with_rows(schema.specs[self._arm_leaf], None)
            arm = _number_columns(self._arm_spec)
            pairs = len(numbers) * len(arm) * config.interactions
            remedy = "Use fewer arm_features, interactions=False, or NeuralLinear."
            require_room(1, len(numbers) + len(arm) + pairs, remedy)
            products = Products(len(numbers), len(arm)) if pairs else None
            numbers = np.concatenate([numbers, arm, np.zeros(pairs, bool)])  # Products take their factors' units.
        self.ridge = Ridge(problem.arms if key is None else 1, numbers, config.regularization, products)
        self.row_size = problem.arms * len(numbers)

    def belief(self, features: Nest) -> Belief:
        return self.ridge.belief(self._columns(features))

    def forget(self, factor: tf.Tensor) -> None:
        self.ridge.forget(factor)

    def add(self, rows: Rows, count: tf.Tensor) -> None:
        groups = rows.action if self._arm_leaf is None else tf.zeros_like(rows.action)
        self.ridge.add(self._columns(rows.observation, rows.action)[:, 0], groups, rows.reward, count)

    def named_state(self) -> State:
        return {"ridge": self.ridge}

    def evidence(self) -> list[tf.Variable]:
        return self.ridge.evidence()

    def absorb(self, *evidence: tf.Tensor) -> None:
        self.ridge.absorb(*evidence)

    def due(self) -> tf.Tensor:
        return self.ridge.stale()

    def settle(self, due: tf.Tensor, steps: tf.Tensor | None = None) -> tf.Tensor:
        repeat(due, lambda _: self.ridge.solve())
        return self.blank_report()

    def _columns(self, features: Nest, pulled: tf.Tensor | None = None) -> tf.Tensor:
        """float64 `[B, 1, D]`; or `[B, K, D]` where arms have features and none was `pulled` `[B]`."""
        schema = self.problem.features
        leaves = schema.flatten(features, "features")
        rows = tf.shape(leaves[0])[0] if leaves[0].shape[0] is None else leaves[0].shape[0]
        pairs = [pair for i, pair in enumerate(zip(leaves, schema.specs, strict=True)) if i != self._arm_leaf]
        context = tf.concat([tf.zeros([rows, 1, 0], tf.float64), *(_floats(*pair, rows, 1) for pair in pairs)], -1)
        if self._arm_leaf is None:
            return context if context.shape[-1] else tf.zeros([rows, 1, 1], tf.float64)

        arms = leaves[self._arm_leaf]
        arms = arms if pulled is None else gather(arms, pulled[:, None], batch_dims=1)
        each = arms.shape[1]
        arms = _floats(tf.reshape(arms, [-1, *self._arm_spec.shape]), self._arm_spec, rows, each)
        parts = [tf.tile(context, [1, each, 1]), arms]
        if self._interactions:
            products = context[..., :, None] * arms[..., None, :]
            parts.append(tf.reshape(products, [rows, each, context.shape[-1] * arms.shape[-1]]))
        return tf.concat(parts, -1)


def _number_columns(spec: tf.TensorSpec) -> np.ndarray:
    """For each column of a leaf, whether it holds a number and not a category's indicator."""
    return np.zeros(category_counts(spec).sum(), bool) if is_category(spec) else np.ones(math.prod(spec.shape), bool)


def _floats(leaf: tf.Tensor, spec: tf.TensorSpec, rows: Array, each: int) -> tf.Tensor:
    return tf.reshape(as_floats(leaf, spec, tf.float64), [rows, each, len(_number_columns(spec))])
