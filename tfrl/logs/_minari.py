"""Minari's data sets, read with Minari itself."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.internal.aliases import Nest
from tfrl.internal.extras import require_extra
from tfrl.logs.actions import action_columns
from tfrl.logs.build import LogFacts, build
from tfrl.logs.log import Log
from tfrl.specs.nests import leaves_by_path, map_leaves, rows_of
from tfrl.specs.types import as_spec
from tfrl.tables.column import as_column
from tfrl.tables.features import nest_of_columns

_METADATA = "metadata.json"


def minari_dataset(source: object) -> Any:
    """The data set that `source` is, or whose folder it is. Otherwise None."""
    if hasattr(source, "iterate_episodes"):
        return source
    if not isinstance(source, str | os.PathLike):
        return None
    for folder in (Path(source).expanduser(), Path(source).expanduser() / "data"):
        if (folder / _METADATA).is_file() and b'"minari_version"' in (text := (folder / _METADATA).read_bytes()):
            return _opened(folder, text)
    return None


def read_minari(dataset: Any, facts: tuple[Any, ...]) -> Log:
    """`facts` are the options of `read` that `LogFacts.overridden_by` takes."""
    if not (episodes := [episode for episode in dataset.iterate_episodes() if len(episode.rewards)]):
        raise ValueError("The Minari data set has no steps.")
    lengths = [len(episode.rewards) for episode in episodes]
    limit = getattr(dataset.env_spec, "max_episode_steps", None)
    specs = as_spec(dataset.observation_space), as_spec(dataset.action_space)
    known = LogFacts(*specs, time_limit=limit if limit and limit >= max(lengths) else None).overridden_by(*facts)

    def joined(name: str, rows: slice = slice(None)) -> Nest:
        return map_leaves(lambda *parts: np.concatenate(parts), *(rows_of(getattr(x, name), rows) for x in episodes))

    arrays = {"reward": "rewards", "terminated": "terminations", "truncated": "truncations"}
    columns = {role: as_column(joined(name), f"the {name}") for role, name in arrays.items()} | {
        "episode": as_column(np.repeat([episode.id for episode in episodes], lengths), "the episode"),
        "action": action_columns(joined("actions"), specs[1], "the action"),
        "observation": nest_of_columns(joined("observations", slice(-1)), ("observation",)),
        "next_observation": nest_of_columns(joined("observations", slice(1, None)), ("next_observation",)),
    }
    infos = [_infos(episode.infos, length) for episode, length in zip(episodes, lengths, strict=True)]
    shared = [key for key in infos[0] if len({key in one and one[key].shape[1:] for one in infos}) == 1]
    extras = {key: as_column(np.concatenate([one[key] for one in infos]), f"the info {key!r}") for key in shared}
    return build(columns, known, extras, {})


def _opened(folder: Path, metadata: bytes) -> Any:
    minari = require_extra("minari", "minari", "A Minari data set")
    try:
        if not json.loads(metadata).keys() >= {"observation_space", "action_space"}:
            raise ValueError(
                "it lacks its spaces, and Minari would run the code that it names to find them. If you trust it, "
                "open it with minari.load_dataset, and read that"
            )
        return minari.MinariDataset(folder)
    except (AssertionError, AttributeError, LookupError, ValueError) as error:
        raise ValueError(f"{folder / _METADATA} can't be read as Minari's: {error}.") from error


def _infos(infos: Nest, steps: int) -> dict[str, np.ndarray]:
    """Those that each step gave, by their dotted names. A first one is the reset's."""
    found = {".".join(map(str, path)): x for path, x in leaves_by_path(infos) if isinstance(x, np.ndarray) and x.ndim}
    return {name: x[-steps:] for name, x in found.items() if len(x) in (steps, steps + 1)}
