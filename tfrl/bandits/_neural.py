"""Rewards that are linear in a network's features."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.bandits._catalog import flat_pairs, size_of
from tfrl.bandits._model import Belief, Model, chunk_rows, counted, repeat, state
from tfrl.bandits._problem import Problem, Rows
from tfrl.bandits._ridge import Ridge, require_room
from tfrl.base.state import names_by_id
from tfrl.buffers.ring import Ring
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.random import seeded_layers
from tfrl.internal.runtime.state import State
from tfrl.learners import Learner, Metrics, Objective
from tfrl.losses.bandit import build_reward_loss
from tfrl.networks import Network, Preprocessor
from tfrl.networks.weights import tracked
from tfrl.specs.validation import Schema

_GROWTH = 32  # A round waits until the rows held have grown by one part in this many.


class _StoredRow(NamedTuple):
    row: Rows
    log_forgetting: Array  # As it was when the row came, less the logarithm of how much the row was looked at.


class NeuralModel(Model):
    """A network trained on a buffer, under a ridge regression on its last hidden layer.

    With arm features, the network sees a context with one arm's features, and has one output.
    """

    def __init__(self, problem: Problem, config: Any) -> None:
        super().__init__(problem)
        self._config, self._features, self._shared = config, problem.features, bool(problem.arm_specs)
        spec, groups = problem.features.spec, 1 if self._shared else problem.room
        if (leaf := problem.arm_leaf) is not None:
            spec = {**spec, problem.arms_key: problem.arm_specs[leaf]}
        if problem.item_names:
            specs = [problem.arm_specs[i] for i in problem.item_values]
            spec = {"context": spec, "item": dict(zip(problem.item_names, specs, strict=True))}
        remedy = "Describe the arms with arm_features, so that they share one model, or narrow the last hidden layer."
        require_room(groups, config.hidden_sizes[-1] if config.hidden_sizes else 0, remedy)
        # The network's normaliser moves only in rounds, or the last layer's evidence would go out of date.
        self._running, self._frozen = (Preprocessor(spec, normalize=True, flags=False) for _ in range(2))
        # They join the dense layers, so that the encoder's input keeps its shape.
        self._schema, self.indicators = Schema(spec), problem.new_indicators()
        gained = sum(side.room for side in self.indicators)
        with seeded_layers(config.seed):
            network = Network(
                self._frozen,
                groups,
                action_size=gained,
                hidden_sizes=config.hidden_sizes,
                activation=config.activation,
                encoder=config.encoder,
            )
        network.ignore_last_inputs(gained)
        self._network, self._checkpointed = network, tracked(network)
        width = network.head.kernel.shape[0]
        require_room(groups, width, remedy)
        self._ridge = Ridge(groups, tf.zeros([width], tf.bool).numpy(), config.regularization)
        self._learner = Learner(
            [Objective("network", self._loss, [network])],
            optimizer=config.optimizer,
            learning_rate=config.learning_rate,
            max_grad_norm=config.max_grad_norm,
            seed=config.seed,
        )
        self._learner.name_weights = lambda: names_by_id(self._named_weights(), self)
        index, number = tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.float64)
        self._stored = Schema(_StoredRow(Rows(Schema(spec).coded_spec, index, number), number))
        self._ring = Ring(dict(zip(self._stored.names, self._stored.specs, strict=True)), 1, config.buffer_size)
        self._clock = state(0)  # The logarithm of all forgetting so far.
        self._next_round = state(config.train_every, tf.int64)
        inputs = gained + sum(math.prod(leaf.shape) for leaf in tf.nest.flatten(self._frozen.output_spec))
        self._widest = max(inputs, *config.hidden_sizes, 1)

    def row_size(self, arms: int, leaves: Sequence[Array]) -> int:
        return int(
            arms * self._widest if self._shared else max(self._ridge.counts.shape[0] * self._ridge.size, self._widest)
        )

    def belief(self, features: Nest, arms: tf.Tensor | None = None) -> Belief:
        if not self._shared:
            return self._ridge.belief(self._hidden(features)[:, None]).of(arms)
        pairs, each = self._pairs(features, arms)
        return self._ridge.belief(tf.reshape(self._hidden(pairs), [-1, each, self._ridge.size]))

    def forget(self, factor: tf.Tensor) -> None:
        self._ridge.forget(factor)
        self._clock.assign_add(tf.math.log(factor))

    def add(self, rows: Rows, count: tf.Tensor, looks: tf.Tensor | None = None) -> None:
        rows, shares = self._pulled(rows), tf.ones_like(rows.reward) if looks is None else looks
        stored = _StoredRow(rows._replace(reward=rows.reward / shares), self._clock - tf.math.log(shares))
        self._ring.write([leaf[None] for leaf in self._stored.flatten(stored, "add")], count)
        self._running.update(rows.observation, counted(count, rows.reward))
        self._ridge.add(self._hidden(rows.observation), rows.action, rows.reward, count, looks)

    def expected(self, rows: Rows) -> tf.Tensor:
        rows = self._pulled(rows)
        return self._ridge.expected(self._hidden(rows.observation), rows.action)

    def widen(self, narrower: "NeuralModel") -> None:
        rooms, before = ([side.room for side in model.indicators] for model in (self, narrower))
        fixed = next(iter(self._network.hidden), self._network.head).kernel.shape[0] - sum(rooms)
        old = np.append(np.arange(fixed + before[0]), fixed + rooms[0] + np.arange(sum(before[1:])))
        self.take_over(narrower, [old, np.append(old, self._ridge.size)])
        if not self._network.hidden:
            self._ridge.note_widening(old)

    def due(self) -> tf.Tensor:
        return self._ridge.stale() | (self._ring.span()[1] >= self._next_round.value())

    def settle(self, due: tf.Tensor, steps: tf.Tensor | None = None) -> tf.Tensor:
        earned = self._take_rounds(due) * self._config.gradient_steps
        steps = earned if steps is None else steps
        _, report = tf.while_loop(  # As in `repeat`, a loop stands for a condition.
            lambda wanted, _: wanted,
            lambda *_: [tf.constant(False), self._train(steps)],
            [steps > 0, self.blank_report()],
            parallel_iterations=1,
        )
        repeat(due, lambda _: self._ridge.solve())
        return report

    def blank_report(self) -> tf.Tensor:
        return self._learner.blank_report()

    def metrics(self, report: Array) -> Metrics:
        metrics = self._learner.read_report(report)
        if not tf.executing_eagerly():
            return metrics
        if math.isnan(metrics["loss"]):
            raise FloatingPointError(
                f"The rows were taken in, but the loss or gradient of step {self.gradient_steps() + 1} was not finite, "
                "so the network keeps the weights that it had before this round. Try a lower learning_rate."
            )
        return metrics if report[0][0] else Metrics()

    def gradient_steps(self) -> int:
        return int(self._learner.step)

    def named_state(self) -> State:
        return self._named_weights() | {
            "running_normalizer": self._running,
            "learner": self._learner,
            "ridge": self._ridge,
            "ring": self._ring,
            "log_forgetting": self._clock,
            "next_round": self._next_round,
        }

    def _named_weights(self) -> State:
        return {"normalizer": self._frozen, "network": self._network}

    def _pulled(self, rows: Rows) -> Rows:
        if not self._shared:
            return rows
        return Rows(self._pairs(rows.observation, rows.action[:, None])[0], tf.zeros_like(rows.action), rows.reward)

    def _pairs(self, features: Nest, arms: tf.Tensor | None) -> tuple[Nest, int | tf.Tensor]:
        """The network's input `[B * C, ...]`, for each context with each of its C arms; and C."""
        leaves = self._features.flatten(features, "features")
        described, each = flat_pairs(self.catalog.describe(leaves, arms), size_of(leaves[0], 0))
        pairs = {i: tf.repeat(leaf, each, 0) for i, leaf in enumerate(leaves) if i not in described} | described
        return self._schema.pack([pairs[i] for i in sorted(pairs)]), each

    def _gained(self, features: Nest) -> tf.Tensor | None:
        leaves = self._schema.flatten(features, "features")
        parts = [side(leaves, tf.float32) for side in self.indicators if side.room]
        return tf.concat(parts, 1) if parts else None

    def _hidden(self, features: Nest) -> tf.Tensor:
        return tf.cast(self._network.features(features, self._gained(features)), tf.float64)

    def _loss(self, batch: tuple[Rows, tf.Tensor], _: tf.Tensor) -> tf.Tensor:
        rows, weights = batch
        predictions = self._network(rows.observation, self._gained(rows.observation), training=True)
        return build_reward_loss(predictions, rows.action, rows.reward, weights)

    def _take_rounds(self, due: tf.Tensor) -> tf.Tensor:
        """How many rounds the new rows have earned, however they were batched."""
        _, end = self._ring.span()

        def advance(rounds: tf.Tensor, mark: tf.Tensor) -> list[tf.Tensor]:
            wait = tf.minimum(mark, self._config.buffer_size) // _GROWTH
            return [rounds + 1, mark + tf.maximum(wait, self._config.train_every)]

        first = [tf.zeros_like(end), self._next_round.read_value()]
        rounds, mark = tf.while_loop(lambda _, mark: due & (mark <= end), advance, first)
        self._next_round.assign(mark)
        return rounds

    def _train(self, steps: tf.Tensor) -> tf.Tensor:
        """One round. If a step fails, the weights that led to it are unfit to decide with, so the earlier ones stay."""
        for frozen, running in zip(self._frozen.variables, self._running.variables, strict=True):
            frozen.assign(running)
        weights = self._learner.trainable_variables
        before = [tf.identity(weight) for weight in weights]
        report = self._learner.run_ops(steps, self._sample)
        for weight, value in zip(weights, before, strict=True):
            weight.assign(tf.where(tf.math.is_nan(report[0, 0]), value, weight))
        self._refit()
        return report

    def _read(self, ids: tf.Tensor) -> tuple[Rows, tf.Tensor]:
        """Rows of the buffer, and how much of each is not yet forgotten."""
        rows, clock = self._stored.pack(self._ring.read(ids))
        return rows, tf.exp(self._clock - clock)

    def _sample(self, _: tf.Tensor, seed: tf.Tensor) -> tuple[Rows, tf.Tensor]:
        start, end = self._ring.span()
        if self._config.forgetting < 1:  # Older rows than these weigh next to nothing.
            start = tf.maximum(start, end - tf.cast(4 * tf.reduce_sum(self._ridge.counts), tf.int64) - 1)
        rows, weights = self._read(tf.random.stateless_uniform([self._config.batch_size], seed, start, end, tf.int64))
        scores = (rows.reward - self._ridge.overall.mean[-1]) * tf.math.rsqrt(self._ridge.spread())
        return rows._replace(reward=scores), tf.math.divide_no_nan(weights, tf.reduce_mean(weights))

    def _refit(self) -> None:
        """Replaces the last layer's evidence with the buffer's, as the network now sees it."""
        (start, end), size = self._ring.span(), min(chunk_rows(self.row_size(1, ())), 256)

        def merge(i: tf.Tensor) -> None:
            ids = start + i * size + tf.range(size, dtype=tf.int64)
            rows, weights = self._read(tf.minimum(ids, end - 1))
            self._ridge.merge(self._hidden(rows.observation), rows.action, rows.reward, tf.where(ids < end, weights, 0))

        self._ridge.shrink(tf.zeros((), tf.float64))
        repeat((end - start + size - 1) // size, merge)
