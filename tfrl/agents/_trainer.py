"""The part in which off-policy and on-policy agents differ."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents._config import AgentConfig
from tfrl.agents._experience import Experience
from tfrl.agents._wiring import Wiring
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.workers import counter
from tfrl.learners import Learner


class Regime(tf.Module, metaclass=abc.ABCMeta):
    """How an agent keeps its experience, when it learns, and how batches are made for its learner.

    Methods named `*_ops` build graph ops, on the flat leaves that `Experience` gives.

    Attributes:
        learning_starts: The transitions for which `tfrl.train` takes uniform actions.
        parcel_rows: The most transitions to store in one call.
        jit_compile: Whether XLA compiles the whole of a call that stores or learns.
        storing_changes_policy: Whether a step must be stored before the next action is chosen.
    """

    buffer: Any
    learning_starts = 0
    parcel_rows: int
    storing_changes_policy = False

    def __init__(
        self, config: AgentConfig, numbers: Numbers, wiring: Wiring, experience: Experience, **targets: Any
    ) -> None:
        super().__init__()
        self.learner = Learner(
            wiring.objectives,
            optimizer=config.optimizer,
            learning_rate=config.learning_rate,
            max_grad_norm=config.max_grad_norm,
            seed=config.seed,
            jit_compile=config.jit_compile,
            **targets,
        )
        self.env_steps = counter()
        self.workers = self.learner.workers
        # An all-reduce stays outside XLA, and so does a write to a variable on several devices.
        self.jit_compile = config.jit_compile and self.workers.strategy is None
        self._experience = experience
        self._preprocessor = wiring.network.preprocessor
        self._numbers = numbers

    def variant(self) -> Hashable:
        """What the ops were traced for, besides their arguments."""
        return ()

    def reserve(self, steps: int, num_envs: int, caller: str) -> int:
        """Makes room for that many steps, and for all until the next round, or refuses.

        Returns how many stored transitions count towards that round, for `due`.
        """
        return 0

    def note_restarts(self, restarted: np.ndarray) -> None:
        """Records that the next steps of these environments `[num_envs]` are the first of an episode."""

    @abc.abstractmethod
    def due(self, before: Any, num_envs: int, held: Any) -> Any:
        """The count for `learn_ops` that a step earns, after `before` transitions and with `held` now stored.

        It takes and gives integers, or int64 tensors. 0 means that no round is due.
        """

    @abc.abstractmethod
    def steps_between_rounds(self, num_envs: int) -> float:
        """On average, of every environment."""

    @abc.abstractmethod
    def count(self, gradient_steps: Any) -> int:
        """The count for `learn_ops`, from the argument of `Agent.learn`."""

    @abc.abstractmethod
    def store_ops(self, count: tf.Tensor, leaves: Sequence[tf.Tensor]) -> None:
        """Stores the first `count` transitions."""

    @abc.abstractmethod
    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        """Learns from the buffer, unless `count` is 0, and returns the learner's report."""

    @abc.abstractmethod
    def train_ops(self, leaves: Sequence[tf.Tensor], usable: tf.Tensor, *, trajectory: bool) -> tf.Tensor:
        """Learns from the caller's experience, if it is `usable`, and returns the learner's report."""

    @abc.abstractmethod
    def transitions_implied(self) -> tf.Tensor:
        """How many transitions `tfrl.train` would have taken for the gradient steps so far."""
