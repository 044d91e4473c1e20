import numpy as np

from tests.losses.loss_case import LossCase, columns
from tfrl.losses import bandit
from tfrl.testing import assert_matches_numpy


class RewardLossTest(LossCase):
    def test_counts_only_the_arm_pulled(self):
        predictions, rewards, actions = columns(3)[..., 0].T, columns(1, seed=1)[0], np.array([[2], [0], [1], [2]])
        terms = (rewards - np.take_along_axis(predictions, actions, 1)) ** 2
        arguments = {"predictions_t": predictions, "actions_t": actions, "rewards_tp1": rewards}
        self.check_mean(bandit.build_reward_loss, terms, ["predictions_t"], **arguments)


class PosteriorUpdateTest(LossCase):
    def test_gives_the_marginals_of_the_exact_gaussian_posterior(self):
        means, spreads, features = np.random.default_rng(0).normal(size=(3, 4, 5))
        errors, curvatures = columns(1)[0, :, 0], np.array([0.25, 0.01, 1, 3])
        variances = spreads**2
        precisions = (
            np.eye(5) / variances[:, None] + curvatures[:, None, None] * features[:, None] * features[..., None]
        )
        covariances = np.linalg.inv(precisions)
        moves = np.einsum("bij,bj->bi", covariances, features) * errors[:, None]
        left = errors - curvatures * (features * moves).sum(1)
        expected = left, means + moves, 1 / np.einsum("bii->bi", covariances) - 1 / variances
        arguments = {"means_t": means, "variances_t": variances, "features_t": features}
        arguments |= {"errors_tp1": errors, "curvatures_t": curvatures}
        assert_matches_numpy(bandit.build_posterior_update, expected, arguments, rtol=1e-8, atol=1e-9)
        with self.assertRaisesRegex(ValueError, "'errors_tp1'"):
            bandit.build_posterior_update(**arguments | {"errors_tp1": errors[:3]})
