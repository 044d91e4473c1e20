"""The training loop, written once for every agent."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tfrl import _arguments
from tfrl._random import derive
from tfrl._rollout import require_match
from tfrl.agents import Agent
from tfrl.data import Transition
from tfrl.envs import Environment
from tfrl.envs._make import as_environment
from tfrl.learners import Metrics
from tfrl.training._history import History
from tfrl.training._run_folder import RunFolder

Callback = Callable[[Any, Metrics], Any]

_MOST_WAITING = 256  # Transitions held on the host before they are stored, even if no round is due.


def train(
    agent: Agent,
    env: Any,
    steps: int,
    progress: bool = True,
    callbacks: Iterable[Callback] | Callback = (),
    callback_every: int = 1000,
    out: str | os.PathLike[str] | None = None,
) -> History:
    """Lets an agent act and learn. A second call goes on from the first.

    After Ctrl-C or an error, the agent keeps what it has observed and learnt, and can be trained again.

    Args:
        agent: The agent.
        env: Anything that `tfrl.envs.make` takes or returns. Without a seed of its own, it gets one
            from the agent's. One from `make` goes on in the middle of its episodes. Any other is
            reset first, because it may have been used since.
        steps: How many more transitions to take, rounded up to a multiple of `env.num_envs`.
        progress: Whether to show a progress bar.
        callbacks: Functions `f(agent, metrics)`. One that returns `False` stops the training. The
            metrics are `env_steps`, `gradient_steps`, `episodes` (in this call), `episode_return` (the
            mean of the last 10, or NaN), and those of the latest round of learning.
        callback_every: They are called whenever `agent.env_steps` crosses a multiple of this.
        out: A folder for the options, a table of the episodes, and the learning curve.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must be a tfrl agent, but is {agent!r}.")
    steps, callback_every = (
        _arguments.integer("steps", steps),
        _arguments.count("callback_every", callback_every),
    )
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    if wrong := [callback for callback in callbacks if not callable(callback)]:
        raise TypeError(f"A callback must be a function f(agent, metrics), but got {wrong[0]!r}.")
    env = as_environment(env)
    require_match(agent.collect_policy, env, "agent")
    folder = None if out is None else RunFolder.open(out, agent)

    loop, rounds = _Loop(agent, env), -(-steps // env.num_envs)
    bar = tqdm(desc=type(agent).__name__, total=rounds * env.num_envs, unit="step", disable=not progress)
    try:
        for remaining in reversed(range(rounds)):
            calling = bool(callbacks) and (loop.env_steps % callback_every + env.num_envs >= callback_every)
            loop.step(pausing=calling or not remaining)
            if env._finished and progress:
                bar.set_postfix_str(f"return {loop.history._recent_return():.5g}", refresh=False)
            bar.update(env.num_envs)
            if calling and not loop.call(callbacks):
                break
    finally:
        bar.close()
        loop.flush()
        if folder is not None:
            folder.add(loop.history)
    return loop.history


class _Loop:
    """Steps the environment. Transitions wait on the host and are stored in the call that learns."""

    def __init__(self, agent: Agent, env: Environment) -> None:
        self.history = History()
        self.env_steps = int(agent.env_steps)
        self._agent, self._env = agent, env
        self._waiting: list[Transition] = []
        self._latest = Metrics()
        self._actions: np.ndarray | None = None
        if agent.config.seed is not None:
            env._seed_by_default(derive(agent.config.seed, f"environment from step {self.env_steps}"))

    def step(self, *, pausing: bool) -> None:
        """One step of every environment, and the learning that it earns.

        Unless the loop is `pausing`, when others may change the agent or the environment, the call
        that learns also chooses the next actions.
        """
        agent, env = self._agent, self._env
        actions, self._actions = self._actions, None
        if actions is None:
            actions = agent._behaviour(self.env_steps).act(env._observation())
        transition, observations = env.step(actions)
        self._waiting.append(transition)
        due = agent._steps_due(self.env_steps, self.env_steps + env.num_envs)
        self.env_steps += env.num_envs
        for episode in env._finished:
            self.history._add(self.env_steps, episode.total, episode.length, self._latest)
        if due or len(self._waiting) * env.num_envs >= _MOST_WAITING:
            self.flush(due, observations, act=not pausing)

    def flush(self, gradient_steps: int = 0, observations: Any = None, *, act: bool = False) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            metrics, self._actions = self._agent._advance(waiting, gradient_steps, observations, act=act)
            self._latest.update(metrics)

    def call(self, callbacks: list[Callback]) -> bool:
        """Calls every callback, and returns whether to go on."""
        self.flush()
        metrics = Metrics(
            env_steps=self.env_steps,
            gradient_steps=int(self._agent.learner.step),
            episodes=len(self.history._rows),
            episode_return=self.history._recent_return(),
            **self._latest,
        )
        answers = [callback(self._agent, Metrics(metrics)) for callback in callbacks]
        self.env_steps = int(self._agent.env_steps)  # A callback may have observed more.
        return not any(answer is False or answer is np.False_ for answer in answers)
