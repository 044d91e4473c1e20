"""What the ways of running an agent in an environment share."""

import abc
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfrl._random import derive
from tfrl.envs import Environment
from tfrl.learners import Metrics
from tfrl.training._history import History
from tfrl.training._trainees import Trainee

Callback = Callable[[Any, Metrics], Any]


def as_callbacks(given: Iterable[Callback] | Callback) -> list[Callback]:
    callbacks = [given] if callable(given) else list(given)
    if wrong := [callback for callback in callbacks if not callable(callback)]:
        raise TypeError(f"A callback must be a function f(agent, metrics), but got {wrong[0]!r}.")
    return callbacks


def call_all(callbacks: Sequence[Callback], agent: Any, metrics: Metrics) -> bool:
    """Whether to go on."""
    answers = [callback(agent, Metrics(metrics)) for callback in callbacks]
    return not any(answer is False or answer is np.False_ for answer in answers)


class Loop(abc.ABC):
    """Steps an environment with an agent that learns, and keeps the history."""

    def __init__(self, trainee: Trainee, env: Environment) -> None:
        self.history = History()
        self._trainee, self._agent, self._env = trainee, trainee.agent, env
        self._latest = Metrics()
        self._kept = self._agent._kept
        if (seed := self._agent.config.seed) is not None:
            env._seed_by_default(derive(seed, f"environment from step {int(self._agent.env_steps)}"))
        self.resume()

    def resume(self) -> None:
        """Catches up with what others did to the agent or the environment."""
        agent, env = self._agent, self._env
        with agent._lock:
            agent._enter("train")
            if agent._kept is not self._kept:
                raise ValueError(
                    "train: arms were added during the run. Call train again, on an environment with them."
                )
            self.env_steps = int(agent.env_steps)
            self._held = self._trainee.reserve()
            env._leaves()  # This resets an environment that has lost its episodes.
            stepped_last = vars(self._kept).get("last_env", lambda: env)()
            self._trainee.note_restarts((env._lengths == 0) | (stepped_last is not env))
            self._kept.last_env = weakref.ref(env)

    @abc.abstractmethod
    def advance(self, most: int) -> int:
        """Steps every environment at least once and at most `most` times, and returns how often.

        It returns soon, for the sake of the progress bar and Ctrl-C. After step `most` the loop may pause.
        """

    def flush(self) -> None:  # noqa: B027
        """Gives the agent every step taken, if some have been held back."""

    def call(self, callbacks: Sequence[Callback]) -> bool:
        """Calls every callback, and returns whether to go on."""
        self.flush()
        metrics = Metrics(
            env_steps=self.env_steps,
            gradient_steps=self._trainee.gradient_steps(),
            episodes=self.history._count(),
            episode_return=self.history._recent_return(),
            **self._latest,
        )
        return call_all(callbacks, self._agent, metrics)

    def _note_episodes(self) -> None:
        """Records those that the environment's last step, taken from Python, ended."""
        for episode in self._env._finished:
            self.history._add(self.env_steps, episode.total, episode.length, self._latest)
