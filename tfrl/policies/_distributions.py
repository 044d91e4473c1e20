"""Distributions over bounded continuous actions."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.specs import Actions, BoundedTensorSpec
from tfrl.specs._actions import middle_and_radius, stretch

tfd = tfp.distributions

_EDGE = 1 - 1e-6  # An action nearer to its bound is scored as if it were here.


def squashed_normal(mean: tf.Tensor, stddev: tf.Tensor, action_spec: Any = None) -> tfp.distributions.Distribution:
    """`tanh` of a normal with these `[B, size]` parameters, stretched to the bounds and shape of a spec.

    Without a spec, samples are `[B, size]` in [-1, 1]. `log_prob` and its gradient are finite at the bounds.
    """
    actions = Actions(BoundedTensorSpec(mean.shape[1:], mean.dtype, -1, 1) if action_spec is None else action_spec)
    actions.require("squashed_normal", "continuous")
    spec = actions.spec
    mean, stddev = (tf.reshape(tf.cast(value, spec.dtype), [-1, *spec.shape]) for value in (mean, stddev))
    return tfd.TransformedDistribution(tfd.Independent(tfd.Normal(mean, stddev), spec.shape.rank), _Squash(actions))


def deterministic(unit_actions: tf.Tensor, action_spec: Any) -> tfp.distributions.Distribution:
    """All the mass on `unit_actions` `[B, size]`, stretched from [-1, 1] to the bounds and shape of a spec."""
    actions = Actions(action_spec)
    actions.require("deterministic", "continuous")
    # A network rounds differently for each batch size, and must still recognise its own action.
    tolerance = 1e-5 * middle_and_radius(actions.spec)[1]
    point = tfd.Deterministic(actions.decode(unit_actions), atol=tolerance, rtol=2e-7)
    return tfd.Independent(point, actions.spec.shape.rank)


class _Squash(tfp.bijectors.Bijector):
    """tanh, then a stretch to the bounds. TensorFlow Probability's own tanh gives NaN at a bound."""

    def __init__(self, actions: Actions) -> None:
        parameters = {"actions": actions}
        self._actions = actions
        self._middle, radius = middle_and_radius(actions.spec)
        self._radius = np.where(radius > 0, radius, 1)  # Equal bounds fix an entry.
        super().__init__(forward_min_event_ndims=0, dtype=actions.spec.dtype, parameters=parameters, name="squash")

    def _forward(self, x: tf.Tensor) -> tf.Tensor:
        return stretch(tf.tanh(x), self._actions.spec)

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        return tf.atanh(tf.clip_by_value((y - self._middle) / self._radius, -_EDGE, _EDGE))

    def _forward_log_det_jacobian(self, x: tf.Tensor) -> tf.Tensor:
        # log(1 - tanh(x)^2), in a form that doesn't round to log(0).
        return 2 * (math.log(2) - x - tf.nn.softplus(-2 * x)) + np.log(self._radius)

    def _inverse_log_det_jacobian(self, y: tf.Tensor) -> tf.Tensor:
        inside = -self._forward_log_det_jacobian(self.inverse(y))
        return tf.where(self._actions.contains(y), inside, tf.constant(-math.inf, y.dtype))
