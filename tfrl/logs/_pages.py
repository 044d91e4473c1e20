"""Rows that are slots of pages."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfrl.internal.aliases import Nest
from tfrl.logs.episodes import Episodes, by_ids
from tfrl.specs.nests import label, leaves_by_path, map_leaves
from tfrl.tables.column import Column, Where


def slots_in(column: Column) -> np.ndarray:
    """Positions from 0. In the column they count from 1, unless one is 0."""
    values = column.scalars()
    column.require(
        (values >= 0) & (values < 2**31) & (values % 1 == 0), values, "a position: a whole number from 0 or 1"
    )
    return values.astype(np.int64) - int(values.min() > 0)


def by_slates(slate: Column, position: Column | None) -> tuple[np.ndarray, Episodes]:
    """Each row's page, and the pages as episodes. Without positions, a page's rows are in order."""
    codes, distinct = slate.categories()
    pages = by_ids(codes, distinct, None)
    if position is None:
        return distinct[codes], pages
    slots, ranks = slots_in(position), pages.unordered(pages.spread(np.arange(pages.count)))
    pages = Episodes(pages.lengths, order := np.lexsort([slots, ranks]))
    for i in np.flatnonzero(slots[order] != pages.steps)[:1]:
        row, repeats = order[i], slots[order[i]] < pages.steps[i]
        problem = "has that position twice" if repeats else "lacks a position above it"
        raise ValueError(
            f"In {position.where(row)}, {position.label} is {position.scalars()[row]:g}, but the page "
            f"{distinct.tolist()[codes[row]]!r} {problem}. Each page needs an id of its own, and each slot from the "
            "top once. If a probability is that of the item in its position, give position without slate."
        )
    return distinct[codes], pages


def require_sound_pages(pages: Episodes, actions: np.ndarray, observations: Nest, where: Where) -> None:
    """Refuses a page with an item twice, or with several contexts."""
    owners = pages.unordered(pages.spread(np.arange(pages.count)))
    for row in np.flatnonzero(pd.MultiIndex.from_arrays([owners, actions]).duplicated())[:1]:
        raise ValueError(
            f"In {where(row)}, the item {actions[row : row + 1].tolist()[0]!r} is on its page a second time."
        )
    tops = pages.ordered(np.arange(len(actions)))[pages.firsts][owners]
    for path, leaf in leaves_by_path(observations, ("observation",)):
        differs = (leaf != leaf[tops]) & ~(pd.isna(leaf) & pd.isna(leaf[tops]))
        for row in np.argwhere(differs)[:1, 0]:
            raise ValueError(
                f"In {where(row)}, {label(path)} isn't as in {where(tops[row])}, but a page has one context. "
                "What describes an item belongs in the table of items."
            )


def as_slots(columns: Mapping[str, Nest], extras: Mapping[str, Column]) -> tuple[dict[str, Nest], dict[str, Column]]:
    """From columns with a row for each page, to those with a row for each slot."""
    shape = columns["action"].cells.shape
    of_slots = [role for role in ("action", "reward", "probability") if role in columns]
    for role in of_slots:
        if len(shape) != 2 or columns[role].cells.shape != shape:
            shapes = " and ".join(
                f"{columns[one].label} has {columns[one].cells.shape}" for one in {"action": 0, role: 0}
            )
            raise ValueError(
                f"With slates=True, actions, rewards and probabilities have one shape [N, k], but {shapes}."
            )
    pages, slots = shape

    def spread(column: Column, *, each: bool = False) -> Column:
        if len(column) != pages:
            raise ValueError(f"There are {pages:,} pages, but {len(column):,} rows of {column.label}.")
        cells = column.cells.ravel() if each else column.cells.repeat(slots, 0)
        return dataclasses.replace(column, cells=cells, where=lambda row: f"row {row // slots}, slot {row % slots}")

    found = {role: spread(x, each=True) if role in of_slots else map_leaves(spread, x) for role, x in columns.items()}
    found["slate"] = spread(Column(np.arange(pages), "the page"))
    return found, {name: spread(x, each=x.cells.shape == shape) for name, x in extras.items()}
