"""Training on a `TFEnv`, with collecting and learning in one compiled call."""

import time
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.envs import Environment
from tfrl.envs.in_graph import InGraph
from tfrl.internal.runtime.compiled import Compiled
from tfrl.specs.nests import label
from tfrl.training._loop import Loop
from tfrl.training._trainees import Trainee

_MOST_STEPS, _MOST_TRANSITIONS = 2048, 2**16  # In one call, whose log of them has a fixed size.


class GraphLoop(Loop):
    """Runs as many steps in each call as take a moment. The run doesn't depend on how they are divided."""

    _pace = 1  # How many steps to take in the next call.

    def __init__(self, trainee: Trainee, env: Environment, steps: int, group: InGraph) -> None:
        super().__init__(trainee, env, steps)
        group.move_to(self.agent.env_steps.device)
        if not hasattr(self._kept, "simulation") or self._kept.simulation.group is not group:
            self._kept.simulation = _Simulation(trainee, group)
        self._simulation: _Simulation = self._kept.simulation

    def resume(self) -> None:
        super().resume()
        if self._held and self.agent._regime.due(self.env_steps, self._env.num_envs, self._held):
            self._pace = 1  # A user has overfilled the rollout, which has a shape of its own until its round.

    def advance(self, most: int) -> int:
        agent, env, rows = self.agent, self._env, self._env.num_envs
        steps = min(most, self._pace, self._simulation.most_steps)
        if (warm_up := -((self.env_steps - self._trainee.learning_starts) // rows)) > 0:
            steps = min(steps, warm_up)
        start = time.perf_counter()
        with agent.call_lock:
            self._trainee.reserve()
            env._leaves()
            env._current = None  # Until the call is through, so that after Ctrl-C the episodes start again.
            results = [tensor.numpy() for tensor in self._simulation.run(np.int64(steps), env._totals)]
        fields = len(_Progress._fields)
        self._record(_Progress(*results[:fields]), results[fields], results[fields + 1 :])
        # Steps of the warm-up say nothing about the cost of those that learn.
        rate = steps / (time.perf_counter() - start)
        self._pace = 1 if steps == warm_up else min(self._next_pace(self._pace, rate), _MOST_STEPS)
        return steps

    def _record(self, log: "_Progress", lengths: np.ndarray, observations: list[np.ndarray]) -> None:
        env, start = self._env, self.env_steps
        stored = int(log.steps) - bool(log.fault)
        env._steps += int(log.steps)
        self.env_steps += stored * env.num_envs
        if not log.fault:
            env._current, env._totals, env._lengths = env._group.observations.decoded(observations), log.totals, lengths
        rounds = np.flatnonzero(log.reports[:stored].any(axis=(1, 2)))
        steps, envs = np.nonzero(log.lengths[:stored])
        regrets = log.regrets[steps, envs] if log.regrets.size else np.zeros(0)
        columns = start + (steps + 1) * env.num_envs, log.returns[steps, envs], log.lengths[steps, envs]
        ends = [*np.searchsorted(steps, rounds, "right").tolist(), len(steps)]
        for first, end, report in zip([0, *ends], ends, [*log.reports[rounds], None], strict=False):
            if end > first:
                env_steps, totals, sizes = (column[first:end] for column in columns)
                self.history._add(env_steps, totals, sizes, self.latest, regrets[first:end])
            if report is not None:
                self.latest.update(self._trainee.metrics(report))
        if log.fault:
            error, problem = self._simulation.faults[log.fault - 1]
            raise error(f"Step {env._steps} of the environment: {problem}. That step was not stored.")


class _Progress(NamedTuple):
    """What the compiled loop carries. T is the most steps in a call, and B the number of environments."""

    steps: Any
    fault: Any  # 0, or the number from 1 of the check that the last step failed.
    totals: Any  # [B]: the return so far of each episode.
    returns: Any  # [T, B]: those totals after each step.
    lengths: Any  # [T, B]: where a step ended an episode, its length, and otherwise 0.
    regrets: Any  # [T, B], or [T, 0] if the task knows of none.
    reports: Any  # [T, ...]: where a round followed a step, the learner's report.


class _Simulation:
    """The compiled call for one agent and environment, which outlives one call of `train`."""

    def __init__(self, trainee: Trainee, group: InGraph) -> None:
        self.group, self._trainee = group, trainee
        self.most_steps = min(max(_MOST_TRANSITIONS // group.size, 1), _MOST_STEPS)
        self.run = Compiled(
            self._run_ops, jit_compile=trainee.jit_compile, variant=lambda: (trainee.variant(), group.lengths.ref())
        )
        seen = [
            (label(path), spec.dtype.is_floating)
            for path, spec in zip(group.observations.paths, group.observations.specs, strict=True)
        ]
        checked = [*seen, ("'reward'", True), *((f"{field}, on reset,", is_float) for field, is_float in seen)]
        self.faults: list[tuple[type[Exception], str]] = [
            (FloatingPointError, f"{field} is not finite") if is_float else (ValueError, f"{field} is outside its spec")
            for field, is_float in checked
        ]
        self.faults += [(ValueError, problem) for problem in trainee.problems]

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
            report = self._trainee.learn_ops(due)
            reports = _put(progress.reports, progress.steps - 1, report)
            return progress._replace(reports=reports), ~tf.reduce_all(tf.math.is_nan(report))

        logs = [log(tf.float64, rows), log(tf.int64, rows), log(tf.float64, rows * self.group.has_regret)]
        logs.append(log(tf.float32, *self._trainee.blank_report().shape))
        progress, _ = tf.while_loop(
            lambda progress, finite: going(progress) & finite,
            collect_and_learn,
            (_Progress(zero, zero, totals, *logs), tf.constant(True)),
            parallel_iterations=1,
        )
        return [*progress, self.group.lengths.read_value(), *self.group.observation_ops()]

    def _collect(self, progress: _Progress, _: tf.Tensor) -> tuple[_Progress, tf.Tensor]:
        """One step of every environment, stored unless it fails a check. Also returns the learning that is due."""
        trainee, group = self._trainee, self.group
        before = group.observation_ops()
        actions, chosen = trainee.act_ops(before)
        regrets = group.regret_ops([actions])
        step = group.step_ops([actions])

        inspect = group.observations.inspect
        passed = [*inspect(step.observations), tf.reduce_all(tf.math.is_finite(step.rewards))]
        passed = tf.stack(passed + inspect(group.observation_ops()) + trainee.check_ops(before, step))
        good = tf.reduce_all(passed)
        due = trainee.store_ops(good, before, chosen, step)

        ended, totals = step.terminated | step.truncated, progress.totals + tf.cast(step.rewards, tf.float64)
        return progress._replace(
            steps=progress.steps + 1,
            fault=tf.where(good, tf.zeros_like(due), tf.argmin(tf.cast(passed, tf.float32)) + 1),
            totals=tf.where(ended, tf.zeros_like(totals), totals),
            returns=_put(progress.returns, progress.steps, totals),
            lengths=_put(progress.lengths, progress.steps, step.lengths * tf.cast(ended, tf.int64)),
            regrets=_put(progress.regrets, progress.steps, regrets) if group.has_regret else progress.regrets,
        ), due


def _put(log: tf.Tensor, row: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(log, row[None, None], values[None])
