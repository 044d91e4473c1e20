"""What an algorithm declares."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.buffers import Sampler
from tfrl.data import POLICY_STATE, Transition
from tfrl.internal.aliases import Variable
from tfrl.learners import Objective, check_objectives
from tfrl.networks import RecurrentEncoder, WithPrior

Head: TypeAlias = Callable[..., tfp.distributions.Distribution]
_OWN_EXTRAS = ("bootstrap_masks", "link", "log_prob", POLICY_STATE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wiring:
    """An algorithm, as `Agent.build` declares it.

    Attributes:
        network: The network that acts: one from `make_network`, or any Keras model that takes a batch of observations.
        policy: From its outputs to the distribution to deploy. With the option `action_mask`, this and the
            other two such functions also get `legal=`, as from `Agent.legal_actions`.
        collect_policy: From its outputs to the distribution that explores.
        objectives: What to minimise. Off-policy, each gets a `Batch`; on-policy, a `RolloutBatch`.
        targets: Off-policy, pairs of a network and its target network.
        value: On-policy, a network from observations to values `[B, 1]`, for the advantages. Without one, an
            advantage is the discounted return that followed.
        recurrent: On-policy, a part from `make_recurrent` that remembers. `network` and `value` then take its outputs,
            which objectives get as `batch.inputs`, and the policies carry its state.
        sampler: Off-policy, how batches are drawn. By default, as the options `prioritized` and `n_step` say.
        extras: What to store with each transition, by name. Objectives get it in `batch.extras`. A function computes
            it from a batch of transitions as they are stored, with actions as a `Batch` has them. A spec says that it
            comes from the caller, in `Transition.extras` or `Trajectory.policy_info`, or in a log's `extras`.
        variables: Names for a save to give to variables and Keras models. Others go by their attributes' names.
        episode_policy: Off-policy, what explores under `tfrl.train`, from the first step on. It gets the outputs,
            and a uniform float64 `[B]` from 0 to below 1 that each environment draws once for an episode.
        bootstrap_probabilities: Off-policy, the probabilities of K bits that are drawn once for each transition, and
            stored with it. Objectives get them as `batch.bootstrap_masks`.

    Example:
        >>> def build(self):
        ...     return dataclasses.replace(super().build(), sampler=Newest())
    """

    network: keras.Layer | WithPrior
    policy: Head
    collect_policy: Head
    objectives: Sequence[Objective]
    targets: Sequence[tuple[keras.Layer, keras.Layer]] = ()
    value: keras.Layer | None = None
    recurrent: RecurrentEncoder | None = None
    sampler: Sampler | None = None
    extras: Mapping[str, tf.TensorSpec | Callable[[Transition], tf.Tensor]] = dataclasses.field(default_factory=dict)
    variables: Mapping[str, Variable | keras.Layer] = dataclasses.field(default_factory=dict)
    episode_policy: Head | None = None
    bootstrap_probabilities: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.network, keras.Layer | WithPrior):
            raise TypeError(
                f"A Wiring's network must come from make_network or be a Keras 3 model, but is {self.network!r}."
            )
        if not isinstance(self.value, keras.Layer | None):
            raise TypeError(
                f"A Wiring's value must come from make_network(1) or be a Keras 3 model, but is {self.value!r}."
            )
        if not isinstance(self.recurrent, RecurrentEncoder | None):
            raise TypeError(f"A Wiring's recurrent must come from make_recurrent, but is {self.recurrent!r}.")
        check_objectives(self.objectives)
        if not isinstance(self.sampler, Sampler | None):
            raise TypeError(f"A Wiring's sampler must be a tfrl.buffers.Sampler, but is {self.sampler!r}.")
        for name, extra in self.extras.items():
            if not isinstance(name, str) or name in _OWN_EXTRAS:
                raise ValueError(f"An extra's name must be a string, and none of {_OWN_EXTRAS}, but is {name!r}.")
            if not (callable(extra) or (isinstance(extra, tf.TensorSpec) and extra.dtype != tf.string)):
                raise TypeError(
                    f"The extra {name!r} must be a function or a tf.TensorSpec of numbers, but is {extra!r}."
                )
