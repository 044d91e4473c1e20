"""Steps per second of tfrl and its peers on the same work. Run it on an idle machine."""

import argparse
import statistics
import sys
from typing import Any

import harness

# Each contestant's package, the environment that it is installed in, and what runs the task.
CONTESTANTS = {
    "tfrl": ("tfrl", None, "gymnasium"),
    "tfrl, in the graph": ("tfrl", None, "tf"),
    "SBX": ("sbx-rl", "deep", "gymnasium"),
    "Stable-Baselines3": ("stable-baselines3", "deep", "gymnasium"),
    "sb3-contrib": ("sb3-contrib", "deep", "gymnasium"),
    "TF-Agents": ("tf-agents", "tf_agents", "gym"),
    "Rejax, in the graph": ("rejax", "rejax", "gymnax"),
    "the environments alone": ("gymnasium", None, "gymnasium"),
}
# Those who don't run on every row.
ONLY = {
    "tfrl, in the graph": ["sac-small", "dqn", "ppo"],
    "Stable-Baselines3": ["sac", "sac-small", "td3", "dqn", "ppo"],
    "SBX": ["sac", "sac-rounds", "sac-small", "td3", "dqn", "ppo"],
    "sb3-contrib": ["recurrent"],
    "TF-Agents": ["sac", "sac-small"],
    "Rejax, in the graph": ["ppo"],
    "the environments alone": ["ppo"],
}


def pendulum(agent: str, width: int, every: int, **options: Any) -> dict[str, Any]:
    options |= {"hidden_sizes": [width] * 2, "batch_size": 256, "learning_starts": 300}
    options |= {"train_every": every, "gradient_steps": every}
    title = f"{agent} {width}x{width}, " + ("1 update a step" if every == 1 else f"{every} updates every {every} steps")
    work = {"title": title, "agent": agent, "env": "Pendulum-v1", "num_envs": 1, "options": options}
    return work | {"first_round": 300 + every, "warm_up": 50, "steps": 200, "updates": 200}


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
        "first_round": 512,
        "warm_up": 512,
        "steps": 2048,
        "updates": 1024,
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
        "first_round": 1024,
        "warm_up": 10_240,
        "steps": 20_480,
        "updates": 320,
        "options": {"hidden_sizes": [64, 64], "batch_size": 256, "rollout_steps": 128, "epochs": 4},
    },
}
WORK["recurrent"] = WORK["ppo"] | {
    "title": "the same with an LSTM of 64, without velocities",
    "env": "tasks:BlindCartPole-v0",
    "warm_up": 2048,
    "steps": 5120,
    "updates": 80,
    "options": WORK["ppo"]["options"] | {"recurrent_size": 64},
}


def race(names: list[str], work: dict[str, Any], repeats: int) -> dict[str, dict[str, Any]]:
    entries, results = {}, {}
    for name in names:
        package, peers, backend = CONTESTANTS[name]
        python = sys.executable if peers is None else harness.peers_python(peers)
        entries[name] = python, "contestant.py", package, {**work, "seed": 0, "backend": backend}
    for name, (start, *runs) in harness.race(entries, repeats).items():
        if name != "the environments alone" and (updates := {run["updates"] for run in runs}) != {work["updates"]}:
            sys.exit(f"{name} made {updates} updates and not {work['updates']}, so the work isn't the same.")
        results[name] = start | runs[-1] | {"rates": [run["steps_per_second"] for run in runs]}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK), help="Which rows to run.")
    parser.add_argument("--repeats", type=int, default=5, help="Timed runs of each library on each row.")
    parser.add_argument("--without", nargs="+", choices=list(CONTESTANTS)[1:], default=[], help="Who sits out.")
    arguments = parser.parse_args()

    print(f"{harness.processor()}; runs of each: {arguments.repeats}\n")
    print(
        "| work | library | steps/s, median (range) | tfrl's ratio | first update, s | peak, MB |\n" + "|---" * 6 + "|"
    )
    for row in arguments.work:
        work, names = WORK[row], [name for name in CONTESTANTS if row in ONLY.get(name, WORK)]
        results = race([name for name in names if name not in arguments.without], work, arguments.repeats)
        medians = {name: statistics.median(result["rates"]) for name, result in results.items()}
        for name, result in results.items():
            rival = "tfrl, in the graph" if name.endswith("in the graph") else "tfrl"
            peer = not name.startswith("tfrl")
            cells = [
                work["title"] if name == "tfrl" else "",
                f"{name} ({result['version']})" if peer else name,
                harness.median_and_range(result["rates"]),
                f"{medians[rival] / medians[name]:.2f}" if peer and rival in medians else "",
                f"{result['first_update_seconds']:.0f}",
                f"{result['peak_megabytes']:,.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
