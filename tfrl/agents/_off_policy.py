"""Off-policy learning."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents._config import OffPolicyConfig
from tfrl.agents._experience import Experience
from tfrl.agents._trainer import Regime
from tfrl.agents._wiring import Wiring
from tfrl.buffers.replay import Memory, n_steps
from tfrl.data import Transition
from tfrl.internal import checks
from tfrl.internal.runtime.compiled import Numbers, gather
from tfrl.internal.runtime.devices import current_device
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.workers import counter
from tfrl.learners import Batch


class Replay(Regime):
    """Keeps the newest transitions, and takes each gradient step on a fresh sample of them."""

    parcel_rows = 64

    def __init__(self, config: OffPolicyConfig, numbers: Numbers, wiring: Wiring, experience: Experience) -> None:
        if wiring.value is not None:
            raise ValueError("A Wiring's value is for on-policy agents, whose config_class is an OnPolicyConfig.")
        interval = config.target_update_interval
        super().__init__(
            config, numbers, wiring, experience, targets=wiring.targets, tau=config.tau, target_update_interval=interval
        )
        self._config, self._mask_chances = config, np.array(wiring.bootstrap_probabilities)
        self._mask_draws = Stream(config.seed, "bootstrap") if len(self._mask_chances) else None
        self.learning_starts = config.learning_starts
        self.storing_changes_policy = config.normalize_observations
        if config.buffer_device is not None:
            with tf.device(config.buffer_device):
                self.jit_compile &= current_device() == self.env_steps.device  # An XLA call stays on one device.
        self._memory = self.new_memory(config.buffer_size)
        self.buffer = self._memory.buffer
        self.last_log = counter(-1)  # A checksum of what it last learnt offline.

    def new_memory(self, size: int) -> Memory:
        return Memory(self._experience.stored_spec, self._config, size, jit_compile=self.jit_compile)

    def reserve(self, steps: int, num_envs: int, caller: str) -> int:
        self._memory.expect(num_envs)
        return 0

    def note_restarts(self, restarted: np.ndarray) -> None:
        self._memory.note_restarts(restarted)

    def due(self, before: Any, num_envs: int, held: Any) -> Any:
        every, larger = self._config.train_every, max if isinstance(before, int) else tf.maximum
        after = before + num_envs
        rounds = larger(after, self.learning_starts) // every - larger(before, self.learning_starts) // every
        return rounds * self._config.gradient_steps

    def steps_between_rounds(self, num_envs: int) -> float:
        return self._config.train_every / num_envs

    def count(self, gradient_steps: Any) -> int:
        steps = self._config.gradient_steps if gradient_steps is None else gradient_steps
        return checks.count("gradient_steps", steps)

    def store_ops(self, count: tf.Tensor, leaves: Sequence[tf.Tensor]) -> None:
        self.store_in(self._memory, self.env_steps, count, leaves, tf.constant(True))

    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        self._preprocessor._share()
        return self.learn_from(self._memory, count)

    def store_in(
        self, memory: Memory, number: tf.Tensor, count: tf.Tensor, leaves: Sequence[tf.Tensor], new: tf.Tensor
    ) -> None:
        """`store_ops` for any memory. `number` is that of the first transition, and decides the bootstrap masks.

        The normaliser counts the transitions only if they are `new`.
        """
        steps, _, _ = self._experience.steps(leaves, trajectory=False)
        memory.store_ops(count, self._with_masks(steps, number))
        self._preprocessor.update(steps.observation, new & (tf.range(leaves[0].shape[0], dtype=tf.int64) < count))

    def learn_from(self, memory: Memory, count: tf.Tensor) -> tf.Tensor:
        """`learn_ops` for any memory."""

        def sample(_: tf.Tensor, seed: tf.Tensor) -> Batch:
            return self._batch(*memory.sample_ops(seed, self.learner.step, self._numbers))

        def reprioritize(batch: Batch, priorities: tf.Tensor, applied: tf.Tensor) -> None:
            buffer: Any = memory.buffer
            buffer._in_turn(buffer._update_ops, batch.ids, tf.where(applied, priorities, math.nan))

        return self.learner.run_ops(count, sample, reprioritize if self._config.prioritized else None)

    def train_ops(self, leaves: Sequence[tf.Tensor], usable: tf.Tensor, *, trajectory: bool) -> tf.Tensor:
        steps, discount, kept = self._experience.steps(leaves, trajectory=trajectory)
        weight, discount = tf.cast(kept, tf.float32), self._numbers.gamma * discount
        if trajectory:
            rows, width = tf.range(tf.size(kept, tf.int64)), tf.shape(leaves[0], tf.int64)[0]
            goes_on = ~steps.truncated & (rows < tf.size(kept, tf.int64) - width)
            table = (steps, discount, width * tf.cast(goes_on, tf.int64))

            def read(items: tf.Tensor) -> Any:
                return tf.nest.map_structure(lambda x: gather(x, tf.minimum(items, rows[-1])), table)

            # XLA needs fixed shapes, so a dropped row is replaced by a kept one: it then can't put a
            # pair from two episodes before a network.
            steps, discount = n_steps(read, tf.where(kept, rows, tf.argmax(weight)), self._config.n_step)
        steps = self._with_masks(steps, -(self.learner.step + 1) * 2**24)  # No stored transition has these numbers.
        weight = tf.where(usable, weight, 0)  # Other workers' batches may be usable.
        batch = self._batch(steps, discount, tf.math.divide_no_nan(weight, tf.reduce_mean(weight)))
        # Where nothing is observed, the batches are all that the normaliser can learn from.
        self._preprocessor.update(steps.observation, kept & usable & (self.env_steps == 0))
        self._preprocessor._share()
        some = tf.reduce_max(self.workers.stack(tf.cast(tf.reduce_any(kept) & usable, tf.int64)))
        return self.learner.run_ops(some, lambda *_: batch)

    def transitions_implied(self) -> tf.Tensor:
        return self.learner.step * self._config.train_every // self._config.gradient_steps

    def _with_masks(self, steps: Transition, number: tf.Tensor) -> Transition:
        if self._mask_draws is None or steps.extras:
            return steps
        numbers = number + tf.range(tf.size(steps.reward, tf.int64))
        draws = self._mask_draws.uniform(numbers[:, None], np.arange(len(self._mask_chances)))
        return steps._replace(extras={"bootstrap_masks": draws < self._mask_chances})

    def _batch(self, steps: Transition, discount: tf.Tensor, weight: tf.Tensor, ids: Any = None) -> Batch:
        return Batch(
            observation=steps.observation,
            action=self._experience.actions.encode(steps.action),
            reward=steps.reward,
            next_observation=steps.next_observation,
            terminated=steps.terminated,
            discount=discount,
            weight=weight,
            bootstrap_masks=dict(steps.extras).get("bootstrap_masks"),
            ids=ids,
        )
