"""Dict and Tuple actions, from learning through logs and estimates to exports."""

import functools

import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special, stats

import tfrl
from tests.probes import SIGNS, UNIT, Spaces, small
from tfrl.agents import BC, DQN, PPO, SAC
from tfrl.envs import make

pytestmark = pytest.mark.slow
train = functools.partial(tfrl.train, progress=False)
ORDER = spaces.Dict([("supplier", SIGNS), ("amount", spaces.Box(0, 10, (1,)))])


class Order(gymnasium.Env):
    """The best supplier is the observation's sign, and the best amount 5 plus twice that. One supplier may be shut."""

    observation_space, action_space = UNIT, ORDER

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign]), {"action_mask": {"supplier": np.int8([1, self.sign < 0, 1])}}

    def step(self, action):
        assert ORDER.contains(action)
        reward = (action["supplier"] == self.sign) - abs(action["amount"][0] - 5 - 2 * self.sign) / 5
        return np.float32([0]), reward, True, False, {"action_mask": {"supplier": np.ones(3, np.int8)}}


@pytest.fixture(scope="module")
def agent():
    agent = small(PPO, UNIT, ORDER, rollout_steps=16, epochs=4, learning_rate=5e-3)
    train(agent, make(Order, 4, seed=0), 3200)
    return agent


@pytest.fixture(scope="module")
def log():
    return tfrl.logs.collect(tfrl.policies.UniformPolicy(UNIT, ORDER), make(Order, 50), 5000, seed=0)


def test_ppo_learns_both_parts(agent):
    actions = agent.policy.act([[-1], [1]])
    assert actions["supplier"].tolist() == [-1, 1]
    np.testing.assert_allclose(actions["amount"], [[3], [7]], atol=0.6)
    assert ORDER.contains(agent.policy.act([1]))


def test_the_probability_is_the_product_of_the_parts():
    agent, seen = small(PPO, UNIT, ORDER, initial_log_std=-2), np.linspace(-1, 1, 50, dtype=np.float32)[:, None]
    agent.actor.head.kernel.assign(30 * agent.actor.head.kernel)
    actions, probabilities = agent.collect_policy.choose(seen)
    outputs = agent.actions.split_outputs(agent.actor(seen))
    chances = special.softmax(outputs["supplier"], 1)[np.arange(50), actions["supplier"] + 1]
    densities = stats.norm.pdf(actions["amount"], 5 + 5 * outputs["amount"], 5 * np.exp(-2))[:, 0]
    np.testing.assert_allclose(probabilities, chances * densities, rtol=1e-4)
    np.testing.assert_allclose(np.exp(agent.collect_policy.log_prob(seen, actions)), probabilities, rtol=1e-4)


@pytest.mark.parametrize("kind", [PPO, BC])
def test_nested_parts_of_every_kind_reach_the_environment_in_their_space(kind):
    space = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Dict(z=spaces.MultiBinary(2), a=spaces.Box(-9, -8, ()))])
    agent = small(kind, UNIT, space, **({"rollout_steps": 8, "epochs": 1} if kind is PPO else {"learning_starts": 8}))
    train(agent, make(lambda: Spaces(UNIT, space), 2, seed=0), 40)
    assert int(agent.learner.step) > 0 and space.contains(agent.policy.act([0]))


def test_a_mask_holds_for_its_part():
    env = make(Order, 4, seed=0, action_mask=True)
    agent = small(PPO, env.observation_spec, ORDER, action_mask=True, rollout_steps=16, epochs=1)
    train(agent, env, 100)
    log = tfrl.logs.collect(agent.collect_policy, env, 200, seed=0)
    shut, supplier = log.observations["observation"][:, 0] > 0, log.actions["supplier"]
    assert set(supplier[shut]) == {-1, 1} and set(supplier[~shut]) == {-1, 0, 1}
    forbidden = {"supplier": 0 * supplier, "amount": log.actions["amount"]}
    np.testing.assert_array_equal(np.isinf(agent.collect_policy.log_prob(log.observations, forbidden)), shut)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.jsonl"])
def test_a_log_keeps_the_parts(log, tmp_path, name):
    np.testing.assert_allclose(log.probabilities, 1 / 30, rtol=1e-6)
    log.write(tmp_path / name)
    again = tfrl.logs.read(tmp_path / name)
    assert again.action_spec == log.action_spec
    np.testing.assert_equal(again.actions, log.actions)


def test_a_table_has_a_column_for_each_part(log):
    frame = pd.DataFrame({"x": log.observations[:, 0], "reward": log.rewards, "supplier": log.actions["supplier"]})
    frame["amount"] = log.actions["amount"][:, 0]
    found = tfrl.logs.read(frame, observation="x", action=["supplier", "amount"], action_spec=ORDER)
    np.testing.assert_equal(found.actions, log.actions)


def test_the_estimators_find_its_value(agent, log):
    policy = agent.collect_policy
    own = tfrl.logs.collect(policy, make(Order, 50), 3000, seed=1)
    found = tfrl.ope.ImportanceSampling(policy).estimate(own).metrics
    assert found["v_target"] == pytest.approx(true := own.rewards.mean(), rel=1e-4)
    for kind in (tfrl.ope.WeightedImportanceSampling, tfrl.ope.DoublyRobust):
        assert kind(policy).estimate(log).metrics["v_target"] == pytest.approx(true, abs=0.06)


def test_bc_clones_it(agent):
    log = tfrl.logs.collect(agent.policy, make(Order, 10), 100, seed=0)
    clone = small(BC, log.observation_spec, log.action_spec, learning_rate=1e-2)
    tfrl.train_offline(clone, log, 400, progress=False)
    found, expected = (x.policy.act([[-1], [1]]) for x in (clone, agent))
    np.testing.assert_array_equal(found["supplier"], expected["supplier"])
    np.testing.assert_allclose(found["amount"], expected["amount"], atol=0.3)


def test_exports_have_an_output_for_each_part(agent, tmp_path):
    seen, expected = np.float32([[-1], [1]]), agent.policy.act([[-1], [1]])
    tfrl.export(agent.policy, tmp_path / "a.tflite", "tflite")
    tfrl.export(agent.collect_policy, tmp_path / "b")
    lite = tf.lite.Interpreter(str(tmp_path / "a.tflite")).get_signature_runner()(observation=seen)
    in_keras = agent.policy.to_keras()(seen)
    for part in ORDER:
        np.testing.assert_allclose(lite[f"action_{part}"], expected[part], atol=1e-5)
        np.testing.assert_allclose(in_keras[part], expected[part], atol=1e-5)
    drawn = (_ := tf.saved_model.load(tmp_path / "b")).signatures["serving_default"](observation=tf.constant(seen))
    log_probs = agent.collect_policy.log_prob(seen, {part: drawn[f"action_{part}"] for part in ORDER})
    np.testing.assert_allclose(drawn["probability"], np.exp(log_probs), rtol=1e-4)


def test_refusals(agent):
    for kind in (DQN, SAC):
        with pytest.raises((TypeError, ValueError), match="PPO"):
            kind(UNIT, ORDER)
    step = tfrl.Transition([1], {"supplier": 1, "amount": [11]}, 0, [1], True, False)
    for action in (step.action, {"supplier": 1}):
        with pytest.raises(ValueError, match="amount"):
            agent.observe(step._replace(action=action))
