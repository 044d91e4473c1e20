"""Deep deterministic policy gradient (Lillicrap et al., 2015, arXiv:1509.02971)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import per_sample
from tfrl.losses._targets import one_step_target

__all__ = ["build_actor_loss", "build_critic_loss"]


@tf.function(autograph=False)
def build_critic_loss(
    q_t: Tensor, rewards_tp1: Tensor, q_tp1: Tensor, dones_tp1: Tensor, gamma: Tensor, weights: Tensor = 1.0
) -> Tensor:
    """Mean squared one-step TD error. No gradient flows into `q_tp1`."""
    q_t, rewards_tp1, q_tp1, dones_tp1, gamma, weights = per_sample(
        q_t=q_t, rewards_tp1=rewards_tp1, q_tp1=q_tp1, dones_tp1=dones_tp1, gamma=gamma, weights=weights
    )
    target = one_step_target(rewards_tp1, q_tp1, dones_tp1, gamma)
    return tf.reduce_mean(weights * tf.square(target - q_t))


@tf.function(autograph=False)
def build_actor_loss(q_t: Tensor, weights: Tensor = 1.0) -> Tensor:
    """`-mean(q_t)`, for the critic's values of the actor's own actions. The actor minimises it."""
    q_t, weights = per_sample(q_t=q_t, weights=weights)
    return -tf.reduce_mean(weights * q_t)
