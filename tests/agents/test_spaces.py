"""Agents take and give observations and actions as the environment has them."""

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import UNIT, Spaces, small_sac, transitions
from tfrl.specs import CategoricalSpec

UNEVEN = np.array([[0.1, -7, 100], [0, 1e-3, -0.3]]), np.array([[0.7, -2, 100.1], [1e4, 2e-3, -0.3]])


@pytest.mark.filterwarnings("error:.*Casting input")
@pytest.mark.parametrize(
    "space",
    [spaces.Box(-0.3, 0.7, ()), spaces.Box(*np.float32(UNEVEN)), spaces.Box(*UNEVEN, dtype=np.float64)],
    ids=["scalar", "matrix", "float64"],
)
def test_every_action_is_legal_and_the_whole_range_is_reachable(space):
    agent, env = small_sac(UNIT, space, learning_starts=5), Spaces(UNIT, space)
    tfrl.train(agent, env, 10, progress=False)
    action, probability = agent.collect_policy.choose(np.zeros((64, 1)))
    np.testing.assert_allclose(agent.collect_policy.log_prob(np.zeros((64, 1)), action), np.log(probability), atol=1e-3)
    bias = agent.actor.head.bias
    for push, bound in [(-50, space.low), (50, space.high)]:
        bias.assign(np.repeat([push, 0], bias.shape[0] // 2))
        for policy in (agent.policy, agent.collect_policy):
            action, probability = policy.choose([0.0])
            assert space.contains(action) and np.isfinite(policy.log_prob([[0.0]], action[None]))
            np.testing.assert_allclose(action, bound, rtol=1e-6)
    assert agent.policy.choose([0.0]).probability == 1


def test_nested_observations_in_any_key_order():
    space = spaces.Dict(
        [
            ("z", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (), np.float64)])),
            ("image", spaces.Box(0, 255, (7, 7, 3), np.uint8)),
            ("choices", spaces.MultiDiscrete([[2, 3], [4, 2]])),
            ("bits", spaces.MultiBinary(2)),
        ]
    )
    reordered = dict(reversed(tfrl.specs.from_space(space).items()))
    agent = small_sac(reordered, normalize_observations=True)
    tfrl.train(agent, tfrl.envs.make(lambda: Spaces(space), 2, seed=0), 10, progress=False)
    assert int(agent.learner.step) == 10
    assert sum(variable.dtype == np.uint8 for variable in agent.buffer.variables) == 2
    space.seed(0)
    observation = space.sample()
    assert agent.policy.act(observation) == agent.policy.act(dict(reversed(observation.items())))
    with pytest.raises(ValueError, match=r"'observation\.z\.0' is 2"):
        agent.policy.act({**observation, "z": (2, 0.0)})


def test_string_observations():
    agent = small_sac({"country": CategoricalSpec(["PT", "NA"])}, learning_rate=1e-2, alpha=0.01)
    steps = transitions(300)
    seen = {"country": np.where(steps.observation[:, 0] > 0, "PT", "NA")}
    reward = np.sign(steps.observation[:, 0]) * steps.action[:, 0]
    agent.observe(tfrl.Transition(seen, steps.action, reward, {"country": ["new"] * 300}, [True] * 300, [False] * 300))
    agent.learn(300)
    assert agent.policy.act({"country": ["PT", "NA"]})[:, 0] == pytest.approx([1, -1], abs=0.1)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(-np.inf, 1, (2,)), "every bound must be finite.*PPO"),
        (spaces.Box(0, 1, (2,), np.int64), "MultiDiscrete"),
        (spaces.Box(0, 5, (), np.int64), "DQN or PPO"),
        (spaces.Discrete(2), "DQN or PPO"),
        (spaces.MultiDiscrete([2, 2]), "PPO"),
        (spaces.Dict(a=UNIT), "one Box"),
    ],
)
def test_actions_that_sac_cannot_take(space, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small_sac(UNIT, space)
