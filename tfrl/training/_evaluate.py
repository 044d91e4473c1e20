"""How good a policy is, measured in an environment."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.envs.rollout import Rollout
from tfrl.internal.aliases import EnvLike
from tfrl.internal.files import local_path
from tfrl.policies import Policy
from tfrl.training._video import as_html, recording

MAX_EPISODE_STEPS = 30_000


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The undiscounted return and the length of each episode, and any `video`, which a notebook shows inline."""

    returns: np.ndarray
    lengths: np.ndarray
    video: Path | None = None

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

    def _repr_html_(self) -> str | None:
        return f"<pre>{self!r}</pre>{as_html(self.video)}" if self.video and self.video.exists() else None


def evaluate(
    policy: Policy | Callable[[Any], Any],
    env: EnvLike,
    episodes: int = 10,
    seed: int | None = None,
    *,
    max_episode_steps: int = MAX_EPISODE_STEPS,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Runs whole episodes from a fresh start.

    Args:
        policy: A tfrl policy, or a function from one observation to an action.
        env: Anything that `tfrl.envs.make` takes or returns. If it is the training environment,
            training goes on with new episodes afterwards.
        episodes: How many, shared out evenly over the environments beforehand.
        seed: Makes the environments' episodes repeatable.
        max_episode_steps: An episode that lasts longer is taken to be endless, which is an error.
        video: A path that ends in .gif or .mp4, for the first episode. The environment must render RGB arrays.

    Returns:
        Each episode's return and length, with their `mean` and `std`.

    Example:
        >>> tfrl.evaluate(agent.policy, "CartPole-v1", episodes=100).mean
    """
    rollout = Rollout(policy, env, episodes, seed, max_episode_steps)
    path = None if video is None else local_path(video).absolute()
    for _ in rollout.steps(scored=False) if path is None else _filmed_steps(rollout, path):
        pass
    finished = sorted(rollout.finished, key=lambda episode: episode.env)
    return Evaluation(np.array([e.total for e in finished]), np.array([e.length for e in finished]), path)


def _filmed_steps(rollout: Rollout, path: Path) -> Iterator[object]:
    """The rollout's steps. The first environment's first episode is written once that has ended."""
    with rollout.env.group.filming() as (render, rate), recording(path, rate) as add:
        steps = rollout.steps(scored=False, after_reset=lambda: add(render()))
        for transition, *_ in steps:
            add(render())
            if transition.terminated[0] or transition.truncated[0]:
                break
    yield from steps
