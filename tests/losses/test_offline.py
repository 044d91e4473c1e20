import numpy as np
import tensorflow as tf

from tests.losses.loss_case import WEIGHTS, LossCase, columns
from tfrl.losses import bc, cql, iql, td3bc


class OfflineTest(LossCase):
    def test_cloning(self):
        (log_probs,) = columns(1)
        self.check_mean(bc.build_loss, -log_probs, ["log_probs_t"], log_probs_t=log_probs)

    def test_td3bc(self):
        (q1, q2), (actions, logged) = columns(2), np.random.default_rng(0).normal(size=(2, 4, 3))
        q, distances = np.minimum(q1, q2), np.mean((actions - logged) ** 2, axis=1, keepdims=True)
        arguments = {"q1_t": q1, "q2_t": q2, "actions_t": actions, "logged_actions_t": logged, "value_weight": 2.5}
        expected = np.mean(distances - 2.5 * q / np.abs(q).mean())
        self.check(td3bc.build_actor_loss, expected, ["q1_t", "q2_t", "actions_t"], **arguments)
        expected = np.mean(WEIGHTS * (distances - 2.5 * q / np.average(np.abs(q), weights=WEIGHTS)))
        self.assertAllClose(td3bc.build_actor_loss(**arguments, weights=WEIGHTS), expected)
        self.assertAllClose(td3bc.build_actor_loss(0 * q, 0 * q, actions, logged, 2.5), distances.mean())
        with tf.GradientTape() as tape:
            tape.watch(values := tf.constant(q))
            loss = td3bc.build_actor_loss(values, q + 1, actions, logged, 2.5)
        self.assertAllClose(tape.gradient(loss, values), np.full((4, 1), -2.5 / 4 / np.abs(q).mean()))

    def test_iql(self):
        v, q, log_probs = columns(3)
        terms = np.abs(0.7 - (q < v)) * (q - v) ** 2
        self.check_mean(iql.build_value_loss, terms, ["v_t"], v_t=v, q_t=q, expectile=0.7)
        factors = np.minimum(np.exp(3 * (q - v)), 5)
        self.assertTrue(0 < np.mean(factors == 5) < 1)
        given = {"log_probs_t": log_probs, "q_t": q, "v_t": v, "inverse_temperature": 3.0, "max_weight": 5.0}
        self.check_mean(iql.build_actor_loss, -factors * log_probs, ["log_probs_t"], **given)
        self.assertAllClose(iql.build_actor_loss(log_probs, q + 1e4, v, 3.0, 5.0), -5 * log_probs.mean())

    def test_cql(self):
        q, actions = np.random.default_rng(0).normal(0, 2, (4, 3)), np.array([[2], [0], [1], [2]])
        legal = np.array([[1, 0, 1], [0, 0, 0], [0, 0, 1], [1, 1, 1]], bool)
        for counted, given in [(True, {}), (legal | (actions == np.arange(3)), {"legal_t": legal})]:
            terms = np.log(np.sum(counted * np.exp(q), axis=1, keepdims=True)) - np.take_along_axis(q, actions, 1)
            self.check_mean(cql.build_penalty_loss, terms, ["q_t"], q_t=q, actions_t=actions, **given)
        self.assertAllClose(cql.build_penalty_loss(q + 1e4, actions), cql.build_penalty_loss(q, actions))
