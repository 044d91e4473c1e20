"""CatalogBandit with default options beside Vowpal Wabbit's best setting: regret, right tags, speed and scale."""

import argparse
import functools
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness

SCRIPT, VOWPAL = "catalog_contestant.py", "vowpalwabbit"
TAG_TABLES = {"Bibtex": "bibtex.csv.gz", "Delicious": "delicious.csv.gz"}
# Each follows `--cb_explore_adf -q ua -b 22`. Vowpal Wabbit gets them all, and keeps the best for each task.
SETTINGS = [
    "--squarecb --gamma_scale 1000",
    "--squarecb --gamma_scale 100",
    "--squarecb --gamma_scale 10",
    "--squarecb --gamma_scale 1000 -l 2",
]
# The setting is chosen on a seed that isn't reported, or the best of many would also be the luckiest.
TUNING_SEED = 100
FEEDS = {"text": "from text", "parsed": "items parsed once", "chosen": "and learning from the chosen item alone"}

Work = dict[str, Any]


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.packages = [arguments.only] if arguments.only else ["tfrl", VOWPAL]
        self.shop = {"shop": str(arguments.shop.resolve())}
        lines = arguments.results.read_text().splitlines() if arguments.results and arguments.results.exists() else []
        self.finished = [json.loads(line) for line in lines]

    @functools.cached_property
    def peers(self) -> Path:
        return self.arguments.peers or harness.peers_python("bandit")

    def python(self, package: str) -> Path | str:
        return self.peers if package == VOWPAL else sys.executable

    def score(self, package: str, work: Work) -> float:
        """Of one run. Vowpal Wabbit's are slow and repeatable, so none is made twice."""
        for run in self.finished:
            if run["package"] == package == VOWPAL and run["work"] == work:
                return run["score"]
        run = {"package": package, "work": work} | harness.run(self.python(package), SCRIPT, package, work)
        self.finished.append(run)
        if self.arguments.results:
            with self.arguments.results.open("a") as file:
                print(json.dumps(run), file=file)
        return run["score"]

    def compare(self, tasks: dict[str, tuple[Work, Work]], best: Callable[..., str], form: str) -> None:
        """Prints a table of scores. Each task has its work, and the work on which Vowpal Wabbit is tuned for it."""
        print("| task | library | mean | each seed | tfrl's ratio |\n|---|---|---|---|---|")
        tried = {}
        for title, (work, tuning) in tasks.items():
            means = {}
            for package in self.packages:
                name, own = package, {}
                if package == VOWPAL:
                    tuning = tuning | {"feed": "parsed", "seed": TUNING_SEED}
                    trials = {flags: self.score(VOWPAL, tuning | {"flags": flags}) for flags in self.arguments.settings}
                    own = {"feed": "parsed", "flags": best(trials, key=trials.get)}
                    name = f"{VOWPAL}, `{own['flags']}`"
                    if trials not in tried.values():
                        tried[title] = trials
                scores = [self.score(package, work | own | {"seed": seed}) for seed in range(self.arguments.seeds)]
                means[package] = statistics.mean(scores)
                each = ", ".join(f"{score:{form}}" for score in scores)
                ratio = f"{means['tfrl'] / means[VOWPAL]:.2f}" if len(means) == 2 else ""
                print(f"| {title} | {name} | {means[package]:{form}} | {each} | {ratio} |", flush=True)
        if tried:
            print(f"\n| setting, on seed {TUNING_SEED} | {' | '.join(tried)} |\n{'|---' * (len(tried) + 1)}|")
            for flags in self.arguments.settings:
                print(f"| `{flags}` | {' | '.join(f'{trials[flags]:{form}}' for trials in tried.values())} |")

    def regret(self) -> None:
        print("Regret on the shop over 10 days of 10,000 visits in batches of 500, where uniform choice has 100\n")
        one = {"job": "regret", "slots": 1} | self.shop
        tasks = {"one item" if k == 1 else f"pages of {k}": (one | {"slots": k}, one) for k in self.arguments.slots}
        self.compare(tasks, min, ".1f")

    def tags(self) -> None:
        if not self.arguments.data:
            print("The tags are skipped without --data.")
            return
        print("Share of right tags over 30,000 rounds in batches of 50\n")
        folder = self.arguments.data.resolve()
        works = {title: {"job": "tags", "table": str(folder / file)} for title, file in TAG_TABLES.items()}
        self.compare({title: (work, work) for title, work in works.items()}, max, ".3f")

    def speed(self) -> None:
        print(f"{harness.processor()}; runs of each: {self.arguments.repeats}\n")
        print("| work | library | a second, median (range) | first call, s | tfrl's ratio |\n|---|---|---|---|---|")
        # The work, its size for tfrl, and its size for each way of feeding Vowpal Wabbit.
        rows = [
            ("visits decided and learnt from", "throughput", "batches", 10, {"text": 1, "parsed": 2, "chosen": 2}),
            ("one decision among 10,000 items", "latency", "decisions", 200, {"text": 3, "parsed": 10}),
        ]
        for title, job, unit, size, feeds in rows:
            work, entries = {"job": job, "seed": 0} | self.shop, {}
            if "tfrl" in self.packages:
                entries["tfrl"] = (sys.executable, SCRIPT, "tfrl", work | {unit: size})
            if VOWPAL in self.packages:
                for feed, count in feeds.items():
                    own = {unit: count, "feed": feed, "flags": self.arguments.settings[0]}
                    entries[feed] = (self.peers, SCRIPT, VOWPAL, work | own)
            medians = {}
            for entry, (first, *runs) in harness.race(entries, self.arguments.repeats).items():
                rates = [run["per_second"] for run in runs]
                medians[entry] = statistics.median(rates)
                name = f"{VOWPAL} ({first['version']}), {FEEDS[entry]}" if entry in FEEDS else entry
                ratio = f"{medians['tfrl'] / medians[entry]:.1f}" if entry in FEEDS and "tfrl" in medians else ""
                cells = [title, name, harness.median_and_range(rates), f"{first['first_call']:.2f}", ratio]
                print(f"| {' | '.join(cells)} |", flush=True)

    def scale(self) -> None:
        if "tfrl" not in self.packages:
            print("Scale is measured only for tfrl.")
            return
        work = {"job": "scale", "seed": 0, "items": 100_000, "users": 1_000_000, "candidates": [100, 1000, 10_000]}
        result = harness.run(sys.executable, SCRIPT, "tfrl", work | self.shop)
        print(
            f"{work['items']:,} items, and a visit from each of {work['users']:,} users: "
            f"{result['seconds']:.0f} s, and {result['megabytes']:,.0f} MB at the peak\n"
        )
        print("| candidates | ms a decision, alone | in batches of 100 |\n|---|---|---|")
        for count, alone, together in result["decisions"]:
            print(f"| {count:,} | {1000 * alone:.2f} | {1000 * together:.3f} |")


def main() -> None:
    jobs = ["regret", "tags", "speed", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs, help="Run `speed` on an idle machine.")
    parser.add_argument("--only", choices=["tfrl", VOWPAL])
    parser.add_argument(
        "--shop",
        type=Path,
        default=harness.HERE.parent / "tfrl/envs/_shop.py",
        help="A Python file with a class `Shop` that has the interface of `tfrl.envs.Shop`, which is the default.",
    )
    parser.add_argument(
        "--data", type=Path, help=f"A folder with {' and '.join(TAG_TABLES.values())}. Without it they are skipped."
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--slots", type=int, nargs="+", default=[1, 3], help="The sizes of pages, for regret.")
    parser.add_argument("--repeats", type=int, default=5, help="Timed runs of each library, for speed.")
    parser.add_argument(
        "--settings", nargs="+", default=SETTINGS, help="Vowpal Wabbit's flags, each set in quotes. The first is timed."
    )
    parser.add_argument(
        "--results",
        type=Path,
        help="A file that gets a line of JSON for each finished score. Vowpal Wabbit's runs in it are not repeated.",
    )
    parser.add_argument("--peers", type=Path, help="A Python that has vowpalwabbit and pandas. By default one is made.")
    arguments = parser.parse_args()

    benchmark = Benchmark(arguments)
    for job in arguments.jobs:
        getattr(benchmark, job)()
        print(flush=True)


if __name__ == "__main__":
    main()
