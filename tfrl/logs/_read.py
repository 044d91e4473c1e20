"""Reading a log from files or a DataFrame: the options, and the columns of each role."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import pandas as pd
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.logs._dsjson import items_of, open_contexts
from tfrl.logs._format import AS_PLAIN_TABLE, HEADER, parse_header
from tfrl.logs._minari import minari_dataset, read_minari
from tfrl.logs._roles import OBSERVED, USUAL, Roles, as_list, assign_roles, find_columns, pair_columns
from tfrl.logs._sources import FileOptions, Piece
from tfrl.logs._written import Header, as_written, joint, with_header
from tfrl.logs.actions import action_columns
from tfrl.logs.build import EPISODE_ROLES, PAGE_ROLES, LogFacts, build
from tfrl.logs.files import read_tables
from tfrl.logs.items import Items, read_items
from tfrl.logs.log import Log, columns_like
from tfrl.specs.nests import leaves_by_path, pack
from tfrl.specs.types import CANDIDATES
from tfrl.tables.column import Column, listed
from tfrl.tables.features import arranged, stacked
from tfrl.tables.matching import columns_for
from tfrl.tables.names import ColumnNames, column_named, columns_named, columns_of
from tfrl.tables.spec_names import leaves_by_key, names_in
from tfrl.tables.table import RawTable, Table, from_frame

Names = str | Sequence[str] | bool | None
Source: TypeAlias = pd.DataFrame | Piece | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid)|^(user|customer|visitor))$|[a-z]I[dD]$")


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
    slate: Names = None,
    position: Names = None,
    candidates: Names = None,
    items: Items | None = None,
    item_features: str | Sequence[str] = (),
    ids: str | Sequence[str] = (),
    words: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    like: object = None,
    action_spec: Spec = None,
    scaled_actions: bool = False,
    time_limit: int | None = None,
    min_probability: float | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    max_bytes: int | None = None,
) -> Log:
    """Reads a log from files or a DataFrame. Every row is kept, or there is an error that names it.

    The first nine options name columns. One that is left out is looked for under its usual names, and
    `False` says that there is none. Where two readings fit a column, the error names the option that settles it.

    Args:
        source: A DataFrame, or a path or a list of paths: CSV, TSV, JSON Lines, RLlib's JSON batches,
            Vowpal Wabbit's DSJSON, Parquet, .xlsx, gzip or zip of these, or a folder of them. Or a Minari data set, or
            its folder, which has no columns to name.
        observation, action, next_observation: A column, a list of columns, or a pattern with `*`.
        reward: The column of rewards.
        probability: The column of the probabilities with which the actions were drawn.
        episode: The column of episode ids.
        step: The column that orders an episode's rows: numbers, or ISO 8601 times.
        terminated, truncated: The columns of end flags.
        slate: The column that says which rows form a page. A probability is then one given the slots above.
        position: The column of positions on the page, from 0 or 1. Without `slate`, a probability is that of the
            item in that position.
        candidates: The column that lists the items on offer, which becomes the observation's "candidates". A column
            of that name is found by itself if `items`, `ids`, `slate` or `position` is given.
        items: A file or a DataFrame with a row for each item: its name, and its features.
        item_features: The columns of `items` to keep, or a pattern. By default all.
        ids: Columns of ids with no fixed vocabulary, or of lists of them. Each gets an `IdSpec`.
        words: The same, for columns that are lists even where they don't look so, such as queries of two words.
        categorical: Columns of numbers that are categories.
        numeric: Columns of numbers that could be taken for ids, such as "41" stored as text, or the months 01 to 12.
        like: A log, an agent or an environment, whose specs decide the columns' types. New categories and
            actions are appended to them. A log or an agent also lends the names of its columns.
        action_spec: A spec, a space or a number of arms. Without it or `like`, it is guessed from the actions.
        scaled_actions: Whether actions are stored from -1 to 1. They and their densities are then
            converted to the range of `action_spec`.
        time_limit: An episode of this many steps was truncated, whatever a single `done` flag says.
        min_probability: The least probability that the logging policy gives any legal action. It bounds the importance
            weights, which narrows the estimators' intervals.
        separator: What is between cells. By default, one of , ; tab | and space is found.
        decimal: The decimal mark, for a table that doesn't show whether 1,234 is a fraction.
        encoding: That of text files. By default, UTF-8, UTF-16 with its mark, or Windows-1252.
        sheet: The name of the sheet to read, in a workbook with several tables.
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
    given |= {"slate": slate, "position": position}
    facts = like, action_spec, scaled_actions, time_limit, min_probability
    known = LogFacts().overridden_by(*facts)
    if (dataset := minari_dataset(source)) is not None:
        of_columns = given | {"candidates": candidates, "ids": ids, "words": words, "items": items is not None}
        for name, value in (of_columns | {"categorical": categorical, "numeric": numeric}).items():
            if value is True or as_list(value):
                raise ValueError(f"A Minari data set has its own roles and types, so leave out {name}.")
        return read_minari(dataset, facts)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
    options = FileOptions(separator, encoding, sheet)
    parts, header = _read_parts(source, options, checks.optional(checks.count)("max_bytes", max_bytes))
    if describes_actions := any(part.items is not None for part in parts):
        found_roles = open_contexts(parts, known.observation_spec)
        given |= {role: found_roles[role] for role in given.keys() & found_roles.keys() if given[role] is None}
    table, earlier = Table(parts, decimal), _names_like(like, known.observation_spec)
    names = columns_like(like).get("observation")

    if header is not None:
        if (as_list(categorical) or as_list(ids) or as_list(words)) and observation is None:
            raise ValueError(
                f"tfrl wrote {table.name} with its specs. To change a column's type, name the observation."
            )
        renamed: dict[str, Spec] = {
            f"{role}_spec": None for role in ("observation", "action") if given[role] is not None
        }
        known = dataclasses.replace(header.known, **renamed).overridden_by(*facts)
        roles = assign_roles(table, given, header.roles, guess=False, sequential=True)
    else:
        usual = " ".join(USUAL["observation"] + USUAL["next_observation"]).split()
        usual += USUAL["action"][0].split() if not isinstance(known.action_spec, tf.TensorSpec | None) else []
        table.open_objects(
            [*usual, *columns_of(*earlier.values()), *(x for one in given.values() for x in as_list(one))]
        )
        table.parse_all()
        roles = assign_roles(table, given, earlier, guess=True, sequential=bool(time_limit) or hasattr(like, "reset"))
    if isinstance(found := roles.get("action"), dict) and isinstance(before := earlier.get("action"), dict):
        roles["action"] = {key: found[key] for key in (before if before.keys() == found.keys() else found)}

    typed = {"numeric": numeric, "categorical": categorical, "ids": ids, "words": words}
    typed_names = {kind: as_list(names) for kind, names in typed.items()}
    if items is not None:
        of_items = typed_names | {"item_features": as_list(item_features)}
        catalog = read_items(items, known.action_spec, str(roles["action"]), of_items, decimal, encoding)
        known = known.with_items(catalog)
        for given_names in typed_names.values():  # A name that only the items have is no mistake.
            given_names[:] = [
                x for x in given_names if column_named(table.names, x) or not column_named(list(catalog.features), x)
            ]
    elif describes_actions:
        known = known.with_items(items_of(parts, known.action_spec))
    named = {kind: columns_of(find_columns(table, kind, names)) for kind, names in typed_names.items()}
    kinds = dict.fromkeys(named["numeric"], False) | dict.fromkeys(named["categorical"], True)
    table.lists.update(named["words"])
    table.ids.update(named["ids"], named["words"])
    if items is not None or describes_actions or as_list(candidates) or table.ids or roles.keys() & PAGE_ROLES:
        _find_ids(table, roles, False if header and candidates is None else candidates, known.observation_spec)
    table.used += columns_of(*roles.values())
    columns = {role: _column(table, found, kinds) for role, found in roles.items() if role not in (*OBSERVED, "action")}
    columns["action"] = _action_columns(table, roles["action"], kinds, known.action_spec)
    written = header.known.observation_spec if header is not None and observation is None else None
    for role in roles.keys() & OBSERVED:
        if written is None:
            quoted = header is None and quotes_numbers(columns["reward"])
            columns[role] = observation_columns(table, roles, role, kinds, known.observation_spec, names, quoted=quoted)
        else:
            columns[role] = as_written(
                observation_columns(table, roles, role, kinds, written),
                written,
                None if like is None else known.observation_spec,
                names,
            )
    used = columns_of(*(found for role, found in roles.items() if header or role != "step"))
    keys = {} if header is None else header.extras
    extras = {keys.get(name, name): table.column(name, everywhere=False) for name in table.names if name not in used}
    log = build(columns, known, extras, roles if header is None else {})
    if isinstance(source, pd.DataFrame):
        return log
    files = [(os.path.abspath(part.name), len(part.numbers)) for part in parts if len(part.numbers)]
    kept = {
        role: Column(x.cells, x.label, x.where, x.categorical)
        for role, x in columns.items()
        if role in (*EPISODE_ROLES, *PAGE_ROLES) and isinstance(source, Piece)
    }
    return dataclasses.replace(log, meta=dataclasses.replace(log.meta, sources=files, episode_columns=kept))


def _names_like(like: object, spec: Spec) -> Roles:
    """The column names to expect: those of an earlier log or, for the observation, those in its spec."""
    names = columns_like(like)
    return names if spec is None else {"observation": names_in(spec) or "observation"} | names


def _find_ids(table: Table, roles: Roles, candidates: Names, spec: Spec) -> None:
    """In a catalogue's log, adds any candidates to the observation, and marks numbers with the name of an id as ids."""
    observed = roles.get("observation", {})
    observed = {observed: observed} if isinstance(observed, str) else observed
    for name in observed.values() if spec is None else ():
        if _ID_NAME.search(name) and not (table.column(name).holds_categories() or table.column(name).holds_lists()):
            table.ids.add(name)
    if candidates is None and (spec is None or CANDIDATES in leaves_by_key(spec)):
        candidates = column_named(table.names, CANDIDATES)
    if as_list(candidates):
        table.ids.add(name := str(find_columns(table, "candidates", candidates)))
        table.lists.add(name)
        roles["observation"] = {key: column for key, column in observed.items() if column != name} | {CANDIDATES: name}


def _column(table: Table, found: ColumnNames, kinds: Mapping[str, bool]) -> Column:
    columns = [table.column(name, categorical=kinds.get(name)) for name in columns_of(found)]
    return columns[0] if len(columns) == 1 else stacked(columns, blanks=False)


def _action_columns(table: Table, found: ColumnNames, kinds: Mapping[str, bool], spec: Spec) -> Nest:
    """Several columns are one vector, unless the spec is mixed or, without a spec, some of them are categories."""
    if isinstance(spec, tf.TensorSpec) or (spec is None and isinstance(found, str)):
        return _column(table, found, kinds)
    names = {"": found} if isinstance(found, str) else found
    if spec is None:
        parts = {key: _column(table, name, kinds) for key, name in names.items()}
        mixed = any(part.categorical or part.holds_categories() for part in parts.values())
        return parts if mixed else _column(table, found, kinds)
    if isinstance(found, str):  # Each cell holds a whole action.
        return action_columns(table.column(found).cells, spec, f"the column {found!r}")
    keys = list(leaves_by_key(spec))
    if isinstance(spec, tuple | list) and len(names) == len(keys) and not any(columns_named([*names], x) for x in keys):
        names = dict(zip(keys, names.values(), strict=True))  # A tuple's parts have no names, so they go in order.
    own = [columns_of(columns_named(list(names), key) or {}) for key in keys]
    if not all(own) or sum(map(len, own)) != len(names):
        raise ValueError(f"The action must have {listed(keys)}, as in its spec, but has {listed(list(names))}.")
    return pack(spec, (_column(table, {key: names[key] for key in part}, kinds) for part in own))


def quotes_numbers(rewards: Column) -> bool:
    """Whether even the rewards are numbers stored as text, so that the table's types say nothing."""
    return not rewards.untyped and isinstance(first := rewards.first(), str) and first[-1:].isdecimal()


def observation_columns(
    table: Table,
    roles: Roles,
    role: str,
    kinds: Mapping[str, bool],
    spec: Spec,
    lent: ColumnNames | None = None,
    *,
    quoted: bool = False,
) -> Nest:
    """A nest of `Column`s. The next observation's get the names and the types of the observation's."""
    current, found = roles["observation"], roles[role]

    def column(name: str, twin: str, key: str = "") -> Column:
        one = table.column(name, categorical=kinds.get(name, kinds.get(twin)))
        one = dataclasses.replace(one, names=(key if column_named([twin], key) else twin,))  # As the user typed it.
        return (
            dataclasses.replace(one, categorical=False)
            if quoted and not one.ids and not one.holds_categories()
            else one
        )

    if isinstance(found, str):
        only = column(found, current if isinstance(current, str) else found)
        if isinstance(spec, tf.TensorSpec) and not only.holds_lists():
            return columns_for({only.names[0]: only}, spec, lent, role)
        return {next(iter(spec)): only} if isinstance(spec, Mapping) and len(spec) == 1 else only
    current = found if isinstance(current, str) else current
    columns = {key: column(name, current[key], key) for key, name in pair_columns(current, found).items()}
    if spec is None:
        dotted = any(column_named([name], key) is None and not key.isdecimal() for key, name in current.items())
        return columns if dotted else arranged(columns)
    by_name = {one.names[0]: one for one in columns.values()}
    if set(keys := list(leaves_by_key(spec))) == set(columns):
        return pack(spec, (columns[key] for key in keys))
    nest = columns_for(by_name, spec, lent, role)
    if sum(len(leaf.names) for _, leaf in leaves_by_path(nest)) < len(columns):
        wanted = columns_of(names_in(spec) or lent or {})
        raise ValueError(f"The {role} must have {listed(wanted)}, as in its spec, but has {listed(list(columns))}.")
    return nest


def _read_parts(source: Source, options: FileOptions, max_bytes: int | None) -> tuple[list[RawTable], Header | None]:
    if isinstance(source, pd.DataFrame):
        if parse_header(source.get(HEADER, []), "The DataFrame"):
            raise ValueError(f"The DataFrame has a log's column {HEADER!r}, so give the path instead. {AS_PLAIN_TABLE}")
        return [from_frame(source)], None
    parts, headers = [], []
    for form, part in read_tables(source, options, max_bytes):
        if plain := parse_header(part.columns.get(HEADER, []), part.name):
            part, header = with_header(part, plain, delimited=form == "text")
            headers.append(header)
        parts.append(part)
    if headers and len(headers) < sum(len(part.numbers) > 0 for part in parts):
        raise ValueError("Only some of these files were written by tfrl. Read the others apart, and write them too.")
    return parts, joint(headers) if headers else None
