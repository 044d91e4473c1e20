"""What n-step and prioritised replay put before an objective."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import SIGNS, UNIT, Counter, recorder, small, transitions
from tfrl.envs import make
from tfrl.testing import Probe

FIRST, MID, LAST = tfrl.StepType.FIRST, tfrl.StepType.MID, tfrl.StepType.LAST
train = functools.partial(tfrl.train, progress=False)


def expected_windows(steps, n, gamma):
    """From a list of `Counter`'s transitions: for each observation, the sum, discount, end and last observation."""
    by_start, found = {tuple(step.observation): step for step in steps}, {}
    for start, step in by_start.items():
        total, taken = step.reward, 1
        while taken < n and not (step.terminated or step.truncated) and tuple(step.next_observation) in by_start:
            step = by_start[tuple(step.next_observation)]
            total, taken = total + gamma**taken * step.reward, taken + 1
        found[start] = (total, gamma**taken, step.terminated, *step.next_observation)
    return found


def assert_windows(agent, steps):
    expected, batch = expected_windows(steps, agent.config.n_step, 0.5), agent.sample()
    assert set(map(tuple, batch.observation)) == set(expected)
    found = np.column_stack([batch.reward, batch.discount, batch.terminated, batch.next_observation])
    np.testing.assert_array_equal(found, [expected[tuple(start)] for start in batch.observation])
    return batch


def held(agent):
    columns = [leaf.numpy()[0] for leaf in agent.buffer.gather_all()[:6]]
    return [tfrl.Transition(*row) for row in zip(*columns, strict=True)]


@pytest.mark.slow
def test_windows_stay_in_their_episode_and_behind_the_write_position():
    """The ring wraps, environments come and go in mid-episode, and a user's loop resets without saying so."""
    agent, lengths = recorder(Counter.observation_space, n_step=3, buffer_size=23), set()
    for envs, steps in [(2, 14), (3, 9), (3, 12), (1, 5), (3, 6), (1, 7), (6, 6), (70, 140), (2, 40)]:
        env = make(Counter, envs, seed=envs + steps, lengths=(2, 9))
        if envs == 3:
            for _ in range(steps // envs):
                transition, _ = env.step(np.zeros((envs, 1)))
                agent.observe(transition._replace(reward=2.0 ** transition.observation[:, 1]))
        else:
            train(agent, env, steps)
        lengths |= set(assert_windows(agent, held(agent)).discount)
    assert lengths == {0.5, 0.25, 0.125}


def test_a_reset_to_the_same_observation_ends_a_window():
    agent = recorder(UNIT, n_step=4)
    for reward in (1, 100):
        train(agent, make(Probe(ending=(), reward=lambda action, reward=reward: reward)), 2)
    assert set(agent.sample().reward) == {1, 1.5, 100, 150}
    first, second = (make(Probe(ending=(), reward=lambda action, reward=reward: reward)) for reward in (1, 100))
    for env in (first, second, first):  # So does a turn of another environment.
        train(agent, env, 2)
    assert set(agent.sample().reward) == {1, 1.5, 100, 150}


def test_a_checkpoint_without_links_or_priorities_is_refused_by_name(tmp_path):
    (plain := recorder(UNIT)).observe(transitions(4))
    path = tf.train.Checkpoint(agent=plain).save(tmp_path / "plain")
    for options in ({"n_step": 2}, {"prioritized": True}):
        agent = recorder(UNIT, **options)
        with pytest.raises(ValueError, match="n_step=1 and prioritized=False"):
            tf.train.Checkpoint(agent=agent).restore(path)
        assert int(agent.env_steps) == int(agent.buffer.num_frames()) == 0


def test_a_trajectory_gives_each_step_its_window():
    types = np.array([[FIRST, MID, MID, LAST, FIRST, MID], [MID, LAST, FIRST, MID, MID, MID]])
    following = np.c_[types[:, 1:], [MID, MID]]
    discounts = [[1, 0.5, 0, 1, 1, 1], [1, 1, 1, 1, 1, 1]]
    numbers = np.arange(12.0).reshape(2, 6)
    agent = recorder(UNIT, n_step=3, batch_size=10)
    agent.train(
        tfrl.Trajectory(types, numbers[..., None], 0 * numbers[..., None], (), following, numbers + 1, discounts)
    )
    batch = agent.seen()
    rows = np.column_stack([batch.observation, batch.reward, batch.next_observation, batch.terminated, batch.discount])
    assert sorted(rows[batch.weight > 0].tolist()) == [
        [0, 1 + 0.5 * 2 + 0.125 * 3, 3, 1, 0],
        [1, 2 + 0.25 * 3, 3, 1, 0],
        [2, 3, 3, 1, 0],
        [4, 5, 5, 0, 0.5],
        [6, 7, 7, 0, 0.5],
        [8, 9 + 0.5 * 10 + 0.25 * 11, 11, 0, 0.125],
        [9, 10 + 0.5 * 11, 11, 0, 0.25],
        [10, 11, 11, 0, 0.5],
    ]


def test_errors_become_chances_and_weights_make_up_for_them():
    """The recorder's error is the reward."""
    options = {"priority_exponent": 0.5, "importance_exponent": 0.25, "importance_steps": 3, "batch_size": 4000}
    agent, rewards = recorder(UNIT, prioritized=True, **options), np.array([1, -4, 25, 0])
    agent.observe(transitions(4)._replace(reward=rewards))
    np.testing.assert_allclose(agent.sample().weight, 1, rtol=1e-6)
    masses = dict(zip(rewards, [1, 2, 5, 0.01], strict=True))
    for exponent in (0.5, 0.75, 1, 1):
        batch = agent.sample()
        assert [np.mean(batch.reward == r) for r in rewards] == pytest.approx([1 / 8, 2 / 8, 5 / 8, 0], abs=0.03)
        weights = np.array([masses[reward] for reward in batch.reward]) ** -exponent
        np.testing.assert_allclose(batch.weight, weights / weights.mean(), rtol=1e-5)
    agent.observe(transitions(1)._replace(reward=[7]))
    assert np.mean(agent.sample().reward == 7) == pytest.approx(5 / 13, abs=0.03)


def test_a_step_that_is_skipped_leaves_the_priorities():
    agent = recorder(UNIT, prioritized=True)
    agent.observe(transitions(4))
    agent.network.head.bias.assign([3e38])
    with pytest.raises(FloatingPointError):
        agent.learn()
    np.testing.assert_allclose(agent.buffer.get_next(20)[1].probabilities, 0.25)


def test_an_objective_without_errors_cannot_be_prioritized():
    class Mute(tfrl.agents.DQN):
        def loss(self, batch, seed):
            return tf.reduce_sum(self.network(batch.observation))

    agent = small(Mute, UNIT, SIGNS, prioritized=True, jit_compile=False)
    agent.observe(transitions(4, 0, SIGNS))
    with pytest.raises(ValueError, match=r"returns \(loss, metrics, errors\)"):
        agent.learn()
