"""The builders that n-step and prioritised replay need."""

import numpy as np
import tensorflow as tf

from tests.losses.loss_case import DONES, LossCase, columns
from tfrl.losses import bootstrapped_dqn, dqn, returns, td3


class ReplayTest(LossCase):
    def test_errors_of_values(self):
        v, rewards, next_v = columns(3)
        step = {"rewards_tp1": rewards, "v_tp1": next_v, "dones_tp1": DONES, "gamma": 0.9}
        self.check(returns.build_td_errors, np.ravel(rewards + 0.9 * (1 - DONES) * next_v - v), [], v_t=v, **step)
        errors = np.ravel(np.abs(rewards - v) + np.abs(rewards - next_v)) / 2
        self.check(td3.build_td_errors, errors, [], q1_t=v, q2_t=next_v, target=rewards)

    def test_errors_of_action_values(self):
        q, prior, next_q, next_prior = np.random.default_rng(0).normal(size=(4, 4, 2, 3))
        (rewards,), actions = columns(1), np.array([2, 0, 1, 2])
        errors = rewards + 0.9 * (1 - DONES) * (next_q + next_prior).max(2) - (q + prior)[np.arange(4), :, actions]
        with tf.GradientTape() as tape:
            tape.watch(q := tf.constant(q))
            found = [
                bootstrapped_dqn.build_td_errors(q, prior, actions, rewards, next_q, next_prior, DONES, 0.9, 1.0),
                dqn.build_td_errors((q + prior)[:, 0], actions, rewards, (next_q + next_prior)[:, 0], DONES, 0.9),
            ]
        self.assertAllClose(found[0], errors)
        self.assertAllClose(found[1], errors[:, 0])
        self.assertIsNone(tape.gradient(found, q))

    def test_n_step(self):
        rewards = np.array([[1, 2, 4], [1, 2, np.inf], [1, 2, 4], [1, 2, 4]])
        ended = np.array([[0, 0, 0], [0, 1, 0], [1, 0, 1], [0, 0, 1]])
        self.assertAllClose(
            returns.build_n_step(rewards, ended, 0.5), ([3, 2, 1, 3], [1 / 8, 1 / 4, 1 / 2, 1 / 8], [3, 2, 1, 3])
        )
        self.assertAllClose(returns.build_n_step(rewards[:1], ended[:1], [[1, 0.25, 0.5]]), ([4], [0.125], [3]))
