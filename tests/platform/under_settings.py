"""Uses much of tfrl under some global settings, and writes what came of it, for test_global_settings.py.

python -m tests.platform.under_settings FOLDER SETTING...
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfrl
from tests.ope.problems import episode_rows, judged
from tests.saving import kinds

SETTINGS = {
    "float64": lambda: keras.config.set_floatx("float64"),
    "mixed_float16": lambda: keras.config.set_dtype_policy("mixed_float16"),
    "mixed_bfloat16": lambda: keras.config.set_dtype_policy("mixed_bfloat16"),
    "channels_first": lambda: keras.config.set_image_data_format("channels_first"),
    "determinism": tf.config.experimental.enable_op_determinism,
    "numpy_behavior": tf.experimental.numpy.experimental_enable_numpy_behavior,
    "numpy_raises": lambda: np.seterr(all="raise"),
}


def now():
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return keras.config.floatx(), keras.config.dtype_policy().name, np.geterr(), tf32


def results(folder):
    found = {}
    for name in ("DQN", "DDPG", "TD3", "BC", "NeuralLinear"):
        kinds.trained(name).save(folder / name)
        agent = found[name] = tfrl.load(folder / name)
        found[name] = tf.nest.flatten(kinds.portrait(agent, kinds.observations(agent)))
    agent.add_arms(["new"])
    found["grown"] = agent.policy.distribution(kinds.observations(agent)).probs_parameter()
    tfrl.export(agent.policy, folder / "export")
    model = tf.saved_model.load(folder / "export")
    assert len(set(model.signatures["serving_default"](observation=tf.ones([500, 2]))["action"].numpy())) > 1

    td3, seen = tfrl.agents.TD3(tf.TensorSpec([3]), kinds.UNEVEN, seed=0), np.random.default_rng(0).normal(size=(64, 3))
    found["far"], found["own"] = td3.policy.act([1e5, 0, 0]), td3.policy.log_prob(seen, td3.policy.act(seen))
    log = tfrl.logs.from_arrays(**episode_rows(20, length=1200))
    found["estimate"] = tfrl.ope.compare(log, {"": judged}, 0.5, ["wis"]).metrics[""]["wis"]["upper"]
    return found


if __name__ == "__main__":
    for setting in sys.argv[2:]:
        SETTINGS[setting]()
    before, folder = now(), Path(sys.argv[1])
    (folder / "found.json").write_text(json.dumps(results(folder), default=lambda x: np.asarray(x).tolist()))
    assert now() == before
