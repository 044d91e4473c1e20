"""The policy of a deep agent."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.networks import Network
from tfrl.policies._policy import Policy


class NetworkPolicy(Policy):
    """A live view of a network, whose outputs `head` turns into a distribution over actions."""

    def __init__(
        self,
        network: Network,
        head: Callable[[tf.Tensor], tfp.distributions.Distribution],
        action_spec: Any,
        *,
        seed: int | None = None,
        jit_compile: bool = True,
    ) -> None:
        super().__init__(network.observation_spec, action_spec, seed=seed, jit_compile=jit_compile)
        self.network = network
        self._head = head
        self._state = (network._state, network.preprocessor)  # So that `variables` sees them.
        self._head_state: list[tf.Variable] = []

    @tf.autograph.experimental.do_not_convert
    def distribution(self, observations: Any) -> tfp.distributions.Distribution:
        observations = self._observations.tensors(observations, "distribution")
        with self._lock:
            return self._head(self.network(observations, training=False))

    def _reads(self, variable: tf.Variable) -> bool:
        """Whether the head may depend on a variable."""
        if tf.config.functions_run_eagerly():
            return True  # A head that is being debugged may not be traceable.

        def draw(outputs: tf.Tensor) -> tf.Tensor:
            return self._checked(self._head(outputs)).sample(seed=tf.zeros([2], tf.int32))

        traced = tf.function(draw, autograph=False).get_concrete_function(tf.TensorSpec([1, self.network.head.units]))
        return any(variable is read for read in traced.variables)
