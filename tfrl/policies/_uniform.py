"""The usual baseline."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl._arguments import mask_key
from tfrl.policies._discrete import categorical
from tfrl.policies._policy import Policy
from tfrl.specs._masks import ActionMask
from tfrl.specs._types import bounds, category_counts

tfd = tfp.distributions


class UniformPolicy(Policy):
    """Takes every action with the same probability, whatever it observes.

    With `action_mask`, the key in an observation of the legal actions, it takes only those.
    """

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        *,
        action_mask: str | bool | None = None,
        seed: int | None = None,
        jit_compile: bool = True,
    ) -> None:
        super().__init__(observation_spec, action_spec, seed=seed, jit_compile=jit_compile)
        self._actions.require("UniformPolicy", "continuous", "discrete", "multi-discrete")
        if self._actions.discrete:
            self._least_probability = float(np.prod(1 / category_counts(self.action_spec)))
        if (key := mask_key("action_mask", action_mask)) is not None:
            self._mask = ActionMask(key, observation_spec, self._actions)

    def distribution(self, observations: Any) -> tfp.distributions.Distribution:
        observations = self._tensors(observations, "distribution")
        rows = tf.shape(tf.nest.flatten(observations)[0])[0]
        if self._actions.discrete:
            legal = None if self._mask is None else self._mask.legal(observations)
            return categorical(
                tf.zeros([rows, self._actions.size * self._actions.choices]), self.action_spec, legal=legal
            )
        shape = self.action_spec.shape
        parts = _Uniform(*(tf.broadcast_to(bound, [rows, *shape]) for bound in bounds(self.action_spec)))
        return tfd.Independent(parts, shape.rank) if shape.rank else parts


class _Uniform(tfp.distributions.Uniform):
    """Where equal bounds fix an entry, it is certain, not infinitely dense."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        width = tf.where(self.low < self.high, self.high - self.low, 1)
        return tf.math.log(tf.cast((x >= self.low) & (x <= self.high), self.dtype) / width)

    def _prob(self, x: tf.Tensor) -> tf.Tensor:
        return tf.exp(self._log_prob(x))
