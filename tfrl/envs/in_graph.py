"""A batch of a `TFEnv`'s episodes, with their state in variables."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.envs._tf_env import TableTask, TFEnv
from tfrl.envs.groups import Group, Outcome, called
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.compiled import Compiled
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.variables import moved, storable, unmirrored, zeros
from tfrl.specs.nests import label
from tfrl.specs.validation import Layout, Schema

_RESET, _STEP = ["state", "observations"], ["state", "observations", "rewards", "terminated"]  # What each returns.


class Step(NamedTuple):
    observations: list[tf.Tensor]  # Where the step led: an episode's true last observation, if it ended.
    rewards: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    lengths: tf.Tensor  # Of the episodes, with this step.


class InGraph(Group):
    """It can be stepped from Python like any group, and with `step_ops` inside a compiled loop.

    From Python it runs as a plain graph, so a task with ops that XLA lacks works with `jit_compile=False`.
    """

    @unmirrored()
    def __init__(self, task: TFEnv, size: int) -> None:
        self._task, self._name = task, type(task).__name__
        self._table = task if isinstance(task, TableTask) else None
        self.has_regret = self._table is not None
        for name in ("observation_spec", "action_spec"):
            if getattr(task, name, None) is None:
                raise TypeError(f"{self._name} must set the attribute {name}.")
        super().__init__([self], size, task.observation_spec, task.action_spec)
        self._limit = checks.optional(checks.count)("max_episode_steps", task.max_episode_steps)
        self._layout = Layout({"B": "a row for each environment"}, {"B": size})

        state_spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), self._first_state())
        self._start = Schema({"observation": self.observations.coded_spec, "state": state_spec}, finite=False)
        self._signals = Schema(
            {"reward": tf.TensorSpec((), tf.float32), "terminated": tf.TensorSpec((), tf.bool)}, finite=False
        )
        coded = self.observations.has_strings or self.actions.has_strings
        if self._start.has_strings or (coded and self._table is None):
            raise TypeError(f"{self._name} has strings in a spec or its state, and XLA has none. Use integers.")
        self._now = [
            tf.Variable(zeros([size, *spec.shape], storable(spec.dtype)), trainable=False) for spec in self._start.specs
        ]
        self.lengths = tf.Variable(tf.zeros([size], tf.int64), trainable=False)
        self._stream = Stream(None, "environment")
        self._reset, self._step = (
            Compiled(ops, jit_compile=False, variant=lambda: self.lengths.ref())
            for ops in (self._reset_ops, self._flat_step_ops)
        )

    def reset(self, seeds: list[int] | None) -> list[Array]:
        if seeds is not None:
            self._stream.restart(seeds[0])
        return self.observations.decoded([leaf.numpy() for leaf in self._reset()])

    def step(self, actions: list[np.ndarray]) -> Outcome:
        rewards, terminated, truncated, *leaves = (leaf.numpy() for leaf in self._step(*self.actions.coded(actions)))
        split, ended = len(self.observations.specs), np.any(terminated | truncated)
        reached, restarted = map(self.observations.decoded, (leaves[:split], leaves[split:]))
        return Outcome(reached, rewards, terminated, truncated, restarted if ended else None)

    def close(self) -> None:
        """There is nothing to release."""

    def call(self, name: str, *arguments: Any, **options: Any) -> tuple[Any, ...]:
        """One task runs all the episodes, so it is called once."""
        if name.startswith("render") and not hasattr(self._task, name):
            raise ValueError(f"{self._name} runs in the graph, and can't be rendered. Use backend='gymnasium'.")
        return (called(getattr(self._task, name), arguments, options),) * self.size

    def method(self, name: str) -> Callable[..., Any] | None:
        return getattr(self._task, name, None)

    def state(self) -> tuple[Any, list[tf.Variable]]:
        variables = [self._stream.variable, self.lengths, *self._now]
        layout = [[variable.dtype.name, *variable.shape] for variable in variables]
        return [self._name, self._table.checksum if self._table else 0, layout], variables

    @unmirrored()
    def move_to(self, device: str) -> None:
        """An XLA call has all its variables on one device, so the episodes go where the agent is."""
        with tf.device(device):
            if self._table is not None:
                self._table.move_to(device)
            if self.lengths.device != device:
                self._stream.variable, self.lengths, *self._now = map(moved, self.state()[1])

    def observation_ops(self) -> list[tf.Tensor]:
        """The observations to act on."""
        return self._read()[: len(self.observations.specs)]

    def regret_ops(self, actions: Sequence[tf.Tensor]) -> tf.Tensor:
        """The regret of taking these actions next. It is empty unless the task `has_regret`."""
        if self._table is None:
            return tf.zeros([0], tf.float64)
        return self._table.regret_ops(self._start.pack(self._read())["state"], self.actions.pack(actions))

    def step_ops(self, actions: Sequence[tf.Tensor]) -> Step:
        """One step of every episode. Those that end start again."""
        step_seed, reset_seed = self._stream.next(2)
        state, caller = self._start.pack(self._read())["state"], f"{self._name}.step"
        state, seen, rewards, terminated = self._call("step", _STEP, state, self.actions.pack(actions), step_seed)
        reached = self._conform(self._start, {"observation": seen, "state": state}, caller)
        rewards, terminated = self._conform(self._signals, {"reward": rewards, "terminated": terminated}, caller)
        lengths = self.lengths + 1
        truncated = tf.zeros_like(terminated) if self._limit is None else lengths >= self._limit
        ended = terminated | truncated
        for variable, old, new in zip(self._now, reached, self._fresh(reset_seed), strict=True):
            chosen = tf.where(tf.reshape(ended, [-1] + [1] * (old.shape.rank - 1)), new, old)
            variable.assign(tf.cast(chosen, variable.dtype))
        self.lengths.assign(tf.where(ended, tf.zeros_like(lengths), lengths))
        return Step(reached[: len(self.observations.specs)], rewards, terminated, truncated, lengths)

    def _flat_step_ops(self, *actions: tf.Tensor) -> list[tf.Tensor]:
        step = self.step_ops(actions)
        return [step.rewards, step.terminated, step.truncated, *step.observations, *self.observation_ops()]

    def _reset_ops(self) -> list[tf.Tensor]:
        for variable, value in zip(self._now, self._fresh(*self._stream.next()), strict=True):
            variable.assign(tf.cast(value, variable.dtype))
        self.lengths.assign(tf.zeros_like(self.lengths))
        return self.observation_ops()

    def _first_state(self) -> Any:
        seed = tf.zeros([2], tf.int32)
        state, again = (self._tensors(self._call("reset", _RESET, self.size, seed)[0]) for _ in range(2))
        for one, other in zip(tf.nest.flatten(state), tf.nest.flatten(again), strict=True):
            if not np.array_equal(one, other, equal_nan=one.dtype.is_floating):
                raise ValueError(
                    f"{self._name}.reset gave two states for one seed. It is traced once, so draw only with "
                    "tf.random.stateless_* from its seed, and not with NumPy or tf.random's stateful ops."
                )
        return state

    def _fresh(self, seed: tf.Tensor) -> list[tf.Tensor]:
        state, seen = self._call("reset", _RESET, self.size, seed)
        return self._conform(self._start, {"observation": seen, "state": state}, f"{self._name}.reset")

    def _read(self) -> list[tf.Tensor]:
        pairs = zip(self._now, self._start.specs, strict=True)
        return [tf.cast(variable.read_value(), spec.dtype) for variable, spec in pairs]

    def _conform(self, schema: Schema, fields: dict[str, Any], caller: str) -> list[tf.Tensor]:
        for path, spec, leaf in zip(schema.paths, schema.specs, schema.flatten(fields, caller), strict=True):
            exact = tf.is_tensor(leaf) and (spec.dtype.is_integer or spec.dtype.is_bool)
            if exact and not np.can_cast(leaf.dtype.as_numpy_dtype, spec.dtype.as_numpy_dtype):
                raise TypeError(
                    f"{caller}: {label(path)} is {leaf.dtype.name}, whose values may not fit its {spec.dtype.name}. "
                    "Check the order of the results, or cast it."
                )
        return self._tensors(schema.conform(fields, caller, self._layout))

    def _call(self, method: str, results: list[str], *arguments: Any) -> Any:
        found = getattr(self._task, method)(*arguments)
        if not (isinstance(found, tuple | list) and len(found) == len(results)):
            got = f"{len(found)} values" if isinstance(found, tuple | list) else type(found).__name__
            raise TypeError(f"{self._name}.{method} must return ({', '.join(results)}), but returned {got}.")
        return found

    @staticmethod
    def _tensors(nest: Nest) -> Nest:
        return () if nest is None else tf.nest.map_structure(tf.convert_to_tensor, nest)
