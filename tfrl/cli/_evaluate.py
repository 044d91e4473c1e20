"""`tfrl evaluate`."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from tfrl.cli import _tasks
from tfrl.cli._agents import add_policy_flags, chosen_policy
from tfrl.cli._flags import Commands, add_number, add_subparser, add_switch, local
from tfrl.internal import checks


def add_command(commands: Commands, arguments: list[str]) -> None:
    summary = "run a saved agent's policy in an environment"
    parser = add_subparser(commands, "evaluate", summary)
    parser.add_argument("folder", type=Path, help="A run folder, or a saved agent.")
    parser.add_argument("--env", metavar="ID", help=f"{_tasks.ENV_HELP} Default: the one it was trained on.")
    _tasks.add_env_option(parser)
    add_number(parser, "--episodes", "Default: 10.", default=10)
    add_number(parser, "--seed", "Makes the episodes repeatable.")
    parser.add_argument("--video", type=local, metavar="FILE", help="A .gif or .mp4 to write the first episode to.")
    add_switch(parser, "--json", "Print the result as JSON.")
    add_policy_flags(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    episodes = checks.count("--episodes", arguments.episodes)
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints mustn't spoil the result.
        agent, policy = chosen_policy(arguments.folder, arguments, arguments.seed)
        recipe = agent.provenance.task
        if recipe is None and arguments.env is None:
            raise ValueError(
                f"{arguments.folder} doesn't say which environment its agent is for. Name one with --env or, to judge "
                f"it from a log, run: tfrl ope LOG --policy {arguments.folder}"
            )
        make = _tasks.env_maker(arguments, getattr(agent.config, "action_mask", None), recipe)
        found = _tasks.evaluation(policy, make, episodes, arguments.seed, arguments.video)
    name = arguments.env or (recipe or {})["id"]
    result = {"agent": type(agent).__name__, "env": name, "steps": int(agent.env_steps)}
    result |= {"episodes": episodes, "mean": found.mean, "std": found.std, "returns": found.returns.tolist()}
    if arguments.json:
        print(json.dumps(result))
    else:
        print(f"{result['agent']} on {result['env']}, after {result['steps']:,} steps.")
        print(_tasks.evaluation_line(result))
