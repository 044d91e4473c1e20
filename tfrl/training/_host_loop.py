"""Training a deep agent on environments that Python steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl._compiled import Compiled
from tfrl.agents import Agent
from tfrl.envs import Environment
from tfrl.training._loop import Loop
from tfrl.training._trainees import DeepTrainee

_MOST_WAITING = 256  # Transitions held on the host before they are stored, even if no round is due.


class HostLoop(Loop):
    """A call costs more than a small network does, so this makes one for each step.

    Transitions wait on the host. They are stored by the call that learns, which also chooses the next actions.
    """

    _trainee: DeepTrainee

    def __init__(self, trainee: DeepTrainee, env: Environment, steps: int) -> None:
        super().__init__(trainee, env, steps)
        agent = trainee.agent
        if not hasattr(agent._kept, "host_calls"):
            agent._kept.host_calls = _Calls(agent)
        self._calls: _Calls = agent._kept.host_calls
        self._waiting: list[list[np.ndarray]] = []
        self._actions: np.ndarray | None = None

    def advance(self, most: int) -> int:
        env, regime, rows = self._env, self.agent._regime, self._env.num_envs
        before = env._leaves()
        self._check_masks(before, env._steps + 1)
        actions, self._actions = self._act(before) if self._actions is None else self._actions, None
        outcome = env._step(env._group.actions.check([actions], "The agent", env._layout))
        self._check_masks(outcome[0], env._steps, *outcome[2:])
        self._waiting.append(self._trainee.transition_leaves(before, actions, outcome))
        self._held += rows
        due = regime.due(self.env_steps, rows, self._held)
        self.env_steps += rows
        self._note_episodes()
        if due:
            self._learn(due, act=most > 1)  # In a pause, others may change the agent or the environment.
        elif regime.storing_changes_policy or len(self._waiting) * rows >= _MOST_WAITING:
            self.flush()
        return 1

    def flush(self) -> None:
        if self._waiting:
            with self.agent._lock:
                self.agent._store(*self._last_parcel())

    def _check_masks(
        self, observations: list[np.ndarray], step: int, terminated: Any = False, truncated: Any = False
    ) -> None:
        if (mask := self.agent._mask) is not None:
            ended = np.logical_or(terminated, truncated)
            mask.check(self._trainee.observations(observations), f"Step {step} of the environment", ended=ended)

    def _act(self, observations: list[np.ndarray]) -> np.ndarray:
        waiting = np.int64(len(self._waiting) * self._env.num_envs)
        warming_up = self.env_steps < self._trainee.uniform_steps and not self._trainee.gradient_steps()
        with self.agent._lock:
            return self._calls.act(waiting, *self._seen(observations), warming_up=warming_up)[0].numpy()

    def _learn(self, count: int, *, act: bool) -> None:
        agent = self.agent
        with agent._lock:
            report, actions = self._calls.round(np.int64(count), *self._last_parcel(), *self._seen(self._env._leaves()))
            if not act:  # Not drawing would be another program to compile.
                agent.collect_policy._stream.take_back()
            self._held = self._trainee.reserve()
            self.latest.update(agent._metrics(report))
        self._actions = actions.numpy() if act else None

    def _last_parcel(self) -> list[Any]:
        agent, waiting, self._waiting = self.agent, self._waiting, []
        agent._regime.reserve(len(waiting), self._env.num_envs, "train")
        leaves = waiting[0] if len(waiting) == 1 else list(map(np.concatenate, zip(*waiting, strict=True)))
        return agent._last_parcel(agent._experience.transitions.cast(leaves))

    def _seen(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        """What acting takes: the observations and, if the agent explores by episodes, their lengths so far."""
        lengths = [self._env._lengths] if self.agent._episode_policy else []
        return self.agent.policy._observations.cast(self._trainee.ordered(observations)) + lengths


class _Calls:
    """The compiled calls, which outlive one call of `train`. The environment has checked their input."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.act = Compiled(self._act_ops, jit_compile=agent.config.jit_compile)
        self.round = agent._compile(self._round_ops)

    def _act_ops(self, waiting: tf.Tensor, *seen: tf.Tensor, warming_up: bool) -> list[tf.Tensor]:
        agent = self._agent
        # Schedules count the steps that wait too, so that a run doesn't depend on when they are stored.
        agent.exploration_steps.assign_add(waiting)
        actions = agent._warm_up_policy._decide_ops(*seen, scored=False) if warming_up else self._explore(seen, waiting)
        agent.exploration_steps.assign_sub(waiting)
        return actions

    def _round_ops(self, count: tf.Tensor, rows: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        agent, split = self._agent, len(self._agent._experience.transitions.specs)
        agent._store_ops(rows, *leaves[:split])
        return agent._learn_ops(count) + self._explore(leaves[split:], 0)

    def _explore(self, seen: Sequence[tf.Tensor], waiting: Any) -> list[tf.Tensor]:
        count = len(self._agent.policy._observations.specs)
        return [self._agent._explore_ops(seen[:count], seen[-1], waiting)]
