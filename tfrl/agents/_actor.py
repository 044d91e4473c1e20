"""The actors that several agents share."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow import Tensor

from tfrl.agents._agent import Agent
from tfrl.internal.aliases import Nest
from tfrl.learners import Batch
from tfrl.networks import RecurrentEncoder
from tfrl.policies import categorical, clipped_normal, deterministic, joint
from tfrl.policies.distributions import parts_in
from tfrl.specs import Actions
from tfrl.specs.types import bounds

_LEAST_LOG_STD = -7.0  # Without it, the likelihood of an expert who makes no noise would grow without end.


class DeterministicActor(Agent):
    """An agent whose action is the tanh of its actor's outputs, and which explores with clipped normal noise."""

    def _deterministic(self, outputs: Tensor) -> tfp.distributions.Distribution:
        return deterministic(tf.tanh(outputs), self.action_spec)

    def _noisy(self, outputs: Tensor) -> tfp.distributions.Distribution:
        if self.config.action_noise == 0:
            return self._deterministic(outputs)
        return clipped_normal(tf.tanh(outputs), self._numbers.action_noise, self.action_spec)


class StochasticActor(Agent):
    """An agent with a softmax over discrete actions, or a clipped normal over floats, or one for each part of a mix.

    Attributes:
        actor: From observations to logits or, for float actions, to their mean with the bounds at -1 and 1. A mixed
            action's are side by side, as `Actions.split_outputs` takes them.
        log_std: For float actions, the log of their standard deviation `[size]`, whatever is observed.
    """

    def _make_actor(
        self,
        log_std: float,
        constraint: keras.constraints.Constraint | None = None,
        after: RecurrentEncoder | None = None,
    ) -> dict[str, keras.Variable]:
        """Returns the variables that an objective must train besides the actor, by name."""
        self.actor = self.make_network(self.actions.outputs, role="actor", after=after, name="actor")
        if self.actor.head is not None:
            self.actor.head.kernel.assign(0.01 * self.actor.head.kernel)  # The first policy prefers no action.
        if not (floats := sum(part.size for part in self.actions.parts if not part.discrete)):
            return {}
        self.log_std = keras.Variable([log_std] * floats, dtype="float32", name="log_std")
        self.log_std.constraint = constraint
        return {"log_std": self.log_std}

    def _likeliest(self, outputs: Tensor, legal: Nest = None) -> tfp.distributions.Distribution:
        def of(part: Actions, own: Tensor, legal: Tensor | None = None) -> tfp.distributions.Distribution:
            if part.discrete:
                return categorical(own, part.spec, greedy=True, legal=legal)
            return deterministic(own, part.spec)

        return self._joint(of, outputs, legal)

    def _distribution(self, outputs: Tensor, legal: Nest = None) -> tfp.distributions.Distribution:
        stddevs = self._stddevs()

        def of(part: Actions, own: Tensor, legal: Tensor | None = None) -> tfp.distributions.Distribution:
            if part.discrete:
                return categorical(own, part.spec, legal=legal)
            return clipped_normal(own, next(stddevs), part.spec)

        return self._joint(of, outputs, legal)

    def _joint(self, of_part: Callable[..., Any], outputs: Tensor, legal: Nest) -> tfp.distributions.Distribution:
        masks = [] if legal is None else [legal]
        return joint(self.actions.map(of_part, self.actions.split_outputs(outputs), *masks))

    def _stddevs(self) -> Iterator[Tensor]:
        """Those of each part that has floats, in turn."""
        start = 0
        for part in (part for part in self.actions.parts if not part.discrete):
            yield tf.exp(self.log_std)[start : (start := start + part.size)]


class ImitatingActor(StochasticActor):
    """One that learns from the likelihood of logged actions."""

    def _make_imitator(self) -> dict[str, keras.Variable]:
        return self._make_actor(0.0, _Floor())

    def _likelihood(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The log-probability of each row's action under the actor, and how far the actor is from that action."""
        actions, outputs = self.actions, self.actor(batch.observation, training=True)
        if (legal := self.legal_actions(batch.observation)) is not None:
            legal = actions.map(_with_taken, legal, batch.action)
        parts = parts_in(self._distribution(outputs, legal)), actions.split_outputs(outputs), batch.action
        log_probs, errors = zip(*map(_part_likelihood, actions.parts, *map(actions.split, parts)), strict=True)
        return tf.add_n([tf.cast(x, tf.float32) for x in log_probs]), tf.add_n(errors) / len(errors)


class _Floor(keras.constraints.Constraint):
    def __call__(self, log_std: Tensor) -> Tensor:
        return tf.maximum(log_std, _LEAST_LOG_STD)


def _with_taken(part: Actions, legal: Tensor, taken: Tensor) -> Tensor:
    """A logged action counts as legal."""
    return legal | tf.reshape(tf.one_hot(taken, part.choices, True, False), tf.shape(legal)) if part.discrete else legal


def _part_likelihood(part: Actions, distribution: Any, outputs: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
    if part.discrete:
        log_probs = distribution.log_prob(taken)
        return log_probs, -tf.math.expm1(log_probs)  # The probability of another action.
    # An action at a bound has the tail's mass, so rounding must not move it inside.
    low, high = (part.encode(bound[None]) for bound in bounds(part.spec))
    outward = tf.cast(taken > high - 1e-6, tf.float32) - tf.cast(taken < low + 1e-6, tf.float32)
    errors = tf.reduce_mean(tf.abs(taken - tf.clip_by_value(outputs, low, high)), axis=1)
    return distribution.log_prob(part.decode(taken + outward)), errors
