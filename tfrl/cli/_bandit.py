"""`tfrl bandit`."""

import argparse
import json
import sys
import time
from pathlib import Path

import tfrl
from tfrl.cli import _agents
from tfrl.cli._flags import Commands, add_names, add_number
from tfrl.cli._logs import add_table_flags
from tfrl.internal import checks
from tfrl.internal.aliases import Json


def add_command(commands: Commands, arguments: list[str]) -> None:
    summary = "simulate a bandit on a labelled table, where the right label pays 1"
    parser = _agents.add_run_command(commands, arguments, "bandit", summary, _agents.BANDITS)
    parser.add_argument("file", type=Path, help="A CSV, a workbook or another table, with columns of numbers or text.")
    text = "The class's column: a name, a position from 0, or -1 for last."
    parser.add_argument("--label", required=True, metavar="COLUMN", help=text)
    add_number(parser, "--steps", "Rounds to play. Default: as many as there are rows.")
    add_number(parser, "--num-envs", "Rounds to decide between updates. Default: 1.", default=1)
    table = add_table_flags(parser)
    table.add_argument("--header", action=argparse.BooleanOptionalAction, help="Whether the first row has names.")
    add_names(table, "--ignore", "Columns to leave out.", default=[])
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    result = _simulate(arguments)
    if arguments.json:
        print(json.dumps(result))
        return
    print(
        f"Read {result['rows']:,} rows {'under a' if result['header'] else 'without a'} header: "
        f"{result['number_columns']} number and {result['text_columns']} text columns, and {result['arms']} labels.\n"
        f"Played {result['steps']:,} rounds of {result['agent']} in {result['seconds']:.0f} s.\n"
        f"Regret: {result['regret']:,.0f}, which is {result['relative_regret']:.1f}% of the uniform policy's.\n"
        f"Mean reward: {result['mean_reward']:.3f}, and {result['final_reward']:.3f} over the last tenth."
    )
    if arguments.out:
        print(f"Regret curve: {arguments.out / 'curve.png'}")


def _simulate(arguments: argparse.Namespace) -> dict[str, Json]:
    from tfrl.cli._tables import read_table
    from tfrl.tables.spelling import lookalikes
    from tfrl.training.run_folder import whole_history

    _agents.require_free(arguments)
    bandit = _agents.resumed_agent(arguments, arguments.out) if arguments.resume else None
    seed = getattr(arguments if bandit is None else bandit.config, "seed", None)
    flags = "header", "separator", "decimal", "encoding", "sheet", "categorical", "numeric", "ignore"
    how = {name: getattr(arguments, name) for name in flags}
    table = read_table(arguments.file, arguments.label, **how)
    if alike := lookalikes(table.labels.unique()):
        print(f"tfrl: warning: the labels {alike} look alike, but count as different classes.", file=sys.stderr)
    steps = len(table.labels) if arguments.steps is None else checks.count("--steps", arguments.steps)
    # Keyed by position, so that a run doesn't depend on what the columns are called.
    contexts = {f"text {i}": column for i, (_, column) in enumerate(table.categories.items())}
    contexts["numbers"] = table.numbers.to_numpy(float)
    env = tfrl.envs.TableBandit.from_labels(contexts, table.labels, seed, num_envs=arguments.num_envs)
    bandit = _agents.new_agent(arguments, env.observation_spec, env.action_spec) if bandit is None else bandit
    start = time.perf_counter()
    history = _agents.run(tfrl.train, bandit, env, max(steps - int(bandit.env_steps), 0), arguments)
    history = whole_history(arguments.out) if arguments.resume else history
    assert history.regret is not None
    rewards, regret = history.episode_returns, float(history.regret[-1])
    return {
        "agent": type(bandit).__name__,
        "rows": len(table.labels),
        "header": table.header,
        "number_columns": table.numbers.shape[1],
        "text_columns": table.categories.shape[1],
        "arms": int(table.labels.nunique()),
        "steps": len(rewards),
        "seconds": time.perf_counter() - start,
        "regret": regret,
        "relative_regret": 100 * regret / (len(rewards) * env.uniform_regret),
        "mean_reward": float(rewards.mean()),
        "final_reward": float(rewards[-max(len(rewards) // 10, 1) :].mean()),
    }
