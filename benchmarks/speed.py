"""Steps per second of tfrl, SBX and Stable-Baselines3 on the same work. Run it on an idle machine."""

import argparse
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
LIBRARIES = {"tfrl": "tfrl", "SBX": "sbx-rl", "Stable-Baselines3": "stable-baselines3"}

_SAC = {"env": "Pendulum-v1", "batch_size": 256, "steps": 2000}
WORK = {
    "sac": {**_SAC, "title": "SAC 256x256, 1 update a step", "hidden_sizes": [256, 256], "round": 1},
    "sac-rounds": {**_SAC, "title": "SAC 256x256, 50 updates every 50 steps", "hidden_sizes": [256, 256], "round": 50},
    "sac-small": {**_SAC, "title": "SAC 64x64, 1 update a step", "hidden_sizes": [64, 64], "round": 1},
}


def peers_python() -> Path:
    """The interpreter of the peers' own environment, which is set up whenever peers.txt changes."""
    folder, wanted = HERE / ".venv", HERE / "peers.txt"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    installed = folder / wanted.name
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        print(f"Installing the peers into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, installed)
    return python


def run(python: Path | str, library: str, work: dict[str, Any]) -> dict[str, Any]:
    # These two pin OpenBLAS to an older processor, which would slow only some contestants.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    environment["CUDA_VISIBLE_DEVICES"] = "-1"
    command = [python, HERE / "contestant.py", library, json.dumps(work)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr}")
    result = json.loads(done.stdout.splitlines()[-1])
    if result["updates"] != work["steps"]:
        sys.exit(f"{library} made {result['updates']} updates in {work['steps']} steps, so the work isn't the same.")
    return result


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    return f"{name}, {os.cpu_count()} cores"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK), help="Which rows to run.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs of each library on each row.")
    arguments = parser.parse_args()
    peers = peers_python()

    rows = ["| work | library | steps/s, median (range) | tfrl's lead | compile, s |", "|---|---|---|---|---|"]
    for work in map(WORK.__getitem__, arguments.work):
        results: dict[str, list[dict[str, Any]]] = {name: [] for name in LIBRARIES}
        for seed in range(arguments.repeats):  # Alternating, because a machine's speed drifts.
            for name, library in LIBRARIES.items():
                results[name].append(run(sys.executable if name == "tfrl" else peers, library, {**work, "seed": seed}))
                print(f"{work['title']}, {name}: {results[name][-1]['steps_per_second']:.0f} steps/s", file=sys.stderr)
        ours = statistics.median(result["steps_per_second"] for result in results["tfrl"])
        for name, runs in results.items():
            rates = [result["steps_per_second"] for result in runs]
            rate, compile_time = statistics.median(rates), statistics.median(r["compile_seconds"] for r in runs)
            title, lead = (work["title"], "") if name == "tfrl" else ("", f"{ours / rate:.2f}x")
            rows.append(
                f"| {title} | {name} {runs[0]['version']} | {rate:.0f} ({min(rates):.0f} to {max(rates):.0f}) "
                f"| {lead} | {compile_time:.1f} |"
            )
    print(f"{processor()}; runs of each: {arguments.repeats}\n", *rows, sep="\n")


if __name__ == "__main__":
    main()
