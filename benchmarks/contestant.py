"""Timed runs of one library, in a process of its own. speed.py starts it.

Usage: contestant.py PACKAGE WORK_AS_JSON. Each line of input gets a line of JSON.
"""

import importlib.metadata
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import harness
import peers

# tfrl's options for what the peers don't do.
PLAIN = {"normalize_observations": False, "normalize_rewards": False}
PLAIN_DQN = {"double": False, "huber_delta": 1}


def tfrl_agent(_: str, work: dict[str, Any]) -> peers.Trainer:
    import tfrl

    env = tfrl.envs.make(work["env"], work["num_envs"], work["seed"], work["backend"])
    options = {**work["options"], **PLAIN, **(PLAIN_DQN if work["agent"] == "DQN" else {}), "seed": work["seed"]}
    agent = getattr(tfrl.agents, work["agent"])(env.observation_spec, env.action_spec, **options)

    def train(steps: int) -> int:
        tfrl.train(agent, env, steps, progress=False)
        return int(agent.learner.step)

    return train


def environments_alone(_: str, work: dict[str, Any]) -> peers.Trainer:
    """No agent: the most that stepping gymnasium one environment after another allows."""
    import gymnasium
    import numpy as np

    envs, rng = [gymnasium.make(work["env"]) for _ in range(work["num_envs"])], np.random.default_rng(work["seed"])
    for env in envs:
        env.reset(seed=work["seed"])

    def train(steps: int) -> int:
        for actions in rng.integers(envs[0].action_space.n, size=(steps // len(envs), len(envs))):
            for env, action in zip(envs, actions, strict=True):
                if any(env.step(action)[2:4]):
                    env.reset()
        return 0

    return train


BUILDERS = {
    "tfrl": tfrl_agent,
    "gymnasium": environments_alone,
    "sbx-rl": peers.baselines,
    "stable-baselines3": peers.baselines,
    "sb3-contrib": peers.baselines,
    "rejax": peers.rejax_ppo,
    "tf-agents": peers.tf_agents_sac,
}


def measure(package: str, work: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """What starting took, and then one timed run after another."""
    start = time.perf_counter()
    train = BUILDERS[package](package, work)
    train(work["first_round"])
    first_update = time.perf_counter() - start
    updates = train(work["warm_up"])
    yield {"version": importlib.metadata.version(package), "first_update_seconds": first_update}
    while True:
        start, before = time.perf_counter(), updates
        updates = train(work["steps"])
        rate = work["steps"] / (time.perf_counter() - start)
        yield {"steps_per_second": rate, "updates": updates - before, "peak_megabytes": harness.peak_megabytes()}


if __name__ == "__main__":
    harness.take_turns(measure(sys.argv[1], json.loads(sys.argv[2])))
