"""The usual baseline."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.checks import mask_key
from tfrl.policies.distributions import categorical
from tfrl.policies.policy import Policy
from tfrl.specs.actions import ActionMask
from tfrl.specs.types import bounds, category_counts

tfd = tfp.distributions


class UniformPolicy(Policy):
    """Takes every action with the same probability, whatever it observes.

    With `action_mask`, the key in an observation of the legal actions, it takes only those.
    """

    def __init__(
        self,
        observation_spec: Spec,
        action_spec: Spec,
        *,
        action_mask: str | bool | None = None,
        seed: int | None = None,
        jit_compile: bool = True,
    ) -> None:
        super().__init__(observation_spec, action_spec, seed=seed, jit_compile=jit_compile)
        self.action_coding.require("UniformPolicy", "continuous", "discrete", "multi-discrete")
        if self.action_coding.discrete:
            self.probability_floor = float(np.prod(1 / category_counts(self.action_spec)))
        if (key := mask_key("action_mask", action_mask)) is not None:
            self.legal_mask = ActionMask(key, observation_spec, self.action_coding)

    def distribution(self, observations: Nest) -> tfp.distributions.Distribution:
        observations = self._tensors(observations, "distribution")
        rows = tf.shape(tf.nest.flatten(observations)[0])[0]
        if self.action_coding.discrete:
            legal = None if self.legal_mask is None else self.legal_mask.legal(observations)
            return categorical(
                tf.zeros([rows, self.action_coding.size * self.action_coding.choices]), self.action_spec, legal=legal
            )
        shape = self.action_spec.shape
        parts = _Uniform(*(tf.broadcast_to(bound, [rows, *shape]) for bound in bounds(self.action_spec)))
        return tfd.Independent(parts, shape.rank) if shape.rank else parts


class _Uniform(tfp.distributions.Uniform):
    """Where equal bounds fix an entry, it is certain, not infinitely dense."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        width = tf.where(self.low < self.high, self.high - self.low, 1)
        return tf.math.log(tf.cast((x >= self.low) & (x <= self.high), self.dtype) / width)

    def _entropy(self) -> tf.Tensor:
        return tf.math.log(tf.where(self.low < self.high, self.high - self.low, 1))

    def _prob(self, x: tf.Tensor) -> tf.Tensor:
        return tf.exp(self._log_prob(x))
