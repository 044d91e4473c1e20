"""Training on a `TFEnv`, with collecting and learning in one compiled call."""

import math
import time
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.base.agent import BaseAgent
from tfrl.data import Transition
from tfrl.envs import Environment
from tfrl.envs.in_graph import InGraph
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.compiled import Compiled
from tfrl.internal.runtime.variables import zeros
from tfrl.specs import CategoricalSpec, IdSpec
from tfrl.specs.ids import codes_of
from tfrl.specs.nests import label, leaves_by_path
from tfrl.specs.types import positions
from tfrl.specs.validation import Schema
from tfrl.training._loop import EnvLoop

_MOST_STEPS, _MOST_TRANSITIONS = 2048, 2**16  # In one call, whose log of them has a fixed size.


class GraphLoop(EnvLoop):
    """For any agent. Each call runs as many steps as take a moment, and the run doesn't depend on how many that is."""

    def __init__(self, agent: BaseAgent, env: Environment, steps: int, group: InGraph) -> None:
        super().__init__(agent, env, steps, ())
        group.move_to(agent.env_steps.device)
        self._simulation = self._programs.get(
            _Simulation, lambda: _Simulation(agent, group), lambda old: old.group is group
        )

    def resume(self) -> None:
        held = self._held
        super().resume()
        if self._held > held:
            self._simulation.pace = (
                1  # A user may have overfilled the rollout, which then has another shape until its round.
            )

    def advance(self, most: int) -> int:
        agent, env, rows = self.agent, self._env, self._env.num_envs
        steps = min(most, self._simulation.pace, self._simulation.most_steps)
        if (warm_up := -((self.env_steps - agent.steps_before_learning()) // rows)) > 0:
            steps = min(steps, warm_up)
        start = time.perf_counter()
        with agent.call_lock:
            agent.reserve_round(rows)
            # Workers' calls must be equally long, so theirs make all the room that they may need.
            steps = int(min(steps * rows, agent.make_room(rows * (steps if agent.workers.count > 1 else 1))) // rows)
            results = [tensor.numpy() for tensor in self._simulation.run(np.int64(steps), env.hand_to_graph())]
            self._held = agent.reserve_round(rows)
        fields = len(_Progress._fields)
        self._record(_Progress(*results[:fields]), results[fields], results[fields + 1 :])
        # Steps of the warm-up say nothing about the cost of those that learn.
        rate = steps / (time.perf_counter() - start)
        self._simulation.pace = (
            1 if steps == warm_up else min(self._next_pace(self._simulation.pace, rate), _MOST_STEPS)
        )
        return steps

    def _record(self, log: "_Progress", lengths: np.ndarray, observations: list[np.ndarray]) -> None:
        env, start = self._env, self.env_steps
        stored = int(log.steps) - bool(log.fault)
        env.steps_taken += int(log.steps)
        self.env_steps += stored * env.num_envs
        if not log.fault:
            self._tally.add_rewards(float(log.reward), stored * env.num_envs)
            env.take_from_graph(observations, log.totals, lengths)
        rounds = np.flatnonzero(log.reports[:stored].any(axis=(1, 2)))
        steps, envs = np.nonzero(log.lengths[:stored])
        regrets = log.regrets[steps, envs] if log.regrets.size else np.zeros(0)
        columns = start + (steps + 1) * env.num_envs, log.returns[steps, envs], log.lengths[steps, envs]
        ends = [*np.searchsorted(steps, rounds, "right").tolist(), len(steps)]
        for first, end, report in zip([0, *ends], ends, [*log.reports[rounds], None], strict=False):
            if end > first:
                env_steps, totals, sizes = (column[first:end] for column in columns)
                self.history.add_episodes(env_steps, totals, sizes, self.latest | self.noted, regrets[first:end])
            if report is not None:
                self.latest.update(self.agent.read_report(report))
        if log.fault:
            problem = self._simulation.problems[log.fault - 1]
            error = FloatingPointError if problem.endswith("not finite") else ValueError
            raise error(f"Step {env.steps_taken} of the environment: {problem}. That step was not stored.")


class _Progress(NamedTuple):
    """What the compiled loop carries. T is the most steps in a call, and B the number of environments."""

    steps: Array
    fault: Array  # 0, or the number from 1 of the check that the last step failed.
    reward: Array  # The sum of all.
    totals: Array  # [B]: the return so far of each episode.
    returns: Array  # [T, B]: those totals after each step.
    lengths: Array  # [T, B]: where a step ended an episode, its length, and otherwise 0.
    regrets: Array  # [T, B], or [T, 0] if the task knows of none.
    reports: Array  # [T, ...]: where a round followed a step, the learner's report.


class _Simulation:
    """The compiled call for one agent and environment, which outlives one call of `train`."""

    def __init__(self, agent: BaseAgent, group: InGraph) -> None:
        self.group, self._agent, (jit_compile, variant) = group, agent, agent.program_options()
        self.most_steps = min(max(_MOST_TRANSITIONS // group.size, 1), _MOST_STEPS)
        self.pace = 1  # How many steps to take in the next call.
        self.run = Compiled(self._run_ops, jit_compile=jit_compile, variant=lambda: (variant(), group.lengths.ref()))
        self.problems: list[str] = []  # What it means when each check of a step fails. They are known once traced.

    def _run_ops(self, steps: tf.Tensor, totals: tf.Tensor) -> list[tf.Tensor]:
        zero, rows = tf.zeros_like(steps), self.group.size

        def log(dtype: tf.DType, *shape: int) -> tf.Tensor:
            return tf.zeros([self.most_steps, *shape], dtype)

        def going(progress: _Progress) -> tf.Tensor:
            return (progress.steps < steps) & (progress.fault == 0)

        def collect_and_learn(progress: _Progress, _: tf.Tensor) -> tuple[_Progress, tf.Tensor]:
            progress, due = tf.while_loop(
                lambda progress, due: going(progress) & (due == 0),
                self._collect,
                (progress, zero),
                parallel_iterations=1,
            )
            report = self._agent.update_ops(due)
            reports = _put(progress.reports, progress.steps - 1, report)
            return progress._replace(reports=reports), ~tf.reduce_all(tf.math.is_nan(report))

        logs = [log(tf.float64, rows), log(tf.int64, rows), log(tf.float64, rows * self.group.has_regret)]
        logs.append(log(tf.float32, *self._agent.blank_report().shape))
        progress, _ = tf.while_loop(
            lambda progress, finite: going(progress) & finite,
            collect_and_learn,
            (_Progress(zero, zero, tf.zeros([], tf.float64), totals, *logs), tf.constant(True)),
            parallel_iterations=1,
        )
        return [*progress, self.group.lengths.read_value(), *self.group.observation_ops()]

    def _collect(self, progress: _Progress, _: tf.Tensor) -> tuple[_Progress, tf.Tensor]:
        """One step of every environment, stored unless it fails a check. Also returns the learning that is due."""
        agent, group = self._agent, self.group
        before = self._for_agent(group.observation_ops())
        actions, extras = agent.act_ops(before, group.lengths.read_value())
        leaves, specs = dict(leaves_by_path(actions)), dict(leaves_by_path(agent.action_spec))
        theirs = [_translated(leaves[at], specs[at], spec) for at, spec in leaves_by_path(group.actions.spec)]
        regrets, step = group.regret_ops(theirs), group.step_ops(theirs)
        after = self._for_agent(step.observations)
        transitions = Transition(before, actions, step.rewards, after, step.terminated, step.truncated, extras)
        checks = [
            *self._inspect(step.observations, ""),
            ("'reward' is not finite", tf.reduce_all(tf.math.is_finite(step.rewards))),
            *self._inspect(group.observation_ops(), ", on reset,"),
            *agent.check_ops(transitions).items(),
        ]
        self.problems, passed = [problem for problem, _ in checks], tf.stack([check for _, check in checks])
        good = tf.reduce_all(passed)
        agent.store_ops(transitions, tf.cast(good, tf.int64) * group.size)
        due = tf.where(good, agent.due_ops(group.size), 0)
        ended, totals = step.terminated | step.truncated, progress.totals + tf.cast(step.rewards, tf.float64)
        return progress._replace(
            steps=progress.steps + 1,
            fault=tf.where(good, tf.zeros_like(due), tf.argmin(tf.cast(passed, tf.float32)) + 1),
            reward=progress.reward + tf.reduce_sum(tf.cast(step.rewards, tf.float64)),
            totals=tf.where(ended, tf.zeros_like(totals), totals),
            returns=_put(progress.returns, progress.steps, totals),
            lengths=_put(progress.lengths, progress.steps, step.lengths * tf.cast(ended, tf.int64)),
            regrets=_put(progress.regrets, progress.steps, regrets) if group.has_regret else progress.regrets,
        ), due

    def _inspect(self, observations: list[tf.Tensor], when: str) -> list[tuple[str, tf.Tensor]]:
        schema = self.group.observations
        return [
            (f"{label(path)}{when} is {'not finite' if spec.dtype.is_floating else 'outside its spec'}", check)
            for path, spec, check in zip(schema.paths, schema.specs, schema.inspect(observations), strict=True)
        ]

    def _for_agent(self, observations: list[tf.Tensor]) -> Nest:
        """The environment's leaves, as a nest in the agent's spec. An entry without numbers need not be among them."""
        theirs, ours = self.group.observations, Schema(self._agent.observation_spec, "observation")
        found = dict(zip(theirs.paths, zip(observations, theirs.specs, strict=True), strict=True))
        return ours.pack(
            [
                _translated(*found[path], spec)
                if math.prod(spec.shape)
                else zeros([self.group.size, *spec.shape], spec.dtype)
                for path, spec in zip(ours.paths, ours.specs, strict=True)
            ]
        )


def _translated(leaf: tf.Tensor, source: tf.TensorSpec, target: tf.TensorSpec) -> tf.Tensor:
    """From one spec to a like one. Strings are positions in a vocabulary, and the two vocabularies may differ."""
    if isinstance(target, IdSpec):
        named = isinstance(source, CategoricalSpec) and source.dtype == tf.string
        return tf.gather(codes_of(source.array), leaf) if named else tf.cast(leaf, tf.int64)
    if not (isinstance(source, CategoricalSpec) and target.dtype == tf.string):
        return tf.cast(leaf, target.dtype)
    return leaf if source == target else tf.gather(positions(target, np.array(source.values, object)), leaf)


def _put(log: tf.Tensor, row: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(log, row[None, None], values[None])
