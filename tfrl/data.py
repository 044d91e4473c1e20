"""The records that experience travels in. A field holds an array, a tensor, a spec, or a nest of them."""

from typing import NamedTuple

import numpy as np

from tfrl.internal.aliases import Nest

__all__ = ["StepType", "Trajectory", "Transition"]

POLICY_STATE = "policy_state"  # The extra with the state in which a recurrent agent took a step.


class Transition(NamedTuple):
    """One step of an environment, or a batch of steps.

    `terminated` says that the episode reached its end, so nothing follows `next_observation`.
    `truncated` says that it was stopped, as by a time limit, so the value of `next_observation` still
    counts. Where both are set, `terminated` wins.
    """

    observation: Nest
    action: Nest
    reward: Nest
    next_observation: Nest
    terminated: Nest
    truncated: Nest
    extras: Nest = ()


class Trajectory(NamedTuple):
    """Steps in TF-Agents' layout: the observation that follows a row is in the next row.

    `reward`, `discount` and `next_step_type` are what came of taking `action` at `observation`.
    """

    step_type: Nest
    observation: Nest
    action: Nest
    policy_info: Nest
    next_step_type: Nest
    reward: Nest
    discount: Nest


class StepType:
    """Where in its episode a row of a `Trajectory` stands: `FIRST` (0), `MID` (1) or `LAST` (2)."""

    FIRST = np.int32(0)
    MID = np.int32(1)
    LAST = np.int32(2)
