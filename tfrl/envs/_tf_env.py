"""The base of tasks written as TensorFlow ops."""

import abc
from typing import Any

import gymnasium
import tensorflow as tf

from tfrl.internal.aliases import Nest, Spec


class TFEnv(abc.ABC):
    """An environment as two pure TensorFlow functions, which `tfrl.train` compiles together with the agent.

    A subclass sets the two specs and writes `reset` and `step`. Both work on a batch: every tensor that
    goes in or out has a leading axis of `num_envs`. All that changes is in `state`, which is any nest
    of tensors. Random ops must be stateless, keyed by `seed`, an int32 `[2]` that is fresh at each call.
    Both are traced without AutoGraph. tfrl counts the steps, and resets each episode that ends.

    Attributes:
        observation_spec: One observation, as any nest of specs or spaces.
        action_spec: One action, as a spec or a space.
        max_episode_steps: Episodes are truncated after this many steps. None sets no limit.
    """

    observation_spec: Spec
    action_spec: Spec
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def reset(self, num_envs: int, seed: tf.Tensor) -> tuple[Any, Any]:
        """Starts `num_envs` episodes. Returns `(state, observations)`."""

    @abc.abstractmethod
    def step(self, state: Nest, actions: tf.Tensor, seed: tf.Tensor) -> tuple[Any, Any, tf.Tensor, tf.Tensor]:
        """Takes one step in every episode. Returns `(state, observations, rewards, terminated)`."""


class TableTask(TFEnv):
    """A task that holds a table, and so knows the regret of each action.

    Its specs may have strings, for which its tensors hold positions.

    Attributes:
        checksum: Of its data. A saved state is restored only if this matches.
    """

    checksum: int

    @abc.abstractmethod
    def regret_ops(self, state: Nest, actions: tf.Tensor) -> tf.Tensor:
        """Each action's expected regret, as float64."""

    @abc.abstractmethod
    def move_to(self, device: str) -> None:
        """Puts its data on the agent's device."""


class Twin(TFEnv):
    """A TensorFlow version of a gymnasium environment, from which it takes its constants."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.observation_spec, self.action_spec = env.observation_space, env.action_space
        self.max_episode_steps = env.spec.max_episode_steps if env.spec else None
        self._task: Any = env.unwrapped
