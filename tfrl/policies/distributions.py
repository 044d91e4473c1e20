"""Distributions over actions: the indices of discrete ones, and continuous ones in their own units."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.policies._normals import ClippedNormal, SquashedNormal, epsilon_of
from tfrl.specs import Actions, BoundedTensorSpec
from tfrl.specs.actions import middle_and_radius
from tfrl.specs.nests import label, leaves_by_path, map_leaves, pack
from tfrl.specs.types import category_counts

tfd = tfp.distributions

NEVER = -1e30  # A logit of minus infinity would make the gradient of the entropy NaN.
_POINTS = (tfd.Deterministic, tfd.VectorDeterministic)


class Greedy(tfp.distributions.Categorical):
    """Has all its mass on one choice, so an export need not draw."""

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> Any:
        return tfd.Categorical.parameter_properties(dtype, num_classes)


def categorical(
    logits: tf.Tensor, action_spec: Spec, *, greedy: bool = False, legal: tf.Tensor | None = None
) -> tfp.distributions.Distribution:
    """Returns a softmax distribution over the choices of each entry of a discrete action.

    Args:
        logits: `[B, size * choices]`, with `size` and `choices` as in `tfrl.specs.Actions`. Where an entry has fewer
            choices than another, its last logits are ignored.
        action_spec: The spec or space of the action.
        greedy: Puts all the probability on the likeliest choice.
        legal: A mask of the legal choices, shaped like `logits`.

    Example:
        >>> categorical(network(observations), env.action_spec).entropy()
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
    values: tf.Tensor, epsilon: Array = 0.0, *, legal: tf.Tensor | None = None
) -> tfp.distributions.Distribution:
    """Returns the distribution that is uniform with probability `epsilon`, and otherwise greedy in `values` `[B, K]`.

    Ties go to the first action. With the mask `legal` `[B, K]`, only legal actions are drawn.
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


def squashed_normal(mean: tf.Tensor, stddev: tf.Tensor, action_spec: Spec = None) -> tfp.distributions.Distribution:
    """Returns the distribution of `tanh` of a normal, rescaled to the bounds and shape of `action_spec`.

    `mean` and `stddev` are `[B, size]`. Without a spec, samples are `[B, size]` in [-1, 1]. `log_prob` and its
    gradient are finite at the bounds.
    """
    actions = Actions(BoundedTensorSpec(mean.shape[1:], mean.dtype, -1, 1) if action_spec is None else action_spec)
    actions.require("squashed_normal", "continuous")
    return SquashedNormal(mean, stddev, actions)


def clipped_normal(mean: tf.Tensor, stddev: Array, action_spec: Spec) -> tfp.distributions.Distribution:
    """Returns a normal around `mean` `[B, size]`, rescaled from [-1, 1] to the spec's bounds and shape, and clipped.

    Each bound has the probability of the tail beyond it. An entry without two bounds isn't rescaled. `stddev`
    is above 0, and broadcasts to `mean`.
    """
    actions = Actions(action_spec)
    actions.require("clipped_normal", "continuous", "unbounded")
    return ClippedNormal(mean, stddev * tf.ones_like(mean), actions)


def deterministic(unit_actions: tf.Tensor, action_spec: Spec) -> tfp.distributions.Distribution:
    """Returns a point mass at `unit_actions` `[B, size]`, rescaled from [-1, 1] to the spec's bounds and shape."""
    actions = Actions(action_spec)
    actions.require("deterministic", "continuous", "unbounded")
    # A network rounds differently for each batch size, and must still recognise its own action.
    tolerance = max(1e-5, 2 * epsilon_of(actions.spec)) * middle_and_radius(actions.spec)[1]
    point = tfd.Deterministic(actions.decode(unit_actions), atol=tolerance, rtol=max(2e-7, epsilon_of(actions.spec)))
    return tfd.Independent(point, actions.spec.shape.rank)


def joint(parts: Nest) -> tfp.distributions.Distribution:
    """Returns the distribution of a `Dict` or `Tuple` action, from a nest with one for each of its parts.

    The parts are drawn independently. Samples are nests, and `log_prob` and `entropy` are sums over the parts. One
    distribution that isn't in a nest comes back as it is.

    Example:
        >>> joint({"kind": categorical(logits, spec["kind"]), "amount": clipped_normal(mean, 0.5, spec["amount"])})
    """
    for path, part in leaves_by_path(parts):
        if not isinstance(part, tfd.Distribution):
            raise TypeError(f"joint takes a nest of distributions, but {label(path)} is {type(part).__name__}.")
    return parts if isinstance(parts, tfd.Distribution) else _Joint(parts)


def parts_in(distribution: tfp.distributions.Distribution) -> Nest:
    """The inverse of `joint`."""
    return distribution.parameters["parts"] if isinstance(distribution, _Joint) else distribution


def sum_rows(*values: tf.Tensor) -> tf.Tensor:
    """For each row, the sum of all its numbers in these batches, in the widest of their dtypes."""
    dtype = max((x.dtype for x in values), key=lambda dtype: dtype.size)
    first, *more = (tf.cast(tf.reduce_sum(x, list(range(1, x.shape.rank))), dtype) for x in values)
    return sum(more, first)


def is_deterministic(distribution: tfp.distributions.Distribution) -> bool:
    """Whether all the mass of some floats is on one point, so that it has no density."""
    return any(isinstance(core, _POINTS) and core.dtype.is_floating for core in _cores(distribution))


def is_certain(distribution: tfp.distributions.Distribution) -> bool:
    """Whether it is of a class that always draws its mode."""
    return all(isinstance(core, (*_POINTS, Greedy)) for core in _cores(distribution))


def has_mass_at_bounds(distribution: tfp.distributions.Distribution) -> bool:
    """Whether `log_prob` at a bound is that of a mass, and not of a density."""
    return any(isinstance(core, ClippedNormal) for core in _cores(distribution))


def _cores(distribution: tfp.distributions.Distribution) -> Iterable[tfp.distributions.Distribution]:
    for _, part in leaves_by_path(parts_in(distribution)):
        yield from _cores(part.distribution) if isinstance(part, tfd.Independent) else [part]


class _Joint(tfp.distributions.Distribution):
    """Not a `JointDistribution`, which has no mode, and draws from its parts to find their shapes."""

    def __init__(self, parts: Nest) -> None:
        dtype = map_leaves(lambda part: part.dtype, parts)
        super().__init__(dtype, tfd.NOT_REPARAMETERIZED, False, True, {"parts": parts}, name="Joint")
        self._each = [part for _, part in leaves_by_path(parts)]

    def sample(self, sample_shape: Any = (), seed: Any = None, name: str = "sample") -> Nest:
        seeds = tfp.random.split_seed(seed, len(self._each))
        return pack(parts_in(self), (x.sample(sample_shape, one) for x, one in zip(self._each, seeds, strict=True)))

    def mode(self, name: str = "mode") -> Nest:
        return map_leaves(lambda part: part.mode(), parts_in(self))

    def log_prob(self, value: Nest, name: str = "log_prob") -> tf.Tensor:
        values = (leaf for _, leaf in leaves_by_path(value))
        return sum_rows(*(part.log_prob(x) for part, x in zip(self._each, values, strict=True)))

    def prob(self, value: Nest, name: str = "prob") -> tf.Tensor:
        return tf.exp(self.log_prob(value))

    def entropy(self, name: str = "entropy") -> tf.Tensor:
        return sum_rows(*(part.entropy() for part in self._each))

    def _batch_shape(self) -> tf.TensorShape:
        return self._each[0].batch_shape[:1]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return self._each[0].batch_shape_tensor()[:1]

    def _event_shape(self) -> Nest:
        return map_leaves(lambda part: part.event_shape, parts_in(self))
