"""Rewards that are linear in the features."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfrl.bandits._basis import Fills, Products
from tfrl.bandits._catalog import flat_pairs, size_of
from tfrl.bandits._config import LinearConfig
from tfrl.bandits._indicators import Indicators
from tfrl.bandits._model import Belief, Model, repeat
from tfrl.bandits._problem import Problem, Rows
from tfrl.bandits._ridge import Ridge, require_room
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.state import State
from tfrl.networks.preprocessor import as_floats, feature_count, is_category


class LinearModel(Model):
    """A ridge regression for each arm or, with arm features, one for all on the context, the arm and their products."""

    def __init__(self, problem: Problem, config: LinearConfig) -> None:
        super().__init__(problem)
        self._features, self._interactions, self._shared = (
            problem.features,
            config.interactions,
            bool(problem.arm_specs),
        )
        self.indicators = problem.new_indicators()
        sides = list(map(_number_columns, self.indicators))
        self.widths, numbers, products = list(map(len, sides)), np.concatenate(sides), None
        if not self._shared:
            remedy = "Describe the arms with arm_features, so that they share one model, or use CatalogBandit."
            require_room(problem.room, len(numbers), remedy)
            numbers = numbers if len(numbers) else np.zeros(1, bool)
        else:
            pairs = len(sides[0]) * len(sides[1]) * config.interactions
            require_room(1, len(numbers) + pairs, "Use fewer arm_features, interactions=False, or CatalogBandit.")
            products = Products(*self.widths) if pairs else None
            numbers = np.concatenate([numbers, np.zeros(pairs, bool)])  # Products take their factors' units.
        fills = Fills(self._blank_pairs, len(numbers)) if any(side.room for side in self.indicators) else None
        self.ridge = Ridge(1 if self._shared else problem.room, numbers, config.regularization, products, fills)

    def row_size(self, arms: int, leaves: Sequence[Array]) -> int:
        return int((arms if self._shared else self.ridge.counts.shape[0]) * self.ridge.size)

    def belief(self, features: Nest, arms: tf.Tensor | None = None) -> Belief:
        return self.ridge.belief(self._columns(features, arms)).of(None if self._shared else arms)

    def forget(self, factor: tf.Tensor) -> None:
        self.ridge.forget(factor)

    def add(self, rows: Rows, count: tf.Tensor, looks: tf.Tensor | None = None) -> None:
        self.ridge.add(*self._pulled(rows), rows.reward, count, looks)

    def expected(self, rows: Rows) -> tf.Tensor:
        return self.ridge.expected(*self._pulled(rows))

    def widen(self, narrower: "LinearModel") -> None:
        old = np.arange(narrower.widths[0])
        if self._shared:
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
        groups = tf.zeros_like(rows.action) if self._shared else rows.action
        return self._columns(rows.observation, rows.action[:, None])[:, 0], groups

    def _columns(self, features: Nest, arms: tf.Tensor | None) -> tf.Tensor:
        """float64 `[B, 1, D]`; or where arms have features, `[B, C, D]` for the `arms` `[B, C]`, or else for all."""
        leaves = self._features.flatten(features, "features")
        rows = size_of(leaves[0], 0)
        context = self._side(dict(enumerate(leaves)), rows, self.indicators[0], 0)[:, None]
        if not self._shared:
            return context if context.shape[-1] else tf.zeros([rows, 1, 1], tf.float64)

        described, each = flat_pairs(self.catalog.describe(leaves, arms), rows)
        items = self._side(described, rows * each, self.indicators[1], self.widths[0])
        items = tf.reshape(items, [rows, each, self.widths[1]])
        parts = [tf.tile(context, [1, each, 1]), items]
        if self._interactions:
            products = context[..., :, None] * items[..., None, :]
            parts.append(tf.reshape(products, [rows, each, self.widths[0] * self.widths[1]]))
        return tf.concat(parts, -1)

    def _side(self, leaves: Mapping[int, tf.Tensor], rows: int | tf.Tensor, side: Indicators, start: int) -> tf.Tensor:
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
