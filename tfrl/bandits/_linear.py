"""Rewards that are linear in the features."""

import numpy as np
import tensorflow as tf

from tfrl.bandits._basis import Fills, Products
from tfrl.bandits._config import LinearConfig
from tfrl.bandits._indicators import Indicators
from tfrl.bandits._model import Belief, Model, repeat
from tfrl.bandits._problem import Problem, Rows
from tfrl.bandits._ridge import Ridge, require_room
from tfrl.internal.aliases import Nest
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import gather
from tfrl.networks.preprocessor import as_floats, feature_count, is_category


class LinearModel(Model):
    """A ridge regression for each arm or, with arm features, one for all on the context, the arm and their products."""

    def __init__(self, problem: Problem, config: LinearConfig) -> None:
        super().__init__()
        self.problem, self._interactions = problem, config.interactions
        self._arm_leaf, self.indicators = problem.arm_leaf, problem.new_indicators()
        sides = list(map(_number_columns, self.indicators))
        self.widths, numbers, products = list(map(len, sides)), np.concatenate(sides), None
        if self._arm_leaf is None:
            remedy = "Describe the arms with arm_features, so that they share one model, or use fewer features."
            require_room(problem.arms, len(numbers), remedy)
            numbers = numbers if len(numbers) else np.zeros(1, bool)
        else:
            pairs = len(sides[0]) * len(sides[1]) * config.interactions
            require_room(1, len(numbers) + pairs, "Use fewer arm_features, interactions=False, or NeuralLinear.")
            products = Products(*self.widths) if pairs else None
            numbers = np.concatenate([numbers, np.zeros(pairs, bool)])  # Products take their factors' units.
        fills = Fills(self._blank_pairs, len(numbers)) if any(side.room for side in self.indicators) else None
        groups = problem.arms if problem.arms_key is None else 1
        self.ridge = Ridge(groups, numbers, config.regularization, products, fills)
        self.row_size = problem.arms * len(numbers)

    def belief(self, features: Nest) -> Belief:
        return self.ridge.belief(self._columns(features))

    def forget(self, factor: tf.Tensor) -> None:
        self.ridge.forget(factor)

    def add(self, rows: Rows, count: tf.Tensor) -> None:
        self.ridge.add(*self._pulled(rows), rows.reward, count)

    def expected(self, rows: Rows) -> tf.Tensor:
        return self.ridge.expected(*self._pulled(rows))

    def widen(self, narrower: "LinearModel") -> None:
        old = np.arange(narrower.widths[0])
        if self._arm_leaf is not None:
            (left, right), arm = self.widths, np.arange(narrower.widths[1])
            products = left + right + (old[:, None] * right + arm).ravel()
            old = np.concatenate([old, left + arm, products if self._interactions else products[:0]])
        self.take_over(narrower, [old, np.append(old, self.ridge.size)])
        self.ridge.note_widening(old)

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

    def _pulled(self, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's features `[B, D]`, and its regression."""
        groups = rows.action if self._arm_leaf is None else tf.zeros_like(rows.action)
        return self._columns(rows.observation, rows.action)[:, 0], groups

    def _columns(self, features: Nest, pulled: tf.Tensor | None = None) -> tf.Tensor:
        """float64 `[B, 1, D]`; or `[B, K, D]` where arms have features and none was `pulled` `[B]`."""
        leaves = self.problem.features.flatten(features, "features")
        rows = tf.shape(leaves[0])[0] if leaves[0].shape[0] is None else leaves[0].shape[0]
        context = self._side(leaves, rows, self.indicators[0], 0)[:, None]
        if self._arm_leaf is None:
            return context if context.shape[-1] else tf.zeros([rows, 1, 1], tf.float64)

        arms = leaves[self._arm_leaf]
        arms = arms if pulled is None else gather(arms, pulled[:, None], batch_dims=1)
        each = arms.shape[1]
        leaves[self._arm_leaf] = tf.reshape(arms, [rows * each, *arms.shape[2:]])
        arms = self._side(leaves, rows * each, self.indicators[1], self.widths[0])
        arms = tf.reshape(arms, [rows, each, self.widths[1]])
        parts = [tf.tile(context, [1, each, 1]), arms]
        if self._interactions:
            products = context[..., :, None] * arms[..., None, :]
            parts.append(tf.reshape(products, [rows, each, context.shape[-1] * arms.shape[-1]]))
        return tf.concat(parts, -1)

    def _side(self, leaves: list[tf.Tensor], rows: int | tf.Tensor, side: Indicators, start: int) -> tf.Tensor:
        """The context's or an arm's features `[rows, width]`. A blank is 0 if it has an indicator, else the mean."""
        parts = [
            tf.reshape(as_floats(leaves[i], x, tf.float64), [rows, feature_count(x)]) for i, x in side.specs.items()
        ]
        values = tf.concat([tf.zeros([rows, 0], tf.float64), *parts], 1)
        fills = self.ridge.overall.mean[start : start + side.width]
        if not side.room:
            return tf.where(tf.math.is_nan(values), fills, values)
        fills *= 1 - tf.reduce_sum(side.blanks(), 0)
        return tf.concat([tf.where(tf.math.is_nan(values), fills, values), side(leaves, tf.float64)], 1)

    def _blank_pairs(self) -> tf.Tensor:
        total, starts = sum(self.widths), [0, self.widths[0]]
        return tf.concat(
            [
                tf.pad(side.blanks(), [[side.width, 0], [start, total - start - side.width]])
                for side, start in zip(self.indicators, starts, strict=False)
            ],
            0,
        )


def _number_columns(side: Indicators) -> np.ndarray:
    """For each feature of the context or of an arm, whether it is a number and not an indicator."""
    parts = [np.full(feature_count(spec), not is_category(spec)) for spec in side.specs.values()]
    return np.concatenate([*parts, np.zeros(side.room, bool)])
