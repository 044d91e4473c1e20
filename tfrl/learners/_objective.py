"""What an algorithm asks the learner to minimise."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl import _arguments


class Batch(NamedTuple):
    """Transitions as an objective gets them. Every leaf is `[B, ...]`.

    Attributes:
        observation: Ready for a `Network`, as is `next_observation`.
        action: In a network's units: see `tfrl.specs.Actions.encode`.
        reward: float32.
        terminated: Whether nothing follows `next_observation`.
        discount: The factor on the value of `next_observation`: pass it to a loss as `gamma`.
        weight: How much each row counts: pass it to a loss as `weights`.
    """

    observation: Any
    action: tf.Tensor
    reward: tf.Tensor
    next_observation: Any
    terminated: tf.Tensor
    discount: tf.Tensor
    weight: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss, and what is trained by it.

    Attributes:
        name: Metrics report the loss as `<name>_loss`.
        loss: A function of a batch and a fresh stateless seed. It returns a scalar, or a scalar and a
            dict of scalars to report. It is traced without AutoGraph.
        trains: Keras layers and models, whose regularisers are added to the loss, and variables.
        every: It is minimised in the gradient steps whose number is a multiple of this.
    """

    name: str
    loss: Callable[[Any, tf.Tensor], Any]
    trains: Sequence[Any]
    every: int = 1

    def __post_init__(self) -> None:
        _arguments.count("every", self.every)
