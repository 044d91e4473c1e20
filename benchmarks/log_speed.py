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
from typing import Any

import harness
import numpy as np
import pandas as pd

RUNS = 11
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


def measure(work: dict[str, str]) -> dict[str, Any]:
    """Both take turns in one process. Start-up is set aside by running on a small file first."""
    from tfrl.cli import main

    def judge(path: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            if main(["ope", path, *FLAGS]):
                sys.exit(1)

    judge(work["small"])
    before = peak()
    judge(work["path"])
    found: dict[str, Any] = {"megabytes": peak() - before, "tfrl": [], "pandas": []}
    for name, run in [("pandas", pd.read_csv), ("tfrl", judge)] * RUNS:
        start = time.perf_counter()
        run(work["path"])
        found[name].append(time.perf_counter() - start)
    return found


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
            found = harness.run(sys.executable, __file__, "tfrl", work)
            ratio = statistics.median(found["tfrl"]) / statistics.median(found["pandas"])
            times = " | ".join(harness.median_and_range(found[who], ".2f") for who in ("tfrl", "pandas"))
            print(f"| {name} | {times} | {ratio:.1f} | {found['megabytes']:,.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(json.loads(sys.argv[2]))))
    else:
        main()
