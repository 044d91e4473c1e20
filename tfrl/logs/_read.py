"""A log from files or a DataFrame."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import tensorflow as tf

from tfrl.internal import checks
from tfrl.logs import _roles
from tfrl.logs._arrays import arranged, in_order_of, leaf_keys, stacked
from tfrl.logs._build import Known, build
from tfrl.logs._delimited import Dialect
from tfrl.logs._log import Log
from tfrl.logs._parts import read_parts
from tfrl.logs._table import Table
from tfrl.specs import CategoricalSpec
from tfrl.specs.nests import leaves_by_path

Names = str | Sequence[str] | bool | None


def read(
    source: Any,
    *,
    observation: Names = None,
    action: Names = None,
    reward: Names = None,
    probability: Names = None,
    episode: Names = None,
    step: Names = None,
    next_observation: Names = None,
    terminated: Names = None,
    truncated: Names = None,
    categorical: str | Sequence[str] = (),
    like: Any = None,
    action_spec: Any = None,
    scaled_actions: bool = False,
    time_limit: int | None = None,
    min_probability: float | None = None,
    separator: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8-sig",
    max_bytes: int | None = None,
) -> Log:
    """Reads a log. Every row is kept, or there is an error that names it.

    The first nine options name columns. One that is left out is looked for under its usual names, and
    `False` says that there is none. Observations and actions may be a list of columns, or a pattern with `*`.

    Args:
        source: A DataFrame, or a path or a list of paths: CSV, TSV, JSON Lines, RLlib's JSON batches,
            Parquet, gzip or zip of these, or a folder of them.
        categorical: Columns of numbers that are ids.
        like: A log, an agent or an environment, whose specs decide the columns' types. New categories and
            actions are appended to them. A log also lends the names of its columns.
        action_spec: A spec, a space or a number of arms. Without it or `like`, it is guessed from the actions.
        scaled_actions: Whether actions are stored from -1 to 1. They and their densities are then
            converted to the range of `action_spec`.
        time_limit: An episode of this many steps was truncated, whatever a single `done` flag says.
        min_probability: The least probability that the logging policy gives any legal action. It bounds the importance
            weights, which narrows the estimators' intervals.
        separator: What is between cells. By default, whichever of , ; tab and | the header has most of.
        decimal: "." or ",".
        encoding: That of text files. The default is UTF-8, with or without a byte-order mark.
        max_bytes: The most that archives and packed columns may unpack to. By default, 256 MiB plus
            100 times the size on disk.
    """
    given = {"observation": observation, "action": action, "reward": reward, "probability": probability}
    given |= {"episode": episode, "step": step, "next_observation": next_observation}
    given |= {"terminated": terminated, "truncated": truncated, "done": False if terminated is False else None}
    facts = like, action_spec, scaled_actions, time_limit, min_probability
    known = Known().told(*facts)
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
    dialect = Dialect("\t" if separator in (r"\t", "tab") else separator, decimal, encoding)
    earlier = _names_like(like, known.observation_spec)
    is_text = functools.partial(_roles.matches, wanted=_text_names(given, earlier, categorical, known))
    parts, header = read_parts(source, dialect, is_text, checks.optional(checks.count)("max_bytes", max_bytes))

    table = Table(parts, decimal)
    if header is not None:
        if _roles.as_list(categorical) and observation is None:
            raise ValueError(
                f"tfrl wrote {table.name} with its specs. To change one by categorical, name the observation."
            )
        renamed: Any = {f"{role}_spec": None for role in ("observation", "action") if given[role] is not None}
        known = dataclasses.replace(header.known, **renamed).told(*facts)
        roles = _roles.assign(table, given, header.roles, guess=False)
    else:
        roles = _roles.assign(table, given, earlier, guess=True)
    for role in roles.keys() & {"observation", "action"}:
        if isinstance(found := roles[role], dict):
            roles[role] = in_order_of(earlier.get(role), found)

    marked = _roles.columns_of({0: _roles.find(table, "categorical", _roles.as_list(categorical))})
    columns = {role: _columns(table, role, roles, marked, known.observation_spec) for role in roles}
    used = _roles.columns_of({role: found for role, found in roles.items() if header or role != "step"})
    keys = {} if header is None else header.extras
    extras = {keys.get(name, name): table.column(name, everywhere=False) for name in table.names if name not in used}
    log = build(columns, known, extras, roles if header is None else {})
    files = [(os.path.abspath(part.name), len(part.numbers)) for part in parts if len(part.numbers)]
    return log if isinstance(source, pd.DataFrame) else dataclasses.replace(log, _sources=files)


def _names_like(like: Any, spec: Any) -> dict[str, Any]:
    """The columns of an earlier log. Failing those, an observation's are named as its spec's leaves are."""
    names = dict(getattr(like, "_names", {}))
    if spec is not None:
        names.setdefault(
            "observation", "observation" if isinstance(spec, tf.TensorSpec) else {key: key for key in leaf_keys(spec)}
        )
    return names


def _text_names(given: Mapping[str, Any], earlier: Mapping[str, Any], categorical: Any, known: Known) -> list[str]:
    """Patterns for the columns that are categories, whatever they look like."""

    def candidates(role: str) -> list[str]:
        usual = [*" ".join(_roles.USUAL[role]).split(), *_roles.columns_of({role: earlier.get(role, {})})]
        return _roles.as_list(given[role]) or usual

    names = _roles.as_list(categorical) + candidates("action") * isinstance(known.action_spec, CategoricalSpec)
    for path, spec in leaves_by_path(known.observation_spec):
        if isinstance(spec, CategoricalSpec):
            names += [f"*{path[-1]}"] if path else candidates("observation") + candidates("next_observation")
    return names


def _columns(table: Table, role: str, roles: Mapping[str, Any], marked: list[str], spec: Any) -> Any:
    """A role's `Column`, or for observations a nest of them."""
    found = roles[role]
    current = roles.get("observation", found) if role == "next_observation" else found  # Its kinds hold for both.
    if isinstance(found, str):
        column = table.column(found, categorical=found in marked or current in marked)
        keyed = role.endswith("observation") and isinstance(spec, Mapping) and len(spec) == 1
        return {next(iter(spec)): column} if keyed else column
    current = found if isinstance(current, str) else current
    found = _roles.paired(current, found)
    columns = {
        key: table.column(name, categorical=name in marked or current[key] in marked) for key, name in found.items()
    }
    if role == "action":
        return stacked(list(columns.values()), keep_one=True)
    dotted = any(_roles.plain(key) != _roles.plain(name) and not key.isdecimal() for key, name in current.items())
    return columns if dotted and spec is None else arranged(columns, spec, role)
