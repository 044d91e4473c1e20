"""How validated rows reach a bandit's model: in compiled chunks, from Python, from a graph, or among workers."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfrl.bandits._config import BanditConfig
from tfrl.bandits._model import Model, counted, repeat
from tfrl.bandits._policy import chunk_rows
from tfrl.bandits._pool import Pool
from tfrl.bandits._problem import Problem
from tfrl.bandits._ridge import ROW_BY_ROW
from tfrl.internal.runtime.compiled import Compiled, Numbers, pad
from tfrl.internal.runtime.variables import gather
from tfrl.internal.runtime.workers import Workers
from tfrl.learners import Metrics

_MOST_ROWS = 256  # The most rows that one call learns from.


class Intake:
    """The compiled calls that teach one model. It counts the rows in `env_steps`.

    Attributes:
        pool: Among several workers, what shares a model's sums. `blank` makes the model that it needs.
    """

    def __init__(
        self,
        problem: Problem,
        model: Model,
        blank: Callable[[], Model],
        config: BanditConfig,
        numbers: Numbers,
        env_steps: tf.Variable,
        workers: Workers,
    ) -> None:
        self._rows, self._model, self._config, self._numbers = problem.rows, model, config, numbers
        self._env_steps, self._workers = env_steps, workers
        self._chunk_rows = min(chunk_rows(model.row_size), _MOST_ROWS)
        compiled = functools.partial(Compiled, jit_compile=config.jit_compile)
        self._take, self._settle, self._score = map(compiled, (self._take_ops, self._settle_ops, self._score_ops))
        shared = workers.count > 1 and model.evidence()
        self.pool = Pool(workers, problem, model, blank(), jit_compile=config.jit_compile) if shared else None

    def squared_error(self, leaves: Sequence[np.ndarray]) -> float:
        """The mean squared error of the model's predictions."""
        return sum(float(self._score(*chunk)[0]) for chunk in self._chunks(leaves)) / max(len(leaves[-1]), 1)

    def learn(self, leaves: Sequence[np.ndarray], earlier: int = 0, steps: int | None = None) -> Metrics:
        """Learns from rows, after `earlier` ones that count as the same call.

        A model with a network takes that many gradient `steps`, or by default those that the rows have earned.
        """
        due = False
        if self.pool is not None:
            rows = self.pool.share(self._chunks(leaves), len(leaves[-1]), self._config.forgetting)
            self._env_steps.assign_add(rows)
            due = rows > 0
        else:
            if self._workers.count > 1:  # No sums stand for the rows that a network learns from.
                leaves = list(map(np.concatenate, zip(*self._workers.collect(leaves), strict=True)))
            for chunk in self._chunks(leaves, earlier):
                due = self._take(*chunk)[0].numpy()
        return self.settle(steps) if due or steps is not None else Metrics()

    def settle(self, steps: int | None = None) -> Metrics:
        return self._model.metrics(*self._settle(np.True_, *([] if steps is None else [np.int64(steps)])))

    def learn_ops(self, leaves: Sequence[tf.Tensor], sound: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """In a caller's graph, learns from rows if they are `sound`. Returns the error before, and the report."""
        size, rows = self._chunk_size(leaves[0].shape[0]), tf.size(leaves[-1], tf.int64)

        def sum_over_chunks(function: Compiled) -> tf.Tensor:
            def advance(start: tf.Tensor, total: tf.Tensor) -> list[tf.Tensor]:
                chosen = tf.minimum(start + tf.range(size, dtype=tf.int64), rows - 1)
                (result,) = function(tf.stack([start, rows]), *(gather(leaf, chosen) for leaf in leaves))
                return [start + size, total + tf.cast(result, tf.float64)]

            first = [tf.zeros_like(rows), tf.zeros((), tf.float64)]
            return tf.while_loop(lambda start, _: sound & (start < rows), advance, first, parallel_iterations=1)[1]

        loss = tf.cast(sum_over_chunks(self._score) / tf.cast(rows, tf.float64), tf.float32)
        sum_over_chunks(self._take)
        return loss, self._settle(self._model.due())[0]

    def add_ops(self, count: tf.Tensor, first: tf.Tensor, *leaves: tf.Tensor) -> None:
        """Takes in the first `count` rows. If they are the `first` of a call, it forgets before that."""
        if self._config.forgetting < 1:
            repeat(first, lambda _: self._model.forget(self._numbers.forgetting))
        self._env_steps.assign_add(count)
        self._model.add(self._rows.pack(leaves), count)

    def _chunk_size(self, rows: int | None) -> int:
        """Rows are learnt from in chunks of three sizes, so that few programs are compiled."""
        return next((size for size in (1, ROW_BY_ROW) if rows is not None and rows <= size), self._chunk_rows)

    def _chunks(self, leaves: Sequence[np.ndarray], earlier: int = 0) -> Iterator[list[np.ndarray]]:
        """Each chunk's place, which is its first row and the number of all rows, and then its padded leaves.

        The places count `earlier` rows, which the same call has learnt from.
        """
        size = self._chunk_size(rows := len(leaves[-1]))
        for start in range(0, rows, size):
            place = np.array([earlier + start, earlier + rows], np.int64)
            yield [place, *(pad(leaf[start : start + size], size) for leaf in leaves)]

    def _score_ops(self, place: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        """A chunk's summed squared errors."""
        errors = leaves[-1] - self._model.expected(self._rows.pack(leaves))
        return [tf.reduce_sum(tf.where(counted(place[1] - place[0], errors), tf.square(errors), 0))]

    def _take_ops(self, place: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        """Learns from a chunk, and returns whether settling is due."""
        start, rows = tf.unstack(place)
        self.add_ops(tf.minimum(rows - start, leaves[0].shape[0]), start == 0, *leaves)
        return [self._model.due()]

    def _settle_ops(self, due: tf.Tensor, steps: tf.Tensor | None = None) -> list[tf.Tensor]:
        return [self._model.settle(due, steps)]
