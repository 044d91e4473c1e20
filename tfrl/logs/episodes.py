"""Which rows form an episode, and sums along episodes that never pad the short ones."""

import functools

import numpy as np
import pandas as pd

from tfrl.internal.aliases import Array
from tfrl.tables.column import Column, Where

WHOLE_PAGES = "In a scan, each page needs an id of its own, and must lie in one file. Otherwise use tfrl.logs.read."


class Episodes:
    """How a log's rows group into episodes. The methods take arrays in episode order, which `ordered` gives.

    In a bandit log each row is an episode, and most methods return their input without a copy.

    Attributes:
        lengths: The steps in each episode, `[n]`.
        order: The log's row numbers, episode after episode; None if the rows are in that order already.
    """

    def __init__(self, lengths: np.ndarray, order: np.ndarray | None = None) -> None:
        self.lengths, self.order = lengths, order
        self.count, self.longest = len(lengths), int(lengths.max())

    @functools.cached_property
    def lasts(self) -> Array:
        """An index of each episode's last row: an array, or a slice of everything."""
        return slice(None) if self.longest == 1 else np.cumsum(self.lengths) - 1

    @functools.cached_property
    def firsts(self) -> Array:
        return slice(None) if self.longest == 1 else self.lasts + 1 - self.lengths

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """Each row's place in its episode, from 0."""
        if self.longest == 1:
            return np.zeros(self.count, np.int64)
        return np.arange(self.lasts[-1] + 1) - self.spread(self.firsts)

    @functools.cached_property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(self.count), self.lengths)

    def ordered(self, values: np.ndarray) -> np.ndarray:
        return values if self.order is None else values[self.order]

    def unordered(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `ordered`."""
        if self.order is None:
            return values
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each episode, repeated for each of its rows."""
        return values if self.longest == 1 else values[self._owners]

    def at_steps(self, values: np.ndarray) -> np.ndarray:
        """A value for each step, as something that broadcasts over the rows."""
        return values[:1] if self.longest == 1 else values[self.steps]

    def totals(self, values: np.ndarray) -> np.ndarray:
        return values if self.longest == 1 else np.bincount(self._owners, values)

    def so_far(self, values: np.ndarray) -> np.ndarray:
        """The running sum within each episode."""
        return values if self.longest == 1 else _scan(values, self.steps, 1.0)

    def to_go(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """The discounted sum from each row to its episode's end."""
        if self.longest == 1:
            return values
        return _scan(values[::-1], (self.spread(self.lengths) - 1 - self.steps)[::-1], gamma)[::-1]


def _scan(values: np.ndarray, before: np.ndarray, gamma: float) -> np.ndarray:
    """The discounted sum of each row and the `before` rows that precede it, in log₂(T) vectorised passes.

    A single `cumsum` over the whole log would carry one episode's rounding error, or its infinity, into the next.
    """
    sums, reach = values.astype(np.float64), 1
    for _ in range(int(before.max()).bit_length()):
        sums[reach:] += np.where(before[reach:] >= reach, sums[:-reach], 0) * gamma**reach
        reach *= 2
    return sums


def by_ends(ended: np.ndarray, time_limit: int | None) -> Episodes:
    """Runs of rows up to each end flag, cut at the time limit."""
    episodes = Episodes(np.diff(np.flatnonzero(np.append(ended[:-1], True)), prepend=-1))
    if time_limit is None or episodes.longest <= time_limit:
        return episodes
    return by_ends(ended | ((episodes.steps + 1) % time_limit == 0), None)


def by_ids(codes: np.ndarray, ids: np.ndarray, step: Column | None) -> Episodes:
    """The rows of each id, in the order of the ids, so that the order of episodes in a file doesn't matter."""
    ranks = codes if np.all(ids[1:] > ids[:-1]) else np.argsort(np.argsort(ids))[codes]
    times = None if step is None else _times(step)
    order = np.argsort(ranks, kind="stable") if times is None else np.lexsort([times, ranks])
    episodes = Episodes(np.bincount(ranks), None if np.all(order[1:] > order[:-1]) else order)
    if step is not None and times is not None and episodes.longest > 1:
        later = np.flatnonzero(episodes.steps > 0)
        gaps = times[order[later]] - times[order[later - 1]]
        counts_up = times.dtype.kind == "i" and not step.holds_categories() and np.mean(gaps == 1) > 0.5
        for wrong, problem in [(gaps == 0, "repeats"), ((gaps > 1) & counts_up, "leaves out steps after")]:
            if wrong.any():
                earlier, row = order[later[wrong.argmax()] - 1 :][:2]
                raise ValueError(
                    f"In {step.where(row)}, {step.label} {problem} that of {step.where(earlier)}, in the episode "
                    f"{ids.tolist()[codes[row]]!r}. Each episode needs an id of its own, and each of its steps once. "
                    "If this is no count of steps, give step as False."
                )
    return episodes


def require_in_order(episodes: Episodes, step: Column) -> None:
    """Without ids, a step that goes back shows that an episode began, though none ended."""
    times = _times(step)
    if (back := (times[1:] < times[:-1]) & (episodes.steps[1:] > 0)).any():
        raise ValueError(
            f"In {step.where(int(back.argmax()) + 1)}, {step.label} goes back, but no episode ended before it. Add a "
            "column of episode ids, or give step as False if this is no count of steps."
        )


def require_whole(episodes: Episodes, ended: np.ndarray, time_limit: int | None, where: Where) -> None:
    """Refuses an episode that goes on after its end."""
    early = episodes.ordered(ended).copy()
    early[episodes.lasts] = False
    if early.any():
        raise ValueError(
            f"An episode ends in {where(int(episodes.unordered(early).argmax()))}, but more rows with its id follow. "
            "If rows are out of order, name the step column. If ids are used again, give each episode its own."
        )
    if time_limit is not None and episodes.longest > time_limit:
        row = int(episodes.unordered(episodes.steps == time_limit).argmax())
        raise ValueError(f"time_limit is {time_limit}, but {where(row)} is step {time_limit + 1} of its episode.")


def _times(step: Column) -> np.ndarray:
    """Numbers that sort as the steps do. Text must be ISO 8601, since other dates don't sort."""
    if step.cells.dtype.kind in "mM":
        step.require(~np.isnat(step.cells), step.cells, "a time")
        return step.cells.astype(np.int64)
    if not step.holds_categories():
        values = step.one_each(step.numbers())
        return values.astype(np.int64) if np.all(values % 1 == 0) else values
    codes, texts = step.categories()
    if texts.dtype != object or all(text.isdecimal() for text in texts):
        return texts.astype(np.int64)[codes]
    times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    step.require(times.notna()[codes], texts[codes], "a number, or a time such as 2026-01-31T12:00:00")
    return np.asarray(times.asi8)[codes]
