import importlib.metadata
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests import processes
from tests.probes import small_dqn
from tfrl.internal.runtime import devices


def run_under(folder, *settings):
    processes.finish(processes.start("-m", "tests.platform.under_settings", folder, *settings))
    return json.loads((folder / "found.json").read_text())


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return run_under(tmp_path_factory.mktemp("usual"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    ["float64 channels_first determinism", "mixed_float16 numpy_behavior numpy_raises", "mixed_bfloat16"],
)
def test_results_do_not_follow_them_and_they_stay_as_they_were(usual, settings, tmp_path):
    found = run_under(tmp_path, *settings.split())
    assert np.isfinite(found["far"]).all() and found["own"] == [0] * 64
    for name in usual:
        np.testing.assert_allclose(tf.nest.flatten(found[name]), tf.nest.flatten(usual[name]), 1e-4, 1e-6, err_msg=name)


def test_a_layer_keeps_the_dtype_that_it_is_given():
    agent = small_dqn(encoder=lambda spec: keras.layers.Dense(2, dtype="mixed_bfloat16"))
    assert (agent.network.encoder.compute_dtype, agent.network.head.compute_dtype) == ("bfloat16", "float32")


def test_tf32_is_off_while_a_network_runs_and_back_on_afterwards(monkeypatch):
    enabled, seen = tf.config.experimental.tensor_float_32_execution_enabled, []

    def watch(x):
        return x + tf.numpy_function(lambda: seen.append(enabled()) or np.float32(0), [], tf.float32)

    agent = small_dqn(activation=lambda x: tf.ensure_shape(watch(x), x.shape), jit_compile=False)
    monkeypatch.setattr(devices, "_accelerator", lambda: True)
    seen.clear()
    agent.policy.act([0.0])
    agent.policy([[0.0]])
    assert seen == [False, False] and enabled()


def test_another_keras_backend_is_named(monkeypatch):
    monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    with pytest.raises(ValueError, match=r"set to 'jax'.*KERAS_BACKEND=tensorflow"):
        small_dqn()


@pytest.mark.slow
def test_so_is_one_that_is_not_installed():
    code = "import sys; sys.modules['jax'] = None; import tfrl.cli; sys.exit(tfrl.cli.main(['train', 'ppo', 'x']))"
    process = processes.start("-c", code, KERAS_BACKEND="jax")
    assert b"KERAS_BACKEND=tensorflow" in process.communicate(timeout=600)[0] and process.returncode == 2


def test_a_tensorflow_without_lite_names_litert(monkeypatch, tmp_path):
    monkeypatch.delattr(tf, "lite")
    with pytest.raises(ModuleNotFoundError, match="LiteRT"):
        tfrl.export(tfrl.bandits.LinUCB(1, 2).greedy_policy, tmp_path / "model.tflite", "tflite")


def test_a_plain_install_brings_distutils():
    """TensorFlow Probability imports it. .ci/installs runs such an install."""
    plain = [line for line in importlib.metadata.requires("tfrl") if "extra" not in line]
    assert any(line.startswith("setuptools") for line in plain)
