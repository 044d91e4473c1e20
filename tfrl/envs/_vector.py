"""A gymnasium vector environment as a `Group`."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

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

from tfrl.envs.groups import Group, Outcome, called, method_of, require_distinct
from tfrl.internal.aliases import Array, EnvLike

# The resets of gymnasium's vector wrappers that keep nothing from step to step, or that follow a partial reset.
_HARMLESS_RESETS: set[Any] = {VectorWrapper.reset, VectorObservationWrapper.reset, vector.DictInfoToList.reset}
if tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4):
    _HARMLESS_RESETS.add(vector.RecordEpisodeStatistics.reset)


class Vector(Group):
    """A gymnasium vector environment, in any autoreset mode."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        core = env.unwrapped
        parts = [part.unwrapped for part in core.envs] if isinstance(core, SyncVectorEnv) else []
        super().__init__([core, *parts], env.num_envs, env.single_observation_space, env.single_action_space)
        require_distinct(parts)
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

    def method(self, name: str) -> Callable[..., Any] | None:
        core = self._env.unwrapped
        if isinstance(core, AsyncVectorEnv):  # Its environments are in other processes.
            return method_of(self._spare, name)
        return method_of(core.envs[0], name) if isinstance(core, SyncVectorEnv) else getattr(core, name, None)

    def is_atari(self) -> bool:
        core = self._env.unwrapped
        return any(core.call("has_wrapper_attr", "ale")) if isinstance(core, AsyncVectorEnv) else super().is_atari()

    @functools.cached_property
    def _spare(self) -> gymnasium.Env:
        return cast(AsyncVectorEnv, self._env.unwrapped).env_fns[0]()

    def close(self) -> None:
        self._env.close()
        if "_spare" in vars(self):
            self._spare.close()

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
