"""`tfrl train`."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import tfrl
from tfrl.cli import _agents, _tasks
from tfrl.cli._flags import Commands, add_names, add_number, add_switch, as_flag
from tfrl.cli._startup import import_tensorflow
from tfrl.internal import checks
from tfrl.internal.aliases import Json

_AGENTS = ["SAC", "CrossQ", "TQC", "TD3", "DDPG", "DQN", "BootstrappedDQN", "PPO"]
# What a run remembers of its command, with the defaults for a new one.
_SETTINGS = {
    "steps": 20_000,
    "num_envs": 1,
    "backend": "gymnasium",
    "episodes": 10,
    "eval_every": None,
    "eval_episodes": 10,
    "checkpoint_every": None,
    "log_every": None,
    "info_keys": [],
}


def add_command(commands: Commands, arguments: list[str]) -> None:
    summary = "train an agent on a gymnasium environment, and evaluate it"
    named = any(
        _agents.plain_name(word) in map(str.lower, _AGENTS) or _agents.is_own_class(word) for word in arguments[1:2]
    )
    optional: dict[str, Any] = {"nargs": "?"} if "--resume" in arguments and not named else {}
    parser = _agents.add_run_command(commands, arguments, "train", summary, _AGENTS, **optional)
    parser.add_argument(
        "env", help=f"{_tasks.ENV_HELP} With --resume, it and the agent may both be left out.", **optional
    )
    text = "Transitions to train for, with those before --resume. Default: the preset's, or 20000."
    add_number(parser, "--steps", text)
    add_number(parser, "--num-envs", "Environments to step together. Default: the preset's, or 1.")
    add_number(parser, "--episodes", "Episodes to evaluate on afterwards; 0 for none. Default: 10.")
    text = "Steps between evaluations that find the best policy; 0 for none. Default: a tenth of the run."
    add_number(parser, "--eval-every", text)
    add_number(parser, "--eval-episodes", "Episodes in each of those. Default: 10.")
    add_number(
        parser, "--log-every", "Steps between the rows of step_metrics.csv. Default: 1000 for each ten environments."
    )
    add_names(parser, "--info-keys", "Numbers in the environment's info to log.", "KEY")
    text = "What runs the task in training: tf compiles it with the agent. Default: gymnasium."
    parser.add_argument("--backend", choices=["gymnasium", "tf"], help=text)
    add_switch(parser, "--no-preset", "Use the agent's defaults even on a task that has tuned options.")
    _tasks.add_env_option(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints mustn't spoil the result.
        result = _train_and_evaluate(arguments)
    if arguments.json:
        print(json.dumps(result))
        return
    earlier = f", going on from step {result['resumed_at']:,}" if arguments.resume else ""
    print(
        f"Trained {result['agent']} on {result['env']} for {result['steps']:,} steps{earlier}, "
        f"in {result['seconds']:.0f} s on {result['device']}."
    )
    if result["steps"] and not result["gradient_steps"]:
        print("That was too few for a round of learning. Raise --steps.")
    if result["episodes"]:
        print(_tasks.evaluation_line(result))
    if arguments.out:
        print(f"Learning curve: {arguments.out / 'curve.png'}")


def _train_and_evaluate(arguments: argparse.Namespace) -> dict[str, Json]:
    _agents.require_free(arguments)
    import_tensorflow()
    agent = _agents.resumed_agent(arguments, arguments.out) if arguments.resume else None
    settings, recipe = ({}, None) if agent is None else (agent.provenance.settings, agent.provenance.task)
    preset = _preset(arguments) if agent is None else None
    usual = settings if preset is None else {"steps": preset.steps, "num_envs": preset.num_envs}
    settings = _settings(arguments, usual)
    if recipe is not None:
        _require_same_task(arguments, recipe)
    options = arguments if agent is None else agent.config
    seed, make = (
        getattr(options, "seed", None),
        _tasks.env_maker(arguments, getattr(options, "action_mask", None), recipe),
    )

    with contextlib.ExitStack() as stack:
        env = make(num_envs=settings["num_envs"], seed=seed, backend=settings["backend"])
        stack.callback(env.close)
        if agent is None:
            agent = _agents.new_agent(
                arguments, env.observation_spec, env.action_spec, preset.options if preset else {}
            )
        if preset is not None:
            env.reset()  # If this shows a mistake, that is the only message.
            print(_preset_line(preset, arguments))
        agent.provenance.settings = dict(settings)
        watch = {name: settings[name] for name in ("checkpoint_every", "log_every", "info_keys")}
        if settings["eval_every"]:
            watch |= {name: settings[name] for name in ("eval_every", "eval_episodes")}
            watch["eval_env"] = make(num_envs=_tasks.evaluation_envs(settings["eval_episodes"]))
            stack.callback(watch["eval_env"].close)
        start, before = time.perf_counter(), int(agent.env_steps)

        def train(**options: Any) -> None:
            _agents.run(tfrl.train, agent, env, max(settings["steps"] - int(agent.env_steps), 0), arguments, **options)

        with _unless_endless(arguments, settings):
            train(**watch)
        if "eval_env" in watch and not settings["eval_every"]:
            agent.provenance.settings = dict(settings)
            train(**{name: setting for name, setting in watch.items() if not name.startswith("eval_")})
    result = {
        "agent": type(agent).__name__,
        "env": arguments.env or (recipe or {})["id"],
        "preset": preset is not None,
        "device": agent.device_names(),
        "resumed_at": before if arguments.resume else None,
        "steps": int(agent.env_steps),
        "gradient_steps": agent.count_gradient_steps(),
        "seconds": time.perf_counter() - start,
        "episodes": settings["episodes"],
        "mean": None,
        "std": None,
    }
    if settings["episodes"]:
        with _unless_endless(arguments, result):
            evaluation = _tasks.evaluation(agent.policy, make, settings["episodes"], seed)
            result.update(mean=evaluation.mean, std=evaluation.std)
    return result


@contextlib.contextmanager
def _unless_endless(arguments: argparse.Namespace, settings: dict[str, Json]) -> Iterator[None]:
    """Evaluations that no flag asked for mustn't end a run whose task never ends. They are turned off in `settings`."""
    from tfrl.envs.rollout import EndlessEpisode

    try:
        yield
    except EndlessEpisode:
        if arguments.episodes or arguments.eval_every:
            raise
        warnings.warn("An evaluation's episode didn't end, so this run has none. --episodes 0 says so.", stacklevel=1)
        settings.update({name: 0 for name in ("episodes", "eval_every") if name in settings})


def _require_same_task(arguments: argparse.Namespace, recipe: Json) -> None:
    run = f"run in {arguments.out}"
    if arguments.env not in (None, recipe["id"]):
        raise ValueError(f"The {run} is on {recipe['id']}, so it can't go on with {arguments.env}.")
    if new := [name for name, x in arguments.env_option if (name, x) not in recipe["options"].items()]:
        raise ValueError(f"With this {new[0]}, the {run} would go on with another task. Start a new run.")


def _preset(arguments: argparse.Namespace) -> tfrl.Preset | None:
    """The preset for this agent and task, if any. With `--env-option` there is none, since the task may differ."""
    if arguments.no_preset or arguments.env_option:
        return None
    wanted = arguments.known[arguments.agent], arguments.env
    return next((preset for preset in tfrl.presets() if (preset.agent, preset.env) == wanted), None)


def _preset_line(preset: tfrl.Preset, arguments: argparse.Namespace) -> str:
    """Announces the preset, with the flags that would have the same effect."""
    run = {name: getattr(preset, name) for name in ("steps", "num_envs") if getattr(arguments, name) is None}
    kept = run | {name: setting for name, setting in preset.options.items() if name not in arguments}
    flags = " ".join(as_flag(name, setting) for name, setting in kept.items()) or "your flags replace all of it"
    return f"Using the preset for {preset.agent} on {preset.env} (--no-preset turns it off): {flags}"


def _settings(arguments: argparse.Namespace, usual: dict[str, Json]) -> dict[str, Json]:
    given = {name: setting for name in _SETTINGS if (setting := getattr(arguments, name)) is not None}
    settings: dict[str, Json] = _SETTINGS | usual | given
    for name, least in {"steps": 0, "num_envs": 1, "episodes": 0, "eval_every": 0, "eval_episodes": 1}.items():
        if settings[name] is not None:
            settings[name] = checks.integer(f"--{name.replace('_', '-')}", settings[name], least)
    if settings["eval_every"] and not arguments.out:
        raise ValueError("--eval-every needs --out, where the best policy is kept.")
    if settings["eval_every"] is None:
        settings["eval_every"] = max(settings["steps"] // 10, 1000) if arguments.out and settings["episodes"] else 0
    return settings
