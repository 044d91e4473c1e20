"""The door through which every log comes in."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.memory import require_memory
from tfrl.logs._arrays import arranged, as_column, frame_columns, in_order_of, nest_of_columns
from tfrl.logs._cells import Column
from tfrl.logs._episodes import Episodes, by_ends, by_ids, require_in_order, require_whole
from tfrl.logs._log import Log, in_memory
from tfrl.logs._specs import typed_actions, typed_observations
from tfrl.specs import Actions, DiscreteSpec
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.types import NOTHING, as_spec, bounds


@dataclasses.dataclass(frozen=True)
class Known:
    """What is known about a log besides its cells.

    Attributes:
        grows: Whether new actions are appended to `action_spec`, and not refused.
        guessed: Whether `action_spec` began as a guess.
        masses: Whether the probability of a continuous action at its bound is a mass, and not a density.
        min_probability: The least that the logging policy gives any legal action.
    """

    observation_spec: Any = None
    action_spec: Any = None
    grows: bool = False
    guessed: bool = False
    scaled_actions: bool = False
    time_limit: int | None = None
    masses: bool | None = None
    min_probability: float | None = None

    def told(self, like: Any, action_spec: Any, scaled_actions: Any, time_limit: Any, min_probability: Any) -> "Known":
        """With what a caller says, which wins."""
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
            observation_spec = None if like.observation_spec == NOTHING else as_spec(like.observation_spec)
            known = dataclasses.replace(
                known,
                observation_spec=observation_spec,
                action_spec=as_spec(like.action_spec),
                grows=True,
                guessed=False,
            )
        if isinstance(action_spec, numbers.Number):
            arms = checks.count("action_spec", action_spec)
            require_memory(f"A log with {arms:,} actions", 64 * arms, "For ids, give a CategoricalSpec.")
            action_spec = DiscreteSpec((), tf.int64, 0, arms - 1)
        if action_spec is not None:
            known = dataclasses.replace(known, action_spec=Actions(action_spec).spec, grows=False, guessed=False)
        return known


def from_arrays(
    observations: Any,
    actions: Any,
    rewards: Any,
    probabilities: Any = None,
    episode_ids: Any = None,
    next_observations: Any = None,
    terminated: Any = None,
    truncated: Any = None,
    *,
    extras: Mapping[str, Any] | None = None,
    like: Any = None,
    action_spec: Any = None,
    scaled_actions: bool = False,
    time_limit: int | None = None,
    min_probability: float | None = None,
) -> Log:
    """A log from arrays that have a row for each step. An episode's rows are in order, but may lie apart.

    Observations are an array, a DataFrame, a dict or tuple of arrays, or None. Text in them is categories.
    The options are those of `read`.
    """
    arrays = {"action": actions, "reward": rewards, "probability": probabilities, "episode": episode_ids}
    arrays |= {"terminated": terminated, "truncated": truncated}
    columns: dict[str, Any] = {role: as_column(array, f"the {role}") for role, array in arrays.items()}
    known, names = Known().told(like, action_spec, scaled_actions, time_limit, min_probability), dict[str, Any]()
    order = getattr(like, "_names", {}).get("observation")
    for role, values in [("observation", observations), ("next_observation", next_observations)]:
        if isinstance(values, pd.DataFrame):
            found = in_order_of(order, frame_columns(values))
            order = names.setdefault("observation", {name: name for name in found})
            columns[role] = arranged(found, known.observation_spec, role)
        else:
            columns[role] = nest_of_columns(values, (role,))
    if not (extras is None or hasattr(extras, "items")):
        raise TypeError(f"extras must map names to arrays, but is {type(extras).__name__}.")
    pairs = () if extras is None else extras.items()
    more = {name: as_column(array, f"the extra {name!r}") for name, array in pairs if array is not None}
    return build(columns, known, more, names)


def build(
    columns: Mapping[str, Any], known: Known, extras: Mapping[str, Column], names: Mapping[str, Any] | None = None
) -> Log:
    """From a `Column` for each role that there is; a nest of them for the observations."""
    columns = {role: column for role, column in columns.items() if column is not None}
    _require_rows(columns, extras)
    actions = typed_actions(columns["action"], known.action_spec, grows=known.grows, scaled=known.scaled_actions)
    guessed = known.guessed or known.action_spec is None
    spec, observations, following = NOTHING, None, None
    if "observation" in columns:
        spec, observations = typed_observations(columns["observation"], known.observation_spec)
        if "next_observation" in columns:
            spec, following = typed_observations(columns["next_observation"], spec)
    elif "next_observation" in columns:
        raise ValueError("There are next observations, but no observations. Name those too.")
    rewards = columns["reward"].scalars()
    probabilities = None
    if "probability" in columns:
        probabilities = _probabilities(columns["probability"], actions.spec, guessed, known.scaled_actions)
        _require_floor(columns["probability"], probabilities, known.min_probability)
    ids, episodes, terminated, truncated = _episodes(columns, known.time_limit)
    return Log(
        observations=observations,
        actions=actions.values,
        rewards=rewards,
        probabilities=probabilities,
        episode_ids=ids,
        next_observations=following,
        terminated=terminated,
        truncated=truncated,
        extras={name: column.as_found() for name, column in extras.items()},
        observation_spec=spec,
        action_spec=actions.spec,
        _episodes=episodes,
        _guessed=guessed,
        _time_limit=known.time_limit,
        _masses=known.masses,
        _min_probability=known.min_probability,
        _sources=in_memory(len(rewards)),
        _names=names or {},
        _where=columns["reward"].where,
    )


def _require_rows(columns: Mapping[str, Any], extras: Mapping[str, Column]) -> None:
    if missing := [role for role in ("action", "reward") if role not in columns]:
        raise ValueError(f"A log needs {missing[0]}s, but they are None.")
    rows = len(columns["reward"])
    for _, column in leaves_by_path([columns, extras]):
        if len(column) != rows:
            raise ValueError(f"There are {rows:,} rewards, but {len(column):,} rows of {column.label}.")
    if not rows:
        raise ValueError("The log has no rows.")


def _probabilities(column: Column, spec: tf.TensorSpec, guessed: bool, scaled: bool) -> np.ndarray:
    values = column.scalars()
    column.require(values > 0, values, "above 0, since the action was taken", " If it was rounded, save more digits.")
    if Actions(spec).discrete:
        remedy = (
            " If these are percentages, divide them by 100."
            + " If the actions are continuous, give action_spec." * guessed
        )
        column.require(values <= 1 + 1e-6, values, "at most 1, since the action is discrete", remedy)
    if scaled:  # A density thins out as its range is stretched.
        low, high = (bound.astype(np.float64) for bound in bounds(spec))
        values = values / np.prod(np.where(low < high, (high - low) / 2, 1))
    return values


def _require_floor(column: Column, probabilities: np.ndarray, floor: float | None) -> None:
    if floor is not None:
        remedy = " min_probability is the logging policy's floor, and clips nothing. Lower it, or leave it out."
        column.require(probabilities >= floor * (1 - 1e-5), probabilities, f"at least {floor:g}", remedy)


def _episodes(columns: Mapping[str, Column], time_limit: int | None) -> tuple[Any, Episodes, Any, Any]:
    """The ids, the episodes, and the two flags."""
    rows, ids = len(columns["reward"]), None
    terminated, truncated, done = (
        columns[r].flags() if r in columns else None for r in ("terminated", "truncated", "done")
    )
    flags = [flag for flag in (terminated, truncated, done) if flag is not None]
    ended = np.any(flags, axis=0) if flags else np.zeros(rows, bool)
    if "episode" in columns:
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
