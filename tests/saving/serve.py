"""Runs exports as a server would, with TensorFlow alone. Each `<name>.npz` in a folder has the inputs for one."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

for blocked in ("tfrl", "tensorflow_probability", "gymnasium"):
    sys.modules[blocked] = None
tf.random.set_seed(0)  # A server's own seed must not decide an export's draws.


def narrowed(array):
    return np.float32(array) if array.dtype == np.float64 else array


folder, results = Path(sys.argv[1]), {}
for request in folder.glob("*.npz"):
    inputs, path = dict(np.load(request)), request.with_suffix("")
    if path.suffix == ".tflite":
        runner = tf.lite.Interpreter(str(path)).get_signature_runner("serving_default")
        found = runner(**{name: narrowed(x) for name, x in inputs.items()})
    else:
        model = tf.saved_model.load(path)
        found = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in inputs.items()})
    results[path.name] = {name: np.asarray(values).tolist() for name, values in found.items()}
(folder / "results").write_text(json.dumps(results, default=bytes.decode))
