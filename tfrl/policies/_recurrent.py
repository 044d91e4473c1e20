"""The base of policies that remember."""

import abc
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.policies.policy import Decision, Policy
from tfrl.specs.validation import BATCH, ONE_OR_BATCH, Schema


class RecurrentPolicy(Policy):
    """A policy that carries a state from step to step of an episode. A subclass writes `distribution_and_state`.

    Call it with `step`. `tfrl.evaluate` and `tfrl.logs.collect` do so, and start each episode in `initial_state`.

    Args:
        observation_spec: Any nest of specs or spaces.
        action_spec: One spec or space.
        state_spec: The state of one episode, as any nest of specs.
        seed: Makes the draws repeatable.
        jit_compile: Whether `step` uses XLA.

    Example:
        >>> state = policy.initial_state(len(observations))
        >>> decision, state = policy.step(observations, state)
    """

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
        self._state_schema = Schema(state_spec, "state")

    @property
    def state_spec(self) -> Spec:
        """The spec of one episode's state."""
        return self._state_schema.spec

    @abc.abstractmethod
    def distribution_and_state(self, observations: Nest, state: Nest) -> tuple[tfp.distributions.Distribution, Nest]:
        """The distribution over actions for a batch in this state, and the next state. It is traced once."""

    def initial_state(self, batch_size: int) -> Nest:
        """The state in which that many episodes start: zeros, unless a subclass says otherwise."""
        rows, specs = checks.integer("batch_size", batch_size), self._state_schema.specs
        return self._state_schema.pack([np.zeros([rows, *spec.shape], spec.dtype.as_numpy_dtype) for spec in specs])

    def step(self, observations: Nest, state: Nest) -> tuple[Decision, Nest]:
        """Draws actions. Returns the decision and the next state.

        Args:
            observations: A batch, or one observation.
            state: From `initial_state` or the last step. It has a row for each observation, even if there is only one.
        """
        observations = self.from_table(observations)
        rows = len(self.observation_schema.conform(observations, "step", ONE_OR_BATCH)[0])
        leaves = self._state_schema.conform(state, "step", BATCH._replace(sizes={"B": rows}))
        actions, probabilities, *leaves = self._run("step", observations, scored=True, state=leaves)
        return Decision(actions, probabilities), self._state_schema.pack(leaves)

    def act(self, observation: Nest) -> NoReturn:
        """An error, since it needs a state."""
        raise TypeError(
            f"{type(self).__name__} carries a state, so an observation alone doesn't decide its action. "
            "Call step(observations, state), starting from initial_state(batch_size)."
        )

    choose = distribution = act  # type: ignore[assignment]

    def _forward_ops(self, leaves: Sequence[tf.Tensor]) -> tuple[Nest, tfp.distributions.Distribution, list[tf.Tensor]]:
        schema, split = self._state_schema, len(self.observation_schema.specs)
        observations = self.observation_schema.pack(leaves[:split])
        distribution, state = self.distribution_and_state(observations, schema.pack(leaves[split:]))
        following = schema.flatten(schema.tensors(state, f"{type(self).__name__}.distribution_and_state"), "step")
        return observations, self.check_distribution(distribution), following
