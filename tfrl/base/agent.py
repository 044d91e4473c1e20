"""An agent or a bandit as a folder, and back."""

import abc
import dataclasses
import functools
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from tfrl.base import _stored_options
from tfrl.base._variables import Variables
from tfrl.base.options import make_config
from tfrl.internal import checks, storage
from tfrl.internal.files import local_path
from tfrl.internal.ledger import Ledger
from tfrl.internal.runtime.random import Stream
from tfrl.internal.runtime.workers import current_workers
from tfrl.networks import Network
from tfrl.policies import Policy
from tfrl.specs import serialization

_LEDGER = "ledger/"  # Before the names of its arrays.

# With another value of one of these, the saved variables would fit, but mean something else.
_FIXED = (
    "action_mask",
    "activation",
    "arm_features",
    "optimizer",
    "prior_scale",
    "priority_exponent",
    "regularization",
)


@dataclasses.dataclass
class Provenance:
    task: Any = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    columns: dict[str, Any] = dataclasses.field(default_factory=dict)
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    log_checksums: dict[str, int] = dataclasses.field(default_factory=dict)
    loaded: str | None = None
    saves: set[str] = dataclasses.field(default_factory=set)


class BaseAgent(tf.Module, metaclass=abc.ABCMeta):
    """What deep agents and bandits share: specs and a config decide the variables, which are all the state.

    `copy.deepcopy` and `pickle` go through the save format, and give what `tfrl.load` would.
    """

    config_class: ClassVar[Any]
    config: Any
    env_steps: tf.Variable

    def __init__(self) -> None:
        super().__init__()
        self.call_lock, self.workers, self.provenance = threading.RLock(), current_workers(), Provenance()
        self.ledger = Ledger()

    @property
    @abc.abstractmethod
    def observation_spec(self) -> Any: ...

    @property
    @abc.abstractmethod
    def action_spec(self) -> Any: ...

    def save(self, path: str | os.PathLike[str], *, buffer: bool = True) -> None:
        """Writes a folder from which `tfrl.load` gives the agent back, to learn on exactly as this one would.

        It replaces an earlier save in one step, so a crash or a full disk leaves that one whole. It refuses
        a folder that holds anything else, and waits for another process that is saving there. Of several
        workers, only the chief writes.

        Args:
            path: The folder.
            buffer: Whether to include the stored transitions, which acting doesn't need.
        """
        with self.call_lock:
            self._enter("save")
            if self.workers.is_chief:
                self._write(local_path(path), buffer=checks.flag("buffer", buffer))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_pickle, self._pickled(buffer=True)

    @abc.abstractmethod
    def _enter(self, caller: str) -> None:
        """Starts every eager call."""

    @classmethod
    def from_specs(cls, observation_spec: Any, action_spec: Any, options: Mapping[str, Any]) -> Self:
        build: Any = cls
        return build(observation_spec, action_spec, **options)

    def _require_saveable_specs(self) -> None:
        """Refuses now what a save would refuse only after the training."""
        serialization.to_plain(self.observation_spec)

    def _own(self, policy: Policy, pick: Callable[[Any], Policy]) -> None:
        """Makes a policy this agent's. `pick` gives the same one of a copy of the agent."""
        policy.call_lock, policy.workers, policy.ledger = self.call_lock, self.workers, self.ledger
        policy._copier = functools.partial(self._pickled_policy, pick)

    def _sizes(self) -> dict[str, int]:
        """Whatever decides the variables' shapes besides the specs and the config, for `_resize`."""
        return {}

    def _resize(self, sizes: Mapping[str, int]) -> None:
        """Before anything is learnt."""

    def device_names(self) -> str:
        """Such as GPU:0."""
        return ", ".join(name.rpartition("device:")[2] for name in self.workers.devices or [self.env_steps.device])

    def _part_ways(self) -> None:
        """Gives this worker random streams of its own, where all workers' have started alike."""
        for stream in Variables(self).of_kind(Stream) if self.workers.index else ():
            stream.fork(self.workers.index)

    def _description(self, variables: Variables) -> dict[str, Any]:
        encoders = [network.encoder for network in variables.of_kind(Network)]
        return {
            "agent": _name(type(self)),
            "config": _stored_options.to_plain(self.config, encoders[0] if encoders else None),
        }

    def _write(
        self, folder: Path, *, buffer: bool, record: Mapping[str, Any] = {}, tensors: Mapping[str, Any] = {}
    ) -> str:
        """Saves it, with a run's `record` for the manifest and its `tensors`. Returns the save's name."""
        with self.call_lock:
            manifest, ours = self._contents(buffer=buffer)
            return storage.write(folder, {**manifest, **record}, {**ours, **tensors}, shared=bool(record))

    def _contents(self, *, buffer: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """A save's manifest and tensors."""
        variables = Variables(self)
        manifest = {
            **self._description(variables),
            "observation_spec": serialization.to_plain(self.observation_spec, named_tuples=True),
            "action_spec": serialization.to_plain(self.action_spec),
            "sizes": self._sizes(),
            "salts": {name: int(policy._salt.value) for name, policy in variables.named(Policy).items()},
            "buffer": buffer,
            "notes": {k: x for k, x in vars(self.provenance).items() if k not in ("loaded", "saves")},
        }
        ledger = {_LEDGER + name: array for name, array in self.ledger.to_arrays().items()}
        return manifest, variables.read(buffer=buffer) | ledger

    def _pickled(self, *, buffer: bool) -> tuple[Any, ...]:
        """The arguments of `_from_pickle`. What a save doesn't hold, such as a function, is left to pickle."""
        with self.call_lock:
            self._enter("A copy")
            manifest, tensors = self._contents(buffer=buffer)
            arrays = {name: np.array(tensor) for name, tensor in tensors.items()}
        options = _stored_options.left_out(self.config, manifest["config"])
        return type(self), json.dumps(storage.HEADER | manifest), arrays, options

    def _pickled_policy(self, pick: Callable[[Any], Policy]) -> tuple[Any, ...]:
        *saved, options = self._pickled(buffer=False)
        unused = {"buffer_size": 1} if hasattr(self.config, "buffer_size") else {}
        return _policy_from_pickle, (pick, *saved, options | unused)


def restore(folder: Path, changes: Mapping[str, Any], *, exact: bool) -> Any:
    """The agent in a save, with these options in place of the saved ones."""
    save = storage.read(folder, ("agent/", _LEDGER))
    agent = _rebuilt(_find_class(str(save.manifest.get("agent")), folder), save, folder, changes, exact=exact)
    agent.provenance.loaded, agent.provenance.saves = save.name, {save.name}
    return agent


def _from_pickle(kind: Any, manifest: str, arrays: dict[str, np.ndarray], options: Mapping[str, Any]) -> Any:
    save = storage.Save(json.loads(manifest), dict(arrays))
    storage.require_version("The pickle", save.manifest, storage.FORMAT_VERSION)
    return _rebuilt(kind, save, "the pickle", options, exact=False)


def _policy_from_pickle(pick: Callable[[Any], Policy], *agent: Any) -> Policy:
    return pick(_from_pickle(*agent))


def _rebuilt(kind: Any, save: storage.Save, where: Path | str, changes: Mapping[str, Any], *, exact: bool) -> Any:
    manifest, name = save.manifest, kind.__name__
    try:
        stored, buffer, notes = dict(manifest["config"]), manifest["buffer"], dict(manifest["notes"])
        specs = [serialization.from_plain(manifest[key]) for key in ("observation_spec", "action_spec")]
        # Format 1 has neither, nor a ledger.
        sizes, salts = ({name: int(x) for name, x in dict(manifest.get(key, {})).items()} for key in ("sizes", "salts"))
    except (KeyError, TypeError, ValueError) as error:
        raise storage.damaged(where, f"{storage.MANIFEST} has a missing or wrong entry ({error!r})") from None
    kept = _stored_options.from_plain({key: stored[key] for key in stored.keys() - changes.keys()}, kind.config_class)
    try:
        make_config(kind.config_class, kept, name)
    except (TypeError, ValueError) as error:
        if not changes.keys() & stored.keys():  # Otherwise the rest may not stand alone.
            raise storage.damaged(where, str(error).rstrip(".")) from None
    agent = kind.from_specs(*specs, {**kept, **changes})
    agent._resize(sizes)
    agent.provenance = Provenance(**{{"logs": "log_checksums"}.get(k, k): x for k, x in notes.items()})
    if ledger := {
        key.removeprefix(_LEDGER): save.arrays.pop(key) for key in list(save.arrays) if key.startswith(_LEDGER)
    }:
        agent.ledger.from_arrays(ledger)

    variables = Variables(agent)
    now = agent._description(variables)["config"]
    changed = [key for key in changes if _listed(now[key]) != stored.get(key)]
    for key in changed:
        if key in _FIXED and not isinstance(stored.get(key), dict):
            raise ValueError(f"{key} can't be changed: the agent in {where} has learnt with {stored.get(key)!r}.")
    if (misfit := variables.misfit(save.arrays, buffer=buffer)) is not None:
        if not changed:
            raise storage.damaged(where, f"its variables aren't those of the {name} that it describes: {misfit}")
        raise ValueError(f"The agent in {where} can't be loaded with another {' and '.join(changed)}, since {misfit}.")
    variables.write(save.arrays, streams="seed" not in changes)
    for path, policy in variables.named(Policy).items():
        if exact:
            policy._salt.value.assign(salts.get(path, 0))
        elif "seed" not in changes:
            policy._salt.renew()
    return agent


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _name(kind: type) -> str:
    """tfrl's own classes go by their bare names, so that their modules can move."""
    return kind.__name__ if kind.__module__.startswith("tfrl.") else f"{kind.__module__}:{kind.__qualname__}"


def _find_class(name: str, folder: Path) -> Any:
    """Among the classes already imported. One from a script may since have moved to a module, or been defined again."""
    classes = list(_descendants(BaseAgent))
    same = [kind for kind in classes if _name(kind) == name]
    moved = [kind for kind in classes if ":" in name and _name(kind).partition(":")[2] == name.partition(":")[2]]
    if not (same or len({kind.__module__ for kind in moved}) == 1):
        raise ValueError(
            f"The agent in {folder} is of the class {name.replace(':', '.')}, which hasn't been imported. "
            "Import or define it, and load again."
        )
    return (same or moved)[-1]


def _descendants(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
