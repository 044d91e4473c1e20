"""A policy stepping an environment."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.envs import Environment
from tfrl.envs._environment import Episode
from tfrl.envs._groups import row
from tfrl.policies import Policy
from tfrl.specs import Actions, BoundedTensorSpec, CategoricalSpec, DiscreteSpec
from tfrl.specs._nests import label, leaves_by_path
from tfrl.specs._schema import Layout
from tfrl.specs._types import bounds, categories, category_counts, is_image, positions


def require_match(policy: Policy, env: Environment, who: str) -> None:
    """Refuses a policy that was built for other observations or actions than the environment's."""
    pairs = {
        "observation": (policy.observation_spec, policy._relevant_spec(env.observation_spec)),
        "action": (policy.action_spec, env.action_spec),
    }
    for name, specs in pairs.items():
        ours, theirs = (dict(leaves_by_path(spec, (name,))) for spec in specs)
        for path in ours | theirs:
            if not (path in ours and path in theirs and _fits(ours[path], theirs[path], name == "action")):
                raise ValueError(
                    f"The {who} doesn't fit the environment: its {label(path)} is {ours.get(path, 'missing')}, "
                    f"but the environment's is {theirs.get(path, 'missing')}."
                )


def run_episodes(
    policy: Policy | Callable[[Any], Any], env: Environment, episodes: int, max_episode_steps: int
) -> list[Episode]:
    """Whole episodes from a fresh start, ordered by environment.

    Each environment's share is fixed beforehand. Taking the first to finish would favour short episodes.
    """
    act = _all_at_once(policy, env) if isinstance(policy, Policy) else _row_by_row(policy, env)
    owed = (episodes + np.arange(env.num_envs)[::-1]) // env.num_envs
    finished = []
    observations = env.reset()
    while owed.any():
        _, observations = env.step(act(observations))
        for episode in env._finished:
            if owed[episode.env]:
                owed[episode.env] -= 1
                finished.append(episode)
        if np.any((env._lengths >= max_episode_steps) & (owed > 0)):
            raise ValueError(
                f"An episode didn't end within max_episode_steps={max_episode_steps:,}. Wrap the environment "
                "in gymnasium.wrappers.TimeLimit, or raise max_episode_steps."
            )
    return sorted(finished, key=lambda episode: episode.env)


def _all_at_once(policy: Policy, env: Environment) -> Callable[[Any], Any]:
    return lambda batch: policy.act(policy._relevant(batch, env.num_envs))


def _row_by_row(function: Callable[[Any], Any], env: Environment) -> Callable[[Any], Any]:
    observations, actions = env._group.observations, env._group.actions
    one = Layout({"": "one action"})

    def act(batch: Any) -> Any:
        leaves = observations.flatten(batch, "policy")
        chosen = [actions.conform(function(row(observations, leaves, i)), "policy", one) for i in range(env.num_envs)]
        return actions.pack(list(map(np.stack, zip(*chosen, strict=True))))

    return act


def _fits(ours: tf.TensorSpec, theirs: BoundedTensorSpec, action: bool) -> bool:
    if ours.shape != theirs.shape or (ours.dtype == tf.string) != (theirs.dtype == tf.string):
        return False
    if action and (isinstance(ours, CategoricalSpec) or isinstance(theirs, CategoricalSpec)):
        if not Actions(ours).kind == Actions(theirs).kind == "discrete":
            return False
        arms = positions(theirs, categories(ours, np.arange(int(category_counts(ours)))))
        return bool(np.all((arms >= 0) & (arms < category_counts(theirs))))
    if not action and not isinstance(ours, DiscreteSpec):
        return is_image(theirs) or not is_image(ours)
    inner, outer = (bounds(ours), bounds(theirs)) if action else (bounds(theirs), bounds(ours))
    inside = np.all(np.float32(inner[0]) >= np.float32(outer[0])) and np.all(
        np.float32(inner[1]) <= np.float32(outer[1])
    )
    return bool(inside) and ours.dtype.is_floating == theirs.dtype.is_floating
