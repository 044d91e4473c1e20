"""Twin delayed DDPG (Fujimoto, van Hoof and Meger, 2018, arXiv:1802.09477)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes, number, per_sample
from tfrl.losses._targets import one_step_target

__all__ = ["build_actor_loss", "build_critic_loss", "build_smoothed_action", "build_target", "build_td_errors"]


@tf.function(autograph=False)
def build_smoothed_action(actions_tp1: Tensor, noise: Tensor, noise_clip: Tensor) -> Tensor:
    """The target actor's actions plus clipped noise, kept in [-1, 1]. Both are `[B, A]`. It has no gradient."""
    actions_tp1, noise = Axes().each("BA", actions_tp1=actions_tp1, noise=noise)
    noise_clip = number("noise_clip", noise_clip, actions_tp1)
    return tf.stop_gradient(tf.clip_by_value(actions_tp1 + tf.clip_by_value(noise, -noise_clip, noise_clip), -1, 1))


@tf.function(autograph=False)
def build_target(rewards_tp1: Tensor, q1_tp1: Tensor, q2_tp1: Tensor, dones_tp1: Tensor, gamma: Tensor) -> Tensor:
    """The one-step target from the smaller of two critics, shaped like `q1_tp1`. It has no gradient."""
    shape = tf.shape(q1_tp1)
    rewards_tp1, q1_tp1, q2_tp1, dones_tp1, gamma = per_sample(
        rewards_tp1=rewards_tp1, q1_tp1=q1_tp1, q2_tp1=q2_tp1, dones_tp1=dones_tp1, gamma=gamma
    )
    return tf.reshape(one_step_target(rewards_tp1, tf.minimum(q1_tp1, q2_tp1), dones_tp1, gamma), shape)


@tf.function(autograph=False)
def build_critic_loss(q1_t: Tensor, q2_t: Tensor, target: Tensor, weights: Tensor = 1.0) -> Tensor:
    """The sum of both critics' mean squared errors. No gradient flows into `target`."""
    q1_t, q2_t, target, weights = per_sample(q1_t=q1_t, q2_t=q2_t, target=target, weights=weights)
    target = tf.stop_gradient(target)
    return tf.reduce_mean(weights * (tf.square(target - q1_t) + tf.square(target - q2_t)))


@tf.function(autograph=False)
def build_td_errors(q1_t: Tensor, q2_t: Tensor, target: Tensor) -> Tensor:
    """The mean absolute error of the two critics, as `[B]` and without a gradient, for priorities."""
    q1_t, q2_t, target = per_sample(q1_t=q1_t, q2_t=q2_t, target=target)
    return tf.stop_gradient(tf.abs(target - q1_t) + tf.abs(target - q2_t)) / 2


@tf.function(autograph=False)
def build_actor_loss(q1_t: Tensor, q2_t: Tensor, weights: Tensor = 1.0) -> Tensor:
    """`+mean(min(q1_t, q2_t))`. The actor maximises it, so negate it for an optimiser."""
    q1_t, q2_t, weights = per_sample(q1_t=q1_t, q2_t=q2_t, weights=weights)
    return tf.reduce_mean(weights * tf.minimum(q1_t, q2_t))
