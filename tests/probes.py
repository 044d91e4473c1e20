"""Environments and small agents for tests, besides those of tfrl.testing."""

import functools
import re
import types
from pathlib import Path

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfrl

UNIT = spaces.Box(-1, 1, (1,), np.float32)
SIGNS = spaces.Discrete(3, start=-1)
AS_THEY_ARE = {"normalize_observations": False, "normalize_rewards": False}  # For an update that is written down.
UNEVEN = np.array([[0.1, -7, 100], [0, 1e-3, -0.3]]), np.array([[0.7, -2, 100.1], [1e4, 2e-3, -0.3]])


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


def noisy_encoder(spec):
    """Batch normalisation and dropout, after a dense layer with a regulariser."""
    dense = keras.layers.Dense(4, kernel_regularizer=keras.regularizers.L2(1e-3))
    return _Joined([dense, keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)])


class _Joined(keras.Model):
    def __init__(self, layers):
        super().__init__()
        self.rest = keras.Sequential(layers)

    def call(self, nest, training=False):
        parts = [tf.reshape(leaf, [-1, leaf.shape[1:].num_elements()]) for leaf in tf.nest.flatten(nest)]
        return self.rest(tf.concat(parts, 1), training=training)


def documented(name):
    """What the first example in docs/extending.md defines under this name."""
    scope = {"__name__": __name__}
    exec(example_source(), scope)
    return scope[name]


def example_source():
    text = (Path(__file__).parent.parent / "docs" / "extending.md").read_text(encoding="utf-8")
    return re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]


def small(kind, observation_spec=UNIT, action_spec=UNIT, **options):
    """Agents that differ only in seed, rate, gamma, tau or schedule share their compiled programs."""
    defaults = {"seed": 0, "hidden_sizes": (16,), "batch_size": 32}
    if issubclass(kind.config_class, tfrl.agents.OffPolicyConfig):
        defaults |= {"buffer_size": 2000, "learning_starts": 0, "group_updates": 1}
    return kind(observation_spec, action_spec, **defaults | options)


small_sac = functools.partial(small, tfrl.agents.SAC)
small_dqn = functools.partial(small, tfrl.agents.DQN, action_spec=SIGNS)


class Recorder(tfrl.agents.Agent):
    """Keeps the last batch that its objective was given. A row's error is its reward."""

    def build(self):
        self.network, rows = self.make_network(1), self.config.batch_size
        fields = dict.fromkeys(["observation", "next_observation"], tuple(self.observation_spec.shape))
        fields |= dict.fromkeys(["reward", "terminated", "discount", "weight"], ())
        self.last = {name: tf.Variable(tf.zeros([rows, *shape]), trainable=False) for name, shape in fields.items()}
        head = functools.partial(tfrl.policies.deterministic, action_spec=self.action_spec)
        objectives = [tfrl.learners.Objective("record", self.record, [self.network])]
        return tfrl.agents.Wiring(network=self.network, policy=head, collect_policy=head, objectives=objectives)

    def record(self, batch, seed):
        for name, variable in self.last.items():
            variable.assign(tf.cast(getattr(batch, name), tf.float32))
        return tf.reduce_sum(self.network.head.bias**2), {}, batch.reward

    def seen(self):
        return types.SimpleNamespace(**{name: variable.numpy() for name, variable in self.last.items()})

    def sample(self):
        self.learn(1)
        return self.seen()


def recorder(observation_spec, **options):
    defaults = {"hidden_sizes": (), "batch_size": 512, "gamma": 0.5, "train_every": 10**6, "optimizer": "sgd"}
    return small(Recorder, observation_spec, **defaults | options)


def rewinder(agent):
    """A function that returns the agent as it is now. That is quicker than a new agent, which must be traced."""
    start = values(agent.variables)

    def rewind():
        for variable, value in zip(agent.variables, start, strict=True):
            variable.assign(value)
        return agent

    return rewind


def transitions(rows, seed=0, action_space=UNIT):
    rng = np.random.default_rng(seed)
    observation, action, next_observation = rng.uniform(-1, 1, (3, rows, 1)).astype(np.float32)
    reward, ended = rng.normal(size=rows).astype(np.float32), rng.random(rows) < 0.3
    action = np.int64(action[:, 0].round()) if action_space == SIGNS else action
    return tfrl.Transition(observation, action, reward, next_observation, ended, np.zeros(rows, bool))


def values(variables):
    return [np.array(variable.numpy()) for variable in variables]


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def stored(agent):
    """What the agent's buffer holds, oldest first, as a Transition of arrays."""
    return tfrl.Transition(*(leaf.numpy()[0] for leaf in agent.buffer.gather_all()[:6]))
