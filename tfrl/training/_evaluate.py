"""How good a policy is, measured in an environment."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.envs.rollout import Rollout
from tfrl.internal.aliases import EnvLike
from tfrl.policies import Policy

MAX_EPISODE_STEPS = 30_000


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The undiscounted return and the length of each episode."""

    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.4g}, episodes={len(self.returns)})"


def evaluate(
    policy: Policy | Callable[[Any], Any],
    env: EnvLike,
    episodes: int = 10,
    seed: int | None = None,
    *,
    max_episode_steps: int = MAX_EPISODE_STEPS,
) -> Evaluation:
    """Runs whole episodes from a fresh start.

    Args:
        policy: A tfrl policy, or a function from one observation to an action.
        env: Anything that `tfrl.envs.make` takes or returns. If it is the training environment,
            training goes on with new episodes afterwards.
        episodes: How many, shared out evenly over the environments beforehand.
        seed: Makes the environments' episodes repeatable.
        max_episode_steps: An episode that lasts longer is taken to be endless, which is an error.

    Returns:
        Each episode's return and length, with their `mean` and `std`.

    Example:
        >>> tfrl.evaluate(agent.policy, "CartPole-v1", episodes=100).mean
    """
    rollout = Rollout(policy, env, episodes, seed, max_episode_steps)
    for _ in rollout.steps(scored=False):
        pass
    finished = sorted(rollout.finished, key=lambda episode: episode.env)
    return Evaluation(np.array([e.total for e in finished]), np.array([e.length for e in finished]))
