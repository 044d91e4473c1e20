"""Tasks whose numbers are far from 1, for `scores.py --suite raw`."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

FORECASTS = (200, 220, 250, 300, 420, 500, 210)  # Units, for each day of the week.
PRICE, HOLDING_COST, WAREHOUSE, LARGEST_ORDER, DAYS = 5.0, 0.5, 3000, 800, 56


class StockControl(gymnasium.Env):
    """Eight weeks of a shop, in units and dollars. What is ordered comes the next day, and unmet demand is lost.

    It shows the stock, the forecasts for today and tomorrow, and a unit's cost in cents. With `in_hundreds` an order is
    one of nine choices. Always ordering 300 earns about 21,700, and ordering up to 1.15 times the forecast 31,500.
    """

    observation_space = spaces.Box(0, WAREHOUSE, (4,))

    def __init__(self, in_hundreds: bool = False) -> None:
        self.action_space = spaces.Discrete(9) if in_hundreds else spaces.Box(0, LARGEST_ORDER, (1,))
        self._lot = 100 if in_hundreds else 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._day, self._state = 0, [self.np_random.uniform(200, 600), *FORECASTS[:2], 300]
        return np.float32(self._state), {}

    def step(self, action):
        stock, forecast, following, cents = self._state
        ordered = self._lot * np.asarray(action, float).item()
        sales = np.clip(forecast * self.np_random.normal(1, 0.15), 0, stock)
        profit = PRICE * sales - cents / 100 * ordered - HOLDING_COST * (stock - sales)
        self._day += 1
        stock = min(stock - sales + ordered, WAREHOUSE)
        self._state = [stock, following, FORECASTS[(self._day + 1) % 7], self.np_random.uniform(290, 310)]
        return np.float32(self._state), profit, False, self._day == DAYS, {}


def rescaled(task: str, rewards: float, sensors: float, offset: float) -> gymnasium.Env:
    """A gymnasium task with its rewards multiplied, and its observations multiplied and then shifted."""
    env = wrappers.TransformReward(gymnasium.make(task), lambda reward: rewards * reward)
    space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    return wrappers.TransformObservation(env, lambda x: np.float32(sensors * x + offset), space)
