"""What an algorithm declares."""

import dataclasses
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.learners import Objective
from tfrl.networks import Network

Head = Callable[[tf.Tensor], tfp.distributions.Distribution]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wiring:
    """An algorithm, as `Agent.build` declares it.

    Attributes:
        network: The network that acts.
        policy: From its outputs to the distribution to deploy.
        collect_policy: From its outputs to the distribution that explores.
        objectives: What to minimise. Off-policy, each gets a `Batch`; on-policy, a `RolloutBatch`.
        targets: Off-policy, pairs of a network and its target network.
        value: On-policy, the network from observations to values `[B, 1]`, for the advantages.
    """

    network: Network
    policy: Head
    collect_policy: Head
    objectives: Sequence[Objective]
    targets: Sequence[tuple[keras.Layer, keras.Layer]] = ()
    value: Network | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.network, Network):
            raise TypeError(
                f"A Wiring's network must come from make_network, but is {self.network!r}. "
                "Layers of your own go in the agent's encoder option."
            )
        if self.value is not None and not (isinstance(self.value, Network) and self.value.head.units == 1):
            raise TypeError(f"A Wiring's value must come from make_network(1), but is {self.value!r}.")
