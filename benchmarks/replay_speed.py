"""How the cost of prioritised replay grows with a full buffer. Run it on an idle machine."""

import statistics
import time
from collections.abc import Callable

import harness
import numpy as np
from gymnasium import spaces

import tfrl

SIZES, BATCH, TURNS = (10_000, 1_000_000), 256, 15
SEEN, ACTIONS = spaces.Box(-1, 1, (4,)), spaces.Discrete(2)
PLAIN = {"hidden_sizes": (64, 64), "normalize_observations": False, "normalize_rewards": False}


def calls(size: int) -> dict[str, tuple[Callable[[], object], int]]:
    """Each call, and how many of the unit of work it does."""
    rng = np.random.default_rng(0)
    seen, never = rng.uniform(-1, 1, (size, 4)).astype(np.float32), np.zeros(size, bool)
    steps = tfrl.Transition(seen, rng.integers(2, size=size), rng.normal(size=size), seen, never, never)
    agents = [
        tfrl.agents.DQN(SEEN, ACTIONS, seed=0, buffer_size=size, batch_size=BATCH, **PLAIN, **options)
        for options in ({}, {"prioritized": True}, {"prioritized": True, "n_step": 3})
    ]
    for agent in agents:
        agent.observe(steps)
    buffer = tfrl.buffers.PrioritizedReplayBuffer(agents[0].transition_spec, max_length=size, seed=0)
    buffer.add_batch(tfrl.Transition(*(leaf[None] for leaf in steps[:6])))
    buffer.update_priorities(np.arange(size), rng.lognormal(size=size))
    one, priorities = tfrl.Transition(*(leaf[0] for leaf in steps[:6])), rng.lognormal(size=BATCH)
    return {
        "`get_next`": (lambda: buffer.get_next(BATCH), 1),
        "`get_next` with `num_steps=2`": (lambda: buffer.get_next(BATCH, 2), 1),
        "`get_next`, then `update_priorities`": (
            lambda: buffer.update_priorities(buffer.get_next(BATCH)[1].ids, priorities),
            1,
        ),
        "`add_batch` of one item": (lambda: buffer.add_batch(one), 1),
        "DQN's gradient step, uniform": (lambda: agents[0].learn(4), 4),
        "DQN's gradient step, `prioritized`": (lambda: agents[1].learn(4), 4),
        "the same with `n_step=3`": (lambda: agents[2].learn(4), 4),
        "the same after one `observe`": (lambda: (agents[2].observe(one), agents[2].learn(1)), 1),
    }


def microseconds(call: Callable[[], object], units: int) -> float:
    start = time.perf_counter()
    for _ in range(50):
        call()
    return (time.perf_counter() - start) / 50 / units * 1e6


def main() -> None:
    work = [calls(size) for size in SIZES]
    print(f"{harness.processor()}\n\n| µs, batch {BATCH} | {SIZES[0]:,} items | {SIZES[1]:,} items | ratio |")
    print("|---" * 4 + "|")
    for name in work[0]:
        turns = [[microseconds(*each[name]) for each in work] for _ in range(TURNS)]  # The first compiles.
        small, large = map(statistics.median, zip(*turns[1:], strict=True))
        print(f"| {name} | {small:,.0f} | {large:,.0f} | {large / small:.2f} |", flush=True)


if __name__ == "__main__":
    main()
