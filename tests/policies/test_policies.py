import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

from tfrl.policies import Policy, UniformPolicy, categorical, clipped_normal, deterministic, squashed_normal
from tfrl.specs import BoundedTensorSpec, CategoricalSpec

OBSERVATION = tf.TensorSpec([3])


class Softmax(Policy):
    def distribution(self, observations):
        return tfp.distributions.Categorical(logits=observations)


class PolicyTest(tf.test.TestCase):
    def test_reports_the_probability_with_which_it_draws(self):
        chances = np.array([0.2, 0.5, 0.3])
        observations = np.tile(np.log(chances), (5000, 1))  # More than one chunk.
        policy = Softmax(OBSERVATION, spaces.Discrete(3, start=-1), seed=0)
        action, probability = policy.choose(observations)
        self.assertAllClose(np.bincount(action + 1) / 5000, chances, atol=0.025)
        self.assertAllClose(probability, chances[action + 1])
        self.assertAllClose(np.exp(policy.log_prob(observations, action)), probability)
        self.assertNotAllEqual(action[:1024], action[1024:2048])

    def test_one_observation_or_a_batch(self):
        policy = Softmax(OBSERVATION, spaces.Discrete(3, start=5), seed=0)
        self.assertEqual({7: "usable as a key"}[policy.act([0, 0, 99])], "usable as a key")
        self.assertAllEqual(policy.act(pd.Series([[0, 0, 99], [99, 0, 0]])), [7, 5])
        self.assertEqual(policy.choose([0, 99, 0]), (6, 1.0))
        self.assertAllEqual(policy.act([[99, 0, 0]]), [5])
        self.assertAllEqual(policy.act(99 * np.eye(3)), [5, 6, 7])
        self.assertEqual(policy.act(np.zeros((0, 3))).shape, (0,))

    def test_in_a_users_graph_each_call_draws_afresh(self):
        for jit_compile in (False, True):
            policy = Softmax(OBSERVATION, spaces.Discrete(3), seed=0)
            draw = tf.function(policy, input_signature=[tf.TensorSpec([None, 3])], jit_compile=jit_compile)
            self.assertNotAllEqual(draw(tf.zeros([50, 3])), draw(tf.zeros([50, 3])))
            score = tf.function(policy.log_prob, jit_compile=jit_compile)
            self.assertAllClose(np.exp(score(tf.zeros([2, 3]), tf.constant([1, 3]))), [1 / 3, 0])

    def test_named_actions(self):
        policy = Softmax(OBSERVATION, CategoricalSpec(["007", "NA", "é"]), seed=0)
        self.assertEqual(policy.choose([0, 0, 99]), ("é", 1.0))
        self.assertAllClose(policy.log_prob(np.zeros((1, 3)), ["NA"]), [np.log(1 / 3)])
        with self.assertRaisesRegex(ValueError, "'action' holds .*other"):
            policy.log_prob(np.zeros((1, 3)), ["other"])

    def test_bad_input(self):
        policy = Softmax(OBSERVATION, spaces.Discrete(3))
        for call, message in [
            (lambda: policy.act(np.zeros(4)), r"'observation' has shape \(4,\)"),
            (lambda: policy.act([0, np.nan, 0]), r"'observation' is nan at index \[1\]"),
            (lambda: policy(np.zeros(3)), r"\(B, 3\) for a batch"),
            (lambda: policy.log_prob(np.zeros((2, 3)), [0]), "2 observations, but 1 actions"),
            (lambda: policy.log_prob(np.zeros((1, 3)), [3]), "'action' is 3"),
            (lambda: Softmax(OBSERVATION, spaces.MultiDiscrete([3, 3])).act(np.zeros(3)), "samples of shape"),
            (lambda: Softmax(OBSERVATION, spaces.Discrete(2)).act(np.zeros(3)), "3 categories, but .* has 2"),
        ]:
            with self.assertRaisesRegex(ValueError, message):
                call()

    def test_uniform(self):
        for space, density, distinct in [
            (spaces.Discrete(3, start=-1), 1 / 3, 3),
            (spaces.MultiDiscrete([2, 3], start=[1, 0]), 1 / 6, 6),
            (spaces.MultiBinary(2), 1 / 4, 4),
            (spaces.Box(np.array([0.0, -5]), np.array([2.0, 0]), dtype=np.float64), 1 / 10, 128),
            (spaces.Box(np.array([0.0, 3]), np.array([2.0, 3]), dtype=np.float64), 1 / 2, 128),
        ]:
            actions, probabilities = UniformPolicy(OBSERVATION, space, seed=0).choose(np.zeros((128, 3)))
            self.assertTrue(all(map(space.contains, actions)))
            self.assertLen(np.unique(actions, axis=0), distinct)
            self.assertAllClose(probabilities, [density] * 128)


class DistributionTest(tf.test.TestCase):
    spec = BoundedTensorSpec([1], tf.float32, 1, 7)

    def test_squashed_normal_has_the_density_of_its_samples(self):
        distribution = squashed_normal(tf.constant([[0.3]]), tf.constant([[0.6]]), self.spec)
        grid = np.linspace(1.005, 6.995, 600)
        x = np.arctanh((grid - 4) / 3)
        density = np.exp(-(((x - 0.3) / 0.6) ** 2) / 2) / (0.6 * np.sqrt(2 * np.pi)) * np.cosh(x) ** 2 / 3
        self.assertAllClose(distribution.prob(np.float32(grid)[:, None, None])[:, 0], density, atol=1e-5)
        samples, log_prob = distribution.experimental_sample_and_log_prob(20_000, seed=(0, 1))
        self.assertAllClose(samples, distribution.sample(20_000, seed=(0, 1)))
        self.assertAllClose(log_prob, distribution.log_prob(samples), atol=1e-3)
        shares = np.histogram(samples, 6, (1, 7))[0] / 20_000
        self.assertAllClose(shares, density.reshape(6, 100).mean(1), atol=0.012)

    def test_squashed_normal_is_finite_at_the_bounds_and_impossible_beyond(self):
        parameters = [tf.Variable([[0.0], [30.0]]), tf.Variable([[1.0], [1e-4]])]
        with tf.GradientTape() as tape:
            distribution = squashed_normal(*parameters, self.spec)
            scores = [distribution.log_prob([[7.0], [1.0]]), distribution.experimental_sample_and_log_prob(seed=1)[1]]
        for result in [*scores, *tape.gradient(scores, parameters)]:
            self.assertTrue(np.isfinite(result).all())
        self.assertAllEqual(distribution.prob([[7.1], [0.9]]), [0, 0])

    def test_squashed_normal_gives_the_tails_mass_to_a_bound(self):
        edge = np.arctanh(1 - 1e-6)
        mean = np.array([[edge], [edge + 2], [-40.0]])
        distribution = squashed_normal(tf.constant(mean), tf.constant(2.0, tf.float64, (3, 1)))
        self.assertAllClose(distribution.prob([[1.0], [1.0], [-1.0]]) * 1e-6, [0.5, 0.841345, 1])

    def test_squashed_normal_never_calls_its_own_samples_impossible(self):
        mean, stddev = (x.reshape(-1, 1) for x in np.meshgrid(np.linspace(-12, 12, 500), [np.exp(-10), 1e-2, 1, 7]))
        for spec in (self.spec, BoundedTensorSpec([1], tf.float32, 100, 100.1)):
            distribution = squashed_normal(mean, stddev, spec)
            self.assertAllGreater(distribution.prob(distribution.sample(seed=(0, 1))), 1e-5)

    def test_deterministic(self):
        distribution = deterministic(tf.constant([[-1.0], [0.5]]), self.spec)
        self.assertAllEqual(distribution.sample(), [[1], [5.5]])
        self.assertAllEqual(distribution.prob([[1.0], [5.6]]), [1, 0])

    def test_clipped_normal_has_the_tails_mass_at_each_bound(self):
        distribution = clipped_normal(tf.constant([[0.5]]), 1.0, self.spec)  # A normal around 5.5, of deviation 3.
        expected = [0.0668072, np.exp(-(0.5**2) / 2) / (3 * np.sqrt(2 * np.pi)), 0.3085375, 0, 0]
        self.assertAllClose(distribution.prob(np.float32([1, 4, 7, 7.1, 0.9])[:, None, None])[:, 0], expected)
        samples = distribution.sample(20_000, seed=(0, 1))
        self.assertAllClose([np.mean(samples == 1), np.mean(samples == 7)], expected[0:3:2], atol=0.01)

    def test_clipped_normal_with_open_and_fixed_entries(self):
        spec = BoundedTensorSpec([3], tf.float64, [-np.inf, 5, 2], [np.inf, np.inf, 2])
        parameters = [tf.Variable([[3.0, 0, 0], [0, 500, 0]]), tf.Variable([[1.0], [1e-3]])]
        with tf.GradientTape() as tape:
            scores = clipped_normal(*parameters, spec).log_prob([[3.0, 5, 2], [0, 5, 2]])
        self.assertAllClose(np.exp(scores[0]), 0.5 / np.sqrt(2 * np.pi))
        for result in [scores, *tape.gradient(scores, parameters)]:
            self.assertTrue(np.isfinite(result).all())

    def test_categorical_with_unequal_entries(self):
        space, logits = spaces.MultiDiscrete([2, 3]), tf.Variable(np.log([[1, 3, 99, 5, 1, 2]]))
        with tf.GradientTape() as tape:
            entropy = (distribution := categorical(logits, space)).entropy()
        chances = np.array([1 / 4, 3 / 4, 5 / 8, 1 / 8, 2 / 8])
        self.assertAllClose(entropy, [-chances @ np.log(chances)])
        self.assertAllClose(distribution.prob([[1, 2]]), [3 / 4 * 2 / 8])
        self.assertTrue(np.isfinite(tape.gradient(entropy, logits)).all())
        self.assertAllEqual(categorical(logits, space, greedy=True).sample(5, seed=(0, 1)), [[[1, 0]]] * 5)
        with self.assertRaisesRegex(ValueError, r"logits must be \[B, 6\]"):
            categorical(logits[:, :5], space)
