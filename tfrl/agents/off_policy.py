"""Off-policy learning, from the agent's own replay or from a log."""

import dataclasses
import functools
import math

import numpy as np
import tensorflow as tf

from tfrl.agents._config import OffPolicyConfig
from tfrl.agents._reward_scales import ExplorersScale, RewardScale
from tfrl.agents.experience import Checked
from tfrl.agents.trainer import Parts, Trainer
from tfrl.base.state import walk
from tfrl.buffers import (
    HindsightSampler,
    NStepSampler,
    PrioritizedSampler,
    ReplayMemory,
    Sample,
    Sampler,
    UniformSampler,
)
from tfrl.buffers.replay import LINK
from tfrl.buffers.ring import item_bytes
from tfrl.buffers.samplers import n_steps
from tfrl.data import Transition
from tfrl.envs import Environment
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Seed
from tfrl.internal.runtime.compiled import Compiled, bucket, pad
from tfrl.internal.runtime.devices import current_device
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter, gather
from tfrl.internal.storage import checksum
from tfrl.learners import Batch
from tfrl.networks import WithPrior

_LOG_CHUNK_BYTES = 2**22
_MEASURED_TOGETHER = 8


class OffPolicyTrainer(Trainer):
    """Keeps the newest transitions, and takes each gradient step on a fresh sample of them."""

    def __init__(self, parts: Parts) -> None:
        config, wiring = parts.config, parts.wiring
        for name in (name for name in ("value", "recurrent") if getattr(wiring, name) is not None):
            raise ValueError(f"A Wiring's {name} is for on-policy agents, whose config_class is an OnPolicyConfig.")
        interval = config.target_update_interval
        super().__init__(parts, targets=wiring.targets, tau=config.tau, target_update_interval=interval)
        self._config, self.sampler = config, _sampler(config, wiring.sampler)
        self._samplers = tuple(part for _, part in walk({"": self.sampler}) if isinstance(part, Sampler))
        for sampler in self._samplers:
            sampler.check_spec(parts.preprocessor.observation_spec)
        # XLA can't call Python, so then it compiles only what lies between two draws.
        self._compiles_steps = self.jit_compile and any(sampler.calls_python for sampler in self._samplers)
        self.jit_compile &= not self._compiles_steps
        self._mask_probabilities = np.array(wiring.bootstrap_probabilities)
        self._mask_draws = Stream(config.seed, "bootstrap") if len(self._mask_probabilities) else None
        if self._mask_draws is not None:
            self.experience.extras["bootstrap_masks"] = tf.TensorSpec(self._mask_probabilities.shape, tf.bool)
        self.learning_starts = config.learning_starts
        # The rounds that are taken as one. The buffer must hold all their steps.
        wanted, held = math.ceil(config.group_updates / config.gradient_steps), config.buffer_size // config.train_every
        self._grouped = max(min(wanted, held), 1)
        if (moments := parts.reward_moments) is not None and isinstance(wiring.network, WithPrior):
            self._reward_scale = ExplorersScale(moments, wiring.network, config.gamma)
        elif moments is not None:
            self._reward_scale = RewardScale(moments)
        self._unmeasured = counter()  # How many of the newest transitions the normalisers have yet to take in.
        if config.buffer_device is not None:
            with tf.device(config.buffer_device):
                self.jit_compile &= current_device() == self.env_steps.device  # An XLA call stays on one device.
        self.replay = self.new_replay(config.buffer_size)
        self.buffer = self.replay.buffer
        self.last_log = counter(-1)  # The checksum of the log that it last learnt from.
        self._prepare_storing(most_rows=64)

    def named_state(self) -> State:
        return {
            "bootstrap_random": self._mask_draws,
            "last_log": self.last_log,
            "sampler": self.sampler,
            "reward_scale": self._reward_scale,
            "unmeasured": self._unmeasured,
        }

    def new_replay(self, size: int) -> ReplayMemory:
        return ReplayMemory(
            self.experience.stored_spec,
            lambda: self._numbers.gamma,
            linked=any(sampler.follows_episodes for sampler in self._samplers),
            priority_exponent=self.sampler.priority_exponent,
            max_length=size,
            share_frames=self._config.share_frames,
            seed=self._config.seed,
            device=self._config.buffer_device,
            jit_compile=self.jit_compile,
        )

    def reserve(self, steps: int, num_envs: int, caller: str) -> int:
        self.replay.expect(num_envs)
        return 0

    def make_room(self, rows: int) -> float:
        return self.buffer.ring.make_room(rows)

    def set_env(self, env: Environment) -> None:
        for sampler in self._samplers:
            sampler.set_env(env)

    def take_error(self) -> Exception | None:
        errors = [sampler.error for sampler in self._samplers]
        for sampler in self._samplers:
            sampler.error = None
        return next(filter(None, errors), None)

    def note_restarts(self, restarted: np.ndarray) -> None:
        self.replay.note_restarts(restarted)

    def due(self, before: Array, num_envs: int, held: Array) -> Array:
        every, larger = self._config.train_every, max if isinstance(before, int) else tf.maximum

        def groups(steps: Array) -> Array:
            return (larger(steps, self.learning_starts) // every - self.learning_starts // every) // self._grouped

        return (groups(before + num_envs) - groups(before)) * (self._grouped * self._config.gradient_steps)

    def steps_between_rounds(self, num_envs: int) -> float:
        return self._grouped * self._config.train_every / num_envs

    def count(self, gradient_steps: int | None) -> int:
        return checks.count("gradient_steps", self._config.gradient_steps if gradient_steps is None else gradient_steps)

    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        if self.preprocessor.statistics or self._reward_scale is not None:
            self._measure_newest_ops(count > 0)
        self.share_statistics()
        return self.learn_from_ops(self.replay, count)

    def share_statistics(self) -> None:
        """Merges what all workers' normalisers have taken in."""
        self.preprocessor.share()
        if self._reward_scale is not None:
            self._reward_scale.share()

    def store_in_ops(
        self, replay: ReplayMemory, steps: Transition, count: tf.Tensor, number: tf.Tensor, new: tf.Tensor
    ) -> None:
        """Puts the first `count` transitions in any replay. The normalisers take them in only if they are `new`.

        `number` is that of the first, and decides the bootstrap masks.
        """
        replay.store_ops(self._completed(steps, number), count)
        self._measure_ops(steps, new & (tf.range(steps.reward.shape[0], dtype=tf.int64) < count))

    def learn_from_ops(self, replay: ReplayMemory, count: tf.Tensor) -> tf.Tensor:
        """Takes `count` gradient steps on samples from any replay, and returns the learner's report."""

        def next_batch(_: tf.Tensor, seed: Seed) -> Batch:
            sample = self.sampler.sample(replay, self._config.batch_size, seed, self.learner.step.read_value())
            if not isinstance(sample, Sample):
                raise TypeError(
                    f"{type(self.sampler).__name__}.sample must return a Sample, as replay.take(ids) does, but "
                    f"returned {type(sample).__name__}."
                )
            return self._batch(*sample[:4])

        def reprioritize(batch: Batch, priorities: tf.Tensor, applied: tf.Tensor) -> None:
            replay.reprioritize_ops(batch.ids, tf.where(applied, priorities, math.nan))

        feedback = None if self.sampler.priority_exponent is None else reprioritize
        return self.learner.run_ops(count, next_batch, feedback, compile_steps=self._compiles_steps)

    def train_ops(
        self, given: Checked, weights: tf.Tensor, usable: tf.Tensor, *, trajectory: bool
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        steps, discount, kept = self.experience.steps(given, trajectory=trajectory)
        steps = self._with_extras(steps)
        # Where nothing is observed, the batches are all that the normalisers can learn from.
        nothing_observed = self.env_steps == self._unmeasured  # Or nothing that they have taken in.
        self._measure_ops(steps, kept & usable & nothing_observed)
        self.share_statistics()
        weight, discount = tf.cast(kept, tf.float32), self._numbers.gamma * discount
        if trajectory:
            rows, width = tf.range(tf.size(kept, tf.int64)), tf.shape(given.leaves[0], tf.int64)[0]
            goes_on = ~steps.truncated & (rows < tf.size(kept, tf.int64) - width)
            table = (steps, discount, width * tf.cast(goes_on, tf.int64))

            def read(items: tf.Tensor) -> Nest:
                return tf.nest.map_structure(lambda x: gather(x, tf.minimum(items, rows[-1])), table)

            # XLA needs fixed shapes, so a dropped row is replaced by a kept one: it then can't put a
            # pair from two episodes before a network.
            steps, discount = n_steps(read, tf.where(kept, rows, tf.argmax(weight)), self.sampler.n_step)
        steps = self._completed(steps, -(self.learner.step + 1) * 2**24)  # No stored transition has these numbers.
        weight = tf.where(usable, weight, 0)  # Other workers' batches may be usable.
        batch = self._batch(steps, discount, weights * tf.math.divide_no_nan(weight, tf.reduce_mean(weight)))
        some = tf.reduce_max(self._workers.stack(tf.cast(tf.reduce_any(kept) & usable, tf.int64)))
        return self.learner.once_ops(some > 0, batch)

    def _write_ops(self, steps: Transition, count: tf.Tensor, at_once: bool) -> None:
        if at_once:
            self.store_in_ops(self.replay, steps, count, self.env_steps, tf.constant(True))
        else:
            self.replay.store_ops(self._completed(steps, self.env_steps), count)
            self._unmeasured.assign_add(count)

    def _measure_ops(self, steps: Transition, counted: tf.Tensor) -> None:
        """Gives the normalisers the `counted` rows."""
        for observations in max((sampler.observations_to_measure(steps) for sampler in self._samplers), key=len):
            self.preprocessor.update(observations, counted)
        if self._reward_scale is not None:
            self._reward_scale.update(steps, counted)

    def _measure_newest_ops(self, due: tf.Tensor) -> None:
        """If a round is `due`, gives the normalisers what has been stored since the last."""
        oldest, end = self.replay.span()
        rows = tf.where(due, self._unmeasured.read_value(), 0)

        def measure(first: tf.Tensor) -> list[tf.Tensor]:
            ids = first + tf.range(_MEASURED_TOGETHER, dtype=tf.int64)
            self._measure_ops(self.replay.take(ids).transitions, ids < end)
            return [first + _MEASURED_TOGETHER]

        tf.while_loop(lambda first: first < end, measure, [tf.maximum(oldest, end - rows)], parallel_iterations=1)
        self._unmeasured.assign_sub(rows)

    def _transitions_implied(self) -> tf.Tensor:
        return self.learner.step * self._config.train_every // self._config.gradient_steps

    def _completed(self, steps: Transition, number: tf.Tensor) -> Transition:
        """With all their extras."""
        if (stream := self._mask_draws) is None:
            return self._with_extras(steps)

        def masks() -> tf.Tensor:
            numbers = number + tf.range(tf.size(steps.reward, tf.int64))
            return stream.uniform(numbers[:, None], np.arange(len(self._mask_probabilities))) < self._mask_probabilities

        return self._with_extras(steps, bootstrap_masks=masks)

    def _batch(self, steps: Transition, discount: tf.Tensor, weight: tf.Tensor, ids: tf.Tensor | None = None) -> Batch:
        actions, extras = self.experience.actions, dict(steps.extras)
        action, masks, _ = actions.encode(steps.action), extras.pop("bootstrap_masks", None), extras.pop(LINK, None)
        if (shape := steps.reward.shape).rank > 1:  # A sampler has drawn sequences.
            action = actions.map(lambda part, x: x if part.discrete else tf.reshape(x, [*shape, part.size]), action)
        return Batch(
            steps.observation,
            action,
            steps.reward / self.reward_unit(),
            steps.next_observation,
            steps.terminated,
            discount,
            weight,
            masks,
            ids,
            extras,
        )


class LogReplay:
    """A replay that holds one log, and the compiled calls that fill it and learn from it."""

    def __init__(self, trainer: OffPolicyTrainer, rows: int) -> None:
        self.rows, self._trainer = rows, trainer
        with tf.device(trainer.env_steps.device):
            self._replay = trainer.new_replay(rows)
        compiled = functools.partial(Compiled, jit_compile=trainer.jit_compile, variant=trainer.variant)
        self.learn, self._store = compiled(self._learn_ops), compiled(self._store_ops)

    def fill(self, given: Checked) -> None:
        """Starts afresh, so that nothing outside the agent's own variables decides how training goes on."""
        buffer, trainer, mark = self._replay.buffer, self._trainer, checksum(given.leaves)
        size = bucket(min(_LOG_CHUNK_BYTES // item_bytes(buffer.schema.specs), self.rows))
        new = np.bool_(trainer.last_log.numpy() != mark)  # The normalisers must not count the same log again.
        buffer.clear()
        buffer.ring.rewind()
        for start in range(0, self.rows, size):
            chunk = (pad(leaf[start : start + size], size) for leaf in given.leaves)
            buffer.ring.make_room(count := min(self.rows - start, size))
            self._store(np.int64(count), np.int64(start), new, *chunk, extras=given.extras)
        trainer.last_log.assign(mark)
        trainer.share_statistics()

    def _store_ops(
        self, count: tf.Tensor, start: tf.Tensor, new: tf.Tensor, *leaves: tf.Tensor, extras: tuple[str, ...]
    ) -> list[tf.Tensor]:
        steps, _, _ = self._trainer.experience.steps(Checked(list(leaves), extras))
        self._trainer.store_in_ops(self._replay, steps, count, start, new)
        return []

    def _learn_ops(self, count: tf.Tensor) -> list[tf.Tensor]:
        report = self._trainer.learn_from_ops(self._replay, count)
        self._trainer.advance_clock_ops()
        return [report]


def _sampler(config: OffPolicyConfig, own: Sampler | None) -> Sampler:
    if own is None:
        exponents = config.priority_exponent, config.importance_exponent, config.importance_steps
        starts = PrioritizedSampler(*exponents) if config.prioritized else UniformSampler()
        if config.hindsight and config.clip_rewards:
            raise ValueError(
                "hindsight takes its rewards from compute_reward, so clip them there, not by clip_rewards."
            )
        if config.hindsight:
            return HindsightSampler(config.hindsight_probability, config.n_step, starts)
        return NStepSampler(config.n_step, starts) if config.n_step > 1 else starts
    defaults = {field.name: field.default for field in dataclasses.fields(OffPolicyConfig)}
    honoured = {
        "n_step": own.n_step,
        "hindsight": isinstance(own, HindsightSampler),
        "prioritized": own.priority_exponent is not None,
        "priority_exponent": own.priority_exponent,
    }
    for name in (*honoured, "hindsight_probability", "importance_exponent", "importance_steps"):
        if (value := getattr(config, name)) not in (defaults[name], honoured.get(name)):
            raise ValueError(
                f"The Wiring's sampler, {type(own).__name__}, would ignore {name}={value}. Leave that option out, and "
                "build the sampler on NStepSampler, PrioritizedSampler or HindsightSampler, which take such numbers."
            )
    return own
