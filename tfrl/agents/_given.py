"""`Agent.train`: learning from a batch that the user gives, with its weights and its errors."""

import math

import numpy as np
import tensorflow as tf

from tfrl.agents.experience import Checked, time_major
from tfrl.agents.trainer import Trainer
from tfrl.data import StepType, Trajectory, Transition
from tfrl.internal.aliases import Array
from tfrl.internal.runtime.compiled import Compiled
from tfrl.learners import Metrics
from tfrl.specs.validation import Layout, Schema

NOT_FINITE, _INVALID = 1, 2  # Why an update was skipped.
_WEIGHTS = Schema(tf.TensorSpec((), tf.float32), "weights")


class GivenBatches:
    """It can't raise inside a caller's graph, so it leaves the code of any fault in the variable `fault`."""

    def __init__(self, trainer: Trainer, fault: tf.Variable) -> None:
        self._trainer, self._experience, self._fault = trainer, trainer.experience, fault
        self._learn = Compiled(
            self._learn_ops, jit_compile=trainer.jit_compile, variant=lambda: self._experience.clips_rewards
        )

    def check(self, batch: Transition | Trajectory, weights: Array | None, agent: str) -> tuple[Checked, Array, bool]:
        """The arguments of `learn`."""
        experience, trajectory = self._experience, hasattr(batch, "step_type")
        if experience.on_policy and not trajectory:
            raise TypeError(
                f"train: {agent} needs steps in order, as a tfrl.Trajectory [B, T], but got "
                f"{type(batch).__name__}. Give transitions to observe, and then call learn."
            )
        given = (experience.check_trajectories if trajectory else experience.check_transitions)(batch, "train")
        if given.leaves[0].shape[0] == 0:
            raise ValueError("train: the batch is empty.")
        return given, _checked_weights(1.0 if weights is None else weights, given.leaves[0], trajectory), trajectory

    def learn(self, given: Checked, weights: Array, trajectory: bool) -> tuple[Metrics, Array | None]:
        """Returns the metrics and, if the objectives give any, each row's error."""
        report, *errors = self._learn(weights, *given.leaves, extras=given.extras, trajectory=trajectory)
        errors = [found.numpy() for found in errors] if tf.executing_eagerly() else errors
        return self._trainer.learner.read_report(report), next(iter(errors), None)

    def _learn_ops(
        self, weights: tf.Tensor, *leaves: tf.Tensor, extras: tuple[str, ...], trajectory: bool
    ) -> list[tf.Tensor]:
        trainer, given = self._trainer, Checked(list(leaves), extras)
        valid = self._experience.is_valid(leaves, trajectory=trajectory) & ~tf.reduce_any(weights < 0)
        floats = [x for x in (weights, *leaves) if x.dtype.is_floating]
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in floats])
        if trajectory:
            weights = time_major(tf.broadcast_to(weights, tf.shape(leaves[0])[:2])[:, :-1])
        report, errors = trainer.train_ops(given, weights, valid & finite, trajectory=trajectory)
        trainer.advance_clock_ops()
        finite &= ~tf.reduce_all(tf.math.is_nan(report))
        fault = tf.cast(tf.where(finite, tf.where(valid, 0, _INVALID), NOT_FINITE), tf.int64)
        self._fault.assign(tf.where(fault > 0, fault, self._fault))
        if errors is not None and trajectory:
            errors = _sequence_means(errors, self._experience.trajectories.pack(leaves))
        results = [report] if errors is None else [report, trainer.reward_unit() * errors]
        return [tf.where(fault > 0, math.nan, result) for result in results]


def fault_error(code: int, gradient_steps: int) -> Exception:
    if code == NOT_FINITE:
        return FloatingPointError(
            f"An update was skipped, at gradient step {gradient_steps + 1} or before, because its batch, "
            "loss or gradient was not finite. The weights are still finite. Check the scale of rewards and "
            "observations, or try a lower learning_rate or a max_grad_norm."
        )
    return ValueError(
        "train, inside a tf.function, skipped a batch with an action, category, id or discount outside its spec, a "
        "negative weight, a mask that is empty or forbids the action, or a 'next_step_type' unlike the next "
        "'step_type'. Call it eagerly to see which."
    )


def _checked_weights(weights: Array, leaf: Array, trajectory: bool) -> Array:
    """As float32 `[B]` or, for a trajectory, `[B, 1]` or `[B, T]`. `leaf` is one of the batch's."""
    rank = weights.shape.rank if tf.is_tensor(weights) else np.ndim(weights)
    if rank == 0:
        weights = np.full(len(leaf), weights) if tf.executing_eagerly() else tf.fill(tf.shape(leaf)[:1], weights)
    forms = {"B": "a weight for each row"} | ({"BT": "one for each step"} if trajectory else {})
    sizes = dict(zip("BT" if trajectory and rank == 2 else "B", leaf.shape, strict=False))
    (checked,) = _WEIGHTS.check([weights], "train", Layout(forms, sizes))
    if tf.executing_eagerly() and (checked < 0).any():
        raise ValueError(f"train: 'weights' can't be negative, but holds {checked.min()}.")
    return checked


def _sequence_means(errors: tf.Tensor, trajectory: Trajectory) -> tf.Tensor:
    """From the errors of all transitions, one time step after another, the mean of each sequence's `[B]`."""
    kept = tf.cast(trajectory.step_type[:, :-1] != StepType.LAST, tf.float32)
    errors = tf.transpose(tf.reshape(errors, [-1, tf.shape(kept)[0]]))
    return tf.math.divide_no_nan(tf.reduce_sum(kept * errors, 1), tf.reduce_sum(kept, 1))
