"""Whether memory stays flat: over a long run of each agent, over a sweep of many, and while a bandit gains arms."""

import gc
import json
import sys
from typing import Any

import harness

# The usual steps are those of the speed benchmark's row, or of one like it.
RUNS: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    **dict.fromkeys(["SAC", "TD3", "DDPG"], ("Pendulum-v1", 1, 2000, {"buffer_size": 1000, "hidden_sizes": [64, 64]})),
    "DQN": ("CartPole-v1", 1, 10_000, {"buffer_size": 1000, "hidden_sizes": [64, 64]}),
    "BootstrappedDQN": ("CartPole-v1", 1, 2000, {"buffer_size": 1000}),
    "PPO": ("CartPole-v1", 8, 102_400, {"batch_size": 256, "rollout_steps": 128, "epochs": 4}),
}


def long_run(name: str) -> list[float]:
    """The peak after each tenth of one call to `train`."""
    import tfrl

    (task, num_envs, steps, options), peaks = RUNS[name], []
    env = tfrl.envs.make(task, num_envs, seed=0)
    agent = getattr(tfrl.agents, name)(env.observation_spec, env.action_spec, seed=0, **options)
    tfrl.train(agent, env, 10 * steps, False, lambda *_: peaks.append(harness.peak_megabytes()), steps)
    return peaks


def sweep() -> list[float]:
    """The peak after each of 30 SAC agents with different options."""
    import tfrl

    env, peaks = tfrl.envs.make("Pendulum-v1", seed=0), []
    for i in range(1, 31):
        options = {"seed": i, "learning_rate": 1e-4 * i, "gamma": 1 - 0.001 * i, "tau": 0.001 * i, "alpha": 0.01 * i}
        tfrl.train(tfrl.agents.SAC(env.observation_spec, env.action_spec, **options), env, 110, progress=False)
        gc.collect()
        peaks.append(harness.peak_megabytes())
    return peaks


def bandit_sweep() -> list[float]:
    """The peak after each of 300 bandits that explore differently."""
    import tfrl

    peaks = []
    for i in range(1, 301):
        bandit = tfrl.bandits.LinearThompson(4, 5, exploration=i / 100, regularization=i / 10)
        bandit.update([0.0] * 4, bandit.choose([0.0] * 4).action, 1.0)
        peaks.append(harness.peak_megabytes())
    return peaks[29:]


def growth() -> list[float]:
    """The peak after each thousand of 10,000 new arms, each followed by a decision and an update."""
    import tfrl

    bandit, peaks = tfrl.bandits.LinUCB(4, 2, seed=0), []
    for i in range(10_000):
        bandit.add_arms(1)
        bandit.update(context := [i % 7, 1.0, 0.0, 2.0], bandit.choose(context).action, i % 2)
        peaks.append(harness.peak_megabytes())
    return peaks[999::1000]


OTHERS = {"30 SAC agents": sweep, "10 x 30 bandits": bandit_sweep, "LinUCB, 10 x 1,000 new arms": growth}


def main() -> None:
    print("| run | peak after the first part, MB | at the end |\n|---|---|---|")
    for name in [*RUNS, *OTHERS]:
        peaks = harness.run(sys.executable, "memory.py", name, {})
        title = f"{name}, 10 x {RUNS[name][2]:,} steps" if name in RUNS else name
        print(f"| {title} | {peaks[0]:,.0f} | {peaks[-1]:,.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(OTHERS[sys.argv[1]]() if sys.argv[1] in OTHERS else long_run(sys.argv[1])))
    else:
        main()
