"""Behaviour cloning: supervised learning of the logged actions."""

import dataclasses

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._actor import StochasticActor
from tfrl.agents._config import OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import MaskConfig
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import bc
from tfrl.specs.types import bounds

_LEAST_LOG_STD = -7.0  # Without it, the likelihood of an expert who makes no noise would grow without end.


class _Floor(keras.constraints.Constraint):
    def __call__(self, log_std: Tensor) -> Tensor:
        return tf.maximum(log_std, _LEAST_LOG_STD)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(MaskConfig, OffPolicyConfig):
    """The options of `BC`. It ignores rewards, so the options for discounts and target networks have no effect."""

    learning_rate: float = 1e-3
    normalize_observations: bool = True
    buffer_size: int = 100_000


class BC(StochasticActor):
    """Behaviour cloning: maximises the likelihood of the logged actions. The options are in `BCConfig`.

    `policy` takes the likeliest action, and `collect_policy` is its estimate of the logging policy.
    """

    config_class = BCConfig
    config: BCConfig
    needs_next_observations = False

    def build(self) -> Wiring:
        spread = self._make_actor(0.0, _Floor())
        return Wiring(
            network=self.actor,
            policy=self._likeliest,
            collect_policy=self._distribution,
            objectives=[Objective("cloning", self.loss, [self.actor, *spread.values()])],
            variables=spread,
        )

    def loss(self, batch: Batch, seed: Tensor) -> Losses:
        """The negative log-likelihood of the logged actions. Returns it with its metrics and each row's error."""
        outputs = self.actor(batch.observation, training=True)
        if self.actions.discrete:
            if (legal := self.legal_actions(batch.observation)) is not None:  # A logged action counts as legal.
                legal |= tf.reshape(tf.one_hot(batch.action, self.actions.choices, True, False), tf.shape(legal))
            log_probs = self._distribution(outputs, legal).log_prob(batch.action)
            errors = -tf.math.expm1(log_probs)  # The probability of another action.
        else:
            # An action at a bound has the tail's mass, so rounding must not move it inside.
            low, high = (self.actions.encode(bound[None]) for bound in bounds(self.action_spec))
            outward = tf.cast(batch.action > high - 1e-6, tf.float32) - tf.cast(batch.action < low + 1e-6, tf.float32)
            log_probs = self._distribution(outputs).log_prob(self.actions.decode(batch.action + outward))
            errors = tf.reduce_mean(tf.abs(batch.action - tf.clip_by_value(outputs, low, high)), axis=1)
        log_probs = tf.cast(log_probs, tf.float32)
        return bc.build_loss(log_probs, batch.weight), {"error": tf.reduce_mean(batch.weight * errors)}, errors
