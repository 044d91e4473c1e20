"""How good a policy is, measured in an environment."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl import _arguments
from tfrl._rollout import require_match, run_episodes
from tfrl.envs._make import as_environment
from tfrl.policies import Policy


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The undiscounted return and the length of each episode."""

    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.4g}, episodes={len(self.returns)})"


def evaluate(
    policy: Policy | Callable[[Any], Any],
    env: Any,
    episodes: int = 10,
    seed: int | None = None,
    *,
    max_episode_steps: int = 30_000,
) -> Evaluation:
    """Runs whole episodes from a fresh start.

    Args:
        policy: A tfrl policy, or a function from one observation to an action.
        env: Anything that `tfrl.envs.make` takes or returns. If it is the training environment,
            training goes on with new episodes afterwards.
        episodes: How many, shared out evenly over the environments beforehand.
        seed: Makes the environments' episodes repeatable.
        max_episode_steps: An episode that lasts longer is taken to be endless, which is an error.
    """
    if not callable(policy):
        raise TypeError(f"policy must be a policy, such as agent.policy, or a function, but is {policy!r}.")
    episodes = _arguments.count("episodes", episodes)
    max_episode_steps = _arguments.count("max_episode_steps", max_episode_steps)
    env = as_environment(env)
    if isinstance(policy, Policy):
        require_match(policy, env, "policy")
    finished = run_episodes(policy, env._borrow(seed), episodes, max_episode_steps)
    return Evaluation(np.array([e.total for e in finished]), np.array([e.length for e in finished]))
