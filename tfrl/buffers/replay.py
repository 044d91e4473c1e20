"""The transitions that an off-policy agent keeps, as a sampler sees them."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.buffers._prioritized import PrioritizedReplayBuffer
from tfrl.buffers._uniform import TFUniformReplayBuffer
from tfrl.data import Transition
from tfrl.internal.aliases import Nest, Seed
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter, unmirrored
from tfrl.specs.nests import map_leaves

LINK = "link"  # The extra that says where an item's episode goes on.


class Sample(NamedTuple):
    """What a `Sampler` draws. The agent makes a `Batch` of it.

    Attributes:
        transitions: Each leaf is `[B, ...]`, or `[B, T, ...]` for sequences. Actions are in the environment's units.
        discount: For each transition, the factor on the value of its `next_observation`.
        weight: How much each counts in the loss, with a mean of 1.
        ids: The items that they start from.
        stored: The transitions and the discount as `take` gave them, before any change.
    """

    transitions: Transition
    discount: tf.Tensor
    weight: tf.Tensor
    ids: tf.Tensor
    stored: tuple[Transition, tf.Tensor] | None = None


class ReplayMemory(tf.Module):
    """An agent's stored transitions, which its `Sampler` is given. The methods build graph ops.

    Items have int64 ids, in the order in which they came. The environments' steps alternate in one row of a buffer,
    so that the number of environments can change.
    """

    @unmirrored()
    def __init__(
        self,
        spec: Transition,
        gamma: Callable[[], tf.Tensor],
        *,
        linked: bool,
        priority_exponent: float | None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._gamma, self._linked = gamma, linked
        self._num_envs = counter(1) if linked else None
        if linked:
            spec = spec._replace(extras={**dict(spec.extras), LINK: tf.TensorSpec((), tf.int64)})
        self._layout = _LayoutCheck(linked=linked, prioritized=priority_exponent is not None)
        self.buffer = (
            TFUniformReplayBuffer(spec, **options)
            if priority_exponent is None
            else PrioritizedReplayBuffer(spec, priority_exponent=priority_exponent, **options)
        )
        self._link_column = self.buffer.schema.paths.index(("extras", LINK)) if linked else -1

    def span(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The id of the oldest item held, and that which the next item will get."""
        return self.buffer.ring.span()

    def draw(self, count: int, seed: Seed) -> tuple[tf.Tensor, tf.Tensor]:
        """The ids of `count` items, drawn uniformly or by priority, and the float64 probability of each."""
        return self.buffer.draw_ops([count], 1, seed)

    def take(self, ids: tf.Tensor) -> Sample:
        """The items with these ids, which may have any shape, each with the discount gamma and the weight 1."""
        transitions, discount = self._read(ids), tf.fill(ids.shape, self._gamma())
        return Sample(transitions, discount, tf.ones(ids.shape), ids, stored=(transitions, discount))

    def links(self, ids: tf.Tensor) -> tf.Tensor:
        """How many ids later each item's episode goes on: 0 if it has ended, or its next step hasn't come yet."""
        if not self._linked:
            raise ValueError("The replay keeps links only for a Sampler that sets follows_episodes = True.")
        links = self.buffer.ring.read_leaf(self._link_column, ids)
        return tf.where(ids + links < self.span()[1], links, 0)

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return {**self.buffer.named_state(), "num_envs": self._num_envs}

    def expect(self, num_envs: int) -> None:
        """Internal: the next steps are of that many environments. If the number changes, no episode goes on."""
        if self._num_envs is not None and (before := int(self._num_envs.numpy())) != num_envs:
            self.note_restarts(np.ones(before, bool))
            self._num_envs.assign(num_envs)

    def note_restarts(self, restarted: np.ndarray) -> None:
        """Internal: the next steps of these environments `[num_envs]` are the first of an episode."""
        if self._linked and restarted.any():
            newest = self.span()[1] - len(restarted) + tf.range(len(restarted), dtype=tf.int64)
            # Items from before the number of environments changed have been unlinked already.
            self._unlink(newest, restarted & (self._read(newest).extras[LINK] == len(restarted)))

    def store_ops(self, steps: Transition, count: tf.Tensor) -> None:
        """Stores the first `count` of these transitions."""
        if self._num_envs is not None:
            width, offsets = self._num_envs.read_value(), tf.range(steps.reward.shape[0], dtype=tf.int64)
            links = width * tf.cast(~(steps.terminated | steps.truncated), tf.int64)
            steps = steps._replace(extras={**dict(steps.extras), LINK: links})
            earlier = self.span()[1] + offsets - width
        leaves = self.buffer.schema.flatten(steps, "observe")
        self.buffer.in_turn(self.buffer.add_ops, count, *(leaf[None] for leaf in leaves))
        if self._linked:
            # A user's loop may reset an environment without saying so. Then its next step starts elsewhere.
            before = self._read(earlier)
            jumped = differs(before.next_observation, steps.observation)
            self._unlink(earlier, jumped & (offsets < count) & (before.extras[LINK] == width))

    def reprioritize_ops(self, ids: tf.Tensor, priorities: tf.Tensor) -> None:
        """Sets the priorities of some items, besides those that are NaN."""
        assert isinstance(self.buffer, PrioritizedReplayBuffer)
        self.buffer.in_turn(self.buffer.update_ops, ids, priorities)

    def _read(self, ids: tf.Tensor) -> Transition:
        return self.buffer.schema.pack(self.buffer.ring.read(ids))

    def _unlink(self, ids: tf.Tensor, where: tf.Tensor) -> None:
        self.buffer.ring.edit(self._link_column, ids, tf.zeros_like(ids), where)


class _LayoutCheck(tf.train.experimental.PythonState):
    """Refuses a `tf.train.Checkpoint` whose buffer was made for other options, before any variable is restored."""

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


def differs(first: Nest, second: Nest) -> tf.Tensor:
    """For two batches of observations, whether each row differs. Two missing values are the same."""

    def in_leaf(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        unequal = (a != b) & ~(tf.math.is_nan(a) & tf.math.is_nan(b)) if a.dtype.is_floating else a != b
        return tf.reduce_any(unequal, list(range(1, a.shape.rank)))

    return tf.reduce_any(tf.nest.flatten(map_leaves(in_leaf, first, second)), 0)
