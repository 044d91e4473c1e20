"""A run's history for people to read: tables, a curve, and TensorBoard's events."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal.files import staged
from tfrl.tables.names import escaped
from tfrl.training._history import History

EPISODES, STEPS, UPDATES, EVALUATIONS = "episodes.csv", "step_metrics.csv", "updates.csv", "evaluations.csv"
CURVE, EVENTS = "curve.png", "tensorboard"
FILES = EPISODES, STEPS, UPDATES, EVALUATIONS, CURVE

_GROUPS = {EPISODES: "train", STEPS: "steps", UPDATES: "offline", EVALUATIONS: "evaluation"}  # Of each table's tags.
_MOST_POINTS = 1000  # For TensorBoard, from one table at a time. A bandit has millions of rows.

Event, Summary, SessionLog = tf.compat.v1.Event, tf.compat.v1.Summary, tf.compat.v1.SessionLog


class Reports:
    """Writes what a growing history has gained.

    A file that can't be written, as when a spreadsheet has it open, doesn't stop the run. The next write tries again.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[str, int] = {}  # How many each table had at the last write.
        self._columns: dict[str, list[str]] = {}  # Of each table whose file has all those rows.
        self._failures: dict[str, OSError] = {}
        self._events: Any = None

    def begin(self, history: History) -> None:
        """Takes the reports back to this history, from wherever they had got to when a run died."""
        folder = self._path / EVENTS
        folder.mkdir(exist_ok=True)
        earlier = list(folder.glob("events.out.tfevents.*.tfrl"))
        self._events = tf.io.TFRecordWriter(str(folder / f"events.out.tfevents.{time.time_ns()}.tfrl"))
        self._emit(file_version="brain.Event:2")
        self._emit(step=0, session_log=SessionLog(status=SessionLog.START))  # A TensorBoard that is open starts again.
        for name in [*(f"{EVENTS}/{file.name}" for file in earlier), *_GROUPS.keys() - _tables(history).keys()]:
            self.remove(name)
        self.write(history)

    def write(self, history: History) -> None:
        for name, table in _tables(history).items():
            rows, self._rows[name] = self._rows.get(name, 0), len(table)
            with self._trying(name):
                if self._columns.pop(name, None) == list(table) and (self._path / name).exists():
                    table[rows:].to_csv(self._path / name, index=False, header=False, mode="a")
                else:
                    with staged(self._path / name) as stage:
                        table.to_csv(stage, index=False, header=list(map(escaped, table)))
                self._columns[name] = list(table)
            self._emit_rows(_GROUPS[name], table[rows:], by_gradients=bool(history.updates))
        self._events.flush()

    def draw(self, history: History) -> None:
        from matplotlib.figure import Figure  # Not pyplot, which would show or keep the figure.

        figure = Figure(figsize=(7, 4), layout="constrained")
        history.plot(figure.subplots())
        with self._trying(CURVE), staged(self._path / CURVE) as stage:
            figure.savefig(stage, dpi=130, format="png")

    def remove(self, name: str) -> None:
        with self._trying(name):
            (self._path / name).unlink(missing_ok=True)

    def close(self) -> None:
        self._events.close()
        for name, error in self._failures.items():
            warnings.warn(
                f"{self._path / name} is out of date, since it couldn't be written ({error}). The checkpoint has "
                "everything, and the run's next call writes the file again.",
                stacklevel=2,
            )

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        self._failures.pop(name, None)
        try:
            yield
        except OSError as error:
            self._failures[name] = error

    def _emit_rows(self, group: str, table: pd.DataFrame, *, by_gradients: bool) -> None:
        """`tf.summary` would need TensorBoard to be installed."""
        if table.empty:
            return
        steps = (
            table.gradient_steps if by_gradients and table.get("gradient_steps", pd.Series()).any() else table.env_steps
        )
        stretches = np.arange(len(table)) * min(len(table), _MOST_POINTS) // len(table)
        means = table.drop(columns=["env_steps", "gradient_steps"], errors="ignore").groupby(stretches).mean()
        for step, row in zip(steps.groupby(stretches).last(), means.to_dict("records"), strict=True):
            values = [
                Summary.Value(tag=f"{group}/{name}", simple_value=x) for name, x in row.items() if not np.isnan(x)
            ]
            self._emit(step=int(step), summary=Summary(value=values))

    def _emit(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _tables(history: History) -> dict[str, pd.DataFrame]:
    tables = {UPDATES: pd.DataFrame(history.updates), STEPS: history.step_metrics, EVALUATIONS: history.evaluations}
    tables = {name: table for name, table in tables.items() if len(table)}
    return tables | ({EPISODES: history.episode_frame()} if history.episode_count() or not history.updates else {})
