"""TD3 with behaviour cloning, for learning from a log (Fujimoto and Gu, 2021, arXiv:2106.06860)."""

import dataclasses

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents._td3 import TD3, TD3Config
from tfrl.base.options import option
from tfrl.internal.checks import non_negative
from tfrl.learners import Batch
from tfrl.losses import td3bc


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3BCConfig(TD3Config):
    """The options of `TD3BC`."""

    learning_rate: float = 3e-4
    buffer_size: int = 100_000

    value_weight: float = option(
        2.5, non_negative, "How much the actor seeks value, against staying near the logged actions. 0 only clones."
    )


class TD3BC(TD3):
    """`TD3` with a behaviour-cloning term in the actor's loss, for logs. The options are in `TD3BCConfig`."""

    config_class = TD3BCConfig
    config: TD3BCConfig

    def actor_loss(self, batch: Batch, seed: Tensor) -> Tensor:
        """Minus the scaled value of the actor's actions, plus their squared distance from the logged ones."""
        action_t = tf.tanh(self.actor(batch.observation, training=True))
        q1_t, q2_t = (critic(batch.observation, action_t) for critic in self.critics)
        return td3bc.build_actor_loss(q1_t, q2_t, action_t, batch.action, self._numbers.value_weight, batch.weight)
