"""Returns and advantages over time."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes, number
from tfrl.losses._targets import one_step_target

__all__ = ["build_gae"]


@tf.function(autograph=False)
def build_gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Tensor,
    lam: Tensor,
) -> Tensor:
    """Generalised advantage estimates (Schulman et al., 2015, arXiv:1506.02438), without a gradient.

    Every tensor is `[T, B]`. `next_values` is the value of each step's true next observation, which a
    truncated step still bootstraps from. No advantage reaches across the end of an episode.
    """
    rewards, values, next_values, terminated, truncated, gamma = Axes().each(
        "TB",
        rewards=rewards,
        values=values,
        next_values=next_values,
        terminated=terminated,
        truncated=truncated,
        gamma=gamma,
    )
    errors = one_step_target(rewards, next_values, terminated, gamma) - tf.stop_gradient(values)
    ended = tf.cast(terminated, tf.bool) | tf.cast(truncated, tf.bool)

    def advantage(later: Tensor, step: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        error, end, decay = step
        return one_step_target(error, later, end, decay)

    steps = (errors, ended, tf.stop_gradient(gamma * number("lam", lam, rewards)))
    return tf.stop_gradient(tf.scan(advantage, steps, tf.zeros_like(errors[0]), reverse=True))
