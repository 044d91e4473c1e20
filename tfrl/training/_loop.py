"""What the ways of running an agent in an environment share."""

import weakref
from typing import Any

from tfrl.envs import Environment
from tfrl.envs.in_graph import InGraph
from tfrl.internal.runtime.random import derive
from tfrl.learners import Metrics
from tfrl.training._course import Course
from tfrl.training._trainees import Trainee


class Loop(Course):
    """Steps an environment with an agent that learns. A step is one of every environment."""

    def __init__(self, trainee: Trainee, env: Environment, steps: int) -> None:
        super().__init__(trainee.agent)
        self._trainee, self._env, self._kept = trainee, env, self.agent._kept
        self.size = self.stride = env.num_envs
        self.total = -(-steps // env.num_envs)
        self.agent._enter("train")
        self.env_steps = int(self.agent.env_steps)
        trainee.reserve()
        self._bookmark: Any = None

    def begin(self) -> None:
        agent, env = self.agent, self._env
        if self._bookmark is not None:
            env._go_to(*self._bookmark)
        if (seed := agent.config.seed) is not None:
            env._seed_by_default(derive(seed, f"environment from step {self.env_steps}"))
        if agent.workers.index:
            env._fork(f"worker {agent.workers.index} from step {self.env_steps}")
        agent.provenance.task = env._recipe
        agent.provenance.settings.update(
            num_envs=env.num_envs, backend="tf" if isinstance(env._group, InGraph) else "gymnasium"
        )
        self.resume()

    def counter(self) -> int:
        return self.env_steps

    def resume(self) -> None:
        agent, env = self.agent, self._env
        with agent.call_lock:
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

    def metrics(self) -> Metrics:
        return Metrics(
            env_steps=self.env_steps,
            gradient_steps=self._trainee.gradient_steps(),
            episodes=self.history._count(),
            episode_return=self.history._recent_return(),
            **self.latest,
        )

    def agreed(self) -> dict[str, Any]:
        return {"num_envs": self.size, **super().agreed(), "the steps of a rollout": self._trainee.reserve()}

    def bookmark(self) -> tuple[dict[str, Any], dict[str, Any]]:
        plain, tensors = self._env._bookmark()
        return {"env_steps": self.env_steps, "environment": plain}, tensors

    def go_to(self, plain: dict[str, Any], arrays: dict[str, Any]) -> None:
        if plain.get("env_steps") == self.env_steps:
            self._bookmark = plain["environment"], arrays

    def _note_episodes(self, regrets: Any = None) -> None:
        """Records those that the environment's last step, taken from Python, ended."""
        for episode in self._env._finished:
            regret = () if regrets is None else regrets[episode.env]
            self.history._add(self.env_steps, episode.total, episode.length, self.latest, regret)
