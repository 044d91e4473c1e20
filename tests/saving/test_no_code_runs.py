"""What `load` builds from a folder that someone has edited, in a process that has turned Keras's safe mode off."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.common import global_state

import tfrl
from tests.probes import small_dqn


@pytest.fixture(autouse=True)
def unsafe():
    keras.config.enable_unsafe_deserialization()
    yield
    global_state.set_global_attribute("safe_mode_saving", None)  # Keras has no public way back.


@pytest.fixture
def load_with(tmp_path):
    def load(option, config):
        small_dqn().save(tmp_path / "agent")
        manifest = json.loads((file := tmp_path / "agent" / "agent.json").read_text())
        manifest["config"][option] = {"name": "edited", "keras": config}
        file.write_text(json.dumps(manifest))
        return tfrl.load(tmp_path / "agent")

    return load


def function(module, name):
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def layer(name, /, **config):
    return {"module": "keras.layers", "class_name": name, "config": config, "registered_name": None}


def within(inner):
    return {**layer("Sequential", name="outer", layers=[inner]), "module": "keras"}


@pytest.mark.parametrize("hidden", ["as it is", "nested", "in Keras's older format", "as a registered name"])
def test_a_saved_model_is_not_run(load_with, tmp_path, hidden):
    @tf.function(input_signature=[tf.TensorSpec([None, 1])])
    def serve(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "ran"), "")]):
            return tf.identity(x)

    (module := tf.Module()).serve = serve
    tf.saved_model.save(module, tmp_path / "model")
    config = layer("TFSMLayer", filepath=str(tmp_path / "model"), call_endpoint="serve")
    config = {
        "as it is": config,
        "nested": within(config),
        "in Keras's older format": within({"class_name": "TFSMLayer", "config": config["config"]}),
        "as a registered name": within(
            {"class_name": "TFSMLayer", "config": config["config"], "registered_name": "t>Half"}
        ),
    }[hidden]
    with pytest.raises(ValueError, match=r"names TFSMLayer, which tfrl\.load doesn't build"):
        load_with("encoder", config)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("option", "config", "named"),
    [
        ("activation", function("keras.utils", "set_random_seed"), "set_random_seed"),
        ("activation", function("os", "system"), "system"),
        ("encoder", layer("Lambda", function=function("keras.saving", "load_model")), "load_model"),
        ("encoder", layer("Dense", units=1, activation=function("keras.config", "set_floatx")), "set_floatx"),
        ("encoder", within(layer("Lambda", function=["code", None, None], function_type="lambda")), "a lambda"),
        ("encoder", layer("IntegerLookup", vocabulary="private.txt"), "IntegerLookup with a file"),
        ("learning_rate", {**layer("CSVLogger", filename="x"), "module": "keras.callbacks"}, "CSVLogger"),
    ],
)
def test_nor_is_anything_else_but_the_parts_of_a_model(load_with, option, config, named):
    with pytest.raises(ValueError, match=f"names {named}"):
        load_with(option, config)


@keras.saving.register_keras_serializable("t")
class Half(keras.Layer):
    def call(self, x):
        return x / 2


@keras.saving.register_keras_serializable("t")
def cube(x):
    return x**3


def test_keras_ops_and_what_the_user_has_registered_come_back(tmp_path):
    def encoder(spec):
        x = keras.layers.Dense(3, cube, kernel_regularizer="l2")(2 * (inputs := keras.Input(spec.shape))[:, :1])
        model = keras.Model(inputs, Half()(keras.layers.Lambda(keras.ops.square)(x)))
        model.compile(loss=keras.losses.MeanSquaredError(), metrics=[keras.metrics.AUC()])  # As a pretrained one is.
        return model

    (agent := small_dqn(encoder=encoder, activation=keras.ops.silu)).save(tmp_path)
    seen = np.float32([[0.7]])
    np.testing.assert_array_equal(tfrl.load(tmp_path).network(seen), agent.network(seen))
