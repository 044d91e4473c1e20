"""The record of one call to `train`."""

import array
import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RECENT, _RECENT_ROUNDS = 10, 1000
_COLUMNS = ("steps", "returns", "lengths", "regrets")


class History:
    """The episodes that ended during one call to `tfrl.train`, in order. A bandit's round is an episode.

    From `tfrl.train_offline` it has no episodes, and its table and curve are those of the loss.
    """

    def __init__(self) -> None:
        # Packed, since a bandit has millions of episodes.
        self._steps, self._lengths = array.array("q"), array.array("q")
        self._returns, self._regrets = array.array("d"), array.array("d")
        self._metrics: dict[int, dict[str, float]] = {}  # By the first episode that they hold for.
        self._updates: list[dict[str, float]] = []  # Offline.
        self._evaluations: list[dict[str, float]] = []

    @property
    def episode_returns(self) -> np.ndarray:
        """Each episode's undiscounted return."""
        return np.array(self._returns)

    @property
    def episode_lengths(self) -> np.ndarray:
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

        return pd.DataFrame(self._evaluations, columns=["env_steps", "gradient_steps", "mean_return", "std_return"])

    def to_frame(self) -> "pd.DataFrame":
        """A row for each episode: `env_steps`, `episode_return`, `episode_length`, any `regret`, the latest losses."""
        import pandas as pd

        if self._updates and not self._count():
            return pd.DataFrame(self._updates)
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
        if self._updates and not self._count():
            plots.loss_curve(ax, self.to_frame())
        elif self.regret is None:
            plots.learning_curve(ax, self.episode_steps, self.episode_returns, self.evaluations)
        else:
            plots.regret_curves(ax, {"": self.regret[None]})
        return ax.figure  # type: ignore[return-value]

    def __repr__(self) -> str:
        if self._updates:
            return f"History(updates={len(self._updates)}, recent_loss={self._updates[-1]['loss']:.6g})"
        regret = "" if self.regret is None else f", regret={self.regret[-1]:.6g}"
        return f"History(episodes={self._count()}, recent_return={self._recent_return():.6g}{regret})"

    def _add(self, env_steps: Any, totals: Any, lengths: Any, metrics: Mapping[str, float], regrets: Any = ()) -> None:
        """Appends an episode, or an array of them, that ended while these metrics were the latest."""
        if metrics != next(reversed(self._metrics.values()), {}):
            self._metrics[self._count()] = dict(metrics)
        self._append(env_steps, totals, lengths, regrets)

    def _extend(self, other: "History") -> None:
        self._updates += other._updates
        self._evaluations += other._evaluations
        self._metrics |= {self._count() + first: metrics for first, metrics in other._metrics.items()}
        self._append(other._steps, other._returns, other._lengths, other._regrets)

    def _arrays(self) -> dict[str, np.ndarray]:
        """All of it, for a checkpoint."""
        rows = {"metrics": list(self._metrics.items()), "updates": self._updates, "evaluations": self._evaluations}
        arrays = {name: np.array(getattr(self, f"_{name}")) for name in _COLUMNS}
        return arrays | {"rows": np.frombuffer(json.dumps(rows).encode(), np.uint8)}

    @classmethod
    def _from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "History":
        history, rows = cls(), json.loads(arrays["rows"].tobytes())
        history._append(*(arrays[name] for name in _COLUMNS))
        history._metrics, history._updates, history._evaluations = (
            dict(rows["metrics"]),
            rows["updates"],
            rows["evaluations"],
        )
        return history

    def _append(self, *values: Any) -> None:
        for name, more in zip(_COLUMNS, values, strict=True):
            column = getattr(self, f"_{name}")
            column.frombytes(np.asarray(more, column.typecode).tobytes())

    def _count(self) -> int:
        return len(self._returns)

    def _recent_return(self) -> float:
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
