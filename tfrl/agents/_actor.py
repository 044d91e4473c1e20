"""The actors that several agents share."""

import keras
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._agent import Agent
from tfrl.policies import categorical, clipped_normal, deterministic


class DeterministicActor(Agent):
    """An agent whose action is the tanh of its actor's outputs, and which explores with clipped normal noise."""

    def _deterministic(self, outputs: Tensor) -> tfp.distributions.Distribution:
        return deterministic(tf.tanh(outputs), self.action_spec)

    def _noisy(self, outputs: Tensor) -> tfp.distributions.Distribution:
        if self.config.action_noise == 0:
            return self._deterministic(outputs)
        return clipped_normal(tf.tanh(outputs), self._numbers.action_noise, self.action_spec)


class StochasticActor(Agent):
    """An agent with a softmax over discrete actions, or a clipped normal over floats.

    Attributes:
        actor: From observations to logits or, for float actions, to their mean with the bounds at -1 and 1.
        log_std: For float actions, the log of their standard deviation `[size]`, whatever is observed.
    """

    def _make_actor(
        self, log_std: float, constraint: keras.constraints.Constraint | None = None
    ) -> dict[str, keras.Variable]:
        """Returns the variables that an objective must train besides the actor, by name."""
        actions = self.actions
        self.actor = self.make_network(actions.size * (actions.choices or 1), role="actor", name="actor")
        if self.actor.head is not None:
            self.actor.head.kernel.assign(0.01 * self.actor.head.kernel)  # The first policy prefers no action.
        if actions.discrete:
            return {}
        self.log_std = keras.Variable([log_std] * actions.size, dtype="float32", name="log_std")
        self.log_std.constraint = constraint
        return {"log_std": self.log_std}

    def _likeliest(self, outputs: Tensor, legal: Tensor | None = None) -> tfp.distributions.Distribution:
        if self.actions.discrete:
            return categorical(outputs, self.action_spec, greedy=True, legal=legal)
        return deterministic(outputs, self.action_spec)

    def _distribution(self, outputs: Tensor, legal: Tensor | None = None) -> tfp.distributions.Distribution:
        if self.actions.discrete:
            return categorical(outputs, self.action_spec, legal=legal)
        return clipped_normal(outputs, tf.exp(self.log_std), self.action_spec)
