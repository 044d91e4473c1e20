"""Deep Sea, a test of deep exploration (Osband, Aslanides and Cassirer, 2018, arXiv:1806.03335)."""

from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl.envs._tf_env import Twin
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.variables import gather


class DeepSea(gymnasium.Env[np.ndarray, Any]):
    """A dive from the top left of a grid, one row down at each step, and one column to the left or right.

    Going right costs 0.01 / size, and in the bottom right cell it also pays 1. So a random diver is paid
    once in 2^size episodes. The observation is the grid with a 1 at the diver, and all 0 after the last step.

    Args:
        size: The rows, the columns, and the steps in an episode.
        mapping_seed: Decides which of the two actions goes right in each cell. `reset` doesn't change that.
    """

    def __init__(self, size: int = 10, mapping_seed: int = 0, render_mode: None = None) -> None:
        if render_mode is not None:
            raise ValueError("Deep Sea has no render_mode. Its observation is a picture already.")
        self.size = size = checks.count("size", size)
        self.cost = 0.01 / size
        rng = np.random.default_rng(checks.integer("mapping_seed", mapping_seed))
        self.right = rng.integers(2, size=(size, size))
        self.observation_space, self.action_space = spaces.Box(0, 1, (size, size)), spaces.Discrete(2)
        self._row = self._column = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._grid(), {}

    def step(self, action: Array) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"Deep Sea's actions are 0 and 1, but got {action!r}.")
        if self._row == self.size:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call reset.")
        right, last = bool(action == self.right[self._row, self._column]), self.size - 1
        reward = float(self._column == last) - self.cost if right else 0.0
        self._row, self._column = self._row + 1, min(max(self._column + (1 if right else -1), 0), last)
        return self._grid(), reward, self._row == self.size, False, {}

    def _grid(self) -> np.ndarray:
        grid = np.zeros((self.size, self.size), np.float32)
        grid[self._row : self._row + 1, self._column] = 1
        return grid


class DeepSeaTwin(Twin):
    """The state is the row and the column, each `[B]`."""

    def reset(self, num_envs: int, seed: Tensor) -> tuple[Any, Tensor]:
        return self._seen(*tf.unstack(tf.zeros([2, num_envs], tf.int64)))

    def step(self, state: Nest, actions: Tensor, seed: Tensor) -> tuple[Any, Tensor, Tensor, Tensor]:
        task, (row, column), last = self._task, state, self._task.size - 1
        right = actions == gather(task.right.ravel(), row * task.size + column)
        rewards = tf.where(right, tf.cast(column == last, tf.float64) - task.cost, 0)
        column = tf.clip_by_value(tf.where(right, column + 1, column - 1), 0, last)
        return *self._seen(row + 1, column), rewards, row == last

    def _seen(self, row: Tensor, column: Tensor) -> tuple[Any, Tensor]:
        size = self._task.size
        return (row, column), tf.reshape(tf.one_hot(row * size + column, size * size), [-1, size, size])


if "DeepSea-v0" not in gymnasium.registry:
    gymnasium.register("DeepSea-v0", f"{__name__}:DeepSea")
