"""The policy of a deep agent."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal.checks import mask_key
from tfrl.networks import Network, WithPrior
from tfrl.policies.policy import Policy
from tfrl.specs.actions import ActionMask


class NetworkPolicy(Policy):
    """A live view of a network, whose outputs `head` turns into a distribution over actions.

    With `action_mask`, the key in an observation of the legal actions, `head` also gets those, as `legal=`.
    """

    def __init__(
        self,
        network: Network | WithPrior,
        head: Callable[..., tfp.distributions.Distribution],
        action_spec: Any,
        *,
        action_mask: str | bool | None = None,
        seed: int | None = None,
        jit_compile: bool = True,
    ) -> None:
        super().__init__(network.observation_spec, action_spec, seed=seed, jit_compile=jit_compile)
        self.network = network
        self._head = head
        if (key := mask_key("action_mask", action_mask)) is not None:
            self.legal_mask = ActionMask(key, network.observation_spec, self.action_coding)
        self._state = (network._state, network.preprocessor)  # So that `variables` sees them.
        self._head_state: list[tf.Variable] = []

    @tf.autograph.experimental.do_not_convert
    def distribution(self, observations: Any) -> tfp.distributions.Distribution:
        observations = self._tensors(observations, "distribution")
        with self.call_lock:
            return self._apply(self._head, observations)

    def _outputs(self, observations: Any, caller: str) -> tf.Tensor:
        """The network's, for a user's batch."""
        observations = self.observation_schema.tensors(observations, caller)
        with self.call_lock:
            return self.network(observations, training=False)

    def _apply(self, head: Callable[..., Any], observations: Any, *more: tf.Tensor) -> tfp.distributions.Distribution:
        """Any head's distribution for checked observations."""
        legal = {} if self.legal_mask is None else {"legal": self.legal_mask.legal(observations)}
        return head(self.network(observations, training=False), *more, **legal)

    def _reads(self, variable: tf.Variable) -> bool:
        """Whether the head may depend on a variable."""
        if tf.config.functions_run_eagerly():
            return True  # A head that is being debugged may not be traceable.

        def draw(outputs: tf.Tensor) -> tf.Tensor:
            legal = (
                {"legal": tf.ones([1, self.action_coding.size * self.action_coding.choices], tf.bool)}
                if self.legal_mask
                else {}
            )
            return self.check_distribution(self._head(outputs, **legal)).sample(seed=tf.zeros([2], tf.int32))

        traced = tf.function(draw, autograph=False).get_concrete_function(
            tf.TensorSpec([1, *self.network.output_shape[1:]])
        )
        return any(variable is read for read in traced.variables)
