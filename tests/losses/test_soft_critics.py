import numpy as np
import tensorflow as tf

from tests.losses.loss_case import DONES, LossCase, columns, huber
from tfrl.losses import crossq, tqc

RNG = np.random.default_rng(0)
(LOG_PROBS, REWARDS), Z, Q = columns(2), RNG.normal(0, 2, (4, 2, 5)), RNG.normal(0, 2, (2, 4, 2))
STEP = {"log_prob_tp1": LOG_PROBS, "rewards_tp1": REWARDS, "dones_tp1": DONES, "gamma": 0.9, "alpha": 0.3}


def soft_target(values):
    return REWARDS + 0.9 * (1 - DONES) * (values - 0.3 * LOG_PROBS)


class SoftCriticsTest(LossCase):
    def test_crossq(self):
        errors, given = soft_target(Q[1].min(1, keepdims=True)) - Q[0], {"q_t": Q[0], "q_tp1": Q[1], **STEP}
        self.check_mean(crossq.build_critic_loss, np.sum(errors**2, 1, keepdims=True) / 2, ["q_t"], **given)
        self.check(crossq.build_td_errors, errors, [], **given)

    def test_tqc_drops_the_highest_quantiles_after_pooling(self):
        z = Z + np.array([[0], [3]])
        self.check(tqc.build_target, soft_target(np.sort(z.reshape(4, 10))[:, :6]), [], z_tp1=z, **STEP, dropped=2)

    def test_tqc_critic(self):
        target, terms = RNG.normal(0, 2, (4, 3)), np.zeros((4, 1))
        for row, critic, n, m in np.ndindex(4, 2, 5, 3):
            error = target[row, m] - Z[row, critic, n]
            terms[row] += abs((2 * n + 1) / 10 - (error < 0)) * huber(error) / 30
        self.check_mean(tqc.build_critic_loss, terms, ["z_t"], z_t=Z, target=target)
        slopes = tf.test.compute_gradient(lambda z: tqc.build_critic_loss(z, target), [tf.constant(Z)], 1e-6)
        self.assertAllClose(*slopes)

    def test_tqc_actor(self):
        terms = 0.3 * LOG_PROBS - Z.mean((1, 2))[:, None]
        self.check_mean(tqc.build_actor_loss, terms, ["log_prob_t", "z_t"], log_prob_t=LOG_PROBS, z_t=Z, alpha=0.3)
