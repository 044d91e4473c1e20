"""`train_offline` with deep agents, and the agents that are made for it."""

import functools

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from scipy.stats import norm

import tfrl
from tests.probes import SIGNS, UNIT, recorder, rewinder, same, small, stored, transitions, values
from tfrl.agents import BC, CQL, DQN, IQL, PPO, TD3BC
from tfrl.logs import from_arrays
from tfrl.testing import GraphMatch, Probe

offline = functools.partial(tfrl.train_offline, progress=False)
SIDES = np.resize([-1.0, 1.0], (400, 1))


def windows(agent, log):
    """Each distinct row that is learnt from: its observation, reward, next observation (or None) and discount."""
    offline(agent, log, 1)
    batch = agent.seen()
    after = np.where(batch.terminated, None, batch.next_observation[:, 0])
    return sorted(set(zip(batch.observation[:, 0], batch.reward, after, batch.discount, strict=True)))


@pytest.mark.slow
def test_episodes_end_or_stop_as_the_log_says():
    """Three interleaved episodes: the 1s terminate, the 10s are truncated, and the 20s are unfinished."""
    seen = np.array([1, 10, 20, 2, 11, 21, 12, 3.0])
    columns = {"episode_ids": seen // 10, "terminated": seen == 3, "truncated": seen == 12}
    log = functools.partial(from_arrays, seen, np.full(8, 0.5), seen, **columns)
    agent = recorder(UNIT, n_step=2, buffer_size=1)
    ending = [(1, 1 + 2 / 2, 3, 0.25), (2, 2 + 3 / 2, None, 0.25), (3, 3, None, 0.5), (10, 10 + 11 / 2, 12, 0.25)]
    assert windows(agent, log()) == [*ending, (11, 11, 12, 0.5), (20, 20, 21, 0.5)]
    known = [(11, 11 + 12 / 2, 13, 0.25), (12, 12, 13, 0.5), (20, 20 + 21 / 2, 22, 0.25), (21, 21, 22, 0.5)]
    assert windows(agent, log(next_observations=seen + 1)) == ending + known
    assert windows(agent, from_arrays([1.0, 2.0], [0.5, 0.5], [5, 6])) == [(1, 5, None, 0.5), (2, 6, None, 0.5)]
    loose = from_arrays([1.0, 2.0], [0.5, 0.5], [5, 6], next_observations=[2.0, 9.0])
    assert windows(agent, loose) == [(1, 5, 2, 0.5), (2, 6, 9, 0.5)]
    assert (int(agent.env_steps), int(agent.buffer.num_frames())) == (0, 0)


def test_calls_and_callbacks_do_not_change_the_run(tmp_path):
    steps, seen = transitions(50, 0, SIGNS), []
    log = from_arrays(*steps[:3], next_observations=steps.next_observation, terminated=steps.terminated)
    rewind = rewinder(small(DQN, UNIT, SIGNS, hidden_sizes=(), target_update_interval=4, normalize_observations=True))
    offline(agent := rewind(), log, 25)
    whole = values(agent.variables)
    offline(rewind(), log, 7)
    callbacks = [lambda _, metrics: seen.append(metrics.gradient_steps)]
    history = offline(agent, log, 18, callbacks=callbacks, callback_every=10, out=tmp_path)
    assert same(values(agent.variables), whole) and seen == [10, 20] and int(agent.exploration_steps) == 100
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "updates.csv"), history.to_frame())
    assert history.plot().axes[0].get_xlabel() == "gradient steps"
    offline(agent, log, callbacks=lambda *_: False, callback_every=10)
    assert int(agent.learner.step) == 30


@pytest.mark.parametrize(
    ("kind", "log", "message"),
    [
        (PPO, from_arrays([0.0], [0], [0]), "PPO learns only from its own latest steps.*BC"),
        (DQN, from_arrays([0.0, 0.0], [0, 2], [0, 0]), "'action' .*2.*must fit the specs"),
        (DQN, from_arrays(np.zeros((1, 2)), [0], [0]), r"'observation' has shape \(1, 2\)"),
        (DQN, from_arrays([0.0], [0], [0], truncated=[True]), "no row shows what an action led to"),
    ],
)
def test_a_refused_log_changes_nothing(kind, log, message):
    agent = small(kind, UNIT, SIGNS, hidden_sizes=(), normalize_observations=True)
    before = values(agent.variables)
    with pytest.raises((TypeError, ValueError), match=message):
        offline(agent, log, 1)
    assert same(values(agent.variables), before)


def test_a_log_that_would_be_misread_is_refused_and_an_odd_one_gets_a_warning():
    masks = {"legal": np.eye(3, dtype=bool)}
    named = from_arrays(masks, ["wait", "buy", "sell"], np.zeros(3))
    agent = small(BC, named.observation_spec, named.action_spec, action_mask="legal", jit_compile=False)
    with pytest.raises(ValueError, match=r"3 of 3 logged actions are forbidden.*'buy', 'sell', 'wait'.*is a guess"):
        offline(agent, named, 0)
    with pytest.warns(UserWarning, match="3 of 3 logged actions are forbidden"):
        offline(agent, from_arrays(masks, named.actions, np.zeros(3), action_spec=agent.action_spec), 0)
    prices = from_arrays([0.0, 1.0], [99.5, 100.5], np.zeros(2))
    with pytest.warns(UserWarning, match="about 100 in size and lack bounds"):
        offline(small(BC, prices.observation_spec, prices.action_spec, jit_compile=False), prices, 0)


@pytest.mark.slow
def test_an_agent_that_has_learnt_from_a_log_takes_no_uniform_actions():
    options = {"learning_starts": 100, "epsilon_start": 0, "epsilon_end": 0, "learning_rate": 0, "jit_compile": False}
    agent = small(DQN, UNIT, SIGNS, hidden_sizes=(), **options)
    agent.network.head.bias.assign([0, 0, 100])
    offline(agent, from_arrays([0.0], [0], [0]), 1)
    for task in (Probe(action_space=SIGNS), GraphMatch(SIGNS)):
        tfrl.train(agent, task, 20, progress=False)
    assert stored(agent).action.tolist() == [1] * 40


def test_bc_learns_the_logging_policy_from_every_row():
    """The actions have names, and every episode was cut off."""
    names = np.where(SIDES[:, 0] < 0, "left", np.resize(["a", "a", "b", "b", "b", "b", "b", "b"], 400))
    log = from_arrays(1000 + SIDES, names, np.zeros(400), truncated=np.ones(400, bool))
    agent = small(BC, log.observation_spec, log.action_spec, hidden_sizes=(), batch_size=256, learning_rate=0.01)
    offline(agent, log, 600)
    assert agent.policy(np.array([[999.0], [1001]])).numpy().tolist() == [b"left", b"b"]
    chances = np.exp(agent.collect_policy.log_prob(np.full((3, 1), 1001), ["a", "b", "left"]))
    assert chances == pytest.approx([0.25, 0.75, 0], abs=0.04)


@pytest.mark.slow
def test_bc_learns_the_mean_and_spread_of_floats_and_survives_an_expert_without_any():
    """The last entry is clipped in a third of the rows."""
    space, noise = (
        spaces.Box(np.float32([0, -1, 0.1]), np.float32([20, 1, 0.7])),
        norm.ppf((np.arange(400) + 0.5) / 400),
    )
    actions = np.c_[10 + 4 * SIDES[:, 0] + noise, np.zeros(400), np.clip(0.64 + 0.15 * noise, 0.1, 0.7)]
    agent = small(BC, UNIT, space, hidden_sizes=(), batch_size=256, learning_rate=0.01)
    offline(agent, log := from_arrays(SIDES, actions, np.zeros(400)), 1500)
    means = agent.policy(SIDES[:2]).numpy()
    np.testing.assert_allclose(means[:, :2], [[6, 0], [14, 0]], atol=0.25)
    np.testing.assert_allclose(means[:, 2], 0.64, atol=0.02)
    assert np.exp(agent.log_std.numpy()) == pytest.approx([0.1, 0.005, 0.5], abs=0.012, rel=0.06)
    agent.log_std.assign([0, -8, 0])
    offline(agent, log, 1)
    assert agent.log_std.numpy()[1] == -7


@pytest.mark.slow
def test_td3bc_trades_value_against_the_logged_actions():
    """With q = 1 + a, and logged actions around 0, a² - value_weight * q / |q| is least where 2a(1 + a) = 0.48."""
    actions = np.linspace(-1, 1, 400)[:, None]
    agent = small(TD3BC, value_weight=0.48, learning_rate=3e-3, batch_size=256)
    offline(agent, from_arrays(np.zeros((400, 1)), actions, 1 + actions[:, 0]), 1500)
    assert agent.policy(np.zeros((1, 1))).numpy() == pytest.approx(0.2, abs=0.05)


@pytest.mark.slow
def test_iql_values_a_state_at_the_expectile_and_imitates_the_better_actions():
    """Actions of -0.5 and 0.5 pay -1 and 1. So the 0.7 expectile is 0.4, and their weights stand as 1 to e²."""
    agent, seen = small(IQL, inverse_temperature=1, learning_rate=3e-3, batch_size=512, tau=0.05), np.zeros((1, 1))
    offline(agent, from_arrays(0 * SIDES, SIDES / 2, SIDES[:, 0]), 1500)
    assert agent.value(seen).numpy() == pytest.approx(0.4, abs=0.05)
    assert agent.policy(seen).numpy() == pytest.approx(np.tanh(1) / 2, abs=0.05)


@pytest.mark.slow
def test_cql_shuns_an_action_that_the_log_lacks_but_still_seeks_reward():
    """Every logged reward is negative, so DQN prefers the action that it never saw."""
    actions = np.resize([-1, -1, 0], 300)
    log = from_arrays(np.zeros((300, 1)), actions, 4.0 * actions - 5)
    for weight, best in [(0, 1), (3 / 23, 0)]:  # That is 1 in the units of the log, whose mean reward is -23 / 3.
        agent = small(
            CQL, UNIT, SIGNS, hidden_sizes=(), learning_rate=0.05, conservative_weight=weight, jit_compile=False
        )
        offline(agent, log, 800)
        assert agent.policy(np.zeros((1, 1)))[0] == best
