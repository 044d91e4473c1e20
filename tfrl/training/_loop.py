"""The base of every loop: on an environment, or on a log."""

import abc
import math
import weakref
from collections.abc import Sequence

import numpy as np

from tfrl.base.agent import BaseAgent
from tfrl.envs import Environment
from tfrl.envs.in_graph import InGraph
from tfrl.internal.aliases import Array, Json
from tfrl.internal.runtime.random import derive
from tfrl.learners import Metrics
from tfrl.specs.types import NOTHING
from tfrl.tables.spec_names import is_named, names_in
from tfrl.training._history import History
from tfrl.training._tally import Tally

_SECONDS = 0.2  # The aim for one compiled call.


class Loop(abc.ABC):
    """Takes an agent through an environment or a log, in steps. Building one checks it, and changes nothing.

    A loop only takes steps. `Run` does what falls between them.

    Attributes:
        total: How many steps this call is to take.
        size: How many of `unit` one step is.
        stride: How far one step moves the `counter`.
        history: What this call has done so far.
        latest: The metrics of the last round of learning.
        noted: The numbers that callbacks have last returned.
    """

    total: int
    unit = "step"
    size = stride = 1

    def __init__(self, agent: BaseAgent) -> None:
        self.agent, self.history, self.latest = agent, History(), Metrics()
        self.noted: dict[str, float] = {}

    @abc.abstractmethod
    def begin(self) -> None:
        """Called once every check has passed."""

    @abc.abstractmethod
    def counter(self) -> int:
        """The agent's count that times callbacks, evaluations and checkpoints."""

    @abc.abstractmethod
    def advance(self, most: int) -> int:
        """Takes at least one step and at most `most`, and returns how many.

        It returns soon, for the sake of the progress bar and Ctrl-C. After step `most` the loop may pause.
        """

    @abc.abstractmethod
    def metrics(self) -> Metrics:
        """For callbacks."""

    def take_means(self, *, last: bool) -> dict[str, float]:
        """What it has tallied since the last call, which may be the `last`."""
        return {}

    def _next_pace(self, pace: int, rate: float) -> int:
        """The steps for a compiled call, after one of `pace` that took `rate` a second.

        Neither the progress bar nor Ctrl-C can reach into a call, so it should be short. But workers' calls must be
        equally long, whatever their clocks say.
        """
        return max(min(int(rate * _SECONDS), 4 * pace), 1) if self.agent.workers.count == 1 else self.total

    def flush(self) -> None:  # noqa: B027
        """Gives the agent every step taken, if some have been held back."""

    def resume(self) -> None:  # noqa: B027
        """Catches up with what others did during a pause."""

    def agreed(self) -> dict[str, Json]:
        """What must be the same for all workers."""
        return {"the number of steps": self.total, "the agent's count of steps": self.counter()}

    def bookmark(self) -> tuple[dict[str, Json], dict[str, Array]]:
        """Where it has got to, besides the agent's own state, as plain data and as tensors."""
        return {}, {}

    def go_to(self, plain: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:  # noqa: B027
        """Goes on from a `bookmark`, which may be that of another loop."""


class EnvLoop(Loop):
    """Steps an environment with an agent that learns. A step is one of every environment."""

    def __init__(self, agent: BaseAgent, env: Environment, steps: int, info_keys: Sequence[str]) -> None:
        super().__init__(agent)
        self._env, self._programs = env, agent.program_cache
        self._info_keys, self._tally = info_keys, Tally(info_keys, env.num_envs)
        self.size = self.stride = env.num_envs
        self.total = -(-steps // env.num_envs)
        agent.begin_call("train")
        self.env_steps = int(agent.env_steps)
        self._held = agent.reserve_round(env.num_envs)
        agent.check_env(env)
        self._bookmark: tuple[Json, dict[str, np.ndarray]] | None = None

    def begin(self) -> None:
        agent, env = self.agent, self._env
        agent.set_env(env)
        if self._bookmark is not None:
            env.go_to(*self._bookmark)
        if (seed := agent.config.seed) is not None:
            env.seed_by_default(derive(seed, f"environment from step {self.env_steps}"))
        if agent.workers.index:
            env.fork(f"worker {agent.workers.index} from step {self.env_steps}")
        agent.provenance.task = env.recipe
        if is_named(env.observation_spec) and not is_named(spec := agent.observation_spec) and spec != NOTHING:
            agent.provenance.columns.setdefault("observation", names_in(env.observation_spec))
        backend = "tf" if isinstance(env.group, InGraph) else "gymnasium"
        agent.provenance.settings.update(num_envs=env.num_envs, backend=backend)
        self.resume()

    def counter(self) -> int:
        return self.env_steps

    def resume(self) -> None:
        agent, env = self.agent, self._env
        with agent.call_lock:
            agent.begin_call("train")
            if agent.program_cache is not self._programs:
                raise ValueError(
                    "train: arms or features were added during the run. Call train again, on an environment with them."
                )
            self.env_steps = int(agent.env_steps)
            self._held = agent.reserve_round(env.num_envs)
            env.group.keeps_infos = bool(self._info_keys)
            env.current_leaves()  # This resets an environment that has lost its episodes.
            another = agent.provenance.last_env is not None and agent.provenance.last_env() is not env
            agent.note_restarts((env.episode_steps == 0) | another)
            agent.provenance.last_env = weakref.ref(env)

    def metrics(self) -> Metrics:
        return Metrics(
            env_steps=self.env_steps,
            gradient_steps=self.agent.count_gradient_steps(),
            episodes=self.history.episode_count(),
            episode_return=self.history.recent_return(),
            **self.latest,
        )

    def take_means(self, *, last: bool) -> dict[str, float]:
        if last:
            self._tally.warn_of_missing_keys()
        return self._tally.take_stretch(self.latest)

    def agreed(self) -> dict[str, Json]:
        return {"num_envs": self.size, **super().agreed(), "the steps of a rollout": self._held}

    def bookmark(self) -> tuple[dict[str, Json], dict[str, Array]]:
        plain, tensors = self._env.bookmark()
        return {"env_steps": self.env_steps, "environment": plain}, tensors

    def go_to(self, plain: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
        if plain.get("env_steps") == self.env_steps:
            self._bookmark = plain["environment"], arrays

    def _note_step(self, regrets: np.ndarray | None = None) -> None:
        """Records the environment's last step, taken from Python, and the episodes that it ended."""
        outcome = self._env.last_outcome
        assert outcome is not None
        self._tally.add_rewards(math.fsum(outcome.rewards), self.size)
        self._tally.add_infos(outcome.infos)
        for episode in self._env.finished:
            regret = () if regrets is None else regrets[episode.env]
            metrics = self.latest | self.noted | self._tally.take_episode(episode.env, self.latest)
            self.history.add_episodes(self.env_steps, episode.total, episode.length, metrics, regret)
