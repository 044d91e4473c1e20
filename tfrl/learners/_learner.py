"""The gradient step, written once for every agent."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.internal import checks
from tfrl.internal.aliases import Array, Variable
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.keras_settings import float32_by_default
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter
from tfrl.internal.runtime.workers import current_workers
from tfrl.learners._minimizer import REPORT_SIZE, Minimizer, on_multiples
from tfrl.learners._objective import Metrics, Objective, check_objectives
from tfrl.learners._parallel import propose_together
from tfrl.learners._targets import Targets
from tfrl.learners.optimizers import check_rate, own_rate
from tfrl.networks.moments import steady_moments
from tfrl.networks.weights import Trainability, layers_in, raw
from tfrl.specs.nests import distinct

# Called after each step with its batch, the priorities of the rows, and whether the step was applied.
Feedback = Callable[[Any, tf.Tensor, tf.Tensor], None]


class Learner(tf.Module):
    """Minimises objectives and moves target networks, timed by one counter.

    In a gradient step every objective that is due is differentiated at the same weights, on the same
    batch. If all losses and gradients are finite they are applied, `step` goes up by one, and the
    targets move if it is now a multiple of `target_update_interval`. If not, nothing changes.

    Built in a `tf.distribute` scope, it splits each batch between its worker's devices, and averages over all workers.

    Args:
        objectives: What to minimise. Each gets an optimiser of its own, and may choose its kind and its rate.
        targets: Pairs of a network and its target network, which starts as a copy.
        optimizer: A Keras optimiser's name, or an optimiser to clone.
        learning_rate: A number, or a Keras schedule, which is given `step`.
        adam_beta_1: For an optimiser that is given as "adam".
        max_grad_norm: Each objective's gradient is scaled down to this global norm.
        tau: How far a target's trainable weights move towards the network's. Its other weights, such
            as moving statistics, are copied.
        target_update_interval: In gradient steps.
        seed: Makes the seeds given to batches and objectives repeatable.
        jit_compile: Under a strategy, whether XLA compiles each device's gradients.

    Attributes:
        step: How many gradient steps have been taken.
    """

    @float32_by_default()
    def __init__(
        self,
        objectives: Sequence[Objective],
        *,
        targets: Sequence[tuple[keras.Layer, keras.Layer]] = (),
        optimizer: str | keras.Optimizer = "adam",
        learning_rate: float | LearningRateSchedule = 3e-4,
        adam_beta_1: float = 0.9,
        max_grad_norm: float | None = None,
        tau: float = 1.0,
        target_update_interval: int = 1,
        seed: int | None = None,
        jit_compile: bool = True,
    ) -> None:
        super().__init__()
        self.workers, self._jit_compile = current_workers(), checks.flag("jit_compile", jit_compile)
        self.step = counter()
        self._stream = Stream(seed, "learner")
        self._interval = checks.count("target_update_interval", target_update_interval)
        learning_rate = check_rate("learning_rate", learning_rate)
        max_grad_norm = checks.optional(checks.positive)("max_grad_norm", max_grad_norm)
        check_objectives(objectives)
        rates = [_rate_of(objective, learning_rate) for objective in objectives]
        self._numbers = numbers = Numbers(
            tf.float32,
            tau=checks.fraction("tau", tau),
            max_grad_norm=max_grad_norm,
            **{f"rate_{i}": rate for i, rate in enumerate(rates)},
        )

        def rate(i: int) -> tf.Tensor:
            return given(self.step) if callable(given := rates[i]) else getattr(numbers, f"rate_{i}")

        limit = None if max_grad_norm is None else lambda: numbers.max_grad_norm
        self.objective_names = distinct(objective.name for objective in objectives)
        self.minimizers = [
            Minimizer(objective, objective.optimizer or optimizer, functools.partial(rate, i), limit, adam_beta_1)
            for i, objective in enumerate(objectives)
        ]
        # From the `id` of each weight to its name in a save. An agent puts its own names in place of these.
        self.name_weights: Callable[[], Mapping[int, str]] = lambda: {
            id(raw(weight)): str(i) for i, weight in enumerate(self.trainable_variables)
        }
        self._targets = Targets(targets, self.trainable_variables)

        layers = [layer for minimizer in self.minimizers for layer in minimizer.layers]
        self._trainability = Trainability(layers)
        self._untrained = [raw(variable) for layer in layers for variable in layer.non_trainable_variables]
        frozen = {id(raw(weight)) for part in layers_in(*layers) if not part.trainable for weight in part.weights}
        # What a forward pass changes: moving statistics, and the state of dropout.
        self._statistics = list({id(v): v for v in self._untrained if id(v) not in frozen}.values())
        # Held as TensorFlow's own variables, which `tf.Module.variables` and a `tf.train.Checkpoint` find.
        slots = [variable for minimizer in self.minimizers for variable in minimizer.optimizer.state]
        self._checkpointed = list(map(raw, [*self.trainable_variables, *self.target_variables, *slots]))

    @property
    def trainable_variables(self) -> list[Variable]:
        """What the objectives train, in their order."""
        return list({id(v): v for minimizer in self.minimizers for v in minimizer.variables}.values())

    @property
    def target_variables(self) -> list[Variable]:
        """The weights that the target networks don't share with their networks, in their order."""
        return self._targets.weights

    def sync_targets(self) -> None:
        """Makes each target network a copy of its network."""
        self._targets.copy()

    def require_same_trainable(self, caller: str) -> None:
        """Internal: refuses, and undoes, a change to any layer's `trainable`."""
        self._trainability.require_same(caller)

    def named_state(self) -> State:
        """Internal: what a save holds. Each slot of an optimiser is named after its weight."""
        weight_names = self.name_weights()
        optimizers = {
            name: minimizer.optimizer.slots([weight_names[id(raw(weight))] for weight in minimizer.variables])
            for name, minimizer in zip(self.objective_names, self.minimizers, strict=True)
        }
        weights = {"weights": [*self.trainable_variables, *self.target_variables], "statistics": self._untrained}
        return {"step": self.step, "random": self._stream, "optimizers": optimizers} | weights  # Unless named before.

    def run_ops(
        self,
        count: tf.Tensor,
        next_batch: Callable[[tf.Tensor, tf.Tensor], Any],
        feedback: Feedback | None = None,
        *,
        compile_steps: bool = False,
    ) -> tf.Tensor:
        """Graph ops for `count` steps, the i-th on `next_batch(i, seed)`. They stop at one that isn't finite.

        Returns a report for `read_report`, which is all NaN if they stopped. With `compile_steps`, XLA compiles each
        step apart from its `next_batch`, in a graph that it can't compile whole.
        """

        def advance(taken: tf.Tensor, finite: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, ...]:
            finite, report, _ = self._update(functools.partial(next_batch, taken), feedback, compile_steps)
            return taken + 1, finite, totals + report

        # `count` is a tensor and this a while loop, so one compiled program serves every count.
        start = (tf.zeros_like(count), tf.constant(True), self.blank_report())
        _, finite, totals = tf.while_loop(
            lambda taken, finite, _: finite & (taken < count), advance, start, parallel_iterations=1
        )
        return tf.where(finite, totals / tf.maximum(totals[:, :1], 1), math.nan)

    def once_ops(self, wanted: tf.Tensor, batch: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Graph ops for one step on a batch, if it is `wanted`.

        Returns a report as `run_ops` does, and each row's absolute error, if any objective gives those.
        """
        has_errors = False

        def step() -> tuple[tf.Tensor, tf.Tensor]:
            nonlocal has_errors
            finite, report, errors = self._update(lambda _: batch, None)
            has_errors = errors is not None
            return tf.where(finite, report, math.nan), errors if has_errors else tf.zeros_like(batch.weight)

        report, errors = tf.cond(wanted, step, lambda: (self.blank_report(), tf.zeros_like(batch.weight)))
        return report, errors if has_errors else None

    def blank_report(self) -> tf.Tensor:
        """Internal: the report of no steps."""
        return tf.zeros([len(self.minimizers), REPORT_SIZE])

    def read_report(self, report: Array) -> Metrics:
        """Internal: the means over a report's steps. Eagerly they are floats, without idle objectives."""
        eager = tf.executing_eagerly()
        rows = np.asarray(report).tolist() if eager else tf.unstack(report)
        report_all = not eager or not any(row[0] for row in rows)  # A run of no steps gives zeros.
        metrics = Metrics(loss=0.0)
        for names, row in zip(self._metric_names(), rows, strict=True):
            if report_all or row[0]:
                metrics["loss"] += row[1]
                metrics.update({name: row[1 + i] for i, name in enumerate(names)})
        return metrics

    def _metric_names(self) -> list[list[str]]:
        """For each objective, its loss's and its metrics'. A name that two would have gets the objective's in front."""
        own = [[f"{name}_loss", *m.metric_names] for name, m in zip(self.objective_names, self.minimizers, strict=True)]
        taken = list(itertools.chain(*own))
        return [
            [loss, *(f"{objective}_{name}" if taken.count(name) > 1 else name for name in names)]
            for objective, (loss, *names) in zip(self.objective_names, own, strict=True)
        ]

    def _update(
        self, next_batch: Callable[[tf.Tensor], Any], feedback: Feedback | None, compiled: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        batch_seed, *seeds = self._stream.next(1 + len(self.minimizers))
        batch = next_batch(batch_seed)
        step = tf.function(functools.partial(self._step), jit_compile=True, autograph=False) if compiled else self._step
        finite, report, errors = step(batch, seeds)
        if feedback is not None:  # Outside the step's branches, which would copy the variables that it changes.
            if errors is None:
                raise ValueError(
                    "prioritized=True needs an objective that runs at every step and returns (loss, metrics, errors), "
                    "with an error for each row."
                )
            feedback(batch, errors, finite)
        return finite, report, errors

    def _step(self, batch: Any, seeds: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        step = self.step + 1
        statistics = [variable.read_value() for variable in self._statistics]
        if self.workers.strategy is None:
            with steady_moments():
                proposals = [m.propose(batch, seed, step) for m, seed in zip(self.minimizers, seeds, strict=True)]
        else:
            parts = (self.workers, self.minimizers, self._statistics)
            proposals = propose_together(*parts, batch, seeds, step, jit_compile=self._jit_compile)
        gradients, checks = zip(*(m.clip(p) for m, p in zip(self.minimizers, proposals, strict=True)), strict=True)

        def commit() -> None:
            for minimizer, clipped in zip(self.minimizers, gradients, strict=True):
                minimizer.apply(clipped, step)
            self.step.assign(step)
            on_multiples(step, self._interval, lambda: self._targets.move_ops(self._numbers.tau))

        def undo() -> None:
            for variable, value in zip(self._statistics, statistics, strict=True):
                variable.assign(value)

        finite = tf.reduce_all(checks)
        tf.cond(finite, commit, undo)
        found = [proposal.priorities for proposal in proposals if proposal.priorities is not None]
        return finite, tf.stack([proposal.report for proposal in proposals]), tf.add_n(found) if found else None


def _rate_of(objective: Objective, usual: float | LearningRateSchedule) -> float | LearningRateSchedule:
    if objective.learning_rate is not None:
        return check_rate("learning_rate", objective.learning_rate)
    return own_rate(objective.optimizer) if isinstance(objective.optimizer, keras.Optimizer) else usual
