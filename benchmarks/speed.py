"""Steps per second of tfrl, SBX and Stable-Baselines3 on the same work. Run it on an idle machine."""

import argparse
import statistics
import sys
from typing import Any

import harness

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


def run(python: Any, library: str, work: dict[str, Any]) -> dict[str, Any]:
    result = harness.run(python, "contestant.py", library, work)
    if result["updates"] != work["updates"]:
        sys.exit(f"{library} made {result['updates']} updates and not {work['updates']}, so the work isn't the same.")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK), help="Which rows to run.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs of each library on each row.")
    arguments = parser.parse_args()
    peers = harness.peers_python("deep")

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
                harness.median_and_range(rates[name]),
                *(f"{medians[name] / medians[peer]:.2f}" if ours else "" for peer in ("SBX", "Stable-Baselines3")),
                f"{statistics.median(result['compile_seconds'] for result in runs):.1f}",
            ]
            rows.append(f"| {' | '.join(cells)} |")
    print(f"{harness.processor()}; runs of each: {arguments.repeats}\n", *rows, sep="\n")


if __name__ == "__main__":
    main()
