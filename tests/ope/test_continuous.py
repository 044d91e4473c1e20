"""Continuous actions, and the network that models them."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfrl
from tests.ope.problems import NAMES, estimate
from tfrl.policies import clipped_normal, deterministic, squashed_normal

IS, WIS, DM, DR = NAMES
SPEC = tfrl.specs.BoundedTensorSpec([1], tf.float32, -1, 1)


class Following(tfrl.policies.Policy):
    """Its mean is the observation, times a slope."""

    def __init__(self, head, slope, *more):
        super().__init__(tf.TensorSpec([1]), SPEC)
        self.head, self.slope, self.more = head, slope, more

    def distribution(self, observations):
        mean = self.slope * tf.cast(observations, tf.float32)
        return self.head(mean, *(value * tf.ones_like(mean) for value in self.more), SPEC)


def logged_by(policy, count):
    observations = np.ones((count, 1), np.float32)
    actions = policy.distribution(observations).sample(seed=tf.constant([0, 1])).numpy()
    probabilities = np.exp(np.float64(policy.log_prob(observations, actions)))
    return tfrl.logs.from_arrays(observations, actions, actions[:, 0], probabilities, action_spec=SPEC)


def test_a_mass_is_never_divided_by_a_density():
    clipped, saturated = Following(clipped_normal, 0.8, 0.7), Following(squashed_normal, 8.0, 2.0)
    for policy in (clipped, saturated):
        log = logged_by(policy, 500)
        assert (log.actions == 1).mean() > 0.2
        found = estimate(IS, policy, log)
        assert found["v_target"] == pytest.approx(found["v_behavior"], rel=1e-5)
    uniform = tfrl.policies.UniformPolicy(tf.TensorSpec([1]), SPEC)
    assert estimate(WIS, uniform, logged_by(clipped, 20_000))["v_target"] == pytest.approx(0, abs=0.03)
    assert "far below 1" in estimate(IS, clipped, logged_by(uniform, 2000))["warnings"][0]


@pytest.mark.slow
def test_fitted_q_evaluation_judges_a_deterministic_policy():
    """An action is the next observation, and pays its product with this one. From x, acting -x earns -x² each step."""
    rng = np.random.default_rng(0)
    path = rng.uniform(-1, 1, (1500, 4, 1))
    observations, actions = path[:, :3].reshape(-1, 1), path[:, 1:].reshape(-1, 1)
    rewards = (observations * actions)[:, 0]
    log = tfrl.logs.from_arrays(
        observations, actions, rewards, 0.5 + 0 * rewards, np.arange(4500) // 3, action_spec=SPEC
    )
    policy = Following(deterministic, -1.0)
    with pytest.raises(ValueError, match="direct method"):
        estimate(IS, policy, log)
    report = tfrl.ope.compare(log, {"mirror": policy}, gamma=0.5, folds=2, hidden_sizes=(32, 32))
    assert list(report.metrics["mirror"]) == ["dm"]
    assert report.metrics["mirror"]["dm"]["v_target"] == pytest.approx(-1.75 / 3, abs=0.04)


@pytest.mark.slow
def test_a_network_models_rewards_from_numbers_and_text():
    rng = np.random.default_rng(0)
    contexts = {"income": rng.uniform(0, 1e5, 3000), "land": rng.choice(["PT", "DE"], 3000)}

    def best(contexts):
        return np.eye(2)[1 * ((contexts["income"] > 5e4) ^ (contexts["land"] == "PT"))]

    actions = rng.integers(2, size=3000)
    rewards = 100 + best(contexts)[np.arange(3000), actions] + rng.normal(0, 0.3, 3000)
    log = tfrl.logs.from_arrays(contexts, np.array(["a", "b"])[actions], rewards, np.full(3000, 0.5))
    found = tfrl.ope.compare(log, {"best": best}, estimators=["dm", "dr"], folds=2).metrics["best"]
    assert found["dm"]["v_target"] == pytest.approx(101, abs=0.08)
    assert found["dr"]["v_target"] == pytest.approx(101, abs=0.03)


def test_each_episode_knows_whether_its_log_has_masses():
    class OneByOne(tfrl.ope.ImportanceSampling):
        def estimate(self, batch):
            return super().estimate(batch)

    log = tfrl.logs.from_arrays([[1.0]], [[1.0]], [1], [0.5], action_spec=SPEC)
    estimator = OneByOne(Following(clipped_normal, 0.8, 0.7))
    for masses in (True, False):
        estimator.process(dataclasses.replace(log, meta=dataclasses.replace(log.meta, masses=masses)))
    tail = stats.norm.sf(1, 0.8, 0.7)
    assert [metrics["v_target"] for _, metrics in estimator.get_metrics()] == pytest.approx([tail / 0.5, 0], rel=1e-5)
