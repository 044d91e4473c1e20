"""The policy of a bandit."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl._compiled import Compiled, bucket, in_chunks
from tfrl.bandits._chances import CELLS
from tfrl.bandits._model import Model, state
from tfrl.bandits._problem import Problem
from tfrl.policies import Policy
from tfrl.policies._policy import CHUNK
from tfrl.specs._schema import BATCH, ONE_OR_BATCH, Schema
from tfrl.specs._types import categories

OUTGROWN = "This tf.function was traced before add_arms, so it holds the old model. Make a new one."

_CHUNK_NUMBERS = 2**21  # About the most that one call computes at a time.


class _Checked(list[Any]):
    """The leaves of contexts that have been through the door."""


class BanditPolicy(Policy):
    """A live view of a bandit. It computes every arm's chance, in float64, and draws from those very numbers."""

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
        self._arms = state(problem.arms, tf.int64)
        self._follow(problem, model)

    @property
    def observation_spec(self) -> Any:
        return self._problem.observation_spec

    @tf.autograph.experimental.do_not_convert
    def distribution(self, observations: Any) -> tfp.distributions.Distribution:
        with self._lock:
            leaves = self._tensors(observations, "distribution")
            if tf.executing_eagerly():
                (chances,) = self._in_chunks(self._chances, leaves)
            else:
                (chances,) = self._chances_ops(*leaves)
                tf.debugging.Assert(self._is_current(), [OUTGROWN])
                tf.debugging.assert_all_finite(chances, "A context isn't finite, or its mask allows no arm.")
        return tfp.distributions.Categorical(probs=chances)

    def _follow(self, problem: Problem, model: Model) -> None:
        self._problem, self._model = problem, model
        self._arms.assign(problem.arms)
        self._actions, self._action_schema = problem.actions, Schema(problem.actions.spec, "action")
        self._chances, self._draw = (
            Compiled(ops, jit_compile=self._jit_compile) for ops in (self._chances_ops, self._draw_ops)
        )
        self._chunk = chunk_rows(max(model.row_size, problem.arms * CELLS))

    def _is_current(self) -> tf.Tensor:
        """In a graph, whether there are still as many arms as when it was traced."""
        return self._arms == self._problem.arms

    def _run(self, caller: str, observation: Any, *, scored: bool) -> list[Any]:
        if not tf.executing_eagerly():
            raise TypeError(f"{caller} returns NumPy values. Inside a tf.function, call policy(observations).")
        with self._lock:
            leaves, single = self._problem.contexts(observation, caller, ONE_OR_BATCH)
            indices, chances = self._in_chunks(self._draw, leaves)
            actions = categories(self._actions.spec, indices)
        return [actions[0], chances[0]] if single else [actions, chances]

    def _in_chunks(self, function: Compiled, leaves: list[np.ndarray]) -> list[np.ndarray]:
        if len(leaves[0]):
            return in_chunks(function, leaves, self._chunk)
        return [result.numpy()[:0] for result in function(*(np.ones([1, *x.shape[1:]], x.dtype) for x in leaves))]

    def _tensors(self, observations: Any, caller: str) -> Any:
        if isinstance(observations, _Checked):
            return observations
        return _Checked(self._problem.contexts(observations, caller, BATCH)[0])

    def _relevant(self, observations: Any, rows: int) -> Any:
        return self._problem.relevant(observations, rows)

    def _relevant_spec(self, spec: Any) -> Any:
        if not self._problem.blind:
            return spec
        key = self._problem.mask_key
        if key is None:
            return self.observation_spec
        return {**self.observation_spec, key: spec[key]} if isinstance(spec, Mapping) and key in spec else {}

    def _chances_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        chances = self._rule(*self._problem.split(leaves))
        return [tf.broadcast_to(chances, [tf.shape(leaves[0])[0], self._problem.arms])]

    def _draw_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        (chances,) = self._chances_ops(*leaves)
        totals = tf.cumsum(chances, 1)
        points = tf.random.stateless_uniform([chances.shape[0], 1], *self._stream.next(), dtype=tf.float64)
        # The first arm whose total passes the point. Rounding must not let one without a chance do so.
        indices = tf.argmax(tf.cast((totals > points * totals[:, -1:]) & (chances > 0), tf.int32), 1)
        return [indices, tf.gather(chances, indices, batch_dims=1)]


def chunk_rows(row_size: int) -> int:
    """How many rows one call should take, as a power of two."""
    return min(bucket(_CHUNK_NUMBERS // max(row_size, 1)), CHUNK)
