"""The units of rewards and observations don't matter."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, Counter, Recorder, recorder, small, small_dqn, small_sac, transitions, values
from tfrl.agents import CQL, DDPG, DQN, PPO, SAC, TD3, TD3BC, BootstrappedDQN
from tfrl.testing import Match, Probe

ACTIONS = {DQN: SIGNS, CQL: SIGNS, BootstrappedDQN: SIGNS, DDPG: UNIT, TD3: UNIT, TD3BC: UNIT, SAC: UNIT}


class InOtherUnits(gymnasium.Wrapper):
    def __init__(self, env, reward, factor, shift):
        super().__init__(env)
        self.reward, self.seen = reward, lambda x: np.float32(x * factor + shift)
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed)
        return self.seen(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return self.seen(observation), reward * self.reward, *rest


@pytest.mark.slow
@pytest.mark.parametrize("kind", ACTIONS)
def test_the_same_experience_in_other_units_teaches_the_same(kind):
    found = []
    for reward, factor, shift in [(1, 1, 0), (1000, 50, 300), (1e-6, 1e-6, -2e-6)]:
        agent, steps = small(kind, action_spec=ACTIONS[kind], prioritized=True), transitions(64, 0, ACTIONS[kind])
        seen = {name: getattr(steps, name) * factor + shift for name in ("observation", "next_observation")}
        agent.observe(steps._replace(reward=steps.reward * reward, **seen))
        metrics = agent.learn(4)
        outputs = agent.policy.network(seen["observation"])
        found.append([outputs, metrics.loss, metrics.q / reward, metrics.get("alpha", reward) / reward])
    for other in found[1:]:
        for ours, plain in zip(other, found[0], strict=True):
            np.testing.assert_allclose(ours, plain, rtol=2e-3, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "steps"), [(DQN, 1200), (TD3, 700), (PPO, 1500)])
def test_tiny_rewards_and_sensors_far_from_zero_are_solved(kind, steps):
    actions = UNIT if kind is TD3 else SIGNS
    env = InOtherUnits(Match(actions), 1e-6, 0.5, 1000)
    options = {"rollout_steps": 64} if kind is PPO else {"learning_starts": 100}
    agent = small(kind, env.observation_space, actions, learning_rate=0.01, **options)
    tfrl.train(agent, env, steps, progress=False)
    best = np.array([[-1], [1]]) * env.unwrapped.share
    np.testing.assert_allclose(agent.policy.act([[999.5], [1000.5]]).reshape(2, 1), best, atol=0.2)


def test_the_buffer_keeps_raw_rewards_and_a_batch_has_them_over_the_size_of_those_that_are_not_zero():
    agent, steps = recorder(UNIT, normalize_rewards=True), transitions(40)
    assert float(agent.reward_unit) == 1
    agent.observe(steps._replace(reward=np.float32([300, -400] + [0] * 38)))
    unit = (300 + 400) / 2
    assert float(agent.reward_unit) == pytest.approx(unit)
    assert set(agent.buffer.gather_all().reward.numpy().ravel()) == {300, -400, 0}
    np.testing.assert_allclose(np.unique(agent.sample().reward), [-400 / unit, 0, 300 / unit], rtol=1e-6)


def test_an_agent_of_your_own_gets_rewards_as_they_are_unless_it_asks():
    agent = recorder(UNIT)
    agent.observe(transitions(4)._replace(reward=np.float32([250] * 4)))
    assert set(agent.sample().reward) == {250}


@pytest.mark.slow
def test_the_normalisers_take_in_every_step_once_when_a_round_starts():
    options = {"normalize_observations": True, "normalize_rewards": True, "hidden_sizes": (), "train_every": 21}
    agent = small(Recorder, Counter.observation_space, **options)
    env = tfrl.envs.make(lambda: InOtherUnits(Counter(), 7, 1, 0), 3, seed=0)
    tfrl.train(agent, env, 18, progress=False)
    assert float(agent.reward_unit) == 1
    tfrl.train(agent, env, 33, progress=False, log_every=5)
    count, mean, variance = agent.network.get_weights()[2:5]
    seen = agent.buffer.gather_all().observation.numpy()[0, :42].astype(np.float64)
    assert (count, float(agent.reward_unit)) == (42, 7)
    np.testing.assert_allclose([mean, variance], [seen.mean(0), seen.var(0)], rtol=1e-9)


def test_an_agent_that_normalises_acts_in_numpy_between_rounds(monkeypatch):
    agent, calls = small_dqn(train_every=8), []
    call = tfrl.internal.runtime.in_numpy.InNumPy.__call__
    monkeypatch.setattr(tfrl.internal.runtime.in_numpy.InNumPy, "__call__", lambda *x: calls.append(1) or call(*x))
    tfrl.train(agent, Match(SIGNS), 20, progress=False)
    assert agent.config.normalize_observations
    assert len(calls) == 20


@pytest.mark.slow
def test_histories_metrics_and_values_are_in_the_users_units():
    options = {"learning_rate": 0.02, "gamma": 0.5, "train_every": 1, "target_update_interval": 5}
    agent, seen = small(BootstrappedDQN, action_spec=SIGNS, num_heads=2, **options), []
    env = Probe(4, ["truncated"], lambda action: 500.0, SIGNS)
    history = tfrl.train(agent, env, 400, progress=False, callbacks=lambda _, m: seen.append(m.q), callback_every=400)
    assert set(history.episode_returns) == {2000}
    assert seen[0] == pytest.approx(500 / (1 - 0.5), rel=0.03)
    assert np.max(agent.head_values([[0.0]]), axis=2) == pytest.approx(1000, rel=0.03)


def test_a_given_temperature_is_in_the_users_units():
    steps = transitions(8, 0, SIGNS)._replace(reward=np.float32([40] * 8))
    (dqn := small_dqn(temperature=10.0)).observe(steps)
    q = 40 * dqn.network(steps.observation).numpy()
    expected = np.exp(q / 10) / np.exp(q / 10).sum(1, keepdims=True)
    np.testing.assert_allclose(
        dqn.collect_policy.distribution(steps.observation).probs_parameter(), expected, rtol=1e-5
    )
    (sac := small_sac(alpha=10.0)).observe(transitions(8)._replace(reward=steps.reward))
    assert (float(sac.alpha), float(sac.scaled_alpha)) == (10, 0.25)


@pytest.mark.parametrize(
    ("episode", "raised"),
    [([-3, 0] * 10, True), ([-3] * 19 + [0], False), ([0] * 19 + [-3], False), ([-3, 0] * 9 + [0, 3], False)],
    ids=["avoidable costs", "a cost at each step", "one cost", "a gain"],
)
def test_costs_that_can_be_avoided_stay_below_the_prior_until_a_gain_is_seen(episode, raised):
    agent, steps = small(BootstrappedDQN, action_spec=SIGNS, normalize_observations=False), transitions(20, 0, SIGNS)
    agent.observe(steps._replace(reward=np.float32(episode), terminated=np.arange(20) == 19))
    prior = np.abs(5 * agent.prior(steps.observation)).mean()
    assert float(agent.reward_unit) == pytest.approx(3 * 8 * (10 - 1) / prior if raised else 3, rel=1e-4)


def test_a_sensor_that_has_never_moved_gives_zeros_whatever_its_size():
    preprocessor, rows = tfrl.networks.Preprocessor(tf.TensorSpec([3]), normalize=True), np.float32([[0, 0.1, 3e7]] * 7)
    for _ in range(5):
        preprocessor.update(rows, tf.ones(7, tf.bool))
    np.testing.assert_allclose(preprocessor(rows), 0, atol=1e-3)


def test_a_clock_keeps_its_seconds():
    preprocessor = tfrl.networks.Preprocessor(tf.TensorSpec((), tf.float64), normalize=True)
    preprocessor.update(times := 1.7e9 + np.array([-10.0, 10.0]), tf.ones(2, tf.bool))
    np.testing.assert_allclose(preprocessor(times), [-1, 1])


def test_a_networks_weights_carry_its_statistics():
    taught, fresh, steps = small_dqn(), small_dqn(seed=1), transitions(32, 0, SIGNS)
    taught.observe(steps._replace(observation=steps.observation * 50 + 700, reward=np.float32([80] * 32)))
    fresh.network.set_weights(taught.network.get_weights())
    seen = np.float32([[650], [700], [760]])
    np.testing.assert_array_equal(fresh.network(seen), taught.network(seen))
    assert float(fresh.reward_unit) == 80
    assert not np.allclose(fresh.target(seen), taught.network(seen))
    fresh.sync_targets()
    np.testing.assert_array_equal(fresh.target(seen), taught.network(seen))
    assert all(
        np.array_equal(*pair) for pair in zip(values(fresh.target.weights), taught.network.get_weights(), strict=True)
    )


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_an_agent_from_the_release_keeps_its_options(name, request):
    agent = tfrl.load(request.path.parents[1] / "saving" / "version_1" / name)
    assert (agent.config.normalize_rewards, agent.config.normalize_observations) == (False, name == "SAC")
    assert float(agent.reward_unit) == 1
