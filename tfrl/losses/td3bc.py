"""TD3 with behaviour cloning (Fujimoto and Gu, 2021, arXiv:2106.06860)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes, number

__all__ = ["build_actor_loss"]

_LEAST_SCALE = 1e-6  # Where every value is 0, there is nothing to divide by.


@tf.function(autograph=False)
def build_actor_loss(
    q1_t: Tensor, q2_t: Tensor, actions_t: Tensor, logged_actions_t: Tensor, value_weight: Tensor, weights: Tensor = 1.0
) -> Tensor:
    """The mean squared distance from the logged actions, minus `value_weight * mean(q) / mean(|q|)`.

    `q` is `min(q1_t, q2_t)`, the critics' value of the actor's `actions_t`, and both kinds of action are `[B, A]`.
    The actor minimises it. No gradient flows into the divisor or the logged actions.
    """
    axes = Axes()
    q1_t, q2_t, weights = axes.each(q1_t=q1_t, q2_t=q2_t, weights=weights)
    actions_t, logged_actions_t = axes.each("BA", actions_t=actions_t, logged_actions_t=logged_actions_t)
    q_t = tf.minimum(q1_t, q2_t)
    scale = tf.math.divide_no_nan(tf.reduce_sum(weights * tf.abs(q_t)), tf.reduce_sum(weights))
    factor = tf.stop_gradient(number("value_weight", value_weight, q_t) / tf.maximum(scale, _LEAST_SCALE))
    distance = tf.reduce_mean(tf.square(actions_t - tf.stop_gradient(logged_actions_t)), axis=1)
    return tf.reduce_mean(weights * (distance - factor * q_t))
