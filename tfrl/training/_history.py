"""The record of one call to `train`."""

import array
import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.internal.aliases import Array

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RECENT, _RECENT_ROUNDS = 10, 1000
_COLUMNS = ("steps", "returns", "lengths", "regrets")


class History:
    """The episodes that ended during one call to `tfrl.train`, in order, and its metrics by steps.

    A bandit's round is an episode. From `tfrl.train_offline` it has no episodes, and its table and curve are those
    of the loss.
    """

    def __init__(self) -> None:
        # Packed, since a bandit has millions of episodes.
        self._steps, self._lengths = array.array("q"), array.array("q")
        self._returns, self._regrets = array.array("d"), array.array("d")
        self._metrics: dict[int, dict[str, float]] = {}  # By the first episode that they hold for.
        self.updates: list[dict[str, float]] = []  # Offline.
        self.step_rows: list[dict[str, float]] = []
        self.evaluation_rows: list[dict[str, float]] = []

    @property
    def episode_returns(self) -> np.ndarray:
        """Each episode's undiscounted return."""
        return np.array(self._returns)

    @property
    def episode_lengths(self) -> np.ndarray:
        """Each episode's steps."""
        return np.array(self._lengths)

    @property
    def episode_steps(self) -> np.ndarray:
        """The agent's `env_steps` when each episode ended."""
        return np.array(self._steps)

    @property
    def regret(self) -> np.ndarray | None:
        """On a `TableBandit`, the expected reward lost against the best arm, summed up to each round. Else None."""
        return np.cumsum(self._regrets) if len(self._regrets) == len(self._returns) > 0 else None

    @property
    def evaluations(self) -> "pd.DataFrame":
        """With an `eval_env`, a row for each evaluation: `env_steps`, `gradient_steps`, `mean_return`, `std_return`."""
        import pandas as pd

        return pd.DataFrame(self.evaluation_rows, columns=["env_steps", "gradient_steps", "mean_return", "std_return"])

    @property
    def step_metrics(self) -> "pd.DataFrame":
        """A row for every `log_every` steps: `env_steps`, `gradient_steps`, the recent `episode_return`, the latest
        losses, the mean `reward` of a step and the means of `info_keys` since the last row, and callbacks' numbers."""
        import pandas as pd

        return pd.DataFrame(self.step_rows)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each episode: `env_steps`, `episode_return`, `episode_length`, any `regret`, the latest losses and
        callbacks' numbers, and its means of `info_keys`. If no episode has ended, but `step_metrics` has several
        rows, it is those."""
        import pandas as pd

        if self.episode_count() or not (self.updates or self.step_rows[1:]):
            return self.episode_frame()
        return pd.DataFrame(self.updates or self.step_rows)

    def episode_frame(self) -> "pd.DataFrame":
        """Internal: `to_frame`, even if it has no rows."""
        import pandas as pd

        columns = {"env_steps": self._steps, "episode_return": self._returns, "episode_length": self._lengths}
        frame = pd.DataFrame({name: np.array(column) for name, column in columns.items()})
        if self.regret is not None:
            frame["regret"] = self.regret
        metrics = pd.DataFrame(list(self._metrics.values()), index=list(self._metrics))
        return frame.join(metrics.reindex(frame.index, method="ffill")) if self._metrics else frame

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draws the learning curve, or any regret, on `ax` or in a new pyplot figure, and returns the figure."""
        from tfrl.internal import plots

        ax = plots.axes_or_new(ax)
        if self.updates and not self.episode_count():
            plots.loss_curve(ax, self.to_frame())
        elif not self.episode_count() and "reward" in (rows := self.step_metrics):
            plots.reward_curve(ax, rows.dropna(subset="reward"))
        elif self.regret is None:
            plots.learning_curve(ax, self.episode_steps, self.episode_returns, self.evaluations)
        else:
            plots.regret_curves(ax, {"": self.regret[None]})
        return ax.figure  # type: ignore[return-value]

    def __repr__(self) -> str:
        if self.updates:
            return f"History(updates={len(self.updates)}, recent_loss={self.updates[-1]['loss']:.6g})"
        regret = "" if self.regret is None else f", regret={self.regret[-1]:.6g}"
        return f"History(episodes={self.episode_count()}, recent_return={self.recent_return():.6g}{regret})"

    def add_episodes(
        self, env_steps: Array, totals: Array, lengths: Array, metrics: Mapping[str, float], regrets: Array = ()
    ) -> None:
        """Internal: appends an episode, or an array of them, that ended while these metrics were the latest."""
        if metrics != next(reversed(self._metrics.values()), {}):
            self._metrics[self.episode_count()] = dict(metrics)
        self._append(env_steps, totals, lengths, regrets)

    def extend(self, arrays: Mapping[str, np.ndarray]) -> "History":
        """Internal: appends the history that `to_arrays` gave these for, and returns itself."""
        rows = json.loads(arrays["rows"].tobytes())
        self.updates += rows["updates"]
        self.evaluation_rows += rows["evaluations"]
        self.step_rows += rows.get("steps", [])
        self._metrics |= {self.episode_count() + first: metrics for first, metrics in rows["metrics"]}
        self._append(*(arrays[name] for name in _COLUMNS))
        return self

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Internal: all of it, for a checkpoint."""
        rows = {"metrics": list(self._metrics.items()), "updates": self.updates, "evaluations": self.evaluation_rows}
        rows["steps"] = self.step_rows
        arrays = dict(zip(_COLUMNS, map(np.array, self._columns()), strict=True))
        return arrays | {"rows": np.frombuffer(json.dumps(rows).encode(), np.uint8)}

    def _columns(self) -> "list[array.array]":
        return [self._steps, self._returns, self._lengths, self._regrets]

    def _append(self, *values: Array) -> None:
        for column, more in zip(self._columns(), values, strict=True):
            column.frombytes(np.asarray(more, column.typecode).tobytes())

    def episode_count(self) -> int:
        """Internal: how many episodes it holds."""
        return len(self._returns)

    def recent_return(self) -> float:
        """Internal: the mean return of the last few episodes, or NaN."""
        recent = self._returns[-(_RECENT_ROUNDS if self._regrets else _RECENT) :]
        return sum(recent) / len(recent) if recent else math.nan


def plot_regret(runs: Mapping[str, Any], ax: "Axes | None" = None) -> "Figure":
    """Compares agents: for each name, the mean regret of its runs, in a band from the best seed to the worst.

    Args:
        runs: From a name to the `History` of a run on a `TableBandit`, or to a list with one for each seed.
        ax: Where to draw. By default, in a new pyplot figure.
    """
    from tfrl.internal import plots

    if not (isinstance(runs, Mapping) and runs):
        raise TypeError(f"runs must map each agent's name to a list of histories, but is {runs!r}.")
    curves = {}
    for name, given in runs.items():
        regrets: list[Any] = [getattr(run, "regret", None) for run in (given if np.iterable(given) else [given])]
        if not regrets or any(regret is None for regret in regrets):
            raise ValueError(f"{name!r} must have histories from tfrl.train on a TableBandit, but has {given!r}.")
        if len(lengths := sorted(set(map(len, regrets)))) > 1:
            raise ValueError(f"The runs of {name!r} must be equally long, but have {lengths} rounds.")
        curves[str(name)] = np.stack(regrets)
    ax = plots.axes_or_new(ax)
    plots.regret_curves(ax, curves)
    return ax.figure  # type: ignore[return-value]
