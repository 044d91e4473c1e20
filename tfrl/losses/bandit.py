"""Regression on the rewards of the arms that were pulled (Riquelme et al., 2018, arXiv:1802.09127)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes
from tfrl.losses._targets import pick

__all__ = ["build_reward_loss"]


@tf.function(autograph=False)
def build_reward_loss(predictions_t: Tensor, actions_t: Tensor, rewards_tp1: Tensor, weights: Tensor = 1.0) -> Tensor:
    """Mean squared error of `predictions_t[action]`, where `predictions_t` is `[B, A]`.

    No gradient reaches the rewards. An action outside 0 to A - 1 makes the loss NaN.
    """
    axes = Axes()
    predictions_t = axes.floats("predictions_t", predictions_t, "BA")
    actions_t = axes.indices("actions_t", actions_t)
    rewards_tp1, weights = axes.each(rewards_tp1=rewards_tp1, weights=weights)
    return tf.reduce_mean(weights * tf.square(tf.stop_gradient(rewards_tp1) - pick(predictions_t, actions_t)))
