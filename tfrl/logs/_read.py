"""Reading a log from files or a DataFrame. `_read_tables` calls the reader of each file's format."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Json, Nest, Spec
from tfrl.logs._format import AS_PLAIN_TABLE, HEADER, parse_header, restored
from tfrl.logs._json_lines import read_json
from tfrl.logs._parquet import read_parquet
from tfrl.logs._sources import Budget, LogFile, find_paths, unpacked
from tfrl.logs._table import JoinedTable, RawTable, untyped
from tfrl.logs.build import LogFacts, build
from tfrl.logs.column_specs import merged
from tfrl.logs.columns import ColumnNames, arranged, frame_columns, in_order_of, leaf_keys, stacked
from tfrl.logs.delimited import Dialect, read_delimited
from tfrl.logs.log import Log, columns_like
from tfrl.logs.roles import (
    USUAL,
    as_list,
    assign_roles,
    columns_of,
    find_columns,
    matches_any,
    pair_columns,
    plain_name,
)
from tfrl.specs import CategoricalSpec
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.serialization import from_plain

Names = str | Sequence[str] | bool | None
Source: TypeAlias = pd.DataFrame | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read(
    source: Source,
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
    like: object = None,
    action_spec: Spec = None,
    scaled_actions: bool = False,
    time_limit: int | None = None,
    min_probability: float | None = None,
    separator: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8-sig",
    max_bytes: int | None = None,
) -> Log:
    """Reads a log from files or a DataFrame. Every row is kept, or there is an error that names it.

    The first nine options name columns. One that is left out is looked for under its usual names, and
    `False` says that there is none.

    Args:
        source: A DataFrame, or a path or a list of paths: CSV, TSV, JSON Lines, RLlib's JSON batches,
            Parquet, gzip or zip of these, or a folder of them.
        observation, action, next_observation: A column, a list of columns, or a pattern with `*`.
        reward: The column of rewards.
        probability: The column of the probabilities with which the actions were drawn.
        episode: The column of episode ids.
        step: The column that orders an episode's rows: numbers, or ISO 8601 times.
        terminated, truncated: The columns of end flags.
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

    Returns:
        The log, with the columns that have no role as its `extras`.

    Example:
        >>> log = tfrl.logs.read("clicks.csv", observation=["age", "country"], action="item", reward="click")
    """
    given = {"observation": observation, "action": action, "reward": reward, "probability": probability}
    given |= {"episode": episode, "step": step, "next_observation": next_observation}
    given |= {"terminated": terminated, "truncated": truncated, "done": False if terminated is False else None}
    facts = like, action_spec, scaled_actions, time_limit, min_probability
    known = LogFacts().overridden_by(*facts)
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
    dialect = Dialect("\t" if separator in (r"\t", "tab") else separator, decimal, encoding)
    earlier = _names_like(like, known.observation_spec)
    is_text = functools.partial(matches_any, wanted=_text_names(given, earlier, categorical, known))
    parts, header = _read_tables(source, dialect, is_text, checks.optional(checks.count)("max_bytes", max_bytes))

    table = JoinedTable(parts, decimal)
    if header is not None:
        if as_list(categorical) and observation is None:
            raise ValueError(
                f"tfrl wrote {table.name} with its specs. To change one by categorical, name the observation."
            )
        renamed: dict[str, Spec] = {
            f"{role}_spec": None for role in ("observation", "action") if given[role] is not None
        }
        known = dataclasses.replace(header.known, **renamed).overridden_by(*facts)
        roles = assign_roles(table, given, header.roles, guess=False)
    else:
        roles = assign_roles(table, given, earlier, guess=True)
    for role in roles.keys() & {"observation", "action"}:
        if isinstance(found := roles[role], dict):
            roles[role] = in_order_of(earlier.get(role), found)

    marked = columns_of(find_columns(table, "categorical", as_list(categorical)))
    columns = {role: _columns(table, role, roles, marked, known.observation_spec) for role in roles}
    used = columns_of(*(found for role, found in roles.items() if header or role != "step"))
    keys = {} if header is None else header.extras
    extras = {keys.get(name, name): table.column(name, everywhere=False) for name in table.names if name not in used}
    log = build(columns, known, extras, roles if header is None else {})
    if isinstance(source, pd.DataFrame):
        return log
    files = [(os.path.abspath(part.name), len(part.numbers)) for part in parts if len(part.numbers)]
    return dataclasses.replace(log, meta=dataclasses.replace(log.meta, sources=files))


def _names_like(like: object, spec: Spec) -> dict[str, ColumnNames]:
    """The column names to expect: those of an earlier log or, for the observation, its spec's keys."""
    names = dict(columns_like(like))
    if spec is not None:
        keys = "observation" if isinstance(spec, tf.TensorSpec) else {key: key for key in leaf_keys(spec)}
        names.setdefault("observation", keys)
    return names


def _text_names(
    given: Mapping[str, Names], earlier: Mapping[str, ColumnNames], categorical: object, known: LogFacts
) -> list[str]:
    """Patterns for the columns that are categories, whatever they look like."""

    def candidates(role: str) -> list[str]:
        usual = [*" ".join(USUAL[role]).split(), *columns_of(earlier.get(role, {}))]
        return as_list(given[role]) or usual

    names = as_list(categorical) + candidates("action") * isinstance(known.action_spec, CategoricalSpec)
    for path, spec in leaves_by_path(known.observation_spec):
        if isinstance(spec, CategoricalSpec):
            names += [f"*{path[-1]}"] if path else candidates("observation") + candidates("next_observation")
    return names


def _columns(table: JoinedTable, role: str, roles: Mapping[str, ColumnNames], marked: list[str], spec: Spec) -> Nest:
    """A role's `Column`, or for observations a nest of them."""
    found = roles[role]
    current = roles.get("observation", found) if role == "next_observation" else found  # Its kinds hold for both.
    if isinstance(found, str):
        column = table.column(found, categorical=found in marked or current in marked)
        keyed = role.endswith("observation") and isinstance(spec, Mapping) and len(spec) == 1
        return {next(iter(spec)): column} if keyed else column
    current = found if isinstance(current, str) else current
    found = pair_columns(current, found)
    columns = {
        key: table.column(name, categorical=name in marked or current[key] in marked) for key, name in found.items()
    }
    if role == "action":
        return stacked(list(columns.values()), keep_one=True)
    dotted = any(plain_name(key) != plain_name(name) and not key.isdecimal() for key, name in current.items())
    return columns if dotted and spec is None else arranged(columns, spec, role)


class _Header(NamedTuple):
    """What the header of a file that tfrl wrote says. `extras` maps a column's name to its key in `Log.extras`."""

    known: LogFacts
    roles: dict[str, str]
    extras: dict[str, str]


def _read_tables(
    source: Source, dialect: Dialect, is_text: Callable[[str], bool], max_bytes: int | None
) -> tuple[list[RawTable], _Header | None]:
    if isinstance(source, pd.DataFrame):
        return [_from_frame(source)], None
    paths = find_paths(source)
    budget, parts, headers = Budget(paths, max_bytes), [], []
    for file in (file for path, name in paths.items() for file in unpacked(path, name, budget)):
        if file.format == "text":
            part = read_delimited(file, dialect, is_text)
        else:
            part = read_json(file, dialect.encoding, budget) if file.format == "json" else read_parquet(file, budget)
        if plain := parse_header(part.columns.get(HEADER, []), file.name):
            part, header = _restored(part, plain, file)
            headers.append(header)
        for name, value in file.partitions.items():
            part.columns.setdefault(name, untyped(np.array([value], object)).repeat(len(part.numbers)))
        parts.append(part)
    if headers and len(headers) < sum(len(part.numbers) > 0 for part in parts):
        raise ValueError("Only some of these files were written by tfrl. Read the others apart, and write them too.")
    return parts, _joint(headers) if headers else None


def _from_frame(frame: pd.DataFrame) -> RawTable:
    if parse_header(frame.get(HEADER, []), "The DataFrame"):
        raise ValueError(f"The DataFrame has a log's column {HEADER!r}, so give the path instead. {AS_PLAIN_TABLE}")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = frame_columns(frame.reset_index(levels) if levels else frame)
    categorical = frozenset(name for name, column in columns.items() if column.categorical)
    cells = {name: column.cells for name, column in columns.items()}
    return RawTable("the DataFrame", cells, frame.index, categorical=categorical)


def _restored(part: RawTable, plain: dict[str, Json], file: LogFile) -> tuple[RawTable, _Header]:
    try:
        specs = [plain[name] and from_plain(plain[name]) for name in ("observation_spec", "action_spec")]
        extras = {column: name for name, column in plain["extras"].items()}
        facts = {name: plain[name] for name in ("guessed", "time_limit", "masses")}
        facts["min_probability"] = checks.optional(checks.fraction)("min_probability", plain.get("min_probability"))
        header = _Header(LogFacts(*specs, **facts), dict(plain["roles"]), extras)
        return restored(part, plain, delimited=file.format == "text"), header
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The column {HEADER!r} of {file.name} is damaged ({error!r}).") from None


def _joint(headers: Sequence[_Header]) -> _Header:
    """Merges the headers of several files. If one lacks another's column, `JoinedTable.column` names it later."""
    facts, *names = zip(*headers, strict=True)
    roles, extras = ({key: value for one in dicts for key, value in one.items()} for dicts in names)

    def agreed(name: str) -> Any:
        values = {getattr(one, name) for one in facts}
        return values.pop() if len(values) == 1 else None

    known = LogFacts(
        merged([one.observation_spec for one in facts]),
        merged([one.action_spec for one in facts]),
        grows=True,
        guessed=any(one.guessed for one in facts),
        time_limit=agreed("time_limit"),
        masses=agreed("masses"),
        min_probability=min(one.min_probability or 0 for one in facts) or None,
    )
    return _Header(known, roles, extras)
