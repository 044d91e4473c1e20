"""The flags that say how to read a log."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import tfrl
from tfrl.cli._agents import AnyAgent
from tfrl.cli._flags import add_names, add_number, value
from tfrl.internal import checks
from tfrl.internal.aliases import Json

AnyLog: TypeAlias = "tfrl.logs.Log | tfrl.logs.ScannedLog"
LOG_HELP = "CSV, JSON Lines, DSJSON, .xlsx or Parquet files, archives or folders."

_SEVERAL = ["observation", "action", "next_observation"]
_SINGLE = ["reward", "probability", "episode", "step", "terminated", "truncated", "slate", "position", "candidates"]
_LASTING = ["scaled_actions", "time_limit", "separator", "decimal", "encoding", "sheet"]
_PLAIN = [*_LASTING, "categorical", "numeric", "ids", "words", "items", "item_features", "max_bytes"]
_REMEMBERED = [*_LASTING, "without"]  # By a saved agent.


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    columns = parser.add_argument_group("columns", "One that isn't named is looked for under its usual names.")
    for role in _SEVERAL:
        add_names(columns, f"--{role.replace('_', '-')}")
    for role in _SINGLE:
        columns.add_argument(f"--{role}", metavar="COLUMN")
    roles = [role for role in (*_SEVERAL, *_SINGLE) if role not in ("action", "reward")]
    add_names(columns, "--without", "Roles not to look for, such as episode.", "ROLE", choices=roles)

    facts = parser.add_argument_group("what the log doesn't say")
    facts.add_argument("--items", type=Path, metavar="FILE", help="A row for each item: its name, and its features.")
    add_names(facts, "--item-features", "The columns of that file to keep. Default: all.", default=[])
    add_names(facts, "--ids", "Columns of ids with no fixed vocabulary.", default=[])
    add_names(facts, "--words", "Columns of lists of such ids.", default=[])
    actions = facts.add_mutually_exclusive_group()
    actions.add_argument(
        "--num-actions", type=value, metavar="K", help="Actions are 0 to K - 1. Default: as in the log."
    )
    actions.add_argument("--action-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="Actions are continuous.")
    add_number(facts, "--action-size", "The numbers in a continuous action.", default=1)
    facts.add_argument("--scaled-actions", action=argparse.BooleanOptionalAction, help="They are stored from -1 to 1.")
    add_number(facts, "--time-limit", "An episode of this many steps was truncated.")

    add_number(add_table_flags(parser), "--max-bytes", "The most that archives may unpack to.")


def add_table_flags(parser: argparse.ArgumentParser) -> Any:
    """Adds the flags that hold for any table, and returns their group."""
    files = parser.add_argument_group("reading the files", "What isn't given is found out, or is an error.")
    add_names(files, "--categorical", "Number columns that are categories.", default=[])
    add_names(files, "--numeric", "Columns that look like ids, but are numbers.", default=[])
    files.add_argument("--separator", metavar="TEXT", help="What is between cells.")
    files.add_argument("--decimal", choices=[".", ","], metavar=".|,", help="The decimal mark.")
    files.add_argument("--encoding", metavar="NAME", help="If it isn't UTF-8, UTF-16 or Windows-1252.")
    files.add_argument("--sheet", metavar="NAME", help="The sheet of a workbook that has several tables.")
    return files


def reading_flags(arguments: argparse.Namespace, agent: AnyAgent | None = None) -> dict[str, Json]:
    """The flags that a saved agent remembers for its next log: those given now, over those of its last log."""
    given = {name: flag for name in _REMEMBERED if (flag := getattr(arguments, name)) is not None}
    return given if agent is None else agent.provenance.reading | given


def read_log(
    arguments: argparse.Namespace, agent: AnyAgent | None, min_probability: float | None = None, *, in_pieces: bool
) -> AnyLog:
    """Reads or scans the log. An agent's specs decide the columns' types, and its last log gives their names."""
    flags = reading_flags(arguments, agent)
    options = {name: getattr(arguments, name) for name in (*_SEVERAL, *_SINGLE, *_PLAIN)}
    options |= {role: names[0] for role in _SEVERAL if len(names := options[role] or []) == 1}
    options = {name: option for name, option in options.items() if option is not None}
    options = dict.fromkeys(flags.pop("without", ()), False) | flags | options
    options |= dict.fromkeys(arguments.without or (), False)
    spec = arguments.num_actions
    if arguments.action_range:
        size = checks.count("--action-size", arguments.action_size)
        spec = tfrl.specs.BoundedTensorSpec([size], "float32", *arguments.action_range)
    if agent is not None:
        columns, observed = agent.provenance.columns, agent.observation_spec
        options["like"] = agent
        # If one of these has gone, another column with a usual name must not stand in.
        options = {role: columns[role] for role in ("action", "reward") if isinstance(columns.get(role), str)} | options
        for name in arguments.categorical if isinstance(observed, Mapping) else ():
            if name in observed and not isinstance(observed[name], tfrl.specs.CategoricalSpec):
                raise ValueError(f"--categorical names {name!r}, but the agent has learnt that as a number.")
    reader: Callable[..., AnyLog] = tfrl.logs.scan if in_pieces else tfrl.logs.read
    return reader(arguments.log, action_spec=spec, min_probability=min_probability, **options)


def summary_of(log: AnyLog) -> str:
    """One line that says which column got which role, so that the user can spot a wrong guess."""
    from tfrl.tables.names import columns_of

    roles = []
    for role, found in log.meta.columns.items():
        first, *more = columns_of(found)
        roles.append(f"{role} {first!r}" + f" and {len(more)} more" * bool(more))
    actions = tfrl.specs.Actions(log.action_spec)
    kind = f"{actions.choices:,} actions" if actions.kind == "discrete" else f"{actions.kind} actions"
    return f"Read {len(log):,} rows with {kind}" + f": {', '.join(roles)}" * bool(roles) + "."
