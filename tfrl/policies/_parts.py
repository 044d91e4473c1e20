"""Between a distribution and the user's actions, one part of the action at a time."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Nest
from tfrl.policies.distributions import NEVER, parts_in, sum_rows
from tfrl.specs import Actions
from tfrl.specs.nests import label, leaves_by_path

tfd = tfp.distributions


def require_fit(actions: Actions, distribution: object, who: str) -> None:
    """Refuses what a user's code gave, unless it is a distribution that fits the action spec."""
    if not isinstance(distribution, tfd.Distribution):
        raise TypeError(
            f"A policy must give a TensorFlow Probability distribution, but gave {type(distribution).__name__}."
            + " Give a nest of them to tfrl.policies.joint." * (actions.kind == "mixed")
        )
    found = dict(leaves_by_path(parts_in(distribution)))
    if list(found) != actions.paths:
        expected, given = (", ".join(label(("action", *x)) for x in paths) for paths in (actions.paths, found))
        raise ValueError(
            f"{who}.distribution is over {given}, but the action spec has {expected}. For a Dict or a Tuple, give "
            "tfrl.policies.joint a distribution for each part."
        )
    for part, one in zip(actions.parts, found.values(), strict=True):
        entries = one.distribution if isinstance(one, tfd.Independent) else one
        if part.discrete and isinstance(entries, tfd.Categorical):  # noqa: SIM102
            if (count := entries.logits_parameter().shape[-1]) not in (None, part.choices):
                raise ValueError(f"{who}.distribution has {count} categories, but the action spec has {part.choices}.")


def as_actions(actions: Actions, samples: Nest, observations: Nest, who: str) -> Nest:
    """A distribution's samples for these observations, in the user's units."""

    def convert(part: Actions, sample: tf.Tensor) -> tf.Tensor:
        expected = tf.TensorShape(tf.nest.flatten(observations)[0].shape[:1]) + part.spec.shape
        if not sample.shape.is_compatible_with(expected):
            raise ValueError(
                f"{who}.distribution gives samples of shape {sample.shape}, but this batch and the action spec need "
                f"{expected}."
            )
        return part.decode(sample) if part.discrete else tf.cast(sample, part.spec.dtype)

    return actions.map(convert, samples)


def score(actions: Actions, distribution: tfp.distributions.Distribution, taken: Nest) -> tf.Tensor:
    """The log-probability `[B]` of actions in the user's units; minus infinity for one that is never drawn."""
    return sum_rows(*actions.split(actions.map(_score_part, parts_in(distribution), taken)))


def _score_part(part: Actions, distribution: tfp.distributions.Distribution, taken: tf.Tensor) -> tf.Tensor:
    if not part.discrete:
        return sum_rows(distribution.log_prob(tf.cast(taken, distribution.dtype)))
    known = part.contains(taken)
    log_prob = sum_rows(distribution.log_prob(tf.cast(tf.where(known, part.encode(taken), 0), distribution.dtype)))
    log_prob = tf.where(log_prob < NEVER / 2, tf.constant(-np.inf, log_prob.dtype), log_prob)
    return log_prob + sum_rows(tf.math.log(tf.cast(known, log_prob.dtype)))
