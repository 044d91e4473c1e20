"""What a bandit knows about its rewards."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.bandits._catalog import Catalog
from tfrl.bandits._indicators import Indicator, Indicators
from tfrl.bandits._problem import Problem, Rows
from tfrl.base.state import entries
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.compiled import bucket
from tfrl.internal.runtime.state import State
from tfrl.learners import Metrics
from tfrl.policies.policy import CHUNK
from tfrl.specs.validation import Schema

CELLS = 64  # Of the quadrature for Thompson sampling.
_CHUNK_NUMBERS = 2**21  # About the most that one call computes at a time.


class Belief(NamedTuple):
    """Each arm's expected reward and its standard error, float64 `[B, K]`."""

    mean: tf.Tensor
    width: tf.Tensor

    def of(self, arms: tf.Tensor | None) -> "Belief":
        """That of the `arms` `[B, C]` alone, if there are any."""
        if arms is None:
            return self
        return Belief(*(tf.gather(x[0], arms) if x.shape[0] == 1 else tf.gather(x, arms, batch_dims=1) for x in self))


class Model(tf.Module, metaclass=abc.ABCMeta):
    """Learning has a cheap part, `add`, and a dear one, `settle`, which must follow whenever it is `due`.

    The methods that take or give tensors build graph ops. Its arms are all that a problem has room for.

    Attributes:
        reward_range: The rewards that it can learn from.
        cells: How many numbers a rule of exploring may compute for each arm.
        catalog: The arms, and their features.
        indicators: Its places for the features that it gains: the context's, and any for the arms' features.
    """

    reward_range = (-math.inf, math.inf)
    cells = CELLS
    indicators: Sequence[Indicators] = ()

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.catalog = Catalog(problem)

    @abc.abstractmethod
    def belief(self, features: Nest, arms: tf.Tensor | None = None) -> Belief:
        """For the `arms` `[B, C]` or, without them, for all."""

    def rewards(self, belief: Belief) -> tf.Tensor:
        """The expected rewards, for a model whose beliefs are in another unit."""
        return belief.mean

    @abc.abstractmethod
    def row_size(self, arms: int, leaves: Sequence[Array]) -> int:
        """About how many numbers it computes for that many arms in a row of these leaves. It bounds a call's rows."""

    @abc.abstractmethod
    def expected(self, rows: Rows) -> tf.Tensor:
        """The expected reward `[B]` of the arms that were pulled, without the work for the others."""

    def follow(self, gained: Sequence[Indicator]) -> None:
        for indicators in self.indicators:
            indicators.follow(gained)

    @abc.abstractmethod
    def forget(self, factor: tf.Tensor) -> None:
        """Shrinks the evidence so far."""

    @abc.abstractmethod
    def add(self, rows: Rows, count: tf.Tensor, looks: tf.Tensor | None = None) -> None:
        """Takes in the first `count` rows; the rest are padding.

        `looks` `[B]` is how much each was looked at. A row then counts as that share of one with its reward over that.
        """

    def evidence(self) -> list[tf.Variable]:
        """The sums that stand for all its rows, if there are any such."""
        return []

    def absorb(self, *evidence: tf.Tensor) -> None:
        """Takes in another model's `evidence`, as if it had been given those rows."""
        raise NotImplementedError

    def due(self) -> tf.Tensor:
        return tf.constant(False)

    def settle(self, due: tf.Tensor, steps: tf.Tensor | None = None) -> tf.Tensor:
        """Does nothing unless `due`. Returns a report for `metrics`, which is NaN if learning failed.

        A network takes that many gradient `steps`, if given, in place of those that its rows have earned.
        """
        return self.blank_report()

    def blank_report(self) -> tf.Tensor:
        return tf.zeros([1, 1])

    def metrics(self, report: Array) -> Metrics:
        return Metrics()

    def gradient_steps(self) -> int:
        return 0

    @abc.abstractmethod
    def named_state(self) -> State:
        """Its variables, under their names in a save."""

    def take_over(self, smaller: "Model", moves: Sequence[np.ndarray] = ()) -> None:
        """Starts from what a smaller model has learnt.

        Along an axis that has grown, its entries go to the places in the one of `moves` that is as long, or else first.
        """
        theirs, places = entries(smaller), {len(move): move for move in moves}
        for name, entry in entries(self).items():
            if name not in theirs:
                continue
            values = np.array(theirs[name].read_value())
            if not entry.shape.is_compatible_with(values.shape):
                grown = np.array(entry.read_value())
                axes = zip(values.shape, grown.shape, strict=True)
                grown[np.ix_(*(places[old] if old != new and old in places else range(old) for old, new in axes))] = (
                    values
                )
                values = grown
            entry.assign(values)

    def widen(self, narrower: Any) -> None:
        """`take_over`, from a model with the same arms and less room for indicators."""
        raise NotImplementedError


def chunk_rows(row_size: int) -> int:
    """How many rows one call should take, as a power of two."""
    return min(bucket(_CHUNK_NUMBERS // max(row_size, 1)), CHUNK)


def state(value: Any, dtype: tf.DType = tf.float64) -> tf.Variable:
    return tf.Variable(tf.cast(value, dtype), trainable=False)


def with_looks(schema: Schema, leaves: Sequence[tf.Tensor]) -> tuple[Rows, tf.Tensor | None]:
    """`Rows` from their leaves, and the `looks` that follow those if the rows are slots of pages."""
    count = len(schema.specs)
    return schema.pack(leaves[:count]), next(iter(leaves[count:]), None)


def counted(count: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Which rows `[B]` of `like` are among the first `count`."""
    return tf.range(like.shape[0], dtype=tf.int64) < count


def repeat(count: tf.Tensor, body: Callable[[tf.Tensor], Any]) -> None:
    """Ops for `body(i)` for each i below `count`, which may be a flag.

    Unlike `tf.cond`, a loop changes variables in place. But XLA may run the ops that don't depend on `i`
    once even where `count` is 0.
    """

    def advance(i: tf.Tensor) -> list[tf.Tensor]:
        body(i)
        return [i + 1]

    count = tf.cast(count, tf.int64)
    tf.while_loop(lambda i: i < count, advance, [tf.zeros_like(count)], parallel_iterations=1)
