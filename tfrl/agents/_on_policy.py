"""On-policy learning."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from tfrl.agents._reward_scales import ReturnScale
from tfrl.agents._sequences import EpisodeStates, as_sequences, unrolling
from tfrl.agents.experience import Checked
from tfrl.agents.trainer import Parts, Trainer
from tfrl.buffers.replay import differs
from tfrl.buffers.rollout import RolloutBuffer
from tfrl.data import POLICY_STATE, Transition
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import widened
from tfrl.learners import RolloutBatch
from tfrl.losses import returns
from tfrl.policies import NetworkPolicy
from tfrl.policies.distributions import sum_rows
from tfrl.specs.nests import map_leaves


class OnPolicyTrainer(Trainer):
    """Keeps one rollout, passes over it several times in shuffled minibatches, and drops it.

    The normalisers move only as a round starts, so one policy takes a whole rollout, and the round
    can make up for their move.

    Args:
        policy: The one that the actions were drawn from.
        scheduled: Whether that follows `exploration_steps`.
    """

    def __init__(self, parts: Parts, policy: NetworkPolicy, *, scheduled: bool) -> None:
        config, wiring = parts.config, parts.wiring
        if wiring.targets or wiring.sampler or wiring.episode_policy or len(wiring.bootstrap_probabilities):
            raise ValueError(
                "A Wiring's targets, sampler, episode_policy and bootstrap_probabilities are for off-policy agents."
            )
        if (recurrent := wiring.recurrent) is not None:
            objectives = [unrolling(objective, recurrent) for objective in wiring.objectives]
            parts = parts._replace(wiring=dataclasses.replace(wiring, objectives=objectives))
        super().__init__(parts)
        self._config, self._explore, self._value = config, policy.coded_step_ops, wiring.value
        self._recurrent, self._states = recurrent, None
        if recurrent is not None:
            self._states = EpisodeStates(recurrent, self.experience.stored_spec.observation)
            self.experience.extras[POLICY_STATE], self.state_extras = recurrent.state_spec, (POLICY_STATE,)
        self._shuffles = Stream(config.seed, "epochs")
        self._reward_scale = None if parts.reward_moments is None else ReturnScale(parts.reward_moments)
        self.experience.extras["log_prob"] = tf.TensorSpec((), tf.float32)
        self.buffer = RolloutBuffer(self.experience.stored_spec, config.rollout_steps)
        # An action is scored as it is stored, so each step must be stored whole before a schedule moves on.
        self.storing_changes_policy = scheduled
        self._prepare_storing(most_rows=0 if scheduled else 256)

    def named_state(self) -> State:
        return {"shuffle_random": self._shuffles, "reward_scale": self._reward_scale, "episodes": self._states}

    def variant(self) -> Hashable:
        return super().variant(), self.buffer.shape()

    def reserve(self, steps: int, num_envs: int, caller: str) -> int:
        self.buffer.reserve(steps, num_envs, caller)
        if self._reward_scale is not None:
            self._reward_scale.resize(num_envs)
        if self._states is not None:
            self._states.resize(num_envs)
        return self.buffer.count()

    def state_ops(self, observations: Nest) -> list[tf.Tensor]:
        return [] if self._states is None else [self._states.read_ops(tf.range(self.buffer.shape()[1]), observations)]

    def keep_state(self, leaves: Sequence[np.ndarray]) -> None:
        if self._states is not None:
            self._states.assign(*leaves)

    def note_restarts(self, restarted: np.ndarray) -> None:
        if self._states is not None:
            self._states.restart(restarted)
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
        width = given.leaves[0].shape[0] or tf.shape(given.leaves[0])[0]
        return self._run(self._completed(steps), discount, weights, kept & usable, width, continues=False)

    def _write_ops(self, steps: Transition, count: tf.Tensor, at_once: bool) -> None:
        if self._states is not None:
            steps = self._follow_ops(self._states, steps, count)
        self.buffer.write_ops(self.buffer.schema.flatten(self._completed(steps), "observe"), count)

    def _follow_ops(self, states: EpisodeStates, steps: Transition, count: tf.Tensor) -> Transition:
        """Gives the steps their states, unless they have them, and moves those of the environments on."""
        width, offsets = self.buffer.shape()[1], tf.range(steps.reward.shape[0], dtype=tf.int64)
        envs = (self.buffer.num_frames() + offsets) % width
        if POLICY_STATE not in (extras := dict(steps.extras)):
            extras[POLICY_STATE] = states.read_ops(envs, steps.observation)
        _, (following,) = self._explore(steps.observation, [extras[POLICY_STATE]])
        states.advance_ops(tf.where((offsets < count) & (offsets >= count - width), envs, width), steps, following)
        return steps._replace(extras=extras)

    def _transitions_implied(self) -> tf.Tensor:
        return self.learner.step * self._config.batch_size // self._config.epochs

    def _completed(self, steps: Transition) -> Transition:
        """With all their extras."""

        def log_prob() -> tf.Tensor:
            distribution, _ = self._explore(steps.observation, [steps.extras[name] for name in self.state_extras])
            return tf.cast(sum_rows(distribution.log_prob(self._scorable(steps))), tf.float32)

        return self._with_extras(steps, log_prob=log_prob)

    def _scorable(self, steps: Transition) -> Nest:
        """Floats stay in their own units, because rescaling could round one off the bound that has its mass."""
        return self.experience.actions.map(lambda part, x: part.encode(x) if part.discrete else x, steps.action)

    def _inputs(self, steps: Transition) -> tuple[Nest, Nest]:
        """What the networks take before each step, and after it."""
        if self._recurrent is None:
            return steps.observation, steps.next_observation
        before, state = self._recurrent(steps.observation, steps.extras[POLICY_STATE])
        return before, self._recurrent(steps.next_observation, state)[0]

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
            values, next_values = (tf.cast(self._value(x)[:, 0], tf.float32) for x in self._inputs(steps))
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
        config, length = self._config, 1
        if self._recurrent is not None:
            length = min(config.sequence_length, config.batch_size, config.rollout_steps)
            rollout, kept = as_sequences(rollout, kept, steps.terminated | steps.truncated, width, length)
        return self._minibatches(rollout, kept, config.batch_size // length), tf.abs(advantages)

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

    def _minibatches(self, rollout: RolloutBatch, kept: tf.Tensor, size: int) -> tf.Tensor:
        """Learns from the `kept` rows, each a step or a sequence of them, in minibatches of `size`."""
        epochs, size = self._config.epochs, min(size, kept.shape[0] or size)
        rows = tf.reduce_sum(tf.cast(kept, tf.int64))
        each_epoch = tf.reduce_max(self._workers.stack((rows + size - 1) // size))
        seed = self._shuffles.at(self.learner.step)
        keys = tf.random.stateless_uniform([epochs, tf.size(kept)], seed, 0, 2**30, tf.int32)
        orders = tf.reshape(tf.argsort(tf.where(kept, keys, 2**30)), [-1])  # In each epoch, the kept rows first.

        wide = [map_leaves(widened, field) for field in rollout]

        def minibatch(i: tf.Tensor, _: tf.Tensor) -> RolloutBatch:
            # XLA needs one shape, so an epoch's last minibatch is filled with rows that weigh nothing.
            places = i % each_epoch * size + tf.range(size, dtype=tf.int64)
            chosen = tf.gather(orders, i // each_epoch * tf.size(kept, tf.int64) + places % tf.maximum(rows, 1))
            weight = tf.reshape(tf.cast(places < rows, tf.float32), [size] + [1] * (rollout.weight.shape.rank - 1))

            def take(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
                return tf.cast(tf.gather(values, chosen), like.dtype)

            batch = RolloutBatch(*(map_leaves(take, *fields) for fields in zip(wide, rollout, strict=True)))
            return batch._replace(weight=batch.weight * tf.math.divide_no_nan(weight, tf.reduce_mean(weight)))

        return self.learner.run_ops(epochs * each_epoch, minibatch)


def _rolled(values: tf.Tensor, rows: int) -> tf.Tensor:
    """With the first rows moved to the end. A GPU has `tf.roll` for few dtypes."""
    return tf.concat([values[rows:], values[:rows]], 0)
