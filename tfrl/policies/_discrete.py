"""Distributions over the indices of discrete actions."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.specs import Actions
from tfrl.specs._types import category_counts

tfd = tfp.distributions

NEVER = -1e30  # A logit of minus infinity would make the gradient of the entropy NaN.


class Greedy(tfp.distributions.Categorical):
    """Has all its mass on one choice, so an export need not draw."""

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> Any:
        return tfd.Categorical._parameter_properties(dtype, num_classes)


def categorical(
    logits: tf.Tensor, action_spec: Any, *, greedy: bool = False, legal: tf.Tensor | None = None
) -> tfp.distributions.Distribution:
    """A softmax over the choices of each entry of an action, or with `greedy` all the mass on the likeliest.

    `logits` are `[B, size * choices]`, in the terms of `tfrl.specs.Actions`. Where an entry has fewer
    choices than another, its last logits are ignored. So are those where `legal`, of the same shape, is false.
    """
    actions = Actions(action_spec)
    actions.require("categorical", "discrete", "multi-discrete")
    shape = actions.spec.shape
    if logits.shape[1:] != [actions.size * actions.choices]:
        raise ValueError(f"logits must be [B, {actions.size * actions.choices}], but have shape {logits.shape}.")
    if legal is not None:
        logits = tf.where(tf.cast(legal, tf.bool), logits, NEVER)
    logits = tf.reshape(logits, [-1, *shape, actions.choices])
    if not (exists := np.arange(actions.choices) < category_counts(actions.spec)[..., None]).all():
        logits = tf.where(exists, logits, NEVER)
    parts = epsilon_greedy(logits) if greedy else tfd.Categorical(logits)
    return tfd.Independent(parts, shape.rank) if shape.rank else parts


def epsilon_greedy(
    values: tf.Tensor, epsilon: Any = 0.0, *, legal: tf.Tensor | None = None
) -> tfp.distributions.Distribution:
    """Any of the K actions with chance `epsilon`, and otherwise the first with the highest of `values` `[B, K]`.

    With `legal` `[B, K]`, only the actions where it is true count.
    """
    kind = Greedy if isinstance(epsilon, int | float) and epsilon == 0 else tfd.Categorical
    choices, epsilon = values.shape[-1], tf.cast(epsilon, values.dtype)
    uniform = 1 / choices
    if legal is not None:
        legal = tf.cast(legal, tf.bool)
        values, uniform = tf.where(legal, values, -np.inf), tf.cast(legal, values.dtype)
        uniform /= tf.reduce_sum(uniform, axis=-1, keepdims=True)
    best = tf.one_hot(tf.argmax(values, axis=-1), choices, dtype=values.dtype)
    return kind(probs=(1 - epsilon) * best + epsilon * uniform)
