"""The policy of a deep agent."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.checks import mask_key
from tfrl.internal.runtime.state import State
from tfrl.networks import Network, WithPrior
from tfrl.networks.plain_keras import plain_outputs
from tfrl.networks.weights import tracked
from tfrl.policies.policy import Policy
from tfrl.specs.masks import ActionMask
from tfrl.specs.types import category_index


class NetworkPolicy(Policy):
    """A live view of a network, whose outputs `head` turns into a distribution over actions.

    With `action_mask`, the key in an observation of the legal actions, `head` also gets those, as `legal=`.

    Args:
        network: A `Network`, or any Keras model. That is given the observations as they are, but with each string
            replaced by its position in its `CategoricalSpec`.
        head: From the network's outputs to a distribution, such as `epsilon_greedy`.
        action_spec: One spec or space or, for a mixed action, a nest of them.
        observation_spec: Needed for a Keras model, which doesn't know it.
        action_mask: The key of the legal actions; True means "action_mask".
        seed: Makes the draws repeatable.
        jit_compile: Whether `act` and `choose` use XLA.
    """

    def __init__(
        self,
        network: keras.Layer | WithPrior,
        head: Callable[..., tfp.distributions.Distribution],
        action_spec: Spec,
        *,
        observation_spec: Spec = None,
        action_mask: str | bool | None = None,
        seed: int | None = None,
        jit_compile: bool = True,
    ) -> None:
        if observation_spec is None and isinstance(network, Network | WithPrior):
            observation_spec = network.observation_spec
        elif observation_spec is None:
            raise TypeError("A NetworkPolicy on a Keras model of your own needs observation_spec.")
        super().__init__(observation_spec, action_spec, seed=seed, jit_compile=jit_compile)
        self.network = network
        if isinstance(network, Network):
            self.observation_schema.limit_ids(network.reading.id_limits, "observation")
        self._head = head
        if (key := mask_key("action_mask", action_mask)) is not None:
            self.legal_mask = ActionMask(key, observation_spec, self.action_coding)
        self._checkpointed = tracked(network), getattr(network, "preprocessor", None)
        self.head_variables: list[tf.Variable] = []  # What the head reads, so that a checkpoint of the policy has it.

    @tf.autograph.experimental.do_not_convert
    def distribution(self, observations: Nest) -> tfp.distributions.Distribution:
        observations = self._tensors(observations, "distribution")
        with self.call_lock:
            return self.head_ops(self._head, observations)

    def named_state(self) -> State:
        return super().named_state() | {"network": self.network}

    def network_outputs(self, observations: Nest, caller: str) -> tf.Tensor:
        """Internal: the network's outputs for a user's batch, which it checks."""
        observations = self.observation_schema.tensors(self.from_table(observations), caller)
        with self.call_lock:
            return self._call_network(observations)

    def head_ops(
        self, head: Callable[..., Any], observations: Nest, *more: tf.Tensor
    ) -> tfp.distributions.Distribution:
        """Any head's distribution for checked observations."""
        return head(self._call_network(observations), *more, **self._legal(observations))

    def coded_step_ops(self, observations: Nest, state: Sequence[tf.Tensor]) -> tuple[Any, list[tf.Tensor]]:
        """`step_ops` for checked observations, whose strings may be positions."""
        return self.head_ops(self._head, observations), []

    def head_reads(self, variable: tf.Variable) -> bool:
        """Internal: whether the head may depend on a variable."""
        if tf.config.functions_run_eagerly():
            return True  # A head that is being debugged may not be traceable.
        draw = tf.function(self.draw_with_seed_ops, autograph=False)
        traced = draw.get_concrete_function(tf.TensorSpec([2], tf.int32), *self.input_signature(1))
        return any(variable is read for read in traced.variables)

    def _keras_actions(self, leaves: list[keras.KerasTensor]) -> Nest:
        schema = self.observation_schema

        def decide(outputs: tf.Tensor, *given: tf.Tensor) -> Nest:
            observations = schema.pack(given)
            return self._certain_action(observations, self._head(outputs, **self._legal(observations)))

        return self._in_keras(decide, [plain_outputs(self.network, schema, leaves), *leaves])

    def _legal(self, observations: Nest) -> dict[str, Nest]:
        return {} if self.legal_mask is None else {"legal": self.legal_mask.legal(observations)}

    def _call_network(self, observations: Nest) -> tf.Tensor:
        schema = self.observation_schema
        if schema.has_strings and not isinstance(self.network, Network | WithPrior):
            pairs = zip(schema.specs, schema.flatten(observations, "policy"), strict=True)
            observations = schema.pack([category_index(spec, x) if spec.dtype == tf.string else x for spec, x in pairs])
        return self.network(observations, training=False)
