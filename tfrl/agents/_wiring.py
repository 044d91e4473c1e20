"""What an algorithm declares."""

import dataclasses
from collections.abc import Callable, Sequence

import keras
import tensorflow_probability as tfp

from tfrl.learners import Objective
from tfrl.networks import Network, WithPrior

Head = Callable[..., tfp.distributions.Distribution]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wiring:
    """An algorithm, as `Agent.build` declares it.

    Attributes:
        network: The network that acts.
        policy: From its outputs to the distribution to deploy. With the option `action_mask`, this and the
            other two such functions also get `legal=`, as from `Agent.legal_actions`.
        collect_policy: From its outputs to the distribution that explores.
        objectives: What to minimise. Off-policy, each gets a `Batch`; on-policy, a `RolloutBatch`.
        targets: Off-policy, pairs of a network and its target network.
        value: On-policy, the network from observations to values `[B, 1]`, for the advantages.
        episode_policy: Off-policy, what explores under `tfrl.train`, from the first step on. It gets the outputs,
            and a uniform float64 `[B]` from 0 to below 1 that each environment draws once for an episode.
        bootstrap_probabilities: Off-policy, the chances of K bits that are drawn once for each transition, and
            stored with it. Objectives get them as `batch.bootstrap_masks`.
    """

    network: Network | WithPrior
    policy: Head
    collect_policy: Head
    objectives: Sequence[Objective]
    targets: Sequence[tuple[keras.Layer, keras.Layer]] = ()
    value: Network | None = None
    episode_policy: Head | None = None
    bootstrap_probabilities: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.network, Network | WithPrior):
            raise TypeError(
                f"A Wiring's network must come from make_network, but is {self.network!r}. "
                "Layers of your own go in the agent's encoder option."
            )
        if self.value is not None and not (isinstance(self.value, Network) and self.value.output_shape == (None, 1)):
            raise TypeError(f"A Wiring's value must come from make_network(1), but is {self.value!r}.")
