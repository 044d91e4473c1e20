"""Agents take and give observations and actions as the environment has them."""

import collections

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNEVEN, UNIT, Spaces, rewinder, small, small_dqn, small_sac, transitions
from tfrl.agents import DDPG, DQN, PPO, SAC, TD3
from tfrl.specs import CategoricalSpec
from tfrl.testing import Probe


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*Casting input")
@pytest.mark.parametrize("kind", [SAC, TD3, PPO])  # DDPG acts with TD3's code.
@pytest.mark.parametrize(
    "space", [spaces.Box(-0.3, 0.7, ()), spaces.Box(*np.float32(UNEVEN))], ids=["scalar", "matrix"]
)
def test_every_action_is_legal_and_the_whole_range_is_reachable(kind, space):
    agent, zeros = small(kind, UNIT, space), np.zeros((64, 1))
    actions, probabilities = agent.collect_policy.choose(zeros)
    assert all(space.contains(np.asarray(action)) for action in actions)
    np.testing.assert_allclose(agent.collect_policy.log_prob(zeros, actions), np.log(probabilities), atol=1e-3)
    bias = agent.actor.head.bias
    for push, bound in [(-50, space.low), (50, space.high)]:
        bias.assign(np.where(np.arange(bias.shape[0]) < agent.actions.size, push, 0))
        action, probability = agent.policy.choose([0.0])
        assert space.contains(action) and probability == 1
        np.testing.assert_allclose(action, bound, rtol=1e-6)
        actions, probabilities = agent.collect_policy.choose(zeros)
        assert np.isclose(actions, bound, rtol=1e-6).any(axis=0).all() and np.isfinite(np.log(probabilities)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DDPG, TD3, SAC, PPO])
def test_an_entry_that_equal_bounds_fix_plays_no_part_in_learning(kind):
    space, steps = spaces.Box(np.float32([-1, 3]), np.float32([1, 3])), transitions(8)
    options = {"policy_delay": 1} if kind is TD3 else {}
    agent = small(kind, UNIT, space, hidden_sizes=(), jit_compile=False, **options)
    rewind, found = rewinder(agent), []
    for push in (0, 2):
        rewind()
        for variable in (agent.actor.head.bias, getattr(agent, "log_std", None)):
            if variable is not None:
                variable.assign(np.resize([0, push], variable.shape))
        agent.observe(steps._replace(action=np.c_[steps.action, np.full(8, 3)]))
        found.append(dict(agent.learn()))
    assert found[0] == pytest.approx(found[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "best"),
    [
        (spaces.MultiDiscrete([[2, 4]], start=[[5, -1]]), [[6, 1]]),
        (spaces.MultiBinary(3), [1, 0, 1]),
        (spaces.Box(np.float32([-np.inf, 5, 0]), np.float32([np.inf, np.inf, 100])), [-2, 6, 100]),
    ],
    ids=["MultiDiscrete", "MultiBinary", "unbounded"],
)
def test_ppo_learns_the_actions_that_only_it_takes(space, best):
    def reward(action):
        assert space.contains(action)
        return -float(np.sum(np.abs(action - best) / np.maximum(np.abs(best), 1)))

    agent = small(PPO, UNIT, space, learning_rate=1e-2, rollout_steps=16, epochs=4, entropy_coef=1e-3)
    tfrl.train(agent, tfrl.envs.make(Probe, 8, reward=reward, action_space=space), 5000, progress=False)
    assert space.contains(agent.policy.act([0.0]))
    np.testing.assert_allclose(agent.policy.act([0.0]), best, rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DQN, PPO])
def test_actions_with_names(kind):
    agent = small(kind, UNIT, CategoricalSpec(["007", "NA", "é"]), hidden_sizes=(), learning_rate=1e-2)
    steps, names = transitions(300), np.array(["007", "NA", "é"] * 100)
    for _ in range(5):
        agent.observe(steps._replace(action=names, reward=names == "é", terminated=[True] * 300))
        agent.learn(*[40] * (kind is DQN))
    assert agent.policy.act([0.0]) == "é"
    with pytest.raises(ValueError, match="'action' holds other"):
        agent.observe(steps._replace(action=["other"] * 300))


def test_an_agent_may_order_an_observations_leaves_its_own_way():
    Seen = collections.namedtuple("Seen", ["z", "a"])
    agent = small_dqn(Seen(spaces.Box(5, 6, (1,)), UNIT), learning_starts=100)
    tfrl.train(agent, Spaces(spaces.Dict(a=UNIT, z=spaces.Box(5, 6, (1,))), SIGNS), 4, progress=False)
    steps = agent.buffer.gather_all()
    assert np.min([steps.observation.z, steps.next_observation.z]) >= 5


@pytest.mark.slow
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
        (spaces.Dict(a=UNIT), "Dict and Tuple actions need PPO"),
    ],
)
@pytest.mark.parametrize("kind", [DDPG, TD3, SAC])
def test_actions_that_an_actor_critic_cannot_take(kind, space, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small(kind, UNIT, space)


@pytest.mark.parametrize(
    ("kind", "space", "message"),
    [
        (DQN, UNIT, "SAC, CrossQ, TQC, TD3, DDPG or PPO"),
        (DQN, spaces.Box(-np.inf, np.inf, (2,)), "DQN takes discrete actions.*PPO"),
        (DQN, spaces.MultiDiscrete([2, 2]), "need PPO"),
        (DQN, spaces.Box(0, 1, (2,), np.int64), "MultiDiscrete"),
        (PPO, spaces.Box(0, 1, (2,), np.int64), "MultiDiscrete"),
    ],
)
def test_actions_that_the_others_cannot_take(kind, space, message):
    with pytest.raises(ValueError, match=message):
        small(kind, UNIT, space)
