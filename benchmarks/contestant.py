"""One timed run of one library, in a process of its own. speed.py starts it.

Usage: contestant.py PACKAGE WORK_AS_JSON. The last line printed is the result, as JSON.
"""

import importlib.metadata
import json
import sys
import time
from collections.abc import Callable
from typing import Any

# Takes that many more steps, and returns the number of gradient steps so far.
Trainer = Callable[[int], int]

PEER_NAMES = {
    "epochs": "n_epochs",
    "epsilon_end": "exploration_final_eps",
    "epsilon_start": "exploration_initial_eps",
    "rollout_steps": "n_steps",
    "train_every": "train_freq",
}
# tfrl's options for what the peers don't do.
PLAIN = {
    "DQN": {"double": False, "huber_delta": 1},
    "PPO": {"normalize_observations": False, "normalize_rewards": False},
}


def tfrl_trainer(work: dict[str, Any]) -> Callable[[], Trainer]:
    import tfrl.training

    def build() -> Trainer:
        env = tfrl.envs.make(work["env"], work["num_envs"], work["seed"], work["backend"])
        options = {**work["options"], **PLAIN.get(work["agent"], {}), "seed": work["seed"]}
        agent = getattr(tfrl.agents, work["agent"])(env.observation_spec, env.action_spec, **options)

        def train(steps: int) -> int:
            tfrl.train(agent, env, steps, progress=False)
            return int(agent.learner.step)

        return train

    return build


def peer_trainer(package: str, work: dict[str, Any]) -> Callable[[], Trainer]:
    import numpy as np
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    peer = importlib.import_module(package.replace("-rl", "").replace("-", "_"))
    options = {PEER_NAMES.get(name, name): value for name, value in work["options"].items()}
    options["policy_kwargs"] = {"net_arch": options.pop("hidden_sizes")}
    if "action_noise" in options:
        options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, options["action_noise"]))
    if work["agent"] == "DQN":  # They count it in environment steps.
        options["target_update_interval"] *= options["train_freq"] // options["gradient_steps"]
    # For PPO they count epochs.
    each = options["n_steps"] * work["num_envs"] // options["batch_size"] if work["agent"] == "PPO" else 1

    def build() -> Trainer:
        env = make_vec_env(work["env"], work["num_envs"])
        model = getattr(peer, work["agent"])("MlpPolicy", env, seed=work["seed"], device="cpu", **options)

        def train(steps: int) -> int:
            model.learn(steps, reset_num_timesteps=False)
            model.predict(model.observation_space.sample(), deterministic=True)  # Waits for what JAX has queued.
            return int(model._n_updates) * each

        return train

    return build


def measure(package: str, work: dict[str, Any]) -> dict[str, Any]:
    build = tfrl_trainer(work) if package == "tfrl" else peer_trainer(package, work)
    start = time.perf_counter()
    train = build()
    updates_before = train(work["options"].get("learning_starts", 0) + work["warm_up"])
    warm = time.perf_counter()
    updates = train(work["steps"]) - updates_before
    rate = work["steps"] / (time.perf_counter() - warm)
    return {
        "version": importlib.metadata.version(package),
        "steps_per_second": rate,
        "compile_seconds": max(warm - start - work["warm_up"] / rate, 0),
        "updates": updates,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))
