"""What an algorithm asks the learner to minimise, the batches that it is given, and the metrics that come back."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.internal import checks


class Batch(NamedTuple):
    """Transitions as an off-policy objective gets them. Every leaf is `[B, ...]`.

    Attributes:
        observation: Ready for a `Network`, as is `next_observation`.
        action: In a network's units: see `tfrl.specs.Actions.encode`.
        reward: float32. With `n_step`, the discounted sum over the steps up to `next_observation`.
        terminated: Whether nothing follows `next_observation`.
        discount: The factor on the value of `next_observation`: pass it to a loss as `gamma`.
        weight: How much each row counts: pass it to a loss as `weights`.
        bootstrap_masks: bool `[B, K]`, if the `Wiring` has K `bootstrap_probabilities`.
        ids: Of the items in the agent's buffer. None for a batch given to `train`.
    """

    observation: Any
    action: tf.Tensor
    reward: tf.Tensor
    next_observation: Any
    terminated: tf.Tensor
    discount: tf.Tensor
    weight: tf.Tensor
    bootstrap_masks: tf.Tensor | None = None
    ids: tf.Tensor | None = None


class RolloutBatch(NamedTuple):
    """A minibatch of a rollout, as an on-policy objective gets it. Every leaf is `[B, ...]`.

    Attributes:
        observation: Ready for a `Network`.
        action: As the policy's distribution scores it: indices from 0, or floats in the environment's units.
        log_prob: That of the action when it was taken.
        value: That of the observation before the first epoch.
        advantage: Generalised advantage estimates, standardised over the rollout.
        returns: The targets for the value: it, plus the advantage before that was standardised.
        weight: How much each row counts: pass it to a loss as `weights`. A short minibatch is padded with 0.
    """

    observation: Any
    action: tf.Tensor
    log_prob: tf.Tensor
    value: tf.Tensor
    advantage: tf.Tensor
    returns: tf.Tensor
    weight: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss, and what is trained by it.

    Attributes:
        name: Metrics report the loss as `<name>_loss`.
        loss: A function of a batch and a fresh stateless seed. It returns a scalar; or that and a dict of
            scalars to report; or those and each row's error `[B]`, whose size is its priority in
            prioritised replay. It is traced without AutoGraph.
        trains: Keras layers and models, whose regularisers are added to the loss, and variables.
        every: It is minimised in the gradient steps whose number is a multiple of this.
    """

    name: str
    loss: Callable[[Any, tf.Tensor], Any]
    trains: Sequence[Any]
    every: int = 1

    def __post_init__(self) -> None:
        checks.count("every", self.every)
        if not isinstance(self.trains, Sequence):
            raise TypeError(f"trains must be a list of networks and variables, but is {self.trains!r}.")


class Metrics(dict[str, Any]):
    """A dict whose entries are attributes too: `info["loss"]` is `info.loss`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no metric {name!r}, only {list(self)}.")
        return self[name]
