"""How much each position of a page is looked at: the position-based model (Richardson et al., 2007)."""

import numpy as np
import tensorflow as tf

from tfrl.bandits._model import state

_SLOTS = 64  # Any further position counts as the last of these.
# How many clicks it takes to move halfway from these beliefs: that positions are alike, and that the model is right.
_OF_POSITIONS, _OF_MODEL = 16, 4
_ROUNDS = 8  # Of fitting the arms and the positions in turn.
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

    def update(self, slots: np.ndarray, arms: np.ndarray, rewards: np.ndarray, expected: np.ndarray) -> None:
        """Where the model is wrong about an arm in all its positions alike, that isn't put down to the positions."""
        slots, (_, arms) = slots.clip(max=_SLOTS - 1), np.unique(arms, return_inverse=True)
        came, sizes = np.where(expected < 0, -rewards, rewards), np.abs(expected)
        kept = self.rows / max(self.rows + len(slots), 1)
        sums = self.sums.numpy() * np.array([1, kept, kept, kept])[:, None]
        sums[[0, 1, 3]] += [np.bincount(slots, x, _SLOTS) for x in (np.ones(len(slots)), came, np.square(rewards))]
        if sums[1].sum() > 0:
            prior, before = _OF_MODEL * _click(sums), sums[2].copy()
            sizes = sizes if sizes.any() else np.full(len(slots), np.abs(rewards).mean())  # A model without any rows.
            sizes = sizes * (max(came.sum(), 0) + prior) / (sizes.sum() + prior)
            factors = np.ones(len(arms))
            for _ in range(_ROUNDS):
                sums[2] = before + np.bincount(slots, sizes * factors[arms], _SLOTS)
                fitted = sizes * _ratios(sums)[slots]
                factors = (np.bincount(arms, came).clip(0) + prior) / (np.bincount(arms, fitted) + prior)
        self.sums.assign(sums)

    def effects(self, slots: np.ndarray | None = None) -> np.ndarray:
        """The factor on the expected reward in these slots, or in all that it has seen. That of the first is 1."""
        ratios = _ratios(sums := self.sums.numpy())
        slots = np.arange(np.flatnonzero(sums[0]).max(initial=0) + 1) if slots is None else slots
        return np.asarray(np.clip(ratios / ratios[0], 1 / _MOST, _MOST)[slots.clip(max=_SLOTS - 1)])


def _ratios(sums: np.ndarray) -> np.ndarray:
    """Each position's rewards over those expected, beside that ratio for all."""
    _, came, expected, _ = sums
    if came.sum() <= 0 or expected.sum() <= 0:
        return np.ones(_SLOTS)
    prior = _OF_POSITIONS * _click(sums)
    return np.asarray((came.clip(0) + prior) / (expected * came.sum() / expected.sum() + prior))


def _click(sums: np.ndarray) -> float:
    """The reward that is as telling as one click."""
    return float(sums[3].sum() / sums[1].sum())
