import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.networks import Network, Preprocessor
from tfrl.specs import BoundedTensorSpec, CategoricalSpec


class PreprocessorTest(tf.test.TestCase):
    def test_each_kind_of_observation(self):
        for spec, given, expected in [
            (spaces.Discrete(3, start=-1), [-1, 1], [[1, 0, 0], [0, 0, 1]]),
            (spaces.MultiDiscrete([2, 3], start=[0, 1]), [[1, 1]], [[0, 1, 1, 0, 0]]),
            (spaces.MultiBinary(2), [[1, 0]], [[1, 0]]),
            (BoundedTensorSpec([], tf.int32, 0, 8), [7], [7]),
            (CategoricalSpec(["PT", "NA"]), ["NA", "unseen"], [[0, 1], [0, 0]]),
            (CategoricalSpec([2**60, 2**60 + 1]), [2**60 + 1, 1], [[0, 1], [0, 0]]),
            (spaces.Box(0, 255, (1, 1, 2), np.uint8), [[[[51, 255]]]], [[[[0.2, 1]]]]),
            (spaces.Box(0, 9, (1, 1, 2), np.uint8), [[[[5, 9]]]], [[[[5, 9]]]]),
            (spaces.Box(0, 255, (2,), np.uint8), [[51, 255]], [[51, 255]]),
        ]:
            preprocessor = Preprocessor(spec)
            result = preprocessor(tf.constant(given, preprocessor.observation_spec.dtype))
            self.assertAllClose(result, expected)
            self.assertTrue(preprocessor.output_spec.is_compatible_with(result[0]))

    def test_running_statistics_equal_numpy(self):
        rng = np.random.default_rng(0)
        numbers, counted = rng.normal([1e6, 0], [1, 1e-2], (50, 2)), rng.random(50) < 0.7
        counted[:3] = False
        spec = {"x": tf.TensorSpec([2], tf.float64), "kind": spaces.Discrete(2)}
        preprocessor = Preprocessor(spec, normalize=True)
        for part in np.split(np.arange(50), [3, 4, 20]):
            preprocessor.update({"x": numbers[part], "kind": part % 2}, tf.constant(counted[part]))
        result = preprocessor({"x": np.vstack([numbers, [[0, 1]]]), "kind": np.ones(51, int)})
        expected = (numbers - numbers[counted].mean(0)) / numbers[counted].std(0)
        self.assertAllClose(result["x"], np.vstack([expected, [[-10, 10]]]), atol=1e-3)
        self.assertAllEqual(result["kind"], [[0, 1]] * 51)

    def test_free_text_is_refused(self):
        with self.assertRaisesRegex(TypeError, "CategoricalSpec"):
            Preprocessor(tf.TensorSpec([], tf.string))


class NetworkTest(tf.test.TestCase):
    def test_equals_numpy(self):
        network = Network({"b": tf.TensorSpec([2, 2]), "a": tf.TensorSpec([])}, 3, action_size=1, hidden_sizes=[5])
        rng = np.random.default_rng(0)
        w1, b1, w2, b2 = weights = [rng.normal(size=w.shape) for w in network.weights]
        network.set_weights(weights)
        x = rng.normal(size=(4, 6)).astype(np.float32)
        result = network({"b": x[:, 1:5].reshape(4, 2, 2), "a": x[:, 0]}, x[:, 5:])
        self.assertAllClose(result, np.maximum(x @ w1 + b1, 0) @ w2 + b2, atol=1e-5)

    def test_an_encoder_gets_scaled_floats_and_their_spec(self):
        def encoder(spec):
            inputs = {key: keras.Input(leaf.shape, dtype=leaf.dtype.name, name=key) for key, leaf in spec.items()}
            pooled = keras.layers.GlobalMaxPooling2D()(inputs["image"])
            return keras.Model(inputs, keras.layers.Concatenate()([pooled, inputs["kind"]]))

        space = spaces.Dict(image=spaces.Box(0, 255, (4, 4, 1), np.uint8), kind=spaces.Discrete(2))
        network = Network(space, 3, hidden_sizes=[], encoder=encoder)
        network.set_weights([np.eye(3), np.zeros(3)])
        result = network({"image": np.full((1, 4, 4, 1), 51, np.uint8), "kind": np.array([1])})
        self.assertAllClose(result, [[0.2, 0, 1]])

    def test_an_encoder_must_make_a_layer(self):
        with self.assertRaisesRegex(TypeError, "Keras 3 layer"):
            Network(tf.TensorSpec([2]), 1, encoder=lambda spec: tf.tanh)


def test_batch_renormalisation_follows_its_paper():
    network = Network(tf.TensorSpec([3]), 1, hidden_sizes=(), normalization="renorm")
    (layer,), x = network.blocks, np.float32(np.random.default_rng(0).normal([0.5, 9, 0], [2, 1, 9], (50, 3)))
    mean, deviation = x.mean(0), np.sqrt(x.var(0) + 1e-3)
    np.testing.assert_allclose(network.features(x, training=True), (x - mean) / deviation, atol=1e-4)
    np.testing.assert_allclose(layer.moving_mean, moving := 0.01 * mean, rtol=1e-4)
    usual = np.sqrt(0.99 + 0.01 * x.var(0) + 1e-3)
    np.testing.assert_allclose(network.features(x), (x - moving) / usual, atol=1e-4)
    layer.batches.assign(100_000)
    expected = (x - mean) / deviation * np.clip(deviation / usual, 1 / 3, 3) + np.clip((mean - moving) / usual, -5, 5)
    np.testing.assert_allclose(network.features(x, training=True), expected, atol=1e-4)
