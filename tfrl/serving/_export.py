"""A policy as a SavedModel, or as a TFLite file."""

import os
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfrl.bandits import BanditPolicy
from tfrl.internal import checks
from tfrl.internal.files import local_path, staged
from tfrl.internal.runtime.programs import outside_strategy
from tfrl.internal.storage import writing
from tfrl.policies import Policy
from tfrl.serving._lite import to_lite
from tfrl.serving.signature import function_by_columns, input_specs, serving_function


def export(policy: Policy, path: str | os.PathLike[str], format: str = "saved_model", *, k: int | None = None) -> None:
    """Writes a snapshot of a policy that needs only TensorFlow, with its normalisers, vocabularies and items inside.

    The signature `serving_default` takes a batch of any size, named `observation`. A nest has an input for each
    leaf, named by its path joined with `_`. It returns `action` and, if the policy explores, the float64
    `probability` with which that was drawn. Its random numbers differ in every call and process.
    A mixed action has an output for each part, such as `action_amount`. A recurrent policy also takes and returns
    `state`.
    If the observation was made from a table, the signature `columns` is the same with an input for each column.
    NaN is a missing value wherever the policy takes one. Lists of ids are a matrix, padded with "" or with repeats.

    The write is atomic. Of several workers, only the chief writes.

    Args:
        policy: Such as `agent.policy` or `agent.collect_policy`.
        path: The folder, or for TFLite the file. It must not exist.
        format: "saved_model", or "tflite" for a policy that doesn't explore.
        k: For a bandit's policy, the slots of a page. It then serves `rank`, and its outputs are `[B, k]`.

    Example:
        >>> tfrl.export(agent.policy, "serving/1")
    """
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be a tfrl policy, such as agent.policy, but is {policy!r}.")
    if format not in ("saved_model", "tflite"):
        raise ValueError(f"format must be 'saved_model' or 'tflite', but is {format!r}.")
    if (
        format == "tflite"
        and isinstance(policy, BanditPolicy)
        and (policy.problem.hashed or policy.problem.candidates_key)
    ):
        raise ValueError("TFLite can't run this policy, since it can't hash ids. Use the format 'saved_model'.")
    path, k = local_path(path), checks.optional(checks.count)("k", k)
    if not policy.workers.is_chief:
        return
    if os.path.lexists(path):
        raise FileExistsError(
            f"{path} exists, and an export replaces nothing. Choose a new path, such as the next version's."
        )
    with policy.call_lock, outside_strategy():
        function = serving_function(policy, checked=format == "saved_model", k=k)
        lite = to_lite(function, list(input_specs(policy).values())) if format == "tflite" else None
        with staged(path, replace=False) as stage, writing(path):
            if lite is None:
                _save(policy, function, stage)
            else:
                stage.write_bytes(lite)


def _save(policy: Policy, function: tf.types.experimental.ConcreteFunction, folder: Path) -> None:
    root = tf.Module()  # Holds what the function reads, and so neither a buffer nor an optimiser.
    root.weights = list(function.variables)
    root.tables = [part for part in tf.train.TrackableView(policy).descendants() if hasattr(part, "resource_handle")]
    signatures = {"serving_default": function, "columns": function_by_columns(policy, function)}
    tf.saved_model.save(root, folder, {name: one for name, one in signatures.items() if one is not None})
    _leave_xla_out(folder)


def _leave_xla_out(folder: Path) -> None:
    """TensorFlow Serving refuses XLA by default, and a user's layer or policy may have asked for it."""
    file = folder / "saved_model.pb"
    if b"_XlaMustCompile" not in (data := file.read_bytes()):
        return
    model = SavedModel.FromString(data)
    for graph in (meta.graph_def for meta in model.meta_graphs):
        functions = graph.library.function
        for part in [*graph.node, *functions, *(node for function in functions for node in function.node_def)]:
            part.attr.pop("_XlaMustCompile", None)
    file.write_bytes(model.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It is optional, and no longer right.
