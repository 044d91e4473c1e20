"""On-policy learning."""

from collections.abc import Callable, Hashable

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.agents._reward_scales import ReturnScale
from tfrl.agents.experience import Checked
from tfrl.agents.trainer import Parts, Trainer
from tfrl.buffers.replay import differs
from tfrl.buffers.rollout import RolloutBuffer
from tfrl.data import Transition
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import widened
from tfrl.learners import RolloutBatch
from tfrl.losses import returns
from tfrl.policies.policy import sum_rows


class OnPolicyTrainer(Trainer):
    """Keeps one rollout, passes over it several times in shuffled minibatches, and drops it.

    The normalisers move only as a round starts, so one policy takes a whole rollout, and the round
    can make up for their move.

    Args:
        explore: From observations to the distribution that their actions were drawn from.
        scheduled: Whether that follows `exploration_steps`.
    """

    def __init__(
        self, parts: Parts, explore: Callable[[Nest], tfp.distributions.Distribution], *, scheduled: bool
    ) -> None:
        config, wiring = parts.config, parts.wiring
        if wiring.targets or wiring.sampler or wiring.episode_policy or len(wiring.bootstrap_probabilities):
            raise ValueError(
                "A Wiring's targets, sampler, episode_policy and bootstrap_probabilities are for off-policy agents."
            )
        super().__init__(parts)
        self._config, self._explore, self._value = config, explore, wiring.value
        self._shuffles = Stream(config.seed, "epochs")
        self._reward_scale = None if parts.reward_moments is None else ReturnScale(parts.reward_moments)
        self.experience.extras["log_prob"] = tf.TensorSpec((), tf.float32)
        self.buffer = RolloutBuffer(self.experience.stored_spec, config.rollout_steps)
        # An action is scored as it is stored, so each step must be stored whole before a schedule moves on.
        self.storing_changes_policy = scheduled
        self._prepare_storing(most_rows=0 if scheduled else 256)

    def named_state(self) -> State:
        return {"shuffle_random": self._shuffles, "reward_scale": self._reward_scale}

    def variant(self) -> Hashable:
        return self.buffer.shape()

    def reserve(self, steps: int, num_envs: int, caller: str) -> int:
        self.buffer.reserve(steps, num_envs, caller)
        if self._reward_scale is not None:
            self._reward_scale.resize(num_envs)
        return self.buffer.count()

    def note_restarts(self, restarted: np.ndarray) -> None:
        if self.buffer.count():
            self.buffer.truncate(restarted)
        elif self._reward_scale is not None:
            self._reward_scale.restart(restarted)

    def due(self, before: Array, num_envs: int, held: Array) -> Array:
        return held // (self._config.rollout_steps * num_envs)

    def steps_between_rounds(self, num_envs: int) -> float:
        return self._config.rollout_steps

    def count(self, gradient_steps: int | None) -> int:
        if gradient_steps is not None:
            raise ValueError(
                f"learn: an on-policy agent takes no gradient_steps, but got {gradient_steps!r}. "
                "Call learn(), which runs all epochs over the rollout."
            )
        return 1

    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        length, width = self.buffer.shape()
        steps = self.buffer.schema.pack(self.buffer.read_ops())
        held = tf.where(count > 0, self.buffer.num_frames(), 0)
        self.buffer.drop_ops(held)
        kept = tf.range(length * width, dtype=tf.int64) < held
        # A user's loop may reset an environment without saying so. Then the next step starts elsewhere.
        following = tf.nest.map_structure(lambda now: _rolled(now, width), steps.observation)
        jumped = differs(steps.next_observation, following) & (tf.range(length * width, dtype=tf.int64) < held - width)
        steps = steps._replace(truncated=steps.truncated | jumped)
        ones = tf.ones_like(steps.reward)
        return self._run(steps, ones, ones, kept, width, continues=True)[0]

    def train_ops(
        self, given: Checked, weights: tf.Tensor, usable: tf.Tensor, *, trajectory: bool
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        steps, discount, kept = self.experience.steps(given, trajectory=trajectory)
        width = tf.shape(given.leaves[0])[0]
        return self._run(self._completed(steps), discount, weights, kept & usable, width, continues=False)

    def _write_ops(self, steps: Transition, count: tf.Tensor, at_once: bool) -> None:
        self.buffer.write_ops(self.buffer.schema.flatten(self._completed(steps), "observe"), count)

    def _transitions_implied(self) -> tf.Tensor:
        return self.learner.step * self._config.batch_size // self._config.epochs

    def _completed(self, steps: Transition) -> Transition:
        """With all their extras."""

        def log_prob() -> tf.Tensor:
            return tf.cast(sum_rows(self._explore(steps.observation).log_prob(self._scorable(steps))), tf.float32)

        return self._with_extras(steps, log_prob=log_prob)

    def _scorable(self, steps: Transition) -> tf.Tensor:
        """Floats stay in their own units, because rescaling could round one off the bound that has its mass."""
        actions = self.experience.actions
        return actions.encode(steps.action) if actions.discrete else steps.action

    def _run(
        self, steps: Transition, discount: tf.Tensor, weights: tf.Tensor, kept: tf.Tensor, width: Array, continues: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """All epochs over the `kept` rows. Every leaf is `[T * width, ...]`, one time step after another.

        Returns the learner's report, and the size of each row's advantage.
        """

        def grid(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(x, [-1, width])

        self.preprocessor.update(steps.observation, kept)
        self.preprocessor.share()
        rewards, gamma, present = grid(steps.reward), grid(self._numbers.gamma * discount), grid(kept)
        terminated, truncated = grid(steps.terminated), grid(steps.truncated)
        if self._reward_scale is not None:
            rewards = self._reward_scale(rewards, terminated | truncated, gamma, present, continues=continues)
        if self._value is None:  # With values of 0 and a lambda of 1, an advantage is the return that followed.
            values, next_values, decay = tf.zeros_like(steps.reward), tf.zeros_like(steps.reward), 1.0
        else:
            values, next_values = (
                tf.cast(self._value(x)[:, 0], tf.float32) for x in (steps.observation, steps.next_observation)
            )
            decay = self._numbers.gae_lambda
        last = ~_rolled(present, 1)  # No kept step follows.
        advantages = returns.build_gae(
            rewards, grid(values), grid(next_values), terminated, truncated | last, gamma, decay
        )
        advantages = tf.where(kept, tf.reshape(advantages, [-1]), 0)
        rollout = RolloutBatch(
            observation=steps.observation,
            action=self._scorable(steps),
            log_prob=steps.extras["log_prob"],
            value=values,
            advantage=self._standardized(advantages, tf.cast(kept, tf.float32)),
            returns=values + advantages,
            weight=weights,
            extras={name: extra for name, extra in steps.extras.items() if name != "log_prob"},
        )
        return self._minibatches(rollout, kept), tf.abs(advantages)

    def _standardized(self, advantages: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Over all workers' rollouts, whose sizes may differ."""
        if self._workers.count == 1:
            return returns.build_standardized(advantages, weights)
        rows = tf.reduce_sum(weights)
        mean = tf.math.divide_no_nan(tf.reduce_sum(weights * advantages), rows)
        spread = tf.sqrt(tf.math.divide_no_nan(tf.reduce_sum(weights * tf.square(advantages - mean)), rows))
        # Two points have the moments of a whole rollout, so they stand for it. Our own rows then weigh nothing.
        everyone = self._workers.stack(tf.stack([[mean - spread, mean + spread], [rows, rows]]))
        points, counts = (tf.reshape(part, [-1]) for part in tf.unstack(everyone, axis=1))
        joined = tf.concat([points, advantages], 0), tf.concat([counts, 0 * weights], 0)
        return returns.build_standardized(*joined)[points.shape[0] :]

    def _minibatches(self, rollout: RolloutBatch, kept: tf.Tensor) -> tf.Tensor:
        epochs, size = self._config.epochs, min(self._config.batch_size, kept.shape[0] or self._config.batch_size)
        rows = tf.reduce_sum(tf.cast(kept, tf.int64))
        each_epoch = tf.reduce_max(self._workers.stack((rows + size - 1) // size))
        seed = self._shuffles.at(self.learner.step)
        keys = tf.random.stateless_uniform([epochs, tf.size(kept)], seed, 0, 2**30, tf.int32)
        orders = tf.reshape(tf.argsort(tf.where(kept, keys, 2**30)), [-1])  # In each epoch, the kept rows first.

        wide = tf.nest.map_structure(widened, rollout)

        def minibatch(i: tf.Tensor, _: tf.Tensor) -> RolloutBatch:
            # XLA needs one shape, so an epoch's last minibatch is filled with rows that weigh nothing.
            places = i % each_epoch * size + tf.range(size, dtype=tf.int64)
            chosen = tf.gather(orders, i // each_epoch * tf.size(kept, tf.int64) + places % tf.maximum(rows, 1))
            weight = tf.cast(places < rows, tf.float32)
            batch = tf.nest.map_structure(lambda x, like: tf.cast(tf.gather(x, chosen), like.dtype), wide, rollout)
            return batch._replace(weight=batch.weight * tf.math.divide_no_nan(weight, tf.reduce_mean(weight)))

        return self.learner.run_ops(epochs * each_epoch, minibatch)


def _rolled(values: tf.Tensor, rows: int) -> tf.Tensor:
    """With the first rows moved to the end. A GPU has `tf.roll` for few dtypes."""
    return tf.concat([values[rows:], values[:rows]], 0)
