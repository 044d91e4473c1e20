"""The records that experience travels in. A field holds an array, a tensor, a spec, or a nest of them."""

from typing import Any, NamedTuple

import numpy as np

__all__ = ["StepType", "Trajectory", "Transition"]


class Transition(NamedTuple):
    """One step of an environment, or a batch of steps.

    `terminated` says that the episode reached its end, so nothing follows `next_observation`.
    `truncated` says that it was stopped, as by a time limit, so the value of `next_observation` still
    counts. Where both are set, `terminated` wins.
    """

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: Any
    truncated: Any
    extras: Any = ()


class Trajectory(NamedTuple):
    """Steps in TF-Agents' layout: the observation that follows a row is in the next row.

    `reward`, `discount` and `next_step_type` are what came of taking `action` at `observation`.
    """

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any


class StepType:
    """Where in its episode a row of a `Trajectory` stands."""

    FIRST = np.int32(0)
    MID = np.int32(1)
    LAST = np.int32(2)
