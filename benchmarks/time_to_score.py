"""Seconds from the start of a process to a policy that reaches a score, beside SBX. Run it on an idle machine.

HalfCheetah needs gymnasium's extra mujoco.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import harness

# A function that takes more steps, and one from a batch of observations to the actions to deploy.
Built = tuple[Callable[[int], Any], Callable[[Any], Any]]

SMALL = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64]}}
AS_TFRL = {"learning_rate": 3e-3, "gamma": 0.98, "tau": 0.02, "train_freq": 32, "gradient_steps": 32}
TASKS: dict[str, dict[str, Any]] = {
    "Pendulum-v1": {"score": -200, "episodes": 20, "every": 250, "most": 10_000, "seeds": [0, 1, 2, 3, 4]},
    "HalfCheetah-v5": {"score": 5000, "episodes": 5, "every": 2500, "most": 150_000, "seeds": [0]},
}
# Each contestant's library and settings. tfrl's agents have their presets, under any options here.
CONTESTANTS: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "Pendulum-v1": {
        "SBX's SAC": ("sbx", {"agent": "SAC", "options": SMALL}),
        "the same, with tfrl's settings": ("sbx", {"agent": "SAC", "options": SMALL | AS_TFRL}),
        "SAC": ("tfrl", {"agent": "SAC"}),
        "SAC, with the cache": ("tfrl", {"agent": "SAC", "cached": True}),
        "TQC": ("tfrl", {"agent": "TQC"}),
        "CrossQ": ("tfrl", {"agent": "CrossQ"}),
    },
    "HalfCheetah-v5": {
        "SBX's SAC": ("sbx", {"agent": "SAC", "options": {"learning_starts": 10_000}}),
        "CrossQ": ("tfrl", {"agent": "CrossQ"}),
    },
}


def build_tfrl(work: dict[str, Any]) -> Built:
    import tfrl

    if work.get("cached"):
        tfrl.cache_compiled_code(work["cache"])
    env = tfrl.envs.make(work["env"], seed=work["seed"])
    options = tfrl.preset(work["agent"], work["env"]).options | work.get("options", {})
    agent = getattr(tfrl.agents, work["agent"])(env.observation_spec, env.action_spec, seed=work["seed"], **options)
    return lambda steps: tfrl.train(agent, env, steps, progress=False), agent.policy.act


def build_sbx(work: dict[str, Any]) -> Built:
    import jax
    import sbx

    model = getattr(sbx, work["agent"])("MlpPolicy", work["env"], seed=work["seed"], **work["options"])
    taken = 0

    def train(steps: int) -> None:
        nonlocal taken
        model.learn((taken := taken + steps) - model.num_timesteps, reset_num_timesteps=False)
        jax.block_until_ready(model.policy.actor_state.params)

    return train, lambda observations: model.predict(observations, deterministic=True)[0]


def mean_return(act: Callable[[Any], Any], envs: Any) -> float:
    """Over the same episodes each time. All of a task's are equally long."""
    (observations, _), total, ended = envs.reset(seed=1000), 0.0, [False]
    while not ended[0]:
        observations, rewards, _, ended, _ = envs.step(act(observations))
        total += rewards.mean()
    return total


def measure(library: str, work: dict[str, Any]) -> dict[str, Any]:
    train, act = (build_tfrl if library == "tfrl" else build_sbx)(work)
    import gymnasium

    envs, judging, scores = None, 0.0, []
    while len(scores) * work["every"] < work["most"] and max(scores, default=-1e9) < work["score"]:
        train(work["every"])
        start = time.time()
        envs = envs or gymnasium.make_vec(work["env"], work["episodes"], "sync")
        scores.append(round(mean_return(act, envs)))
        judging += time.time() - start
    seconds = time.time() - work["start"] - judging if scores[-1] >= work["score"] else float("inf")
    return {"seconds": seconds, "steps": len(scores) * work["every"], "scores": scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="Pendulum-v1")
    parser.add_argument("--only", nargs="+", help="Only these contestants.")
    parser.add_argument("--seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    task = TASKS[arguments.task] | {"env": arguments.task}
    entries = {name: entry for name, entry in CONTESTANTS[task["env"]].items() if name in (arguments.only or [name])}
    results: dict[str, list[Any]] = {name: [] for name in entries}

    def run(library: str, work: dict[str, Any]) -> Any:
        python = sys.executable if library == "tfrl" else harness.peers_python("deep")
        return harness.run(python, "time_to_score.py", library, task | work | {"cache": cache, "start": time.time()})

    with tempfile.TemporaryDirectory() as cache:
        for library, work in (entry for entry in entries.values() if entry[1].get("cached")):
            run(library, work | {"seed": 99, "most": 2 * task["every"]})
        for seed in arguments.seeds or task["seeds"]:  # In turns, because a machine's speed drifts.
            for name, (library, work) in entries.items():
                results[name].append(run(library, work | {"seed": seed}))
                print(name, results[name][-1], file=sys.stderr)
    print(f"{harness.processor()}\n\n| agent | steps, each seed | seconds, median (range) | times sooner |")
    print("|---" * 4 + "|")
    seconds = {name: [run["seconds"] for run in runs] for name, runs in results.items()}
    for name, runs in results.items():
        ratio = statistics.median(next(iter(seconds.values()))) / statistics.median(seconds[name])
        steps = ", ".join(str(run["steps"]) for run in runs)
        print(f"| {name} | {steps} | {harness.median_and_range(seconds[name], '.1f')} | {ratio:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:2] in (["tfrl"], ["sbx"]):
        print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))
    else:
        main()
