"""DQN's speed and memory on Pong's 4 x 84 x 84 frames, beside Stable-Baselines3's. Run it on an idle machine."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import harness

BUFFER, STARTS, STEPS, EVERY, REPEATS = 20_000, 200, 2000, 4, 3
CONTESTANTS = {
    "tfrl": ("tfrl", {}),
    "tfrl, `share_frames=False`": ("tfrl", {"share_frames": False}),
    "SB3": ("sb3", {}),
    "SB3, `optimize_memory_usage=True`": (
        "sb3",
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
    ),
}
SHARED = {"buffer_size": BUFFER, "learning_starts": STARTS, "batch_size": 32, "learning_rate": 1e-4}

# A function that takes more steps and returns the gradient steps so far, and one for the buffer's bytes.
Built = tuple[Callable[[int], int], Callable[[], int]]


def build_tfrl(options: dict[str, Any]) -> Built:
    import tfrl

    env = tfrl.envs.make("ALE/Pong-v5", seed=options["seed"])
    options |= {"hidden_sizes": [512], "train_every": EVERY, "target_update_interval": 250, "double": False}
    options |= {"huber_delta": 1, "epsilon_start": 0.05, "epsilon_end": 0.05}
    agent = tfrl.agents.DQN(env.observation_spec, env.action_spec, **SHARED, **options)

    def train(steps: int) -> int:
        tfrl.train(agent, env, steps, progress=False)
        return int(agent.learner.step)

    return train, lambda: sum(variable.numpy().nbytes for variable in agent.buffer.variables)


def build_sb3(options: dict[str, Any]) -> Built:
    import ale_py
    import gymnasium
    import numpy as np
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
    from stable_baselines3 import DQN

    gymnasium.register_envs(ale_py)
    env = FrameStackObservation(AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1, obs_type="grayscale")), 4)
    options |= {"train_freq": EVERY, "target_update_interval": 250 * EVERY, "device": "cpu"}
    model = DQN("CnnPolicy", env, exploration_initial_eps=0.05, exploration_final_eps=0.05, **SHARED, **options)

    def train(steps: int) -> int:
        return model.learn(steps, reset_num_timesteps=False)._n_updates

    return train, lambda: sum(x.nbytes for x in vars(model.replay_buffer).values() if isinstance(x, np.ndarray))


def measure(library: str, options: dict[str, Any]) -> dict[str, float]:
    train, buffer_bytes = (build_tfrl if library == "tfrl" else build_sb3)(options)
    before, start = train(STARTS + 100), time.perf_counter()
    if (updates := train(STEPS) - before) != STEPS // EVERY:
        sys.exit(f"{library} made {updates} updates and not {STEPS // EVERY}, so the work isn't the same.")
    rate, peak = STEPS / (time.perf_counter() - start), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"rate": rate, "buffer": buffer_bytes(), "peak": peak * (1 if sys.platform == "darwin" else 1024)}


def main() -> None:
    peers, results = harness.peers_python("deep"), {name: [] for name in CONTESTANTS}
    for seed in range(REPEATS):  # Alternating, because a machine's speed drifts.
        for name, (library, options) in CONTESTANTS.items():
            python = sys.executable if library == "tfrl" else peers
            results[name].append(harness.run(python, "pong.py", library, {**options, "seed": seed}))
            print(name, results[name][-1], file=sys.stderr)
    print(f"{harness.processor()}\n\n| library | steps/s, median (range) | buffer, MB | peak of the process, MB |")
    print("|---" * 4 + "|")
    for name, runs in results.items():
        rates, peak = (
            harness.median_and_range([run["rate"] for run in runs]),
            statistics.median(run["peak"] for run in runs),
        )
        print(f"| {name} | {rates} | {runs[0]['buffer'] / 1e6:,.0f} | {peak / 1e6:,.0f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))
    else:
        main()
