import keras
import numpy as np
import pytest

import tfrl
from tests.losses.loss_case import huber
from tests.probes import AS_THEY_ARE, SIGNS, same, small_dqn, transitions, values
from tfrl.testing import GraphMatch, Probe

ZERO = np.zeros((1, 1))


def chances(policy):
    return policy.distribution(ZERO).probs_parameter().numpy()[0]


def valuing(q, **options):
    agent = small_dqn(hidden_sizes=(), **options)
    agent.network.head.bias.assign(q)
    return agent


@pytest.mark.slow
@pytest.mark.parametrize(("double", "dueling"), [(False, False), (True, False), (True, True)])
def test_the_loss_equals_numpy(double, dueling):
    agent = small_dqn(hidden_sizes=(), double=double, dueling=dueling, gamma=0.5, huber_delta=2, **AS_THEY_ARE)
    batch = transitions(32, 0, SIGNS)
    online, target = np.random.default_rng(0).normal(size=(2, 2, 3 + dueling))  # A kernel and a bias each.
    for variables, weights in [(agent.trainable_variables, online), (agent.learner.target_variables, target)]:
        variables[0].assign(weights[:1]), variables[1].assign(weights[1])

    def q(weights, observations):
        x = observations * weights[0] + weights[1]
        return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdims=True) if dueling else x

    rows, following = np.arange(32), q(target, batch.next_observation)
    chosen = (q(online, batch.next_observation) if double else following).argmax(1)
    assert (chosen != following.argmax(1)).any() == double
    np.testing.assert_array_equal(agent.policy.act(batch.observation), q(online, batch.observation).argmax(1) - 1)
    y = batch.reward + 0.5 * ~batch.terminated * following[rows, chosen]
    errors = y - q(online, batch.observation)[rows, batch.action + 1]
    assert np.abs(errors).max() > 2
    assert agent.train(batch).loss == pytest.approx(huber(errors, 2).mean(), rel=1e-5)


def test_epsilon_follows_the_transitions_observed():
    agent = valuing([0, 5, 1], epsilon_start=0.9, epsilon_end=0.3, epsilon_steps=100)
    for rows, epsilon in [(0, 0.9), (50, 0.6), (70, 0.3)]:
        agent.observe(transitions(rows, 0, SIGNS))
        np.testing.assert_allclose(chances(agent.collect_policy), epsilon / 3 + np.array([0, 1 - epsilon, 0]), 1e-6)
    assert agent.policy.choose([0.0]) == (0, 1)
    np.testing.assert_array_equal(agent.policy.log_prob(np.zeros((3, 1)), [-1, 0, 1]), [-np.inf, 0, -np.inf])


def test_epsilon_falls_where_nothing_is_observed():
    options = {"epsilon_end": 0.0, "epsilon_steps": 20, "train_every": 4, "gradient_steps": 2}
    agent = valuing([0, 5, 1], optimizer=keras.optimizers.SGD(0.0), **options)
    for _ in range(5):
        agent.train(transitions(4, 0, SIGNS))
    assert chances(agent.collect_policy)[0] == pytest.approx(0.5 / 3)


def test_a_softmax_replaces_epsilon():
    weights = np.exp(np.array([0, 5, 1]) / 2)
    np.testing.assert_allclose(chances(valuing([0, 5, 1], temperature=2).collect_policy), weights / weights.sum(), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("normalize", [False, True])
def test_steps_that_wait_to_be_stored_do_not_hold_the_policy_back(normalize):
    """With a callback at each step nothing waits."""
    options = {"epsilon_steps": 40, "train_every": 1000, "normalize_observations": normalize}
    agents = [
        small_dqn(tfrl.specs.TensorSpec([4]), action_spec=tfrl.specs.DiscreteSpec((), "int64", 0, 1), **options)
        for _ in range(2)
    ]
    for agent, callbacks in zip(agents, [[], [lambda *_: None]], strict=True):
        tfrl.train(agent, "CartPole-v1", 100, progress=False, callbacks=callbacks, callback_every=1)
    assert same(*(values(agent.buffer.gather_all()[:6]) for agent in agents))


@pytest.mark.slow
def test_the_warm_up_is_uniform_in_both_loops():
    for env in (tfrl.envs.make(Probe, 10, action_space=SIGNS), tfrl.envs.make(GraphMatch(SIGNS), 10)):
        agent = valuing([0, 5, 1], epsilon_start=0.0, epsilon_end=0.0, learning_starts=595, train_every=1000)
        tfrl.train(agent, env, 700, progress=False)
        actions = agent.buffer.gather_all().action.numpy()[0]
        np.testing.assert_allclose(np.bincount(actions[:600] + 1) / 600, [1 / 3] * 3, atol=0.06)
        assert actions[590:600].any() and not actions[600:].any()
