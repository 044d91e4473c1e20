"""Drawing an arm, or a page of them, from exact probabilities."""

from collections.abc import Callable

import tensorflow as tf

from tfrl.bandits._catalog import size_of


def draw_page(
    rule: Callable[[tf.Tensor], tf.Tensor], legal: tf.Tensor, rows: int | tf.Tensor, k: int, seed: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Fills k slots, each by the `rule`'s probabilities for the arms that are left of those `legal` `[B or 1, C]`.

    Without a `seed`, each slot gets the first of the likeliest arms.

    Returns:
        The places among the C, and their probabilities given the slots above, each `[B, k]`.
    """
    shape = [rows, size_of(legal, 1)]
    points = None if seed is None else tf.random.stateless_uniform([rows, k], seed, dtype=tf.float64)

    def draw(slot: int | tf.Tensor, left: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        probabilities = chosen = tf.broadcast_to(rule(left), shape)
        if points is not None:
            totals = tf.cumsum(probabilities, 1)
            # The first arm whose total passes the point. Rounding must not let one without a probability do so.
            passed = totals > tf.gather(points, slot, axis=1)[:, None] * totals[:, -1:]
            chosen = passed & (probabilities > 0)
        places = tf.argmax(tf.cast(chosen, tf.float32), 1)[:, None]
        return places, tf.gather(probabilities, places, batch_dims=1)

    if k == 1:
        return draw(0, legal)

    def fill(slot: tf.Tensor, left: tf.Tensor, *page: tf.Tensor) -> list[tf.Tensor]:
        drawn, here = draw(slot, left), tf.range(k) == slot
        left &= tf.cast(tf.range(shape[1]), tf.int64) != drawn[0]
        return [slot + 1, left, *(tf.where(here, new, old) for new, old in zip(drawn, page, strict=True))]

    state = [0, tf.broadcast_to(legal, shape), tf.zeros([rows, k], tf.int64), tf.zeros([rows, k], tf.float64)]
    if seed is None:  # Its rule is short enough to write out for each slot, and TFLite takes no such loop.
        for _ in range(k):
            state = fill(*state)
    else:
        state = tf.while_loop(lambda slot, *_: slot < k, fill, state)
    return state[2], state[3]
