"""`tfrl ope`."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path

import tfrl
from tfrl.cli._agents import AnyAgent, add_policy_flags, chosen_policy, holds_agent
from tfrl.cli._flags import Commands, add_names, add_number, add_subparser, add_switch
from tfrl.cli._logs import LOG_HELP, AnyLog, add_log_flags, read_log, summary_of
from tfrl.cli._startup import import_tensorflow
from tfrl.internal.aliases import Array


def add_command(commands: Commands, arguments: list[str]) -> None:
    summary = "judge a policy from a log, against the policy that wrote it"
    parser = add_subparser(commands, "ope", summary)
    parser.add_argument("log", type=Path, nargs="+", help=LOG_HELP)
    parser.add_argument(
        "--policy",
        default="uniform",
        metavar="uniform|FOLDER|COLUMN",
        help="uniform, which is the default; a run folder or a saved agent; or the column with the new policy's "
        "probability of each logged action.",
    )
    add_switch(parser, "--json", "Print each estimator's metrics, and the verdict, as JSON.")
    group = parser.add_argument_group("estimating")
    add_names(
        group, "--estimators", "Of is, wis, dm, dr and, for pages, iips. Default: all that apply.", metavar="NAME"
    )
    add_number(group, "--gamma", "The discount. Default: 1.", default=1.0)
    add_number(group, "--confidence", "The level of the intervals. Default: 0.95.", default=0.95)
    add_number(group, "--max-weight", "A bound on the importance weights, logged or not.")
    add_number(group, "--min-probability", "The logging policy's floor, which gives such a bound.")
    add_number(group, "--seed", "For the folds and the model. Default: 0.", default=0)
    text = "What one step could pay. Default: as in the log."
    group.add_argument("--reward-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help=text)
    clusters = group.add_mutually_exclusive_group()
    clusters.add_argument(
        "--cluster", metavar="COLUMN", help="Rows that share it aren't independent. Default: user_id or the like."
    )
    clusters.add_argument("--no-cluster", dest="cluster", action="store_const", const=False, help="All rows are.")
    add_policy_flags(parser)
    add_log_flags(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    import_tensorflow()
    estimators = arguments.estimators and [name for names in arguments.estimators for name in names.split(",") if name]
    in_pieces = bool(estimators) and {name.lower() for name in estimators} <= {"is", "wis"}
    log, policy = _log_and_policy(arguments, in_pieces)
    names = "confidence", "reward_range", "max_weight", "cluster", "seed"
    options = {name: getattr(arguments, name) for name in names}
    report = tfrl.ope.compare(log, {arguments.policy: policy}, arguments.gamma, estimators, **options)
    if arguments.json:
        found, verdict = report.metrics[arguments.policy], {"verdict": report.verdicts[arguments.policy]}
        print(json.dumps({name: {key: _finite(x) for key, x in one.items()} | verdict for name, one in found.items()}))
    else:
        print(f"{summary_of(log)}\n{report}")


def _log_and_policy(arguments: argparse.Namespace, in_pieces: bool) -> tuple[AnyLog, object]:
    """If `--policy` names both a column and a folder, the column wins. ./ before the name means the folder."""
    name, floor = arguments.policy, arguments.min_probability
    if name != "uniform" and holds_agent(name):
        agent, policy = chosen_policy(Path(name), arguments)
        log = read_log(arguments, agent, floor, in_pieces=in_pieces)
        if name not in (log.extras if isinstance(log, tfrl.logs.Log) else log.extra_names):
            _add_new_items(agent, log)
            return log, policy
    log = read_log(arguments, None, floor, in_pieces=in_pieces)
    policy = _uniform(log) if name == "uniform" else _column(log, name)
    if arguments.best or arguments.explore or arguments.greedy:
        raise ValueError(f"--best, --explore and --greedy are for a saved agent, but --policy is {name!r}.")
    return log, policy


def _add_new_items(agent: AnyAgent, log: AnyLog) -> None:
    """A bandit with candidates would have been told of a new item before it was on offer. Its save stays as it is."""
    spec = log.action_spec
    if (
        isinstance(agent, tfrl.bandits.Bandit)
        and agent.problem.candidates_key
        and isinstance(spec, tfrl.specs.CategoricalSpec)
    ):
        known = getattr(agent.action_spec, "positions", range(agent.problem.arms))
        new = [name for name in spec.values if name not in known]
        agent.add_arms(spec.to_frame().loc[new, agent.items.columns] if isinstance(spec, tfrl.specs.ItemsSpec) else new)


def _uniform(log: AnyLog) -> tfrl.policies.Policy:
    if any(part.kind == "unbounded" for part in tfrl.specs.Actions(log.action_spec).parts):
        raise ValueError(
            "The actions are continuous, so the uniform policy needs their bounds: --action-range LOW HIGH."
        )
    return tfrl.policies.UniformPolicy(log.observation_spec, log.action_spec)


def _column(log: AnyLog, name: str) -> Array:
    import numpy as np

    from tfrl.ope.targets import new_probabilities
    from tfrl.tables.column import Column, listed
    from tfrl.tables.names import column_named

    if isinstance(log, tfrl.logs.ScannedLog):
        return np.concatenate([_column(piece, name) for piece in log.pieces("Reading the policy")])
    columns: dict[str, Array] = dict(log.extras)
    if isinstance(logged := log.meta.columns.get("probability"), str):
        columns[logged] = log.probabilities
    if not isinstance(found := column_named(list(columns), name), str):
        raise ValueError(
            f"--policy must be uniform, a saved agent's folder or a column, but is {name!r}. "
            f"The columns left are {listed(list(columns))}."
        )
    return new_probabilities(Column(columns[found], f"the column {found!r}", log.meta.where), log)


def _finite(number: object) -> object:
    """JSON has no NaN."""
    return None if isinstance(number, float) and not math.isfinite(number) else number
