"""The time and memory of `tfrl fit` and `tfrl ope` on folders of Parquet files with a million rows each."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd
from log_speed import peak

ROWS, FILES = 10**6, (5, 10, 20)
FEATURES = ["--observation", "age", "spend", "country"]


def clicks(seed: int) -> pd.DataFrame:
    """Ten items, a million users, and one age in twenty blank."""
    rng = np.random.default_rng(seed)
    chances = np.arange(1, 11) / 55
    items, age = rng.choice(10, ROWS, p=chances), rng.integers(18, 90, ROWS)
    return pd.DataFrame(
        {
            "user_id": rng.integers(10**6, size=ROWS),
            "age": np.where(rng.random(ROWS) < 0.05, np.nan, age),
            "spend": rng.gamma(2, 20, ROWS).round(2),
            "country": rng.choice(np.array(["PT", "NA", "DE", "JP", "BR"], object), ROWS),
            "item": np.array([f"sku{i}" for i in range(10)], object)[items],
            "click": 1 * (rng.random(ROWS) < 0.02 + 0.03 * (items == age // 10)),
            "propensity": chances[items],
        }
    )


def measure(work: dict[str, Any]) -> dict[str, float]:
    """Importing TensorFlow counts towards the memory, but not the time."""
    import tensorflow  # noqa: F401

    from tfrl.cli import main

    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        if main(work["command"]):
            sys.exit(1)
    return {"seconds": time.perf_counter() - start, "megabytes": peak()}


def main() -> None:
    print(f"{harness.processor()}\n")
    print("| rows | `tfrl fit`, s | its peak, MB | `tfrl ope`, s | its peak, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for count in FILES:
            for name, first in [("learnt", 0), ("judged", 100)]:
                Path(folder, name).mkdir(exist_ok=True)
                for i in range(count):
                    if not (path := Path(folder, name, f"{i}.parquet")).exists():
                        clicks(first + i).to_parquet(path)
            fit = ["fit", "linucb", f"{folder}/learnt", *FEATURES, "--out", f"{folder}/{count}"]
            judge = ["ope", f"{folder}/judged", "--policy", f"{folder}/{count}", "--estimators", "is", "wis"]
            found = [harness.run(sys.executable, __file__, "tfrl", {"command": command}) for command in (fit, judge)]
            cells = " | ".join(f"{one['seconds']:.0f} | {one['megabytes']:,.0f}" for one in found)
            print(f"| {count} million | {cells} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(json.loads(sys.argv[2]))))
    else:
        main()
