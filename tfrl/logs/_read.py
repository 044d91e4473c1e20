"""A log from files or a DataFrame."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import tensorflow as tf

from tfrl import _arguments
from tfrl.logs import _roles
from tfrl.logs._build import Known, as_column, build, side_by_side, stacked
from tfrl.logs._cells import Column
from tfrl.logs._delimited import Dialect, Hints, read_delimited
from tfrl.logs._format import HEADER, parse_header, restored
from tfrl.logs._json_lines import read_json
from tfrl.logs._log import Log
from tfrl.logs._parquet import read_parquet
from tfrl.logs._sources import Budget, File, find_paths, unpacked
from tfrl.logs._specs import merged
from tfrl.logs._table import Part, Table, listed
from tfrl.specs import CategoricalSpec
from tfrl.specs._json import from_plain
from tfrl.specs._nests import leaves_by_path, pack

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
        separator: What is between cells. By default, whichever of , ; tab and | the header has most of.
        decimal: "." or ",".
        encoding: That of text files. The default is UTF-8, with or without a byte-order mark.
        max_bytes: The most that archives and packed columns may unpack to. By default, 256 MiB plus
            100 times the size on disk.
    """
    given = {"observation": observation, "action": action, "reward": reward, "probability": probability}
    given |= {"episode": episode, "step": step, "next_observation": next_observation}
    given |= {"terminated": terminated, "truncated": truncated, "done": None if terminated is None else False}
    told = Known().told(like, action_spec, scaled_actions, time_limit)
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
    earlier = dict(getattr(like, "_names", {}))

    headers: list[_Header] = []
    if isinstance(source, pd.DataFrame):
        parts = [_from_frame(source)]
    else:
        hints = _hints(given, earlier, categorical, told)
        budget_limit = _arguments.optional(_arguments.count)("max_bytes", max_bytes)
        parts, headers = _from_files(source, Dialect(separator, decimal, encoding), hints, budget_limit)
    table, extra_names = Table(parts), {}
    if headers:
        earlier = headers[0].roles
        extra_names = {column: name for header in headers for name, column in header.extras.items()}
        told = _stored(headers, observation is None, action is None).told(like, action_spec, scaled_actions, time_limit)
    if observation is None and isinstance(told.observation_spec, Mapping):
        earlier.setdefault("observation", {str(key): str(key) for key in told.observation_spec})

    roles = _roles.assign(table, given, earlier, guess=not headers)
    marked = _roles.columns_of({0: _roles.find(table, "categorical", list(_roles.as_list(categorical)))})
    columns = {
        role: _arranged(table, role, found, roles, marked, told.observation_spec) for role, found in roles.items()
    }
    used = _roles.columns_of({role: found for role, found in roles.items() if headers or role != "step"})
    extras = {
        extra_names.get(name, name): table.column(name, everywhere=False) for name in table.names if name not in used
    }
    return build(columns, told, extras, roles)


@dataclasses.dataclass(frozen=True)
class _Header:
    observation_spec: Any
    action_spec: Any
    guessed: bool
    roles: dict[str, str]
    extras: dict[str, str]


def _from_frame(frame: pd.DataFrame) -> Part:
    names = pd.Index(map(str, frame.columns))
    if names.has_duplicates:
        raise ValueError(f"The DataFrame has two columns named {names[names.duplicated()][0]!r}.")
    columns = {name: as_column(frame.iloc[:, i], name) for i, name in enumerate(names)}
    categorical = frozenset(name for name, column in columns.items() if column.categorical)
    cells = {name: column.cells for name, column in columns.items()}
    return Part("the DataFrame", cells, frame.index, categorical=categorical)


def _from_files(source: Any, dialect: Dialect, hints: Hints, limit: int | None) -> tuple[list[Part], list[_Header]]:
    paths = find_paths(source)
    budget, parts, headers = Budget(paths, limit), [], []
    for file in (file for path in paths for file in unpacked(path, budget)):
        if file.format == "text":
            part = read_delimited(file, dialect, hints)
        else:
            part = read_json(file, dialect.encoding, budget) if file.format == "json" else read_parquet(file, budget)
        if plain := parse_header(part.columns.get(HEADER, []), file.name):
            part, header = _restored(part, plain, file)
            headers.append(header)
        parts.append(part)
    if headers and len(headers) < sum(len(part.numbers) > 0 for part in parts):
        raise ValueError("Only some of these files were written by tfrl. Read the others apart, and write them too.")
    return parts, headers


def _restored(part: Part, plain: dict[str, Any], file: File) -> tuple[Part, _Header]:
    try:
        specs = [plain[name] and from_plain(plain[name]) for name in ("observation_spec", "action_spec")]
        header = _Header(specs[0], specs[1], bool(plain["guessed"]), dict(plain["roles"]), dict(plain["extras"]))
        return restored(part, plain, delimited=file.format == "text"), header
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The column {HEADER!r} of {file.name} is damaged ({error!r}).") from None


def _stored(headers: Sequence[_Header], observations: bool, actions: bool) -> Known:
    """The specs of files that tfrl wrote, for the roles whose columns the caller left alone."""
    known = Known(grows=True, guessed=actions and any(header.guessed for header in headers))
    if observations:
        known = dataclasses.replace(known, observation_spec=merged([header.observation_spec for header in headers]))
    if actions:
        known = dataclasses.replace(known, action_spec=merged([header.action_spec for header in headers]))
    return known


def _hints(given: Mapping[str, Any], earlier: Mapping[str, Any], categorical: Any, told: Known) -> Hints:
    def candidates(role: str) -> list[str]:
        usual = [*" ".join(_roles.USUAL[role]).split(), *_roles.columns_of({role: earlier.get(role, {})})]
        return _roles.as_list(given[role]) or usual

    text = _roles.as_list(categorical) + candidates("action") * isinstance(told.action_spec, CategoricalSpec)
    for path, spec in leaves_by_path(told.observation_spec):
        if isinstance(spec, CategoricalSpec):
            text += [f"*{path[-1]}"] if path else candidates("observation") + candidates("next_observation")
    ids = candidates("action") + candidates("episode")
    return Hints(lambda name: _roles.matches(name, text), lambda name: _roles.matches(name, ids))


def _arranged(table: Table, role: str, found: Any, roles: Mapping[str, Any], marked: list[str], spec: Any) -> Any:
    """A role's `Column`, or for observations a nest of them."""

    def column(name: str, twin: str) -> Column:
        return table.column(name, categorical=name in marked or twin in marked)

    current = roles["observation"] if role == "next_observation" and "observation" in roles else found
    if isinstance(found, str):
        if role.endswith("observation") and isinstance(spec, Mapping) and len(spec) == 1:
            return {next(iter(spec)): column(found, found)}
        return column(found, current if isinstance(current, str) else found)
    if isinstance(current, str) or len(current) != len(found):
        current = found
    elif current.keys() == found.keys():
        found = {key: found[key] for key in current}
    # The next observation's columns take the keys, and the kinds, of the observation's.
    columns = {key: column(name, twin) for (key, twin), name in zip(current.items(), found.values(), strict=True)}
    if role == "action":
        return stacked(list(columns.values())) if len(columns) > 1 else columns.popitem()[1]
    if spec is None:
        dotted = any(key != name and not key.isdecimal() for key, name in current.items())
        return columns if dotted else side_by_side(columns)
    if isinstance(spec, tf.TensorSpec):
        return stacked(list(columns.values())) if len(columns) > 1 else columns.popitem()[1]
    keys = [".".join(map(str, path)) for path, _ in leaves_by_path(spec)]
    if set(keys) != set(columns):
        raise ValueError(
            f"The {role} must have the columns {listed(keys)}, as in its spec, but has {listed(list(columns))}."
        )
    return pack(spec, (columns[key] for key in keys))
