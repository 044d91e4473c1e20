import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

import tfrl
from tests.probes import SIGNS, UNIT, small_dqn
from tfrl.policies import UniformPolicy
from tfrl.specs import CategoricalSpec, DiscreteSpec, TensorSpec


def served(path):
    model = tf.saved_model.load(path)
    return lambda **inputs: model.signatures["serving_default"](**{k: tf.constant(x) for k, x in inputs.items()})


def test_an_exploring_export_draws_afresh_with_the_probability_that_it_reports(tmp_path):
    agent = small_dqn(epsilon_start=0.3, buffer_size=10**5)
    best = agent.policy.act([1])
    tf.random.set_seed(0)
    try:
        tfrl.export(agent.collect_policy, tmp_path / "1")
    finally:
        tf.random.set_seed(None)
    agent.network.head.bias.assign(100.0 * (np.arange(-1, 2) != best))  # The export is a snapshot.
    first, second = served(tmp_path / "1"), served(tmp_path / "1")
    draws = [serve(observation=np.ones((4000, 1), np.float32)) for serve in (first, first, second)]
    assert len({draw["action"].numpy().tobytes() for draw in draws}) == 3
    greedy = draws[0]["action"].numpy() == best
    np.testing.assert_allclose(draws[0]["probability"], np.where(greedy, 0.8, 0.1), rtol=1e-5)
    assert greedy.mean() == pytest.approx(0.8, abs=0.04)  # Six standard errors, since no seed reaches these draws.
    assert [first(observation=np.ones((n, 1), np.float32))["action"].shape for n in (0, 1)] == [(0,), (1,)]
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 200_000


def test_inputs_are_named_by_their_paths_and_checked(tmp_path):
    number, mask = TensorSpec(()), TensorSpec([3], tf.bool)
    spec = {
        "Age": number,
        "a": {"b": (DiscreteSpec((), tf.int32, 0, 1),)},
        "größe m": number,
        "class": number,
        "legal": mask,
    }
    tfrl.export(UniformPolicy(spec, SIGNS, action_mask="legal"), tmp_path / "1")
    serve = served(tmp_path / "1")
    good = {"Age": [1.0], "a_b_0": [1], "gru00f6u00dfe_m": [1.0], "class_": [1.0], "legal": [[False, False, True]]}
    assert {name: value.numpy().tolist() for name, value in serve(**good).items()} == {
        "action": [1],
        "probability": [1],
    }
    for change, message in [
        ({"Age": [np.nan]}, "Age holds a value that is not finite"),
        ({"a_b_0": [2]}, "a_b_0 holds a value that is outside its spec"),
        ({"class_": [1.0, 2.0]}, "different numbers of rows"),
        ({"legal": [[False] * 3]}, "mask allows no action"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            serve(**good | change)


def test_a_policy_of_your_own_with_a_table_and_xla_inside(tmp_path):
    class Lookup(tfrl.policies.Policy):
        def __init__(self):
            super().__init__(CategoricalSpec(["low", "high"]), UNIT)
            self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["low"], [-1.0]), 1.0)
            self.scale = tf.Variable(0.5)

        def distribution(self, observations):
            scaled = tf.function(lambda x: self.scale * x, jit_compile=True, autograph=False)
            return tfp.distributions.VectorDeterministic(scaled(self.table[observations])[:, None])

    tfrl.export(Lookup(), tmp_path / "1")
    assert b"_XlaMustCompile" not in (tmp_path / "1" / "saved_model.pb").read_bytes()
    assert served(tmp_path / "1")(observation=["high", "low"])["action"].numpy().tolist() == [[0.5], [-0.5]]


def test_keys_that_tensorflow_would_confuse_get_numbers(tmp_path):
    class Sums(tfrl.policies.Policy):
        def distribution(self, seen):
            return tfp.distributions.VectorDeterministic(sum(10**i * seen[key] for i, key in enumerate(keys)))

    keys = ["A", "a", "a b", "a_b", "a_b_2"]
    tfrl.export(Sums(dict.fromkeys(keys, UNIT), TensorSpec([1])), tmp_path / "1")
    inputs = {name: tf.constant([[1.0 + i]]) for i, name in enumerate(["A", "a_2", "a_b", "a_b_3", "a_b_2"])}
    assert served(tmp_path / "1")(**inputs)["action"].numpy().tolist() == [[54321]]


def test_an_export_appears_whole_or_not_at_all(tmp_path, monkeypatch):
    policy = UniformPolicy(UNIT, SIGNS)
    (tmp_path / "taken").mkdir()
    for arguments, error, message in [
        ((policy, tmp_path / "taken"), FileExistsError, "exists"),
        ((policy, tmp_path / "a", "tflite"), ValueError, "this policy explores"),
        ((policy, tmp_path / "a", "onnx"), ValueError, "format must be"),
        ((lambda x: x, tmp_path / "a"), TypeError, "such as agent.policy"),
    ]:
        with pytest.raises(error, match=message):
            tfrl.export(*arguments)
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("No space left")))
    with pytest.raises(OSError, match="No space"):
        tfrl.export(policy, tmp_path / "a")
    assert [entry.name for entry in tmp_path.iterdir()] == ["taken"]
