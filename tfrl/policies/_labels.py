"""What the places in a policy's variables stand for, which a `tf.train.Checkpoint` wouldn't otherwise know."""

import hashlib
import json
from collections.abc import Sequence

import tensorflow as tf

from tfrl.internal.aliases import Spec
from tfrl.specs import CategoricalSpec, ItemsSpec
from tfrl.specs.nests import label, leaves_by_path
from tfrl.specs.serialization import to_plain


class Labels(tf.train.experimental.PythonState):
    """Refuses a checkpoint whose variables are for other categories or arms, before any is restored."""

    def __init__(self, observation_spec: Spec, action_spec: Spec) -> None:
        self.follow(observation_spec, action_spec)

    def follow(
        self, observation_spec: Spec, action_spec: Spec, arms: int = 0, room: int = 0, gained: Sequence[object] = ()
    ) -> None:
        """A bandit's variables have `room` for that many arms. `gained` lists its added features and removed arms."""
        self._gained = _digest(gained) if gained else None
        self._specs, self._arms, self._room = {"observation": observation_spec, "action": action_spec}, arms, room

    def serialize(self) -> str:
        return json.dumps([self._digests(), self._arms, self._room, self._gained, self._items()])

    def deserialize(self, string_value: str) -> None:
        (digests, arms, room, gained, items), ours = json.loads(string_value), self._digests()
        if arms != self._arms:
            raise ValueError(f"The checkpoint is of a bandit with {arms:,} arms, but this one has {self._arms:,}.")
        if gained != self._gained:
            raise ValueError(
                "The checkpoint's bandit and this one have gained different features, from new categories or from "
                "blanks, or have removed different arms. Use save and tfrl.load, which keep those."
            )
        for name in digests.keys() & ours.keys():
            if digests[name] != ours[name]:
                raise ValueError(f"The checkpoint has other values for {name}, or has them in another order.")
        if items != self._items():
            raise ValueError(
                "The checkpoint's items have other features. Restore it into a bandit with the table that it had, and "
                "then give that the new one with add_arms."
            )
        if room != self._room:
            remedy = "with fewer, and call add_arms for the rest" if room > arms else "with all of them"
            raise ValueError(
                f"The checkpoint's bandit has room for {room:,} arms, and this one for {self._room:,}, since add_arms "
                f"leaves room for more. Build this one {remedy}; or use save and tfrl.load, which need no such care."
            )

    def _digests(self) -> dict[str, str]:
        return {
            label(path): _digest(spec.values)
            for path, spec in leaves_by_path(self._specs)
            if isinstance(spec, CategoricalSpec)
        }

    def _items(self) -> str | None:
        spec = self._specs["action"]
        return _digest(to_plain(spec)["features"]) if isinstance(spec, ItemsSpec) and spec.features else None


def _digest(values: Sequence[object]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
