"""A mask of legal actions, moved from an environment's info into its observation."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.internal.aliases import Array, Nest
from tfrl.specs import Actions
from tfrl.specs.masks import mask_widths
from tfrl.specs.types import category_counts


class LiftedMask(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds `info[key]` to an observation that is a `Dict`. Any other becomes the entry "observation" of one."""

    def __init__(self, env: gymnasium.Env, key: str) -> None:
        super().__init__(env)
        self._key, self._width = key, sum(mask_widths(Actions(env.action_space)).values())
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
        mask = _flat(given, self.action_space)
        if given is None or mask.shape != (self._width,) or not np.isin(mask, (0, 1)).all():
            raise ValueError(
                f"info[{self._key!r}] must have a 0 or 1 for each of {self._width} actions, but is {given!r}."
            )
        return mask.astype(np.int8)


def _flat(mask: Nest, space: Any) -> np.ndarray:
    """One vector, from a mask in the form that `space.sample` takes. For a part without one, all is legal."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping) and mask.keys() <= space.keys():
        return np.hstack([_flat(mask.get(key), part) for key, part in space.items()])
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple) and len(mask) == len(space):
        return np.hstack(list(map(_flat, mask, space)))
    if mask is None:
        return np.ones(sum(category_counts(part.spec).sum() for part in Actions(space).parts if part.discrete))
    return np.hstack(mask) if isinstance(mask, tuple) else np.asarray(mask)  # A MultiDiscrete has one for each entry.
