"""`tfrl ope`."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli._flags import value
from tfrl.cli._logs import add_log_flags, read_log
from tfrl.cli._startup import import_tensorflow


def add_command(commands: Any, arguments: list[str]) -> None:
    summary = "judge a policy from a log, against the policy that wrote it"
    parser = commands.add_parser("ope", help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
    parser.add_argument("log", type=Path, nargs="+", help="CSV, JSON Lines or Parquet files, archives or folders.")
    parser.add_argument(
        "--policy",
        default="uniform",
        metavar="uniform|COLUMN",
        help="uniform, which is the default, or the column with the new policy's probability of each logged action.",
    )
    parser.add_argument("--json", action="store_true", help="Print each estimator's metrics as JSON.")
    group = parser.add_argument_group("estimating")
    group.add_argument(
        "--estimators",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="Of is, wis, dm and dr. Default: all that apply.",
    )
    for flag, default, text in [
        ("--gamma", 1.0, "The discount. Default: 1."),
        ("--confidence", 0.95, "The level of the intervals. Default: 0.95."),
        ("--max-weight", None, "A bound on the importance weights, logged or not."),
        ("--seed", 0, "For the folds and the model. Default: 0."),
    ]:
        group.add_argument(flag, type=value, default=default, metavar="N", help=text)
    group.add_argument(
        "--reward-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="What one step could pay. Default: as in the log.",
    )
    add_log_flags(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    import_tensorflow()
    log = read_log(arguments)
    policy = _uniform(log) if arguments.policy == "uniform" else _column(log, arguments.policy)
    estimators = arguments.estimators and [name for names in arguments.estimators for name in names.split(",") if name]
    options = {name: getattr(arguments, name) for name in ("confidence", "reward_range", "max_weight", "seed")}
    report = tfrl.ope.compare(log, {arguments.policy: policy}, arguments.gamma, estimators, **options)
    if arguments.json:
        found = report.metrics[arguments.policy]
        print(json.dumps({name: {key: _finite(x) for key, x in metrics.items()} for name, metrics in found.items()}))
    else:
        print(f"{_summary(log)}\n{report}")


def _uniform(log: Any) -> Any:
    if tfrl.specs.Actions(log.action_spec).kind == "unbounded":
        raise ValueError(
            "The actions are continuous, so the uniform policy needs their bounds: --action-range LOW HIGH."
        )
    return tfrl.policies.UniformPolicy(log.observation_spec, log.action_spec)


def _column(log: Any, name: str) -> Any:
    from tfrl.logs._cells import Column
    from tfrl.logs._roles import named
    from tfrl.logs._table import listed
    from tfrl.ope._forms import new_probabilities

    columns = dict(log.extras)
    if "probability" in log._names:
        columns[log._names["probability"]] = log.probabilities
    if not isinstance(found := named(list(columns), name, several=False), str):
        raise ValueError(
            f"--policy must be uniform or a column, but is {name!r}. The columns left are {listed(list(columns))}."
        )
    return new_probabilities(Column(columns[found], f"the column {found!r}", log._where), log)


def _summary(log: Any) -> str:
    """What was read, so that a wrong guess is seen."""
    from tfrl.logs._roles import columns_of

    roles = []
    for role, found in log._names.items():
        first, *more = columns_of({role: found})
        roles.append(f"{role} {first!r}" + f" and {len(more)} more" * bool(more))
    actions = tfrl.specs.Actions(log.action_spec)
    kind = f"{actions.choices:,} actions" if actions.kind == "discrete" else f"{actions.kind} actions"
    return f"Read {len(log):,} rows with {kind}" + f": {', '.join(roles)}" * bool(roles) + "."


def _finite(number: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(number, float) and not math.isfinite(number) else number
