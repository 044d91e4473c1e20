"""The policy of a deep agent that remembers."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.runtime.state import State
from tfrl.networks import RecurrentEncoder
from tfrl.networks.weights import tracked
from tfrl.policies._network import NetworkPolicy
from tfrl.policies._recurrent import RecurrentPolicy
from tfrl.specs.validation import Schema


class RecurrentNetworkPolicy(RecurrentPolicy, NetworkPolicy):
    """A `NetworkPolicy` whose network takes the outputs of a `RecurrentEncoder`."""

    def __init__(
        self,
        recurrent: RecurrentEncoder,
        network: keras.Layer,
        head: Callable[..., tfp.distributions.Distribution],
        action_spec: Spec,
        **options: Any,
    ) -> None:
        NetworkPolicy.__init__(self, network, head, action_spec, **options)
        self.recurrent, self.state_schema = recurrent, Schema(recurrent.state_spec, "state")
        self._checkpointed_recurrent = tracked(recurrent), recurrent.preprocessor

    def distribution_and_state(self, observations: Nest, state: Nest) -> tuple[tfp.distributions.Distribution, Nest]:
        outputs, state = self.recurrent(observations, state)
        return self._head(self.network(outputs, training=False), **self._legal(observations)), state

    def coded_step_ops(self, observations: Nest, state: Sequence[tf.Tensor]) -> tuple[Any, list[tf.Tensor]]:
        return self.step_ops(observations, state)

    def named_state(self) -> State:
        return super().named_state() | {"recurrent": self.recurrent}
