"""Tiny environments whose right answers are known, so that a wrong update shows in seconds."""

from collections.abc import Callable, Collection
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.envs import TFEnv
from tfrl.internal.aliases import Array, Nest

UNIT = spaces.Box(-1, 1, (1,), np.float32)
SIGNS = spaces.Discrete(3, start=-1)


class Probe(gymnasium.Env):
    """An environment with one state, `[0]`. With rewards of 1 and only truncation, its value is 1 / (1 - gamma).

    Args:
        length: The steps in an episode.
        ending: Which flags the last step sets: "terminated", "truncated" or both.
        reward: A function of the action.
        action_space: Any gymnasium space.
    """

    observation_space = UNIT

    def __init__(
        self,
        length: int = 1,
        ending: Collection[str] = ("terminated",),
        reward: Callable[[Any], float] = lambda action: 1.0,
        action_space: gymnasium.Space[Any] = UNIT,
    ) -> None:
        self.action_space, self._length, self._reward = action_space, length, reward
        self._flags = ["terminated" in ending, "truncated" in ending]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: Array) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        terminated, truncated = (flag and self._steps >= self._length for flag in self._flags)
        return np.zeros(1, np.float32), self._reward(action), terminated, truncated, {}


class Match(gymnasium.Env):
    """A one-step environment. The observation is `[-1]` or `[1]`, and the reward is `-|action - share * observation|`.

    Args:
        action_space: `Box(-1, 1, (1,))`, where `share` is 0.5; or `Discrete(3, start=-1)`, where it is 1.
    """

    observation_space = UNIT

    def __init__(self, action_space: gymnasium.Space[Any] = UNIT) -> None:
        if action_space not in (UNIT, SIGNS):
            raise ValueError(f"action_space must be {UNIT} or {SIGNS}, but is {action_space}.")
        self.action_space, self.share = action_space, 1 if action_space == SIGNS else 0.5

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._sign = self.np_random.choice([-1.0, 1.0], 1).astype(np.float32)
        return self._sign, {}

    def step(self, action: Array) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return self._sign, -float(np.abs(action - self.share * self._sign).sum()), True, False, {}


class GraphMatch(TFEnv):
    """`Match` as a `TFEnv`, with a new sign at each of up to 3 steps. Two 1s in a row end an episode.

    Its draws are the same with and without XLA.
    """

    observation_spec, max_episode_steps = UNIT, 3

    def __init__(self, action_space: gymnasium.Space[Any] = UNIT) -> None:
        self.action_spec, self.share = action_space, Match(action_space).share

    def reset(self, num_envs: int, seed: tf.Tensor) -> tuple[Any, Any]:
        sign = 2 * tf.random.stateless_uniform([num_envs, 1], seed, 0, 2, tf.int32) - 1
        return {"sign": sign}, sign

    def step(self, state: Nest, actions: tf.Tensor, seed: tf.Tensor) -> tuple[Any, Any, tf.Tensor, tf.Tensor]:
        miss = tf.reshape(tf.cast(actions, tf.float32), [-1, 1]) - self.share * tf.cast(state["sign"], tf.float32)
        following, sign = self.reset(miss.shape[0], seed)
        return following, sign, -tf.abs(miss[:, 0]), (sign + state["sign"])[:, 0] == 2
