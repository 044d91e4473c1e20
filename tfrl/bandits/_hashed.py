"""Rewards that follow the crosses of a context's and an item's features, with weights in one hashed table."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.bandits._catalog import size_of
from tfrl.bandits._fields import Features, Fields, starts
from tfrl.bandits._link import Link
from tfrl.bandits._model import Belief, Model, counted, repeat, state
from tfrl.bandits._priors import Priors
from tfrl.bandits._problem import Problem, Rows
from tfrl.bandits._weights import Table
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.state import State
from tfrl.losses.bandit import build_posterior_update
from tfrl.specs.types import is_list_spec

_INTERCEPT_VARIANCE = 30.0  # Its prior, in log-odds. For other rewards it has none.
_MOST_PRECISION = 2.0**14  # A float32 still takes in one more row at this.
_COPIES = 4  # Of each arm's features, while they are scored.
_SMALLEST_SCALE = 1e-6


class HashedModel(Model):
    """A Gaussian posterior for each weight, updated a row at a time (Graepel et al., 2010; Chapelle and Li, 2011).

    The table holds what the rows say of each weight, apart from its prior: a precision, and that times a mean. So a
    prior can change at any time, and all its weights follow. A belief's `mean` is a score, which `Link` makes a reward.
    """

    cells = 4
    reward_range = (-1e12, 1e12)  # Over the least unit, any more could overflow the table.

    def __init__(self, problem: Problem, size: int, numbers: Numbers) -> None:
        super().__init__(problem)
        self._schema, self._room = problem.features, problem.room
        self._contexts, self._items = (
            Fields(problem.context_specs, 1),
            Fields(problem.arm_specs, 2, problem.item_values),
        )
        self._table, self._priors = Table(size), Priors(self._contexts.end, self._items.end, size, numbers)
        self.link, self._intercept = Link(), state([0, 0])  # Its mean, and its precision.
        self._scale = state(1)  # The table holds its numbers over this, so that forgetting needn't touch them all.
        self._lists = [i for i, spec in problem.context_specs.items() if is_list_spec(spec)]
        self._context_size = 1 + sum(spec.shape.num_elements() for spec in problem.context_specs.values())
        widths = {i: spec.shape.num_elements() for i, spec in problem.arm_specs.items()} | self.catalog.widths
        self._item_size = 2 + sum(widths.values())

    def named_state(self) -> State:
        weights = {"table": self._table.view(), "scale": self._scale, "intercept": self._intercept}
        return weights | {"priors": self._priors, "link": self.link, "contexts": self._contexts, "items": self._items}

    def row_size(self, arms: int, leaves: Sequence[Array]) -> int:
        lists = [leaves[i] for i in self._lists]
        longest = sum((x.shape[1] or 0) if tf.is_tensor(x) else max(map(len, x), default=0) for x in lists)
        return int((_COPIES * arms + self._context_size + longest) * self._item_size)

    def belief(self, features: Nest, arms: tf.Tensor | None = None) -> Belief:
        """The width is that of the weights in which arms differ."""
        context, items = self._features(features, arms)
        keys, values = (tf.transpose(x, [0, 2, 1]) for x in items[:2])  # [B or 1, M, C], with the widest axis last.
        keys, priors = self._table.slots(keys), self._priors.precisions(context, items.fields)
        firsts = self._table.slots(starts(context.keys, items.fields))

        # All crosses at once would take twice as long, and memory for each. A loop also skips a list's padding.
        def add_feature(i: tf.Tensor, scores: tf.Tensor, spread: tf.Tensor) -> list[tf.Tensor]:
            first, prior, value = (
                tf.gather(x, i, axis=1)[..., None] for x in (firsts, priors, context.values[..., None])
            )
            means, variances = self._posterior(self._table.slots(first, keys), prior, tf.float32)
            return [i + 1, scores + value * means, spread + tf.square(value) * variances]

        used = tf.reduce_any(context.values != 0, 0)
        count = tf.reduce_max(tf.where(used, tf.range(size_of(used, 0)) + 1, 0))
        zeros = tf.zeros([size_of(firsts, 0), size_of(keys, 1), size_of(keys, 2)])
        _, scores, spread = tf.while_loop(lambda i, *_: i < count, add_feature, [0, zeros, zeros])
        scores, spread = (
            tf.cast(tf.reduce_sum(x, 1), tf.float64) for x in (values * scores, tf.square(values) * spread)
        )

        constant = tf.zeros([1], tf.int64)
        slots = self._table.slots(starts(context.keys, constant), constant)
        means, _ = self._posterior(slots, self._priors.precisions(context, constant), tf.float32)
        common = tf.reduce_sum(context.values[:, 1:] * means[:, 1:, 0], 1, keepdims=True)
        return Belief(
            scores + tf.cast(common, tf.float64) + self._intercept[0], tf.sqrt(self.link.dispersion() * spread)
        )

    def rewards(self, belief: Belief) -> tf.Tensor:
        return self.link.rewards(belief.mean)

    def expected(self, rows: Rows) -> tf.Tensor:
        return self.rewards(self.belief(rows.observation, rows.action[:, None]))[:, 0]

    def forget(self, factor: tf.Tensor) -> None:
        self._scale.assign(factor * self._scale)
        self._intercept.assign(self._intercept * tf.stack([1, factor]))
        self.link.forget(factor)
        self._priors.forget(factor)

        def rescale(_: tf.Tensor) -> None:
            self._table.multiply(self._scale)
            self._scale.assign(1)

        repeat(self._scale < _SMALLEST_SCALE, rescale)

    def add(self, rows: Rows, count: tf.Tensor, looks: tf.Tensor | None = None) -> None:
        leaves, real = self._schema.flatten(rows.observation, "add"), counted(count, rows.reward)
        self._contexts.update(dict(enumerate(leaves)), real)
        self._items.update({i: x[:, 0] for i, x in self.catalog.describe(leaves, rows.action[:, None]).items()}, real)
        context, item = self._features(rows.observation, rows.action[:, None])
        item = Features(item.keys[:, 0], item.values[:, 0], item.fields).after(tf.zeros((), tf.int64), 0)
        slots = self._table.slots(starts(context.keys, item.fields), item.keys[:, None])
        values = tf.cast(context.values[:, :, None] * item.values[:, None], tf.float64)
        targets = self.link.targets(rows.reward, tf.ones_like(rows.reward) if looks is None else looks, real)

        def learn(i: tf.Tensor) -> None:
            own = Features(tf.gather(context.keys, i)[None], context.values, context.fields)
            self._learn_row(tf.gather(slots, i), tf.gather(values, i), own, item.fields, tf.gather(targets, i))

        repeat(count, learn)

    def _learn_row(
        self, slots: tf.Tensor, values: tf.Tensor, context: Features, item_fields: tf.Tensor, target: tf.Tensor
    ) -> None:
        """For its crosses `[N, M]`. That of the two constants is the intercept, which needs a float64."""
        priors = tf.cast(self._priors.precisions(context, item_fields)[0], tf.float64)
        means, variances = self._posterior(slots, priors, tf.float64)
        intercept, sureness = tf.unstack(self._intercept.read_value())
        first = (context.fields == 0)[:, None] & (item_fields == 0)
        prior = tf.where(self.link.is_linear(target), np.float64(1e-30), 1 / _INTERCEPT_VARIANCE)
        means, variances = tf.where(first, intercept, means), tf.where(first, 1 / (sureness + prior), variances)

        error, curvature = self.link.error(tf.reduce_sum(values * means), target)
        flat = (tf.reshape(x, [1, -1]) for x in (means, variances, values))
        step, moved, gained = build_posterior_update(*flat, error[None], curvature[None])
        moved, gained = (tf.reshape(x, tf.shape(values)) for x in (moved, gained))
        self._intercept.assign(tf.stack([moved[0, 0], sureness + gained[0, 0]]))
        gained = tf.minimum(gained, _MOST_PRECISION + priors - 1 / variances)
        changes = tf.stack([gained, moved * gained + (moved - means) / variances], -1)
        self._table.add(slots, tf.where((~first & (values != 0))[..., None], changes / self._scale, 0))

        # A mean's slope by its log prior variance is the mean times the prior's share of its precision.
        slopes = step[0] / self.link.note(error * step[0] / curvature, target) * values * means * variances * priors
        self._priors.ascend(tf.where(first, np.float64(0), slopes), context, item_fields)

    def _features(self, features: Nest, arms: tf.Tensor | None) -> tuple[Features, Features]:
        """The context's `[B, N]`, after a constant; and the arms' `[B or 1, C, M]`, after their own ids."""
        leaves = self._schema.flatten(features, "features")
        context = self._contexts(dict(enumerate(leaves)), [size_of(leaves[0], 0)]).after(tf.ones((), tf.int64), 0)
        described = self.catalog.describe(leaves, arms)
        arms = tf.range(self._room, dtype=tf.int64)[None] if arms is None else arms
        rows = size_of(next(iter(described.values()), arms), 0)
        return context, self._items(described, [rows, size_of(arms, 1)]).after(arms, 1)

    def _posterior(self, slots: tf.Tensor, priors: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        """The weights' means and variances, given their priors' precisions."""
        scale = tf.cast(self._scale, dtype)
        precisions, weighted = (scale * tf.cast(x, dtype) for x in self._table.read(slots))
        variances = 1 / (tf.maximum(precisions, 0) + priors)
        return weighted * variances, variances
