"""The environment that a command is about."""

from __future__ import annotations

import argparse
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import tfrl
from tfrl.cli._flags import value
from tfrl.cli._startup import search_this_folder
from tfrl.internal.aliases import EnvLike, Json

ENV_HELP = "A gymnasium id, such as Pendulum-v1, or your own as module:Class, module:function or module:Id."


def add_env_option(parser: argparse.ArgumentParser) -> None:
    text = "An argument for the environment, such as size=20. It may be repeated."
    parser.add_argument("--env-option", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help=text)


def env_maker(arguments: argparse.Namespace, action_mask: str | None, recipe: Json = None) -> Callable[..., EnvLike]:
    """`tfrl.envs.make` for the task that was named or, failing that, for the `recipe` that a saved agent has."""
    name = arguments.env
    if name is None and recipe is None:
        raise ValueError("The saved agent doesn't say which environment it was trained on, so name one.")
    if name is None and ":" in (name := recipe["id"]):
        flag = "" if "steps" in arguments else "--env "
        raise ValueError(
            f"The agent was trained on {name}. A saved file may not import a module, so name it yourself: {flag}{name}"
        )
    if ":" in name:
        search_this_folder()
    saved = recipe["options"] if recipe is not None and recipe["id"] == name else {}
    options = {"action_mask": action_mask, **saved, **dict(arguments.env_option)}
    return functools.partial(tfrl.envs.make, name, **options)


def evaluation_envs(episodes: int) -> int:
    """How many environments to evaluate on."""
    return min(episodes, 10)


def evaluation(
    policy: tfrl.policies.Policy,
    make: Callable[..., EnvLike],
    episodes: int,
    seed: int | None,
    video: Path | None = None,
) -> tfrl.training.Evaluation:
    from tfrl.internal.runtime.random import derive

    with contextlib.closing(make(num_envs=evaluation_envs(episodes))) as env:
        return tfrl.evaluate(policy, env, episodes, derive(seed, "evaluation"), video=video)


def evaluation_line(result: dict[str, Json]) -> str:
    size = max(abs(result["mean"]), result["std"])
    form = ".1f" if size >= 10 else ".3g"
    mean, std = (format(result[name], form) for name in ("mean", "std"))
    return f"Evaluation return: {mean} (std {std}) over {result['episodes']} episodes."


def _assignment(text: str) -> tuple[str, object]:
    name, equals, given = text.partition("=")
    if not (name.isidentifier() and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, but got {text!r}")
    if name in ("seed", "num_envs", "backend"):
        raise argparse.ArgumentTypeError(f"{name} has a flag of its own, --{name.replace('_', '-')}")
    return name, {"true": True, "false": False}.get(given.lower(), value(given))
