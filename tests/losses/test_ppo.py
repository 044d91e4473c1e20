import numpy as np

from tests.losses.loss_case import WEIGHTS, LossCase, columns
from tfrl.losses import ppo, returns


class PPOTest(LossCase):
    def test_value_loss(self):
        values, targets, old = columns(3)
        values[0] = old[0] + 0.1
        clipped, plain = (targets - old - np.clip(values - old, -0.2, 0.2)) ** 2, (targets - values) ** 2
        arguments = {"values": values, "returns": targets, "old_values": old, "value_factor": 0.5}
        for options, terms in [
            ({"epsilon": 0.2}, clipped),
            ({"epsilon": 0.2, "pessimistic": True}, np.maximum(clipped, plain)),
            ({"epsilon": None}, plain),
        ]:
            self.check_mean(ppo.build_value_loss, 0.5 * terms, ["values"], **arguments, **options)

    def test_value_loss_on_each_side_of_the_range(self):
        for value, target, plain, pessimistic in [  # The old value is 0, and epsilon is 1.
            (0.5, 2.0, 2.25, 2.25),
            (3.0, 4.0, 9.0, 9.0),
            (3.0, 0.0, 1.0, 9.0),
            (-3.0, -4.0, 9.0, 9.0),
            (-3.0, 0.0, 1.0, 9.0),
        ]:
            arguments = (np.array([value]), np.array([target]), np.zeros(1), 1.0, 1.0)
            self.assertAllClose(ppo.build_value_loss(*arguments), plain)
            self.assertAllClose(ppo.build_value_loss(*arguments, pessimistic=True), pessimistic)

    def test_policy_loss(self):
        ratio, advantages = np.array([[0.5], [0.5], [2], [2]]), np.array([[1.0], [-2], [3], [-4]])
        old = columns(1)[0]
        terms = -np.array([[0.5 * 1], [0.8 * -2], [1.2 * 3], [2 * -4]])
        arguments = {"log_probs": old + np.log(ratio), "old_log_probs": old, "advantages": advantages}
        self.check_mean(ppo.build_policy_loss, terms, ["log_probs"], **arguments, epsilon=0.2)

    def test_entropy_loss(self):
        entropy = columns(1)[0]
        self.check_mean(ppo.build_entropy_loss, -0.1 * entropy, ["entropy"], entropy=entropy, entropy_factor=0.1)

    def test_approx_kl(self):
        new, old = columns(2) / 4
        self.check_mean(ppo.build_approx_kl, np.exp(new - old) - 1 - (new - old), [], log_probs=new, old_log_probs=old)


class ReturnsTest(LossCase):
    def test_standardized(self):
        x = columns(1)[0]
        self.check(returns.build_standardized, (x[:, 0] - x.mean()) / x.std(), [], advantages=x)
        centered = x[:, 0] - np.average(x, weights=WEIGHTS)
        expected = centered / np.sqrt(np.average(centered**2, weights=WEIGHTS[:, 0]))
        self.assertAllClose(returns.build_standardized(x, WEIGHTS), expected)
        for count in (1, 7):
            self.assertAllEqual(returns.build_standardized(np.full(count, 0.1, np.float32)), np.zeros(count))

    def test_gae_equals_the_sum_of_errors_within_each_episode(self):
        rewards, values, next_values = np.random.default_rng(0).normal(size=(3, 6, 3))
        terminated, truncated = np.zeros((2, 6, 3), int)
        terminated[[1, 3], [0, 2]] = truncated[[2, 3], [1, 2]] = 1
        errors = rewards + 0.9 * next_values * (1 - terminated) - values
        expected = np.zeros((6, 3))
        for start, env in np.ndindex(6, 3):
            for t in range(start, 6):
                expected[start, env] += (0.9 * 0.8) ** (t - start) * errors[t, env]
                if terminated[t, env] or truncated[t, env]:
                    break
        arrays = {"rewards": rewards, "values": values, "next_values": next_values}
        ends = {"terminated": terminated, "truncated": truncated}
        self.check(returns.build_gae, expected, [], **arrays, **ends, gamma=0.9, lam=0.8)
