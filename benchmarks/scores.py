"""What the agents score, on every seed: with the presets, in raw units, or with default options."""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import tfrl.cli
from tfrl.cli._flags import as_flag


class Row(NamedTuple):
    agent: str
    env: str
    steps: int
    published: int | None = None  # In RL Baselines3 Zoo's benchmark table.
    flags: str = ""
    label: str = ""
    unit: float = 1  # What a score is divided by.


def stock_control(agent: str, steps: int) -> Row:
    flags = f"--hidden-sizes 64 64 --env-option in_hundreds={agent == 'DQN'}"
    return Row(agent, "raw_units:StockControl", steps, flags=flags, label="stock control")


def rescaled(agent: str, task: str, rewards: float, sensors: float, offset: float) -> Row:
    """With the plain task's preset, and scored in its units."""
    preset = tfrl.preset(agent, task)
    flags = [as_flag(*option) for option in {"num_envs": preset.num_envs, **preset.options}.items()]
    options = {"task": task, "rewards": rewards, "sensors": sensors, "offset": offset}
    flags += [f"--env-option {name}={value}" for name, value in options.items()]
    label = f"{task}, rewards × {rewards:g}"  # noqa: RUF001
    return Row(agent, "raw_units:rescaled", preset.steps, None, " ".join(flags), label, rewards)


def suites() -> dict[str, list[Row]]:
    pairs = [(agent, "CartPole-v1") for agent in ("DQN", "PPO")] + [(x, "Pendulum-v1") for x in ("SAC", "TD3", "PPO")]
    return {
        "classic": [
            Row("DQN", "CartPole-v1", 50_000, 500),
            Row("PPO", "CartPole-v1", 100_000, 500),
            Row("DQN", "Acrobot-v1", 100_000, -77),
            Row("DQN", "MountainCar-v0", 120_000, -101),
            Row("SAC", "Pendulum-v1", 8000, -157),
            Row("TQC", "Pendulum-v1", 8000, -151),
            Row("CrossQ", "Pendulum-v1", 8000),
            Row("TD3", "Pendulum-v1", 20_000, -152),
            Row("DDPG", "Pendulum-v1", 20_000, -152),
            Row("PPO", "Pendulum-v1", 100_000, -172),
        ],
        "raw": [
            *map(stock_control, ("DQN", "SAC", "TD3", "PPO"), (30_000, 10_000, 10_000, 100_000)),
            *(rescaled(*pair, *units) for pair in pairs for units in [(1e3, 100, 5000), (1e-6, 1e-6, -2e-5)]),
        ],
        "box2d": [Row("PPO", "LunarLander-v3", 1_000_000, 242)],
        "mujoco": [Row("PPO", "HalfCheetah-v5", 1_000_000, 5819), Row("PPO", "Hopper-v5", 1_000_000, 2410)],
        "defaults": [
            Row("DQN", "CartPole-v1", 100_000, flags="--no-preset"),
            Row("BootstrappedDQN", "CartPole-v1", 30_000, flags="--no-preset"),
            Row("PPO", "CartPole-v1", 100_000, flags="--no-preset"),
            *(Row(agent, "Pendulum-v1", 20_000, flags="--no-preset") for agent in ("DDPG", "TD3", "SAC")),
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
    text = "Of classic, raw, defaults, and box2d and mujoco, which need gymnasium's extras."
    parser.add_argument("--suite", nargs="+", default=["classic", "raw"], help=text)
    parser.add_argument("--only", nargs="+", default=[], help="Only the rows with all these names, as: DQN Acrobot-v1.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time.")
    arguments, flags = parser.parse_known_args()

    with multiprocessing.Pool(1) as pool:  # Presets need TensorFlow, which mustn't be running when the workers fork.
        known = pool.apply(suites)
    rows = [row for suite in arguments.suite for row in known[suite] if set(arguments.only) <= set(row)]
    print("| agent | task | steps | each seed | median | published | seconds |\n" + "|---" * 7 + "|")
    numbers: Any = multiprocessing.Queue()
    for number in range(arguments.jobs):
        numbers.put(number)
    with ProcessPoolExecutor(arguments.jobs, initializer=take_a_core, initargs=(numbers,)) as pool:
        runs = [
            [pool.submit(train, *row[:3], seed, row.flags.split() + flags) for seed in arguments.seeds] for row in rows
        ]
        for row, seeds in zip(rows, runs, strict=True):
            means, seconds = (
                [run.result()["mean"] / row.unit for run in seeds],
                [run.result()["seconds"] for run in seeds],
            )
            cells = [row.agent, row.label or row.env, f"{row.steps:,}", ", ".join(f"{mean:.0f}" for mean in means)]
            cells += [f"{statistics.median(means):.0f}", row.published or "", f"{statistics.median(seconds):.0f}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
