"""What the agents score with default options: every seed, and the median."""

import argparse
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

SUITES = {
    "main": [
        ("DQN", "CartPole-v1", 100_000),
        ("BootstrappedDQN", "CartPole-v1", 30_000),
        ("PPO", "CartPole-v1", 100_000),
        ("DDPG", "Pendulum-v1", 20_000),
        ("TD3", "Pendulum-v1", 20_000),
        ("SAC", "Pendulum-v1", 20_000),
    ],
    # No default was chosen on these. They need gymnasium's extras box2d and mujoco.
    "unseen": [
        ("DQN", "Acrobot-v1", 100_000),
        ("PPO", "Acrobot-v1", 100_000),
        ("DQN", "LunarLander-v3", 200_000),
        ("PPO", "LunarLander-v3", 300_000),
        ("PPO", "InvertedPendulum-v5", 100_000),
        ("DDPG", "InvertedPendulum-v5", 30_000),
        ("TD3", "InvertedPendulum-v5", 30_000),
    ],
}


def score(agent: str, env: str, steps: int, seed: int, flags: list[str]) -> float:
    command = [sys.executable, "-m", "tfrl", "train", agent, env, "--steps", str(steps), "--seed", str(seed)]
    done = subprocess.run([*command, "--episodes", "100", "--json", *flags], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{agent} on {env} failed:\n{done.stderr}")
    return json.loads(done.stdout)["mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tfrl train.", allow_abbrev=False)
    parser.add_argument("--suite", choices=SUITES, default="main")
    parser.add_argument("--agents", nargs="+", type=str.upper, help="Only these agents' rows.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time.")
    arguments, flags = parser.parse_known_args()

    rows = [row for row in SUITES[arguments.suite] if not arguments.agents or row[0].upper() in arguments.agents]
    print("| agent | task | steps | each seed | median |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = [[pool.submit(score, *row, seed, flags) for seed in range(arguments.seeds)] for row in rows]
        for (agent, env, steps), seeds in zip(rows, runs, strict=True):
            means = [run.result() for run in seeds]
            each = ", ".join(f"{mean:.0f}" for mean in means)
            print(f"| {agent} | {env} | {steps:,} | {each} | {statistics.median(means):.0f} |", flush=True)


if __name__ == "__main__":
    main()
