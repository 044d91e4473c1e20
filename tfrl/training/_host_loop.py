"""Training a deep agent on environments that Python steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.buffers.ring import item_bytes
from tfrl.envs import Environment
from tfrl.internal.runtime.compiled import Compiled
from tfrl.internal.runtime.in_numpy import InNumPy, Untranslatable
from tfrl.policies import Policy
from tfrl.training._loop import Loop
from tfrl.training._trainees import DeepTrainee

_MOST_WAITING, _MOST_BYTES = 2048, 2**22  # Of transitions held on the host, even if no round is due.
_STEPS_FOR_NUMPY = 3  # Between rounds. Fewer don't repay the call that fetches the weights.


class HostLoop(Loop):
    """A call costs more than a small network does, so this makes few.

    Transitions wait on the host, and are stored by the call that learns. If rounds are several steps apart, NumPy
    acts between them. Otherwise the call that learns also chooses the next actions.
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
        self._gap = agent._regime.steps_between_rounds(env.num_envs)
        self._most_waiting = min(_MOST_WAITING, _MOST_BYTES // item_bytes(agent.buffer._schema.specs))

    def resume(self) -> None:
        super().resume()
        self._warming_up = self.env_steps < self._trainee.uniform_steps and not self._trainee.gradient_steps()
        self._choose_actor()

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
        if self._warming_up and self.env_steps >= self._trainee.uniform_steps:
            self._warming_up = False
            self._choose_actor()
        if due:
            self._learn(due, act=most > 1)  # In a pause, others may change the agent or the environment.
        elif regime.storing_changes_policy or len(self._waiting) * rows >= self._most_waiting:
            self.flush()
        return 1

    def flush(self) -> None:
        if self._waiting:
            with self.agent.call_lock:
                self.agent._store(*self._last_parcel())

    def _check_masks(
        self, observations: list[np.ndarray], step: int, terminated: Any = False, truncated: Any = False
    ) -> None:
        if (mask := self.agent._mask) is not None:
            ended = np.logical_or(terminated, truncated)
            mask.check(self._trainee.observations(observations), f"Step {step} of the environment", ended=ended)

    def _choose_actor(self) -> None:
        agent = self.agent
        policy = agent._warm_up_policy if self._warming_up else agent.collect_policy
        steady = self._gap >= _STEPS_FOR_NUMPY and not (agent._regime.storing_changes_policy or agent._episode_policy)
        with agent.call_lock:
            wanted = steady or policy is not agent.collect_policy
            self._actor = self._calls.in_numpy(policy, self._env.num_envs) if wanted else None
            if self._actor is not None:
                self._actor.restart(policy._stream.key())
                self._actor.refresh()
                self._schedule_lead = int(agent.exploration_steps.numpy() - agent.env_steps.numpy())

    def _act(self, observations: list[np.ndarray]) -> np.ndarray:
        if self._actor is not None:
            return self._actor(self.env_steps, self.env_steps + self._schedule_lead, *self._seen(observations))
        waiting = np.int64(len(self._waiting) * self._env.num_envs)
        with self.agent.call_lock:
            return self._calls.act(waiting, *self._seen(observations), warming_up=self._warming_up)[0].numpy()

    def _learn(self, count: int, *, act: bool) -> None:
        agent, env = self.agent, self._env
        with agent.call_lock:
            seen = self._seen(env._leaves()) if self._actor is None else []
            parcel = self._last_parcel(usual=env.num_envs if self._gap <= 1 else 0)
            report, *actions = self._calls.round(np.int64(count), *parcel, *seen)
            if self._actor is not None:
                self._actor.refresh()
            elif not act:  # Not drawing would be another program to compile.
                agent.collect_policy._stream.take_back()
            self._held = self._trainee.reserve()
            self.latest.update(agent._metrics(report))
        self._actions = actions[0].numpy() if act and actions else None

    def _last_parcel(self, usual: int = 0) -> list[Any]:
        agent, waiting, self._waiting = self.agent, self._waiting, []
        agent._regime.reserve(len(waiting), self._env.num_envs, "train")
        leaves = waiting[0] if len(waiting) == 1 else list(map(np.concatenate, zip(*waiting, strict=True)))
        return agent._last_parcel(agent._experience.transitions.cast(leaves), usual)

    def _seen(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        """What acting takes: the observations and, if the agent explores by episodes, their lengths so far."""
        lengths = [self._env._lengths] if self.agent._episode_policy else []
        return self.agent.policy.observation_schema.cast(self._trainee.ordered(observations)) + lengths


class _Calls:
    """The compiled calls, which outlive one call of `train`. The environment has checked their input."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.act = Compiled(self._act_ops, jit_compile=agent.config.jit_compile)
        self.round = agent._compile(self._round_ops)
        self._translations: dict[tuple[int, int], InNumPy | None] = {}

    def in_numpy(self, policy: Policy, rows: int) -> InNumPy | None:
        """The policy's draws for that many observations, if NumPy can make them."""
        if tf.config.functions_run_eagerly():
            return None  # A debugger must see the policy's own code.
        if (key := (id(policy), rows)) not in self._translations:
            signature = [tf.TensorSpec([rows, *spec.shape], spec.dtype) for spec in policy.observation_schema.specs]
            try:
                self._translations[key] = InNumPy(policy._draw_with, signature, self._agent.exploration_steps)
            except Untranslatable:
                self._translations[key] = None
        return self._translations[key]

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
        return agent._learn_ops(count) + (self._explore(leaves[split:], 0) if leaves[split:] else [])

    def _explore(self, seen: Sequence[tf.Tensor], waiting: Any) -> list[tf.Tensor]:
        count = len(self._agent.policy.observation_schema.specs)
        return [self._agent._explore_ops(seen[:count], seen[-1], waiting)]
