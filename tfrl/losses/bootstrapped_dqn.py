"""Bootstrapped DQN with randomised priors (Osband, Aslanides and Cassirer, 2018, arXiv:1806.03335)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes, number
from tfrl.losses._targets import huber, one_step_target, only_legal, pick

__all__ = ["build_loss", "build_td_errors"]


@tf.function(autograph=False)
def build_loss(
    q_t: Tensor,
    prior_t: Tensor,
    actions_t: Tensor,
    rewards_tp1: Tensor,
    q_tp1: Tensor,
    prior_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    beta: Tensor,
    masks: Tensor | None = None,
    legal_tp1: Tensor | None = None,
    weights: Tensor = 1.0,
    delta: Tensor = 1.0,
) -> Tensor:
    """The sum over K heads of each one's mean Huber TD loss, linear beyond `delta`. Gradients flow into `q_t` alone.

    A head's value is `q + beta * prior`, both `[B, K, A]`, and it bootstraps from its own maximum.
    `masks` `[B, K]` says which heads learn from each sample, and `legal_tp1` `[B, A]` which next
    actions count. An action outside 0 to A - 1 makes the loss NaN.
    """
    axes = Axes()
    errors = _errors(axes, q_t, prior_t, actions_t, rewards_tp1, q_tp1, prior_tp1, dones_tp1, gamma, beta, legal_tp1)
    weights = axes.floats("weights", weights, "B")[:, None]
    if masks is not None:
        weights *= axes.floats("masks", masks, "BK")
    return tf.reduce_sum(tf.reduce_mean(weights * huber(errors, number("delta", delta, errors)), axis=0))


@tf.function(autograph=False)
def build_td_errors(
    q_t: Tensor,
    prior_t: Tensor,
    actions_t: Tensor,
    rewards_tp1: Tensor,
    q_tp1: Tensor,
    prior_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    beta: Tensor,
    legal_tp1: Tensor | None = None,
) -> Tensor:
    """Each head's target in `build_loss` minus its value, as `[B, K]` and without a gradient, for priorities."""
    errors = _errors(Axes(), q_t, prior_t, actions_t, rewards_tp1, q_tp1, prior_tp1, dones_tp1, gamma, beta, legal_tp1)
    return tf.stop_gradient(errors)


def _errors(
    axes: Axes,
    q_t: Tensor,
    prior_t: Tensor,
    actions_t: Tensor,
    rewards_tp1: Tensor,
    q_tp1: Tensor,
    prior_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    beta: Tensor,
    legal_tp1: Tensor | None,
) -> Tensor:
    q_t, q_tp1 = axes.floats("q_t", q_t, "BKA"), axes.floats("q_tp1", q_tp1, "BKA")
    beta = number("beta", beta, q_t)
    q_t += tf.stop_gradient(beta * axes.floats("prior_t", prior_t, "BKA"))
    q_tp1 += beta * axes.floats("prior_tp1", prior_tp1, "BKA")
    if legal_tp1 is not None:
        q_tp1 = only_legal(q_tp1, axes.floats("legal_tp1", legal_tp1, "BA")[:, None])
    actions_t = axes.indices("actions_t", actions_t)[:, None]
    rewards_tp1, dones_tp1, gamma = (  # each [B, 1], against the heads' [B, K]
        value[:, None] for value in axes.each(rewards_tp1=rewards_tp1, dones_tp1=dones_tp1, gamma=gamma)
    )
    return one_step_target(rewards_tp1, tf.reduce_max(q_tp1, axis=-1), dones_tp1, gamma) - pick(q_t, actions_t)
