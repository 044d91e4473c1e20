"""The base of policies that remember."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.data import POLICY_STATE, StepType
from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.runtime.compiled import Compiled, in_chunks
from tfrl.policies.policy import CHUNK, Decision, Policy
from tfrl.specs.nests import map_leaves, rows_of
from tfrl.specs.validation import BATCH, ONE_OR_BATCH, Schema
from tfrl.time_steps import PolicyStep, TimeStep, as_tensors, require_time_step


class RecurrentPolicy(Policy):
    """A policy that carries a state from step to step of an episode. A subclass writes `distribution_and_state`.

    Call it with `step`. `tfrl.evaluate`, `tfrl.logs.collect` and the estimators do so, and start each episode in
    `initial_state`. An export takes and returns the state.

    Args:
        observation_spec: Any nest of specs or spaces.
        action_spec: One spec or space or, for a mixed action, a nest of them.
        state_spec: The state of one episode, as any nest of specs.
        seed: Makes the draws repeatable.
        jit_compile: Whether `step` uses XLA.

    Example:
        >>> state = policy.initial_state(len(observations))
        >>> decision, state = policy.step(observations, state)
    """

    state_schema: Schema

    def __init__(
        self,
        observation_spec: Spec,
        action_spec: Spec,
        state_spec: Spec,
        *,
        seed: int | None = None,
        jit_compile: bool = True,
    ) -> None:
        super().__init__(observation_spec, action_spec, seed=seed, jit_compile=jit_compile)
        self.state_schema = Schema(state_spec, "state")

    @property
    def state_spec(self) -> Spec:
        """The spec of one episode's state."""
        return self.state_schema.spec

    @abc.abstractmethod
    def distribution_and_state(self, observations: Nest, state: Nest) -> tuple[tfp.distributions.Distribution, Nest]:
        """The distribution over actions for a batch in this state, and the next state. It is traced once."""

    def initial_state(self, batch_size: int) -> Nest:
        """The state in which that many episodes start: zeros, unless a subclass says otherwise."""
        rows, specs = checks.integer("batch_size", batch_size), self.state_schema.specs
        return self.state_schema.pack([np.zeros([rows, *spec.shape], spec.dtype.as_numpy_dtype) for spec in specs])

    def step(self, observations: Nest, state: Nest) -> tuple[Decision, Nest]:
        """Draws actions. Returns the decision and the next state.

        Args:
            observations: A batch, or one observation.
            state: From `initial_state` or the last step. It has a row for each observation, even if there is only one.
        """
        observations = self.from_table(observations)
        rows = len(self.observation_schema.conform(observations, "step", ONE_OR_BATCH)[0])
        leaves = self._checked_state(state, "step", rows)
        actions, probabilities, *leaves = self._run("step", observations, scored=True, state=leaves)
        return Decision(actions, probabilities), self.state_schema.pack(leaves)

    def act(self, observation: Nest) -> NoReturn:
        """An error, since it needs a state."""
        raise TypeError(
            f"{type(self).__name__} carries a state, so an observation alone doesn't decide its action. "
            "Call step(observations, state), starting from initial_state(batch_size)."
        )

    choose = distribution = act  # type: ignore[assignment]

    @tf.autograph.experimental.do_not_convert
    def action(self, time_step: TimeStep, policy_state: Nest = ()) -> PolicyStep:
        """As in TF-Agents: the action as a tensor, with the next state. A `FIRST` step starts in `initial_state`."""
        require_time_step(time_step)
        first, observations = tf.reshape(time_step.step_type == StepType.FIRST, [-1]), time_step.observation
        state = map_leaves(lambda x: tf.repeat(x, tf.size(first), 0), self.initial_state(1))
        if tf.nest.flatten(policy_state):
            self._checked_state(policy_state, "action", first.shape[0])
            state = map_leaves(_where(first), state, self.state_schema.tensors(policy_state, "action"))
        if tf.executing_eagerly():
            (actions, probabilities), following = self.step(observations, state)
            actions, log_prob = as_tensors(actions, self.action_spec), np.log(probabilities)
        else:
            observations = self._tensors(observations, "action")
            distribution, leaves = self.step_ops(observations, self.state_schema.flatten(state, "action"))
            actions, following = (
                self.sample_ops(distribution, observations, salted=True),
                self.state_schema.pack(leaves),
            )
            log_prob = self.score_ops(distribution, actions)
        if not self.reports_log_prob:
            return PolicyStep(actions, following)
        log_prob = tf.cast(log_prob, tf.float32)
        state = state if log_prob.shape.rank else rows_of(state, 0)
        return PolicyStep(actions, following, {"log_prob": log_prob, POLICY_STATE: state})

    def next_leaves(self, observations: Nest, state: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Internal: the leaves of the state after a batch of observations. It draws nothing."""
        schema = self.observation_schema
        leaves = schema.rectangular(schema.conform(self.from_table(observations), "step", BATCH))
        with self.call_lock:
            return in_chunks(self._advance, [*leaves, *state], CHUNK, least=16)

    @functools.cached_property
    def _advance(self) -> Compiled:
        return Compiled(self._advance_ops, jit_compile=False)

    def _advance_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        return self._forward_ops(leaves)[2]

    def to_keras(self) -> NoReturn:
        """An error, since such a model has no state."""
        raise TypeError(
            f"to_keras: {type(self).__name__} carries a state. Use tfrl.export, which takes and returns it."
        )

    def step_ops(
        self, observations: Nest, state: Sequence[tf.Tensor]
    ) -> tuple[tfp.distributions.Distribution, list[tf.Tensor]]:
        schema = self.state_schema
        distribution, state = self.distribution_and_state(observations, schema.pack(state))
        following = schema.flatten(schema.tensors(state, f"{type(self).__name__}.distribution_and_state"), "step")
        return self.check_distribution(distribution), following

    def _checked_state(self, state: Nest, caller: str, rows: int | None) -> list[Array]:
        try:
            if not tf.nest.flatten(state) or state is None:
                raise ValueError(f"{caller}: the state is {state!r}.")
            return self.state_schema.conform(state, caller, BATCH._replace(sizes={"B": rows} if rows else {}))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{error} Give what initial_state({rows or 'B'}) or the last step returned.") from None


def _where(rows: tf.Tensor) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    return lambda there, elsewhere: tf.where(tf.reshape(rows, [-1] + [1] * (there.shape.rank - 1)), there, elsewhere)
