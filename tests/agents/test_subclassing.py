import ast
import dataclasses

import numpy as np
import pytest
import tensorflow_probability as tfp
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, documented, example_source, small, transitions
from tfrl.agents import DQN, PPO, AgentConfig, DQNConfig, OffPolicyConfig, OnPolicyConfig
from tfrl.learners import Objective
from tfrl.policies import epsilon_greedy
from tfrl.testing import Probe


def test_the_example_uses_only_public_names():
    for node in ast.walk(ast.parse(example_source())):
        names = [getattr(node, field, None) or "" for field in ("attr", "module", "name")]
        assert not any(part.startswith("_") for name in names for part in name.split("."))


@pytest.mark.slow
def test_the_example_learns_quantiles():
    agent = small(documented("QRDQN"), UNIT, SIGNS, quantiles=4, hidden_sizes=(), learning_rate=0.05, batch_size=256)
    zeros, rewards = np.zeros((400, 1)), np.linspace(0, 40, 400)
    agent.observe(
        transitions(400, 0, SIGNS)._replace(
            observation=zeros, action=[0] * 400, reward=rewards, terminated=[True] * 400
        )
    )
    agent.learn(3000)
    np.testing.assert_allclose(agent.quantiles(agent.network(np.float32(zeros[:1])))[0, 1], [5, 15, 25, 35], atol=1)


def test_a_new_default_keeps_its_check():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(DQNConfig):
        gamma: float = 0.5

    assert (Mine().gamma, Mine().tau) == (0.5, 1)
    with pytest.raises(ValueError, match="gamma must be from 0 to 1"):
        Mine(gamma=2)


def rewired(base, change):
    """A subclass whose wiring has the fields that `change(agent, wiring)` returns."""

    def build(self):
        wiring = base.build(self)
        return dataclasses.replace(wiring, **change(self, wiring))

    return type("Mine", (base,), {"build": build})


def reporting(metrics):
    def change(agent, _):
        return {"objectives": [Objective("td", lambda *given: (agent.loss(*given)[0], metrics), [agent.network])]}

    return rewired(DQN, change)


class Undecorated(DQNConfig):
    gamma: float = 0.5


def test_a_new_default_needs_an_annotation():
    with pytest.raises(TypeError, match="gamma needs a type annotation"):
        type("Bare", (OffPolicyConfig,), {"gamma": 0.5})


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (type("Mine", (DQN,), {"config_class": Undecorated}), "needs the decorator"),
        (type("Mine", (DQN,), {"config_class": AgentConfig}), "OffPolicyConfig or OnPolicyConfig"),
        (type("Mine", (DQN,), {"build": lambda self: None}), "must return a Wiring"),
        (rewired(DQN, lambda agent, _: {"value": agent.make_network(1)}), OnPolicyConfig.__name__),
        (rewired(PPO, lambda *_: {"sampler": tfrl.buffers.UniformSampler()}), "are for off-policy agents"),
        (rewired(PPO, lambda agent, _: {"value": agent.make_network(2)}), r"make_network\(1\)"),
        (rewired(DQN, lambda *_: {"network": np.tanh}), "must come from make_network or be a Keras 3 model"),
        (rewired(DQN, lambda _, wiring: {"targets": wiring.targets[0]}), "list of pairs"),
        (rewired(DQN, lambda _, wiring: {"targets": [wiring.targets[0][::-1]]}), "trains the target"),
        (rewired(DQN, lambda _, wiring: {"objectives": wiring.objectives[0]}), "list of Objective"),
        (rewired(DQN, lambda agent, _: {"objectives": [Objective("td", None, agent.network)]}), "trains must be"),
        (rewired(DQN, lambda agent, _: setattr(agent, "policy", agent.network) or {}), "sets self.policy"),
        (rewired(DQN, lambda *_: {"collect_policy": lambda outputs: outputs}), "must give a TensorFlow Probability"),
        (reporting({"loss": 1.0}), "can't report 'loss'"),
        (reporting({"errors": [1.0, 2.0]}), "can't report 'errors'"),
    ],
)
def test_mistakes_in_a_subclass_are_named(kind, message):
    with pytest.raises((TypeError, ValueError), match=message):
        agent = kind(UNIT, SIGNS, hidden_sizes=())
        agent.collect_policy(np.zeros((1, 1)))
        agent.train(transitions(2, 0, SIGNS))


@pytest.mark.parametrize("num_envs", [1, 300])  # Many steps would fit in a chunk, or one needs several.
def test_an_on_policy_schedule_is_scored_as_it_was_when_acting(num_envs):
    def change(agent, _):
        return {"collect_policy": lambda q: epsilon_greedy(q, 1 - agent.exploration_steps / (4 * num_envs))}

    agent = small(rewired(PPO, change), UNIT, SIGNS, hidden_sizes=(), jit_compile=False)
    agent.actor.head.bias.assign([0, 1, 0])
    tfrl.train(agent, tfrl.envs.make(Probe, num_envs, action_space=SIGNS), 4 * num_envs, progress=False)
    steps, epsilon = agent.buffer.gather_all(), np.array([1, 0.75, 0.5, 0.25])
    expected = epsilon / 3 + (1 - epsilon) * (steps.action.numpy() == 0)
    np.testing.assert_allclose(np.exp(steps.extras["log_prob"]), expected, rtol=1e-5)


def test_an_on_policy_head_may_score_each_entry():
    kind = rewired(PPO, lambda *_: {"collect_policy": lambda mean: tfp.distributions.Normal(mean, 1.0)})
    agent = small(kind, UNIT, spaces.Box(-np.inf, np.inf, (2,)), hidden_sizes=())
    agent.observe(tfrl.Transition([0.0], [1.0, 2.0], 0.0, [0.0], False, False))
    np.testing.assert_allclose(agent.buffer.gather_all().extras["log_prob"], [[-2.5 - np.log(2 * np.pi)]], rtol=1e-6)
