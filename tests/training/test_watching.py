"""Metrics by steps, numbers from info and from callbacks, frames and videos."""

import base64
import re

import av
import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image, ImageSequence

import tfrl
from tests.probes import SIGNS, UNIT, small_dqn
from tests.training.test_run_folder import collector, scalars, train
from tfrl.envs import make


class Clock(gymnasium.Env):
    """The reward, and a frame's brightness over 40, are the step's number in its episode. It reuses its info."""

    observation_space, action_space = UNIT, UNIT
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, length=None, render_mode=None):
        self.length, self.render_mode, self.info = length, render_mode, {}

    def reset(self, *, seed=None, options=None):
        self.now = 0
        self.info.clear()
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        self.now += 1
        self.info |= {"=sold": 2 * self.now, "reward": -1, "name": "text"}
        if over := self.now == self.length:
            self.info["won"] = True
        return np.zeros(1, np.float32), self.now, over, False, self.info

    def render(self):
        return np.full((15, 21, 3), 40 * self.now, np.uint8) if self.render_mode == "rgb_array" else None

    def lengthen(self, by):
        self.length += by
        return self.length


@pytest.mark.slow
def test_a_task_that_never_ends_has_curves_by_steps(tmp_path):
    agent, env = small_dqn(action_spec=SIGNS, train_every=2), Clock()
    env.action_space = SIGNS
    history = train(agent, env, 25, out=tmp_path, log_every=10)
    for table in (history.step_metrics, history.to_frame(), pd.read_csv(tmp_path / "step_metrics.csv")):
        assert table[["env_steps", "gradient_steps", "reward"]].values.tolist() == [
            [10, 5, 5.5],
            [20, 10, 15.5],
            [25, 12, 23],
        ]
        assert np.isfinite(table[["loss", "q"]]).all().all()
    assert set(train(agent, env, 2, callbacks=lambda *_: {"q": 7}, callback_every=1).step_metrics.callback_q) == {7}
    assert scalars(tmp_path, "steps/reward") == [(10, 5.5), (20, 15.5), (25, 23)]
    assert history.plot().axes[0].lines[0].get_ydata().tolist() == [5.5, 15.5, 23]
    train(tfrl.load(tmp_path), env, 5, out=tmp_path)
    assert pd.read_csv(tmp_path / "step_metrics.csv").env_steps.tolist() == [10, 20, 25, 30]


@pytest.mark.slow
def test_so_has_one_in_the_graph_by_default():
    class Endless(tfrl.envs.TFEnv):
        observation_spec, action_spec = UNIT, UNIT

        def reset(self, num_envs, seed):
            return tf.zeros(num_envs), tf.zeros([num_envs, 1])

        def step(self, state, actions, seed):
            return state + 1, actions, state + 1, state < 0

    env = make(Endless(), 10)
    assert train(collector(), env, 2000).step_metrics.reward.tolist() == [50.5, 150.5]
    with pytest.raises(ValueError, match="one in the graph has no info"):
        train(collector(), env, 10, info_keys=["sold"])


def vector(mode):
    return lambda: make(gymnasium.vector.SyncVectorEnv([lambda: Clock(3)] * 2, autoreset_mode=mode))


@pytest.mark.parametrize("env", [lambda: make(lambda: Clock(3), 2), vector("NextStep"), vector("SameStep")])
def test_numbers_from_info_are_logged_by_steps_and_by_episodes(env, tmp_path):
    history = train(collector(), env(), 12, out=tmp_path, log_every=4, info_keys=["=sold", "won", "reward"])
    rows, episodes = history.step_metrics, history.to_frame()
    assert rows["=sold"].tolist() == [3, 4, 5]
    assert rows.won.fillna(-1).tolist() == [-1, 1, 1]
    assert (rows.reward.tolist(), rows.info_reward.tolist()) == ([1.5, 2, 2.5], [-1] * 3)
    assert episodes[["=sold", "won"]].values.tolist() == [[4, 1]] * 4
    assert scalars(tmp_path, "steps/=sold") == [(4, 3), (8, 4), (12, 5)]
    for name in ("step_metrics.csv", "episodes.csv"):
        assert "'=sold" in pd.read_csv(tmp_path / name)


def test_a_key_that_is_missing_or_no_number_is_named():
    with pytest.warns(UserWarning, match=r"info_keys has \['sould'\], but .* only \['=sold', 'name', 'reward'\]"):
        train(collector(), Clock(), 2, info_keys="sould")
    with pytest.raises(TypeError, match="info_keys has 'name', but the environment gives 'text'"):
        train(collector(), Clock(), 2, info_keys=["name"])


def test_the_numbers_that_a_callback_returns_are_logged(tmp_path):
    def measure(agent, metrics):
        return {**metrics, "twice": tf.constant(2 * metrics.env_steps), "reward": 9, "note": "not a number"}

    with pytest.warns(UserWarning, match="A callback's 'note' isn't logged"):
        history = train(collector(), Clock(4), 12, out=tmp_path, log_every=6, callbacks=measure, callback_every=4)
    rows = history.step_metrics.fillna(-1)
    expected = [[4, 8, -1, 9], [6, -1, 13 / 6, -1], [8, 16, -1, 9], [12, 24, 17 / 6, 9]]
    np.testing.assert_allclose(rows[["env_steps", "twice", "reward", "callback_reward"]], expected)
    assert set(rows) == {"env_steps", "gradient_steps", "episode_return", "reward", "twice", "callback_reward"}
    assert history.to_frame().twice.fillna(-1).tolist() == [-1, 8, 16]
    assert scalars(tmp_path, "steps/twice") == [(4, 8), (8, 16), (12, 24)]


def test_the_row_that_is_due_is_kept_if_a_callback_raises_and_a_tensor_can_stop_the_run(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(collector(), Clock(), 9, out=tmp_path, log_every=3, callbacks=lambda *_: 1 / 0, callback_every=6)
    assert pd.read_csv(tmp_path / "step_metrics.csv").reward.tolist() == [2, 5]
    history = train(collector(), Clock(), 9, callbacks=lambda *_: tf.constant(False), callback_every=5)
    assert history.step_metrics[["env_steps", "reward"]].values.tolist() == [[5, 3]]


def test_render_and_call_reach_every_environment():
    def wrapped():
        return gymnasium.wrappers.TimeLimit(Clock(3, "rgb_array"), 9)

    for env in (make(wrapped, 2), make(gymnasium.vector.SyncVectorEnv([wrapped] * 2))):
        assert env.render().shape == (2, 15, 21, 3)
        env.step(np.zeros((2, 1)))
        assert set(env.render().ravel()) == {40}
        assert (env.call("lengthen", by=2), env.call("length")) == ((5, 5), (5, 5))
        with pytest.raises(ValueError, match="Use its own reset"):
            env.call("reset")


def still(observation):
    return np.zeros(1)


@pytest.mark.parametrize("suffix", ["gif", "mp4"])
def test_a_video_has_the_first_episode_to_its_last_frame_and_shows_inline(suffix, tmp_path):
    lengths, path = iter([4, 2]), tmp_path / "new" / f"episode.{suffix}"
    env = make(lambda: Clock(next(lengths)), 2)
    found = tfrl.evaluate(still, env, 4, video=path)
    assert found.lengths.tolist() == [4, 4, 2, 2]
    if suffix == "gif":
        with Image.open(path) as file:
            frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(file)]
            assert file.info["duration"] == 200
    else:
        with av.open(path) as file:
            frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    np.testing.assert_allclose([frame.mean() for frame in frames], [0, 40, 80, 120, 160], atol=4)
    assert base64.b64decode(re.search(f'/{suffix};base64,(.*?)"', found._repr_html_())[1]) == path.read_bytes()
    assert env.call("render_mode") == (None, None)
    assert tfrl.evaluate(still, env, 1)._repr_html_() is None


def test_a_gymnasium_id_needs_no_render_mode_and_scores_the_same(tmp_path):
    filmed = tfrl.evaluate(lambda observation: 0, "CartPole-v1", 2, seed=0, video=tmp_path / "fall.gif")
    assert filmed.returns.tolist() == tfrl.evaluate(lambda observation: 0, "CartPole-v1", 2, seed=0).returns.tolist()
    with Image.open(tmp_path / "fall.gif") as file:
        assert file.size == (600, 400)


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (lambda: Clock(2), "a.avi", r"ends in \.gif or \.mp4"),
        (lambda: Clock(2, "human"), "a.gif", "render_mode='rgb_array'"),
        (tfrl.testing.Match, "a.gif", "Match needs a method render"),
        (tfrl.testing.GraphMatch, "a.gif", "can't be rendered"),
    ],
)
def test_what_cannot_be_filmed_is_refused_and_nothing_is_written(env, name, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tfrl.evaluate(still, env, 1, video=tmp_path / name)
    assert not list(tmp_path.iterdir())
