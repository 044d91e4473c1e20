"""A mask of legal actions, moved from an environment's info into its observation."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.internal.aliases import Array, Nest
from tfrl.specs import Actions
from tfrl.specs.types import category_counts


class LiftedMask(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds `info[key]` to an observation that is a `Dict`. Any other becomes the entry "observation" of one."""

    def __init__(self, env: gymnasium.Env, key: str) -> None:
        super().__init__(env)
        if not (actions := Actions(env.action_space)).discrete:
            raise ValueError(f"action_mask is for discrete actions, but {env} takes {env.action_space}.")
        self._key, self._width = key, int(category_counts(actions.spec).sum())
        self._wraps = not isinstance(env.observation_space, spaces.Dict)
        if self._wraps and key == "observation":
            raise ValueError("action_mask can't be 'observation', which is the key for the rest of the observation.")
        self.observation_space = spaces.Dict(self._joined(env.observation_space, spaces.MultiBinary(self._width)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._joined(observation, self._mask(info, ended=False)), info

    def step(self, action: Array) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        mask = self._mask(info, ended=terminated or truncated)
        return self._joined(observation, mask), reward, terminated, truncated, info

    def _joined(self, observation: Nest, mask: Any) -> dict[str, Any]:
        return {**({"observation": observation} if self._wraps else observation), self._key: mask}

    def _mask(self, info: dict[str, Any], *, ended: bool) -> np.ndarray:
        if self._key not in info:
            if ended:
                return np.zeros(self._width, np.int8)
            raise ValueError(f"action_mask is {self._key!r}, but the environment's info has only {list(info)}.")
        given = info[self._key]
        # Gymnasium gives the mask of a MultiDiscrete as a tuple, with one for each entry.
        mask = np.hstack(given) if isinstance(given, tuple) else np.asarray(given)
        if mask.shape != (self._width,) or not np.isin(mask, (0, 1)).all():
            raise ValueError(
                f"info[{self._key!r}] must have a 0 or 1 for each of {self._width} actions, but is {given!r}."
            )
        return mask.astype(np.int8)
