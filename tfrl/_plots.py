"""Figures."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter


def learning_curve(axes: Axes, steps: np.ndarray, returns: np.ndarray) -> None:
    """Each episode's return at the step where it ended, under their running mean."""
    window = max(len(returns) // 10, 1)
    axes.plot(steps, returns, ".", color="C0", alpha=0.35, markersize=5, label="episode")
    mean = pd.Series(returns).rolling(window, min_periods=1).mean()
    axes.plot(steps, mean, color="C0", linewidth=2, label=f"mean of the last {window}")
    axes.set(xlabel="environment steps", ylabel="return")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")
