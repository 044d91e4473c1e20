"""The means of rewards, and of numbers from `info`, over a stretch of steps and over each episode."""

import collections
import numbers
import warnings
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_COLUMNS = ("env_steps", "gradient_steps", "episodes", "episode_return", "episode_length", "reward", "regret", "loss")


class _Means:
    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0])

    def add(self, name: str, total: float, count: int = 1) -> None:
        sums = self._sums[name]
        sums[0] += total
        sums[1] += count

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        means = {name: total / count for name, (total, count) in self._sums.items() if count}
        self._sums.clear()
        return means


class Tally:
    """A key's mean is over the steps whose `info` has it. It gets a name that isn't among the `taken`."""

    def __init__(self, info_keys: Sequence[str], num_envs: int) -> None:
        self._keys, self._seen = info_keys, set[str]()
        self._rewards, self._stretch = _Means(), _Means()
        self._episodes = [_Means() for _ in range(num_envs * bool(info_keys))]

    def add_rewards(self, total: float, count: int) -> None:
        self._rewards.add("reward", total, count)

    def add_infos(self, infos: Sequence[Mapping[str, Any]]) -> None:
        for episode, info in zip(self._episodes, infos, strict=False):
            self._seen.update(map(str, info))
            for key in (key for key in self._keys if info.get(key) is not None):
                if (number := as_number(info[key])) is None:
                    raise TypeError(f"info_keys has {key!r}, but the environment gives {info[key]!r}, not one number.")
                if not np.isnan(number):
                    self._stretch.add(key, number)
                    episode.add(key, number)

    def take_stretch(self, taken: Container[str]) -> dict[str, float]:
        """The means since the last call; nothing if there has been no step."""
        return self._rewards.take() | renamed(self._stretch.take(), taken, "info")

    def take_episode(self, env: int, taken: Container[str]) -> dict[str, float]:
        """The means since that environment's last episode ended."""
        return renamed(self._episodes[env].take(), taken, "info") if self._episodes else {}

    def warn_of_missing_keys(self) -> None:
        if missing := [key for key in self._keys if key not in self._seen]:
            warnings.warn(
                f"info_keys has {missing}, but the environment's info has had only {sorted(self._seen)}.", stacklevel=6
            )


def renamed(numbers: Mapping[str, float], taken: Container[str], source: str) -> dict[str, float]:
    """A user's numbers, with their source in front of any name that is taken, or that every history has."""
    return {f"{source}_{name}" if name in taken or name in _COLUMNS else name: x for name, x in numbers.items()}


def as_number(value: object) -> float | None:
    """A number, a flag or an array of one, as a float. Anything else gives None."""
    if isinstance(value, numbers.Real):
        return float(value)
    array = np.asarray(value if tf.is_tensor(value) or hasattr(value, "__array__") else None)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None
