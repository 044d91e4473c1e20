"""The time and memory of `tfrl ope` with the two importance-sampling estimators, beside pandas reading the same CSV."""

import contextlib
import io
import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd

RUNS = 7
FLAGS = ["--policy", "uniform", "--estimators", "is", "wis", "--json"]


def clicks(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(80, 2.0))
    items, countries = rng.choice(80, rows, p=chances), np.array(["PT", "NA", "DE", "JP", "BR"], object)
    features = {
        "age": rng.integers(18, 90, rows),
        "country": rng.choice(countries, rows),
        "spend": rng.gamma(2, 20, rows).round(2),
    }
    return pd.DataFrame(
        {**features, "item": items, "click": 1 * (rng.random(rows) < 0.03), "propensity": chances[items]}
    )


def episodes(rows: int, long: int) -> pd.DataFrame:
    """Of two steps each, after one that is `long`."""
    rng = np.random.default_rng(0)
    ids = np.maximum((np.arange(rows) - long) // 2 + 1, 0)
    return pd.DataFrame(
        {"episode": ids, "action": rng.integers(2, size=rows), "reward": rng.random(rows), "propensity": 0.5}
    )


FILES = {
    "6 columns, a million rows": lambda: clicks(10**6),
    "6 columns, ten million rows": lambda: clicks(10**7),
    "only item, click and propensity, a million rows": lambda: clicks(10**6).iloc[:, 3:],
    "a million steps, in episodes of 2": lambda: episodes(10**6, 2),
    "the same, but half of them in one episode": lambda: episodes(10**6, 500_000),
}


def measure(library: str, work: dict[str, str]) -> dict[str, float]:
    """Start-up is set aside by running on a small file first."""

    def run(path: str) -> None:
        if library == "pandas":
            pd.read_csv(path)
            return
        from tfrl.cli import main

        with contextlib.redirect_stdout(io.StringIO()):
            if main(["ope", path, *FLAGS]):
                sys.exit(1)

    run(work["small"])
    before, start = peak(), time.perf_counter()
    run(work["path"])
    return {"seconds": time.perf_counter() - start, "megabytes": peak() - before}


def peak() -> float:
    """In MB. Linux hands a parent's `ru_maxrss` on to its child, but not this figure."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1000
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    print(f"{harness.processor()}, pandas {pd.__version__}\n")
    print("| file | `tfrl ope`, s | `pandas.read_csv`, s | ratio | tfrl's added memory, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        work = {"path": f"{folder}/log.csv", "small": f"{folder}/small.csv"}
        for name, make in FILES.items():
            (frame := make()).to_csv(work["path"], index=False)
            frame[-100:].to_csv(work["small"], index=False)
            runs = [
                [harness.run(sys.executable, __file__, who, work) for who in ("tfrl", "pandas")] for _ in range(RUNS)
            ]
            ours, theirs = ([run[i]["seconds"] for run in runs] for i in range(2))
            ratio = statistics.median(ours) / statistics.median(theirs)
            times = " | ".join(harness.median_and_range(seconds, ".2f") for seconds in (ours, theirs))
            print(f"| {name} | {times} | {ratio:.1f} | {max(run[0]['megabytes'] for run in runs):,.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))
    else:
        main()
