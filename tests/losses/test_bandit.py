import numpy as np

from tests.losses.loss_case import LossCase, columns
from tfrl.losses import bandit


class RewardLossTest(LossCase):
    def test_counts_only_the_arm_pulled(self):
        predictions, rewards, actions = columns(3)[..., 0].T, columns(1, seed=1)[0], np.array([[2], [0], [1], [2]])
        terms = (rewards - np.take_along_axis(predictions, actions, 1)) ** 2
        arguments = {"predictions_t": predictions, "actions_t": actions, "rewards_tp1": rewards}
        self.check_mean(bandit.build_reward_loss, terms, ["predictions_t"], **arguments)
