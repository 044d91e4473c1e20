"""The migration of saves from format 1. Nothing else knows of that format.

Format 1 named a variable by the shortest path of attributes that led to it, and numbered whatever was in a list or a
Keras layer. To find today's name, that path is followed down through the agent's `named_state`, part by part.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.base.state import children, names_by_id, walk
from tfrl.internal.aliases import Json
from tfrl.internal.storage import checksum
from tfrl.learners import Learner
from tfrl.learners.optimizers import FlatAdam
from tfrl.networks import Network, Preprocessor
from tfrl.networks.moments import Moments
from tfrl.networks.weights import layers_in, raw

if TYPE_CHECKING:
    from tfrl.base.agent import BaseAgent

# From the start of a path within one part, to today's. What isn't listed only loses its underscore.
NAMES = {
    # A deep agent.
    "_acting": "unnamed/acting",
    "_networks": "unnamed/made",
    "_regime/_value": "unnamed/value",
    "_target": "networks/target",
    "_target_actor": "networks/target_actor",
    "_target_critic": "networks/target_critic",
    "_target_value": "networks/target_value",
    "_log_alpha": "variables/log_alpha",
    "_preprocessor": "normalizer",
    "_regime/_preprocessor": "unnamed/acting/normalizer",
    "_regime/_memory/_width": "buffer/num_envs",
    "_regime": "trainer",
    "_mask_draws": "bootstrap_random",
    "_shuffles": "shuffle_random",
    "_episode_draws": "episode_random",
    # A bandit's model.
    "_frozen": "normalizer",
    "_running": "running_normalizer",
    "_clock": "log_forgetting",
    # Any part.
    "_stream": "random",
    "_state": "key_and_draws",
    "_columns": "items",
    "_moments": "",
}
_DROPPED = ("policy/_arms", "greedy_policy/_arms")  # The action spec says as much.
# What an agent did before it had these options.
_OPTIONS: dict[str, Json] = dict.fromkeys(["clip_rewards", "normalize_rewards", "raw_inputs", "share_frames"], False)
_OPTIONS |= {"group_updates": 1}
# These have come since, and start at 0.
_COUNTERS = ("exploration/drawn", "exploration/counted", "trainer/unmeasured", "positions")
_EPSILON = 1e-8  # A normaliser of observations added this to each variance.
_SMALL = 2**13  # The default Adam kept the moments of all weights up to this size in two vectors.


def upgraded_manifest(manifest: dict[str, Json], kind: type["BaseAgent"]) -> dict[str, Json]:
    """A manifest of any format, with today's entries."""
    if manifest["format_version"] > 1:
        return manifest
    notes = {"log_checksums" if name == "logs" else name: note for name, note in dict(manifest["notes"]).items()}
    options = {field.name for field in dataclasses.fields(kind.config_class)}
    config = {name: value for name, value in _OPTIONS.items() if name in options} | dict(manifest["config"])
    return manifest | {"config": config, "provenance": notes, "sizes": {}, "salts": {}}


def upgraded_arrays(
    manifest: Mapping[str, Json], arrays: dict[str, np.ndarray], agent: "BaseAgent"
) -> dict[str, np.ndarray]:
    """The agent's arrays from a save of any format, under today's names. One that has no place keeps its name."""
    if manifest["format_version"] > 1:
        return arrays
    names, renamed = names_by_id(children(agent), agent), {}
    for path, array in arrays.items():
        try:
            holder, _, place = path.rpartition("/")
            if holder == "collect_policy/_head_state":
                renamed[names[id(_follow("collect_policy", agent, names)[1].head_variables[int(place)])]] = array
            elif holder.endswith("/_saved") and isinstance(
                learner := _follow(holder.removesuffix("/_saved"), agent, names)[1], Learner
            ):
                renamed |= _from_learners_list(learner, int(place), array, names)
            elif path not in _DROPPED:
                name, variable = _follow(path, agent, names)
                # A NeuralLinear's normalisers had one count for all entries, since none could be blank.
                renamed[name] = np.full(variable.shape, array) if name.endswith("/count") and not array.ndim else array
        except (LookupError, ValueError):
            renamed[path] = array
    for name, part in walk(children(agent), agent):
        if name in _COUNTERS:
            renamed[name] = np.zeros_like(part)
        elif isinstance(part, Preprocessor):
            variances = {names[id(x.variance)] for x in children(part).values() if isinstance(x, Moments)}
            renamed |= {key: renamed[key] + _EPSILON for key in variances & renamed.keys()}
    return renamed


def rows_learnt(
    marks: Mapping[str, int], leaves: Sequence[np.ndarray], specs: Sequence[tf.TensorSpec], file_rows: Sequence[int]
) -> np.ndarray:
    """Which rows of a log, read from files of these lengths, a bandit from format 1 has learnt.

    That format has no ledger, but only `marks`: each log's length and checksum, and how many of its first rows were
    learnt. Such a log may now be the start of the whole, or a run of whole files. The first leaves have these `specs`.
    """
    texts = [i for i, spec in enumerate(specs) if marks and spec.dtype == tf.string]
    leaves = [np.maximum(leaf, -1) if i in texts else leaf for i, leaf in enumerate(leaves)]  # Any new category was -1.
    known, starts = np.zeros(rows := len(leaves[-1]), bool), np.cumsum([0, *file_rows])
    for size in {int(mark.partition(" ")[0]) for mark in marks}:
        for start in starts[(starts + size <= rows) & ((starts == 0) | np.isin(starts + size, starts))]:
            mark = f"{size} rows, {checksum(leaf[start : start + size] for leaf in leaves):08x}"
            known[start : start + marks.get(mark, 0)] = True
    return known


def _follow(path: str, part: Any, names: Mapping[int, str]) -> tuple[str, Any]:
    """Today's name for an old path from a part, and what it leads to."""
    steps, taken = path.split("/"), list[str]()
    while steps:
        held = children(part)
        if isinstance(part, keras.Layer) and steps[0].isdigit():
            added = {id(x) for inner in layers_in(part) if isinstance(inner, Network) for x in inner.statistics.weights}
            variable = raw([x for x in part.variables if id(x) not in added][int(steps[0])])
            return names[id(variable)], variable
        if steps[0] in children(held.get("attributes")):  # A user's own, or a documented one such as `actor`.
            steps.insert(0, "attributes")
        elif hasattr(part, "named_state"):
            steps = _renamed(steps)
        key = steps.pop(0)
        key = list(held)[int(key)] if key not in held and key.isdigit() else key
        part = raw(held[key])
        taken = [names[id(part)]] if id(part) in names else [*taken, key]
    return "/".join(taken), part


def _renamed(steps: list[str]) -> list[str]:
    for length in (3, 2, 1):
        if (name := NAMES.get("/".join(steps[:length]))) is not None:
            return [*filter(None, name.split("/")), *steps[length:]]
    return [steps[0].removeprefix("_"), *steps[1:]]


def _from_learners_list(
    learner: Learner, place: int, array: np.ndarray, names: Mapping[int, str]
) -> dict[str, np.ndarray]:
    """A learner had one list: what it trains, its target networks' weights, and then each optimiser's variables."""
    weight_names = learner.name_weights()
    listed: list[Any] = [raw(weight) for weight in (*learner.trainable_variables, *learner.target_variables)]
    for objective, minimizer in zip(learner.objective_names, learner.minimizers, strict=True):
        if not isinstance(minimizer.optimizer, FlatAdam):
            listed += minimizer.optimizer.state
            continue
        weights = list(map(raw, minimizer.variables))
        groups = [[weight] for weight in weights if weight.shape.num_elements() > _SMALL]
        groups += filter(None, [[weight for weight in weights if weight.shape.num_elements() <= _SMALL]])
        for group, slot in itertools.product(groups, ("momentum", "velocity")):
            listed.append(
                {f"{names[id(learner)]}/optimizers/{objective}/{weight_names[id(x)]}/{slot}": x.shape for x in group}
            )
    if isinstance(shapes := listed[place], tf.Variable):
        return {names[id(shapes)]: array}
    parts = np.split(array, np.cumsum([shape.num_elements() for shape in shapes.values()])[:-1])
    return {slot: part.reshape(shape) for (slot, shape), part in zip(shapes.items(), parts, strict=True)}
