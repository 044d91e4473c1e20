"""The files that a run leaves behind."""

import dataclasses
import json
import os
import weakref
from pathlib import Path
from typing import Any

import pandas as pd

from tfrl._version import __version__
from tfrl.agents import Agent
from tfrl.bandits import Bandit
from tfrl.training._history import History

FORMAT_VERSION = 1
FILES = RUN, EPISODES, UPDATES, CURVE = "run.json", "episodes.csv", "updates.csv", "curve.png"

_open: "weakref.WeakKeyDictionary[Agent | Bandit, dict[Path, RunFolder]]" = weakref.WeakKeyDictionary()


class RunFolder:
    """One agent's run. Later calls to `train` with that agent add to it, and no other agent may."""

    def __init__(self, path: Path, agent: Agent | Bandit) -> None:
        if taken := [name for name in FILES if (path / name).exists()]:
            raise ValueError(f"{path} holds another run ({', '.join(taken)}). Choose a new folder, or delete them.")
        config = {field.name: getattr(agent.config, field.name) for field in dataclasses.fields(agent.config)}
        run = {
            "format_version": FORMAT_VERSION,
            "tfrl_version": __version__,
            "agent": type(agent).__name__,
            "config": config,
        }
        path.mkdir(parents=True, exist_ok=True)
        (path / RUN).write_text(json.dumps(run, indent=2, default=_describe) + "\n", encoding="utf-8")
        self._path = path
        self._earlier = History()

    @classmethod
    def open(cls, out: str | os.PathLike[str], agent: Agent | Bandit) -> "RunFolder":
        path, folders = Path(out).resolve(), _open.setdefault(agent, {})
        if path not in folders or not (path / RUN).exists():
            folders[path] = cls(path, agent)
        return folders[path]

    def add(self, history: History) -> None:
        """Writes the table and the curve again, with these episodes after the earlier ones."""
        from matplotlib.figure import Figure  # Not pyplot, which would show or keep the figure.

        self._earlier._extend(history)
        if history._updates:
            pd.DataFrame(self._earlier._updates).to_csv(self._path / UPDATES, index=False)
        else:
            self._earlier.to_frame().to_csv(self._path / EPISODES, index=False)
        figure = Figure(figsize=(7, 4), layout="constrained")
        self._earlier.plot(figure.subplots())
        figure.savefig(self._path / CURVE, dpi=130)


def remove_run(path: Path) -> None:
    """Deletes the files of the run in this folder, if it holds one, and nothing else."""
    if (path / RUN).exists():
        for name in FILES:
            (path / name).unlink(missing_ok=True)


def _describe(value: Any) -> str:
    """An option that isn't plain data, such as an encoder, is recorded by name."""
    return str(getattr(value, "__qualname__", type(value).__qualname__))
