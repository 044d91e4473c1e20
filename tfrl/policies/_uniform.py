"""The usual baseline."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.checks import mask_key
from tfrl.policies.distributions import categorical, joint
from tfrl.policies.policy import Policy
from tfrl.specs import Actions
from tfrl.specs.masks import ActionMask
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
        for part in (parts := self.action_coding.parts):
            part.require("UniformPolicy", "continuous", "discrete", "multi-discrete")
        if not self.action_coding.has_floats:
            self.probability_floor = float(np.prod([np.prod(1 / category_counts(part.spec)) for part in parts]))
        if (key := mask_key("action_mask", action_mask)) is not None:
            self.legal_mask = ActionMask(key, observation_spec, self.action_coding)

    def distribution(self, observations: Nest) -> tfp.distributions.Distribution:
        observations = self._tensors(observations, "distribution")
        rows = tf.shape(tf.nest.flatten(observations)[0])[0]

        def uniform(part: Actions, legal: tf.Tensor | None = None) -> tfp.distributions.Distribution:
            if part.discrete:
                return categorical(tf.zeros([rows, part.outputs]), part.spec, legal=legal)
            shape = part.spec.shape
            entries = _Uniform(*(tf.broadcast_to(bound, [rows, *shape]) for bound in bounds(part.spec)))
            return tfd.Independent(entries, shape.rank) if shape.rank else entries

        masks = [] if self.legal_mask is None else [self.legal_mask.legal(observations)]
        return joint(self.action_coding.map(uniform, *masks))


class _Uniform(tfp.distributions.Uniform):
    """Where equal bounds fix an entry, it is certain, not infinitely dense."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        width = tf.where(self.low < self.high, self.high - self.low, 1)
        return tf.math.log(tf.cast((x >= self.low) & (x <= self.high), self.dtype) / width)

    def _entropy(self) -> tf.Tensor:
        return tf.math.log(tf.where(self.low < self.high, self.high - self.low, 1))

    def _prob(self, x: tf.Tensor) -> tf.Tensor:
        return tf.exp(self._log_prob(x))
