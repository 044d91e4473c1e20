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
# Each contestant's package, and what runs the environment. The peers have only gymnasium.
CONTESTANTS = {
    "tfrl": ("tfrl", "gymnasium"),
    "tfrl, in the graph": ("tfrl", "tf"),
    "SBX": ("sbx-rl", "gymnasium"),
    "Stable-Baselines3": ("stable-baselines3", "gymnasium"),
}


def pendulum(agent: str, width: int, every: int, **options: Any) -> dict[str, Any]:
    options |= {"hidden_sizes": [width] * 2, "batch_size": 256, "learning_starts": 300}
    options |= {"train_every": every, "gradient_steps": every}
    title = f"{agent} {width}x{width}, " + ("1 update a step" if every == 1 else f"{every} updates every {every} steps")
    work = {"title": title, "agent": agent, "env": "Pendulum-v1", "num_envs": 1, "options": options}
    return work | {"warm_up": 200, "steps": 2000, "updates": 2000}


WORK = {
    "sac": pendulum("SAC", 256, 1),
    "sac-rounds": pendulum("SAC", 256, 50),
    "sac-small": pendulum("SAC", 64, 1),
    "td3": pendulum("TD3", 256, 1, action_noise=0.1),
    "dqn": {
        "title": "DQN 256x256, 128 updates every 256 steps",
        "agent": "DQN",
        "env": "CartPole-v1",
        "num_envs": 1,
        "warm_up": 512,
        "steps": 10_240,
        "updates": 5120,
        "options": {
            "hidden_sizes": [256, 256],
            "batch_size": 64,
            "learning_starts": 256,
            "learning_rate": 1e-3,
            "train_every": 256,
            "gradient_steps": 128,
            "target_update_interval": 128,
            "epsilon_start": 0.04,
            "epsilon_end": 0.04,  # The peers skip the network when they explore.
        },
    },
    "ppo": {
        "title": "PPO 64x64, 8 environments x 128 steps",
        "agent": "PPO",
        "env": "CartPole-v1",
        "num_envs": 8,
        "warm_up": 2048,
        "steps": 102_400,
        "updates": 1600,
        "options": {"hidden_sizes": [64, 64], "batch_size": 256, "rollout_steps": 128, "epochs": 4},
    },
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
    if result["updates"] != work["updates"]:
        sys.exit(f"{library} made {result['updates']} updates and not {work['updates']}, so the work isn't the same.")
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

    rows = ["| work | library | steps/s, median (range) | x SBX | x SB3 | compile, s |", "|---" * 6 + "|"]
    for work in map(WORK.__getitem__, arguments.work):
        results: dict[str, list[dict[str, Any]]] = {name: [] for name in CONTESTANTS}
        for seed in range(arguments.repeats):  # Alternating, because a machine's speed drifts.
            for name, (library, backend) in CONTESTANTS.items():
                python = sys.executable if library == "tfrl" else peers
                results[name].append(run(python, library, {**work, "seed": seed, "backend": backend}))
                print(f"{work['title']}, {name}: {results[name][-1]['steps_per_second']:.0f} steps/s", file=sys.stderr)
        rates = {name: sorted(result["steps_per_second"] for result in runs) for name, runs in results.items()}
        medians = {name: statistics.median(each) for name, each in rates.items()}
        for name, runs in results.items():
            ours = name.startswith("tfrl")
            cells = [
                work["title"] if name == "tfrl" else "",
                name if ours else f"{name} {runs[0]['version']}",
                f"{medians[name]:,.0f} ({rates[name][0]:,.0f} to {rates[name][-1]:,.0f})",
                *(f"{medians[name] / medians[peer]:.2f}" if ours else "" for peer in ("SBX", "Stable-Baselines3")),
                f"{statistics.median(result['compile_seconds'] for result in runs):.1f}",
            ]
            rows.append(f"| {' | '.join(cells)} |")
    print(f"{processor()}; runs of each: {arguments.repeats}\n", *rows, sep="\n")


if __name__ == "__main__":
    main()
