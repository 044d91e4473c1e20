"""What agents with default options score after learning from a public log alone."""

import argparse
import statistics
from pathlib import Path

import numpy as np
from gymnasium import spaces

import tfrl


def pendulum(folder: Path) -> tfrl.logs.Log:
    path = folder / "pendulum_expert_sac_50eps.zip"
    return tfrl.logs.read(path, action_spec=spaces.Box(-2, 2, (1,)), scaled_actions=True)


def half_uniform(folder: Path) -> tfrl.logs.Log:
    """The same, and as many episodes of uniform actions."""
    expert = pendulum(folder)
    policy = tfrl.policies.UniformPolicy(expert.observation_spec, expert.action_spec)
    logs = expert, tfrl.logs.collect(policy, "Pendulum-v1", expert.num_episodes, seed=0)
    fields = ["observations", "actions", "rewards", "episode_ids", "next_observations", "terminated"]
    joined = {name: np.concatenate([getattr(log, name) for log in logs]) for name in fields}
    return tfrl.logs.from_arrays(**joined, action_spec=expert.action_spec)


def cartpole(folder: Path) -> tfrl.logs.Log:
    return tfrl.logs.read(folder / "cartpole_large.json", time_limit=200)


# How to read each log, its task, and the agents. TD3 and DQN aren't made for logs.
LOGS = {
    "pendulum": (pendulum, "Pendulum-v1", ["IQL", "TD3BC", "BC", "TD3"]),
    "half-uniform": (half_uniform, "Pendulum-v1", ["IQL", "TD3BC", "BC"]),
    "cartpole": (cartpole, "CartPole-v1", ["CQL", "BC", "DQN"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="A folder whose rllib/ has the Ray project's test logs.")
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--agents", nargs="+", type=str.upper, help="Only these agents' rows.")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| log | its mean return | agent | each seed | median |\n|---|---|---|---|---|")
    for name in arguments.logs:
        read, task, agents = LOGS[name]
        log = read(arguments.data / "rllib")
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
