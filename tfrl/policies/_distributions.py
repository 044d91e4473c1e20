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
    return _SquashedNormal(mean, stddev, actions)


def deterministic(unit_actions: tf.Tensor, action_spec: Any) -> tfp.distributions.Distribution:
    """All the mass on `unit_actions` `[B, size]`, stretched from [-1, 1] to the bounds and shape of a spec."""
    actions = Actions(action_spec)
    actions.require("deterministic", "continuous")
    # A network rounds differently for each batch size, and must still recognise its own action.
    tolerance = 1e-5 * middle_and_radius(actions.spec)[1]
    point = tfd.Deterministic(actions.decode(unit_actions), atol=tolerance, rtol=2e-7)
    return tfd.Independent(point, actions.spec.shape.rank)


class _SquashedNormal(tfp.distributions.Distribution):
    """Not a `TransformedDistribution`: its tanh gives NaN at a bound, and its cache never frees a graph."""

    def __init__(self, mean: tf.Tensor, stddev: tf.Tensor, actions: Actions) -> None:
        parameters = {"mean": mean, "stddev": stddev, "actions": actions}
        spec = actions.spec
        self._actions = actions
        self._normal = tfd.Normal(*(tf.reshape(tf.cast(x, spec.dtype), [-1, *spec.shape]) for x in (mean, stddev)))
        self._middle, radius = middle_and_radius(spec)
        self._radius = np.where(radius > 0, radius, 1)  # Equal bounds fix an entry.
        super().__init__(spec.dtype, tfd.FULLY_REPARAMETERIZED, False, True, parameters, name="SquashedNormal")

    def _batch_shape(self) -> tf.TensorShape:
        return self._normal.batch_shape[:1]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return self._normal.batch_shape_tensor()[:1]

    def _event_shape(self) -> tf.TensorShape:
        return self._actions.spec.shape

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._actions.spec.shape, tf.int32)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        return stretch(tf.tanh(self._normal.sample([n], seed=seed)), self._actions.spec)

    def _sample_and_log_prob(self, sample_shape: Any, seed: Any) -> tuple[tf.Tensor, tf.Tensor]:
        x = self._normal.sample(sample_shape, seed=seed)
        return stretch(tf.tanh(x), self._actions.spec), self._sum(self._log_density(x))

    def _log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        x = tf.atanh(tf.clip_by_value((actions - self._middle) / self._radius, -_EDGE, _EDGE))
        never = tf.constant(-math.inf, self.dtype)
        return self._sum(tf.where(self._actions.contains(actions), self._log_density(x), never))

    def _log_density(self, x: tf.Tensor) -> tf.Tensor:
        """For each entry of the action that `x` is squashed to."""
        log_slope = 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))  # log(1 - tanh(x)^2), never log(0).
        return self._normal.log_prob(x) - log_slope - np.log(self._radius)

    def _sum(self, entries: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(entries, axis=list(range(-self._actions.spec.shape.rank, 0)))
