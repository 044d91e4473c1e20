"""Conservative Q-learning for discrete actions (Kumar et al., 2020, arXiv:2006.04779)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes
from tfrl.losses._targets import is_action, only_legal, pick

__all__ = ["build_penalty_loss"]


@tf.function(autograph=False)
def build_penalty_loss(q_t: Tensor, actions_t: Tensor, legal_t: Tensor | None = None, weights: Tensor = 1.0) -> Tensor:
    """`mean(logsumexp(q_t) - q_t[action])`, which is added to a TD loss. `q_t` and `legal_t` are `[B, A]`.

    The sum is over the legal actions and the logged one. An action outside 0 to A - 1 makes the loss NaN.
    """
    axes = Axes()
    q_t, actions_t = axes.floats("q_t", q_t, "BA"), axes.indices("actions_t", actions_t)
    if legal_t is not None:
        q_t = only_legal(q_t, tf.cast(axes.floats("legal_t", legal_t, "BA"), tf.bool) | is_action(q_t, actions_t))
    (weights,) = axes.each(weights=weights)
    return tf.reduce_mean(weights * (tf.reduce_logsumexp(q_t, axis=1) - pick(q_t, actions_t)))
