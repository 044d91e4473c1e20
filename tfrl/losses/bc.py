"""Behaviour cloning."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import per_sample

__all__ = ["build_loss"]


@tf.function(autograph=False)
def build_loss(log_probs_t: Tensor, weights: Tensor = 1.0) -> Tensor:
    """`-mean(log_probs_t)`, for the policy's log-probabilities of the logged actions."""
    log_probs_t, weights = per_sample(log_probs_t=log_probs_t, weights=weights)
    return -tf.reduce_mean(weights * log_probs_t)
