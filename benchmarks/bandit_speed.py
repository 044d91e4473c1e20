"""Decisions with updates per second of LinUCB, beside MABWiser and Vowpal Wabbit. Run it on an idle machine."""

import argparse
import statistics
import sys
from typing import Any

import harness

ONE_KERNEL = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
IN_GRAPH = {"rounds": 300_000, "in_graph": True, "warm_up": 5000}
VOWPAL = ("vowpalwabbit", {"rounds": 30_000, "flags": "--cb_explore {arms} --epsilon 0.05"})

# The work, the package, and its settings. The first of each pair is tfrl.
PAIRS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "from Python, one at a time": [("tfrl", {"rounds": 10_000}), ("mabwiser", {"rounds": 2000})],
    "from Python, batches of 256": [
        (package, {"rounds": 256 * 800, "batch": 256, "warm_up": 2560}) for package in ("tfrl", "mabwiser")
    ],
    "in the graph, one at a time": [("tfrl", IN_GRAPH), VOWPAL],
    "the same, with the XLA flag": [("tfrl", {**IN_GRAPH, "environment": {"XLA_FLAGS": ONE_KERNEL}}), VOWPAL],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9, help="Runs of each library on each row.")
    repeats, peers = parser.parse_args().repeats, harness.peers_python("bandit")

    print(f"{harness.processor()}; runs of each: {repeats}\n")
    print("| work | tfrl | peer | its speed | ratio |\n|---|---|---|---|---|")
    for title, pair in PAIRS.items():
        results: dict[str, list[Any]] = {package: [] for package, _ in pair}
        for seed in range(repeats):  # Alternating, because a machine's speed drifts.
            for package, settings in pair:
                work = {"task": "linear", "agent": "LinUCB", "warm_up": 200, "seeds": [seed], **settings}
                python = sys.executable if package == "tfrl" else peers
                results[package] += harness.run(python, "bandit_contestant.py", package, work)
        ours, theirs = ([result["rounds_per_second"] for result in runs] for runs in results.values())
        peer = f"{pair[1][0]} {results[pair[1][0]][0]['version']}"
        ratio = f"{statistics.median(ours) / statistics.median(theirs):.1f}"
        cells = [title, harness.median_and_range(ours), peer, harness.median_and_range(theirs), ratio]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
