"""From a score to an expected reward: a logistic curve for clicks, and a straight line for any other rewards."""

import numpy as np
import tensorflow as tf

from tfrl.bandits._model import state
from tfrl.internal.runtime.state import State

_MOST_LOG_ODDS, _LEAST_UNIT = 30.0, 1e-12
_LEAST_SLOPE = 0.1  # After no clicks. On a flatter line, the first rows would outweigh thousands of later ones.


class Link(tf.Module):
    """Logistic for as long as every reward has been 0 or 1. From the first other one on, it is that curve's tangent at
    the mean reward until then. So nothing that was learnt is lost, as with revenue whose first rows are all 0.

    On the line, variances are in proportion to the noise in the rewards, so their unit doesn't matter.
    """

    def __init__(self) -> None:
        super().__init__()
        self._line = state([0, 0, 1, 1])  # Whether it is on the line; its offset and its slope; and the rewards' unit.
        self._clicks = state([0, 0])  # And how many slots were looked at.
        self._noise = state([1, 0])  # Its variance over the line's slope, and the rows that say so.

    def named_state(self) -> State:
        return {"line": self._line, "clicks": self._clicks, "noise": self._noise}

    def dispersion(self) -> tf.Tensor:
        return self._noise[0]

    def rows(self) -> tf.Tensor:
        """How many it has learnt from, and not forgotten."""
        return self._noise[1]

    def rewards(self, scores: tf.Tensor) -> tf.Tensor:
        linear, offset, slope, unit = tf.unstack(self._line.read_value())
        return unit * _curve(scores, linear > 0, offset, slope)[0]

    def targets(self, rewards: tf.Tensor, looks: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """Moves to the line if any of these rows `[B]` calls for it. Returns what `error` needs of each, `[B, 5]`."""
        was_linear = self._line[0] > 0
        other = tf.cast(real & (rewards != 0) & (rewards != 1), tf.float64)
        linear = was_linear | (tf.cumsum(other) > 0)
        self._clicks.assign_add(tf.reduce_sum(tf.where(real & ~linear, tf.stack([rewards, looks]), 0), 1))
        clicks, seen = tf.unstack(self._clicks.read_value())
        rate = (tf.minimum(clicks, seen) + 0.5) / (seen + 1)
        slope = tf.maximum(rate * (1 - rate), _LEAST_SLOPE / (1 + tf.minimum(clicks, tf.abs(seen - clicks))))
        unit = tf.where(
            clicks > 0, np.float64(1), tf.maximum(tf.abs(tf.gather(rewards, tf.argmax(other))), _LEAST_UNIT)
        )
        line = tf.stack([1, rate - slope * tf.math.log(rate / (1 - rate)), slope, unit])
        self._line.assign(tf.where(linear[-1] & ~was_linear, line, self._line))
        _, offset, slope, unit = tf.unstack(self._line.read_value())
        ones, scaled = tf.ones_like(rewards), tf.where(linear, rewards / unit, rewards)
        return tf.stack([tf.cast(linear, tf.float64), offset * ones, slope * ones, scaled, looks], 1)

    def is_linear(self, target: tf.Tensor) -> tf.Tensor:
        return target[0] > 0

    def error(self, score: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first derivative of a row's log-likelihood by its score, and minus the second."""
        _, offset, line_slope, reward, look = tf.unstack(target)
        expected, slope = _curve(score, self.is_linear(target), offset, line_slope)
        return reward - look * expected, look * slope

    def note(self, squared_error: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Takes in a row's error, in the unit of the dispersion. Returns the dispersion."""
        dispersion, rows = tf.unstack(self._noise.read_value())
        measured = tf.maximum(dispersion + (squared_error - dispersion) / tf.maximum(rows, 1), 1e-30)
        dispersion = tf.where(self.is_linear(target) & (rows > 0), measured, dispersion)
        self._noise.assign(tf.stack([dispersion, rows + 1]))
        return dispersion

    def forget(self, factor: tf.Tensor) -> None:
        self._clicks.assign(factor * self._clicks)
        self._noise.assign(self._noise * tf.stack([1, factor]))


def _curve(scores: tf.Tensor, linear: tf.Tensor, offset: tf.Tensor, slope: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The expected rewards, and their slopes."""
    rates = tf.sigmoid(tf.clip_by_value(scores, -_MOST_LOG_ODDS, _MOST_LOG_ODDS))
    return tf.where(linear, offset + slope * scores, rates), tf.where(linear, slope, rates * (1 - rates))
