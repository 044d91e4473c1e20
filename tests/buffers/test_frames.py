"""Frames that are stored once must come back as plain storage gives them."""

import collections
import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, same, small_dqn, values
from tfrl.buffers import TFUniformReplayBuffer
from tfrl.envs import make

train = functools.partial(tfrl.train, progress=False)


class Film(gymnasium.Env):
    """A stack of its last four frames, which are noise. Some episodes end, and others meet a time limit."""

    observation_space, action_space = spaces.Box(0, 255, (4, 16, 16), np.uint8), SIGNS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames, self.left = collections.deque([self.frame()] * 4, 4), self.np_random.integers(20, 60)
        return np.stack(self.frames), {}

    def step(self, action):
        self.frames.append(self.frame())
        self.left -= 1
        ends = bool(self.np_random.integers(2))
        return np.stack(self.frames), 5.0 * action, not self.left and ends, not self.left and not ends, {}

    def frame(self):
        return self.np_random.integers(256, size=(16, 16), dtype=np.uint8)


def stored_bytes(buffer):
    return sum(variable.numpy().nbytes for variable in buffer.variables)


def assert_same_contents(first, second):
    np.testing.assert_equal(*(values(tf.nest.flatten(buffer.gather_all())) for buffer in (first, second)))


@pytest.mark.slow
@pytest.mark.parametrize("n_step", [1, 3])
def test_an_agent_learns_the_same_in_a_quarter_of_the_memory(n_step, tmp_path):
    options = {"buffer_size": 1000, "n_step": n_step, "train_every": 300, "gradient_steps": 1, "batch_size": 8}
    shared, plain = (small_dqn(Film.observation_space, share_frames=x, **options) for x in (True, False))
    for agent in (shared, plain):
        train(agent, make(Film, 3, seed=0), 1500)
    assert_same_contents(shared.buffer, plain.buffer)
    assert same(values(shared.trainable_variables), values(plain.trainable_variables))
    assert 4 * stored_bytes(shared.buffer) < stored_bytes(plain.buffer)
    shared.save(tmp_path / "agent")
    for agent in (loaded := tfrl.load(tmp_path / "agent", exact=True), plain):
        train(agent, make(Film, 2, seed=1), 100)
    assert_same_contents(loaded.buffer, plain.buffer)


@pytest.mark.parametrize("shape", [(4, 16, 16), (16, 16, 4), (20, 20, 3), (32, 32), (2, 16, 16, 3)])
def test_any_images_come_back_however_seldom_they_repeat(shape, tmp_path):
    spec, rng = dict.fromkeys("ab", tf.TensorSpec(shape, tf.uint8)), np.random.default_rng(0)
    shared, plain = (TFUniformReplayBuffer(spec, 2, 40, seed=0, share_frames=x) for x in (True, False))
    few = rng.integers(256, size=(3, *shape), dtype=np.uint8)
    for call, steps in enumerate([4, 4, 4, 30, 30, 4, 64, 4, 30, 30, 4]):
        fresh = rng.integers(256, size=(2, 2, steps, *shape), dtype=np.uint8)
        items = dict(zip("ab", fresh if 3 < call < 8 else few[rng.integers(3, size=(2, 2, steps))], strict=True))
        for buffer in (shared, plain):
            buffer.add_batch(items)
        assert_same_contents(shared, plain)
    np.testing.assert_array_equal(shared.get_next(5, 2)[0]["b"], plain.get_next(5, 2)[0]["b"])
    restored = TFUniformReplayBuffer(spec, 2, 40, share_frames=True)
    tf.train.Checkpoint(buffer=restored).restore(tf.train.Checkpoint(buffer=shared).save(tmp_path / "a"))
    assert_same_contents(restored, plain)


def test_in_a_callers_graph_it_cannot_grow():
    buffer = TFUniformReplayBuffer(tf.TensorSpec([32, 32], tf.uint8), share_frames=True)
    with pytest.raises(TypeError, match=r"outside tf\.function"):
        tf.function(buffer.add_batch)(tf.zeros([32, 32], tf.uint8))


@pytest.mark.slow
def test_it_grows_for_a_task_in_the_graph_whose_frames_never_repeat():
    class Noise(tfrl.envs.TFEnv):
        observation_spec, action_spec = Film.observation_space, SIGNS

        def reset(self, num_envs, seed):
            seen = tf.cast(tf.random.stateless_uniform([num_envs, 4, 16, 16], seed, 0, 256, tf.int32), tf.uint8)
            return tf.zeros([num_envs]), seen

        def step(self, state, actions, seed):
            return *self.reset(state.shape[0], seed), state, state > 0

    options = {"buffer_size": 200, "train_every": 10**6, "encoder": lambda spec: keras.layers.GlobalMaxPooling2D()}
    shared, plain = (small_dqn(Film.observation_space, share_frames=x, **options) for x in (True, False))
    for agent in (shared, plain):
        train(agent, make(Noise(), 4, seed=0), 600)
    assert_same_contents(shared.buffer, plain.buffer)


@pytest.mark.slow
def test_clipped_rewards_are_learnt_and_whole_ones_reported():
    agent = small_dqn(Film.observation_space, clip_rewards=True, train_every=10**6)
    history = train(agent, make(Film, seed=0), 70)
    held = agent.buffer.gather_all()
    np.testing.assert_array_equal(held.reward, held.action)
    assert history.episode_returns[0] == 5 * np.sum(held.action[0, : history.episode_steps[0]]) != 0
    (agent := small_dqn(Film.observation_space, clip_rewards=True)).observe(
        tfrl.Transition(*(leaf[0, :5] for leaf in held[:6]))._replace(reward=[-3, -0.5, 0, 1, 7])
    )
    assert agent.buffer.gather_all().reward.numpy().tolist() == [[-1, -0.5, 0, 1, 1]]


@pytest.mark.slow
def test_atari_is_clipped_unless_the_agent_says_not():
    env = make("ALE/SpaceInvaders-v5", seed=0, screen_size=8, frame_stack=1)
    for option, most in [(None, 1), (False, 5)]:
        agent = small_dqn(env.observation_spec, action_spec=env.action_spec, learning_starts=2000, clip_rewards=option)
        env.reset(seed=0)
        train(agent, env, 200)
        rewards = agent.buffer.gather_all().reward.numpy()
        assert rewards[rewards > 0].min() == most and agent.config.clip_rewards == (option is None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_atari_is_known_in_other_processes_and_a_refused_run_clips_nothing():
    for name, expected in [("ale_py:ALE/Pong-v5", True), ("CartPole-v1", False)]:
        env = make(gymnasium.vector.AsyncVectorEnv([functools.partial(gymnasium.make, name)]))
        assert env.wants_clipped_rewards == expected
        env.close()
    env = make("ALE/Pong-v5", screen_size=8, frame_stack=1)
    agent = small_dqn(env.observation_spec, action_spec=env.action_spec)
    with pytest.raises(ValueError, match="observation"):
        train(agent, env, 1, eval_env="CartPole-v1")
    assert agent.config.clip_rewards is None
