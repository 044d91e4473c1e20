"""Validating columns and building a `Log` from them. Every way of making a log ends here."""

import dataclasses
import numbers
import re
from collections.abc import Mapping
from typing import Self

import numpy as np
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.memory import require_memory
from tfrl.logs._pages import by_slates, require_sound_pages, slots_in
from tfrl.logs.actions import typed_actions, with_candidates
from tfrl.logs.episodes import Episodes, by_ends, by_ids, require_in_order, require_whole
from tfrl.logs.items import joined_items
from tfrl.logs.log import Log, LogMeta, in_memory
from tfrl.specs import Actions, DiscreteSpec, ItemsSpec
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.types import CANDIDATES, NOTHING, as_spec, bounds, is_list_spec
from tfrl.tables.column import Column
from tfrl.tables.features import typed_observations
from tfrl.tables.items import as_action_spec
from tfrl.tables.names import ColumnNames

EPISODE_ROLES = ("episode", "step", "terminated", "truncated", "done")
PAGE_ROLES = ("slate", "position")


@dataclasses.dataclass(frozen=True)
class LogFacts:
    """What a caller or a file's header says about a log. The fields that `LogMeta` has too mean the same there.

    Attributes:
        grows: Whether actions that `action_spec` lacks are appended to it. Otherwise they are an error.
    """

    observation_spec: Spec = None
    action_spec: Spec = None
    grows: bool = False
    guessed: bool = False
    scaled_actions: bool = False
    time_limit: int | None = None
    masses: bool | None = None
    min_probability: float | None = None

    def overridden_by(
        self, like: object, action_spec: Spec, scaled_actions: object, time_limit: object, min_probability: object
    ) -> Self:
        """A copy with the options of `read` applied, once they have been checked."""
        known = dataclasses.replace(
            self,
            scaled_actions=checks.flag("scaled_actions", scaled_actions),
            time_limit=checks.optional(checks.count)("time_limit", time_limit) or self.time_limit,
            min_probability=checks.optional(checks.fraction)("min_probability", min_probability)
            or self.min_probability,
        )
        if like is not None:
            if not (hasattr(like, "observation_spec") and hasattr(like, "action_spec")):
                raise TypeError(f"like must be a log, an agent, a policy or an environment, but is {like!r}.")
            observed = None if like.observation_spec == NOTHING else as_spec(like.observation_spec)
            known = dataclasses.replace(
                known, observation_spec=observed, action_spec=as_spec(like.action_spec), grows=True, guessed=False
            )
        if isinstance(action_spec, numbers.Number):
            arms = checks.count("action_spec", action_spec)
            require_memory(f"A log with {arms:,} actions", 64 * arms, "For ids, give a CategoricalSpec.")
            action_spec = DiscreteSpec((), tf.int64, 0, arms - 1)
        if action_spec is not None:
            known = dataclasses.replace(
                known, action_spec=Actions(as_action_spec(action_spec)).spec, grows=False, guessed=False
            )
        return known

    def with_items(self, items: ItemsSpec) -> Self:
        """A copy whose actions are these items, and any that it knew."""
        return dataclasses.replace(self, action_spec=joined_items(self.action_spec, items), grows=False, guessed=False)


def build(
    columns: Mapping[str, Nest], known: LogFacts, extras: Mapping[str, Column], names: Mapping[str, ColumnNames]
) -> Log:
    """Builds a log from a `Column` for each role, or for observations a nest of them. `names` is `meta.columns`."""
    columns = {role: column for role, column in columns.items() if column is not None}
    _require_rows(columns, extras)
    if columns["reward"].holds_lists() and np.size(columns["reward"].unboxed().cells[0]) > 1:
        raise ValueError(
            f"Each row of {columns['reward'].label} must be one value, but has several. If they are pages, give each "
            "slot a row, as pandas's explode does, and name their slate; or use from_arrays with slates=True."
        )
    densities = "probability" in columns and columns["probability"].numeric and columns["probability"].cells.max() > 1
    bandit = not (densities or known.time_limit or columns.keys() & {*EPISODE_ROLES, "next_observation"})
    how = {"grows": known.grows, "scaled": known.scaled_actions, "bandit": bandit}
    if columns.keys() & PAGE_ROLES and (known.time_limit or columns.keys() & {*EPISODE_ROLES, "next_observation"}):
        raise ValueError(
            "Pages can't be steps of episodes too. Leave out slate and position, or what marks the episodes."
        )
    actions = typed_actions(columns["action"], known.action_spec, **how)
    guessed = known.guessed or known.action_spec is None
    spec, following = NOTHING, None
    observations: Nest = None
    if "observation" in columns:
        spec, observations = typed_observations(columns["observation"], known.observation_spec)
        if "next_observation" in columns:
            spec, following = typed_observations(columns["next_observation"], spec)
    elif "next_observation" in columns:
        raise ValueError("There are next observations, but no observations. Name those too.")
    rewards, where = columns["reward"].scalars(), columns["reward"].where
    offers = isinstance(spec, Mapping) and is_list_spec(spec.get(CANDIDATES))
    if offers or columns.keys() & PAGE_ROLES:
        Actions(actions.spec).require("A log with candidates or positions", "discrete")
    if offers:
        grows = known.grows or known.action_spec is None
        actions = actions._replace(
            spec=with_candidates(actions.spec, observations[CANDIDATES], actions.values, where, grows=grows)
        )
    probabilities = None
    if "probability" in columns:
        probabilities = _probabilities(columns["probability"], actions.spec, guessed, known)
    ids, episodes, terminated, truncated = episodes_from(columns, len(rewards), known.time_limit)
    if "slate" in columns:
        require_sound_pages(episodes, actions.values, observations, where)
    meta = LogMeta(
        guessed=guessed,
        time_limit=known.time_limit,
        masses=known.masses,
        min_probability=known.min_probability,
        sources=in_memory(len(rewards)),
        columns=names,
        where=where,
    )
    return Log(
        observations=observations,
        actions=actions.values,
        rewards=rewards,
        probabilities=probabilities,
        episode_ids=ids,
        next_observations=following,
        terminated=terminated,
        truncated=truncated,
        positions=positions_from(columns, episodes),
        extras={name: column.as_found() for name, column in extras.items()},
        observation_spec=spec,
        action_spec=actions.spec,
        episodes=episodes,
        meta=meta,
    )


def _require_rows(columns: Mapping[str, Nest], extras: Mapping[str, Column]) -> None:
    if missing := [role for role in ("action", "reward") if role not in columns]:
        raise ValueError(f"A log needs {missing[0]}s, but they are None.")
    rows = len(columns["reward"])
    for _, column in leaves_by_path([columns, extras]):
        if len(column) != rows:
            raise ValueError(f"There are {rows:,} rewards, but {len(column):,} rows of {column.label}.")
    if not rows:
        raise ValueError("The log has no rows.")


def _probabilities(column: Column, spec: Spec, guessed: bool, known: LogFacts) -> np.ndarray:
    values, name = column.scalars(), "".join(column.names).lower()
    if re.search(r"log_?p$", name) or (re.search(r"log_?prob(ability)?$", name) and values.min() <= 0):
        values = np.exp(values)
    column.require(values > 0, values, "above 0, since the action was taken", " If it was rounded, save more digits.")
    if not (actions := Actions(spec)).has_floats:
        remedy = " If these are percentages, divide them by 100."
        remedy += " If the actions are continuous, give action_spec." * guessed
        column.require(values <= 1 + 1e-6, values, "at most 1, since the action is discrete", remedy)
    for part in (part for part in actions.parts if known.scaled_actions and not part.discrete):
        low, high = (bound.astype(np.float64) for bound in bounds(part.spec))  # A density thins out as it is stretched.
        values = values / np.prod(np.where(low < high, (high - low) / 2, 1))
    if (floor := known.min_probability) is not None:
        remedy = " min_probability is the logging policy's floor, and clips nothing. Lower it, or leave it out."
        column.require(values >= floor * (1 - 1e-5), values, f"at least {floor:g}", remedy)
    return values


def positions_from(columns: Mapping[str, Column], episodes: Episodes) -> np.ndarray | None:
    if "slate" in columns:
        return episodes.unordered(episodes.steps)
    return slots_in(columns["position"]) if "position" in columns else None


def episodes_from(
    columns: Mapping[str, Column], rows: int, time_limit: int | None
) -> tuple[Array, Episodes, Array, Array]:
    """The episode ids, the grouping of the rows, `terminated` and `truncated`. Unknown arrays are None."""
    ids = None
    terminated, truncated, done = (
        columns[r].flags() if r in columns else None for r in ("terminated", "truncated", "done")
    )
    flags = [flag for flag in (terminated, truncated, done) if flag is not None]
    ended = np.any(flags, axis=0) if flags else np.zeros(rows, bool)
    if "slate" in columns:
        ids, episodes = by_slates(columns["slate"], columns.get("position"))
    elif "episode" in columns:
        codes, distinct = columns["episode"].categories()
        ids, episodes = distinct[codes], by_ids(codes, distinct, columns.get("step"))
        require_whole(episodes, ended, time_limit, columns["episode"].where)
    elif flags or time_limit:
        episodes = by_ends(ended, time_limit)
        if "step" in columns:
            require_in_order(episodes, columns["step"])
    else:
        episodes = Episodes(np.broadcast_to(np.int64(1), rows))

    if done is not None and terminated is None:
        terminated = done if truncated is None else done & ~truncated
    elif done is not None and terminated is not None and truncated is None:
        truncated = done & ~terminated
    if time_limit is not None:
        at_limit = episodes.unordered(episodes.steps == time_limit - 1)
        if truncated is None and terminated is not None:  # One flag stood for both.
            terminated = terminated & ~at_limit
        truncated = at_limit if truncated is None else truncated | at_limit
    return ids, episodes, terminated, truncated
