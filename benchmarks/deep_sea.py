"""How many episodes each agent needs to solve Deep Sea, with default options.

A run is solved once over 10% of all its episodes so far have reached the reward, within 10,000 episodes.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import harness

AGENTS = {
    "priors": ("BootstrappedDQN", {}),
    "no-priors": ("BootstrappedDQN", {"prior_scale": 0}),
    "dqn": ("DQN", {}),
}
CHECK_EVERY = 20  # Episodes.


def measure(name: str, work: dict[str, Any]) -> dict[str, Any]:
    import numpy as np

    import tfrl.training

    size, seed, start = work["size"], work["seed"], time.perf_counter()
    env = tfrl.envs.make("DeepSea-v0", seed=seed, backend=work["backend"], size=size, mapping_seed=seed)
    agent = getattr(tfrl.agents, name)(env.observation_spec, env.action_spec, seed=seed, **work["options"])
    paid = np.zeros(0, bool)
    while len(paid) < work["episodes"] and np.sum(~paid) < 0.9 * work["episodes"]:  # Beyond that, it is too late.
        paid = np.append(paid, tfrl.train(agent, env, CHECK_EVERY * size, progress=False).episode_returns > 0.5)
        if (solved := np.cumsum(paid) > 0.1 * np.arange(1, len(paid) + 1)).any():
            return {"episodes": int(solved.argmax()) + 1, "seconds": time.perf_counter() - start}
    return {"episodes": None, "seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[10, 20, 30])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="For the agent and for the mapping.")
    parser.add_argument("--episodes", type=int, default=10_000, help="When to give up.")
    parser.add_argument("--backend", choices=["tf", "gymnasium"], default="tf")
    parser.add_argument("--options", type=json.loads, default={}, help="More for each agent, as JSON.")
    parser.add_argument("--jobs", type=int, default=1, help="Runs at a time. More than one slows each.")
    arguments = parser.parse_args()

    def run(agent: str, size: int, seed: int) -> dict[str, Any]:
        name, options = AGENTS[agent]
        work = {"size": size, "seed": seed, "options": options | arguments.options}
        work |= {"episodes": arguments.episodes, "backend": arguments.backend}
        result = harness.run(sys.executable, "deep_sea.py", name, work)
        print(f"{agent}, size {size}, seed {seed}: {result}", file=sys.stderr, flush=True)
        return result

    print(f"{harness.processor()}\n\n| agent | size | solved | episodes, each seed | seconds, median (range) |")
    print("|---" * 5 + "|")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = [(agent, size) for agent in arguments.agents for size in arguments.sizes]
        runs = [[pool.submit(run, *row, seed) for seed in arguments.seeds] for row in rows]
        for (agent, size), futures in zip(rows, runs, strict=True):
            results = [future.result() for future in futures]
            episodes = [result["episodes"] for result in results]
            each = ", ".join("no" if count is None else str(count) for count in episodes)
            seconds = harness.median_and_range([result["seconds"] for result in results])
            print(
                f"| {agent} | {size} | {sum(map(bool, episodes))} of {len(episodes)} | {each} | {seconds} |", flush=True
            )


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in {name for name, _ in AGENTS.values()}:
        print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))
    else:
        main()
