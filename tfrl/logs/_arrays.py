"""Making a log from arrays."""

import dataclasses
from collections.abc import Mapping, Sequence

import pandas as pd
from numpy.typing import ArrayLike

from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.logs._pages import as_slots
from tfrl.logs._roles import as_list
from tfrl.logs.actions import action_columns
from tfrl.logs.build import LogFacts, build
from tfrl.logs.items import Items, read_items
from tfrl.logs.log import Log, columns_like
from tfrl.specs.types import CANDIDATES
from tfrl.tables.column import Column, as_column
from tfrl.tables.features import nest_of_columns, typed_observations
from tfrl.tables.matching import columns_for


def from_arrays(
    observations: Nest,
    actions: Nest,
    rewards: ArrayLike,
    probabilities: ArrayLike | None = None,
    episode_ids: ArrayLike | None = None,
    next_observations: Nest = None,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    *,
    extras: Mapping[str, ArrayLike] | None = None,
    slates: bool = False,
    positions: ArrayLike | None = None,
    items: Items | None = None,
    ids: str | Sequence[str] = (),
    like: object = None,
    action_spec: Spec = None,
    scaled_actions: bool = False,
    time_limit: int | None = None,
    min_probability: float | None = None,
) -> Log:
    """Makes a log from arrays that have a row for each step. An episode's rows are in order, but may lie apart.

    Args:
        observations: An array `[N, ...]`, a DataFrame, a dict or tuple of arrays, or None. Text is categories.
        actions: `[N, ...]`: numbers, or text. Mixed actions are a dict of these or, given such a spec, a tuple.
        rewards: `[N]`.
        probabilities: `[N]`, with which each action was drawn. For continuous actions, the density.
        episode_ids: Integers or text `[N]`. Without these or end flags, each row is its own episode.
        next_observations: Like `observations`.
        terminated: `[N]`, true where the task ended.
        truncated: `[N]`, true where the episode was cut off.
        extras: Other columns to keep, by name.
        slates: Whether actions, rewards and probabilities are pages `[N, k]`, as from `rank`. The log has a row
            for each slot.
        positions: `[N]`, for rows that are single slots, each with the probability of its item in its position.
        items, ids, like, action_spec, scaled_actions, time_limit, min_probability: As for `read`.

    Returns:
        The log.

    Example:
        >>> log = tfrl.logs.from_arrays([[0.1], [0.7]], actions=[0, 1], rewards=[1, 0], probabilities=[0.5, 0.5])
    """
    arrays = {"reward": rewards, "probability": probabilities, "episode": episode_ids}
    arrays |= {"terminated": terminated, "truncated": truncated, "position": positions}
    columns: dict[str, Nest] = {role: as_column(x, f"the {role}") for role, x in arrays.items() if x is not None}
    known = LogFacts().overridden_by(like, action_spec, scaled_actions, time_limit, min_probability)
    if actions is not None:
        columns["action"] = action_columns(actions, known.action_spec, "the action")
    spec, lent = known.observation_spec, columns_like(like).get("observation")
    if items is not None:
        known = known.with_items(read_items(items, known.action_spec))
    if spec is None:
        of_catalog = checks.flag("slates", slates) or items is not None or positions is not None
        observations = _with_ids(observations, as_list(ids), of_catalog=of_catalog)
    for role, values in [("observation", observations), ("next_observation", next_observations)]:
        if role == "next_observation" and spec is None and columns["observation"] is not None and values is not None:
            spec = typed_observations(columns["observation"], None).spec
        unnamed = spec is None or values is None
        columns[role] = nest_of_columns(values, (role,)) if unnamed else columns_for(values, spec, lent, role)
    if not (extras is None or hasattr(extras, "items")):
        raise TypeError(f"extras must map names to arrays, but is {type(extras).__name__}.")
    pairs = () if extras is None else extras.items()
    more = {name: as_column(array, f"the extra {name!r}") for name, array in pairs if array is not None}
    if slates and columns.keys() >= {"action", "reward"}:
        columns, more = as_slots({role: x for role, x in columns.items() if x is not None}, more)
    return build(columns, known, more, {"observation": lent} if lent else {})


def _with_ids(observations: Nest, names: list[str], *, of_catalog: bool) -> Nest:
    """A table whose columns with these names, and any column of candidates, are marked as ids."""
    table = dict(observations.items()) if isinstance(observations, Mapping | pd.DataFrame) else {}
    if lacking := [name for name in names if name not in table]:
        raise ValueError(f"ids names {lacking[0]!r}, but the observations have no such column.")
    for name in (marked := [*names, *[CANDIDATES] * (CANDIDATES in table and (of_catalog or bool(names)))]):
        column = (
            table[name] if isinstance(table[name], Column) else as_column(table[name], f"the column {name!r}", (name,))
        )
        table[name] = dataclasses.replace(column, ids=True, lists=name == CANDIDATES)
    return table if marked else observations
