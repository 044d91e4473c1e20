"""The policy of a bandit."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.bandits._model import Model, state
from tfrl.bandits._probabilities import CELLS
from tfrl.bandits._problem import Problem
from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.runtime.compiled import Compiled, bucket, in_chunks
from tfrl.policies import Policy
from tfrl.policies.policy import CHUNK
from tfrl.specs.types import categories, positions
from tfrl.specs.validation import BATCH, ONE_OR_BATCH, Schema
from tfrl.tables.matching import is_plain, observations_from

OUTGROWN = "This tf.function was traced before add_arms, or before the bandit gained a feature. Make a new one."

_CHUNK_NUMBERS = 2**21  # About the most that one call computes at a time.


class _Checked(list[Any]):
    """The leaves of contexts that have been validated."""


class _ArmDistribution(tfp.distributions.Categorical):
    """Scores an arm by looking its probability up, since a GPU lacks the usual op for float64."""

    def _log_prob(self, arms: tf.Tensor) -> tf.Tensor:
        probabilities = self.probs_parameter()
        chosen = tf.cast(arms, tf.int64)[..., None] == tf.range(probabilities.shape[-1], dtype=tf.int64)
        return tf.math.log(tf.reduce_sum(tf.where(chosen, probabilities, tf.zeros_like(probabilities)), -1))

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> Any:
        return tfp.distributions.Categorical.parameter_properties(dtype, num_classes)


class BanditPolicy(Policy):
    """A live view of a bandit. It computes every arm's probability, in float64, and draws from those very numbers."""

    def __init__(
        self,
        problem: Problem,
        model: Model,
        rule: Callable[[Any, tf.Tensor], tf.Tensor],
        *,
        seed: int,
        jit_compile: bool,
    ) -> None:
        super().__init__(problem.features.spec, problem.actions.spec, seed=seed, jit_compile=jit_compile)
        self._rule, self._jit_compile = rule, jit_compile
        self._arms, self._gained = state(0, tf.int64), state(0, tf.int64)
        self.follow(problem, model)

    @property
    def observation_spec(self) -> Spec:
        return self.problem.observation_spec

    @property
    def checked_spec(self) -> Spec:
        return self.problem.checked_spec

    def from_table(self, given: Nest) -> Nest:
        """A bandit's contexts are always a user's data, so a mapping is a table too."""
        problem = self.problem
        if is_plain(given, problem.observation_spec) or (problem.blind and problem.mask_key is None):
            return given
        return observations_from(given, problem.observation_spec, self.lent_names())

    @tf.autograph.experimental.do_not_convert
    def distribution(self, observations: Nest) -> tfp.distributions.Distribution:
        with self.call_lock:
            leaves = self._tensors(observations, "distribution")
            if tf.executing_eagerly():
                (probabilities,) = self.call_in_chunks(self._probabilities, leaves)
            else:
                (probabilities,) = self._probabilities_ops(*leaves)
                tf.debugging.Assert(current := self.is_current_ops(), [OUTGROWN])
                tf.debugging.assert_all_finite(probabilities, "A context isn't finite, or its mask allows no arm.")
                probabilities = tf.where(
                    current, probabilities, np.float64("nan")
                )  # A caller's XLA drops those assertions.
            return _ArmDistribution(probs=probabilities[:, : self.problem.arms])

    def follow(self, problem: Problem, model: Model) -> None:
        """What has been compiled stays for as long as the model does."""
        if model is not getattr(self, "_model", None):
            self._model, self._chunk = model, chunk_rows(max(model.row_size, problem.room * CELLS))
            self._probabilities, self._draw = (
                Compiled(ops, jit_compile=self._jit_compile) for ops in (self._probabilities_ops, self.draw_ops)
            )
        self.problem = problem
        self._arms.assign(problem.arms)
        self._gained.assign(len(problem.gained))
        self.action_coding, self._action_schema = problem.actions, Schema(problem.actions.spec, "action")
        self._labels.follow(problem.observation_spec, problem.actions.spec, problem.arms, problem.room, problem.gained)

    def real_arms_ops(self) -> tf.Tensor:
        """Which of the model's places `[1, room]` hold an arm."""
        room = self.problem.room
        return tf.range(room, dtype=tf.int64)[None] < (self._arms.value() if self.problem.arms < room else room)

    def row_fingerprints(self, observations: Nest, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        contexts, _ = self.problem.contexts(observations, "The log", BATCH, masked=False)
        return self.problem.fingerprints([*contexts, positions(self.action_spec, actions.reshape(-1)), rewards])

    def is_current_ops(self) -> tf.Tensor:
        """In a graph, whether there are still as many arms and features as when it was traced."""
        return (self._arms == self.problem.arms) & (self._gained == len(self.problem.gained))

    def _run(self, caller: str, observation: Nest, **_: object) -> list[Any]:
        return self.draw(observation, caller)

    def draw(self, observation: Nest, caller: str, *, salted: bool = True) -> list[Any]:
        """The arms and their probabilities."""
        if not tf.executing_eagerly():
            raise TypeError(f"{caller} returns NumPy values. Inside a tf.function, call policy(observations).")
        with self.call_lock:
            leaves, single = self.problem.contexts(self.from_table(observation), caller, ONE_OR_BATCH)
            self.random_salt.follow_fork()
            indices, probabilities = self.call_in_chunks(functools.partial(self._draw, salted=salted), leaves)
            actions = categories(self.action_coding.spec, indices)
        return [actions[0], probabilities[0]] if single else [actions, probabilities]

    def call_in_chunks(self, function: Callable[..., Any], leaves: list[np.ndarray]) -> list[np.ndarray]:
        if len(leaves[0]):
            return in_chunks(function, leaves, self._chunk)
        return [result.numpy()[:0] for result in function(*(np.ones([1, *x.shape[1:]], x.dtype) for x in leaves))]

    def _tensors(self, observations: Nest, caller: str) -> Nest:
        if isinstance(observations, _Checked):
            return observations
        return _Checked(self.problem.contexts(self.from_table(observations), caller, BATCH)[0])

    def relevant_part(self, observations: Nest, rows: int) -> Nest:
        return self.problem.relevant(observations, rows)

    def relevant_spec(self, spec: Spec) -> Spec:
        if not self.problem.blind:
            return spec
        key = self.problem.mask_key
        if key is None:
            return self.observation_spec
        return {**self.observation_spec, key: spec[key]} if isinstance(spec, Mapping) and key in spec else {}

    def _probabilities_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        features, allowed = self.problem.split(leaves)
        probabilities = self._rule(features, allowed & self.real_arms_ops())
        return [tf.broadcast_to(probabilities, [tf.shape(leaves[0])[0], self.problem.room])]

    def draw_ops(self, *leaves: tf.Tensor, salted: bool = False) -> list[tf.Tensor]:
        (probabilities,) = self._probabilities_ops(*leaves)
        totals = tf.cumsum(probabilities, 1)
        points = tf.random.stateless_uniform([probabilities.shape[0], 1], self._next_seed(salted), dtype=tf.float64)
        # The first arm whose total passes the point. Rounding must not let one without a probability do so.
        indices = tf.argmax(tf.cast((totals > points * totals[:, -1:]) & (probabilities > 0), tf.float32), 1)
        return [indices, tf.gather(probabilities, indices, batch_dims=1)]


def chunk_rows(row_size: int) -> int:
    """How many rows one call should take, as a power of two."""
    return min(bucket(_CHUNK_NUMBERS // max(row_size, 1)), CHUNK)
