"""What agents with default options score after learning from a public log alone."""

import argparse
import statistics
from pathlib import Path

from gymnasium import spaces

import tfrl

# The file, how to read it, the task, and the agents. The last of each is the one that isn't made for logs.
LOGS = [
    (
        "pendulum_expert_sac_50eps.zip",
        {"action_spec": spaces.Box(-2, 2, (1,)), "scaled_actions": True},
        "Pendulum-v1",
        ["TD3BC", "BC", "TD3"],
    ),
    ("cartpole_large.json", {"time_limit": 200}, "CartPole-v1", ["CQL", "BC", "DQN"]),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="A folder whose rllib/ has the Ray project's test logs.")
    parser.add_argument("--agents", nargs="+", type=str.upper, help="Only these agents' rows.")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| log | its mean return | agent | each seed | median |\n|---|---|---|---|---|")
    for name, reading, task, agents in LOGS:
        log = tfrl.logs.read(arguments.data / "rllib" / name, **reading)
        for kind in (kind for kind in agents if kind in (arguments.agents or agents)):
            means = []
            for seed in range(arguments.seeds):
                agent = getattr(tfrl.agents, kind)(log.observation_spec, log.action_spec, seed=seed)
                tfrl.train_offline(agent, log, progress=False)
                means.append(tfrl.evaluate(agent.policy, tfrl.envs.make(task, 20), episodes=100, seed=seed).mean)
            each, logged = ", ".join(f"{mean:.0f}" for mean in means), log.rewards.sum() / log.num_episodes
            print(f"| {name} | {logged:.0f} | {kind} | {each} | {statistics.median(means):.0f} |", flush=True)


if __name__ == "__main__":
    main()
