"""`tfrl fit`."""

from __future__ import annotations

import argparse
import functools
import json
import sys
import time
from pathlib import Path

import tfrl
from tfrl.cli import _agents
from tfrl.cli._flags import Commands, add_number, add_switch
from tfrl.cli._logs import LOG_HELP, AnyLog, add_log_flags, read_log, reading_flags, summary_of
from tfrl.cli._startup import import_tensorflow
from tfrl.internal.aliases import Json, Spec

_CLASSES = [*_agents.BANDITS, "BC", "IQL", "TD3BC", "CQL"]
_NAMES = [name.lower() for name in _CLASSES]


def add_command(commands: Commands, arguments: list[str]) -> None:
    summary = "train a new agent on a log, or let a saved one go on with another"
    first = {
        "type": str,
        "choices": None,
        "help": f"One of {', '.join(_NAMES)}; your own, as module:Class; or the folder of a saved one.",
    }
    parser = _agents.add_run_command(commands, arguments, "fit", summary, _CLASSES, **first)
    parser.add_argument("log", type=Path, nargs="+", help=LOG_HELP)
    add_number(parser, "--steps", "Gradient steps to take now. Default: by the log's size.")
    add_switch(parser, "--again", "Let a bandit count rows that it has learnt a second time.")
    add_switch(parser, "--retire", "Remove a saved bandit's arms that --items lacks, and bring back those that it has.")
    add_log_flags(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    source = _source(arguments)
    if arguments.retire and arguments.items is None:
        raise ValueError("--retire needs --items, the file of the items that stay.")
    import_tensorflow()
    agent = None if source is None else _agents.resumed_agent(arguments, source)
    kind = _agents.agent_class(arguments.known[arguments.agent]) if agent is None else type(agent)
    log = read_log(arguments, agent, in_pieces=issubclass(kind, tfrl.bandits.Bandit))
    if agent is None:
        agent = _agents.new_agent(arguments, log.observation_spec, _action_spec(arguments, log))
    agent.provenance.reading = reading_flags(arguments, agent)
    start, arms, before = time.perf_counter(), _arms(agent), int(agent.env_steps)
    refreshed = source is not None and arguments.items is not None and _refresh_items(agent, log, arguments)
    _fit(agent, log, arguments, source)
    result: dict[str, Json] = {"agent": type(agent).__name__, "rows": len(log), "seconds": time.perf_counter() - start}
    if isinstance(agent, tfrl.bandits.Bandit):
        result["rows"] = rows = int(agent.env_steps) - before
        result |= {"total_rows": int(agent.env_steps), "arms": len(_arms(agent)), "new_arms": _arms(agent)[len(arms) :]}
        if rows < len(log):
            some = f"{len(log) - rows:,} of these rows already, and skipped them"
            skipped = some if rows else f"this log already, so {'only its items' if refreshed else 'nothing'} changed"
            print(f"tfrl: the bandit had learnt {skipped}. --again would count them twice.", file=sys.stderr)
        news = f"{result['total_rows']:,} rows in all, and has {result['arms']:,} arms"
        news += f", {len(result['new_arms']):,} of them new" * bool(result["new_arms"])
        news += f", with {len(agent.problem.removed):,} removed" * bool(agent.problem.removed)
    else:
        result["gradient_steps"] = int(agent.learner.step)
        news = f"for {result['gradient_steps']:,} gradient steps in all"
    text = f"{summary_of(log)}\n{result['agent']} has learnt {news}. It is saved in {arguments.out}."
    print(json.dumps(result) if arguments.json else text)


def _fit(agent: _agents.AnyAgent, log: AnyLog, arguments: argparse.Namespace, source: Path | None) -> None:
    from tfrl.internal import storage

    train = functools.partial(
        _agents.run, tfrl.train_offline, agent, log, arguments.steps, arguments, again=arguments.again
    )
    if not (arguments.out == source and (arguments.out / storage.MANIFEST).exists()):
        train()
        return
    with storage.claimed(arguments.out):  # A saved agent stays one.
        if storage.current_name(arguments.out) != agent.provenance.loaded:
            raise ValueError(
                f"Another run has saved to {source} since this one began, so it changed nothing. Run it again."
            )
        train(out=None)
        agent.save(arguments.out)


def _refresh_items(agent: _agents.AnyAgent, log: AnyLog, arguments: argparse.Namespace) -> bool:
    """Gives a saved bandit's arms their features from `--items`, and follows `--retire`. Returns if any changed."""
    from tfrl.logs.items import read_items

    if not isinstance(agent, tfrl.bandits.Bandit):
        return False
    before = agent.items
    staying = before.index
    if arguments.retire:
        action, how = str(log.meta.columns.get("action")), {"item_features": list(log.action_spec.features)}
        staying = read_items(arguments.items, log.action_spec, action, how, arguments.decimal, arguments.encoding).array
    agent.add_arms(log.action_spec.to_frame().reindex(staying)[before.columns])
    agent.remove_arms(before.index.difference(staying))
    return not agent.items.equals(before)


def _source(arguments: argparse.Namespace) -> Path | None:
    """The folder of the agent to continue, or None for a new one. It also sets `arguments.agent` and `.out`."""
    given, arguments.agent = arguments.agent, _agents.plain_name(arguments.agent)
    if arguments.agent in arguments.known:
        if arguments.out is None:
            raise ValueError("fit needs --out, the folder to save the agent in.")
        _agents.require_free(arguments)
        return arguments.out if arguments.resume else None
    if not _agents.holds_agent(given):
        raise ValueError(f"{given!r} is neither a saved agent's folder nor one of {', '.join(_NAMES)}.")
    arguments.agent, source = None, Path(given)
    if arguments.out is None or arguments.out.resolve() == source.resolve():
        if arguments.overwrite:
            raise ValueError(f"--overwrite is for a new agent, but this command goes on with the one in {source}.")
        if "evaluation" in (manifest := _agents.manifest_of(source)):
            raise ValueError(f"{source} is a run's best agent, which must stay as it is. Name a new folder with --out.")
        inside_run = "run" in manifest and source.resolve().name == "checkpoint" and (source / "agent.json").exists()
        arguments.out = source = source.resolve().parent if inside_run else source
    elif arguments.resume:
        raise ValueError(f"--resume would go on with {arguments.out}, not {source}. Name only one of the two.")
    else:
        _agents.require_free(arguments)
    return source


def _action_spec(arguments: argparse.Namespace, log: AnyLog) -> Spec:
    """The new agent's actions. For a bandit, logged whole numbers are ids, unless its options index arms by position.

    If they were a range, a later log with item 900 would add all the numbers below that as arms too.
    """
    by_position = any(getattr(arguments, name, None) for name in ("action_mask", "arm_features"))
    guessed_range = (
        log.meta.guessed and isinstance(log.action_spec, tfrl.specs.DiscreteSpec) and log.action_spec.shape == ()
    )
    if guessed_range and not by_position and isinstance(log, tfrl.logs.ScannedLog):
        return tfrl.specs.CategoricalSpec(log.numbered_actions)
    return log.action_spec


def _arms(agent: _agents.AnyAgent) -> list[int | str]:

    from tfrl.specs.types import all_categories

    if not isinstance(agent, tfrl.bandits.Bandit):
        return []
    return all_categories(agent.action_spec).tolist()
