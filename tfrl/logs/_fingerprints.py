"""A log's rows as an agent's ledger knows them."""

import hashlib
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.internal.ledger import Origin, RowPrints, fingerprints, hash_rows
from tfrl.logs._specs import observations_for
from tfrl.policies import Policy
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.types import NOTHING

if TYPE_CHECKING:
    from tfrl.logs._log import Log

# Columns that each export writes anew, and so say nothing of which row this is.
_OF_THE_EXPORT = re.compile(r"|#|index|unnamed.*|row[ _]?(num.*|no)?|.*(export|extract|ingest|synced|loaded).*", re.I)


def row_prints(log: "Log", policy: Policy, core: np.ndarray | None = None) -> RowPrints:
    """For the agent that has this policy. `core` is their fingerprints as it reads them, if those are at hand."""
    if core is None:
        core = policy.row_fingerprints(observations_for(policy, log._contexts, len(log)), log.actions, log.rewards)
    others: dict[str, Any] = {"extras": {k: x for k, x in log.extras.items() if not _OF_THE_EXPORT.fullmatch(str(k))}}
    others["episode"] = log.episode_ids
    if policy.observation_schema.spec == NOTHING:
        others["observation"] = log.observations
    columns = dict(leaves_by_path(others))
    whole = core ^ fingerprints(columns.values()) if columns else None
    sources = [(_digest(name.encode(errors="replace")), size) for name, size in log._sources]
    return RowPrints(core, whole, _digest(repr(list(columns)).encode()), sources, origin_of(log))


def origin_of(log: "Log") -> Origin:
    if log._origin is not None:
        return log._origin
    rows = hash_rows(leaf for _, leaf in leaves_by_path([log.observations, log.actions, log.rewards]))
    return Origin(_digest(rows.tobytes()), np.arange(len(log)), is_part=False)


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])
