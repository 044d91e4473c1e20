"""Training on a `TFEnv`, with collecting and learning in one compiled call."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.envs import Environment
from tfrl.envs._in_graph import InGraph
from tfrl.specs._nests import label
from tfrl.training._loop import Loop, transition_leaves

_SECONDS = 0.2  # How long a call should last, since neither the progress bar nor Ctrl-C can reach into one.
_MOST_STEPS, _MOST_TRANSITIONS = 2048, 2**16  # In one call, whose log of them has a fixed size.


class GraphLoop(Loop):
    """Runs as many steps in each call as take a moment. The run doesn't depend on how they are divided."""

    _pace = 1  # How many steps to take in the next call.

    def __init__(self, agent: Agent, env: Environment, group: InGraph) -> None:
        super().__init__(agent, env)
        if not hasattr(agent._kept, "simulation") or agent._kept.simulation.group is not group:
            agent._kept.simulation = _Simulation(agent, group, self._order)
        self._simulation: _Simulation = agent._kept.simulation

    def resume(self) -> None:
        super().resume()
        if self._held and self._agent._regime.due(self.env_steps, self._env.num_envs, self._held):
            self._pace = 1  # A user has overfilled the rollout, which has a shape of its own until its round.

    def advance(self, most: int) -> int:
        agent, env, rows = self._agent, self._env, self._env.num_envs
        steps = min(most, self._pace, self._simulation.most_steps)
        if (warm_up := -((self.env_steps - agent._regime.learning_starts) // rows)) > 0:
            steps = min(steps, warm_up)
        start = time.perf_counter()
        with agent._lock:
            agent._regime.reserve(1, rows, "train")
            env._leaves()
            env._current = None  # Until the call is through, so that after Ctrl-C the episodes start again.
            results = [tensor.numpy() for tensor in self._simulation.run(np.int64(steps), env._totals)]
        fields = len(_Progress._fields)
        self._record(_Progress(*results[:fields]), results[fields], results[fields + 1 :])
        # Steps of the warm-up say nothing about the cost of those that learn.
        rate = steps / (time.perf_counter() - start)
        self._pace = 1 if steps == warm_up else max(min(int(rate * _SECONDS), 4 * self._pace, _MOST_STEPS), 1)
        return steps

    def flush(self) -> None:
        """Every step is stored as it is taken."""

    def _record(self, log: "_Progress", lengths: np.ndarray, observations: list[np.ndarray]) -> None:
        env, start = self._env, self.env_steps
        stored = int(log.steps) - bool(log.fault)
        env._steps += int(log.steps)
        self.env_steps += stored * env.num_envs
        if not log.fault:
            env._current, env._totals, env._lengths = observations, log.totals, lengths
        ended, learnt = log.lengths[:stored] > 0, log.reports[:stored].any(axis=(1, 2))
        for t in np.flatnonzero(ended.any(axis=1) | learnt).tolist():
            for total, length in zip(log.returns[t, ended[t]].tolist(), log.lengths[t, ended[t]].tolist(), strict=True):
                self.history._add(start + (t + 1) * env.num_envs, total, length, self._latest)
            if learnt[t]:
                self._latest.update(self._agent._metrics(log.reports[t]))
        if log.fault:
            field, is_float = self._simulation.checked[log.fault - 1]
            error, problem = (FloatingPointError, "is not finite") if is_float else (ValueError, "is outside its spec")
            raise error(f"Step {env._steps} of the environment: {field} {problem}. That step was not stored.")


class _Progress(NamedTuple):
    """What the compiled loop carries. T is the most steps in a call, and B the number of environments."""

    steps: Any
    fault: Any  # 0, or the number from 1 of the check that the last step failed.
    totals: Any  # [B]: the return so far of each episode.
    returns: Any  # [T, B]: those totals after each step.
    lengths: Any  # [T, B]: where a step ended an episode, its length, and otherwise 0.
    reports: Any  # [T, ...]: where a round followed a step, the learner's report.


class _Simulation:
    """The compiled call for one agent and environment, which outlives one call of `train`."""

    def __init__(self, agent: Agent, group: InGraph, order: Sequence[int]) -> None:
        self.group, self._agent, self._order = group, agent, order
        self.most_steps = min(max(_MOST_TRANSITIONS // group.size, 1), _MOST_STEPS)
        self.run = agent._compile(self._run_ops)
        seen = [
            (label(path), spec.dtype.is_floating)
            for path, spec in zip(group.observations.paths, group.observations.specs, strict=True)
        ]
        self.checked = [*seen, ("'reward'", True), *((f"{field}, on reset,", is_float) for field, is_float in seen)]

    def _run_ops(self, steps: tf.Tensor, totals: tf.Tensor) -> list[tf.Tensor]:
        zero, blank, shape = (
            tf.zeros_like(steps),
            self._agent.learner._blank_report(),
            [self.most_steps, self.group.size],
        )

        def going(progress: _Progress) -> tf.Tensor:
            return (progress.steps < steps) & (progress.fault == 0)

        def collect_and_learn(progress: _Progress, _: tf.Tensor) -> tuple[_Progress, tf.Tensor]:
            progress, due = tf.while_loop(
                lambda progress, due: going(progress) & (due == 0),
                self._collect,
                (progress, zero),
                parallel_iterations=1,
            )
            (report,) = self._agent._learn_ops(due)
            reports = _put(progress.reports, progress.steps - 1, report)
            return progress._replace(reports=reports), ~tf.reduce_all(tf.math.is_nan(report))

        logs = tf.zeros(shape, tf.float64), tf.zeros(shape, tf.int64), tf.zeros([self.most_steps, *blank.shape])
        progress, _ = tf.while_loop(
            lambda progress, finite: going(progress) & finite,
            collect_and_learn,
            (_Progress(zero, zero, totals, *logs), tf.constant(True)),
            parallel_iterations=1,
        )
        return [*progress, self.group.lengths.read_value(), *self.group.observation_ops()]

    def _collect(self, progress: _Progress, _: tf.Tensor) -> tuple[_Progress, tf.Tensor]:
        """One step of every environment, stored unless it fails a check. Also returns the learning that is due."""
        agent, group = self._agent, self.group
        before = group.observation_ops()
        actions = self._act(_cast([before[i] for i in self._order], agent.policy._observations.specs))
        step = group.step_ops(_cast([actions], group.actions.specs))

        inspect = group.observations.inspect
        passed = [*inspect(step.observations), tf.reduce_all(tf.math.is_finite(step.rewards))]
        passed = tf.stack(passed + inspect(group.observation_ops()))
        good, env_steps = tf.reduce_all(passed), agent.env_steps.read_value()
        leaves = _cast(transition_leaves(self._order, before, actions, step), agent._experience.transitions.specs)
        agent._store_ops(tf.cast(good, tf.int64) * group.size, *leaves)
        due = tf.where(good, agent._regime.due(env_steps, group.size, agent.buffer.num_frames()), 0)

        ended, totals = step.terminated | step.truncated, progress.totals + tf.cast(step.rewards, tf.float64)
        return progress._replace(
            steps=progress.steps + 1,
            fault=tf.where(good, tf.zeros_like(due), tf.argmin(tf.cast(passed, tf.int32)) + 1),
            totals=tf.where(ended, tf.zeros_like(totals), totals),
            returns=_put(progress.returns, progress.steps, totals),
            lengths=_put(progress.lengths, progress.steps, step.lengths * tf.cast(ended, tf.int64)),
        ), due

    def _act(self, observations: list[tf.Tensor]) -> tf.Tensor:
        agent = self._agent

        def explore() -> tf.Tensor:
            return agent.collect_policy._decide_ops(*observations, scored=False)[0]

        def warm_up() -> tf.Tensor:
            return agent._warm_up_policy._decide_ops(*observations, scored=False)[0]

        starts = agent._regime.learning_starts
        return tf.cond(agent.env_steps < starts, warm_up, explore) if starts else explore()


def _cast(leaves: Sequence[tf.Tensor], specs: Sequence[tf.TensorSpec]) -> list[tf.Tensor]:
    return [tf.cast(leaf, spec.dtype) for leaf, spec in zip(leaves, specs, strict=True)]


def _put(log: tf.Tensor, row: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(log, row[None, None], values[None])
