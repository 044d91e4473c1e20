"""What an algorithm asks the learner to minimise, the batches that it is given, and the metrics that come back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Variable
from tfrl.learners.optimizers import check_optimizer, check_rate

Losses: TypeAlias = tuple[tf.Tensor, dict[str, tf.Tensor], tf.Tensor]  # A loss, its metrics, each row's error.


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
        extras: The `Wiring`'s extras, by name.
    """

    observation: Nest
    action: Nest
    reward: tf.Tensor
    next_observation: Any
    terminated: tf.Tensor
    discount: tf.Tensor
    weight: tf.Tensor
    bootstrap_masks: tf.Tensor | None = None
    ids: tf.Tensor | None = None
    extras: Mapping[str, tf.Tensor] = {}


class RolloutBatch(NamedTuple):
    """A minibatch of a rollout, as an on-policy objective gets it. Every leaf is `[B, ...]`.

    Attributes:
        observation: Ready for a `Network`.
        action: As the policy's distribution scores it: indices from 0, or floats in the environment's units.
        log_prob: That of the action when it was taken.
        value: That of the observation before the first epoch; 0 without a value network.
        advantage: Generalised advantage estimates, standardised over the rollout.
        returns: The targets for the value: it, plus the advantage before that was standardised. Without a value
            network, the discounted rewards from this step to the end of its episode or of the rollout.
        weight: How much each row counts: pass it to a loss as `weights`. A short minibatch is padded with 0.
        extras: The `Wiring`'s extras, by name.
        remembered: If the `Wiring` has a `recurrent` part, its outputs. The rows are then sequences of steps.
    """

    observation: Nest
    action: Nest
    log_prob: tf.Tensor
    value: tf.Tensor
    advantage: tf.Tensor
    returns: tf.Tensor
    weight: tf.Tensor
    extras: Mapping[str, tf.Tensor] = {}
    remembered: tf.Tensor | None = None

    @property
    def inputs(self) -> Nest:
        """What the networks take: `remembered` if there is that, and otherwise `observation`."""
        return self.observation if self.remembered is None else self.remembered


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
        optimizer: A Keras optimiser's name, or one to clone, in place of the agent's.
        learning_rate: A number or a Keras schedule, in place of the agent's. An optimiser object brings its own.
        spares: Layers inside those that it `trains`, which it leaves to another objective.

    Example:
        >>> Objective("critic", self.critic_loss, [self.critic], optimizer="rmsprop", learning_rate=1e-3)
    """

    name: str
    loss: Callable[[Any, tf.Tensor], Any]
    trains: Sequence[Variable]
    every: int = 1
    optimizer: str | keras.Optimizer | None = None
    learning_rate: float | LearningRateSchedule | None = None
    spares: Sequence[keras.Layer] = ()

    def __post_init__(self) -> None:
        checks.count("every", self.every)
        checks.optional(check_optimizer)("optimizer", self.optimizer)
        checks.optional(check_rate)("learning_rate", self.learning_rate)
        if not isinstance(self.trains, Sequence):
            raise TypeError(f"trains must be a list of networks and variables, but is {self.trains!r}.")


def check_objectives(objectives: object) -> None:
    if not (isinstance(objectives, Sequence) and all(isinstance(goal, Objective) for goal in objectives)):
        raise TypeError(f"objectives must be a list of Objective, but is {objectives!r}.")


class Metrics(dict[str, Any]):
    """A dict whose entries are attributes too: `info["loss"]` is `info.loss`.

    From `Agent.train` it also has `errors`. That is no scalar, so it is among the keys only if weights were given.
    """

    def __missing__(self, name: str) -> Any:
        return vars(self)[name]

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no metric {name!r}, only {[*self, *vars(self)]}.")
        return self[name]
