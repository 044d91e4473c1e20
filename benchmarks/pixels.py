"""What the value-based agents score on Catch, from pixels. A uniform policy scores -0.6, and the best 1."""

import argparse
import time
from typing import Any

import gymnasium
import numpy as np

import tfrl

ROWS, COLUMNS, SCALE = 10, 5, 2
STEPS = {"DQN": 15_000, "BootstrappedDQN": 5_000}


class Catch(gymnasium.Env):
    """A red ball falls a row at each step. A blue paddle in the last row gets 1 for catching it, or else -1."""

    observation_space = gymnasium.spaces.Box(0, 255, (ROWS * SCALE, COLUMNS * SCALE, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, self.np_random.integers(COLUMNS), COLUMNS // 2
        return self.screen(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.row, self.paddle = self.row + 1, np.clip(self.paddle + action, 0, COLUMNS - 1)
        landed = self.row == ROWS - 1
        return self.screen(), landed * (1.0 if self.ball == self.paddle else -1.0), landed, False, {}

    def screen(self) -> np.ndarray:
        board = np.zeros((ROWS, COLUMNS, 3), np.uint8)
        board[self.row, self.ball, 0] = board[-1, self.paddle, 2] = 255
        return board.repeat(SCALE, 0).repeat(SCALE, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--agents", nargs="+", choices=STEPS, default=list(STEPS))
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    print("| agent | steps | each seed | seconds each |\n|---|---|---|---|")
    for name in arguments.agents:
        kind, steps = getattr(tfrl.agents, name), STEPS[name]
        means, start = [], time.perf_counter()
        for seed in seeds:
            agent = kind(Catch.observation_space, Catch.action_space, seed=seed, buffer_size=steps, batch_size=32)
            tfrl.train(agent, Catch, steps, progress=False)
            means.append(f"{tfrl.evaluate(agent.policy, Catch, episodes=100, seed=seed).mean:.2f}")
        seconds = (time.perf_counter() - start) / len(seeds)
        print(f"| {name} | {steps:,} | {', '.join(means)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
