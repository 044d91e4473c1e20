"""The parts of a context that limit a decision: its mask and its candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.bandits._arms import UNKNOWN, Names
from tfrl.bandits._problem import Problem
from tfrl.internal.aliases import Array, Nest
from tfrl.specs import ids
from tfrl.specs.nests import label
from tfrl.specs.validation import ONE_OR_BATCH, Layout, Schema


class Limits:
    """Their checks, for one problem."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.names = problem, Names(problem.actions.spec)
        self._schemas = {key: Schema({key: problem.checked_spec[key]}, "observation") for key in problem.limit_keys}

    def given(self, contexts: Nest, *keys: str) -> dict[str, Any]:
        """Those that the contexts have, unchecked. With `keys`, only those."""
        return {key: contexts[key] for key in keys or self._schemas if hasattr(contexts, "keys") and key in contexts}

    def among(self, leaves: Sequence[Array]) -> tuple[Any, Any]:
        """Of checked contexts, the mask `[B, room]` and the candidates' indices `[B, C]`. Either may be None."""
        rest = list(leaves[len(self._problem.features.specs) :])
        return rest.pop(0) if rest and self._problem.mask_key is not None else None, next(iter(rest), None)

    def mask(self, contexts: Nest, caller: str, layout: Layout) -> Array:
        """`[B, K]`."""
        key = str(self._problem.mask_key)
        return self._schemas[key].conform(self.given(contexts, key), caller, layout)[0]

    def require_known(self, contexts: Nest, caller: str) -> None:
        """Checks any candidates of contexts to learn from, which need none."""
        if (key := self._problem.candidates_key) is not None and key in self.given(contexts):
            (lists,) = self._schemas[key].conform(self.given(contexts, key), caller, ONE_OR_BATCH)
            if not self.names.knows(lists):
                self.candidates(contexts, caller, ONE_OR_BATCH)

    def candidates(self, contexts: Nest, caller: str, layout: Layout) -> Array:
        """Their indices `[B, C]`, padded with a negative number."""
        schema = self._schemas[key := str(self._problem.candidates_key)]
        (lists,) = schema.conform(self.given(contexts, key), caller, layout)
        if not tf.executing_eagerly():
            return self.names.find_ops(lists)
        try:
            found = self.names.find(lists)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{caller}: {label(schema.paths[0])} must hold lists of the arms' names ({error})."
            ) from None
        for row in np.flatnonzero((found == UNKNOWN).any(axis=1))[:1]:
            names = np.fromiter(lists[row], object)
            name = next(x for x in names if (self.names.find(np.fromiter([[x]], object)) == UNKNOWN).any())
            raise ValueError(
                f"{caller}: the candidate {ids.id_text(name)!r} in row {row} isn't in the catalogue. Add it with "
                "add_arms, or leave it out."
            )
        return found

    def require_arms(self, leaves: Sequence[np.ndarray], slots: int | np.ndarray, caller: str) -> None:
        """Refuses checked contexts that leave fewer arms than `slots`."""
        mask, offered = self.among(leaves)
        problem, legal = self._problem, self._problem.live[None]
        if mask is not None:
            legal = legal & (mask != 0)
        if offered is not None:
            legal = (offered >= 0) & np.take_along_axis(legal, offered.clip(0), 1)
        if not (short := (counts := legal.sum(axis=1)) < slots).any():
            return
        row = short.argmax()
        count, wanted = (np.broadcast_to(x, short.shape)[row] for x in (counts, slots))
        found = f"only {count} arm{'s' * int(count > 1)}" if count else "no arm"
        keys = [key for key, x in [(problem.mask_key, mask), (problem.candidates_key, offered)] if x is not None]
        what = " with ".join(f"'observation.{key}'" for key in keys) + f" allows {found} in row {row}"
        raise ValueError(
            f"{caller}: {what if keys else f'the bandit has {found}'}"
            + f", but a page has {wanted} slots" * int(wanted > 1)
            + "."
            + " Removed arms don't count." * bool(problem.removed)
        )
