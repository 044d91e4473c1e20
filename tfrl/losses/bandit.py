"""Learning the rewards of the arms that were pulled: by regression, or by a Bayesian step for each row."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes
from tfrl.losses._targets import pick

__all__ = ["build_posterior_update", "build_reward_loss"]


@tf.function(autograph=False)
def build_reward_loss(predictions_t: Tensor, actions_t: Tensor, rewards_tp1: Tensor, weights: Tensor = 1.0) -> Tensor:
    """Mean squared error of `predictions_t[action]`, where `predictions_t` is `[B, A]` (Riquelme et al., 2018).

    No gradient reaches the rewards. An action outside 0 to A - 1 makes the loss NaN.
    """
    axes = Axes()
    predictions_t = axes.floats("predictions_t", predictions_t, "BA")
    actions_t = axes.indices("actions_t", actions_t)
    rewards_tp1, weights = axes.each(rewards_tp1=rewards_tp1, weights=weights)
    return tf.reduce_mean(weights * tf.square(tf.stop_gradient(rewards_tp1) - pick(predictions_t, actions_t)))


@tf.function(autograph=False)
def build_posterior_update(
    means_t: Tensor, variances_t: Tensor, features_t: Tensor, errors_tp1: Tensor, curvatures_t: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """What each of B rows, taken alone, makes of independent Gaussian weights `[B, F]` for its features `[B, F]`.

    It is one Newton step, after which the weights are taken as independent again (Graepel et al., 2010).
    `errors_tp1` and `curvatures_t` are the log-likelihood's first derivative by the score, and minus its second. For a
    click r with the predicted probability p, they are r - p and p (1 - p).

    Returns:
        Each row's error as it will be after the step `[B]`, the new means, and what is added to each precision.
    """
    axes = Axes()
    means_t, variances_t, features_t = axes.each("BF", means_t=means_t, variances_t=variances_t, features_t=features_t)
    errors_tp1, curvatures_t = axes.each(errors_tp1=errors_tp1, curvatures_t=curvatures_t)
    curvatures, own = curvatures_t[:, None], tf.square(features_t) * variances_t
    total = tf.reduce_sum(own, 1, keepdims=True)
    steps = errors_tp1[:, None] / (1 + curvatures * total)
    precisions = curvatures * tf.square(features_t) / (1 + curvatures * (total - own))
    return steps[:, 0], means_t + variances_t * features_t * steps, precisions
