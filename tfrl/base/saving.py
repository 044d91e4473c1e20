"""An agent or a bandit as a folder or a pickle, and back."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import keras
import numpy as np

from tfrl.base import _stored_options, format_1
from tfrl.base.options import make_config
from tfrl.base.state import children, entries, mismatch, walk
from tfrl.internal import storage
from tfrl.internal.aliases import Array, Json
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.state import BufferContents
from tfrl.networks import Network
from tfrl.networks.weights import refresh
from tfrl.policies import Policy
from tfrl.specs import serialization

if TYPE_CHECKING:
    from tfrl.base.agent import BaseAgent

T = TypeVar("T")
_AGENT, _LEDGER = "agent/", "ledger/"  # Before the names of their arrays.
# With another value of one of these options, the saved variables would fit, but mean something else.
_FIXED = (
    "action_mask",
    "activation",
    "arm_features",
    "candidates",
    "optimizer",
    "prior_scale",
    "priority_exponent",
    "raw_inputs",
    "regularization",
    "table_size",
)


@dataclasses.dataclass
class Provenance:
    """What an agent was trained on, and which saves are its own. The first five fields are saved with it.

    Attributes:
        task: The arguments with which `tfrl.envs.make` makes its last environment again, if they are plain data.
        settings: Those of its last run, such as `num_envs` and `eval_every`, for `tfrl train --resume`.
        columns: The columns of its last log, by role. Those of the observation stay as they first came.
        reading: The flags with which `tfrl fit` read that log.
        log_checksums: For logs that it learnt from and its ledger lacks, how many of their first rows it learnt.
        loaded: The name of the save that it was loaded from.
        saves: That, and the names of the checkpoints that it has written to run folders.
        last_env: Gives the environment that it stepped last, if that still exists.
    """

    task: dict[str, Json] | None = None
    settings: dict[str, Json] = dataclasses.field(default_factory=dict)
    columns: dict[str, Json] = dataclasses.field(default_factory=dict)
    reading: dict[str, Json] = dataclasses.field(default_factory=dict)
    log_checksums: dict[str, int] = dataclasses.field(default_factory=dict)
    loaded: str | None = None
    saves: set[str] = dataclasses.field(default_factory=set)
    last_env: Callable[[], object] | None = None

    def to_plain(self) -> dict[str, Json]:
        return {name: getattr(self, name) for name in ("task", "settings", "columns", "reading", "log_checksums")}


def write(
    agent: "BaseAgent", folder: Path, *, buffer: bool, record: Mapping[str, Json] = {}, arrays: Mapping[str, Array] = {}
) -> str:
    """Saves an agent, with a run's `record` for the manifest and its `arrays`. Returns the save's name."""
    with agent.call_lock:
        manifest, ours = _contents(agent, buffer=buffer)
        return storage.write(folder, {**manifest, **record}, {**ours, **arrays}, shared=bool(record))


def read(folder: Path, base: type["BaseAgent"], changes: Mapping[str, object], *, exact: bool) -> "BaseAgent":
    """The agent in a save, which is of a class derived from `base`, with these options in place of the saved ones."""
    save = storage.read(folder, (_AGENT, _LEDGER))
    agent = _rebuilt(_find_class(str(save.manifest.get("agent")), base, folder), save, folder, changes, exact=exact)
    agent.provenance.loaded, agent.provenance.saves = save.name, {save.name}
    return agent


def description(agent: "BaseAgent") -> dict[str, Json]:
    """Its class and its options."""
    config = _stored_options.to_plain(agent.config, list(parts_of(agent, Network).values()))
    return {"agent": _class_name(type(agent)), "config": config}


def parts_of(agent: "BaseAgent", kind: type[T]) -> dict[str, T]:
    """Its parts of one class, by their names in a save."""
    return {name: part for name, part in walk(children(agent), agent) if isinstance(part, kind)}


def pickled(agent: "BaseAgent", *, buffer: bool) -> tuple[Any, ...]:
    """The arguments of `from_pickle`. What a save doesn't hold, such as a function, is left to pickle."""
    with agent.call_lock:
        agent.begin_call("A copy")
        manifest, tensors = _contents(agent, buffer=buffer)
        arrays = {name: np.array(tensor) for name, tensor in tensors.items()}
    options = _stored_options.left_out(agent.config, manifest["config"])
    return type(agent), json.dumps(storage.HEADER | manifest), arrays, options


def from_pickle(
    kind: type["BaseAgent"], manifest: str, arrays: dict[str, np.ndarray], options: Mapping[str, object]
) -> "BaseAgent":
    save = storage.Save(json.loads(manifest), dict(arrays))
    storage.require_version("The pickle", save.manifest, storage.FORMAT_VERSION)
    return _rebuilt(kind, save, "the pickle", options, exact=False)


def pickled_policy(agent: "BaseAgent", pick: Callable[..., Policy]) -> tuple[object, ...]:
    """A policy's `__reduce__`: it is copied with its agent, but without room for a buffer."""
    *saved, options = pickled(agent, buffer=False)
    unused = {"buffer_size": 1} if hasattr(agent.config, "buffer_size") else {}
    return policy_from_pickle, (pick, *saved, options | unused)


def policy_from_pickle(pick: Callable[..., Policy], *agent: Any) -> Policy:
    return pick(from_pickle(*agent))


def _contents(agent: "BaseAgent", *, buffer: bool) -> tuple[dict[str, Json], dict[str, Array]]:
    """A save's manifest and arrays."""
    agent.require_same_trainable("save")
    manifest = {
        **description(agent),
        "observation_spec": serialization.to_plain(agent.built_spec(), named_tuples=True),
        "action_spec": serialization.to_plain(agent.action_spec),
        "sizes": agent.saved_sizes(),
        "salts": {name: int(policy.random_salt.value) for name, policy in _policies(agent).items()},
        "buffer": buffer,
        "provenance": agent.provenance.to_plain(),
    }
    state = {name: entry.read_value() for name, entry in entries(agent, () if buffer else (BufferContents,)).items()}
    return manifest, storage.under(_AGENT, state) | storage.under(_LEDGER, agent.ledger.to_arrays())


def _rebuilt(
    kind: type["BaseAgent"], save: storage.Save, where: Path | str, changes: Mapping[str, object], *, exact: bool
) -> "BaseAgent":
    try:
        manifest = format_1.upgraded_manifest(save.manifest, kind)
        stored, buffer, provenance = dict(manifest["config"]), manifest["buffer"], Provenance(**manifest["provenance"])
        specs = [serialization.from_plain(manifest[key]) for key in ("observation_spec", "action_spec")]
        sizes, salts = dict(manifest["sizes"]), {name: int(x) for name, x in dict(manifest["salts"]).items()}
    except (KeyError, TypeError, ValueError) as error:
        raise storage.damaged(where, f"{storage.MANIFEST} has a missing or wrong entry ({error!r})") from None
    agent = kind.from_specs(specs[0], specs[1], _options(kind, stored, changes, where))
    try:
        agent.restore_sizes(sizes)
    except (LookupError, TypeError, AttributeError) as error:
        raise storage.damaged(where, f"{storage.MANIFEST} has wrong sizes ({error!r})") from None
    agent.provenance = provenance
    if ledger := storage.within(_LEDGER, save.arrays):
        agent.ledger.from_arrays(ledger)
    arrays = format_1.upgraded_arrays(save.manifest, storage.within(_AGENT, save.arrays), agent)
    save.arrays.clear()  # So that each array is freed once it is assigned.

    now = description(agent)["config"]
    changed = [key for key in changes if _listed(now[key]) != stored.get(key)]
    for key in changed:
        if key in _FIXED and not isinstance(stored.get(key), dict):
            raise ValueError(f"{key} can't be changed: the agent in {where} has learnt with {stored.get(key)!r}.")
    left_out: tuple[type, ...] = () if buffer else (BufferContents,)
    if (cause := mismatch(entries(agent, left_out), arrays)) is not None:
        if not changed:
            raise storage.damaged(
                where, f"its variables aren't those of the {kind.__name__} that it describes: {cause}"
            )
        raise ValueError(f"The agent in {where} can't be loaded with another {' and '.join(changed)}, since {cause}.")

    for name, entry in entries(agent, (*left_out, Stream) if "seed" in changes else left_out).items():
        entry.assign(arrays.pop(name))
    refresh(*parts_of(agent, keras.Layer).values())
    for name, policy in _policies(agent).items():
        if exact:
            policy.random_salt.value.assign(salts.get(name, 0))
        elif "seed" not in changes:
            policy.random_salt.renew()
    return agent


def _options(
    kind: type["BaseAgent"], stored: dict[str, Json], changes: Mapping[str, object], where: Path | str
) -> dict[str, object]:
    kept = _stored_options.from_plain({key: stored[key] for key in stored.keys() - changes.keys()}, kind.config_class)
    try:
        make_config(kind.config_class, kept, kind.__name__)
    except (TypeError, ValueError) as error:
        if not changes.keys() & stored.keys():  # Otherwise the rest may not be valid without the changed ones.
            raise storage.damaged(where, str(error).rstrip(".")) from None
    # An optimiser may be handed over only because a save can't hold it, so it leaves the saved rate alone.
    implied = kind.config_class.implied_by({name: x for name, x in changes.items() if name != "optimizer"})
    return {**kept, **implied, **changes}


def _policies(agent: "BaseAgent") -> dict[str, Policy]:
    return parts_of(agent, Policy)  # type: ignore[type-abstract]


def _listed(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def _class_name(kind: type) -> str:
    """tfrl's own classes go by their bare names, so that their modules can move."""
    return kind.__name__ if kind.__module__.startswith("tfrl.") else f"{kind.__module__}:{kind.__qualname__}"


def _find_class(name: str, base: type[T], folder: Path) -> type[T]:
    """Looks among the classes already imported. One from a script may have moved to a module, or been defined again."""
    classes = list(_descendants(base))
    same = [kind for kind in classes if _class_name(kind) == name]
    moved = [kind for kind in classes if ":" in name and _class_name(kind).partition(":")[2] == name.partition(":")[2]]
    if not (same or len({kind.__module__ for kind in moved}) == 1):
        raise ValueError(
            f"The agent in {folder} is of the class {name.replace(':', '.')}, which hasn't been imported. "
            "Import or define it, and load again."
        )
    return (same or moved)[-1]


def _descendants(kind: type[T]) -> Iterator[type[T]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
