"""Randomised prior functions (Osband, Aslanides and Cassirer, 2018, arXiv:1806.03335)."""

from typing import Any

import tensorflow as tf

from tfrl import _arguments
from tfrl._compiled import Numbers
from tfrl.networks._network import Network


class WithPrior(tf.Module):
    """A network's outputs plus `scale` times those of a like one, which this freezes. It can act in a `Wiring`."""

    def __init__(self, network: Network, prior: Network, scale: float) -> None:
        super().__init__()
        prior.trainable = False
        self.network, self.prior, self.scale = network, prior, _arguments.finite("scale", scale)
        self._numbers = Numbers(tf.float32, scale=self.scale)
        self.preprocessor = network.preprocessor
        self._state = (network._state, prior._state)

    @property
    def observation_spec(self) -> Any:
        return self.network.observation_spec

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return self.network.output_shape

    def __call__(self, observations: Any, training: bool = False) -> tf.Tensor:
        prior = self._numbers.scale * tf.stop_gradient(self.prior(observations))
        return self.network(observations, training=training) + prior
