"""One library's runs on a table, in a process of its own. regret.py and bandit_speed.py start it.

Usage: bandit_contestant.py PACKAGE WORK_AS_JSON. With `seeds`, the last line printed has a result for each, as JSON.
Without, each line of input gets one.
"""

import importlib.metadata
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import harness
import numpy as np
from bandit_tasks import Task, load

# Plays that many more rounds, and returns their regret.
Player = Callable[[int], float]


def from_python(task: Task, work: dict[str, Any], seed: int, choose: Any, update: Any) -> Player:
    """The loop for any library whose two calls take arrays of row numbers."""
    rng, size = np.random.default_rng(seed), work.get("batch", 1)
    expected = task.rewards.mean(axis=2)

    def play(rounds: int) -> float:
        rows, outcomes = (rng.integers(n, size=(rounds // size, size)) for n in task.rewards.shape[::2])
        arms = np.empty_like(rows)
        for i, batch in enumerate(rows):
            arms[i] = choose(batch)
            update(batch, arms[i], task.rewards[batch, arms[i], outcomes[i]])
        return float(np.sum(expected.max(axis=1)[rows] - expected[rows, arms]))

    return play


def tfrl_player(task: Task, work: dict[str, Any], seed: int) -> Player:
    import tfrl

    specs = task.contexts.shape[1], task.rewards.shape[1]
    bandit = getattr(tfrl.bandits, work["agent"])(*specs, seed=seed, **work.get("options", {}))
    if work.get("in_graph"):
        table = tfrl.envs.TableBandit(task.contexts, task.rewards, seed, num_envs=work.get("batch", 1))
        return lambda rounds: tfrl.train(bandit, table, rounds, progress=False).regret[-1]
    return from_python(
        task,
        work,
        seed,
        lambda rows: bandit.choose(task.contexts[rows]).action,
        lambda rows, arms, rewards: bandit.update(task.contexts[rows], arms, rewards),
    )


def mabwiser_player(task: Task, work: dict[str, Any], seed: int) -> Player:
    from mabwiser.mab import MAB, LearningPolicy

    arms = list(range(task.rewards.shape[1]))
    bandit = MAB(arms, LearningPolicy.LinUCB(alpha=2.0), seed=seed)
    bandit.fit(arms, task.rewards[arms, arms, 0], task.contexts[arms])  # It can't choose before it has been fitted.
    return from_python(
        task,
        work,
        seed,
        lambda rows: bandit.predict(task.contexts[rows]),
        lambda rows, arms, rewards: bandit.partial_fit(arms, rewards, task.contexts[rows]),
    )


def vowpal_player(task: Task, work: dict[str, Any], seed: int) -> Player:
    """Each row's text is made beforehand, and costs are scaled to the range from -1 to 0 that it works best on."""
    import vowpalwabbit

    contexts, count, flags = task.contexts, task.rewards.shape[1], work["flags"]
    if work.get("standardize"):
        contexts = (contexts - contexts.mean(axis=0)) / np.maximum(contexts.std(axis=0), 1e-9)
    texts = [" ".join(f"f{i}:{value:.5g}" for i, value in enumerate(row) if value) for row in contexts]
    low, high = task.rewards.min(), task.rewards.max()
    by_arm = "--cb_explore_adf" in flags
    workspace = vowpalwabbit.Workspace(f"{flags.format(arms=count)} --quiet --random_seed {seed}")
    rng, chances = np.random.default_rng(seed), []

    def example(row: int, arm: int = -1, outcome: str = "") -> Any:
        if by_arm:
            return [f"shared |s {texts[row]}", *(f"{f'0:{outcome}' * (i == arm)} |a a{i}" for i in range(count))]
        return f"{f'{arm + 1}:{outcome}' * (arm >= 0)} |s {texts[row]}"

    def choose(rows: np.ndarray) -> int:
        chances[:] = workspace.predict(example(rows[0]))
        totals = np.cumsum(chances)
        return int(totals.searchsorted(rng.random() * totals[-1], "right"))

    def update(rows: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        workspace.learn(
            example(rows[0], int(arms[0]), f"{(low - rewards[0]) / (high - low):.5g}:{chances[arms[0]]:.5g}")
        )

    return from_python(task, work, seed, choose, update)


def tf_agents_player(task: Task, work: dict[str, Any], seed: int) -> Player:
    import tensorflow as tf
    from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories import time_step, trajectory
    from tf_agents.utils import common

    contexts, size = task.contexts.astype(np.float32), work.get("batch", 1)
    steps = time_step.time_step_spec(tf.TensorSpec(contexts.shape[1:]))
    agent = LinearUCBAgent(steps, BoundedTensorSpec((), tf.int32, 0, task.rewards.shape[1] - 1), alpha=2.0)
    choose = common.function(lambda seen: agent.policy.action(time_step.restart(seen, size)).action)

    @common.function
    def update(seen: tf.Tensor, arms: tf.Tensor, rewards: tf.Tensor) -> None:
        first = time_step.restart(seen, size)
        row = trajectory.Trajectory(
            first.step_type, seen, arms, agent.policy.info_spec, first.step_type + 2, rewards, first.discount
        )
        agent.train(tf.nest.map_structure(lambda leaf: leaf[:, None], row))

    return from_python(
        task,
        work,
        seed,
        lambda rows: choose(contexts[rows]).numpy(),
        lambda rows, arms, rewards: update(contexts[rows], arms.astype(np.int32), rewards.astype(np.float32)),
    )


PLAYERS = {
    "tfrl": tfrl_player,
    "mabwiser": mabwiser_player,
    "vowpalwabbit": vowpal_player,
    "tf-agents": tf_agents_player,
}


def measure(package: str, work: dict[str, Any], task: Task, seed: int) -> Iterator[dict[str, Any]]:
    """One run after another, of the same bandit."""
    play, rounds = PLAYERS[package](task, work, seed), work.get("rounds", task.rounds)
    expected = task.rewards.mean(axis=2)
    uniform_regret = rounds * float(np.mean(expected.max(axis=1) - expected.mean(axis=1)))
    while True:
        start = time.perf_counter()
        regret = play(rounds)
        seconds = time.perf_counter() - start
        yield {
            "version": importlib.metadata.version(package),
            "rounds_per_second": rounds / seconds,
            "regret": 100 * regret / uniform_regret,
        }


if __name__ == "__main__":
    package, work = sys.argv[1], json.loads(sys.argv[2])
    task = load(work["task"], work.get("data"))
    if "seeds" in work:
        print(json.dumps([next(measure(package, work, task, seed)) for seed in work["seeds"]]))
    else:
        harness.take_turns(measure(package, work, task, 0))
