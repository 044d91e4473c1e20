import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, small
from tfrl.agents import DQN, BootstrappedDQN
from tfrl.networks import Network
from tfrl.networks.convolutions import as_product, quick_convolutions


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("shape", "kernels", "features"),
    [
        ((4, 84, 84), [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64)], 7 * 7 * 64),
        ((84, 84, 4), [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64)], 7 * 7 * 64),
        ((210, 160, 3), [(8, 8, 3, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3, 3, 64, 64)], 11 * 8 * 64),
        ((7, 7, 3), [(3, 3, 3, 16)], 7 * 7 * 16),
        ((5, 5, 8), [(3, 3, 8, 16)], 5 * 5 * 16),
        ((1, 20, 35), [(3, 3, 1, 16), (3, 3, 16, 32), (3, 3, 32, 64)], 5 * 9 * 64),
        ((1, 1, 1), [(3, 3, 1, 16)], 16),
    ],
)
def test_the_convolutions_suit_the_image_and_the_heads_share_them(shape, kernels, features):
    network = Network(spaces.Dict(seen=image(*shape), x=UNIT), 2, heads=3, hidden_sizes=())
    assert [w.shape for w in network.weights if w.name == "kernel"] == [*kernels, (features + 1, 3 * 2)]
    assert network({"seen": np.zeros((5, *shape), np.uint8), "x": np.zeros((5, 1), np.float32)}).shape == (5, 3, 2)


def test_both_layouts_give_one_result_and_255_divides_once():
    first, last = (Network(image(*shape), 2, hidden_sizes=()) for shape in [(2, 6, 5), (6, 5, 2)])
    first.set_weights(last.get_weights())
    pixels = np.random.default_rng(0).integers(256, size=(3, 6, 5, 2), dtype=np.uint8)
    kernel, bias, dense, _ = last.get_weights()
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(pixels / 255, [[0], [1], [1], [0]]), (3, 3), (1, 2))
    expected = np.maximum(np.einsum("byxcij,ijcf->byxf", patches, kernel) + bias, 0).reshape(3, -1) @ dense
    np.testing.assert_allclose(last(pixels), expected, atol=1e-5)
    np.testing.assert_allclose(first(pixels.transpose(0, 3, 1, 2)), expected, atol=1e-5)


@pytest.mark.parametrize("filters", [2, 50])
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    ("size", "strides"), [((8, 8), (4, 4)), ((3, 3), (1, 1)), ((3, 4), (2, 2)), ((1, 5), (3, 2)), ((2, 11), (1, 4))]
)
def test_a_product_equals_tensorflows_convolution(size, strides, padding, filters):
    rng = np.random.default_rng(0)
    images, kernel = (tf.constant(rng.normal(size=shape)) for shape in [(2, 14, 11, 3), (*size, 3, filters)])
    expected = tf.nn.conv2d(images, kernel, strides, padding.upper())
    np.testing.assert_allclose(as_product(images, kernel, strides, padding), expected, atol=1e-12)


def test_a_users_convolutions_are_products_under_xla_and_are_left_as_they_were():
    layers = [keras.layers.Conv2D(2, 3, 2, "same", "channels_first"), keras.layers.Conv2D(2, 2)]
    model, x = keras.Sequential([keras.Input((3, 8, 8)), *layers]), tf.random.stateless_normal([2, 3, 8, 8], [0, 0])

    def quickly(x):
        with quick_convolutions([model, layers[0]]):
            return model(x)

    quick, plain = (
        tf.function(f, jit_compile=True, autograph=False).get_concrete_function(x) for f in (quickly, model)
    )
    assert [str(f.graph.as_graph_def()).count('op: "Conv2D"') for f in (quick, plain)] == [0, 2]
    np.testing.assert_allclose(quick(x), plain(x), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "shape", "options"), [(DQN, (4, 84, 84), {}), (BootstrappedDQN, (7, 7, 3), {"num_heads": 3})]
)
def test_an_agent_learns_from_pixels(kind, shape, options):
    """It is paid for naming the bright half."""
    pixels, actions = np.zeros((2, *shape), np.uint8), np.repeat([-1, 0, 1], 2)
    pixels[0, :, : shape[1] // 2] = pixels[1, :, shape[1] // 2 + 1 :] = 255
    seen, ended = np.tile(pixels, (3, 1, 1, 1)), np.ones(6, bool)
    agent = small(kind, image(*shape), SIGNS, batch_size=6, buffer_size=6, learning_rate=1e-3, **options)
    agent.observe(tfrl.Transition(seen, actions, actions * np.resize([-1, 1], 6), seen, ended, ended))
    agent.learn(60 if kind is DQN else 300)
    assert agent.policy(pixels).numpy().tolist() == [-1, 1]
