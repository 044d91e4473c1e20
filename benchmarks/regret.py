"""The regret of each bandit with default options, beside Vowpal Wabbit's, where the uniform policy's is 100."""

import argparse
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import harness
from bandit_tasks import TUNED, UCI, UNSEEN

AGENTS = ["LinUCB", "LinearThompson", "NeuralLinear", "SquareCB", "EpsilonGreedy"]
# Vowpal Wabbit gets each of these, on raw and on standardised features, and keeps the best for each table.
VOWPAL = [
    "--cb_explore {arms} --epsilon 0.02",
    "--cb_explore_adf -q sa --epsilon 0.02",
    "--cb_explore_adf -q sa --squarecb",
    "--cb_explore_adf -q sa --squarecb --gamma_scale 100",
    "--cb_explore_adf -q sa --squarecb --gamma_scale 1000",
    "--cb_explore_adf -q sa --regcbopt --cb_min_cost -1 --cb_max_cost 0",
]


def regrets(python: Any, package: str, work: dict[str, Any]) -> list[float]:
    return [result["regret"] for result in harness.run(python, "bandit_contestant.py", package, work)]


def best_vowpal(python: Any, work: dict[str, Any]) -> tuple[list[float], str]:
    """The setting is chosen on a seed that isn't reported, or the best of many would also be the luckiest."""
    settings = [{"flags": flags, "standardize": scaled} for flags in VOWPAL for scaled in (False, True)]
    best = min(settings, key=lambda setting: regrets(python, "vowpalwabbit", {**work, **setting, "seeds": [100]}))
    return regrets(python, "vowpalwabbit", work | best), f"`{best['flags']}`" + ", standardised" * best["standardize"]


def cell(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f} ({max(values):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help=f"A folder with UCI's {' and '.join(UCI.values())}. Without it they are skipped."
    )
    parser.add_argument("--tasks", nargs="+", choices=TUNED + UNSEEN, default=TUNED + UNSEEN)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time.")
    arguments, peers = parser.parse_args(), harness.peers_python("bandit")

    print(f"Mean (worst) of {arguments.seeds} seeds\n")
    print(f"| table | {' | '.join(AGENTS)} | Vowpal Wabbit | its best setting |\n{'|---' * (len(AGENTS) + 3)}|")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = {}
        for task in (task for task in arguments.tasks if arguments.data or task not in UCI):
            work = {"task": task, "data": arguments.data, "seeds": list(range(arguments.seeds)), "in_graph": True}
            rows[task] = [pool.submit(best_vowpal, peers, work)]
            rows[task] += [pool.submit(regrets, sys.executable, "tfrl", {**work, "agent": agent}) for agent in AGENTS]
        for task, (vowpal, *ours) in rows.items():
            theirs, setting = vowpal.result()
            print(
                f"| {task} | {' | '.join(cell(run.result()) for run in ours)} | {cell(theirs)} | {setting} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
