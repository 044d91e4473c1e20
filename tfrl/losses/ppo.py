"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import number, per_sample

__all__ = ["build_approx_kl", "build_entropy_loss", "build_policy_loss", "build_value_loss"]


@tf.function(autograph=False)
def build_value_loss(
    values: Tensor,
    returns: Tensor,
    old_values: Tensor,
    epsilon: Tensor | None,
    value_factor: Tensor,
    pessimistic: bool = False,
    weights: Tensor = 1.0,
) -> Tensor:
    """`value_factor` times the mean squared error of values clipped to within `epsilon` of the old ones.

    With `pessimistic`, each sample takes the larger of its clipped and unclipped errors. An `epsilon` of
    None clips nothing. No gradient flows into `returns` or `old_values`.
    """
    values, returns, old_values, weights = per_sample(
        values=values, returns=returns, old_values=old_values, weights=weights
    )
    returns, old_values = tf.stop_gradient(returns), tf.stop_gradient(old_values)
    error = tf.square(returns - values)
    if epsilon is not None:
        epsilon = number("epsilon", epsilon, values)
        clipped = tf.square(returns - (old_values + tf.clip_by_value(values - old_values, -epsilon, epsilon)))
        error = tf.where(pessimistic, tf.maximum(clipped, error), clipped)
    return number("value_factor", value_factor, values) * tf.reduce_mean(weights * error)


@tf.function(autograph=False)
def build_policy_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, epsilon: Tensor, weights: Tensor = 1.0
) -> Tensor:
    """Minus the clipped surrogate objective. No gradient flows into `old_log_probs` or `advantages`."""
    log_probs, old_log_probs, advantages, weights = per_sample(
        log_probs=log_probs, old_log_probs=old_log_probs, advantages=advantages, weights=weights
    )
    epsilon, advantages = number("epsilon", epsilon, log_probs), tf.stop_gradient(advantages)
    ratio = tf.exp(log_probs - tf.stop_gradient(old_log_probs))
    clipped = tf.clip_by_value(ratio, 1 - epsilon, 1 + epsilon)
    return -tf.reduce_mean(weights * tf.minimum(ratio * advantages, clipped * advantages))


@tf.function(autograph=False)
def build_entropy_loss(entropy: Tensor, entropy_factor: Tensor, weights: Tensor = 1.0) -> Tensor:
    """`-entropy_factor * mean(entropy)`: minimising it keeps the policy exploring."""
    entropy, weights = per_sample(entropy=entropy, weights=weights)
    return -number("entropy_factor", entropy_factor, entropy) * tf.reduce_mean(weights * entropy)


@tf.function(autograph=False)
def build_approx_kl(log_probs: Tensor, old_log_probs: Tensor, weights: Tensor = 1.0) -> Tensor:
    """`mean(ratio - 1 - log(ratio))`: how far the policy has moved, as an estimate of KL(old, new). No gradient."""
    log_probs, old_log_probs, weights = per_sample(log_probs=log_probs, old_log_probs=old_log_probs, weights=weights)
    log_ratio = tf.stop_gradient(log_probs - old_log_probs)
    return tf.reduce_mean(weights * (tf.math.expm1(log_ratio) - log_ratio))
