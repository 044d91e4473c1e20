"""An agent's networks: making them, checking those that a user made, and naming them for a save."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents._config import AgentConfig
from tfrl.agents._objectives import with_one_trainer, without_stale_targets
from tfrl.agents._wiring import Wiring
from tfrl.base.options import check_sizes
from tfrl.internal.aliases import Spec
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import zeros
from tfrl.networks import Network, Preprocessor, RecurrentEncoder, WithPrior
from tfrl.networks.moments import Moments
from tfrl.networks.probing import embedded_leaves
from tfrl.networks.weights import layers_in, raw, tracked
from tfrl.specs import Actions
from tfrl.specs.nests import Path, map_leaves
from tfrl.specs.validation import Schema

Role: TypeAlias = Literal["actor", "critic"]


class Networks(tf.Module):
    """Those of one agent.

    Attributes:
        preprocessor: The one that every network from `make` shares.
        reward_moments: With `normalize_rewards`, those of the unit. They are among the weights of all but actors.
        wiring: The one that it has adopted.
        updated: The preprocessor that learns from the agent's observations: the acting network's, if that has one.
        loose_variables: What the objectives train outside any network, such as a temperature.
        id_limits: For each leaf that an `Embedding` looks up, by its path, how many ids each entry may take.
    """

    def __init__(self, observation_spec: Spec, actions: Actions, config: AgentConfig) -> None:
        super().__init__()
        key = getattr(config, "action_mask", None)
        self.preprocessor = Preprocessor(observation_spec, normalize=config.normalize_observations, action_mask=key)
        self.reward_moments = Moments(tf.TensorShape([])) if getattr(config, "normalize_rewards", False) else None
        self._actions, self._config = actions, config
        self._made: list[Network] = []
        self._named: dict[str, keras.Layer] = {}
        self._encoder_owners: dict[bool, Network] = {}  # With `share_encoder`: the first network, and the first target.

    def make(
        self,
        outputs: int,
        *,
        role: Role | None,
        action_size: int,
        name: str | None,
        hidden_sizes: Sequence[int] | None,
        after: RecurrentEncoder | None,
        **options: Any,
    ) -> Network:
        config, free = self._config, np.concatenate([part.free for part in self._actions.parts])
        if role not in (None, *get_args(Role)):
            raise ValueError(f"role must be 'actor', 'critic' or None, but is {role!r}.")
        like = functools.partial(
            Network,
            self.preprocessor if after is None else after.output_spec,
            outputs,
            action_size=action_size,
            hidden_sizes=config.hidden_sizes if hidden_sizes is None else check_sizes("hidden_sizes", hidden_sizes),
            activation=config.activation,
            encoder=config.encoder if after is None else None,
            model=(getattr(config, role or "network", None) or config.network) if hidden_sizes is None else None,
            raw_inputs=config.raw_inputs if after is None else False,
            statistics=self.reward_moments.keras.variables if self.reward_moments and role != "actor" else (),
            # Where bounds fix an entry, no stored action varies, and an actor would exploit weights never trained.
            varying_actions=free if action_size == len(free) and not free.all() else None,
            **options,
        )
        return self._add(like, name, is_target=False) if after is None else self._keep(like(name=name), name)

    def make_recurrent(self, size: int) -> RecurrentEncoder:
        config = self._config
        recurrent = RecurrentEncoder(self.preprocessor, size, encoder=config.encoder, raw_inputs=config.raw_inputs)
        self._keep(recurrent.gates, None)
        if "recurrent" not in self._named:  # TensorFlow can't track a `setdefault`.
            self._named["recurrent"] = recurrent
        return recurrent

    def make_target(self, network: Network, name: str | None) -> Network:
        if not isinstance(network, Network):
            raise TypeError(f"make_target takes a network from make_network, but got {network!r}.")
        return self._add(network.like, name, is_target=True)

    def _add(self, like: Callable[..., Network], name: str | None, *, is_target: bool) -> Network:
        network = like(name=name, encoder_of=self._encoder_owners.get(is_target))
        if getattr(self._config, "share_encoder", False):
            if network.encoder is None:
                raise ValueError(
                    "share_encoder=True needs an encoder to share: give one, or observations with an image."
                )
            self._encoder_owners.setdefault(is_target, network)
        return self._keep(network, name)

    def _keep(self, network: Network, name: str | None) -> Network:
        new = {id(w) for w in network.trainable_weights} - {
            id(w) for w in (network.encoder.weights if network.borrows_encoder else ())
        }
        if new & {id(w) for other in self._made for w in other.weights}:
            raise ValueError(
                "Two networks would share weights that are trained. A function that makes an encoder or a model must "
                "make new layers each time it is called, and an activation may have no weights. To start from a "
                "trained model, use keras.models.clone_model and set_weights. To share one, set its trainable to False."
            )
        self._made.append(network)
        if name is not None and name not in self._named:
            self._named[name] = network
        return network

    def adopt(self, wiring: Wiring, attributes: Mapping[str, object]) -> Wiring:
        """Checks a wiring's networks, and builds the Keras models that take observations, if they aren't built yet.

        Returns the wiring to learn by. `attributes` are those that `build` has set.
        """
        ours = isinstance(wiring.network, Network | WithPrior)
        self.wiring, trained = wiring, [part for objective in wiring.objectives for part in objective.trains]
        used = layers_in(*(part for part in [wiring.network, wiring.value, *trained] if isinstance(part, keras.Layer)))
        if not (ours or any(isinstance(part, Network) for part in used)) and (
            self._config.normalize_observations or self._config.encoder or self._config.network
        ):
            raise ValueError(
                "normalize_observations and encoder apply to networks from make_network, as does network, but this "
                "agent has only Keras models of its own. Leave those options out, and put such layers in the model."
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
        first = wiring.recurrent or (wiring.network if ours else self)
        self.updated = first.preprocessor
        self.loose_variables = [raw(part) for part in trained if not isinstance(part, keras.Layer)]
        self.id_limits = self._id_limits(wiring, used)
        self._checkpointed = tracked(*(part for part in [wiring.value, *trained] if isinstance(part, keras.Layer)))
        held = {name: part for name, part in attributes.items() if isinstance(part, keras.Layer)}
        objectives = without_stale_targets(wiring, {network.name: network for network in self._made} | held)
        if (owner := self._encoder_owners.get(False)) is not None:
            objectives = with_one_trainer(objectives, owner.encoder)
        return dataclasses.replace(wiring, objectives=objectives)

    def state_with(self, attributes: State) -> State:
        """For a save. A variable gets the first of these names that reaches it: the one given to `make_network` or in
        `Wiring.variables`, that of the subclass's attribute, or one that says where it stands in the wiring."""
        wiring = self.wiring
        return {
            "normalizer": self.preprocessor,
            "reward_normalizer": self.reward_moments,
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

    def _id_limits(self, wiring: Wiring, used: Sequence[keras.Layer]) -> dict[Path, np.ndarray]:
        """For each leaf that any network embeds, how many ids each entry may take."""
        found = [part.reading.id_limits for part in [*self._made, *used] if isinstance(part, Network)]
        spec = Schema(self.preprocessor.observation_spec).coded_spec
        for model in () if wiring.recurrent else (wiring.network, wiring.value):
            if isinstance(model, keras.Layer) and not any(isinstance(part, Network) for part in layers_in(model)):
                found.append(embedded_leaves(model, functools.partial(model, training=False), spec))
        paths = {path for limits in found for path in limits}
        return {path: np.min([limits[path] for limits in found if path in limits], axis=0) for path in paths}

    def _try(self, model: keras.Layer) -> tf.Tensor:
        """Its outputs for one observation."""
        schema = Schema(self.preprocessor.observation_spec)
        blank = map_leaves(lambda spec: zeros([1, *spec.shape], spec.dtype), schema.coded_spec)
        if (recurrent := self.wiring.recurrent) is not None:
            blank = tf.zeros([1, *recurrent.output_spec.shape])
        return model(blank, training=False)
