"""Agents on the command line: the flags that choose a new or a saved one, and running its training."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import tfrl
from tfrl.cli._flags import Commands, add_config_flags, add_number, add_subparser, add_switch, given_options, local
from tfrl.cli._startup import import_tensorflow, search_this_folder
from tfrl.internal.aliases import Json, Spec
from tfrl.internal.extras import imported

AnyAgent: TypeAlias = "tfrl.agents.Agent | tfrl.bandits.Bandit"
BANDITS = [
    "LinUCB",
    "LinearThompson",
    "SquareCB",
    "EpsilonGreedy",
    "NeuralLinear",
    "BernoulliThompson",
    "CatalogBandit",
]


def holds_agent(path: str | Path) -> bool:
    """Whether this is a saved agent or a run folder. It needs no TensorFlow."""
    return any(os.path.isfile(Path(path, folder, "agent.json")) for folder in (".", "checkpoint"))


def manifest_of(path: Path) -> dict[str, Json]:
    import_tensorflow()
    from tfrl.internal.storage import read_manifest
    from tfrl.training.run_folder import saved_agent_in

    return read_manifest(saved_agent_in(path))


def add_policy_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("which policy of a saved agent", "By default, the one to deploy: agent.policy.")
    add_switch(group, "--best", "That of a run's best evaluation, not its last checkpoint.")
    text = "The agent's class, if it is your own. It is imported, which a saved file may not do."
    group.add_argument("--agent", metavar="MODULE:CLASS", help=text)
    kinds = group.add_mutually_exclusive_group()
    add_switch(kinds, "--explore", "The one that explores, as a bandit's does by default.")
    add_switch(kinds, "--greedy", "The one that only exploits, as a deep agent's does.")


def chosen_policy(
    path: Path, arguments: argparse.Namespace, seed: int | None = None
) -> tuple[AnyAgent, tfrl.policies.Policy]:
    """The agent, and the policy that those flags ask for."""
    import_tensorflow()
    if arguments.best and holds_agent(path) and not holds_agent(path / "best"):
        raise ValueError(f"--best needs a run that was evaluated as it went, but {path} has no folder best.")
    if arguments.agent:
        agent_class(arguments.agent)
    elif holds_agent(path):
        name = str(manifest_of(path).get("agent"))
        if ":" in name and name.partition(":")[0] not in sys.modules:
            raise ValueError(f"The agent in {path} is your own. Name its class, with --agent {name}, and any --env.")
    agent = tfrl.load(path / "best" if arguments.best else path, seed=seed)
    if arguments.greedy:
        return agent, getattr(agent, "greedy_policy", agent.policy)
    return agent, agent.collect_policy if arguments.explore else agent.policy


def add_run_command(
    commands: Commands, arguments: list[str], name: str, summary: str, classes: Sequence[str], **first: Any
) -> argparse.ArgumentParser:
    """A command whose first argument names one of the `classes`, with a flag for each of its options.

    `first` changes how that argument is declared.
    """
    known = {class_name.lower(): class_name for class_name in classes}
    words = map(plain_name, arguments[1:] if arguments[:1] == [name] else ())
    named = [word for word in words if word in known or (is_own_class(word) and not holds_agent(word))][:1]
    known |= {word: word for word in named if word not in known}
    named = [known[word] for word in named]
    epilog = f"To list an agent's own options, name it: tfrl {name} {next(iter(known))} --help"
    parser = add_subparser(commands, name, summary, epilog)
    how: dict[str, Any] = {"type": plain_name, "choices": known, "help": "The algorithm, or your own as module:Class."}
    parser.add_argument("agent", **how | first)
    output = parser.add_argument_group("output")
    text = "The run folder: checkpoints, tables and the curve."
    output.add_argument("--out", type=local, metavar="FOLDER", help=text)
    earlier = output.add_mutually_exclusive_group()
    add_switch(earlier, "--resume", "Go on from that folder's checkpoint.")
    add_switch(earlier, "--overwrite", "Replace an earlier run's files in that folder.")
    add_number(output, "--checkpoint-every", "Steps between checkpoints. Default: half a minute's.")
    add_switch(output, "--json", "Print the result as JSON.")
    parser.set_defaults(known=known)

    # The options belong to the agent, and the agent needs TensorFlow, so only a named or a saved one is loaded.
    if arguments[:1] == [name]:
        folders = [Path(word) for word in (word.removeprefix("--out=") for word in arguments[1:]) if holds_agent(word)]
        if not named and folders and (saved := str(manifest_of(folders[0]).get("agent"))) in classes:
            named = [saved]
        if named:
            add_config_flags(parser, agent_class(named[0]).config_class)
    return parser


def agent_class(name: str) -> type[AnyAgent]:
    """That of one of tfrl's names, or of module:Class."""
    import_tensorflow()
    if ":" not in name and name in [*BANDITS, *tfrl.agents.__all__]:
        return getattr(tfrl.bandits if name in BANDITS else tfrl.agents, name)
    search_this_folder()
    found = imported(name) if is_own_class(name) else None
    if not (isinstance(found, type) and issubclass(found, tfrl.agents.Agent | tfrl.bandits.Bandit)):
        raise ValueError(f"{name} must be module:Class, with a subclass of an agent or a bandit, but is {found!r}.")
    return found


def is_own_class(word: str) -> bool:
    return re.fullmatch(r"[^\W\d][\w.]*:\w+", word) is not None


def new_agent(
    arguments: argparse.Namespace, observation_spec: Spec, action_spec: Spec, preset: Mapping[str, Json] = {}
) -> AnyAgent:
    """The agent that was named, with the options whose flags were given, and otherwise the preset's."""
    kind = agent_class(arguments.known[arguments.agent])
    return kind.from_specs(observation_spec, action_spec, {**preset, **given_options(arguments, kind.config_class)})


def resumed_agent(arguments: argparse.Namespace, path: Path | None) -> AnyAgent:
    """Loads the agent in a folder, and changes the options whose flags differ from what it was saved with."""
    if path is None:
        raise ValueError("--resume needs --out, the folder of the run to go on with.")
    if arguments.resume and not holds_agent(path):
        raise ValueError(f"There is nothing to resume: {path} has no checkpoint. To start a run, leave out --resume.")
    manifest = manifest_of(path)
    name, saved = str(manifest.get("agent")), manifest.get("config", {})
    if ":" in name and not arguments.agent:
        raise ValueError(f"The agent in {path} is of your own class. Name it, as {name}, with --resume and --out.")
    wanted = [arguments.known[arguments.agent]] if arguments.agent else arguments.known.values()
    if not (same := [one for one in wanted if one == name or (":" in name and one.endswith(name[name.index(":") :]))]):
        raise ValueError(f"The agent in {path} is a {name}, but this command is for {' or '.join(wanted)}.")
    given = given_options(arguments, agent_class(same[0]).config_class)
    changes = {option: setting for option, setting in given.items() if setting != saved.get(option)}
    if "seed" in changes and changes["seed"] is None:
        raise ValueError(f"The run in {path} has a seed, which --seed can replace but not take away.")
    return tfrl.load(path, **changes)


def require_free(arguments: argparse.Namespace) -> None:
    """Checks that `--out` may be written to. The run folder would too, but later, and without naming the flags."""
    if arguments.checkpoint_every is not None and arguments.out is None:
        raise ValueError("--checkpoint-every needs --out.")
    if arguments.out and not (arguments.resume or arguments.overwrite) and holds_agent(arguments.out / "checkpoint"):
        raise ValueError(
            f"{arguments.out} holds another run. Add --resume to go on with it, or --overwrite to replace it."
        )


def run(
    train: Callable[..., tfrl.History],
    agent: AnyAgent,
    source: object,
    steps: int | None,
    arguments: argparse.Namespace,
    **options: Any,
) -> tfrl.History:
    """Calls `tfrl.train` or `tfrl.train_offline` on an environment or a log. If interrupted, it says how to resume."""
    options = {"out": arguments.out, "checkpoint_every": arguments.checkpoint_every} | options
    try:
        return train(agent, source, steps, overwrite=arguments.overwrite, **options)
    except KeyboardInterrupt as stop:
        if options["out"] and holds_agent(options["out"]):
            stop.add_note(f"To go on from the checkpoint in {options['out']}, use --resume.")
        raise


def plain_name(name: str) -> str:
    """Normalises an agent's name: linear-thompson and Linear_Thompson become linearthompson.

    A flag and a module:Class are unchanged.
    """
    return name if name.startswith("-") or ":" in name else name.lower().replace("-", "").replace("_", "")
