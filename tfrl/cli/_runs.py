"""What the commands that train an agent share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli._flags import add_flags, given_options
from tfrl.cli._startup import import_tensorflow


def add_run_command(
    commands: Any, arguments: list[str], name: str, summary: str, package: str, classes: Sequence[str]
) -> argparse.ArgumentParser:
    """A command whose first argument names one of the `classes` in `tfrl.<package>`, with a flag for each option."""
    known = {class_name.lower(): class_name for class_name in classes}
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"To list an agent's own options, name it: tfrl {name} {next(iter(known))} --help",
        allow_abbrev=False,
    )
    parser.add_argument("agent", type=_plain, choices=known, help="The algorithm.")
    output = parser.add_argument_group("output")
    output.add_argument("--out", type=Path, metavar="FOLDER", help="Where to write the episodes and the curve.")
    output.add_argument("--overwrite", action="store_true", help="Replace an earlier run's files in that folder.")
    output.add_argument("--json", action="store_true", help="Print the result as JSON.")

    def load(agent: str) -> Any:
        import_tensorflow()
        return getattr(getattr(tfrl, package), known[agent])

    parser.set_defaults(load=load)
    # The options belong to the agent, and the agent needs TensorFlow, so only a named one is loaded.
    named = [word for word in map(_plain, arguments[1:]) if word in known]
    if arguments[:1] == [name] and named:
        add_flags(parser, load(named[0]).config_class)
    return parser


def chosen_agent(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The class, and the options whose flags were given."""
    agent_class = arguments.load(arguments.agent)
    return agent_class, given_options(arguments, agent_class.config_class)


def train(agent: Any, env: Any, steps: int, arguments: argparse.Namespace) -> Any:
    from tfrl.training._run_folder import remove_run

    if arguments.out and arguments.overwrite:
        remove_run(arguments.out)
    return tfrl.train(agent, env, steps, out=arguments.out)


def _plain(name: str) -> str:
    """linear-thompson and Linear_Thompson are linearthompson. A flag stays as it is."""
    return name if name.startswith("-") else name.lower().replace("-", "").replace("_", "")
