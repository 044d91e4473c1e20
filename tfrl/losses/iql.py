"""Implicit Q-learning (Kostrikov, Nair and Levine, 2021, arXiv:2110.06169). Its critics' loss is TD3's."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import number, per_sample

__all__ = ["build_actor_loss", "build_value_loss"]


@tf.function(autograph=False)
def build_value_loss(v_t: Tensor, q_t: Tensor, expectile: Tensor, weights: Tensor = 1.0) -> Tensor:
    """The mean of `(q_t - v_t)²`, times `expectile` where `q_t` is the larger and `1 - expectile` elsewhere.

    `q_t` is the target critics' value of the logged action. No gradient flows into it.
    """
    v_t, q_t, weights = per_sample(v_t=v_t, q_t=q_t, weights=weights)
    errors, expectile = tf.stop_gradient(q_t) - v_t, number("expectile", expectile, v_t)
    return tf.reduce_mean(weights * tf.where(errors > 0, expectile, 1 - expectile) * tf.square(errors))


@tf.function(autograph=False)
def build_actor_loss(
    log_probs_t: Tensor,
    q_t: Tensor,
    v_t: Tensor,
    inverse_temperature: Tensor,
    max_weight: Tensor,
    weights: Tensor = 1.0,
) -> Tensor:
    """`-mean(min(exp(inverse_temperature * (q_t - v_t)), max_weight) * log_probs_t)`, for the logged actions.

    The actor minimises it. No gradient flows into the values.
    """
    log_probs_t, q_t, v_t, weights = per_sample(log_probs_t=log_probs_t, q_t=q_t, v_t=v_t, weights=weights)
    exponents = number("inverse_temperature", inverse_temperature, q_t) * tf.stop_gradient(q_t - v_t)
    factors = tf.minimum(tf.exp(exponents), number("max_weight", max_weight, q_t))
    return -tf.reduce_mean(weights * tf.stop_gradient(factors) * log_probs_t)
