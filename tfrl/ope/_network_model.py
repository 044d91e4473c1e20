"""Values from a Keras network, by fitted Q evaluation (Le, Voloshin and Yue, 2019, arXiv:1903.08738)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Array
from tfrl.internal.memory import require_memory
from tfrl.internal.runtime.compiled import Compiled, bucket, in_chunks
from tfrl.internal.runtime.devices import where_xla_runs
from tfrl.internal.runtime.random import derive, seeded_layers
from tfrl.learners import Learner, Objective
from tfrl.losses.bandit import build_reward_loss
from tfrl.networks import Network, Preprocessor
from tfrl.ope._value_model import ModelData, ValueModel, ValueTask
from tfrl.specs.nests import rows_of
from tfrl.specs.validation import BATCH, Schema

_BATCH_SIZE, _BATCHES = 256, 16  # In one round, which is one compiled call.
_LEARNING_RATE = 3e-3
_MOST_ROUNDS, _MOST_CHECKED = 2000, 16_384


class _FittedNetwork(NamedTuple):
    """A value is `offset` plus `scale` times the network's output."""

    weights: list[np.ndarray]
    offset: float
    scale: float


class _VariableRate(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self) -> None:
        self.value = tf.Variable(_LEARNING_RATE, trainable=False)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return self.value.read_value()


class NetworkModel(ValueModel[_FittedNetwork]):
    """First fitted to the logged returns, and stopped early. If steps lead on to others, Bellman backups follow.

    Rows are sampled on the host, so one compiled program serves every fold and a log of any size.
    """

    @where_xla_runs()
    def __init__(self, task: ValueTask, steps: ModelData, hidden_sizes: Sequence[int], seed: int) -> None:
        self._task, self._schema = task, Schema(task.observation_spec, "observation")
        self._rng = np.random.default_rng(derive(seed, "network model"))
        listed = steps.candidates is None
        self._action_mean, self._action_scale = steps.actions.mean(axis=0), steps.actions.std(axis=0) + 1e-6
        preprocessor = Preprocessor(task.observation_spec, normalize=True)
        inputs = sum(math.prod(spec.shape) for spec in tf.nest.flatten(preprocessor.output_spec))
        require_memory(f"A model of {inputs:,} features", 4 * inputs * 16 * _BATCH_SIZE, "Leave out columns of ids.")
        self._chunk = min(bucket(2**22 // max(inputs, 1)), _BATCH_SIZE * _BATCHES)
        sample = self._rng.permutation(len(steps.times))[: max(2**24 // max(inputs, 1), _BATCH_SIZE)]
        *leaves, extra = self._inputs(steps, sample, None if listed else steps.actions[sample % len(steps.actions)])
        preprocessor.update(self._schema.pack(leaves), tf.ones(len(sample), tf.bool))

        with seeded_layers(seed):
            outputs = steps.probs.shape[1] + 1 if listed else 1
            self._network = Network(
                preprocessor, outputs, action_size=extra.shape[1], hidden_sizes=hidden_sizes, activation="silu"
            )
        self._network.head.kernel.assign(tf.zeros_like(self._network.head.kernel))  # An untried action is average.
        self._rate = _VariableRate()
        self._learner = Learner([Objective("values", self._loss, [self._network])], learning_rate=self._rate, seed=seed)
        self._start = [variable.numpy() for variable in self._learner.variables]
        self._train, self._outputs = (Compiled(ops, jit_compile=True) for ops in (self._train_ops, self._output_ops))

    def fit(self, steps: ModelData, rows: np.ndarray) -> _FittedNetwork:
        for variable, value in zip(self._learner.variables, self._start, strict=True):
            variable.assign(value)
        returns = steps.returns[rows]
        scale = float(returns.std()) or abs(float(returns[0])) or 1.0
        fitted = self._regress(_FittedNetwork([], float(returns.mean()), scale), steps, self._rng.permutation(rows))
        return self._back_up(fitted, steps, rows) if np.any(steps.following[rows] >= 0) else fitted

    def predict(
        self, fitted: _FittedNetwork, steps: ModelData, indices: np.ndarray, actions: np.ndarray | None
    ) -> np.ndarray:
        self._load(fitted.weights)
        return self._values(fitted, steps, indices, actions)

    def _regress(self, fitted: _FittedNetwork, steps: ModelData, rows: np.ndarray) -> _FittedNetwork:
        """Fits the logged returns. When the validation error stalls, it goes on from the best weights, more slowly."""
        aside, listed = min(max(len(rows) // 6, 1), _MOST_CHECKED), steps.candidates is None
        checked, rows = rows[:aside], rows[aside:] if len(rows) > 1 else rows

        def error() -> float:
            values = self._values(fitted, steps, checked, None if listed else steps.actions[checked, None])
            taken = values[np.arange(aside), steps.actions[checked] if listed else 0]
            return float(np.mean(np.square(taken - steps.returns[checked])))

        best, weights = error(), self._weights()
        patience = min(6 + len(rows) // 10_000, 20)
        for rate in _LEARNING_RATE / np.array([1, 4, 16]):
            waited = 0
            for _ in range(_MOST_ROUNDS // 10):
                drawn = self._rng.choice(rows, _BATCH_SIZE * _BATCHES)
                self._round(fitted, steps, drawn, steps.returns[drawn], rate)
                if (now := error()) < best:
                    best, weights, waited = now, self._weights(), (waited + 1) * (now > best - 1e-4 * fitted.scale**2)
                else:
                    waited += 1
                if waited >= patience:
                    break
            self._load(weights)
        return fitted._replace(weights=weights)

    def _back_up(self, fitted: _FittedNetwork, steps: ModelData, rows: np.ndarray) -> _FittedNetwork:
        """Runs Bellman backups, each looking one step further. Once the values stop drifting, the rate decays."""

        def back_up(rate: float) -> float:
            drawn = self._rng.choice(rows, _BATCH_SIZE * _BATCHES)
            following = steps.following[drawn]
            if steps.candidates is None:
                onward = np.sum(steps.probs[following] * self._values(fitted, steps, following, None)[:, :-1], 1)
            else:
                actions = steps.candidates[following, self._rng.integers(steps.candidates.shape[1], size=len(drawn))]
                onward = self._values(fitted, steps, following, actions[:, None])[:, 0]
            targets = steps.rewards[drawn] + self._task.gamma * np.where(following < 0, 0, onward)
            targets = self._task.clip(targets, steps.times[drawn])
            self._round(fitted, steps, drawn, targets, rate)
            return float(targets.mean())

        means: list[float] = []
        while len(means) < min(self._task.reach, _MOST_ROUNDS) and _drifts(means, fitted.scale):
            means.append(back_up(_LEARNING_RATE))
        rounds = int(np.clip(len(rows) // 40 + len(means), 80, _MOST_ROUNDS // 4))
        for progress in np.arange(rounds) / rounds:
            back_up(_LEARNING_RATE * (1 - progress) ** 2 + 1e-5)
        return fitted._replace(weights=self._weights())

    def _round(
        self, fitted: _FittedNetwork, steps: ModelData, rows: np.ndarray, targets: np.ndarray, rate: float
    ) -> None:
        listed = steps.candidates is None
        outputs = steps.actions[rows].astype(np.int64) if listed else np.zeros(len(rows), np.int64)
        scores = np.float32((targets - fitted.offset) / fitted.scale)
        leaves: list[Array] = [outputs, scores, *self._inputs(steps, rows, None if listed else steps.actions[rows])]
        batches = [leaf.reshape(_BATCHES, _BATCH_SIZE, *leaf.shape[1:]) for leaf in leaves]
        (report,) = self._train(np.float32(rate), *batches)
        if np.isnan(report).any():
            raise FloatingPointError("The model's loss wasn't finite. Check the scale of the actions and rewards.")

    def _values(
        self, fitted: _FittedNetwork, steps: ModelData, indices: np.ndarray, actions: np.ndarray | None
    ) -> np.ndarray:
        rows = len(indices)
        if actions is not None:
            indices, actions = np.repeat(indices, actions.shape[1]), actions.reshape(-1, actions.shape[2])
        (outputs,) = in_chunks(self._outputs, self._inputs(steps, indices, actions), self._chunk, least=self._chunk)
        return fitted.offset + fitted.scale * outputs.reshape(rows, -1).astype(np.float64)

    def _inputs(self, steps: ModelData, indices: np.ndarray, actions: np.ndarray | None) -> list[np.ndarray]:
        """The observation's leaves, and then one matrix of the time and any action."""
        leaves = self._schema.conform(rows_of(steps.observations, indices), "The model", BATCH)
        parts = [np.zeros((len(indices), 1))]
        if limit := self._task.time_limit:
            left = np.maximum(limit - steps.times[indices, None], 1)
            parts = [3 * left / limit - 1.5, self._task.gamma**left, 1 / left]
        if actions is not None:
            parts.append((actions - self._action_mean) / self._action_scale)
        return [*self._schema.coded(leaves), np.hstack(parts, dtype=np.float32)]

    def _weights(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._network.trainable_variables]

    def _load(self, weights: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self._network.trainable_variables, weights, strict=True):
            variable.assign(value)

    def _output_ops(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [self._network(self._schema.pack(inputs[:-1]), inputs[-1])]

    def _loss(self, batch: list[tf.Tensor], _: tf.Tensor) -> tf.Tensor:
        outputs, scores, *inputs = batch
        return build_reward_loss(self._output_ops(*inputs)[0], outputs, scores)

    def _train_ops(self, rate: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        self._rate.value.assign(rate)
        return [self._learner.run_ops(tf.constant(_BATCHES, tf.int64), lambda i, _: [tf.gather(x, i) for x in leaves])]


def _drifts(means: Sequence[float], scale: float) -> bool:
    return len(means) < 60 or abs(sum(means[-30:]) - sum(means[-60:-30])) / 30 > 0.02 * scale
