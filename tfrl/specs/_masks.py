"""Masks of legal actions, which are part of an observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.specs._actions import Actions
from tfrl.specs._convert import as_spec
from tfrl.specs._types import category_counts


class ActionMask:
    """The key of an observation whose vector is nonzero for each legal action.

    For an action with several entries, the vector has the first entry's choices, then the second's, and so on.
    """

    def __init__(self, key: str, observation_spec: Any, actions: Actions) -> None:
        if not actions.discrete:
            raise ValueError(f"action_mask is for discrete actions, but the action spec is {actions.spec!r}.")
        counts, observation_spec = category_counts(actions.spec).ravel(), as_spec(observation_spec)
        spec = observation_spec.get(key) if isinstance(observation_spec, Mapping) else None
        if not isinstance(spec, tf.TensorSpec):
            raise ValueError(
                f"action_mask is {key!r}, so the observation spec must be a dict such as {{{key!r}: "
                f"tf.TensorSpec([{counts.sum()}], tf.bool), ...}}, but is {observation_spec!r}. "
                "tfrl.envs.make(action_mask=...) lifts a mask from an environment's info. In a log's table, a mask "
                "is one column with cells such as [1, 0, 1]."
            )
        if spec.shape != [counts.sum()]:
            raise ValueError(
                f"The action_mask {key!r} has shape {spec.shape}, but must be [{counts.sum()}], an entry for each "
                f"choice of {actions.spec!r}. If that spec was guessed from a log, give its reader an action_spec."
            )
        self.key, self._actions = key, actions
        # Each [size, choices]: whether an entry has that choice, and where the mask speaks of it.
        self._exists = np.arange(actions.choices) < counts[:, None]
        self._places = (np.cumsum(counts) - counts)[:, None] + np.arange(actions.choices) * self._exists

    def legal(self, observations: Any) -> tf.Tensor:
        """bool `[B, size * choices]`. Where the mask allows nothing, as at an episode's end it may, it says nothing."""
        allowed = self._allowed(observations)
        allowed |= ~tf.reduce_any(allowed, -1, keepdims=True) & self._exists
        return tf.reshape(allowed, [-1, self._exists.size])

    def has_choice(self, observations: Any) -> tf.Tensor:
        """For each observation, whether some action is legal."""
        return tf.reduce_all(tf.reduce_any(self._allowed(observations), -1), -1)

    def allows(self, observations: Any, actions: tf.Tensor) -> tf.Tensor:
        """For each observation, whether its action is legal."""
        allowed = self._allowed(observations)
        taken = tf.reshape(self._actions.encode(actions), tf.shape(allowed)[:-1])[..., None]
        return tf.reduce_all(tf.reduce_any(allowed & (taken == np.arange(self._actions.choices)), -1), -1)

    def check(self, observations: Any, caller: str, field: str = "observation", ended: Any = np.False_) -> None:
        """Refuses a batch with a mask that allows nothing, unless its episode has `ended`. Eager only."""
        allowed = (np.asarray(observations[self.key]) != 0)[..., self._places] & self._exists
        if (stuck := ~allowed.any(-1).all(-1) & ~ended).any():
            raise ValueError(
                f"{caller}: '{field}.{self.key}' allows no action at index {np.argwhere(stuck)[0].tolist()}. "
                "A mask may be empty only where the episode has ended."
            )

    def _allowed(self, observations: Any) -> tf.Tensor:
        return tf.gather(tf.cast(observations[self.key], tf.bool), self._places, axis=-1) & self._exists
