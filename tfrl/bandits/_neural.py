"""Rewards that are linear in a network's features."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.bandits._model import Belief, Model, counted, repeat, state
from tfrl.bandits._policy import chunk_rows
from tfrl.bandits._problem import Problem, Rows, with_rows
from tfrl.bandits._ridge import Ridge, require_room
from tfrl.base.state import names_by_id
from tfrl.buffers.ring import Ring
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.random import seeded_layers
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import gather
from tfrl.learners import Learner, Metrics, Objective
from tfrl.losses.bandit import build_reward_loss
from tfrl.networks import Network, Preprocessor
from tfrl.networks.weights import tracked
from tfrl.specs.validation import Schema

_GROWTH = 32  # A round waits until the rows held have grown by one part in this many.


class _StoredRow(NamedTuple):
    row: Rows
    log_forgetting: Array  # As it was when the row came.


class NeuralModel(Model):
    """A network trained on a buffer, under a ridge regression on its last hidden layer.

    With arm features, the network sees a context with one arm's features, and has one output.
    """

    def __init__(self, problem: Problem, config: Any) -> None:
        super().__init__()
        self._config, self._key, self._arms = config, problem.arms_key, problem.arms
        spec, groups = problem.features.spec, problem.arms
        if self._key is not None:
            spec, groups = {**spec, self._key: with_rows(spec[self._key], None)}, 1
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
        self._ring = Ring(self._stored, 1, config.buffer_size)
        self._clock = state(0)  # The logarithm of all forgetting so far.
        self._next_round = state(config.train_every, tf.int64)
        inputs = gained + sum(math.prod(leaf.shape) for leaf in tf.nest.flatten(self._frozen.output_spec))
        self.row_size = max(problem.arms * width, (problem.arms // groups) * max(inputs, *config.hidden_sizes, 1))

    def belief(self, features: Nest) -> Belief:
        if self._key is None:
            return self._ridge.belief(self._hidden(features)[:, None])
        arms = features[self._key]
        pairs = tf.nest.map_structure(lambda leaf: tf.repeat(leaf, self._arms, 0), {**features, self._key: ()})
        hidden = self._hidden({**pairs, self._key: tf.reshape(arms, [-1, *arms.shape[2:]])})
        return self._ridge.belief(tf.reshape(hidden, [-1, self._arms, hidden.shape[-1]]))

    def forget(self, factor: tf.Tensor) -> None:
        self._ridge.forget(factor)
        self._clock.assign_add(tf.math.log(factor))

    def add(self, rows: Rows, count: tf.Tensor) -> None:
        rows = self._pulled(rows)
        leaves = self._stored.flatten(_StoredRow(rows, tf.ones_like(rows.reward) * self._clock), "add")
        self._ring.write([leaf[None] for leaf in leaves], count)
        self._running.update(rows.observation, counted(count, rows.reward))
        self._ridge.add(self._hidden(rows.observation), rows.action, rows.reward, count)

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

        def normalize(_: tf.Tensor) -> None:
            for frozen, running in zip(self._frozen.variables, self._running.variables, strict=True):
                frozen.assign(running)

        repeat(steps > 0, normalize)
        report = self._learner.run_ops(steps, self._sample)
        repeat(steps > 0, lambda _: self._refit())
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
                f"The rows were taken in, but gradient step {self.gradient_steps() + 1} was skipped, because its loss "
                "or gradient was not finite. The weights are still finite. Try a lower learning_rate."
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
        if self._key is None:
            return rows
        pulled = gather(rows.observation[self._key], rows.action, batch_dims=1)
        return Rows({**rows.observation, self._key: pulled}, tf.zeros_like(rows.action), rows.reward)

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
        (start, end), size = self._ring.span(), min(chunk_rows(self.row_size), 256)

        def merge(i: tf.Tensor) -> None:
            ids = start + i * size + tf.range(size, dtype=tf.int64)
            rows, weights = self._read(tf.minimum(ids, end - 1))
            self._ridge.merge(self._hidden(rows.observation), rows.action, rows.reward, tf.where(ids < end, weights, 0))

        self._ridge.shrink(tf.zeros((), tf.float64))
        repeat((end - start + size - 1) // size, merge)
