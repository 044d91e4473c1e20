"""The prior variances of a hashed model's weights, which it learns along with them."""

import numpy as np
import tensorflow as tf

from tfrl.bandits._fields import Features
from tfrl.bandits._model import state
from tfrl.bandits._weights import Table
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.state import State

# The variance of a score at the start, from the item alone and from its crosses with the context.
_OF_ITEMS, _OF_CROSSES = 1.0, 2.0
_OF_CONTEXTS = 1e-3  # The factor on that for the context alone, which ranks no arm above another.
_RATE, _FIRST_SQUARES, _FIRST_OWN_SQUARES = 0.5, 0.1, 0.01  # Adagrad's.
_LOGS, _MOST_OFFSET = (-14.0, 4.0), 8.0  # The limits of a variance's logarithm, and of one feature's offset to it.


class Priors(tf.Module):
    """One variance for each pair of a context's field and an item's, times a factor for each feature of a context.

    Their logarithms climb the likelihood of each row before it is learnt from, by Adagrad. So a cross that predicts
    nothing, or a word that says nothing, fades, and isn't explored.
    """

    def __init__(self, context_fields: int, item_fields: int, size: int, numbers: Numbers) -> None:
        super().__init__()
        first = np.full([context_fields, item_fields], _OF_CROSSES / max(context_fields - 1, 1))
        first[0] = _OF_ITEMS
        first[:, 0] *= _OF_CONTEXTS
        self._numbers = numbers
        self._fields = state([np.log(first / (item_fields - 1)), np.zeros_like(first)])  # And summed squared slopes.
        self._features = Table(max(size // 4, 1))  # The same two, for each feature's offset.

    def named_state(self) -> State:
        return {"fields": self._fields, "features": self._features.view()}

    def precisions(self, context: Features, item_fields: tf.Tensor) -> tf.Tensor:
        """float32 `[B, N, M]`."""
        logs = self._fields[0] - tf.math.log(self._numbers.regularization)
        logs = tf.cast(tf.gather(tf.gather(logs, context.fields), item_fields, axis=1), tf.float32)
        offsets, _ = self._features.read(self._features.slots(context.keys))
        offsets = tf.clip_by_value(offsets, -_MOST_OFFSET, _MOST_OFFSET)[..., None]
        return tf.exp(-logs - tf.where(_are_crosses(context, item_fields), offsets, 0))

    def ascend(self, slopes: tf.Tensor, context: Features, item_fields: tf.Tensor) -> None:
        """A step for one row, given its likelihood's slopes `[N, M]` by the logarithm of each weight's prior."""
        slots = self._features.slots(context.keys[0])
        own = tf.cast(tf.reduce_sum(tf.where(_are_crosses(context, item_fields), slopes, 0), 1), tf.float32)
        squares = self._features.read(slots)[1] + tf.square(own) + _FIRST_OWN_SQUARES
        self._features.add(slots, tf.stack([_RATE * own * tf.math.rsqrt(squares), tf.square(own)], -1))

        _, rows, columns = self._fields.shape
        slopes = tf.one_hot(context.fields, rows, axis=0, dtype=tf.float64) @ slopes
        slopes @= tf.one_hot(item_fields, columns, dtype=tf.float64)
        logs, squares = tf.unstack(self._fields.read_value())
        squares += tf.square(slopes)
        logs += _RATE * slopes * tf.math.rsqrt(squares + _FIRST_SQUARES)
        self._fields.assign(tf.stack([tf.clip_by_value(logs, *_LOGS), squares]))

    def forget(self, factor: tf.Tensor) -> None:
        """Lets the fields' variances move faster again."""
        self._fields.assign(self._fields * tf.stack([1, factor])[:, None, None])


def _are_crosses(context: Features, item_fields: tf.Tensor) -> tf.Tensor:
    return (context.fields > 0)[:, None] & (item_fields > 0)
