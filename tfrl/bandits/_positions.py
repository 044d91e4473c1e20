"""How much each position of a page is looked at: the position-based model (Richardson et al., 2007)."""

import numpy as np
import tensorflow as tf

from tfrl.bandits._model import state

_SLOTS = 64  # Any further position counts as the last of these.
_PRIOR_CLICKS = 4  # How much evidence the belief that all positions are alike is worth.
_MOST = 50  # No position is taken to be looked at more than this many times as much as the first, or as little.


class Positions(tf.Module):
    """For each position, the rewards that came, against those that the model expected before it saw them.

    A row counts in proportion to the rows before it, since a model that knows little takes the better arms at the
    top of a page for a better position.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sums = state(tf.zeros([4, _SLOTS]))  # Rows, rewards, their expected sizes, and their squares.

    @property
    def rows(self) -> int:
        return int(self.sums.numpy()[0].sum())

    def update(self, slots: np.ndarray, rewards: np.ndarray, expected: np.ndarray) -> None:
        columns = [np.ones(len(slots)), np.where(expected < 0, -rewards, rewards), np.abs(expected), np.square(rewards)]
        kept = self.rows / max(self.rows + len(slots), 1)
        added = [np.bincount(slots.clip(max=_SLOTS - 1), column, _SLOTS) for column in columns]
        self.sums.assign(self.sums.numpy() * np.array([1, kept, kept, kept])[:, None] + added)

    def effects(self, slots: np.ndarray | None = None) -> np.ndarray:
        """The factor on the expected reward in these slots, or in all that it has seen. That of the first is 1."""
        rows, came, expected, squares = self.sums.numpy()
        ratios = np.ones(_SLOTS)
        if came.sum() > 0 and expected.sum() > 0:
            prior = _PRIOR_CLICKS * squares.sum() / came.sum()
            ratios = (came.clip(0) + prior) / (expected * came.sum() / expected.sum() + prior)
        slots = np.arange(np.flatnonzero(rows).max(initial=0) + 1) if slots is None else slots
        return np.asarray(np.clip(ratios / ratios[0], 1 / _MOST, _MOST)[slots.clip(max=_SLOTS - 1)])
