"""Pieces of temporal-difference learning that several losses share."""

import math

import tensorflow as tf
from tensorflow import Tensor


def one_step_target(rewards_tp1: Tensor, v_tp1: Tensor, dones_tp1: Tensor, gamma: Tensor) -> Tensor:
    """`rewards_tp1 + gamma * v_tp1`, without the second term where `dones_tp1`, and without a gradient.

    It checks no shapes, so give it what `per_sample` returns.
    """
    # A select, not a product, so that a meaningless value after the end can't leak in as 0 * inf.
    bootstrap = tf.where(tf.cast(dones_tp1, tf.bool), tf.zeros_like(v_tp1), gamma * v_tp1)
    return tf.stop_gradient(rewards_tp1 + bootstrap)


def huber(error: Tensor, delta: Tensor = 1) -> Tensor:
    """The Huber loss: quadratic up to `delta`, and linear beyond."""
    inner = tf.minimum(tf.abs(error), delta)
    return inner * (tf.abs(error) - inner / 2)


def is_action(q: Tensor, actions: Tensor) -> Tensor:
    """A boolean one-hot of `actions`, along the last axis of `q`."""
    return actions[..., None] == tf.range(tf.shape(q, out_type=tf.int64)[-1])


def pick(q: Tensor, actions: Tensor) -> Tensor:
    """`q[..., action]`. An action out of range gives NaN, where a gather under XLA would clamp it."""
    chosen = is_action(q, actions)
    value = tf.reduce_sum(tf.where(chosen, q, tf.zeros_like(q)), axis=-1)
    return tf.where(tf.reduce_any(chosen, axis=-1), value, tf.constant(math.nan, q.dtype))


def only_legal(q: Tensor, legal: Tensor) -> Tensor:
    """`q`, with minus infinity for the actions that aren't legal."""
    return tf.where(tf.cast(legal, tf.bool), q, tf.constant(-math.inf, q.dtype))
