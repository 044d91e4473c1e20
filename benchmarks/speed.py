"""Steps per second of tfrl and its peers on the same work. Run it on an idle machine."""

import argparse
import statistics
import sys
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import harness

SINGLY, GROUPED = ({"train_every": count, "gradient_steps": count} for count in (1, 32))


class Contestant(NamedTuple):
    package: str
    peers: str | None  # The environment that it is installed in.
    rows: Container[str]
    backend: str = "gymnasium"
    options: Mapping[str, int] = {}
    rival: str = "tfrl"  # Whose speed its ratio is of.


SACS = {"sac", "sac-small"}
PLAIN = SACS | {"td3", "dqn", "ppo"}
CONTESTANTS = {
    "tfrl": Contestant("tfrl", None, PLAIN | {"recurrent"}),
    "tfrl, one update a step": Contestant("tfrl", None, SACS, options=SINGLY),
    "tfrl, in the graph": Contestant("tfrl", None, {"sac-small", "dqn", "ppo"}, "tf"),
    "SBX": Contestant("sbx-rl", "deep", PLAIN),
    "SBX, 32 updates every 32 steps": Contestant("sbx-rl", "deep", SACS | {"td3"}, options=GROUPED),
    "Stable-Baselines3": Contestant("stable-baselines3", "deep", PLAIN),
    "sb3-contrib": Contestant("sb3-contrib", "deep", {"recurrent"}),
    "TF-Agents": Contestant("tf-agents", "tf_agents", SACS, "gym", SINGLY),
    "Rejax, in the graph": Contestant("rejax", "rejax", {"ppo"}, "gymnax", rival="tfrl, in the graph"),
    "the environments alone": Contestant("gymnasium", None, {"ppo"}),
}


def pendulum(agent: str, width: int, **options: Any) -> dict[str, Any]:
    """One update for each step, in each library's default grouping."""
    options |= {"hidden_sizes": [width] * 2, "batch_size": 256, "learning_starts": 320}
    work = {"title": f"{agent} {width}x{width}", "agent": agent, "env": "Pendulum-v1", "num_envs": 1}
    return work | {"options": options, "first_round": 352, "warm_up": 64, "steps": 320, "updates": 320}


WORK = {
    "sac": pendulum("SAC", 256),
    "sac-small": pendulum("SAC", 64),
    "td3": pendulum("TD3", 256, action_noise=0.1),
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
        package, peers, _, backend, options, _ = CONTESTANTS[name]
        own = {"seed": 0, "backend": backend, "options": {**work["options"], **options}}
        python = sys.executable if peers is None else harness.peers_python(peers)
        entries[name] = python, "contestant.py", package, work | own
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
        work, names = WORK[row], [name for name, contestant in CONTESTANTS.items() if row in contestant.rows]
        results = race([name for name in names if name not in arguments.without], work, arguments.repeats)
        medians = {name: statistics.median(result["rates"]) for name, result in results.items()}
        for name, result in results.items():
            rival, peer = CONTESTANTS[name].rival, not name.startswith("tfrl")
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
