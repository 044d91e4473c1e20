"""What the two ways of running an agent in an environment share."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl._random import derive
from tfrl.agents import Agent
from tfrl.envs import Environment
from tfrl.learners import Metrics
from tfrl.training._history import History

Callback = Callable[[Any, Metrics], Any]


class Loop(abc.ABC):
    """Steps an environment with an agent that learns, and keeps the history."""

    def __init__(self, agent: Agent, env: Environment) -> None:
        self.history = History()
        self._agent, self._env = agent, env
        self._latest = Metrics()
        # Specs match by path, so the agent may keep an observation's leaves in another order.
        self._order = [env._group.observations.paths.index(path) for path in agent.policy._observations.paths]
        if agent.config.seed is not None:
            env._seed_by_default(derive(agent.config.seed, f"environment from step {int(agent.env_steps)}"))
        self.resume()

    def resume(self) -> None:
        """Catches up with what others did to the agent or the environment."""
        agent, env = self._agent, self._env
        with agent._lock:
            agent._enter("train")
            self.env_steps = int(agent.env_steps)
            self._held = agent._regime.reserve(1, env.num_envs, "train")
            env._leaves()  # This resets an environment that has lost its episodes.
            agent._regime.note_restarts(env._lengths == 0)

    @abc.abstractmethod
    def advance(self, most: int) -> int:
        """Steps every environment at least once and at most `most` times, and returns how often.

        It returns soon, for the sake of the progress bar and Ctrl-C. After step `most` the loop may pause.
        """

    @abc.abstractmethod
    def flush(self) -> None:
        """Gives the agent every step taken."""

    def call(self, callbacks: Sequence[Callback]) -> bool:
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
        return not any(answer is False or answer is np.False_ for answer in answers)


def transition_leaves(order: Sequence[int], before: Any, actions: Any, outcome: Any) -> list[Any]:
    """A step's leaves in the order of the agent's `transition_spec`."""
    after, reward, terminated, truncated = outcome[:4]
    return [*(before[i] for i in order), actions, reward, *(after[i] for i in order), terminated, truncated]
