"""Export to TFLite, whose built-in ops have no float64."""

import contextlib
import io
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.programs import frozen

_DOUBLE, _FLOAT = tf.float64.as_datatype_enum, tf.float32.as_datatype_enum


def to_lite(function: Any, specs: Sequence[tf.TensorSpec]) -> bytes:
    """From `serving_function` to a model with the same signature, in float32, that needs no TensorFlow op."""
    if "probability" in function.structured_outputs:
        raise ValueError(
            "TFLite can't draw random actions, and this policy explores. Export agent.policy or a bandit's "
            "greedy_policy, or use the format 'saved_model'."
        )
    if not hasattr(getattr(tf, "lite", None), "TFLiteConverter"):
        raise ModuleNotFoundError(
            f"TensorFlow {tf.__version__} has no tf.lite, which has become the separate project LiteRT. Export the "
            "format 'saved_model' and convert that with LiteRT, or export from a TensorFlow that still has tf.lite."
        )
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(tf.Module(), folder, {"serving_default": _in_float32(function, specs)})
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                return bytes(tf.lite.TFLiteConverter.from_saved_model(folder).convert())
        except Exception as error:  # The converter's own class isn't public.
            lines = [line for line in str(error).splitlines() if line.startswith(("TF Select ops", "Custom ops"))]
            cause = " ".join(lines) or str(error)[:300]
            raise ValueError(f"TFLite can't run this policy, so use the format 'saved_model'. {cause}") from error


def _in_float32(function: Any, specs: Sequence[tf.TensorSpec]) -> Any:
    graph, inputs, outputs = frozen(function)
    for node in [*graph.node, *(node for called in graph.library.function for node in called.node_def)]:
        for attribute in node.attr.values():
            if attribute.type == _DOUBLE:
                attribute.type = _FLOAT
            elif attribute.tensor.dtype == _DOUBLE:
                with np.errstate(over="ignore"):
                    attribute.tensor.CopyFrom(tf.make_tensor_proto(np.float32(tf.make_ndarray(attribute.tensor))))

    def serve(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        feeds = dict(zip(inputs, given, strict=True))
        return tf.nest.pack_sequence_as(
            function.structured_outputs, tf.graph_util.import_graph_def(graph, feeds, outputs)
        )

    narrowed = [tf.TensorSpec(x.shape, tf.float32 if x.dtype == tf.float64 else x.dtype, x.name) for x in specs]
    return tf.function(serve, autograph=False).get_concrete_function(*narrowed)
