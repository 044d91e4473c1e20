"""Figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

_POINTS = 1000  # On a curve of regret.


def axes_or_new(axes: Axes | None) -> Axes:
    if axes is not None:
        return axes
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def learning_curve(axes: Axes, steps: np.ndarray, returns: np.ndarray) -> None:
    """Each episode's return at the step where it ended, under their running mean."""
    window = max(len(returns) // 10, 1)
    axes.plot(steps, returns, ".", color="C0", alpha=0.35, markersize=5, label="episode")
    mean = pd.Series(returns).rolling(window, min_periods=1).mean()
    axes.plot(steps, mean, color="C0", linewidth=2, label=f"mean of the last {window}")
    _finish(axes, "environment steps", "return")
    axes.legend(frameon=False, loc="lower right")


def regret_curves(axes: Axes, curves: Mapping[str, np.ndarray]) -> None:
    """For each name, the mean and the range of its runs' regret `[runs, rounds]`. The legend lists the worst first."""
    lines = {}
    for name, runs in curves.items():
        rounds = np.unique(np.linspace(1, runs.shape[1], _POINTS).astype(int))
        shown = runs[:, rounds - 1]
        (lines[name],) = axes.plot(rounds, shown.mean(axis=0), linewidth=2)
        axes.fill_between(rounds, shown.min(axis=0), shown.max(axis=0), color=lines[name].get_color(), alpha=0.2, lw=0)
    _finish(axes, "rounds", "cumulative regret")
    if names := sorted(filter(None, curves), key=lambda name: -curves[name][:, -1].mean()):
        legend = axes.legend([lines[name] for name in names], ["name"] * len(names), frameon=False, loc="upper left")
        # Set afterwards, or matplotlib would hide a name that starts with _, and read one with $ as a formula.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)


def _finish(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
