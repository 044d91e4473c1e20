"""Deep Q-learning (Mnih et al., 2015), and its double form (van Hasselt et al., 2015, arXiv:1509.06461)."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.losses._shapes import Axes, number
from tfrl.losses._targets import huber, one_step_target, only_legal, pick

__all__ = ["build_loss", "build_td_errors"]


@tf.function(autograph=False)
def build_loss(
    q_t: Tensor,
    actions_t: Tensor,
    rewards_tp1: Tensor,
    q_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    selector_tp1: Tensor | None = None,
    legal_tp1: Tensor | None = None,
    weights: Tensor = 1.0,
    delta: Tensor = 1.0,
) -> Tensor:
    """Mean Huber loss of `q_t[action]` against its one-step target. Gradients flow into `q_t` alone.

    Args:
        q_t: The online network's values `[B, A]`.
        actions_t: The indices `[B]` of the actions taken. One outside 0 to A - 1 makes the loss NaN.
        rewards_tp1: `[B]`.
        q_tp1: The target network's values `[B, A]` of the next observations.
        dones_tp1: Whether each episode terminated, `[B]`.
        gamma: The discount.
        selector_tp1: Values `[B, A]` whose argmax is the next action: `q_tp1` by default, or the online network's
            for double DQN.
        legal_tp1: Which next actions are legal, `[B, A]`.
        weights: Each sample's weight in the mean.
        delta: The loss is quadratic in errors up to this, and linear beyond.

    Example:
        >>> loss = dqn.build_loss(network(observations), actions, rewards, target(next_observations), terminated, 0.99)
    """
    axes = Axes()
    errors = _errors(axes, q_t, actions_t, rewards_tp1, q_tp1, dones_tp1, gamma, selector_tp1, legal_tp1)
    return tf.reduce_mean(axes.floats("weights", weights, "B") * huber(errors, number("delta", delta, errors)))


@tf.function(autograph=False)
def build_td_errors(
    q_t: Tensor,
    actions_t: Tensor,
    rewards_tp1: Tensor,
    q_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    selector_tp1: Tensor | None = None,
    legal_tp1: Tensor | None = None,
) -> Tensor:
    """The target of `build_loss` minus `q_t[action]`, as `[B]` and without a gradient, for priorities."""
    errors = _errors(Axes(), q_t, actions_t, rewards_tp1, q_tp1, dones_tp1, gamma, selector_tp1, legal_tp1)
    return tf.stop_gradient(errors)


def _errors(
    axes: Axes,
    q_t: Tensor,
    actions_t: Tensor,
    rewards_tp1: Tensor,
    q_tp1: Tensor,
    dones_tp1: Tensor,
    gamma: Tensor,
    selector_tp1: Tensor | None,
    legal_tp1: Tensor | None,
) -> Tensor:
    q_t, q_tp1 = axes.floats("q_t", q_t, "BA"), axes.floats("q_tp1", q_tp1, "BA")
    selector_tp1 = q_tp1 if selector_tp1 is None else axes.floats("selector_tp1", selector_tp1, "BA")
    if legal_tp1 is not None:
        legal_tp1 = axes.floats("legal_tp1", legal_tp1, "BA")
        q_tp1, selector_tp1 = only_legal(q_tp1, legal_tp1), only_legal(selector_tp1, legal_tp1)
    actions_t = axes.indices("actions_t", actions_t)
    rewards_tp1, dones_tp1, gamma = axes.each(rewards_tp1=rewards_tp1, dones_tp1=dones_tp1, gamma=gamma)
    target = one_step_target(rewards_tp1, pick(q_tp1, tf.argmax(selector_tp1, axis=-1)), dones_tp1, gamma)
    return target - pick(q_t, actions_t)
