"""Returns and advantages over time."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes, number, per_sample
from tfrl.losses._targets import one_step_target

__all__ = ["build_gae", "build_n_step", "build_standardized", "build_td_errors"]


@tf.function(autograph=False)
def build_td_errors(v_t: Tensor, rewards_tp1: Tensor, v_tp1: Tensor, dones_tp1: Tensor, gamma: Tensor) -> Tensor:
    """The one-step target from `v_tp1` minus `v_t`, as `[B]` and without a gradient, for priorities."""
    v_t, rewards_tp1, v_tp1, dones_tp1, gamma = per_sample(
        v_t=v_t, rewards_tp1=rewards_tp1, v_tp1=v_tp1, dones_tp1=dones_tp1, gamma=gamma
    )
    return tf.stop_gradient(one_step_target(rewards_tp1, v_tp1, dones_tp1, gamma) - v_t)


@tf.function(autograph=False)
def build_n_step(rewards: Tensor, ended: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """N-step returns of windows of N steps. Every argument is `[B, N]`, and no gradient flows.

    A window stops after its first step that `ended`. Returns, each as `[B]`, the discounted sum of rewards,
    the discount on the value to bootstrap from, and the int64 number of steps summed.
    """
    rewards, ended, gamma = Axes().each("BN", rewards=rewards, ended=ended, gamma=gamma)
    counted = tf.cumsum(ended, axis=1, exclusive=True) == 0
    terms = tf.where(counted, tf.math.cumprod(gamma, axis=1, exclusive=True) * rewards, 0)
    total, discount = tf.reduce_sum(terms, axis=1), tf.reduce_prod(tf.where(counted, gamma, 1), axis=1)
    return tf.stop_gradient(total), tf.stop_gradient(discount), tf.reduce_sum(tf.cast(counted, tf.int64), axis=1)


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

    The tensors and the result are `[T, B]`, and `lam` is one number. `next_values` is the value of each step's true
    next observation, which a truncated step still bootstraps from. No advantage crosses the end of an episode.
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


@tf.function(autograph=False)
def build_standardized(advantages: Tensor, weights: Tensor = 1.0) -> Tensor:
    """Advantages `[B]` with a weighted mean of 0 and standard deviation of 1, or zeros if all equal. No gradient."""
    advantages, weights = per_sample(advantages=advantages, weights=weights)
    shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))
    # Subtracting one of them first makes equal advantages exactly 0, so no rounding error is magnified.
    advantages -= tf.gather(advantages, tf.argmax(shares))
    centered = advantages - tf.reduce_sum(shares * advantages)
    return tf.stop_gradient(tf.math.divide_no_nan(centered, tf.sqrt(tf.reduce_sum(shares * tf.square(centered)))))
