import ast
import dataclasses

import numpy as np
import pytest

import tfrl
from tests.probes import SIGNS, UNIT, documented, example_source, small, transitions
from tfrl.agents import DQN, PPO, AgentConfig, DQNConfig, OffPolicyConfig, OnPolicyConfig


def test_the_example_uses_only_public_names():
    for node in ast.walk(ast.parse(example_source())):
        names = [getattr(node, field, None) or "" for field in ("attr", "module", "name")]
        assert not any(part.startswith("_") for name in names for part in name.split("."))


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


def test_mistakes_in_a_subclass_are_named():
    class Undecorated(DQNConfig):
        gamma: float = 0.5

    def rewired(base, **changes):
        return {"build": lambda self: dataclasses.replace(base.build(self), **changes)}

    with pytest.raises(TypeError, match="gamma needs a type annotation"):
        type("Bare", (OffPolicyConfig,), {"gamma": 0.5})
    for base, members, message in [
        (DQN, {"config_class": Undecorated}, "needs the decorator"),
        (DQN, {"config_class": AgentConfig}, "OffPolicyConfig or OnPolicyConfig"),
        (DQN, {"build": lambda self: None}, "must return a Wiring"),
        (DQN, rewired(DQN, value=tfrl.networks.Network(UNIT, 1)), OnPolicyConfig.__name__),
        (PPO, rewired(PPO, value=None), "needs a value network"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            type("Mine", (base,), members)(UNIT, SIGNS, hidden_sizes=())
