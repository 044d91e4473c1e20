"""Tasks that need memory, mixed actions or hindsight. They need only gymnasium, so that the peers can run them too."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BlindCartPole(gymnasium.ObservationWrapper):
    """CartPole-v1 with the cart's position and the pole's angle, but not their velocities."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space = spaces.Box(self.observation_space.low[::2], self.observation_space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class Stall(gymnasium.Env):
    """On each of ten days, a stall sees how keen people are on three products, and picks one and its price.

    It sells `keenness - sensitivity * price` on average, so the best price earns `keenness² / (4 * sensitivity)`.
    """

    SENSITIVITY = np.array([4.0, 5.0, 7.0])
    observation_space = spaces.Box(40, 140, (3,))
    action_space = spaces.Dict(product=spaces.Discrete(3), price=spaces.Box(0, 25, ()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.days = 0
        return self.next_day(), {}

    def step(self, action: dict[str, Any]) -> tuple[np.ndarray, float, bool, bool, dict]:
        product, price = action["product"], float(action["price"])
        sold = max(self.keenness[product] - self.SENSITIVITY[product] * price, 0) * self.np_random.uniform(0.8, 1.2)
        self.days += 1
        return self.next_day(), price * sold, self.days == 10, False, {}

    def next_day(self) -> np.ndarray:
        self.keenness = np.float32(self.np_random.uniform([40, 50, 60], [100, 120, 140]))
        return self.keenness

    @classmethod
    def best_action(cls, keenness: np.ndarray) -> dict[str, Any]:
        product = np.argmax(keenness**2 / cls.SENSITIVITY)
        return {"product": product, "price": np.float32(keenness[product] / cls.SENSITIVITY[product] / 2)}


class BitFlip(gymnasium.Env):
    """Flip one bit at each step, to reach a random pattern within as many steps as there are bits.

    A step pays -1 unless it reaches the pattern (Andrychowicz et al., 2017, arXiv:1707.01495).
    """

    def __init__(self, bits: int = 15) -> None:
        self.observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], spaces.MultiBinary(bits)))
        self.action_space, self.bits = spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        (self.state, self.goal), self.steps = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8), 0
        return self.seen(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.state[action] ^= 1
        self.steps += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self.seen(), reward, reward == 0, self.steps == self.bits, {}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return -1.0 * np.any(achieved_goal != desired_goal, -1)

    def seen(self) -> dict[str, np.ndarray]:
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}


gymnasium.register("BlindCartPole-v0", lambda **_: BlindCartPole())
