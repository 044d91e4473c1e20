"""Reinforcement learning for TensorFlow 2 and Keras 3.

Subpackages load on first use, so that `import tfrl` doesn't wait for TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfrl.internal.version import __version__ as __version__

if TYPE_CHECKING:
    from tfrl import (
        agents,
        bandits,
        buffers,
        data,
        envs,
        learners,
        logs,
        losses,
        networks,
        ope,
        policies,
        serving,
        specs,
        testing,
        time_steps,
        training,
    )
    from tfrl.data import StepType, Trajectory, Transition
    from tfrl.internal.xla_cache import cache_compiled_code
    from tfrl.serving import export
    from tfrl.time_steps import PolicyStep, TimeStep
    from tfrl.training import History, Preset, evaluate, load, plot_regret, preset, presets, train, train_offline

__all__ = [
    "History",
    "PolicyStep",
    "Preset",
    "StepType",
    "TimeStep",
    "Trajectory",
    "Transition",
    "agents",
    "bandits",
    "buffers",
    "cache_compiled_code",
    "data",
    "envs",
    "evaluate",
    "export",
    "learners",
    "load",
    "logs",
    "losses",
    "networks",
    "ope",
    "plot_regret",
    "policies",
    "preset",
    "presets",
    "serving",
    "specs",
    "testing",
    "time_steps",
    "train",
    "train_offline",
    "training",
]

_HOMES = {
    **dict.fromkeys(["StepType", "Trajectory", "Transition"], "data"),
    **dict.fromkeys(["History", "evaluate", "load", "plot_regret", "train", "train_offline"], "training"),
    **dict.fromkeys(["Preset", "preset", "presets"], "training"),
    **dict.fromkeys(["PolicyStep", "TimeStep"], "time_steps"),
    "export": "serving",
    "cache_compiled_code": "internal.xla_cache",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
    module = importlib.import_module(f"tfrl.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
