"""Truncated quantile critics (Kuznetsov, Shvechikov, Grishin and Vetrov, 2020, arXiv:2005.04269).

`z` is `[B, C, N]`: N quantiles of the soft return, from each of C critics. The temperature's loss is SAC's.
"""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes
from tfrl.losses._targets import one_step_target

__all__ = ["build_actor_loss", "build_critic_loss", "build_target"]


@tf.function(autograph=False)
def build_target(
    z_tp1: Tensor,
    log_prob_tp1: Tensor,
    rewards_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    alpha: Tensor = 1.0,
    dropped: int = 2,
) -> Tensor:
    """The soft targets `[B, C * (N - dropped)]` of the lowest of all critics' quantiles, rising, without a gradient."""
    axes = Axes()
    z_tp1 = axes.floats("z_tp1", z_tp1, "BCN")
    each = axes.each(log_prob_tp1=log_prob_tp1, rewards_tp1=rewards_tp1, dones_tp1=dones_tp1, gamma=gamma, alpha=alpha)
    log_prob_tp1, rewards_tp1, dones_tp1, gamma, alpha = (x[:, None] for x in each)
    rows, critics, quantiles = tf.unstack(tf.shape(z_tp1))
    # On a CPU, XLA's top_k is much quicker than its sort.
    kept = -tf.math.top_k(-tf.reshape(z_tp1, [rows, critics * quantiles]), critics * (quantiles - dropped)).values
    return one_step_target(rewards_tp1, kept - alpha * log_prob_tp1, dones_tp1, gamma)


@tf.function(autograph=False)
def build_critic_loss(z_t: Tensor, target: Tensor, weights: Tensor = 1.0) -> Tensor:
    """The mean quantile Huber loss of each quantile against each entry of `target` `[B, M]`, which gets no gradient.

    The quantiles are those at the middles of N equal shares.
    """
    axes = Axes()
    z_t, target = axes.floats("z_t", z_t, "BCN"), axes.floats("target", target, "BM")
    quantiles = tf.cast(tf.shape(z_t)[2], z_t.dtype)
    levels = (tf.range(quantiles)[:, None] + 0.5) / quantiles
    errors = tf.stop_gradient(target)[:, None, None] - z_t[..., None]
    slopes = tf.stop_gradient(tf.clip_by_value(errors, -1, 1))  # The Huber loss's, which makes its gradient cheap.
    losses = tf.where(errors < 0, 1 - levels, levels) * slopes * (errors - slopes / 2)
    return tf.reduce_mean(axes.floats("weights", weights, "B") * tf.reduce_mean(losses, [1, 2, 3]))


@tf.function(autograph=False)
def build_actor_loss(log_prob_t: Tensor, z_t: Tensor, alpha: Tensor = 1.0, weights: Tensor = 1.0) -> Tensor:
    """`mean(alpha * log_prob_t - q_t)`, where `q_t` is the mean of all quantiles, with none dropped."""
    axes = Axes()
    log_prob_t, alpha, weights = axes.each(log_prob_t=log_prob_t, alpha=alpha, weights=weights)
    return tf.reduce_mean(weights * (alpha * log_prob_t - tf.reduce_mean(axes.floats("z_t", z_t, "BCN"), [1, 2])))
