"""The figures of training runs and of off-policy estimates. It imports matplotlib, so it is imported on demand."""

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


def learning_curve(axes: Axes, steps: np.ndarray, returns: np.ndarray, evaluations: pd.DataFrame) -> None:
    """Each episode's return at the step where it ended, under their running mean."""
    window = max(len(returns) // 10, 1)
    axes.plot(steps, returns, ".", color="C0", alpha=0.35, markersize=5, label="episode")
    mean = pd.Series(returns).rolling(window, min_periods=1).mean()
    axes.plot(steps, mean, color="C0", linewidth=2, label=f"mean of the last {window}")
    if len(evaluations):
        axes.plot(evaluations.env_steps, evaluations.mean_return, "o-", color="C1", markersize=4, label="evaluation")
    _finish(axes, "environment steps", "return")
    axes.legend(frameon=False, loc="lower right")


def reward_curve(axes: Axes, rows: pd.DataFrame) -> None:
    """For a task whose episodes don't end, the mean reward of a step in each stretch."""
    axes.plot(rows.env_steps, rows.reward, ".-", linewidth=2)
    _finish(axes, "environment steps", "mean reward")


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


def loss_curve(axes: Axes, updates: pd.DataFrame) -> None:
    """The loss of offline training, as a bandit took rows in, or as a deep agent took gradient steps."""
    by_rows = updates.env_steps.iloc[0] > 0 and updates.env_steps.is_unique
    axes.plot(updates.env_steps if by_rows else updates.gradient_steps, updates.loss, linewidth=2)
    _finish(axes, "rows" if by_rows else "gradient steps", "loss")


def estimates(axes: Axes, frame: pd.DataFrame, label: str) -> None:
    """Each estimate in its interval, grouped by policy, against the logging policy's value."""
    groups, _ = pd.factorize(frame.policy)
    heights = -(np.arange(len(frame)) + groups)
    for height, group, row in zip(heights, groups, frame.itertuples(), strict=True):
        axes.plot([row.lower, row.upper], [height, height], color=f"C{group}", linewidth=2)
        axes.plot(row.v_target, height, "o", color=f"C{group}")
    axes.axvline(frame.v_behavior[0], color="0.3", linestyle="--", linewidth=1, label="logging policy")
    axes.set_yticks(heights, [f"{row.policy}: {row.estimator}" for row in frame.itertuples()], parse_math=False)
    ends = frame[["lower", "upper", "v_behavior"]].to_numpy(float)
    if np.isfinite(ends).all() and (margin := np.ptp(ends) / 20):  # A wild estimate mustn't squeeze the intervals.
        axes.set_xlim(ends.min() - margin, ends.max() + margin)
    axes.set(xlabel=label, ylim=(heights[-1] - 1, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.25)
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1))


def _finish(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
