"""Two ways to step several gymnasium environments, behind one interface.

Observations and actions cross it as flat leaves with one row for each environment. Observations are
copied at once, because an environment may reuse its array.
"""

import abc
import contextlib
import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import TransformObservation, vector

from tfrl.internal.aliases import Array, EnvLike, Nest
from tfrl.specs import DiscreteSpec
from tfrl.specs.validation import Schema

OLD_GYM = (
    "An environment written for the old gym API needs a wrapper such as shimmy.GymV21CompatibilityV0(env=env), "
    "or a port to gymnasium: reset(seed=...) returns (observation, info), and step returns "
    "(observation, reward, terminated, truncated, info)."
)

_FRAMES_PER_SECOND = 10

# The resets of gymnasium's vector wrappers that keep nothing from step to step, or that follow a partial reset.
_HARMLESS_RESETS: set[Any] = {VectorWrapper.reset, VectorObservationWrapper.reset, vector.DictInfoToList.reset}
if tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4):
    _HARMLESS_RESETS.add(vector.RecordEpisodeStatistics.reset)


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
        _require_distinct(self.cores)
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


class Vector(Group):
    """A gymnasium vector environment, in any autoreset mode."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        core = env.unwrapped
        parts = [part.unwrapped for part in core.envs] if isinstance(core, SyncVectorEnv) else []
        super().__init__([core, *parts], env.num_envs, env.single_observation_space, env.single_action_space)
        _require_distinct(parts)
        self._env = env
        self._separable = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        # Before gymnasium 1.4 the metadata is shared between instances, so the attribute comes first.
        mode = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(mode)
        if self._mode == AutoresetMode.NEXT_STEP and not self._separable and self.size > 1:
            raise self._inseparable(core)
        if self._mode != AutoresetMode.SAME_STEP and self.size > 1:
            for wrapper in _disturbed_wrappers(env, self._mode):
                raise self._inseparable(wrapper)

    def reset(self, seeds: list[int] | None) -> list[Array]:
        seed: Any = seeds if self._separable or seeds is None else seeds[0]
        return self._leaves(self._env.reset(seed=seed)[0])

    def step(self, actions: list[np.ndarray]) -> Outcome:
        with self._last_observations_kept():
            observation, rewards, terminated, truncated, info = self._env.step(
                self.actions.pack([leaf.copy() for leaf in actions])
            )
        leaves, signals = (
            self._leaves(observation),
            (np.array(rewards), np.array(terminated), np.array(truncated)),
        )
        ended = np.logical_or(terminated, truncated)
        infos = [_info_of(info, i) for i in range(self.size)] if self.keeps_infos else ()
        if not ended.any():
            return Outcome(leaves, *signals, None, infos)
        if self._mode == AutoresetMode.NEXT_STEP and ended.all():  # Gymnasium's own way, which every wrapper knows.
            firsts = self._leaves(self._env.step(self.actions.pack(copy.deepcopy(actions)))[0])
            return Outcome(leaves, *signals, firsts, infos)
        if self._mode != AutoresetMode.SAME_STEP:
            return Outcome(leaves, *signals, self._reset_part(ended, leaves), infos)
        last = copy.deepcopy(leaves)
        for i in np.flatnonzero(ended):
            final = info[i]["final_obs"] if isinstance(info, list) else info["final_obs"][i]  # DictInfoToList
            for leaf, value in zip(last, self._leaves(final), strict=True):
                leaf[i] = value
        return Outcome(last, *signals, leaves, infos)

    def call(self, name: str, *arguments: Any, **options: Any) -> tuple[Any, ...]:
        core = self._env.unwrapped
        if name == "render":
            return tuple(self._env.render() or [None] * self.size)
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
            return core.call(name, *arguments, **options)
        return (called(getattr(core, name), arguments, options),) * self.size

    def close(self) -> None:
        self._env.close()

    @contextlib.contextmanager
    def _last_observations_kept(self) -> Iterator[None]:
        """In SameStep mode gymnasium resets before it copies, and loses a last observation in a reused array."""
        core = self._env.unwrapped
        if not (isinstance(core, SyncVectorEnv) and self._mode == AutoresetMode.SAME_STEP):
            yield
            return
        parts, core.envs = core.envs, [TransformObservation(part, copy.deepcopy, None) for part in core.envs]
        try:
            yield
        finally:
            core.envs = parts

    def _reset_part(self, ended: np.ndarray, before: list[np.ndarray]) -> list[np.ndarray]:
        """Resets the ended environments now. Left to itself, NextStep mode would spend a step on that."""
        if ended.all():
            return self.reset(None)
        try:
            after = self._leaves(self._env.reset(options={"reset_mask": ended.copy()})[0])
        except (AssertionError, ValueError) as error:
            raise self._inseparable(self._env) from error
        if not all(np.array_equal(a[~ended], b[~ended], equal_nan=True) for a, b in zip(after, before, strict=True)):
            raise self._inseparable(self._env)
        return after

    def _inseparable(self, part: VectorEnv[Any, Any, Any]) -> ValueError:
        same_step = "vectorization_mode='sync', vector_kwargs={'autoreset_mode': 'SameStep'}"
        return ValueError(
            f"{type(part).__name__} can't reset some of its environments alone, and leave the others as they are. Give "
            "tfrl.envs.make an id, or a function that makes and wraps one environment, and num_envs. Or have gymnasium "
            f"reset within the step, as gymnasium.make_vec(id, num_envs, {same_step}) does."
        )


def called(member: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    return member(*arguments, **options) if callable(member) else member


def _info_of(info: Any, i: int) -> dict[str, Any]:
    """One environment's, from a vector's arrays and their masks. Where it was reset, that is the step's own."""
    if isinstance(info, list):  # DictInfoToList
        return dict(info[i].get("final_info", info[i]))
    present = {key: values for key, values in info.items() if f"_{key}" in info and info[f"_{key}"][i]}
    own: dict[str, Any] = {key: _info_of(x, i) if isinstance(x, dict) else x[i] for key, x in present.items()}
    return own.get("final_info", own)


def _disturbed_wrappers(env: EnvLike, mode: AutoresetMode) -> Iterator[Any]:
    """The wrappers that may mistake a partial reset for a full one. Without autoreset, a user's own is trusted."""
    while isinstance(env, VectorWrapper):
        expects = mode == AutoresetMode.DISABLED and not isinstance(env, vector.NormalizeReward)
        if not (expects or type(env).reset in _HARMLESS_RESETS):
            yield env
        env = env.env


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


def _require_distinct(cores: Sequence[Any]) -> None:
    if len(set(map(id, cores))) < len(cores):
        raise ValueError(
            "One Env object can't serve as several environments. Give a function that makes a new one "
            "each time, such as lambda: gymnasium.make(...)."
        )
