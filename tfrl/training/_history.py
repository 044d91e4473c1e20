"""The record of one call to `train`."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RECENT = 10


class History:
    """The episodes that ended during one call to `tfrl.train`, in order."""

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []

    @property
    def episode_returns(self) -> np.ndarray:
        """Each episode's undiscounted return."""
        return self._column("episode_return", np.float64)

    @property
    def episode_lengths(self) -> np.ndarray:
        return self._column("episode_length", np.int64)

    @property
    def episode_steps(self) -> np.ndarray:
        """The agent's `env_steps` when each episode ended."""
        return self._column("env_steps", np.int64)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each episode: `env_steps`, `episode_return`, `episode_length`, and the latest losses."""
        import pandas as pd

        return pd.DataFrame(self._rows or {"env_steps": [], "episode_return": [], "episode_length": []})

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draws the learning curve, on `ax` or in a new pyplot figure, and returns the figure."""
        from tfrl._plots import learning_curve

        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(layout="constrained")
        learning_curve(ax, self.episode_steps, self.episode_returns)
        return ax.figure  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"History(episodes={len(self._rows)}, recent_return={self._recent_return():.6g})"

    def _add(self, env_steps: int, total: float, length: int, metrics: Mapping[str, float]) -> None:
        self._rows.append({"env_steps": env_steps, "episode_return": total, "episode_length": length, **metrics})

    def _recent_return(self) -> float:
        recent = [row["episode_return"] for row in self._rows[-_RECENT:]]
        return sum(recent) / len(recent) if recent else math.nan

    def _column(self, name: str, dtype: type) -> np.ndarray:
        return np.array([row[name] for row in self._rows], dtype)
