"""How validated rows reach a bandit's model: in compiled chunks, from Python, from a graph, or among workers."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfrl.bandits._config import BanditConfig
from tfrl.bandits._model import Model, chunk_rows, counted, repeat, with_looks
from tfrl.bandits._pool import Pool
from tfrl.bandits._positions import Positions
from tfrl.bandits._problem import Problem
from tfrl.bandits._ridge import ROW_BY_ROW
from tfrl.internal.aliases import Array
from tfrl.internal.runtime.compiled import Compiled, Numbers, pad
from tfrl.internal.runtime.variables import gather
from tfrl.internal.runtime.workers import Workers
from tfrl.learners import Metrics
from tfrl.specs.ids import dense

_MOST_ROWS = 256  # The most rows that one call learns from.
_FIRST_SLOTS = 1024  # The fewest rows between two estimates of the positions' effects.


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
        positions: Positions,
        workers: Workers,
    ) -> None:
        self._rows, self._model, self._config, self._numbers = problem.rows, model, config, numbers
        self._env_steps, self._positions, self._workers = env_steps, positions, workers
        compiled = functools.partial(Compiled, jit_compile=config.jit_compile)
        self._take, self._settle, self._score = map(compiled, (self._take_ops, self._settle_ops, self._score_ops))
        self._expect = compiled(lambda *leaves: [model.expected(self._rows.pack(leaves))])
        self._first_of_one = np.array([0, 1], np.int64)
        shared = workers.count > 1 and model.evidence()
        self.pool = Pool(workers, problem, model, blank(), jit_compile=config.jit_compile) if shared else None

    def expected(self, leaves: Sequence[np.ndarray]) -> np.ndarray:
        """The model's prediction for each row."""
        parts = [self._expect(*chunk)[0].numpy() for _, *chunk in self._chunks(leaves)]
        return np.concatenate([np.zeros(0), *parts])[: len(leaves[-1])]

    def squared_error(self, leaves: Sequence[np.ndarray], slots: np.ndarray | None = None) -> float:
        """The mean squared error of those predictions, in these slots of pages."""
        errors = leaves[-1] - self.expected(leaves) * (1 if slots is None else self._positions.effects(slots))
        return float(errors @ errors / max(len(errors), 1))

    def learn(
        self, leaves: Sequence[np.ndarray], earlier: int = 0, steps: int | None = None, slots: np.ndarray | None = None
    ) -> Metrics:
        """Learns from rows, after `earlier` ones that count as the same call. They may be these `slots` of pages.

        A model with a network takes that many gradient `steps`, or by default those that the rows have earned.
        """
        if slots is None:
            self._note_positions([])
            return self._learn(leaves, earlier, steps)
        start = 0
        while True:  # The positions' effects and the model each rest on the other, so they take turns.
            size = len(slots) if self._workers.count > 1 else max(self._positions.rows // 4, _FIRST_SLOTS)
            part, some = [leaf[start : start + size] for leaf in leaves], slots[start : start + size]
            self._note_positions([some, part[-2], part[-1], self.expected(part)])
            last = start + size >= len(slots)
            metrics = self._learn(
                [*part, self._positions.effects(some)], earlier + start, steps if last or steps is None else 0
            )
            if last:
                return metrics
            start += size

    def learn_row(self, leaves: Sequence[np.ndarray]) -> None:
        """`learn`, for a lone worker's one row of numbers."""
        if self._take(self._first_of_one, *leaves)[0].numpy():
            self.settle()

    def _note_positions(self, columns: list[np.ndarray]) -> None:
        """Updates the positions' effects with every worker's `columns`. A worker without pages has none."""
        everyone = self._workers.collect(columns) if self._workers.count > 1 else [columns]
        if parts := list(filter(None, everyone)):
            self._positions.update(*map(np.concatenate, zip(*parts, strict=True)))

    def _learn(self, leaves: Sequence[np.ndarray], earlier: int, steps: int | None) -> Metrics:
        due = False
        if self.pool is not None:
            rows = self.pool.share(self._chunks(leaves), len(leaves[-1]), self._config.forgetting)
            self._env_steps.assign_add(rows)
            due = rows > 0
        else:
            for chunk in self._chunks(leaves if self._workers.count == 1 else self._everyones(leaves), earlier):
                due = self._take(*chunk)[0].numpy()
        return self.settle(steps) if due or steps is not None else Metrics()

    def _everyones(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """All workers' rows, for a model that no sums stand for."""
        parts, count = self._workers.collect(dense(leaves)), len(self._rows.specs)
        if any(len(part) > count for part in parts):
            parts = [[*part, np.ones(len(part[0]))][: count + 1] for part in parts]
        lists = [i for i, leaf in enumerate(leaves) if leaf.dtype == object]
        parts = [[np.fromiter(x, object, len(x)) if i in lists else x for i, x in enumerate(part)] for part in parts]
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def settle(self, steps: int | None = None) -> Metrics:
        return self._model.metrics(*self._settle(np.True_, *([] if steps is None else [np.int64(steps)])))

    def learn_ops(self, leaves: Sequence[tf.Tensor], sound: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """In a caller's graph, learns from rows if they are `sound`. Returns the error before, and the report."""
        size, rows = self._chunk_size(leaves), tf.size(leaves[-1], tf.int64)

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
        rows, looks = with_looks(self._rows, leaves)
        self._model.add(rows, count, looks)

    def _chunk_size(self, leaves: Sequence[Array]) -> int:
        """Rows are learnt from in chunks of three sizes, so that few programs are compiled."""
        if (rows := leaves[0].shape[0]) is not None and rows <= ROW_BY_ROW:
            return 1 if rows <= 1 else ROW_BY_ROW
        return min(chunk_rows(self._model.row_size(1, leaves)), _MOST_ROWS)

    def _chunks(self, leaves: Sequence[np.ndarray], earlier: int = 0) -> Iterator[list[np.ndarray]]:
        """Each chunk's place, which is its first row and the number of all rows, and then its padded leaves.

        The places count `earlier` rows, which the same call has learnt from.
        """
        size, rows = self._chunk_size(leaves), len(leaves[-1])
        for start in range(0, rows, size):
            place = np.array([earlier + start, earlier + rows], np.int64)
            yield [place, *(pad(leaf, size) for leaf in dense([leaf[start : start + size] for leaf in leaves]))]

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
