"""A run's history for people to read: tables, a curve, and TensorBoard's events."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl._storage import staged
from tfrl.training._history import History

FILES = EPISODES, UPDATES, EVALUATIONS, CURVE = "episodes.csv", "updates.csv", "evaluations.csv", "curve.png"
EVENTS = "tensorboard"

_GROUPS = {EPISODES: "train", UPDATES: "offline", EVALUATIONS: "evaluation"}  # Of each table's tags.
_MOST_POINTS = 1000  # For TensorBoard, from one table at a time. A bandit has millions of rows.

Event, Summary, SessionLog = tf.compat.v1.Event, tf.compat.v1.Summary, tf.compat.v1.SessionLog


class Reports:
    """Writes what a growing history has gained."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: dict[str, tuple[int, list[str]]] = {}  # Each table's rows and columns.
        self._events: Any = None

    def begin(self, history: History) -> None:
        """Takes the reports back to this history, from wherever they had got to when a run died."""
        folder = self._path / EVENTS
        folder.mkdir(exist_ok=True)
        earlier = list(folder.glob("events.out.tfevents.*.tfrl"))
        self._events = tf.io.TFRecordWriter(str(folder / f"events.out.tfevents.{time.time_ns()}.tfrl"))
        self._emit(file_version="brain.Event:2")
        self._emit(step=0, session_log=SessionLog(status=SessionLog.START))  # A TensorBoard that is open starts again.
        for file in [*earlier, *(self._path / name for name in _GROUPS.keys() - _tables(history).keys())]:
            file.unlink(missing_ok=True)
        self.write(history)

    def write(self, history: History) -> None:
        for name, table in _tables(history).items():
            rows, columns = self._written.get(name, (0, []))
            if columns == list(table):
                table[rows:].to_csv(self._path / name, index=False, header=False, mode="a")
            else:
                with staged(self._path / name) as stage:
                    table.to_csv(stage, index=False)
            self._written[name] = len(table), list(table)
            self._emit_rows(_GROUPS[name], table[rows:], by_gradients=bool(history._updates))
        self._events.flush()

    def draw(self, history: History) -> None:
        from matplotlib.figure import Figure  # Not pyplot, which would show or keep the figure.

        figure = Figure(figsize=(7, 4), layout="constrained")
        history.plot(figure.subplots())
        with staged(self._path / CURVE) as stage:
            figure.savefig(stage, dpi=130, format="png")

    def close(self) -> None:
        self._events.close()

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
    tables = {UPDATES: pd.DataFrame(history._updates), EVALUATIONS: history.evaluations}
    tables = {name: table for name, table in tables.items() if len(table)}
    return tables | ({EPISODES: history.to_frame()} if history._count() or not history._updates else {})
