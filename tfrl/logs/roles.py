"""Finding the columns that hold each role: the action, the reward, the observation and so on."""

import difflib
import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfrl.logs._table import JoinedTable
from tfrl.logs.columns import ColumnNames, listed
from tfrl.logs.delimited import SHAPE_HELP

# For each role, groups of usual names. An earlier group wins, and two columns in one group are an error.
USUAL = {
    "action": ["action actions", "arm action_id chosen_action", "item item_id"],
    "reward": ["reward rewards", "click clicks clicked"],
    "probability": [
        "action_prob action_probability propensity propensities propensity_score pscore",
        "probability probabilities prob",
    ],
    "episode": ["episode episodes episode_id episode_ids eps_id", "trajectory trajectory_id"],
    "terminated": ["terminated terminateds terminal terminals is_terminal"],
    "truncated": ["truncated truncateds timeout timeouts"],
    "done": ["done dones"],
    "step": ["step timestep time_step", "t"],
    "observation": ["observation observations obs", "context contexts state states features"],
    "next_observation": ["next_observation next_observations next_obs new_obs", "next_state next_states next_context"],
}


_OBSERVED = ("observation", "next_observation")
_SEVERAL = (*_OBSERVED, "action")
_NEEDS = {"step": {"episode", "terminated", "truncated", "done"}, "next_observation": {"observation"}}  # One of these.


def plain_name(name: str) -> str:
    """Normalises a name, so that "Propensity Score" and "propensity-score" are both "propensity_score"."""
    return re.sub(r"[\s\-]+", "_", name.strip().casefold())


def matches_any(name: str, wanted: Sequence[str]) -> bool:
    return any(name == one or fnmatch.fnmatchcase(plain_name(name), plain_name(one)) for one in wanted)


def as_list(given: object) -> list[str]:
    if given is None or given is False:
        return []
    return [str(name) for name in given] if hasattr(given, "__iter__") and not isinstance(given, str) else [str(given)]


def assign_roles(
    table: JoinedTable, given: Mapping[str, object], earlier: Mapping[str, ColumnNames], *, guess: bool
) -> dict[str, ColumnNames]:
    """The columns of each role: those `given`, or those of an `earlier` log, or with `guess` the usual ones."""
    if any(isinstance(given[role], Mapping) for role in _OBSERVED):
        raise TypeError(
            "An observation's columns are a name, a list or a pattern, not a dict. To group them under keys, give "
            "tfrl.logs.from_arrays a dict of DataFrames."
        )
    # A pattern takes what is left, or the reward would be among the features that "*" stands for.
    patterns = [role for role in _OBSERVED if any("*" in name for name in as_list(given[role]))]
    roles = {
        role: find_columns(table, role, names)
        for role, names in given.items()
        if as_list(names) and role not in patterns
    }
    for role in USUAL:
        if role in patterns:
            of_next = as_list(given["next_observation"]) if role == "observation" else []
            later = [name for name in table.names if matches_any(name, of_next)]
            roles[role] = find_columns(table, role, given[role], [*columns_of(*roles.values()), *later])
        elif given[role] is None and (role not in _NEEDS or roles.keys() & _NEEDS[role]):
            free = [name for name in table.names if name not in columns_of(*roles.values())]
            found = _again(free, role, earlier.get(role)) or (_usual(free, role, roles) if guess else None)
            if found:
                roles[role] = found
            elif role in earlier and role in ("observation", "episode"):
                raise ValueError(
                    f"Expected the {role} in {listed(columns_of(earlier[role]))}, but {table.name} lacks "
                    f"some of that. Name its columns, or give {role} as False. {_choices(table)}"
                )
    if given["reward"] is False:
        raise ValueError("A log needs rewards. For demonstrations that have none, add a column of zeros.")
    for role in ("action", "reward"):
        if role not in roles:
            raise ValueError(
                f"No column of {table.name} has a usual name for the {role}, so name it. {_choices(table)}"
            )
    if "step" in roles and not roles.keys() & _NEEDS["step"]:
        raise ValueError("step orders the rows of an episode, so name the episode column too.")
    return roles


def find_columns(table: JoinedTable, role: str, names: object, taken: Sequence[str] = ()) -> ColumnNames:
    """The columns that a caller named. A name may be a pattern with *, or the stem of numbered or dotted columns."""
    several = role in (*_SEVERAL, "categorical")
    if not several and len(as_list(names)) != 1:
        raise ValueError(f"{role} must name one column, but is {names!r}.")
    parts = []
    for name in as_list(names):
        part = column_named(table.names, name, several=several)
        if not part and several and "*" in name:
            part = {column: column for column in table.names if matches_any(column, [name]) and column not in taken}
        if not part:
            close = "".join(f" Did you mean {one!r}?" for one in difflib.get_close_matches(name, table.names, 1))
            raise ValueError(f"{role} names {name!r}, but {table.name} has no such column.{close} {_choices(table)}")
        parts.append(part)
    if not several or isinstance(names, str | int):
        return parts[0]
    typed = {part: name for name, part in zip(as_list(names), parts, strict=True) if isinstance(part, str)}
    return {typed.get(column, column): column for column in columns_of(*parts)}


def pair_columns(current: Mapping[str, str], following: Mapping[str, str]) -> dict[str, str]:
    """The next observation's columns under the observation's keys: by key, by a name such as next_age, or in order."""
    if current.keys() == following.keys():
        return {key: following[key] for key in current}
    affix = re.compile(r"^(next|new)[_.]|[_.](next|new)$")
    bare = {affix.sub("", plain_name(name)): name for name in following.values()}
    if len(current) == len(following) and bare.keys() == set(map(plain_name, current.values())):
        return {key: bare[plain_name(name)] for key, name in current.items()}
    if len(current) != len(following) or any(plain_name(key) != plain_name(name) for key, name in following.items()):
        raise ValueError(
            f"The observation has {listed(list(current))}, but the next one has {listed(list(following))}."
        )
    return dict(zip(current, following.values(), strict=True))


def columns_of(*roles: ColumnNames) -> list[str]:
    """All the names, in order."""
    return [name for found in roles for name in ([found] if isinstance(found, str) else found.values())]


def column_named(names: Sequence[str], name: str, *, several: bool) -> ColumnNames | None:
    """The column with that name, in any spelling. With `several`, also those it is the stem of: obs_0, obs_1."""
    if name in names:
        return name
    if len(alike := [column for column in names if plain_name(column) == plain_name(name)]) == 1:
        return alike[0]
    if not several:
        return None
    stem = re.escape(plain_name(name))
    numbered = [
        (m[1], column) for column in names if (m := re.fullmatch(rf"{stem}[_.\[]?(\d+)\]?", plain_name(column)))
    ]
    dotted = {
        column[len(name) + 1 :]: column for column in names if column.casefold().startswith(f"{name.casefold()}.")
    }
    return dotted if len(dotted) > len(numbered) else dict(sorted(numbered, key=lambda pair: int(pair[0]))) or None


def _again(names: Sequence[str], role: str, earlier: ColumnNames | None) -> ColumnNames | None:
    """The columns that had this role in an earlier log, if all of them are here."""
    if isinstance(earlier, str):
        return column_named(names, earlier, several=role in _SEVERAL)
    found: Any = {key: column_named(names, name, several=False) for key, name in (earlier or {}).items()}
    return found if all(found.values()) else None


def _usual(names: Sequence[str], role: str, roles: Mapping[str, ColumnNames]) -> ColumnNames | None:
    if role == "next_observation":  # age and country have next_age and next_country.
        current = roles["observation"]
        pairs = {"": current} if isinstance(current, str) else current
        following: Any = {key: column_named(names, f"next_{name}", several=False) for key, name in pairs.items()}
        if all(following.values()):
            return following[""] if isinstance(current, str) else following
    for group in USUAL[role]:
        found = [one for name in group.split() if (one := column_named(names, name, several=role in _SEVERAL))]
        if len(found) > 1:
            rivals = listed([one if isinstance(one, str) else next(iter(one.values())) for one in found])
            raise ValueError(f"Each of the columns {rivals} could be the {role}, so name it.")
        if found:
            return found[0]
    return None


def _choices(table: JoinedTable) -> str:
    return f"The columns are {listed(table.names)}." + f" {SHAPE_HELP}" * table.name.lower().endswith((".csv", ".tsv"))
