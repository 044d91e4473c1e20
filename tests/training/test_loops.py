"""The loop and the run, against a fake agent that knows nothing but the interface that they drive."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.base.agent import BaseAgent
from tfrl.base.options import Options
from tfrl.learners import Metrics
from tfrl.specs import DiscreteSpec

CELLS, MOVES = DiscreteSpec((), tf.int64, 0, 3), DiscreteSpec((), tf.int64, 0, 1)


class Walk(tfrl.envs.TFEnv):
    """Each step pays the cell that it starts from. Cell 3 ends the episode."""

    observation_spec, action_spec = CELLS, MOVES

    def reset(self, num_envs, seed):
        return (tf.zeros([num_envs], tf.int64),) * 2

    def step(self, cell, actions, seed):
        return cell + actions, cell + actions, tf.cast(cell, tf.float32), cell + actions == 3


class Fake(BaseAgent):
    """Always moves on, adds up its rewards, and updates after every 4 transitions. It can be made to fail."""

    config_class, observation_spec, action_spec = Options, CELLS, MOVES

    def __init__(self, *specs, **options):
        super().__init__(options)
        self.policy = self.collect_policy = tfrl.policies.UniformPolicy(CELLS, MOVES)
        self.env_steps, self.updates, self.refused_cell = (tf.Variable(x, dtype=tf.int64) for x in (0, 0, -1))
        self.rewards, self.loss = tf.Variable(0.0), tf.Variable(1.0)

    def act_ops(self, observations, episode_steps):
        return tf.ones_like(observations), {"steps": episode_steps}

    def check_ops(self, transitions):
        return {
            "the cell is refused": tf.reduce_all(transitions.observation != self.refused_cell),
            "the extras are lost": tf.reduce_all(transitions.extras["steps"] == transitions.observation),
        }

    def store_ops(self, transitions, count):
        self.env_steps.assign_add(count)
        self.rewards.assign_add(tf.where(count > 0, tf.reduce_sum(transitions.reward), 0))

    def due_ops(self, num_envs):
        return self.env_steps // 4 - (self.env_steps - num_envs) // 4

    def update_ops(self, due):
        self.updates.assign_add(due)
        return tf.where(due > 0, [[self.loss.value()]], 0)

    def blank_report(self):
        return tf.zeros([1, 1])

    def read_report(self, report):
        if np.isnan(report[0][0]):
            raise FloatingPointError("not finite")
        return Metrics(loss=float(report[0][0]))

    def count_gradient_steps(self):
        return int(self.updates)

    def named_state(self):
        return {"env_steps": self.env_steps, "updates": self.updates, "rewards": self.rewards}

    def _train_on(self, experience):
        raise NotImplementedError


def train(agent, steps, num_envs=2, **options):
    return tfrl.train(agent, tfrl.envs.make(Walk(), num_envs), steps, progress=False, **options)


def test_every_step_is_stored_once_and_every_update_taken():
    history = train(agent := Fake(), 59)
    assert (int(agent.env_steps), int(agent.updates), float(agent.rewards)) == (60, 15, 60)
    assert history.episode_steps.tolist() == np.repeat(np.arange(6, 61, 6), 2).tolist()
    assert set(history.episode_returns) == set(history.episode_lengths) == {3} and set(history.to_frame().loss) == {1}


def test_callbacks_see_exact_counts_and_can_stop_the_run():
    seen = []

    def watch(agent, metrics):
        seen.append((metrics.env_steps, metrics.gradient_steps, int(agent.env_steps)))
        return metrics.env_steps < 20

    train(Fake(), 100, callbacks=watch, callback_every=7)
    assert seen == [(8, 2, 8), (14, 3, 14), (22, 5, 22)]


def test_a_refused_step_is_named_and_not_stored():
    (agent := Fake()).refused_cell.assign(2)
    with pytest.raises(ValueError, match="Step 3 of the environment: the cell is refused"):
        train(agent, 100)
    assert (int(agent.env_steps), float(agent.rewards)) == (4, 2)


def test_a_failed_update_ends_the_run():
    (agent := Fake()).loss.assign(np.nan)
    with pytest.raises(FloatingPointError):
        train(agent, 100)
    assert int(agent.updates) == 1


def test_a_run_folder_resumes_in_the_middle_of_episodes(tmp_path):
    train(Fake(), 10, out=tmp_path)
    history = train(agent := tfrl.load(tmp_path), 8, out=tmp_path)
    assert (int(agent.env_steps), float(agent.rewards)) == (18, 18)
    assert history.episode_steps.tolist() == [12, 12, 18, 18]
