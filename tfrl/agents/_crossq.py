"""CrossQ (Bhatt, Palenicek and others, 2024, arXiv:1902.05605)."""

import dataclasses

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._soft import SoftActorCritic, SoftConfig, values
from tfrl.agents._wiring import Wiring
from tfrl.base.options import option
from tfrl.internal.checks import count
from tfrl.learners import Batch, Losses
from tfrl.losses import crossq
from tfrl.networks.weights import layers_in
from tfrl.specs.nests import map_leaves


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossQConfig(SoftConfig):
    """The options of `CrossQ`."""

    learning_rate: float = 1e-3
    adam_beta_1: float = 0.5

    policy_delay: int = option(3, count, "Gradient steps between updates of the actor and the temperature.")


class CrossQ(SoftActorCritic):
    """SAC with batch renormalisation in place of target networks. The options are the fields of `CrossQConfig`.

    Its values needn't wait for a target to catch up, so it learns from fewer steps.

    Attributes:
        actor: As in `SAC`.
        critics: Likewise.

    Example:
        >>> agent = tfrl.agents.CrossQ(env.observation_spec, env.action_spec, seed=0)
        >>> tfrl.train(agent, env, steps=20_000)
    """

    config_class = CrossQConfig
    config: CrossQConfig

    def build(self) -> Wiring:
        self._make_networks(normalization="renorm")
        model = self.critics[0].model
        if model is not None and not any(isinstance(x, keras.layers.BatchNormalization) for x in layers_in(model)):
            raise ValueError(
                f"CrossQ has no target networks, so critics diverge without batch normalisation, but {model.name!r} "
                "has none. Put keras.layers.BatchNormalization before its dense layers, or use SAC."
            )
        return self._wiring([], policy_delay=self.config.policy_delay)

    def critic_loss(self, batch: Batch, seed: Tensor) -> Losses:
        """Both critics' soft TD loss. Returns the loss, its metrics, and each row's TD error for priorities."""
        action_tp1, log_prob_tp1 = self._sample(batch.next_observation, seed)
        # In one batch, the steps and the next ones are normalised by the same statistics.
        pairs = (batch.observation, batch.action), (batch.next_observation, tf.stop_gradient(action_tp1))
        observations, actions = map_leaves(lambda *halves: tf.concat(halves, 0), *pairs)
        q_t, q_tp1 = tf.split(tf.concat(values(self.critics, observations, actions, training=True), 1), 2)
        step = q_t, q_tp1, log_prob_tp1, batch.reward, batch.terminated, batch.discount, self.scaled_alpha
        metrics = {"q": self.reward_unit * tf.reduce_mean(batch.weight * tf.reduce_min(q_t, 1))}
        errors = tf.reduce_mean(tf.abs(crossq.build_td_errors(*step)), 1)
        return crossq.build_critic_loss(*step, batch.weight), metrics, errors
