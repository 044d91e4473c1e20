"""The interface through which several environments are stepped, and its plainest form: a list of them.

Observations and actions cross it as flat leaves with one row for each environment. Observations are
copied at once, because an environment may reuse its array.
"""

import abc
import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tfrl.internal.aliases import Array, Nest
from tfrl.specs import DiscreteSpec
from tfrl.specs.validation import Schema

OLD_GYM = (
    "An environment written for the old gym API needs a wrapper such as shimmy.GymV21CompatibilityV0(env=env), "
    "or a port to gymnasium: reset(seed=...) returns (observation, info), and step returns "
    "(observation, reward, terminated, truncated, info)."
)

_FRAMES_PER_SECOND = 10


class Outcome(NamedTuple):
    observations: list[Array]  # Where the step led: an episode's true last observation, if it ended.
    rewards: Array
    terminated: Array
    truncated: Array
    restarted: list[Array] | None  # If any episode ended, the same with the next ones' first observations.
    infos: Sequence[Mapping[str, Any]] = ()  # If the group `keeps_infos`, each environment's.


class Group(abc.ABC):
    """Several environments with the same spaces."""

    has_regret = False
    keeps_infos = False

    def __init__(self, cores: Sequence[Any], size: int, observation_space: Any, action_space: Any) -> None:
        self.cores = cores  # The unwrapped environments, which tell whether two groups are the same.
        self.size = size
        self.observations = Schema(observation_space, "observation")
        self.actions = Schema(action_space, "action", bounded=True)

    @abc.abstractmethod
    def reset(self, seeds: list[int] | None) -> list[Array]: ...

    @abc.abstractmethod
    def step(self, actions: list[np.ndarray]) -> Outcome: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def call(self, name: str, *arguments: Any, **options: Any) -> tuple[Any, ...]:
        """What a method of each environment returns or, for an attribute, its value."""

    @abc.abstractmethod
    def method(self, name: str) -> Callable[..., Any] | None:
        """The first environment's method of that name, through any wrappers, or None."""

    def is_atari(self) -> bool:
        """Whether they are the Arcade Learning Environment's."""
        return any(kind.__module__.partition(".")[0] == "ale_py" for core in self.cores for kind in type(core).__mro__)

    @contextlib.contextmanager
    def filming(self) -> Iterator[tuple[Callable[[], Any], float]]:
        """Gives a function that returns a frame of the first environment, and the frames in a second."""
        if self.call("render_mode")[0] != "rgb_array":
            raise ValueError("For a video, make the environment with render_mode='rgb_array'.")
        yield lambda: self.call("render")[0], self.call("metadata")[0].get("render_fps") or _FRAMES_PER_SECOND

    def state(self) -> tuple[Any, list[Any]]:
        """If variables hold the episodes in progress: plain data that identifies the task, and those variables."""
        return None, []

    def _leaves(self, observation: Nest) -> list[np.ndarray]:
        return list(map(np.array, self.observations.flatten(observation, "The environment")))


class EnvList(Group):
    """Single environments, stepped one after another."""

    def __init__(self, envs: Sequence[gymnasium.Env]) -> None:
        first = envs[0]
        super().__init__([env.unwrapped for env in envs], len(envs), first.observation_space, first.action_space)
        require_distinct(self.cores)
        for env in envs:
            if (env.observation_space, env.action_space) != (first.observation_space, first.action_space):
                raise ValueError(f"Every environment must have the same spaces, but {env} and {first} differ.")
            if len(inspect.signature(env.reset).parameters) == 0:
                raise TypeError(f"{env}'s reset takes no seed. {OLD_GYM}")
        self._envs = envs
        self._before_reset: Callable[[gymnasium.Env], None] | None = None

    def reset(self, seeds: list[int] | None) -> list[Array]:
        return _columns(self._reset(env, seeds[i] if seeds else None) for i, env in enumerate(self._envs))

    def step(self, actions: list[np.ndarray]) -> Outcome:
        reached, signals, infos, firsts = [], [], [], {}
        for env, action in zip(self._envs, rows(self.actions, actions), strict=True):
            result = env.step(action)
            if len(result) != 5:
                raise TypeError(f"{env}'s step returned {len(result)} values. {OLD_GYM}")
            observation, reward, terminated, truncated, info = result
            reached.append(self._leaves(observation))
            signal = reward, terminated, truncated
            signals.append(tuple(map(_scalar, signal)) if np.ndarray in map(type, signal) else signal)
            if self.keeps_infos:
                infos.append(dict(info))  # A reset may edit it.
            if terminated or truncated:
                if self._before_reset is not None:
                    self._before_reset(env)
                firsts[len(reached) - 1] = self._reset(env, None)
        rewards, ended, cut = _columns(signals)
        restarted = _columns(firsts.get(i, leaves) for i, leaves in enumerate(reached)) if firsts else None
        return Outcome(_columns(reached), rewards, ended, cut, restarted, infos)

    def call(self, name: str, *arguments: Any, **options: Any) -> tuple[Any, ...]:
        return tuple(called(env.get_wrapper_attr(name), arguments, options) for env in self._envs)

    def method(self, name: str) -> Callable[..., Any] | None:
        return method_of(self._envs[0], name)

    @contextlib.contextmanager
    def filming(self) -> Iterator[tuple[Callable[[], Any], float]]:
        """One that was made without a render mode has one meanwhile. After an episode's end, the frame is its last."""
        env, last = self._envs[0], list[Any]()
        if (mode := env.render_mode) is None and "rgb_array" not in (env.metadata.get("render_modes") or ["rgb_array"]):
            raise ValueError(f"{env} can't make a video, since 'rgb_array' isn't among its render modes.")
        if type(env.unwrapped).render is gymnasium.Env.render and env.unwrapped is env:
            raise ValueError(f"For a video, {type(env).__name__} needs a method render that returns an RGB array.")
        if mode is None:
            env.unwrapped.render_mode = "rgb_array"
        self._before_reset = lambda ended: last.append(np.array(env.render())) if ended is env else None
        try:
            with super().filming() as (render, rate):
                yield lambda: last.pop() if last else render(), rate
        finally:
            self._before_reset = None
            if mode is None:
                env.unwrapped.render_mode = None

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset(self, env: gymnasium.Env, seed: int | None) -> list[np.ndarray]:
        result = env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(f"{env}'s reset didn't return (observation, info). {OLD_GYM}")
        return self._leaves(result[0])


def method_of(env: gymnasium.Env, name: str) -> Callable[..., Any] | None:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def called(member: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    return member(*arguments, **options) if callable(member) else member


def rows(schema: Schema, leaves: Sequence[np.ndarray]) -> list[Any]:
    """A copy of each row, as gymnasium has it: a scalar for `Discrete`, and otherwise an array."""
    columns = [
        leaf if leaf.ndim == 1 and isinstance(spec, DiscreteSpec) else map(np.array, leaf)
        for leaf, spec in zip(leaves, schema.specs, strict=True)
    ]
    return list(map(schema.pack, zip(*columns, strict=True)))


def _columns(rows: Iterable[Sequence[Any]]) -> list[Any]:
    return list(zip(*rows, strict=True))


def _scalar(value: Any) -> Any:
    """Environments often give a reward or a flag as an array of one."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value


def require_distinct(cores: Sequence[Any]) -> None:
    if len(set(map(id, cores))) < len(cores):
        raise ValueError(
            "One Env object can't serve as several environments. Give a function that makes a new one "
            "each time, such as lambda: gymnasium.make(...)."
        )
