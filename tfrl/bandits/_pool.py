"""Several workers' bandits, which stay equal by sharing what each learns."""

from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from tfrl.bandits._model import Model, with_looks
from tfrl.bandits._problem import Problem
from tfrl.internal.runtime.compiled import Compiled
from tfrl.internal.runtime.workers import Workers


class Pool:
    """Sums up a worker's new rows in a `blank` model, and merges every worker's sums into `model`, in one order.

    What travels has the size of the model, however many rows there were.
    """

    def __init__(self, workers: Workers, problem: Problem, model: Model, blank: Model, *, jit_compile: bool) -> None:
        self.workers, self.problem, self._model, self._news = workers, problem, model, blank
        self._blank = [variable.read_value() for variable in blank.variables]
        self._add, self._take, self._merge = (
            Compiled(ops, jit_compile=jit_compile) for ops in (self._add_ops, self._take_ops, self._merge_ops)
        )

    def follow(self, problem: Problem) -> None:
        self._news.catalog.follow(problem)
        self._news.follow(problem.gained)

    def share(self, chunks: Iterable[Sequence[np.ndarray]], rows: int, forgetting: float) -> int:
        """Takes in this worker's `rows`, as chunks, and the others'. Returns how many those are in all."""
        for chunk in chunks:
            self._add(*chunk)
        everyone = self.workers.collect([rows, *self._take()])
        total = sum(int(count) for count, *_ in everyone)
        if total and forgetting < 1:
            self._model.forget(tf.constant(forgetting, tf.float64))
        for _, *evidence in everyone:
            self._merge(*evidence)
        return total

    def _add_ops(self, place: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        rows, looks = with_looks(self.problem.rows, leaves)
        self._news.add(rows, tf.minimum(place[1] - place[0], leaves[0].shape[0]), looks)
        return []

    def _take_ops(self) -> list[tf.Tensor]:
        evidence = [variable.read_value() for variable in self._news.evidence()]
        for variable, value in zip(self._news.variables, self._blank, strict=True):
            variable.assign(value)
        return evidence

    def _merge_ops(self, *evidence: tf.Tensor) -> list[tf.Tensor]:
        self._model.absorb(*evidence)
        return []
