"""Behaviour cloning: supervised learning of the logged actions."""

import dataclasses

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._actor import StochasticActor
from tfrl.agents._config import MaskOption, OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.learners import Batch, Objective
from tfrl.losses import bc

_LEAST_LOG_STD = -7.0  # Without it, the likelihood of an expert who makes no noise would grow without end.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(MaskOption, OffPolicyConfig):
    """The options of `BC`. It reads no reward, so those of discounts and targets do nothing."""

    learning_rate: float = 1e-3
    normalize_observations: bool = True
    buffer_size: int = 100_000


class BC(StochasticActor):
    """Makes the logged actions likely, whatever their kind and their rewards. The options are in `BCConfig`.

    `policy` takes the likeliest action, and `collect_policy` is its estimate of the policy that logged.
    """

    config_class = BCConfig
    config: BCConfig
    _bootstraps = False

    def build(self) -> Wiring:
        trains = self._make_actor(0.0, lambda log_std: tf.maximum(log_std, _LEAST_LOG_STD))
        return Wiring(
            network=self.actor,
            policy=self._likeliest,
            collect_policy=self._distribution,
            objectives=[Objective("cloning", self._loss, trains)],
        )

    def _loss(self, batch: Batch, seed: Tensor) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        outputs = self.actor(batch.observation, training=True)
        if self.actions.discrete:
            if (legal := self.legal_actions(batch.observation)) is not None:  # What was logged was possible.
                legal |= tf.reshape(tf.one_hot(batch.action, self.actions.choices, True, False), tf.shape(legal))
            log_probs = self._distribution(outputs, legal).log_prob(batch.action)
            errors = -tf.math.expm1(log_probs)  # The chance of another action.
        else:
            normal = tfp.distributions.Normal(outputs, tf.exp(self.log_std))
            log_probs = tf.reduce_sum(self.actions._free * normal.log_prob(batch.action), axis=1)
            errors = tf.reduce_mean(self.actions._free * tf.abs(batch.action - outputs), axis=1)
        return bc.build_loss(log_probs, batch.weight), {"error": tf.reduce_mean(batch.weight * errors)}, errors
