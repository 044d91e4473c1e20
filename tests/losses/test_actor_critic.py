import numpy as np
import tensorflow as tf

from tests.losses.loss_case import DONES, LossCase, columns
from tfrl.losses import ddpg, per_sample, sac, td3

Q, Q1, REWARDS, NEXT, LOG_PROB = columns(5)
Q2 = Q1 + np.array([[0.5], [-1], [-2], [3]])  # Each is sometimes the smaller.
TARGET = REWARDS + 0.9 * NEXT * (1 - DONES)
STEP = {"rewards_tp1": REWARDS, "dones_tp1": DONES, "gamma": 0.9}


class DDPGTest(LossCase):
    def test_critic_loss(self):
        self.check_mean(ddpg.build_critic_loss, (TARGET - Q) ** 2, ["q_t"], q_t=Q, q_tp1=NEXT, **STEP)

    def test_gamma_for_each_sample(self):
        gamma = np.array([[0.1], [0.2], [0.3], [0.4]])
        terms = (REWARDS + gamma * NEXT * (1 - DONES) - Q) ** 2
        self.check_mean(ddpg.build_critic_loss, terms, ["q_t"], q_t=Q, q_tp1=NEXT, **STEP | {"gamma": gamma})

    def test_value_after_the_end_is_ignored_even_if_not_finite(self):
        loss = ddpg.build_critic_loss(Q, REWARDS, np.where(DONES, np.inf, NEXT), DONES, 0.9)
        self.assertAllClose(loss, np.mean((TARGET - Q) ** 2))

    def test_batch_of_one(self):
        self.assertAllClose(ddpg.build_critic_loss([[1.0]], [2.0], [[4.0]], [0], 0.5), 9)

    def test_actor_loss(self):
        self.check_mean(ddpg.build_actor_loss, -Q, ["q_t"], q_t=Q)


class TD3Test(LossCase):
    def test_smoothed_action(self):
        arguments = {"actions_tp1": np.array([[0.0, 0.9], [-0.8, 0.1]]), "noise": np.array([[2, 0.3], [-3, -0.2]])}
        self.check(td3.build_smoothed_action, [[0.5, 1], [-1, -0.1]], [], **arguments, noise_clip=0.5)

    def test_target(self):
        expected = REWARDS + 0.9 * np.minimum(Q1, Q2) * (1 - DONES)
        self.check(td3.build_target, expected, [], **STEP, q1_tp1=Q1, q2_tp1=Q2)
        self.assertEqual(td3.build_target(REWARDS, Q1[:, 0], Q2, DONES, 0.9).shape, [4])

    def test_critic_loss(self):
        terms = (TARGET - Q1) ** 2 + (TARGET - Q2) ** 2
        self.check_mean(td3.build_critic_loss, terms, ["q1_t", "q2_t"], q1_t=Q1, q2_t=Q2, target=TARGET)

    def test_actor_loss_is_to_be_maximised(self):
        self.check_mean(td3.build_actor_loss, np.minimum(Q1, Q2), ["q1_t", "q2_t"], q1_t=Q1, q2_t=Q2)


class SACTest(LossCase):
    def test_soft_value(self):
        expected = np.minimum(Q1, Q2) - 0.2 * LOG_PROB
        self.check(sac.build_soft_value, expected, [], q1_t=Q1, q2_t=Q2, log_prob_t=LOG_PROB, alpha=0.2)

    def test_v_loss(self):
        terms = (Q - (np.minimum(Q1, Q2) - 0.2 * LOG_PROB)) ** 2 / 2
        self.check_mean(sac.build_v_loss, terms, ["v_t"], v_t=Q, q1_t=Q1, q2_t=Q2, log_prob_t=LOG_PROB, alpha=0.2)

    def test_q_loss(self):
        self.check_mean(sac.build_q_loss, (TARGET - Q) ** 2 / 2, ["q_t"], q_t=Q, v_tp1=NEXT, **STEP)

    def test_pi_loss(self):
        arguments = {"log_prob_t": LOG_PROB, "q1_t": Q1, "q2_t": Q2}
        self.check_mean(sac.build_pi_loss, 0.2 * LOG_PROB - np.minimum(Q1, Q2), arguments, **arguments, alpha=0.2)

    def test_alpha_is_one_by_default(self):
        soft = np.minimum(Q1, Q2) - LOG_PROB
        self.assertAllClose(sac.build_pi_loss(LOG_PROB, Q1, Q2), -soft.mean())
        self.assertAllClose(sac.build_v_loss(Q, Q1, Q2, LOG_PROB), np.mean((Q - soft) ** 2) / 2)

    def test_alpha_loss(self):
        arguments = {"log_prob_t": LOG_PROB, "log_alpha": np.array(0.3), "target_entropy": -2.0}
        self.check_mean(sac.build_alpha_loss, -0.3 * (LOG_PROB - 2), ["log_alpha"], **arguments)


class PerSampleTest(tf.test.TestCase):
    def test_only_gamma_alpha_and_weights_may_be_numbers(self):
        self.assertAllEqual(per_sample(q=Q, gamma=0.5)[1], [0.5] * 4)
        with self.assertRaisesRegex(ValueError, r"'rewards' has shape \(\)"):
            per_sample(q=Q, rewards=0.5)

    def test_sizes_unknown_while_tracing_never_broadcast(self):
        for jit_compile in (False, True):
            loss = tf.function(
                lambda q, rewards: ddpg.build_critic_loss(q, rewards, q, q * 0, 0.0),
                input_signature=[tf.TensorSpec([None, 1], tf.float64), tf.TensorSpec([None], tf.float64)],
                jit_compile=jit_compile,
                autograph=False,
            )
            self.assertAllClose(loss(Q, REWARDS[:, 0]), np.mean((REWARDS - Q) ** 2))
            with self.assertRaises(tf.errors.InvalidArgumentError):
                loss(Q, REWARDS[0])
