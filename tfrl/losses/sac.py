"""Soft actor-critic (Haarnoja et al., 2018: arXiv:1801.01290, and arXiv:1812.05905 for the temperature)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import number, per_sample
from tfrl.losses._targets import one_step_target

__all__ = ["build_alpha_loss", "build_pi_loss", "build_q_loss", "build_soft_value", "build_v_loss"]


@tf.function(autograph=False)
def build_soft_value(q1_t: Tensor, q2_t: Tensor, log_prob_t: Tensor, alpha: Tensor = 1.0) -> Tensor:
    """`min(q1_t, q2_t) - alpha * log_prob_t` for actions drawn from the policy, shaped like `q1_t`.

    It is a target, so it has no gradient.
    """
    shape = tf.shape(q1_t)
    q1_t, q2_t, log_prob_t, alpha = per_sample(q1_t=q1_t, q2_t=q2_t, log_prob_t=log_prob_t, alpha=alpha)
    return tf.stop_gradient(tf.reshape(tf.minimum(q1_t, q2_t) - alpha * log_prob_t, shape))


@tf.function(autograph=False)
def build_v_loss(
    v_t: Tensor, q1_t: Tensor, q2_t: Tensor, log_prob_t: Tensor, alpha: Tensor = 1.0, weights: Tensor = 1.0
) -> Tensor:
    """Half the mean squared distance of `v_t` from the soft value. Gradients flow into `v_t` alone."""
    v_t, q1_t, q2_t, log_prob_t, alpha, weights = per_sample(
        v_t=v_t, q1_t=q1_t, q2_t=q2_t, log_prob_t=log_prob_t, alpha=alpha, weights=weights
    )
    return tf.reduce_mean(weights * tf.square(v_t - build_soft_value(q1_t, q2_t, log_prob_t, alpha))) / 2


@tf.function(autograph=False)
def build_q_loss(
    q_t: Tensor, rewards_tp1: Tensor, v_tp1: Tensor, dones_tp1: Tensor, gamma: Tensor, weights: Tensor = 1.0
) -> Tensor:
    """Half the mean squared soft Bellman error. No gradient flows into `v_tp1`."""
    q_t, rewards_tp1, v_tp1, dones_tp1, gamma, weights = per_sample(
        q_t=q_t, rewards_tp1=rewards_tp1, v_tp1=v_tp1, dones_tp1=dones_tp1, gamma=gamma, weights=weights
    )
    return tf.reduce_mean(weights * tf.square(one_step_target(rewards_tp1, v_tp1, dones_tp1, gamma) - q_t)) / 2


@tf.function(autograph=False)
def build_pi_loss(log_prob_t: Tensor, q1_t: Tensor, q2_t: Tensor, alpha: Tensor = 1.0, weights: Tensor = 1.0) -> Tensor:
    """`mean(alpha * log_prob_t - min(q1_t, q2_t))`. Gradients reach the actor through its actions' values."""
    log_prob_t, q1_t, q2_t, alpha, weights = per_sample(
        log_prob_t=log_prob_t, q1_t=q1_t, q2_t=q2_t, alpha=alpha, weights=weights
    )
    return tf.reduce_mean(weights * (alpha * log_prob_t - tf.minimum(q1_t, q2_t)))


@tf.function(autograph=False)
def build_alpha_loss(log_prob_t: Tensor, log_alpha: Tensor, target_entropy: Tensor, weights: Tensor = 1.0) -> Tensor:
    """`-mean(log_alpha * (log_prob_t + target_entropy))`. Gradients flow into `log_alpha` alone.

    The temperature rises while the policy's entropy is below the target. The paper has `alpha` as the
    factor; its logarithm has the same fixed point, and a gradient that doesn't vanish with `alpha`.
    """
    log_prob_t, weights = per_sample(log_prob_t=log_prob_t, weights=weights)
    shortfall = tf.stop_gradient(log_prob_t + number("target_entropy", target_entropy, log_prob_t))
    return -number("log_alpha", log_alpha, log_prob_t) * tf.reduce_mean(weights * shortfall)
