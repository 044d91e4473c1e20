"""What the commands that train an agent share."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli._flags import add_flags, given_options, local, value
from tfrl.cli._saved import holds_agent, manifest_of
from tfrl.cli._startup import import_tensorflow

BANDITS = ["LinUCB", "LinearThompson", "SquareCB", "EpsilonGreedy", "NeuralLinear", "BernoulliThompson"]


def add_run_command(
    commands: Any, arguments: list[str], name: str, summary: str, classes: Sequence[str], **first: Any
) -> argparse.ArgumentParser:
    """A command whose first argument names one of the `classes`, with a flag for each of its options.

    `first` changes how that argument is declared.
    """
    known = {class_name.lower(): class_name for class_name in classes}
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"To list an agent's own options, name it: tfrl {name} {next(iter(known))} --help",
        allow_abbrev=False,
    )
    how: dict[str, Any] = {"type": plain, "choices": known, "help": "The algorithm."}
    parser.add_argument("agent", **how | first)
    output = parser.add_argument_group("output")
    output.add_argument(
        "--out", type=local, metavar="FOLDER", help="The run folder: checkpoints, tables and the curve."
    )
    earlier = output.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="Go on from that folder's checkpoint.")
    earlier.add_argument("--overwrite", action="store_true", help="Replace an earlier run's files in that folder.")
    output.add_argument(
        "--checkpoint-every", type=value, metavar="N", help="Steps between checkpoints. Default: half a minute's."
    )
    output.add_argument("--json", action="store_true", help="Print the result as JSON.")
    parser.set_defaults(known=known)

    # The options belong to the agent, and the agent needs TensorFlow, so only a named or a saved one is loaded.
    if arguments[:1] == [name]:
        named = [known[word] for word in map(plain, arguments[1:]) if word in known]
        folders = [Path(word) for word in (word.removeprefix("--out=") for word in arguments[1:]) if holds_agent(word)]
        if not named and folders and (saved := str(manifest_of(folders[0]).get("agent"))) in classes:
            named = [saved]
        if named:
            add_flags(parser, agent_class(named[0]).config_class)
    return parser


def agent_class(name: str) -> Any:
    import_tensorflow()
    return getattr(tfrl.bandits if name in BANDITS else tfrl.agents, name)


def new_agent(
    arguments: argparse.Namespace, observation_spec: Any, action_spec: Any, preset: Mapping[str, Any] = {}
) -> Any:
    """The agent that was named, with the options whose flags were given, and otherwise the preset's."""
    kind = agent_class(arguments.known[arguments.agent])
    return kind.from_specs(observation_spec, action_spec, {**preset, **given_options(arguments, kind.config_class)})


def resumed_agent(arguments: argparse.Namespace, path: Path | None) -> Any:
    """The agent in a folder, with the options whose flags were given other values than it has."""
    if path is None:
        raise ValueError("--resume needs --out, the folder of the run to go on with.")
    if arguments.resume and not holds_agent(path):
        raise ValueError(f"There is nothing to resume: {path} has no checkpoint. To start a run, leave out --resume.")
    manifest = manifest_of(path)
    name, saved = str(manifest.get("agent")), manifest.get("config", {})
    if name not in (wanted := [arguments.known[arguments.agent]] if arguments.agent else arguments.known.values()):
        raise ValueError(f"The agent in {path} is a {name}, but this command is for {' or '.join(wanted)}.")
    given = given_options(arguments, agent_class(name).config_class)
    changes = {option: setting for option, setting in given.items() if setting != saved.get(option)}
    if "seed" in changes and changes["seed"] is None:
        raise ValueError(f"The run in {path} has a seed, which --seed can replace but not take away.")
    return tfrl.load(path, **changes)


def require_free(arguments: argparse.Namespace) -> None:
    """Refuses early, and in the terms of flags, what the run folder itself would."""
    if arguments.checkpoint_every is not None and arguments.out is None:
        raise ValueError("--checkpoint-every needs --out.")
    if arguments.out and not (arguments.resume or arguments.overwrite) and holds_agent(arguments.out / "checkpoint"):
        raise ValueError(
            f"{arguments.out} holds another run. Add --resume to go on with it, or --overwrite to replace it."
        )


def run(train: Callable[..., Any], agent: Any, source: Any, steps: Any, arguments: Any, **options: Any) -> Any:
    """Calls `tfrl.train` or `tfrl.train_offline`."""
    options = {"out": arguments.out, "checkpoint_every": arguments.checkpoint_every} | options
    try:
        return train(agent, source, steps, overwrite=arguments.overwrite, **options)
    except KeyboardInterrupt as stop:
        if options["out"] and holds_agent(options["out"]):
            stop.add_note(f"To go on from the checkpoint in {options['out']}, use --resume.")
        raise


def plain(name: str) -> str:
    """linear-thompson and Linear_Thompson are linearthompson. A flag stays as it is."""
    return name if name.startswith("-") else name.lower().replace("-", "").replace("_", "")
