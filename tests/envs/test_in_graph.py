import signal

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, small_dqn, stored
from tfrl.envs import TFEnv, make
from tfrl.testing import GraphMatch
from tfrl.training._graph_loop import _Simulation


class Clock(TFEnv):
    """Shows the step within the episode, and pays it. At step 3, `trouble` may spoil a field."""

    observation_spec, action_spec, max_episode_steps = {"t": spaces.Discrete(5), "x": UNIT}, SIGNS, 4

    def __init__(self, trouble=None):
        self.trouble = trouble

    def reset(self, num_envs, seed):
        return (t := tf.zeros([num_envs], tf.int32)), {"t": t, "x": tf.zeros([num_envs, 1])}

    def step(self, t, actions, seed):
        fields = {"t": t + 1, "x": tf.zeros([*t.shape, 1]), "reward": tf.cast(t + 1, tf.float32)}
        if self.trouble:
            value = fields[self.trouble]
            fields[self.trouble] = tf.where(t[0] == 2, 9 if self.trouble == "t" else np.nan, value)
        reward = fields.pop("reward")
        return t + 1, fields, reward, t < 0


def collector():
    return small_dqn(Clock.observation_spec, hidden_sizes=(), train_every=10**6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        ("CartPole-v1", {}, 500),
        ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 20}, 20),
        ("Pendulum-v1", {}, 200),
        ("Pendulum-v1", {"g": 3.0}, 200),
    ],
)
def test_matches_gymnasium_step_for_step(name, options, limit):
    """Through whole episodes. Both tasks magnify rounding, so the state is copied again every 200 steps."""
    env, rng = make(name, 3, seed=0, backend="tf", **options), np.random.default_rng(0)
    assert repr(env) == repr(make(name, 3))
    references, observations, endings = [None] * 3, env.reset(), set()
    for _ in range(limit + 30):
        states = np.column_stack([variable.numpy() for variable in env.group._now[1:]])
        if name == "Pendulum-v1":
            actions = np.float32(rng.uniform(-2.5, 2.5, (3, 1)))
        else:  # One environment balances, one runs off the track, and one falls.
            actions = np.int64([observations[0] @ [0.1, 0.2, 3, 1] > 0, observations[1] @ [0, 0, 3, 1] > 0.1, 1])
        transition, observations = env.step(actions)
        for i in range(3):
            if references[i] is None:
                references[i] = gymnasium.make(name, **options)
                references[i].reset()
            if references[i]._elapsed_steps % 200 == 0:
                references[i].unwrapped.state = states[i]
            *expected, _ = references[i].step(actions[i])
            found = [transition.next_observation, transition.reward, transition.terminated, transition.truncated]
            np.testing.assert_allclose(np.hstack([x[i] for x in found]), np.hstack(expected), atol=1e-5, rtol=1e-6)
            if any(expected[2:]):
                references[i] = None
                endings.add("time" if expected[3] else "track" if abs(expected[0][0]) > 2.4 else "fall")
    assert endings == {500: {"time", "track", "fall"}, 20: {"time", "fall"}, 200: {"time"}}[limit]


def test_first_states_are_spread_as_gymnasiums_and_share_no_stream():
    cart, swing = (make(name, 2000, seed=0, backend="tf").reset() for name in ("CartPole-v1", "Pendulum-v1"))
    scaled = np.c_[cart / 0.05, np.arctan2(swing[:, 1], swing[:, 0]) / np.pi, swing[:, 2]]
    np.testing.assert_allclose(np.quantile(scaled, [0, 0.25, 0.75, 1], 0).T, [[-1, -0.5, 0.5, 1]] * 6, atol=0.06)
    env = make("CartPole-v1", 4, backend="tf")
    assert len(np.unique([env.reset(seed=seed) for seed in (0, 1, 2, 0)])) == 3 * 16


@pytest.mark.slow
def test_stepping_training_and_evaluating_take_turns():
    agent, env = collector(), make(Clock, 2)
    env.step([0, 0])
    history = tfrl.train(agent, env, 10, progress=False)
    assert history.to_frame().values.tolist() == [[6, 10, 4]] * 2
    assert env.step([0, 0])[0].reward.tolist() == [3, 3]
    assert tfrl.evaluate(agent.policy, env, 3).returns.tolist() == [10] * 3
    assert tfrl.train(agent, env, 8, progress=False).episode_returns.tolist() == [10] * 2
    steps = agent.buffer.gather_all()
    assert steps.observation["t"][0, ::2].numpy().tolist() == [1, 2, 3, 0, 1, 0, 1, 2, 3]
    np.testing.assert_array_equal(steps.next_observation["t"], steps.observation["t"] + 1)
    np.testing.assert_array_equal(steps.truncated, steps.next_observation["t"] == 4)
    assert tf.int32 not in {variable.dtype for variable in env.group._now}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [
        ("reward", FloatingPointError, "'reward' is not finite"),
        ("x", FloatingPointError, "'observation.x' is not finite"),
        ("t", ValueError, "'observation.t' is outside its spec"),
    ],
)
def test_a_bad_value_names_the_field_and_step_and_is_not_stored(trouble, error, message):
    agent = collector()
    with pytest.raises(error, match=f"Step 3 of the environment: {message}"):
        tfrl.train(agent, Clock(trouble), 100, progress=False)
    assert agent.buffer.gather_all().reward.numpy().tolist() == [[1, 2]] and int(agent.env_steps) == 2


@pytest.mark.slow
def test_progress_and_ctrl_c_reach_into_a_long_run(capsys, tmp_path):
    agent, env, calls = small_dqn(train_every=2), make(GraphMatch(SIGNS), 2), []
    tfrl.train(agent, env, 100)
    assert "100/100" in (shown := capsys.readouterr().err) and "return" in shown
    run = agent.program_cache.get(_Simulation, None).run

    def interrupted(*arguments):
        calls.append(run(*arguments))
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)  # Python handles a signal that came during a call when it returns.
        return calls[-1]

    agent.program_cache.get(_Simulation, None).run = interrupted
    with pytest.raises(KeyboardInterrupt):
        tfrl.train(agent, env, 10**9, progress=False, out=tmp_path)
    reached = int(agent.env_steps)
    assert reached == len(stored(agent).reward) > 100 and (tmp_path / "curve.png").exists()
    tfrl.train(agent, env, 20, progress=False)
    assert int(agent.learner.step) * agent.config.train_every == reached + 20


def test_a_debugger_can_look_inside_a_step():
    class Peeks(Clock):
        def step(self, t, actions, seed):
            seen.append(int(t[0]))
            return super().step(t, actions, seed)

    seen = []
    tf.config.run_functions_eagerly(True)
    try:
        agent = small_dqn(Clock.observation_spec, hidden_sizes=(), train_every=5)
        assert tfrl.train(agent, Peeks(), 5, progress=False).episode_returns.tolist() == [10]
    finally:
        tf.config.run_functions_eagerly(False)
    assert (seen, int(agent.learner.step)) == ([0, 1, 2, 3, 0], 1)


def broken(**members):
    return make(type("Broken", (Clock,), members), 2).step([0, 0])


def changing(index, change):
    def step(self, *arguments):
        results = list(Clock.step(self, *arguments))
        results[index] = change(results[index])
        return results

    return broken(step=step)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: make("Acrobot-v1", backend="tf"), ValueError, "CartPole-v1, Pendulum-v1 and DeepSea-v0.*TFEnv"),
        (lambda: make(gymnasium.make("CartPole-v1"), backend="tf"), ValueError, "by id"),
        (lambda: make("Pendulum-v1", backend="tf", render_mode="rgb_array"), ValueError, "without rendering"),
        (lambda: make("Pendulum-v1", backend="tf", gravity=1), TypeError, "gravity"),
        (lambda: make("CartPole-v1", backend="tf").step([2]), ValueError, "'action' is 2"),
        (lambda: broken(action_spec=None), TypeError, "Broken must set the attribute action_spec"),
        (lambda: broken(max_episode_steps=0), ValueError, "max_episode_steps"),
        (lambda: broken(action_spec=tfrl.specs.CategoricalSpec(["a"])), TypeError, "strings"),
        (lambda: broken(step=lambda *_: (0,) * 5), TypeError, r"must return \(state, .*returned 5 values"),
        (lambda: changing(0, lambda t: t[:, None]), ValueError, r"Broken.step: 'state' has shape \(2, 1\)"),
        (lambda: changing(1, lambda seen: seen["x"]), ValueError, "'observation.t' is missing"),
        (lambda: changing(3, lambda over: tf.cast(over, tf.float32)), TypeError, "'terminated' is float32.*order"),
        (lambda: changing(0, lambda t: tf.cast(t, tf.int64)), TypeError, "'state' is int64.*int32"),
        (lambda: broken(reset=lambda *_: (tf.random.uniform([2]), None)), ValueError, "two states for one seed"),
        (lambda: changing(2, tf.reduce_sum), ValueError, r"'reward' has shape \(\)"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
