"""The files that a run leaves behind."""

import json
import math
import time
from pathlib import Path
from typing import Any

from tfrl.base import saving
from tfrl.internal import storage
from tfrl.internal.version import __version__
from tfrl.training._history import History
from tfrl.training._loop import Loop
from tfrl.training._reports import CURVE, FILES, Reports

FORMAT_VERSION = 1
RUN, CHECKPOINT, BEST = "run.json", "checkpoint", "best"

_SECONDS = 30  # Between checkpoints by default, unless that would spend more than...
_SHARE = 0.05  # ...this share of the time on them.


class RunFolder:
    """One run. Only the agent that wrote its checkpoint, or was loaded from that, may add to it.

    The checkpoint holds all that going on needs, the run's history included. The tables, the curve and the events
    are written from that history, so whatever a crash or an editor did to them, the next call puts right.
    """

    def __init__(self, path: Path, loop: Loop, *, overwrite: bool) -> None:
        """Checks the folder, and changes nothing in it."""
        self._path, self._loop, self._agent = path.resolve(), loop, loop.agent
        self._earlier, self._best = History(), -math.inf
        self._last = storage.current_name(self._path / CHECKPOINT)
        own = self._last in self._agent.provenance.saves
        self._replaces = overwrite and not own and (self._last is not None or (self._path / RUN).exists())
        if own:
            self._read_checkpoint()
        elif not self._replaces and (taken := ", ".join(_taken(self._path))):
            if self._last is None and not (self._path / RUN).exists():
                raise ValueError(f"{path} is not a run folder, but holds {taken}. Choose another folder.")
            raise ValueError(
                f"{path} holds another run ({taken}), or one that has gone on since this agent was loaded. To add to "
                "it, train the agent that tfrl.load gives now. Otherwise choose a new folder, or pass overwrite=True."
            )
        self._reports = Reports(self._path)

    def begin(self) -> None:
        """A new run is saved at once, so that there is a checkpoint whenever it dies."""
        if self._replaces:
            storage.remove(self._path / BEST)
            self._reports.remove(CURVE)
            if self._last is None:
                storage.remove(self._path / CHECKPOINT)
        if self._last is None or self._replaces:
            self._write_checkpoint(self._earlier)
        run = {"format_version": FORMAT_VERSION, "tfrl_version": __version__}
        storage.write_json(self._path / RUN, run | saving.description(self._agent))
        self._reports.begin(self._earlier)
        self._next = self._next_curve = time.monotonic() + _SECONDS

    def overdue(self) -> bool:
        return time.monotonic() >= self._next

    def write(self, *, final: bool = False) -> None:
        start = time.monotonic()
        history = History().extend(self._earlier.to_arrays()).extend(self._loop.history.to_arrays())
        try:
            self._write_checkpoint(history)
            self._reports.write(history)
            if final or start >= self._next_curve:
                self._reports.draw(history)
                self._next_curve = start + _SECONDS
        finally:
            if final:
                self._reports.close()
        self._next = start + max(_SECONDS, (time.monotonic() - start) / _SHARE)

    def keep_if_best(self, evaluation: dict[str, Any]) -> None:
        """Of equal scores, the later wins, since it has learnt more."""
        if evaluation["mean_return"] >= self._best:
            saving.write(self._agent, self._path / BEST, buffer=False, record={"evaluation": evaluation})
            self._best = evaluation["mean_return"]

    def _write_checkpoint(self, history: History) -> None:
        folder = self._path / CHECKPOINT
        if (found := storage.current_name(folder)) is not None and found != self._last:
            raise FileExistsError(f"Another run has begun to write to {self._path}, so this one has stopped.")
        plain, tensors = self._loop.bookmark()
        record = {"format_version": FORMAT_VERSION, "latest": self._loop.latest, "course": plain}
        tensors = storage.under("run/course/", tensors) | storage.under("run/history/", history.to_arrays())
        self._last = saving.write(self._agent, folder, buffer=True, record={"run": record}, arrays=tensors)
        self._agent.provenance.saves.add(self._last)

    def _read_checkpoint(self) -> None:
        save, past = storage.read(self._path / CHECKPOINT, "run/"), self._agent.provenance
        if "run" in save.manifest:  # Otherwise someone has put a plain save there, to go on from.
            try:
                record = save.manifest["run"]
                storage.require_version(self._path, record, FORMAT_VERSION)
                self._earlier = History().extend(storage.within("run/history/", save.arrays))
                self._loop.latest.update(record["latest"])
                if past.loaded == save.name:
                    self._loop.go_to(record["course"], storage.within("run/course/", save.arrays))
            except (AttributeError, KeyError, TypeError) as error:
                raise storage.damaged(self._path, f"its record of the run is incomplete ({error!r})") from None
        if storage.current_name(self._path / BEST):
            self._best = storage.read_manifest(self._path / BEST).get("evaluation", {}).get("mean_return", -math.inf)


def saved_agent_in(path: Path) -> Path:
    """`path` itself or, if it is a run folder, its checkpoint."""
    if (path / storage.MANIFEST).exists() or not ((path / RUN).exists() or (path / CHECKPOINT).is_dir()):
        return path
    try:
        run = json.loads((path / RUN).read_bytes())
    except (OSError, ValueError):  # It only describes the run, and the checkpoint has a version too.
        run = None
    if isinstance(run, dict) and "format_version" in run:
        storage.require_version(path, run, FORMAT_VERSION)
    return path / CHECKPOINT


def whole_history(path: Path) -> History:
    """That of a run, over all its calls."""
    return History().extend(storage.within("run/history/", storage.read(path / CHECKPOINT, "run/history/").arrays))


def _taken(path: Path) -> list[str]:
    return [name for name in (RUN, *FILES, CHECKPOINT, BEST, storage.MANIFEST) if (path / name).exists()]
