"""What the agents score, on every seed: with the presets, beside the published scores, or with default options."""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import tfrl.cli

# Each row has an agent, a task, the steps, and the score in RL Baselines3 Zoo's benchmark table.
SUITES: dict[str, list[tuple[str, str, int, int | None]]] = {
    "classic": [
        ("DQN", "CartPole-v1", 50_000, 500),
        ("PPO", "CartPole-v1", 100_000, 500),
        ("DQN", "Acrobot-v1", 100_000, -77),
        ("DQN", "MountainCar-v0", 120_000, -101),
        ("SAC", "Pendulum-v1", 20_000, -157),
        ("TD3", "Pendulum-v1", 20_000, -152),
        ("DDPG", "Pendulum-v1", 20_000, -152),
        ("PPO", "Pendulum-v1", 100_000, -172),
    ],
    "box2d": [("PPO", "LunarLander-v3", 1_000_000, 242)],
    "mujoco": [("PPO", "HalfCheetah-v5", 1_000_000, 5819), ("PPO", "Hopper-v5", 1_000_000, 2410)],
    "defaults": [
        ("DQN", "CartPole-v1", 100_000, None),
        ("BootstrappedDQN", "CartPole-v1", 30_000, None),
        ("PPO", "CartPole-v1", 100_000, None),
        ("DDPG", "Pendulum-v1", 20_000, None),
        ("TD3", "Pendulum-v1", 20_000, None),
        ("SAC", "Pendulum-v1", 20_000, None),
    ],
}


def train(agent: str, env: str, steps: int, seed: int, flags: list[str]) -> dict[str, float]:
    """`tfrl train`, in this process, so that seeds share what XLA has compiled."""
    command = ["train", agent, env, "--steps", str(steps), "--seed", str(seed), "--episodes", "100", "--json", *flags]
    with contextlib.redirect_stdout(io.StringIO()) as result, contextlib.redirect_stderr(io.StringIO()) as errors:
        failed = tfrl.cli.main(command)
    if failed:
        sys.exit(f"{agent} on {env} failed:\n{errors.getvalue()}")
    return json.loads(result.getvalue())


def take_a_core(numbers: Any) -> None:
    """Runs that share cores lose much time to each other's threads."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[numbers.get() % len(cores)]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tfrl train.", allow_abbrev=False)
    parser.add_argument("--suite", choices=SUITES, default="classic", help="box2d and mujoco are gymnasium's extras.")
    parser.add_argument("--only", nargs="+", default=[], help="Only the rows with all these names, as: DQN Acrobot-v1.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time.")
    arguments, flags = parser.parse_known_args()
    flags += ["--no-preset"] * (arguments.suite == "defaults")

    rows = [row for row in SUITES[arguments.suite] if set(arguments.only) <= set(row)]
    print("| agent | task | steps | each seed | median | published | seconds |\n" + "|---" * 7 + "|")
    numbers: Any = multiprocessing.Queue()
    for number in range(arguments.jobs):
        numbers.put(number)
    with ProcessPoolExecutor(arguments.jobs, initializer=take_a_core, initargs=(numbers,)) as pool:
        runs = [[pool.submit(train, *row[:3], seed, flags) for seed in arguments.seeds] for row in rows]
        for (agent, env, steps, published), seeds in zip(rows, runs, strict=True):
            means, seconds = ([run.result()[name] for run in seeds] for name in ("mean", "seconds"))
            cells = [agent, env, f"{steps:,}", ", ".join(f"{mean:.0f}" for mean in means)]
            cells += [f"{statistics.median(means):.0f}", published or "", f"{statistics.median(seconds):.0f}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
