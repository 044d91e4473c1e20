"""One timed run of one library, in a process of its own. speed.py starts it.

Usage: contestant.py LIBRARY WORK_AS_JSON. The last line printed is the result, as JSON.
"""

import importlib.metadata
import json
import sys
import time
from collections.abc import Callable
from typing import Any

LEARNING_STARTS = 300
WARM_UP_STEPS = 200  # After learning starts, so that everything has been compiled.

# Takes that many more steps, and returns the number of gradient steps so far.
Trainer = Callable[[int], int]


def tfrl_trainer(work: dict[str, Any]) -> Callable[[], Trainer]:
    import tfrl.training

    def build() -> Trainer:
        env = tfrl.envs.make(work["env"], seed=work["seed"])
        agent = tfrl.agents.SAC(
            env.observation_spec,
            env.action_spec,
            seed=work["seed"],
            hidden_sizes=work["hidden_sizes"],
            batch_size=work["batch_size"],
            train_every=work["round"],
            gradient_steps=work["round"],
            learning_starts=LEARNING_STARTS,
        )

        def train(steps: int) -> int:
            tfrl.train(agent, env, steps, progress=False)
            return int(agent.learner.step)

        return train

    return build


def peer_trainer(library: str, work: dict[str, Any]) -> Callable[[], Trainer]:
    peer = importlib.import_module(library.replace("-rl", "").replace("-", "_"))

    def build() -> Trainer:
        model = peer.SAC(
            "MlpPolicy",
            work["env"],
            seed=work["seed"],
            policy_kwargs={"net_arch": work["hidden_sizes"]},
            batch_size=work["batch_size"],
            train_freq=work["round"],
            gradient_steps=work["round"],
            learning_starts=LEARNING_STARTS,
            device="cpu",
        )

        def train(steps: int) -> int:
            model.learn(steps, reset_num_timesteps=False)
            model.predict(model.observation_space.sample())  # Waits for the work that JAX has queued.
            return int(model._n_updates)

        return train

    return build


def measure(library: str, work: dict[str, Any]) -> dict[str, Any]:
    build = tfrl_trainer(work) if library == "tfrl" else peer_trainer(library, work)
    start = time.perf_counter()
    train = build()
    updates_before = train(LEARNING_STARTS + WARM_UP_STEPS)
    warm = time.perf_counter()
    updates = train(work["steps"]) - updates_before
    rate = work["steps"] / (time.perf_counter() - warm)
    return {
        "version": importlib.metadata.version(library),
        "steps_per_second": rate,
        "compile_seconds": max(warm - start - WARM_UP_STEPS / rate, 0),
        "updates": updates,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))
