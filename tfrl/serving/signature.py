"""The function that an export serves."""

import itertools
import keyword
import re
from collections.abc import Collection, Iterable
from typing import Any

import tensorflow as tf

from tfrl.bandits import BanditPolicy
from tfrl.internal.aliases import Nest
from tfrl.networks.users_models import joined
from tfrl.policies import Policy
from tfrl.specs.nests import Path, leaves_by_path
from tfrl.specs.types import NOTHING, is_list_spec
from tfrl.specs.validation import Schema
from tfrl.tables.spec_names import is_named, leaves_by_key, names_for


def input_specs(policy: Policy) -> dict[str, tf.TensorSpec]:
    """The export's inputs: the observation's leaves in order, and then those of any state."""
    schema, state, inputs = Schema(policy.observation_spec, "observation"), _state_inputs(policy), {}
    for name, spec in zip(_beside(state, map(_input_name, schema.paths)), schema.specs, strict=True):
        # A policy that reads nothing still needs to be told how many rows there are.
        inputs[name] = tf.TensorSpec([None, None] if spec == NOTHING else [None, *_row_shape(spec)], spec.dtype, name)
    return inputs | state


def serving_function(policy: Policy, *, checked: bool, k: int | None = None) -> Any:
    """A concrete function without XLA. If `checked`, it refuses the values that the policy itself would."""
    if k is not None and not isinstance(policy, BanditPolicy):
        raise TypeError(f"k is for a bandit's policy, which can rank, but this is a {type(policy).__name__}.")
    schema, specs = Schema(policy.checked_spec, "observation"), input_specs(policy)
    schema.limit_ids(policy.observation_schema.id_limits, "observation")

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        pairs = itertools.zip_longest(inputs, schema.specs)
        # Not an empty slice, which older TFLite interpreters fail on.
        leaves = [tf.zeros([tf.shape(leaf)[0], 0]) if spec == NOTHING else leaf for leaf, spec in pairs]
        with tf.control_dependencies(_checks(policy, schema, dict(zip(specs, leaves, strict=True))) if checked else []):
            leaves = list(map(tf.identity, leaves))
        if k is not None and isinstance(policy, BanditPolicy):
            return _by_name(policy.serve_page_ops(schema.pack(leaves), _fresh_seed, k))
        return _by_name(policy.serve_ops(schema.pack(leaves), leaves[len(schema.specs) :], _fresh_seed))

    return tf.function(serve, autograph=False).get_concrete_function(*specs.values())


def function_by_columns(policy: Policy, served: Any) -> Any:
    """`served`, with an input for each of a table's columns, or None if the observation wasn't made from any."""
    spec, lent = policy.observation_spec, policy.lent_names()
    if not (is_named(spec) or lent) or spec == NOTHING:
        return None
    inputs: list[tuple[str, tf.TensorShape, tf.DType]] = []
    counts = []  # For each leaf, the columns that are its entries; 0 if it is one input.
    for key, leaf in leaves_by_key(spec).items():
        names = names_for(leaf, key, lent)
        counts.append(len(names) if leaf.shape == [len(names)] else 0)
        whole = [(names[0] if len(names) == 1 else key, _row_shape(leaf), leaf.dtype)]
        inputs += [(name, tf.TensorShape([]), leaf.dtype) for name in names] if counts[-1] else whole

    def serve(*columns: tf.Tensor) -> dict[str, tf.Tensor]:
        left = iter(columns)
        leaves = [tf.stack([next(left) for _ in range(n)], 1) if n else next(left) for n in counts]
        return dict(served(*leaves, *left))

    distinct = _beside(state := _state_inputs(policy), (_input_name(("", name)) for name, *_ in inputs))
    specs = [
        tf.TensorSpec([None, *shape], dtype, name) for name, (_, shape, dtype) in zip(distinct, inputs, strict=True)
    ]
    return tf.function(serve, autograph=False).get_concrete_function(*specs, *state.values())


def _by_name(nest: Nest) -> dict[str, Any]:
    """Its leaves, named by their paths."""
    leaves = dict(leaves_by_path(nest, ("",)))
    return dict(zip(_distinct(list(map(_input_name, leaves))), leaves.values(), strict=True))


def _state_inputs(policy: Policy) -> dict[str, tf.TensorSpec]:
    leaves = _by_name({"state": policy.state_schema.spec} if policy.state_schema else {})
    return {name: tf.TensorSpec([None, *spec.shape], spec.dtype, name) for name, spec in leaves.items()}


def _beside(state: Collection[str], names: Iterable[str]) -> list[str]:
    """Distinct names for the observation's inputs. The state keeps its own, under which it is returned too."""
    return _distinct([*state, *(f"observation_{name}" if name in state else name for name in names)])[len(state) :]


def _row_shape(spec: tf.TensorSpec) -> tf.TensorShape:
    return tf.TensorShape([None]) if is_list_spec(spec) else spec.shape


def _fresh_seed() -> tf.Tensor:
    """New entropy at each call, whatever `tf.random.set_seed` has been given, and under op determinism too."""
    with tf.device("CPU"):
        return tf.bitwise.bitwise_and(tf.raw_ops.NonDeterministicInts(shape=[2], dtype=tf.int32), tf.int32.max)


def _checks(policy: Policy, schema: Schema, inputs: dict[str, tf.Tensor]) -> list[Any]:
    leaves, (first, *_) = list(inputs.values()), inputs
    checks, count = {}, len(schema.specs)
    paths, passed = schema.paths, schema.inspect(leaves[:count])
    if (state := policy.state_schema) is not None:
        paths, passed = paths + state.paths, passed + state.inspect(leaves[count:])
    for (name, leaf), path, sound in zip(inputs.items(), paths, passed, strict=True):
        fault = "not finite" if leaf.dtype.is_floating else "outside its spec"
        beyond = " or beyond its Embedding" * (path[0] == "observation" and path[1:] in schema.id_limits)
        checks[f"The input {name} holds a value that is {fault}{beyond}."] = sound
        checks[f"The inputs {name} and {first} have different numbers of rows."] = (
            tf.shape(leaf)[0] == tf.shape(leaves[0])[0]
        )
    if policy.legal_mask is not None:
        masks = tf.nest.flatten(schema.pack(leaves)[policy.legal_mask.key])
        checks["The mask has a blank."] = ~tf.reduce_any(tf.math.is_nan(joined(masks)))
        checks["The mask allows no action."] = tf.reduce_all(policy.legal_mask.has_choice(schema.pack(leaves)))
    return [tf.debugging.Assert(passed, [problem]) for problem, passed in checks.items()]


def _distinct(names: list[str]) -> list[str]:
    """Makes names unique as TensorFlow compares them, by numbering repeats from 2."""

    def key(name: str) -> str:
        return re.sub(r"\W", "_", name).lower()

    reserved, found = set(map(key, names)), dict[str, str]()
    for name in names:
        if key(name) in found:
            numbered = (f"{name}_{i}" for i in itertools.count(2))
            name = next(one for one in numbered if key(one) not in reserved and key(one) not in found)
        found[key(name)] = name
    return list(found.values())


def _input_name(path: Path) -> str:
    """TensorFlow takes only names that suit both a graph's node and a Python argument."""
    name = "_".join(map(str, path[1:])) or "observation"
    name = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04x}", name)
    name = re.sub(r"[^\w.-]", "_", name)
    name = name if name[0].isalnum() else f"x{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name
