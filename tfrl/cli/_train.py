"""`tfrl train`."""

import argparse
import contextlib
import functools
import json
import sys
import time
from pathlib import Path
from typing import Any

import tfrl
from tfrl import _arguments
from tfrl.cli._flags import value
from tfrl.cli._runs import add_run_command, chosen_agent, train


def add_command(commands: Any, arguments: list[str]) -> None:
    summary = "train an agent on a gymnasium environment, and evaluate it"
    parser = add_run_command(
        commands, arguments, "train", summary, "agents", ["SAC", "TD3", "DDPG", "DQN", "BootstrappedDQN", "PPO"]
    )
    parser.add_argument("env", help="A gymnasium id, such as Pendulum-v1, or module:Id to import a module first.")
    for flag, default, text in [
        ("--steps", 20_000, "Transitions to train for."),
        ("--num-envs", 1, "Environments to step together."),
        ("--episodes", 10, "Episodes to evaluate on afterwards; 0 for none."),
    ]:
        parser.add_argument(flag, type=value, default=default, metavar="N", help=f"{text} Default: {default}.")
    parser.add_argument(
        "--backend",
        choices=["gymnasium", "tf"],
        default="gymnasium",
        help="What runs the task in training: tf compiles it with the agent. Default: gymnasium.",
    )
    parser.add_argument(
        "--env-option",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="An argument for the environment, such as size=20. It may be repeated.",
    )
    parser.set_defaults(run=_run)


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, given = text.partition("=")
    if not (name.isidentifier() and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, but got {text!r}")
    if name in ("seed", "num_envs", "backend"):
        raise argparse.ArgumentTypeError(f"{name} has a flag of its own, --{name.replace('_', '-')}")
    return name, {"true": True, "false": False}.get(given.lower(), value(given))


def _run(arguments: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints mustn't spoil the result.
        result = _train_and_evaluate(arguments)
    if arguments.json:
        print(json.dumps(result))
        return
    print(f"Trained {result['agent']} on {result['env']} for {result['steps']:,} steps in {result['seconds']:.0f} s.")
    if result["episodes"]:
        print(f"Evaluation return: {result['mean']:.1f} (std {result['std']:.1f}) over {result['episodes']} episodes.")
    if arguments.out:
        print(f"Learning curve: {arguments.out / 'curve.png'}")


def _train_and_evaluate(arguments: argparse.Namespace) -> dict[str, Any]:
    from tfrl._random import derive

    agent_class, options = chosen_agent(arguments)
    steps = _arguments.integer("--steps", arguments.steps)
    episodes = _arguments.integer("--episodes", arguments.episodes)
    seed = options.get("seed")
    if ":" in arguments.env:  # The module may be in this folder, where `python -m tfrl` would find it too.
        sys.path.append(str(Path.cwd()))
    task: dict[str, Any] = {"action_mask": options.get("action_mask"), **dict(arguments.env_option)}
    make = functools.partial(tfrl.envs.make, arguments.env, **task)
    with contextlib.closing(make(num_envs=arguments.num_envs, seed=seed, backend=arguments.backend)) as env:
        agent = agent_class(env.observation_spec, env.action_spec, **options)
        start = time.perf_counter()
        train(agent, env, steps, arguments)
    result = {
        "agent": agent_class.__name__,
        "env": arguments.env,
        "steps": int(agent.env_steps),
        "gradient_steps": int(agent.learner.step),
        "seconds": time.perf_counter() - start,
        "episodes": episodes,
        "mean": None,
        "std": None,
    }
    if episodes:
        with contextlib.closing(make(num_envs=min(episodes, 10))) as env:
            evaluation = tfrl.evaluate(agent.policy, env, episodes, derive(seed, "evaluation"))
        result.update(mean=evaluation.mean, std=evaluation.std)
    return result
