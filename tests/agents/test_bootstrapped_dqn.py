import functools

import numpy as np
import pytest

import tfrl
from tests.losses.loss_case import huber
from tests.probes import AS_THEY_ARE, SIGNS, UNIT, same, small, transitions, values
from tfrl.agents import BootstrappedDQN
from tfrl.envs import make
from tfrl.testing import Probe

ZERO = np.zeros((1, 1), np.float32)
train = functools.partial(tfrl.train, progress=False)


def build(observation_spec=UNIT, action_spec=SIGNS, **options):
    return small(BootstrappedDQN, observation_spec, action_spec, **{"num_heads": 4, "jit_compile": False} | options)


def valuing(q, **options):
    """Each head has these values, whatever it observes."""
    agent = build(hidden_sizes=(), num_heads=len(q), prior_scale=0, train_every=10**6, **options)
    agent.network.set_weights([np.zeros(agent.network.head.kernel.shape), np.array(q)[:, None]])
    return agent


@pytest.mark.slow
def test_the_loss_equals_a_numpy_loop_over_heads_and_the_prior_never_changes():
    agent = build(hidden_sizes=(5,), prior_scale=2, gamma=0.5, target_update_interval=2, huber_delta=2, **AS_THEY_ARE)
    rng = np.random.default_rng(0)
    online, target, prior = ([rng.normal(size=w.shape) for w in agent.network.weights] for _ in range(3))
    agent.network.set_weights(online), agent.prior.set_weights(prior)
    for variable, value in zip(agent.learner.target_variables, target, strict=True):
        variable.assign(value)

    def head(weights, k, x):
        w1, b1, w2, b2 = weights
        return np.tanh(x @ w1[:, 5 * k : 5 * k + 5] + b1[k]) @ w2[k] + b2[k]

    batch, masks, total = transitions(32, 0, SIGNS), rng.random((32, 4)) < 0.5, 0
    for k in range(4):
        q = head(online, k, batch.observation) + 2 * head(prior, k, batch.observation)
        following = head(target, k, batch.next_observation) + 2 * head(prior, k, batch.next_observation)
        errors = batch.reward + 0.5 * ~batch.terminated * following.max(1) - q[np.arange(32), batch.action + 1]
        total += np.mean(masks[:, k] * 4 * huber(errors / 2))
        np.testing.assert_allclose(agent.head_values(batch.observation)[:, k], q, atol=1e-5)
        np.testing.assert_array_equal(agent.head_policy(k)(batch.observation), q.argmax(1) - 1)

    before = values(agent.prior.weights)
    assert agent.train(batch._replace(extras={"bootstrap_masks": masks})).loss == pytest.approx(total, rel=1e-5)
    for _ in range(5):
        agent.train(batch._replace(extras={"bootstrap_masks": masks & [True, True, True, False]}))
    assert same(values(agent.prior.weights), before)
    assert not any(
        np.allclose(new, old) for new, old in zip(values(agent.learner.target_variables), target, strict=True)
    )


def test_the_heads_disagree_at_an_observation_of_zero():
    assert np.min(build().uncertainty(ZERO)) > 0.1


def test_the_vote_its_shares_and_the_spread():
    q = [[9, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 2], [0, 0, 1]]
    agent = valuing(q)
    assert agent.policy.choose([0.0]) == (1, 1)  # Of the two with most votes, that with the higher mean.
    np.testing.assert_allclose(
        np.exp(agent.collect_policy.log_prob(np.zeros((3, 1)), [-1, 0, 1])), [0.2, 0.4, 0.4], 1e-6
    )
    np.testing.assert_allclose(agent.uncertainty(ZERO), [np.std(q, axis=0)], rtol=1e-6)
    assert agent.head_policy(0).choose([0.0]) == (-1, 1) and agent.head_policy(0) is agent.head_policy(0)
    with pytest.raises(ValueError, match="below num_heads, which is 5"):
        agent.head_policy(5)


class Endless(tfrl.envs.TFEnv):
    observation_spec, action_spec, max_episode_steps = UNIT, SIGNS, 5

    def reset(self, num_envs, seed):
        return (), np.zeros((num_envs, 1), np.float32)

    def step(self, state, actions, seed):
        return (), np.zeros((3, 1), np.float32), np.zeros(3, np.float32), np.zeros(3, bool)


@pytest.mark.slow
def test_each_environment_follows_one_head_for_an_episode_in_both_loops():
    """Head k takes action k - 1. Calls end in mid-episode, and the warm-up follows heads too."""
    runs = []
    for task in (Endless(), lambda: Probe(5, ["truncated"], action_space=SIGNS)):
        agent, env = valuing(np.eye(3), learning_starts=100), make(task, 3)
        for steps in (21, 579, 900):
            train(agent, env, steps)
        runs.append(agent.buffer.gather_all().action.numpy().reshape(100, 5, 3))
    np.testing.assert_array_equal(*runs)
    heads = runs[0][:, 0]
    assert (runs[0] == heads[:, None]).all()
    assert np.bincount(heads.ravel() + 1) / 300 == pytest.approx([1 / 3] * 3, abs=0.08)
    assert np.mean(heads[1:] == heads[:-1]) == pytest.approx(1 / 3, abs=0.08)
    assert np.mean(heads[:, 1:] == heads[:, :-1]) == pytest.approx(1 / 3, abs=0.1)


@pytest.mark.slow
def test_masks_are_drawn_once_however_steps_are_batched():
    found, steps = [], transitions(1000, 0, SIGNS)
    for seed, cuts in [(0, []), (0, [1, 70]), (1, [])]:
        agent = build(seed=seed, bootstrap_probability=0.3, hidden_sizes=())
        for rows in np.split(np.arange(1000), cuts):
            agent.observe(tfrl.Transition(*(leaf[rows] for leaf in steps[:6])))
        found.append(agent.buffer.gather_all().extras["bootstrap_masks"].numpy()[0])
    np.testing.assert_array_equal(found[0], found[1])
    both = np.c_[found[0][1:], found[0][:-1], found[2][1:]]
    assert both.mean(0) == pytest.approx([0.3] * 12, abs=0.05)
    np.testing.assert_allclose(np.corrcoef(both.T), np.eye(12), atol=0.11)


@pytest.mark.slow
def test_a_head_learns_only_from_the_transitions_whose_stored_mask_has_it():
    agent = build(num_heads=2, hidden_sizes=(), learning_rate=0.05, n_step=2)
    ended, masks = [True, True], {"bootstrap_masks": np.eye(2, dtype=bool)}
    agent.observe(tfrl.Transition(np.zeros((2, 1)), [0, 0], [1, -1], np.zeros((2, 1)), ended, ended, masks))
    agent.learn(400)
    assert agent.head_values(ZERO)[0, :, 1].numpy() == pytest.approx([1, -1], abs=0.02)
    assert agent.train(agent.buffer.get_next(4)[0]).loss < 1e-3


@pytest.mark.slow
def test_it_finds_the_reward_in_deep_sea():
    """A uniform diver would be paid in one of 256 episodes."""
    env = make("DeepSea-v0", backend="tf", size=8)
    agent = build(
        env.observation_spec, env.action_spec, num_heads=8, hidden_sizes=(32,), learning_rate=3e-3, jit_compile=True
    )
    assert np.mean(train(agent, env, 300 * 8).episode_returns[-50:] > 0.5) > 0.8
