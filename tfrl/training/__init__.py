"""Running agents: training, evaluating, loading, and the records of a run."""

from tfrl.training._evaluate import Evaluation, evaluate
from tfrl.training._history import History, plot_regret
from tfrl.training._load import load
from tfrl.training._offline import train_offline
from tfrl.training._presets import Preset, preset, presets
from tfrl.training._train import train

__all__ = [
    "Evaluation",
    "History",
    "Preset",
    "evaluate",
    "load",
    "plot_regret",
    "preset",
    "presets",
    "train",
    "train_offline",
]
