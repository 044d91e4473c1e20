"""A goal environment's own functions, called on batches of goals."""

import enum
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Spec
from tfrl.specs.types import bounds

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_TRIED = 7  # Pairs of goals on which a function is tried.
_MOST_WRONG = 0.25  # The share of rewards that may differ from `compute_reward`'s, as by rounding at a threshold.


def require_goals(spec: Spec) -> tf.TensorSpec:
    """The spec of a goal, in an observation's spec."""
    goals = [spec.get(key) for key in (ACHIEVED, DESIRED)] if isinstance(spec, Mapping) else [None]
    if not all(isinstance(goal, tf.TensorSpec) and goal.dtype != tf.string for goal in goals):
        raise ValueError(
            f"Hindsight needs observations that are a dict with arrays of numbers under {ACHIEVED!r} and {DESIRED!r}, "
            f"but their spec is {spec!r}."
        )
    achieved, desired = spec[ACHIEVED], spec[DESIRED]
    if achieved.shape != desired.shape:
        raise ValueError(
            f"Hindsight puts {ACHIEVED!r} in place of {DESIRED!r}, but their shapes are {achieved.shape} and "
            f"{desired.shape}."
        )
    return desired


class GoalEnding(enum.IntEnum):
    """What real episodes have been seen to do at their goals. A save holds the number."""

    UNKNOWN, GO_ON, TERMINATE = range(3)


class GoalOutcomes:
    """What steps would have paid for other goals, and whether they would have terminated."""

    def __init__(self, env: Any) -> None:
        goal = require_goals(env.observation_spec)
        reward, terminated = map(env.group.method, ("compute_reward", "compute_terminated"))
        if reward is None:
            raise TypeError(
                "Hindsight needs the reward for other goals, but the environment has no method "
                "compute_reward(achieved_goal, desired_goal, info). Write one, or leave hindsight out."
            )
        self._reward = GoalFunction("compute_reward", reward, goal)
        self._terminated = terminated and GoalFunction("compute_terminated", terminated, goal)

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Takes what was achieved, the other goals, the real goals, rewards and flags, and a `GoalEnding`.

        Returns the rewards and flags for the other goals, and the `GoalEnding` after these steps.
        """
        achieved, goals, own, paid, terminated, ending = arrays
        rewards, real = self._reward(achieved, goals), self._reward(achieved, own)
        if (wrong := ~np.isclose(real, paid, 1e-3, 1e-3 * np.abs(paid).mean())).mean() > _MOST_WRONG:
            raise ValueError(
                f"A step paid {paid[wrong][0]:g} where compute_reward gives {real[wrong][0]:g}, so hindsight would mix "
                "two kinds of reward. Take off any wrapper that changes rewards or goals, or give it a compute_reward "
                "that agrees with its step."
            )
        if self._terminated is not None:
            return rewards, self._terminated(achieved, goals) != 0, ending
        best = self._reward(achieved, achieved)
        levels = len(np.unique([rewards, real, best]))
        if levels > 1:
            reached, arrived = rewards >= best, real >= best
        else:  # The rewards don't tell, as where every step costs the same.
            reached, arrived = ((achieved == x).reshape(len(x), -1).all(1) for x in (goals, own))
        if np.any(arrived & ~terminated):
            ending = np.array(GoalEnding.GO_ON, np.int64)
        elif ending == GoalEnding.UNKNOWN and _ends_at_the_top(real, terminated):
            ending = np.array(GoalEnding.TERMINATE, np.int64)
        # With dense rewards, no real step may ever be exactly at its goal, and so show that it goes on.
        ends = ending == GoalEnding.TERMINATE or (ending == GoalEnding.UNKNOWN and levels <= 2)
        return rewards, reached & ends, ending


class GoalFunction:
    """`compute_reward` or `compute_terminated`, for a batch.

    Gymnasium-Robotics' take batches, but many that users write take one pair of goals. So it is tried both ways, and
    gets batches only if they give the same results.
    """

    def __init__(self, name: str, function: Callable[..., Any], goal: tf.TensorSpec) -> None:
        self._name, self._function = name, function
        low, high = (np.clip(bound, -1e3, 1e3) if goal.dtype.is_integer else bound for bound in bounds(goal))
        low = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2).astype(np.float64)
        high = np.where(np.isfinite(high), high, low + 2) + (not goal.dtype.is_floating)
        drawn = low + (high - low) * np.random.default_rng(0).random([2, _TRIED, *goal.shape])
        achieved, desired = (drawn if goal.dtype.is_floating else np.floor(drawn)).astype(goal.dtype.as_numpy_dtype)
        desired[::2] = achieved[::2]
        each = self._one_by_one(achieved, desired)
        try:
            together = self._together(achieved, desired)
        except Exception:  # Whatever a function that is written for one pair makes of several.
            together = np.zeros(0)
        self._takes_batches = together.shape == each.shape and np.allclose(together, each, 1e-4, equal_nan=True)

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        results = (self._together if self._takes_batches else self._one_by_one)(achieved, desired)
        if not np.isfinite(results).all():
            row = np.isfinite(results).argmin()
            raise ValueError(f"{self._name} gave {results[row]} for the goals {achieved[row]} and {desired[row]}.")
        return results

    def _together(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {}, object)
        return np.ravel(np.asarray(self._function(achieved.copy(), desired.copy(), infos), np.float32))

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            results = [self._function(*pair, {}) for pair in zip(achieved.copy(), desired.copy(), strict=True)]
            return np.asarray(results, np.float32).reshape(len(achieved))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"Hindsight calls the environment's {self._name}(achieved_goal, desired_goal, info) with an empty "
                f"info, and needs one number from it, but that failed with {error!r}."
            ) from error


def _ends_at_the_top(rewards: np.ndarray, terminated: np.ndarray) -> bool:
    """Whether a step that terminated has paid more than all of many that didn't."""
    return bool(0 < terminated.mean() < 0.5 and rewards[terminated].max() > rewards[~terminated].max())
