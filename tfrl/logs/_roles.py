"""Finding the columns that hold each role: the action, the reward, the observation and so on."""

import difflib
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfrl.tables.column import listed
from tfrl.tables.names import ColumnNames, column_named, columns_named, columns_of, matches_any, plain_name
from tfrl.tables.table import Table

Roles: TypeAlias = dict[str, ColumnNames]

# For each role, groups of usual names. An earlier group wins, and two columns in one group are an error.
USUAL: dict[str, list[str]] = {
    "action": ["action actions arm action_id chosen_action item item_id"],
    "reward": ["reward rewards", "click clicks clicked"],
    "probability": [
        "action_prob action_probability propensity propensities propensity_score pscore",
        "logging_prob logging_probability logged_prob logged_probability behavior_prob behaviour_prob",
        "action_logp action_log_prob",
        "probability probabilities prob",
    ],
    "slate": [],
    "position": [],
    "episode": ["episode episodes episode_id episode_ids eps_id", "trajectory trajectory_id"],
    "terminated": ["terminated terminateds terminal terminals is_terminal"],
    "truncated": ["truncated truncateds timeout timeouts"],
    "done": ["done dones"],
    "step": ["step timestep time_step", "t"],
    "observation": ["observation observations obs", "context contexts state states features"],
    "next_observation": ["next_observation next_observations next_obs new_obs", "next_state next_states next_context"],
}
OBSERVED = ("observation", "next_observation")
OF_EPISODES = ("episode", "terminated", "truncated", "done")

_SEVERAL = (*OBSERVED, "action", "categorical", "numeric", "ids", "words")
_NEEDS = {"step": set(OF_EPISODES), "next_observation": {"observation"}}  # One of these.
_RLLIBS = ("eps_id", "dones", "terminateds", "truncateds")  # No other table has these.
_LIKE_A_PROBABILITY = re.compile(r"prob(?!lem|e|at)|propens|pscore|log_?p\b|likelihood")


def as_list(given: object) -> list[str]:
    if given is None or given is False:
        return []
    return [str(name) for name in given] if hasattr(given, "__iter__") and not isinstance(given, str) else [str(given)]


def assign_roles(table: Table, given: Mapping[str, object], earlier: Roles, *, guess: bool, sequential: bool) -> Roles:
    """The columns of each role: those `given`, or those of an `earlier` log, or with `guess` the usual ones.

    `sequential` says that the rows are known to be steps of episodes.
    """
    if any(isinstance(given[role], Mapping) for role in OBSERVED):
        raise TypeError(
            "An observation's columns are a name, a list or a pattern, not a dict. To group them under keys, give "
            "tfrl.logs.from_arrays a dict of DataFrames."
        )
    # A pattern takes what is left, or the reward would be among the features that "*" stands for.
    patterns = [role for role in OBSERVED if any("*" in name for name in as_list(given[role]))]
    roles = {
        role: find_columns(table, role, names)
        for role, names in given.items()
        if as_list(names) and role not in patterns
    }
    guessed: Roles = {}
    for role in USUAL:
        if role == "observation" and not sequential:
            for lone in _lone_column(table, roles, guessed, has_next=as_list(given["next_observation"])):
                if "reward" not in earlier:
                    raise _two_readings(table, lone, roles[lone])
                roles = {kept: found for kept, found in roles.items() if kept not in (lone, "step")}  # As before.
        if role in (*OF_EPISODES, "next_observation") and given[role] is None and roles.keys() & {"slate", "position"}:
            continue
        if role in patterns:
            of_next = as_list(given["next_observation"]) if role == "observation" else []
            later = [name for name in table.names if matches_any(name, of_next)]
            roles[role] = find_columns(table, role, given[role], [*columns_of(*roles.values()), *later])
        elif given[role] is None and (role not in _NEEDS or roles.keys() & _NEEDS[role]):
            free = [name for name in table.names if name not in columns_of(*roles.values())]
            if found := _again(free, role, earlier.get(role)):
                roles[role] = found
            elif (
                guess
                and not (role == "observation" and isinstance(earlier.get(role), dict))
                and (found := _usual(free, role, roles))
            ):
                roles[role] = guessed[role] = found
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
    if isinstance(action := guessed.get("action"), str) and _is_one_of(roles["reward"], "click", "clicks", "clicked"):
        column = table.column(action)
        if not column.numeric and not column.holds_lists() and "click" in column.distinct[1].tolist():
            raise ValueError(
                f"The column {action!r} has events such as 'click', so name the action, as the option action."
            )
    if "step" in roles and not roles.keys() & _NEEDS["step"]:
        raise ValueError("step orders the rows of an episode, so name the episode column too.")
    sequential = sequential or bool(roles.keys() & {*OF_EPISODES, "next_observation"})
    if _is_one_of(state := guessed.get("observation"), "state", "states") and not sequential:  # noqa: SIM102
        if table.column(str(state)).holds_categories():
            raise _two_readings(table, "observation", str(state))
    if guess and given["probability"] is None and "probability" not in roles and "reward" not in earlier:
        _name_likely_probabilities(table, roles)
    return roles


def find_columns(table: Table, role: str, names: object, taken: Sequence[str] = ()) -> ColumnNames:
    """The columns that a caller named. A name may be a pattern with *, or the stem of numbered or dotted columns."""
    several = role in _SEVERAL
    if not several and len(as_list(names)) != 1:
        raise ValueError(f"{role} must name one column, but is {names!r}.")
    parts = []
    for name in as_list(names):
        part = _named(table.names, name, role)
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


def _named(names: Sequence[str], name: str, role: str) -> ColumnNames | None:
    return (columns_named if role in _SEVERAL else column_named)(names, name)


def _again(names: Sequence[str], role: str, earlier: ColumnNames | None) -> ColumnNames | None:
    """The columns that had this role in an earlier log, if all of them are here."""
    if isinstance(earlier, str):
        return _named(names, earlier, role)
    found: Any = {key: column_named(names, name) for key, name in (earlier or {}).items()}
    if found and role == "observation" and not all(found.values()):  # They may be grouped, as in obs.age.
        grouped = _usual(names, role, {})
        return grouped if isinstance(grouped, str) or (grouped and grouped.keys() == found.keys()) else None
    return found if all(found.values()) else None


def _usual(names: Sequence[str], role: str, roles: Roles) -> ColumnNames | None:
    if role == "next_observation":  # age and country have next_age and next_country.
        current = roles["observation"]
        pairs = {"": current} if isinstance(current, str) else current
        following: Any = {key: column_named(names, f"next_{name}") for key, name in pairs.items()}
        if all(following.values()):
            return following[""] if isinstance(current, str) else following
    for group in USUAL[role]:
        found = [one for name in group.split() if (one := _named(names, name, role))]
        if role == "action":  # item.price and item_1 describe items, and don't say which was chosen.
            found = [one for one in found if isinstance(one, str) or "item" not in columns_of(one)[0].lower()] or found
        if len(found) > 1:
            rivals = listed([columns_of(one)[0] for one in found])
            raise ValueError(f"Each of the columns {rivals} could be the {role}, so name it, as the option {role}.")
        if found:
            return found[0]
    return None


def _lone_column(table: Table, roles: Roles, guessed: Roles, has_next: object) -> list[str]:
    """The role, if any, of a column that would join rows into episodes with nothing but its name to vouch for it."""
    found = [role for role in OF_EPISODES if role in roles]
    if len(found) != 1 or found[0] not in guessed or _is_one_of(name := str(roles[found[0]]), *_RLLIBS):
        return []
    steps = "step" in roles and not _is_one_of(guessed.get("step"), "t")
    if (
        steps
        or has_next
        or any(plain_name(one).startswith(("next_obs", "next_state", "new_obs")) for one in table.names)
    ):
        return []
    codes, distinct = (column := table.column(name)).distinct
    if found == ["episode"]:
        reshapes, whole = len(distinct) < len(codes), np.count_nonzero(np.diff(codes)) == len(distinct) - 1
    else:
        try:
            ended = column.flags()
        except ValueError:
            return found
        reshapes, whole = not ended.all(), bool(ended[-1])
    stems = {
        role: re.sub(r"s?[\W_\d]*$", "", plain_name(columns_of(roles[role])[0]))
        for role in ("action", "reward")
        if role in roles
    }
    observed = any(columns_named(table.names, stem) for stem in ("obs", "observation", "observations"))
    in_rl_terms = all(stem == role for role, stem in stems.items())
    return found * (reshapes and len(stems) == 2 and not (in_rl_terms and (whole or observed or "step" in roles)))


def _two_readings(table: Table, role: str, name: ColumnNames) -> ValueError:
    meanings = {"episode": "say which rows form an episode", "observation": "be the whole observation"}
    option = "terminated" if role == "done" else role
    return ValueError(
        f"The column {name!r} of {table.name} could {meanings.get(role, 'mark where episodes end')}, or be a column "
        f"like any other. Say which: {option}={name!r} or {option}=False (on the command line, --{option} {name} or "
        f"--without {option})."
    )


def _name_likely_probabilities(table: Table, roles: Roles) -> None:
    used = columns_of(*roles.values())
    if likely := [name for name in table.names if name not in used and _LIKE_A_PROBABILITY.search(plain_name(name))]:
        warnings.warn(
            f"{table.name} was read without probabilities, but has {listed(likely)}. If one is the probability of the "
            "logged action, name it as the option probability. If not, give that as False.",
            stacklevel=4,
        )


def _is_one_of(found: ColumnNames | None, *names: str) -> bool:
    return isinstance(found, str) and plain_name(found) in names


def _choices(table: Table) -> str:
    return f"The columns are {listed(table.names)}."
