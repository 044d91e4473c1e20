"""CrossQ (Bhatt, Palenicek and others, 2024, arXiv:1902.05605). Its other losses are SAC's."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes
from tfrl.losses._targets import one_step_target

__all__ = ["build_critic_loss", "build_td_errors"]


@tf.function(autograph=False)
def build_critic_loss(
    q_t: Tensor,
    q_tp1: Tensor,
    log_prob_tp1: Tensor,
    rewards_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    alpha: Tensor = 1.0,
    weights: Tensor = 1.0,
) -> Tensor:
    """The sum over C critics of half the mean squared soft Bellman error. Gradients flow into `q_t` alone.

    `q_t` and `q_tp1` are `[B, C]`, both from the critics that are trained.
    """
    axes = Axes()
    q_t, weights = axes.floats("q_t", q_t, "BC"), axes.floats("weights", weights, "B")
    errors = _target(axes, q_tp1, log_prob_tp1, rewards_tp1, dones_tp1, gamma, alpha) - q_t
    return tf.reduce_mean(weights * tf.reduce_sum(tf.square(errors), 1)) / 2


@tf.function(autograph=False)
def build_td_errors(
    q_t: Tensor,
    q_tp1: Tensor,
    log_prob_tp1: Tensor,
    rewards_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    alpha: Tensor = 1.0,
) -> Tensor:
    """Those errors `[B, C]`, as the target minus the value, without a gradient."""
    axes = Axes()
    q_t = tf.stop_gradient(axes.floats("q_t", q_t, "BC"))
    return _target(axes, q_tp1, log_prob_tp1, rewards_tp1, dones_tp1, gamma, alpha) - q_t


def _target(
    axes: Axes,
    q_tp1: Tensor,
    log_prob_tp1: Tensor,
    rewards_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    alpha: Tensor,
) -> Tensor:
    lowest = tf.reduce_min(axes.floats("q_tp1", q_tp1, "BC"), 1)
    log_prob_tp1, rewards_tp1, dones_tp1, gamma, alpha = axes.each(
        log_prob_tp1=log_prob_tp1, rewards_tp1=rewards_tp1, dones_tp1=dones_tp1, gamma=gamma, alpha=alpha
    )
    return one_step_target(rewards_tp1, lowest - alpha * log_prob_tp1, dones_tp1, gamma)[:, None]
