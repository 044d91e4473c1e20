"""What the agents score where they need memory, mixed actions or hindsight. FetchReach needs gymnasium-robotics."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import tasks

import tfrl

EPISODES = 100


def mean_return(policy: Any, task: Any, seed: int) -> float:
    return tfrl.evaluate(policy, tfrl.envs.make(task, 10), EPISODES, seed).mean


def share_of_optimum(policy: Any, task: Any, seed: int) -> float:
    return 100 * mean_return(policy, task, seed) / mean_return(task.best_action, task, seed)


def success(policy: Any, task: Any, seed: int) -> float:
    """The percentage of episodes whose last step is at the goal, where it pays 0."""
    log = tfrl.logs.collect(policy, tfrl.envs.make(task, 10), EPISODES, seed)
    return 100 * (log.rewards[log.terminated | log.truncated] == 0).mean()


class Row(NamedTuple):
    agent: str
    task: Any
    steps: int
    score: Callable[[Any, Any, int], float]
    options: dict[str, Any]
    num_envs: int = 1


FETCH, SHORT = "gymnasium_robotics:FetchReach-v4", {"rollout_steps": 128, "batch_size": 256}
ROWS = {
    "memory": Row("PPO", tasks.BlindCartPole, 100_000, mean_return, SHORT | {"recurrent_size": 64}, 8),
    "no-memory": Row("PPO", tasks.BlindCartPole, 100_000, mean_return, SHORT, 8),
    "mixed": Row("PPO", tasks.Stall, 100_000, share_of_optimum, {}),
    "bits": Row("DQN", tasks.BitFlip, 60_000, success, {"hindsight": True}),
    "bits-without": Row("DQN", tasks.BitFlip, 60_000, success, {}),
    "fetch": Row("SAC", FETCH, 20_000, success, {"hindsight": True, "hidden_sizes": [64, 64], "learning_rate": 1e-3}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--options", type=json.loads, default={}, help="More options for the agents, as JSON.")
    arguments = parser.parse_args()
    print("| row | agent | steps | each seed | median | seconds each |\n" + "|---" * 6 + "|")
    for name in arguments.rows:
        row, scores, start = ROWS[name], [], time.perf_counter()
        for seed in arguments.seeds:
            env, options = tfrl.envs.make(row.task, row.num_envs, seed), row.options | arguments.options
            agent = getattr(tfrl.agents, row.agent)(env.observation_spec, env.action_spec, seed=seed, **options)
            tfrl.train(agent, env, row.steps, progress=False)
            scores.append(row.score(agent.policy, row.task, seed))
        each, seconds = ", ".join(f"{x:.1f}" for x in scores), (time.perf_counter() - start) / len(scores)
        median = statistics.median(scores)
        print(f"| {name} | {row.agent} | {row.steps:,} | {each} | {median:.1f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
