"""Tiny environments with known values, and small agents to run on them."""

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl

UNIT = spaces.Box(-1, 1, (1,), np.float32)


class Probe(gymnasium.Env):
    """One state. An episode ends after `length` steps, in the ways that `ending` lists."""

    observation_space = action_space = UNIT

    def __init__(self, length=1, ending=("terminated",), reward=lambda action: 1.0):
        self.length, self.ending, self.reward = length, ending, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        over = self.t >= self.length
        flags = (over and "terminated" in self.ending, over and "truncated" in self.ending)
        return np.zeros(1, np.float32), self.reward(action), *flags, {}


class Match(gymnasium.Env):
    """Shows -1 or 1, and pays most for half of that."""

    observation_space = action_space = UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1.0, 1.0], 1).astype(np.float32)
        return self.sign, {}

    def step(self, action):
        return self.sign, -float(np.abs(action - self.sign / 2).sum()), True, False, {}


class Counter(gymnasium.Env):
    """Shows a random name for the episode and the step within it. It reuses its array and edits the action."""

    observation_space = spaces.Box(0, 1e6, (2,), np.float32)
    action_space = UNIT

    def __init__(self, lengths=(2, 6)):
        self.lengths, self.state = lengths, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = self.np_random.integers(1e6), 0
        self.length = self.np_random.integers(*self.lengths)
        return self.state, {}

    def step(self, action):
        action[...] = 7
        self.state[1] += 1
        over, odd = bool(self.state[1] >= self.length), bool(self.length % 2)
        return self.state, 1.0, over and odd, over and not odd, {}


class Spaces(gymnasium.Env):
    """Random observations from any space. It insists on legal actions, and keeps them."""

    def __init__(self, observation_space=UNIT, action_space=UNIT):
        self.observation_space, self.action_space, self.actions = observation_space, action_space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        return self.observation_space.sample(), 0.0, False, len(self.actions) % 5 == 0, {}


def small_sac(observation_spec=UNIT, action_spec=UNIT, **options):
    """Agents that differ only in seed, rate, gamma, tau or schedule share their compiled programs."""
    defaults = {"seed": 0, "hidden_sizes": (16,), "batch_size": 32, "buffer_size": 2000, "learning_starts": 0}
    return tfrl.agents.SAC(observation_spec, action_spec, **defaults | options)


def transitions(rows, seed=0):
    rng = np.random.default_rng(seed)
    observation, action, next_observation = rng.uniform(-1, 1, (3, rows, 1)).astype(np.float32)
    reward, ended = rng.normal(size=rows).astype(np.float32), rng.random(rows) < 0.3
    return tfrl.Transition(observation, action, reward, next_observation, ended, np.zeros(rows, bool))


def values(variables):
    return [np.array(variable.numpy()) for variable in variables]


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def stored(agent):
    """What the agent's buffer holds, oldest first, as a Transition of arrays."""
    return tfrl.Transition(*(leaf.numpy()[0] for leaf in agent.buffer.gather_all()[:6]))
