"""Off-policy learning."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrl import _arguments
from tfrl.agents._config import OffPolicyConfig
from tfrl.agents._experience import Experience
from tfrl.agents._regime import Regime
from tfrl.agents._wiring import Wiring
from tfrl.buffers import TFUniformReplayBuffer
from tfrl.learners import Batch


class Replay(Regime):
    """Keeps the newest transitions, and takes each gradient step on a fresh sample of them."""

    parcel_rows = 64

    def __init__(self, config: OffPolicyConfig, wiring: Wiring, experience: Experience) -> None:
        if wiring.value is not None:
            raise ValueError("A Wiring's value is for on-policy agents, whose config_class is an OnPolicyConfig.")
        interval = config.target_update_interval
        super().__init__(
            config, wiring, experience, targets=wiring.targets, tau=config.tau, target_update_interval=interval
        )
        self._config = config
        self.learning_starts = config.learning_starts
        self.storing_changes_policy = config.normalize_observations
        self.buffer = TFUniformReplayBuffer(
            experience.stored_spec, max_length=config.buffer_size, seed=config.seed, jit_compile=config.jit_compile
        )

    def due(self, before: Any, num_envs: int, held: Any) -> Any:
        every, larger = self._config.train_every, max if isinstance(before, int) else tf.maximum
        after = before + num_envs
        rounds = larger(after, self.learning_starts) // every - larger(before, self.learning_starts) // every
        return rounds * self._config.gradient_steps

    def count(self, gradient_steps: Any) -> int:
        steps = self._config.gradient_steps if gradient_steps is None else gradient_steps
        return _arguments.count("gradient_steps", steps)

    def store_ops(self, count: tf.Tensor, leaves: Sequence[tf.Tensor]) -> None:
        self.buffer._in_turn(self.buffer._add_ops, count, *(leaf[None] for leaf in leaves))
        observations = self._experience.transitions.pack(leaves).observation
        self._preprocessor.update(observations, tf.range(leaves[0].shape[0], dtype=tf.int64) < count)

    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        def sample(_: tf.Tensor, seed: tf.Tensor) -> Batch:
            ids, _ = self.buffer._ring.draw([self._config.batch_size], 1, seed)
            steps = self._experience.transitions.pack(self.buffer._ring.read(ids))
            ones = tf.ones_like(steps.reward)
            return self._batch(steps, ones, ones)

        return self.learner._run(count, sample)

    def train_ops(self, leaves: Sequence[tf.Tensor], usable: tf.Tensor, *, trajectory: bool) -> tf.Tensor:
        steps, discount, kept = self._experience.steps(leaves, trajectory=trajectory)
        weight = tf.cast(kept, tf.float32)
        if trajectory:
            # XLA needs fixed shapes, so a dropped row is replaced by a kept one: it then can't put a
            # pair from two episodes before a network.
            rows = tf.where(kept, tf.range(tf.size(kept)), tf.argmax(weight, output_type=tf.int32))
            steps, discount = tf.nest.map_structure(lambda x: tf.gather(x, rows), (steps, discount))
        batch = self._batch(steps, discount, tf.math.divide_no_nan(weight, tf.reduce_mean(weight)))
        # Where nothing is observed, the batches are all that the normaliser can learn from.
        self._preprocessor.update(steps.observation, kept & usable & (self.env_steps == 0))
        return self.learner._run(tf.cast(tf.reduce_any(kept) & usable, tf.int64), lambda *_: batch)

    def transitions_implied(self) -> tf.Tensor:
        return self.learner.step * self._config.train_every // self._config.gradient_steps

    def _batch(self, steps: Any, discount: tf.Tensor, weight: tf.Tensor) -> Batch:
        return Batch(
            observation=steps.observation,
            action=self._experience.actions.encode(steps.action),
            reward=steps.reward,
            next_observation=steps.next_observation,
            terminated=steps.terminated,
            discount=self._gamma() * discount,
            weight=weight,
        )
