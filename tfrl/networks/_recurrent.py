"""An LSTM (Hochreiter and Schmidhuber, 1997) after an agent's encoder."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.runtime.devices import where_xla_runs, without_tf32
from tfrl.internal.runtime.keras_settings import float32_by_default
from tfrl.internal.runtime.state import State
from tfrl.networks._network import Network
from tfrl.networks.preprocessor import Preprocessor


class RecurrentEncoder(keras.Model):
    """From observations and a state to what an agent's other networks take, and the next state.

    The observation goes through the preprocessor and the encoder, as in a `Network`, and then an LSTM. The outputs are
    the encoded observation and the LSTM's output side by side, so the networks after it need no memory to see the
    present. Call it as `recurrent(observations, state)`.

    Args:
        observation_spec: A nest of specs, or a `Preprocessor` to share with other networks.
        size: The LSTM's units.
        **options: `encoder` and `raw_inputs`, as for a `Network`.

    Attributes:
        state_spec: That of one episode's state `[2 * size]`, the LSTM's output and its cell. Episodes start at 0.
        output_spec: That of one row of outputs.
        gates: The `Network` that gives each observation's share of the LSTM's gates.
    """

    @float32_by_default()
    @where_xla_runs()
    def __init__(self, observation_spec: Spec, size: int, **options: Any) -> None:
        super().__init__(name="recurrent", autocast=False)
        size = checks.count("size", size)
        self.gates = Network(observation_spec, 4 * size, hidden_sizes=(), name="gates", **options)
        self.gates.head.bias.assign(np.repeat([0, 1, 0, 0], size))  # At first it forgets little.
        self.kernel = self.add_weight((size, 4 * size), keras.initializers.Orthogonal(), name="kernel")
        self.state_spec = tf.TensorSpec([2 * size])
        self.output_spec = tf.TensorSpec([self.gates.head.kernel.shape[0] + size])
        self.built = True

    @property
    def preprocessor(self) -> Preprocessor:
        return self.gates.preprocessor

    def call(self, observations: Nest, state: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        with without_tf32():
            encoded = self.gates.features(observations, training=training)
            output, cell = self._step(self.gates.head(encoded), *tf.split(state, 2, 1))
        return tf.concat([encoded, output], 1), tf.concat([output, cell], 1)

    def unroll(self, observations: Nest, states: tf.Tensor, restarts: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The outputs `[N * T, width]` along N sequences of T steps, through which gradients flow back in time.

        Args:
            observations: `[N * T, ...]`, one sequence after another.
            states: `[N * T, 2 * size]`. Only those of the `restarts` are read.
            restarts: bool `[N, T]`: where a step takes its own state, and not the one that the step before it left.
                The first of each sequence must.
            training: For the encoder.
        """

        def by_time(values: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(values, [-1, restarts.shape[1], values.shape[-1]]), [1, 0, 2])

        def advance(carried: tuple[tf.Tensor, ...], step: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, tf.Tensor]:
            gates, restart, *own = step
            return self._step(gates, *(tf.where(restart, *pair) for pair in zip(own, carried, strict=True)))

        with without_tf32():
            encoded = self.gates.features(observations, training=training)
            steps = tuple(map(by_time, (self.gates.head(encoded), restarts[..., None], *tf.split(states, 2, 1))))
            outputs, _ = tf.scan(advance, steps, (steps[2][0], steps[3][0]), parallel_iterations=1)
        return tf.concat([encoded, tf.reshape(tf.transpose(outputs, [1, 0, 2]), [-1, outputs.shape[-1]])], 1)

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return {"gates": self.gates, "kernel": self.kernel}

    def _step(self, gates: tf.Tensor, output: tf.Tensor, cell: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        enter, forget, candidate, leave = tf.split(gates + tf.matmul(output, self.kernel), 4, 1)
        cell = tf.sigmoid(forget) * cell + tf.sigmoid(enter) * tf.tanh(candidate)
        return tf.sigmoid(leave) * tf.tanh(cell), cell
