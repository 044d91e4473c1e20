"""Decisions with updates per second of LinUCB, beside its peers. Run it on an idle machine."""

import argparse
import statistics
import sys
from typing import Any

import harness

ONE_KERNEL = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
IN_GRAPH = {"rounds": 100_000, "in_graph": True}
VOWPAL = ("vowpalwabbit", {"rounds": 10_000, "flags": "--cb_explore {arms} --epsilon 0.05"})

ONE = [("tfrl", {"rounds": 2000}), ("mabwiser", {"rounds": 400}), ("tf-agents", {"rounds": 40})]
BATCHES = [
    (package, {"rounds": 256 * calls, "batch": 256})
    for package, calls in {"tfrl": 200, "mabwiser": 200, "tf-agents": 10}.items()
]
# The work, and each package with its settings. The first is tfrl.
ROWS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "from Python, one at a time": ONE,
    "from Python, batches of 256": BATCHES,
    "in the graph, one at a time": [("tfrl", IN_GRAPH), VOWPAL],
    "the same, with the XLA flag": [("tfrl", {**IN_GRAPH, "environment": {"XLA_FLAGS": ONE_KERNEL}}), VOWPAL],
}


def python_for(package: str) -> Any:
    if package == "tfrl":
        return sys.executable
    return harness.peers_python("tf_agents" if package == "tf-agents" else "bandit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="Timed runs of each library on each row.")
    repeats = parser.parse_args().repeats

    print(f"{harness.processor()}; runs of each: {repeats}\n")
    print("| work | library | rounds/s, median (range) | tfrl's ratio |\n|---|---|---|---|")
    for title, contestants in ROWS.items():
        work = {"task": "linear", "agent": "LinUCB"}
        entries = {name: (python_for(name), "bandit_contestant.py", name, work | own) for name, own in contestants}
        results = {package: runs[1:] for package, runs in harness.race(entries, repeats).items()}
        rates = {package: [run["rounds_per_second"] for run in runs] for package, runs in results.items()}
        print(f"| {title} | tfrl | {harness.median_and_range(rates['tfrl'])} | |")
        for package in list(rates)[1:]:
            peer, ratio = results[package][0], statistics.median(rates["tfrl"]) / statistics.median(rates[package])
            speed = harness.median_and_range(rates[package])
            print(f"| | {package} ({peer['version']}) | {speed} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
