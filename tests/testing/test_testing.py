"""The checks must fail where they should."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tfrl.specs import BoundedTensorSpec, CategoricalSpec, TensorSpec
from tfrl.testing import AgentContract, assert_gradients_flow, assert_matches_numpy, random_values

X = {"x": np.array([1.0, 2.0])}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + 1e-3, "Run eagerly, 'value' against NumPy"),
        (lambda x: x[:, None], r"shapes are .*\(2, 1\).*, but NumPy's are .*\(2,\)"),
        (tf.function(lambda x: x + float(tf.executing_eagerly()), autograph=False), "Run eagerly"),
        (lambda x: x + float(not tf.executing_eagerly()), "Run as a graph"),
        (lambda x: x + float(tfrl.internal.runtime.programs.under_xla()), "Run under XLA"),
    ],
)
def test_a_wrong_value_is_found_in_its_mode(function, message):
    with pytest.raises(AssertionError, match=message):
        assert_matches_numpy(function, lambda x: x, X)


def test_nests_and_methods_match_and_nan_does_not():
    class Losses:
        @tf.function(autograph=False)
        def both(self, x, scale):
            return {"sum": scale * tf.reduce_sum(x), "x": x}

    assert_matches_numpy(Losses().both, {"sum": 6, "x": X["x"]}, X | {"scale": 2})
    with pytest.raises(AssertionError):
        assert_matches_numpy(lambda x: x * np.nan, [np.nan] * 2, X)
    with pytest.raises(AssertionError, match=r"'a'.*but NumPy's are .*'b'"):
        assert_matches_numpy(lambda x: {"a": x}, {"b": X["x"]}, X)
    assert_matches_numpy(lambda batch: tf.constant(tf.is_tensor(batch["x"])), True, {"batch": X})


def test_gradients_of_arrays_variables_and_layers():
    layer, weight = keras.layers.Dense(1, kernel_initializer="ones"), tf.Variable(2.0)
    layer.build((1, 1))
    arguments = {"x": np.ones((1, 1), np.float32), "layer": layer, "weight": weight, "count": np.ones(1, int)}

    def loss(x, layer, weight, count):
        return tf.stop_gradient(weight) * layer(x)

    assert_gradients_flow(loss, ["x", "layer"], arguments)
    with pytest.raises(AssertionError, match=r"leaks into 'layer'\. No gradient reaches 'weight'"):
        assert_gradients_flow(loss, ["x", "weight"], arguments)
    with pytest.raises(AssertionError, match="'x' is not finite"):
        assert_gradients_flow(lambda x: tf.sqrt(x - 1), "x", X)
    nested = {"q": X["x"], "targets": [X]}
    assert_gradients_flow(lambda q, targets: (q, {"metric": targets[0]["x"]}), "q", nested)
    with pytest.raises(AssertionError, match="leaks into 'targets'"):
        assert_gradients_flow(lambda q, targets: q + targets[0]["x"] - tf.reduce_mean(targets[0]["x"]), "q", nested)
    with pytest.raises(ValueError, match="into names 'count'"):
        assert_gradients_flow(loss, ["count"], arguments)


def test_random_values_fill_their_spaces():
    space = spaces.Dict(
        box=spaces.Box(np.float32([-np.inf, 5, -np.inf, 1]), np.float32([np.inf, np.inf, -5, 1.5])),
        parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(2)]),
        image=spaces.Box(0, 255, (2, 2, 1), np.uint8),
    )
    assert all(space.contains(random_values(space, seed=seed)) for seed in range(20))
    found = random_values(space, (50, 40), seed=0)
    assert found["image"].shape == (50, 40, 2, 2, 1) and len(np.unique(found["image"])) == 256
    assert np.unique(found["parts"][0]).tolist() == [-1, 0, 1]
    np.testing.assert_allclose(found["box"].mean((0, 1)), [0, 5.8, -5.8, 1.25], atol=0.08)

    specs = [
        CategoricalSpec(["a", "b"]),
        TensorSpec((), tf.bool),
        BoundedTensorSpec((), tf.int64, 2**62, 2**62 + 1),
        (),
    ]
    names, flags, large, empty = random_values(specs, 30, seed=0)
    assert (set(names), set(flags), set(large), empty) == ({"a", "b"}, {False, True}, {2**62, 2**62 + 1}, ())
    assert random_values(specs, 30, seed=0)[0].tolist() == names.tolist()


class Careless(tfrl.agents.DQN):
    def loss(self, batch, seed):
        return super().loss(batch._replace(terminated=tf.zeros_like(batch.terminated)), seed)


@pytest.mark.slow
def test_the_contract_catches_an_agent_that_bootstraps_past_the_end():
    class Unvalued(AgentContract, tf.test.TestCase):
        agent_class, discrete = Careless, True

    class Valued(Unvalued):
        def value(self, agent, observations):
            return np.max(agent.network(observations))

    name = "test_only_termination_cuts_the_bootstrap"
    assert Unvalued(name).run().skipped
    ((_, failure),) = Valued(name).run().failures
    assert "episodes end ['terminated', 'truncated']" in failure
