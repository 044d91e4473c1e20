"""PPO, and the rollouts that every on-policy agent learns from."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import SIGNS, UNIT, rewinder, same, small, transitions, values
from tfrl.agents import PPO
from tfrl.envs import make
from tfrl.learners import Objective
from tfrl.testing import GraphMatch, Probe

FIRST, MID, LAST = tfrl.StepType.FIRST, tfrl.StepType.MID, tfrl.StepType.LAST
PLAIN = {"hidden_sizes": (), "normalize_observations": False, "normalize_rewards": False, "gamma": 0.5}


class Recorder(PPO):
    """Keeps every minibatch. Its value is the observation, and nothing is learnt."""

    def __init__(self, **options):
        defaults = {"seed": 0, "learning_rate": 0.0, "epochs": 1, "gae_lambda": 0.5, "jit_compile": False}
        super().__init__(UNIT, SIGNS, **PLAIN | defaults | options)
        self.value.head.kernel.assign([[1.0]])

    def build(self):
        def loss(batch, seed):
            tf.numpy_function(lambda *leaves: batches.append(type(batch)(*leaves, {}, ())), list(batch[:7]), [])
            return self.loss(batch, seed)

        wiring, batches = super().build(), []
        self.batches = lambda: [batches.pop(0) for _ in list(batches)]
        return dataclasses.replace(wiring, objectives=[Objective("ppo", loss, [self.actor, self.value])])

    def rows(self):
        """The rows that counted since the last call, in the order of their observations."""
        batch = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *self.batches())
        order = np.argsort(batch.observation[:, 0], kind="stable")
        return tf.nest.map_structure(lambda leaf: leaf[order[batch.weight[order] > 0]], batch)


@pytest.fixture(scope="module")
def rewind():
    return rewinder(Recorder(rollout_steps=4, batch_size=4))


@pytest.fixture
def agent(rewind):
    rewind().batches()
    return rewind()


def step(observation, reward, following, terminated=False, truncated=False, extras=()):
    return tfrl.Transition([observation], 0, reward, [following], terminated, truncated, extras)


def test_returns_stay_within_episodes_and_bootstrap_unless_terminated(agent):
    # The first environment terminates and is then truncated. The second is reset behind the agent's back.
    first = [step(1, 1, 2), step(2, 2, 50, terminated=True), step(3, 3, 60, truncated=True), step(4, 4, 70)]
    second = [step(5, 1, 6), step(6, 2, 80), step(7, 3, 8), step(8, 4, 90, True, True)]
    for pair in zip(first, second, strict=True):
        agent.observe(tfrl.Transition(*map(np.array, list(zip(*pair, strict=True))[:6])))
    agent.learn()
    errors = np.array([1 + 1 - 1, 2 - 2, 3 + 30 - 3, 4 + 35 - 4, 1 + 3 - 5, 2 + 40 - 6, 3 + 4 - 7, 4 - 8])
    advantages = errors + 0.25 * np.roll(errors, -1) * [1, 0, 0, 0, 1, 0, 1, 0]
    rows = agent.rows()
    np.testing.assert_allclose(rows.returns, advantages + np.arange(1, 9))
    np.testing.assert_allclose(rows.advantage, (advantages - advantages.mean()) / advantages.std(), atol=1e-6)
    np.testing.assert_allclose(rows.value, np.arange(1, 9))
    assert int(agent.buffer.num_frames()) == 0


@pytest.mark.slow
def test_a_trajectory_gives_the_same_returns(agent):
    kinds = np.array([[FIRST, MID, LAST, FIRST, LAST, FIRST, MID, MID]])
    observations, rewards = np.array([[[1], [2], [50], [3], [60], [4], [70]]]), [[1, 2, 9, 3, 9, 4, 9]]
    experience = tfrl.Trajectory(
        kinds[:, :-1], observations, [[0] * 7], (), kinds[:, 1:], rewards, [[1, 0, 1, 1, 1, 1, 1]]
    )
    agent.train(experience)
    np.testing.assert_allclose(agent.rows().returns, [2, 2, 33, 39])
    agent.train(experience._replace(policy_info={"log_prob": -np.arange(7.0)[None]}))
    np.testing.assert_array_equal(agent.rows().log_prob, [0, -1, -3, -5])
    with pytest.raises(ValueError, match=r"'policy_info.log_prob' has shape \(1, 6\)"):
        agent.train(experience._replace(policy_info={"log_prob": np.zeros((1, 6))}))


def test_a_reset_between_calls_ends_the_advantage_even_if_the_observation_is_the_same(agent):
    env = Probe(100, action_space=SIGNS)  # A plain environment is reset by each call.
    for _ in range(2):
        tfrl.train(agent, env, 2, progress=False)
    assert sorted(agent.rows().returns) == [1, 1, 1.25, 1.25]


def test_old_log_probabilities_are_those_given_or_those_at_the_time(agent):
    agent.observe(step(0, 0, 1))
    agent.actor.head.bias.assign(np.log([0.1, 0.2, 0.7]))
    agent.observe(step(1, 0, 2))
    agent.observe(step(2, 0, 3, extras={"log_prob": np.log(0.9)}))
    for extras, message in [({"logp": 0.0}, "'extras.log_prob' is missing"), ({"log_prob": -np.inf}, "is -inf")]:
        with pytest.raises(ValueError, match=message):
            agent.observe(step(3, 0, 4, extras=extras))
    agent.learn()
    np.testing.assert_allclose(np.exp(agent.rows().log_prob), [1 / 3, 0.2, 0.9], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 5, 14])  # Part of a rollout, a last minibatch of one, and more than three.
def test_each_epoch_uses_every_row_once(rows):
    agent = Recorder(rollout_steps=4, batch_size=4, epochs=3)
    for t in range(rows):
        agent.observe(step(t, t + 0.1, 0, terminated=True))  # All advantages are equal, but for rounding.
    assert np.isfinite(list(agent.learn().values())).all()
    batches, each = agent.batches(), -(-rows // 4)
    assert int(agent.learner.step) == len(batches) == 3 * each
    used = [batch.observation[batch.weight > 0, 0] for batch in batches]
    orders = [np.concatenate(used[i : i + each]).tolist() for i in range(0, 3 * each, each)]
    assert all(sorted(order) == list(range(rows)) for order in orders)
    assert rows == 1 or orders[0] != orders[1] != orders[2]
    np.testing.assert_allclose([batch.weight.mean() for batch in batches], 1)


@pytest.mark.slow
@pytest.mark.parametrize("task", [lambda: Probe(action_space=SIGNS), GraphMatch(SIGNS)], ids=["host", "graph"])
def test_part_of_a_rollout_carries_over_and_pins_the_number_of_environments(agent, task):
    two, three = make(task, 2), make(task, 3)
    for env, steps, counts in [(two, 6, (6, 6, 0)), (two, 4, (10, 2, 2))]:
        tfrl.train(agent, env, steps, progress=False)
        assert (int(agent.env_steps), int(agent.buffer.num_frames()), int(agent.learner.step)) == counts
    before = values(agent.variables)
    for call in (lambda: tfrl.train(agent, three, 3, progress=False), lambda: agent.observe(transitions(3, 0, SIGNS))):
        with pytest.raises(ValueError, match=r"num_envs=2.*num_envs=3"):
            call()
    assert same(values(agent.variables), before)
    for _ in range(5):  # Past the rollout's length: the next step learns from all of it.
        agent.observe(transitions(2, 0, SIGNS))
    tfrl.train(agent, two, 10, progress=False)
    assert int(agent.learner.step) == 2 + 4 + 2
    tfrl.train(agent, three, 15, progress=False)
    assert (agent.buffer.gather_all().reward.shape, int(agent.learner.step)) == ((3, 1), 8 + 3)


@pytest.mark.slow
def test_the_normalisers_move_when_a_round_starts():
    agent = Recorder(rollout_steps=2, normalize_observations=True, normalize_rewards=True, gamma=0.5, gae_lambda=0)
    agent.value.head.kernel.assign([[0.0]])
    rewards, totals = (
        np.array([100, 200, -400, 100]),
        np.array([100, 250, -275, 100]),
    )  # The third step ends an episode.
    for t, reward in enumerate(rewards):
        agent.observe(step(t, reward, t + 1, truncated=t == 2))
        if t % 2:
            agent.learn()
            scale = np.sqrt(np.mean(totals[: t + 1] ** 2))
            np.testing.assert_allclose(agent.rows().returns, rewards[t - 1 : t + 1] / scale, rtol=1e-5)
    agent.observe(step(1000, 0, 0))
    np.testing.assert_allclose(agent.actor.preprocessor([[3.0]]), [[1.5 / np.std(range(4))]], rtol=1e-5)


def test_the_reward_scale_carries_no_return_over_a_reset_between_rollouts():
    agent = Recorder(rollout_steps=2, normalize_rewards=True, gae_lambda=0)
    for _ in range(2):
        tfrl.train(agent, Probe(100, action_space=SIGNS), 2, progress=False)  # A plain environment is reset.
        np.testing.assert_allclose(agent.rows().returns, 1 / np.sqrt((1 + 1.5**2) / 2), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("clip", [None, 0.05])
def test_the_loss_equals_numpy(clip):
    """Two epochs of SGD on one minibatch of one-step episodes: the mean loss is that of two known steps."""
    options = {"entropy_coef": 0.1, "value_coef": 0.25, "initial_log_std": -0.5, "clip_range": 0.1, "epochs": 2}
    agent = small(
        PPO, optimizer=keras.optimizers.SGD(1.0), max_grad_norm=None, value_clip_range=clip, **PLAIN, **options
    )
    batch = transitions(32)._replace(terminated=np.ones(32, bool))
    x, action = np.c_[batch.observation, np.ones(32)], batch.action[:, 0]
    old_log_prob, start = np.log(0.5) + np.linspace(-0.3, 0.3, 32), np.array([0.2, 0.1, -0.3, 0.4, -0.5])
    for variable, value in zip(agent.trainable_variables, start, strict=True):
        variable.assign(np.full(variable.shape, value))
    old_values = x @ start[2:4]
    advantage = batch.reward - old_values
    advantage = (advantage - advantage.mean()) / advantage.std()

    def loss(weights):
        log_prob = -(((action - x @ weights[:2]) / np.exp(weights[4])) ** 2 + np.log(2 * np.pi)) / 2 - weights[4]
        ratio, value = np.exp(log_prob - old_log_prob), x @ weights[2:4]
        near = value if clip is None else np.clip(value, old_values - clip, old_values + clip)
        error = np.maximum((batch.reward - value) ** 2, (batch.reward - near) ** 2)
        entropy = weights[4] + np.log(2 * np.pi * np.e) / 2
        return np.mean(0.25 * error - np.minimum(ratio * advantage, ratio.clip(0.9, 1.1) * advantage)) - 0.1 * entropy

    def descend(weights):
        return weights - np.array([loss(weights + h) - loss(weights - h) for h in 1e-6 * np.eye(5)]) / 2e-6

    agent.observe(batch._replace(extras={"log_prob": old_log_prob}))
    assert agent.learn().loss == pytest.approx((loss(start) + loss(descend(start))) / 2, abs=1e-5)
    found = np.concatenate([value.ravel() for value in values(agent.trainable_variables)])
    np.testing.assert_allclose(found, descend(descend(start)), atol=1e-4)


def test_calls_that_are_for_other_agents(agent):
    with pytest.raises(ValueError, match="takes no gradient_steps"):
        agent.learn(3)
    with pytest.raises(TypeError, match="Trajectory"):
        agent.train(transitions(4, 0, SIGNS))
    with pytest.raises(TypeError, match="no option 'buffer_size'"):
        small(PPO, buffer_size=10)
    with pytest.raises(ValueError, match=r"GB.*rollout_steps"):
        small(PPO, rollout_steps=10**12).observe(transitions(1))
