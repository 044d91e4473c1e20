"""Hindsight experience replay (Andrychowicz et al., 2017, arXiv:1707.01495)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.buffers._goals import ACHIEVED, DESIRED, GoalOutcomes, require_goals
from tfrl.buffers.replay import ReplayMemory, Sample
from tfrl.buffers.samplers import NStepSampler, Sampler, n_steps
from tfrl.data import Transition
from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Seed, Spec
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter

_STRIDE, _FARTHEST = 64, 1024  # It looks for an episode's end this many steps at a time, and at most that far.


class HindsightSampler(NStepSampler):
    """Replays a step as if its goal had been what was achieved after it, or after a later step of its episode.

    The step then gets its reward from the environment's `compute_reward`, and is terminated if `compute_terminated`
    says so. Without that method, it follows what real episodes have done at their goals. The agent's
    `set_env` gives it the environment.

    Args:
        probability: That of another goal, for each step that is drawn.
        n_step: As for `NStepSampler`. All the steps of a sum get the same goal.
        starts: As for `NStepSampler`.
    """

    calls_python = True

    def __init__(self, probability: float = 0.8, n_step: int = 1, starts: Sampler | None = None) -> None:
        super().__init__(n_step, starts)
        self._numbers = Numbers(tf.float32, probability=checks.fraction("probability", probability))
        self._ending = counter()  # A `GoalEnding`.
        self._goal_outcomes: GoalOutcomes | None = None

    def check_spec(self, observation_spec: Spec) -> None:
        require_goals(observation_spec)

    def set_env(self, env: Any) -> None:
        self._goal_outcomes = GoalOutcomes(env)

    def observations_to_measure(self, steps: Transition) -> list[Nest]:
        """The real goals may be a small part of those that the networks will see, or all the same."""
        return [steps.observation, _with_goal(steps.observation, steps.next_observation[ACHIEVED])]

    def sample(self, replay: ReplayMemory, batch_size: int, seed: Seed, step: tf.Tensor) -> Sample:
        seed, choice_seed = tf.unstack(tf.random.split(seed))
        first = self._first(replay, batch_size, seed, step)
        chosen, share = tf.unstack(tf.random.stateless_uniform([2, batch_size], choice_seed))
        relabelled, links = chosen < self._numbers.probability, replay.links(first.ids)
        left = _steps_left(replay, first.ids, links)
        ahead, last = tf.cast(share * tf.cast(left, tf.float32), tf.int64), first.ids + links * (left - 1)
        goals = replay.take(first.ids + links * ahead).transitions.next_observation[ACHIEVED]

        def read(ids: tf.Tensor) -> tuple[Transition, tf.Tensor, tf.Tensor]:
            if ids.shape.rank > 1:  # The environment's functions must see no slot beyond the episode.
                ids = tf.minimum(ids, last[:, None])
            steps, discount = first[:2] if ids is first.ids else replay.take(ids)[:2]
            steps = self._relabel(steps, goals, relabelled)
            return steps, discount, replay.links(ids) * tf.cast(~steps.terminated, tf.int64)

        steps, discount = n_steps(read, first.ids, self.n_step)
        return first._replace(transitions=steps, discount=discount)

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return super().named_state() | {"ending": self._ending}

    def _relabel(self, steps: Transition, goals: tf.Tensor, relabelled: tf.Tensor) -> Transition:
        """Steps `[B]` or `[B, n]`, with these `goals` `[B, ...]` in the rows that are `relabelled` `[B]`."""
        shape, own = steps.reward.shape, steps.observation[DESIRED]
        if shape.rank > 1:
            goals, relabelled = tf.broadcast_to(goals[:, None], own.shape), relabelled[:, None]
        flat = [tf.reshape(x, [-1, *own.shape[shape.rank :]]) for x in (steps.next_observation[ACHIEVED], goals, own)]
        facts = [tf.reshape(steps.reward, [-1]), tf.reshape(steps.terminated, [-1]), self._ending.read_value()]
        reward, ends, ending = tf.numpy_function(self._outcomes, [*flat, *facts], [tf.float32, tf.bool, tf.int64])
        self._ending.assign(tf.ensure_shape(ending, []))

        def relabel(observations: Nest) -> Nest:
            rows = tf.reshape(relabelled, [*relabelled.shape, *[1] * (own.shape.rank - shape.rank)])
            return _with_goal(observations, tf.where(rows, tf.cast(goals, own.dtype), observations[DESIRED]))

        # A step that really terminated is its episode's last, so its new goal is the one that it achieved.
        return steps._replace(
            observation=relabel(steps.observation),
            reward=tf.where(relabelled, tf.reshape(reward, shape), steps.reward),
            next_observation=relabel(steps.next_observation),
            terminated=steps.terminated | (relabelled & tf.reshape(ends, shape)),
        )

    def _outcomes(self, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`GoalOutcomes`, for a graph."""
        try:
            if self._goal_outcomes is None:
                raise ValueError(
                    "Hindsight needs the environment's compute_reward, which tfrl.train finds by itself. In a loop of "
                    "your own, or for a log, call agent.set_env(env) first, and again after tfrl.load."
                )
            return self._goal_outcomes(*arrays)
        except Exception as error:  # TensorFlow would bury it in one of its own.
            self.error, rows = error, len(arrays[0])
            return np.full(rows, np.nan, np.float32), np.zeros(rows, bool), arrays[-1]


def _with_goal(observations: Nest, goals: tf.Tensor) -> Nest:
    return {**observations, DESIRED: tf.cast(goals, observations[DESIRED].dtype)}


def _steps_left(replay: ReplayMemory, ids: tf.Tensor, links: tf.Tensor) -> tf.Tensor:
    """How many stored steps each item's episode has from that item on, itself included."""

    def look(start: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        window = ids[:, None] + links[:, None] * (start + tf.range(_STRIDE, dtype=tf.int64))
        stops = tf.concat([replay.links(window) == 0, tf.ones([ids.shape[0], 1], tf.bool)], 1)
        # The first stop has the highest of these numbers.
        onward = _STRIDE - tf.reduce_max(tf.cast(stops, tf.int64) * np.arange(_STRIDE, -1, -1), 1)
        return start + _STRIDE, tf.where(count == start, count + onward, count)

    def unfinished(start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        return (start < _FARTHEST) & tf.reduce_any(count == start)

    return 1 + tf.while_loop(unfinished, look, (tf.constant(0, tf.int64), tf.zeros_like(ids)))[1]
