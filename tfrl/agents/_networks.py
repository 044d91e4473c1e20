"""An agent's networks: making them, checking those that a user made, and naming them for a save."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.agents._config import AgentConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import check_sizes
from tfrl.internal.aliases import Spec
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import zeros
from tfrl.networks import Network, Preprocessor, WithPrior
from tfrl.networks.weights import layers_in, raw, tracked
from tfrl.specs import Actions
from tfrl.specs.nests import map_leaves
from tfrl.specs.validation import Schema


class Networks(tf.Module):
    """Those of one agent.

    Attributes:
        preprocessor: The one that every network from `make` shares.
        acting: The network that acts.
        updated: The preprocessor that learns from the agent's observations, which is that network's if it has one.
        loose_variables: What the objectives train outside any network, such as a temperature.
    """

    def __init__(self, observation_spec: Spec, actions: Actions, config: AgentConfig) -> None:
        super().__init__()
        key = getattr(config, "action_mask", None)
        self.preprocessor = Preprocessor(observation_spec, normalize=config.normalize_observations, action_mask=key)
        self._actions, self._config = actions, config
        self._made: list[Network] = []
        self._named: dict[str, Network] = {}

    def make(
        self, outputs: int, *, action_size: int, name: str | None, hidden_sizes: Sequence[int] | None, **options: Any
    ) -> Network:
        config, free = self._config, self._actions.free
        network = Network(
            self.preprocessor,
            outputs,
            action_size=action_size,
            hidden_sizes=config.hidden_sizes if hidden_sizes is None else check_sizes("hidden_sizes", hidden_sizes),
            activation=config.activation,
            encoder=config.encoder,
            # Where bounds fix an entry, no stored action varies, and an actor would exploit weights never trained.
            varying_actions=free if action_size == len(free) and not free.all() else None,
            name=name,
            **options,
        )
        if {id(w) for other in self._made for w in other.weights} & {id(w) for w in network.weights}:
            raise ValueError(
                "Two networks would share weights. activation may have none, and encoder must make new layers each "
                "time it is called; to start from a trained model, use keras.models.clone_model and set_weights."
            )
        self._made.append(network)
        if name is not None and name not in self._named:
            self._named[name] = network
        return network

    def adopt(self, wiring: Wiring) -> None:
        """Checks a wiring's networks. It builds the Keras models that take observations, if they aren't built yet."""
        ours = isinstance(wiring.network, Network | WithPrior)
        trained = [part for objective in wiring.objectives for part in objective.trains]
        used = layers_in(*(part for part in [wiring.network, wiring.value, *trained] if isinstance(part, keras.Layer)))
        if not (ours or any(isinstance(part, Network) for part in used)) and (
            self._config.normalize_observations or self._config.encoder
        ):
            raise ValueError(
                "normalize_observations and encoder apply to networks from make_network, but this agent has only Keras "
                "models of its own. Leave those options out, and put such layers in the model."
            )
        if not ours:
            self._try(wiring.network)
        if wiring.value is not None and (shape := getattr(self._try(wiring.value), "shape", None)) != (1, 1):
            raise TypeError(f"A Wiring's value must give [B, 1], as make_network(1) does, but gives {shape} for B = 1.")
        pairs = [pair for pair in wiring.targets if isinstance(pair, Sequence)]
        for layer in (layer for pair in pairs if any(part is wiring.network for part in pair) for layer in pair):
            if not layer.built:
                self._try(layer)
        for layer in [*trained, *(layer for pair in pairs for layer in pair), *wiring.variables.values()]:
            if isinstance(layer, keras.Layer) and not layer.built:
                raise ValueError(
                    f"The Keras model {layer.name!r} has no weights yet, so it would never be trained. Start it with a "
                    "keras.Input, or call it once in build."
                )
        self.acting, self.updated = wiring.network, wiring.network.preprocessor if ours else self.preprocessor
        self.loose_variables = [raw(part) for part in trained if not isinstance(part, keras.Layer)]
        self._wiring = wiring
        self._checkpointed = tracked(*(part for part in [wiring.value, *trained] if isinstance(part, keras.Layer)))

    def state_with(self, attributes: State) -> State:
        """For a save. A variable gets the first of these names that reaches it: the one given to `make_network` or in
        `Wiring.variables`, that of the subclass's attribute, or one that says where it stands in the wiring."""
        wiring = self._wiring
        return {
            "normalizer": self.preprocessor,
            "networks": self._named,
            "variables": wiring.variables,
            "attributes": attributes,
            "unnamed": {
                "acting": wiring.network,
                "value": wiring.value,
                "made": self._made,
                "trained": [objective.trains for objective in wiring.objectives],
                "targets": wiring.targets,
            },
        }

    def _try(self, model: keras.Layer) -> tf.Tensor:
        """Its outputs for one observation."""
        schema = Schema(self.preprocessor.observation_spec)
        blank = map_leaves(lambda spec: zeros([1, *spec.shape], spec.dtype), schema.coded_spec)
        return model(blank, training=False)
