"""The transitions that an off-policy agent keeps, and the batches that are drawn from them."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.buffers import PrioritizedReplayBuffer, TFUniformReplayBuffer
from tfrl.data import Transition
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.workers import unmirrored
from tfrl.losses import returns
from tfrl.specs.nests import map_leaves


class Memory(tf.Module):
    """One row of transitions, in which the environments' steps alternate, so that their number can change.

    With `n_step`, each item has a link: how many items later its episode goes on, or 0 if it doesn't.
    """

    @unmirrored()
    def __init__(self, spec: Transition, config: Any, size: int, *, jit_compile: bool) -> None:
        super().__init__()
        self._config, self._linked = config, config.n_step > 1
        if self._linked:
            spec = spec._replace(extras={**dict(spec.extras), "link": tf.TensorSpec((), tf.int64)})
            self._width = tf.Variable(1, dtype=tf.int64, trainable=False)  # The environments that step together.
        self._layout = _Layout(linked=self._linked, prioritized=config.prioritized)
        options: dict[str, Any] = {"max_length": size, "seed": config.seed, "jit_compile": jit_compile}
        options["device"] = config.buffer_device
        self.buffer = (
            PrioritizedReplayBuffer(spec, priority_exponent=config.priority_exponent, **options)
            if config.prioritized
            else TFUniformReplayBuffer(spec, **options)
        )

    def expect(self, num_envs: int) -> None:
        """Records that the next steps are of that many environments. If they are others, no episode goes on."""
        if self._linked and (width := int(self._width.numpy())) != num_envs:
            self.note_restarts(np.ones(width, bool))
            self._width.assign(num_envs)

    def note_restarts(self, restarted: np.ndarray) -> None:
        """Records that the next steps of these environments `[num_envs]` are the first of an episode."""
        if self._linked and restarted.any():
            newest = self.buffer._ring.span()[1] - len(restarted) + tf.range(len(restarted), dtype=tf.int64)
            # Items from before the number of environments changed have been dealt with.
            self._unlink(newest, restarted & (self._read(newest).extras["link"] == len(restarted)))

    def store_ops(self, count: tf.Tensor, steps: Transition) -> None:
        """Stores the first `count` of these transitions."""
        if self._linked:
            links = self._width * tf.cast(~(steps.terminated | steps.truncated), tf.int64)
            steps = steps._replace(extras={**dict(steps.extras), "link": links})
            offsets = tf.range(steps.reward.shape[0], dtype=tf.int64)
            earlier = self.buffer._ring.span()[1] + offsets - self._width
        leaves = self.buffer._schema.flatten(steps, "observe")
        self.buffer._in_turn(self.buffer._add_ops, count, *(leaf[None] for leaf in leaves))
        if self._linked:
            # A user's loop may reset an environment without saying so. Then its next step starts elsewhere.
            before = self._read(earlier)
            jumped = differs(before.next_observation, steps.observation)
            self._unlink(earlier, jumped & (offsets < count) & (before.extras["link"] == self._width.value()))

    def sample_ops(
        self, seed: tf.Tensor, step: tf.Tensor, numbers: Numbers
    ) -> tuple[Transition, tf.Tensor, tf.Tensor, Any]:
        """For that gradient step: transitions of up to `n_step` steps, with their discounts, weights and ids."""
        config, end = self._config, self.buffer._ring.span()[1]
        ids, chances = self.buffer._draw_ops([config.batch_size], 1, seed)

        def read(items: tf.Tensor) -> tuple[Transition, tf.Tensor, tf.Tensor]:
            steps = self._read(items)
            links = steps.extras["link"] if self._linked else tf.zeros_like(items)
            return steps, tf.fill(items.shape, numbers.gamma), tf.where(items + links < end, links, 0)

        steps, discount = n_steps(read, ids, config.n_step)
        if not config.prioritized:
            return steps, discount, tf.ones_like(discount), ids
        left = 1 - tf.minimum(tf.cast(step, tf.float32) / numbers.importance_steps, 1)
        weights = chances ** tf.cast(left * (1 - numbers.importance_exponent) - 1, tf.float64)
        return steps, discount, tf.cast(weights / tf.reduce_mean(weights), tf.float32), ids

    def _read(self, ids: tf.Tensor) -> Transition:
        return self.buffer._schema.pack(self.buffer._ring.read(ids))

    def _unlink(self, ids: tf.Tensor, where: Any) -> None:
        self.buffer._ring.edit(self.buffer._schema.paths.index(("extras", "link")), ids, tf.zeros_like(ids), where)


class _Layout(tf.train.experimental.PythonState):
    """Refuses a checkpoint whose buffer is laid out for other options, before any variable is restored."""

    def __init__(self, *, linked: bool, prioritized: bool) -> None:
        self._linked, self._prioritized = linked, prioritized

    def serialize(self) -> str:
        return json.dumps([self._linked, self._prioritized])

    def deserialize(self, string_value: str) -> None:
        linked, prioritized = json.loads(string_value)
        if linked != self._linked or prioritized < self._prioritized:
            raise ValueError(
                f"The checkpoint's buffer needs an agent with n_step{' above ' if linked else '='}1"
                f"{'' if prioritized else ' and prioritized=False'}. To change that, restore only the policy."
            )


def n_steps(
    read: Callable[[tf.Tensor], tuple[Transition, tf.Tensor, tf.Tensor]], first: tf.Tensor, n: int
) -> tuple[Transition, tf.Tensor]:
    """One transition from each of the `first` rows `[B]` to up to `n` steps later, and the discount over those steps.

    `read` gives the transitions in any rows, their discounts, and their links, which are equal along an episode.
    What isn't used of it is never computed.
    """
    steps, gamma, links = read(first)
    if n == 1:
        return steps, gamma
    window, gammas, onward = read(first[:, None] + links[:, None] * tf.range(n, dtype=tf.int64))
    reward, discount, taken = returns.build_n_step(window.reward, onward == 0, gammas)
    last, _, _ = read(first + links * (taken - 1))
    ending = {name: getattr(last, name) for name in ("next_observation", "terminated", "truncated")}
    return steps._replace(reward=reward, **ending), discount


def differs(first: Any, second: Any) -> tf.Tensor:
    """For two batches of observations, whether each row differs."""
    leaves = map_leaves(lambda a, b: tf.reduce_any(a != b, list(range(1, a.shape.rank))), first, second)
    return tf.reduce_any(tf.nest.flatten(leaves), 0)
