"""Behaviour cloning: supervised learning of the logged actions."""

import dataclasses

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._actor import ImitatingActor
from tfrl.agents._config import OffPolicyConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import MaskConfig
from tfrl.learners import Batch, Losses, Objective
from tfrl.losses import bc


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(MaskConfig, OffPolicyConfig):
    """The options of `BC`. It ignores rewards, so the options for discounts and target networks have no effect."""

    learning_rate: float = 1e-3
    group_updates: int = 32
    normalize_observations: bool = True
    buffer_size: int = 100_000


class BC(ImitatingActor):
    """Behaviour cloning: maximises the likelihood of the logged actions. The options are in `BCConfig`.

    `policy` takes the likeliest action, and `collect_policy` is its estimate of the logging policy.
    """

    config_class = BCConfig
    config: BCConfig
    needs_next_observations = False

    def build(self) -> Wiring:
        spread = self._make_imitator()
        return Wiring(
            network=self.actor,
            policy=self._likeliest,
            collect_policy=self._distribution,
            objectives=[Objective("cloning", self.loss, [self.actor, *spread.values()])],
            variables=spread,
        )

    def loss(self, batch: Batch, seed: Tensor) -> Losses:
        """The negative log-likelihood of the logged actions. Returns it with its metrics and each row's error."""
        log_probs, errors = self._likelihood(batch)
        return bc.build_loss(log_probs, batch.weight), {"error": tf.reduce_mean(batch.weight * errors)}, errors
