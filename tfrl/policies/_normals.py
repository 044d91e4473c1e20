"""Normal distributions that keep to an action's bounds, by clipping or by tanh."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Seed
from tfrl.specs import Actions, BoundedTensorSpec
from tfrl.specs.actions import middle_and_radius, stretch
from tfrl.specs.types import bounds

tfd = tfp.distributions

_RIM = 1e-6  # All actions within this distance of -1, or of 1, get one density.


class _BoundedNormal(tfp.distributions.Distribution):
    """A normal in a network's units, which a subclass keeps within an action's bounds.

    Not a `TransformedDistribution`: its tanh gives NaN at a bound, and its cache never frees a graph.
    """

    def __init__(self, mean: tf.Tensor, stddev: tf.Tensor, actions: Actions) -> None:
        parameters = {"mean": mean, "stddev": stddev, "actions": actions}
        self._epsilon = epsilon_of(actions.spec)
        if actions.spec.dtype.size < 4:  # Half precision is too coarse for densities and their gradients.
            actions = Actions(BoundedTensorSpec(actions.spec.shape, tf.float32, *bounds(actions.spec)))
        spec = actions.spec
        self._actions, self._axes = actions, list(range(-spec.shape.rank, 0))
        self._normal = tfd.Normal(*(tf.reshape(tf.cast(x, spec.dtype), [-1, *spec.shape]) for x in (mean, stddev)))
        self._middle, radius = middle_and_radius(spec)
        self._radius = np.where(radius > 0, radius, 1)
        name = type(self).__name__.lstrip("_")
        super().__init__(spec.dtype, tfd.FULLY_REPARAMETERIZED, False, True, parameters, name=name)

    def _batch_shape(self) -> tf.TensorShape:
        return self._normal.batch_shape[:1]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return self._normal.batch_shape_tensor()[:1]

    def _event_shape(self) -> tf.TensorShape:
        return self._actions.spec.shape

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._actions.spec.shape, tf.int32)

    def _sum(self, entries: tf.Tensor) -> tf.Tensor:
        """The log-probability of whole actions. An entry that equal bounds fix is certain."""
        if not (free := np.less(*bounds(self._actions.spec))).all():
            entries = tf.where(free, entries, 0)
        return tf.reduce_sum(entries, axis=self._axes)

    def _score(self, actions: tf.Tensor, entries: tf.Tensor) -> tf.Tensor:
        allowed = tf.reduce_all(self._actions.contains(actions), axis=self._axes)
        return tf.where(allowed, self._sum(entries), tf.constant(-math.inf, self.dtype))


class ClippedNormal(_BoundedNormal):
    def _sample_n(self, n: tf.Tensor, seed: Seed = None) -> tf.Tensor:
        x, (low, high) = self._normal.sample([n], seed=seed), bounds(self._actions.spec)
        return tf.clip_by_value(self._middle + self._radius * x, low, high)

    def _log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        actions, (low, high) = tf.cast(actions, self.dtype), bounds(self._actions.spec)
        z = ((actions - self._middle) / self._radius - self._normal.loc) / self._normal.scale
        density = _log_density(z) - tf.math.log(self._normal.scale * self._radius)
        tail = _log_tail(tf.where(actions >= high, z, -z))
        return self._score(actions, tf.where((actions > low) & (actions < high), density, tail))

    def _entropy(self) -> tf.Tensor:
        """The mean of `-log_prob`, in which the bounds have masses and the rest has a density."""
        normal, entropy, inside = self._normal, 0.0, 1.0
        for bound, outward in zip(bounds(self._actions.spec), (-1, 1), strict=True):
            edge = np.clip((bound.astype(np.float64) - self._middle) / self._radius, -1e6, 1e6)
            z = tf.clip_by_value(outward * (tf.cast(edge, self.dtype) - normal.loc) / normal.scale, -10, 10)
            mass = tf.exp(log_mass := _log_tail(z))
            entropy, inside = entropy - mass * log_mass - z * tf.exp(_log_density(z)) / 2, inside - mass
        return self._sum(entropy + inside * (normal.entropy() + np.log(self._radius)))


class SquashedNormal(_BoundedNormal):
    def _sample_n(self, n: tf.Tensor, seed: Seed = None) -> tf.Tensor:
        return stretch(tf.tanh(self._normal.sample([n], seed=seed)), self._actions.spec)

    def _sample_and_log_prob(self, sample_shape: Any, seed: Any) -> tuple[tf.Tensor, tf.Tensor]:
        x = self._normal.sample(sample_shape, seed=seed)
        return stretch(tf.tanh(x), self._actions.spec), self._sum(self._normal.log_prob(x) - self._log_slope(x))

    def _log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        """The density of the rounded action, so that one which was drawn is never called impossible."""
        # How far rounding may move an action, as a share of the radius.
        grain = self._epsilon * (1 + np.abs(self._middle) / self._radius)
        rim = np.clip(4 * grain, _RIM, 0.5)
        # This is atanh, from the distances to the bounds, because those keep their precision near a bound.
        actions, (low, high) = tf.cast(actions, self.dtype), bounds(self._actions.spec)
        above, below = (actions - low) / self._radius, (high - actions) / self._radius
        x = (tf.math.log(tf.maximum(above, rim)) - tf.math.log(tf.maximum(below, rim))) / 2
        # Where tanh is flat, rounding can move an action by more than the normal's own width.
        blurred = tf.sqrt(tf.square(self._normal.scale) + tf.square(grain * tf.square(tf.cosh(x))))
        z = (x - self._normal.loc) / blurred
        density = _log_density(z) - tf.math.log(blurred) - self._log_slope(x)
        # The whole tail rounds into the rim at each bound, so its mass is spread over that.
        tail = _log_tail(tf.sign(x) * z) - np.log(rim * self._radius)
        return self._score(actions, tf.where(tf.minimum(above, below) > rim, density, tail))

    def _entropy(self) -> tf.Tensor:
        """The normal's, plus the mean of `_log_slope`: 2 log 2 - 2 E|x| - 2 E softplus(-2|x|) + log radius.

        The last mean has no closed form. Its integrand is smooth in |x| and vanishes beyond 10, which suits quadrature.
        """
        centre, scale = tf.abs(self._normal.loc), self._normal.scale
        z = centre / scale
        mean_size = 2 * scale * tf.exp(_log_density(z)) + centre * tf.math.erf(z / math.sqrt(2))
        nodes, weights = (tf.cast(x, self.dtype) for x in np.polynomial.legendre.leggauss(32))
        start, end = tf.maximum(-z, -6), tf.clip_by_value((10 - centre) / scale, -6, 6)  # In standard deviations.
        t = (start[..., None] * (1 - nodes) + end[..., None] * (1 + nodes)) / 2
        density = tf.exp(_log_density(t)) + tf.exp(_log_density(t + 2 * z[..., None]))  # That of x, and of -x.
        values = density * tf.nn.softplus(-2 * (centre[..., None] + scale[..., None] * t))
        rest = (end - start) / 2 * tf.reduce_sum(weights * values, -1)
        return self._sum(self._normal.entropy() + 2 * (math.log(2) - mean_size - rest) + np.log(self._radius))

    def _log_slope(self, x: tf.Tensor) -> tf.Tensor:
        """log(radius * (1 - tanh(x)^2)), in a form that never rounds to log(0)."""
        return 2 * (math.log(2) - x - tf.nn.softplus(-2 * x)) + np.log(self._radius)


def epsilon_of(spec: tf.TensorSpec) -> float:
    return float(np.spacing(spec.dtype.as_numpy_dtype(1)))


def _log_density(z: tf.Tensor) -> tf.Tensor:
    return -(tf.square(z) + math.log(2 * math.pi)) / 2


def _log_tail(z: tf.Tensor) -> tf.Tensor:
    """The log of a standard normal's mass above `z`. The cap keeps the gradient finite."""
    return tfd.Normal(tf.zeros_like(z), 1).log_cdf(-tf.minimum(z, 1e3))
