import numpy as np

from tests.losses.loss_case import DONES, LossCase, columns, huber
from tfrl.losses import bootstrapped_dqn, dqn

ROWS = np.arange(4)[:, None]
ACTIONS = np.array([[2], [0], [1], [2]])
REWARDS = columns(1)[0]
STEP = {"actions_t": ACTIONS, "rewards_tp1": REWARDS, "dones_tp1": DONES, "gamma": 0.9}
LEGAL = np.array([[1, 0, 0], [0, 0, 0], [0, 1, 0], [1, 1, 1]], bool)  # The second episode has ended.


def terms(q, next_value):
    return huber(REWARDS + 0.9 * np.where(DONES, 0, next_value) - q[ROWS, ACTIONS])


class DQNTest(LossCase):
    q, next_q, selector = np.random.default_rng(1).normal(0, 2, (3, 4, 3))

    def test_bootstraps_from_the_maximum(self):
        expected = terms(self.q, self.next_q.max(1, keepdims=True))
        self.assertTrue(expected.min() < 0.5 < expected.max())  # Both parts of the Huber loss.
        self.check_mean(dqn.build_loss, expected, ["q_t"], q_t=self.q, q_tp1=self.next_q, **STEP)

    def test_delta_moves_the_bend(self):
        errors = REWARDS + 0.9 * np.where(DONES, 0, self.next_q.max(1, keepdims=True)) - self.q[ROWS, ACTIONS]
        for delta in (0.25, 100.0):
            loss = dqn.build_loss(self.q, q_tp1=self.next_q, **STEP, delta=delta)
            self.assertAllClose(loss, huber(errors, delta).mean())

    def test_selector_picks_the_next_action(self):
        expected = terms(self.q, self.next_q[ROWS, self.selector.argmax(1)[:, None]])
        arguments = {"q_t": self.q, "q_tp1": self.next_q, "selector_tp1": self.selector}
        self.check_mean(dqn.build_loss, expected, ["q_t"], **arguments, **STEP)

    def test_only_legal_actions_count(self):
        expected = terms(self.q, np.where(LEGAL, self.next_q, -np.inf).max(1, keepdims=True))
        self.check_mean(dqn.build_loss, expected, ["q_t"], q_t=self.q, q_tp1=self.next_q, legal_tp1=LEGAL, **STEP)

    def test_a_dead_end_that_is_not_terminal_is_not_passed_over(self):
        loss = dqn.build_loss(self.q, ACTIONS, REWARDS, self.next_q, DONES * 0, 0.9, legal_tp1=LEGAL, weights=None)
        self.assertEqual(loss, np.inf)

    def test_bad_actions_are_not_passed_over(self):
        self.assertTrue(np.isnan(dqn.build_loss(self.q, ACTIONS + 1, REWARDS, self.next_q, DONES, 0.9)))
        with self.assertRaisesRegex(TypeError, "actions_t"):
            dqn.build_loss(self.q, ACTIONS / 2, REWARDS, self.next_q, DONES, 0.9)


class BootstrappedDQNTest(LossCase):
    q, prior, next_q, next_prior = np.random.default_rng(2).normal(0, 2, (4, 4, 2, 3))

    def check_heads(self, masks, legal, /, **options):
        total = 0
        for k in range(2):
            next_values = np.where(legal, self.next_q[:, k] + 3 * self.next_prior[:, k], -np.inf)
            total += masks[:, [k]] * terms(self.q[:, k] + 3 * self.prior[:, k], next_values.max(1, keepdims=True))
        arguments = {"q_t": self.q, "prior_t": self.prior, "q_tp1": self.next_q, "prior_tp1": self.next_prior}
        self.check_mean(bootstrapped_dqn.build_loss, total, ["q_t"], **arguments, **STEP, beta=3.0, **options)

    def test_equals_a_loop_over_heads(self):
        self.check_heads(np.ones((4, 2)), True)

    def test_masks_and_legal_actions(self):
        masks = np.array([[1, 0], [1, 1], [0, 1], [0, 0]])
        self.check_heads(masks, LEGAL, masks=masks, legal_tp1=LEGAL)
