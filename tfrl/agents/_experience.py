"""From experience as users give it to batches as objectives take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.data import StepType, Trajectory, Transition
from tfrl.learners import Batch
from tfrl.specs import Actions, BoundedTensorSpec, DiscreteSpec
from tfrl.specs._schema import BATCH, Layout, Schema
from tfrl.specs._types import category_index

_SEQUENCES = Layout({"BT": "B sequences of T steps"})


class Experience:
    """Checks transitions and trajectories for one agent.

    Checked experience travels as flat leaves, with strings replaced by their indices, since XLA has none.
    """

    def __init__(self, observation_spec: Any, actions: Actions) -> None:
        self._actions = actions
        number, flag = tf.TensorSpec((), tf.float32), tf.TensorSpec((), tf.bool)
        step_type, discount = DiscreteSpec((), tf.int32, 0, 2), BoundedTensorSpec((), tf.float32, 0, 1)
        self.transitions = Schema(Transition(observation_spec, actions.spec, number, observation_spec, flag, flag))
        self.trajectories = Schema(
            Trajectory(step_type, observation_spec, actions.spec, (), step_type, number, discount)
        )
        index = tf.TensorSpec((), tf.int64)
        self.stored_spec = self.transitions.pack(
            [index if spec.dtype == tf.string else spec for spec in self.transitions.specs]
        )

    def transition_leaves(self, transition: Any, caller: str, layout: Layout = BATCH) -> list[Any]:
        """The checked leaves `[B, ...]` of anything with a `Transition`'s fields."""
        fields = _fields(transition, Transition._fields[:-1], caller)
        return self._checked(self.transitions, fields, caller, layout)

    def trajectory_leaves(self, trajectory: Any, caller: str) -> list[Any]:
        """The checked leaves `[B, T, ...]` of anything with a `Trajectory`'s fields."""
        fields = _fields(trajectory, [name for name in Trajectory._fields if name != "policy_info"], caller)
        leaves = self._checked(self.trajectories, fields, caller, _SEQUENCES)
        steps = self.trajectories.pack(leaves)
        if (length := steps.reward.shape[1]) is not None and length < 2:
            raise ValueError(
                f"{caller}: a Trajectory [B, T] holds T - 1 transitions, but T is {length}. Sample with num_steps=2."
            )
        if tf.executing_eagerly():
            for row, step in np.argwhere(steps.next_step_type[:, :-1] != steps.step_type[:, 1:]):
                raise ValueError(
                    f"{caller}: 'next_step_type' is {steps.next_step_type[row, step]} at [{row}, {step}], but "
                    f"the next 'step_type' is {steps.step_type[row, step + 1]}. Add every step in order, "
                    "including the row that goes from LAST to FIRST between episodes."
                )
            for value in steps.discount[(steps.discount < 0) | (steps.discount > 1)]:
                raise ValueError(f"{caller}: 'discount' must be from 0 to 1, but holds {value}.")
        return leaves

    def batch(self, leaves: Sequence[tf.Tensor], gamma: tf.Tensor) -> Batch:
        """The batch for a transition's leaves."""
        steps = self.transitions.pack(leaves)
        ones = tf.ones_like(steps.reward)
        action = self._actions.encode(steps.action)
        return Batch(
            steps.observation,
            action,
            steps.reward,
            steps.next_observation,
            steps.terminated,
            gamma * ones,
            ones,
        )

    def trajectory_batch(self, leaves: Sequence[tf.Tensor], gamma: tf.Tensor) -> Batch:
        """The batch of B * (T - 1) rows for a trajectory's leaves. Rows that start at LAST weigh nothing."""
        kept = tf.reshape(self.trajectories.pack(leaves).step_type[:, :-1] != StepType.LAST, [-1])
        weight = tf.cast(kept, tf.float32)
        # XLA needs fixed shapes, so a dropped row is replaced by a kept one: it then can't put a
        # pair from two episodes before a network.
        rows = tf.where(kept, tf.range(tf.size(kept)), tf.argmax(weight, output_type=tf.int32))
        now, after = (
            self.trajectories.pack([tf.gather(tf.reshape(x[:, part], [-1, *x.shape[2:]]), rows) for x in leaves])
            for part in (slice(None, -1), slice(1, None))
        )
        return Batch(
            observation=now.observation,
            action=self._actions.encode(now.action),
            reward=now.reward,
            next_observation=after.observation,
            terminated=(now.next_step_type == StepType.LAST) & (now.discount == 0),
            discount=gamma * now.discount,
            weight=tf.math.divide_no_nan(weight, tf.reduce_mean(weight)),
        )

    def is_valid(self, schema: Schema, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """In a graph, whether the values would have passed the checks made eagerly, finiteness aside."""
        steps = schema.pack(leaves)
        checks = [self._actions.contains(steps.action)]
        for spec, leaf in zip(schema.specs, leaves, strict=True):
            if isinstance(spec, DiscreteSpec):
                checks += [leaf >= spec.minimum, leaf <= spec.maximum]
        if schema is self.trajectories:
            checks += [
                steps.next_step_type[:, :-1] == steps.step_type[:, 1:],
                steps.discount >= 0,
                steps.discount <= 1,
            ]
        return tf.reduce_all([tf.reduce_all(check) for check in checks])

    def _checked(self, schema: Schema, fields: dict[str, Any], caller: str, layout: Layout) -> list[Any]:
        leaves = schema.conform(fields, caller, layout)
        if tf.executing_eagerly():
            self._actions.check(leaves[schema.paths.index(("action",))], caller)
        for i, spec in enumerate(schema.specs if schema.has_strings else ()):
            if spec.dtype == tf.string:
                indices = category_index(spec, tf.convert_to_tensor(leaves[i], tf.string))
                leaves[i] = indices.numpy() if tf.executing_eagerly() else indices
        return leaves


def is_trajectory(experience: Any) -> bool:
    return hasattr(experience, "step_type")


def _fields(record: Any, names: Sequence[str], caller: str) -> dict[str, Any]:
    if missing := [name for name in names if not hasattr(record, name)]:
        raise TypeError(
            f"{caller}: expected a tfrl.{'Trajectory' if 'step_type' in names else 'Transition'}, "
            f"but got {type(record).__name__}, which has no {missing[0]!r}."
        )
    return {name: getattr(record, name) for name in names}
