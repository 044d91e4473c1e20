"""A log of a policy's run."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfrl.envs.rollout import Rollout
from tfrl.internal.aliases import EnvLike, Nest
from tfrl.logs._arrays import from_arrays
from tfrl.logs.log import Log
from tfrl.policies import Policy
from tfrl.policies.distributions import has_mass_at_bounds, is_deterministic
from tfrl.specs.nests import map_leaves, rows_of


def collect(
    policy: Policy | Callable[[Nest], Nest],
    env: EnvLike,
    episodes: int,
    seed: int | None = None,
    *,
    max_episode_steps: int = 30_000,
) -> Log:
    """Runs whole episodes as `tfrl.evaluate` does, and logs each step with the exact probability of its action.

    Args:
        policy: A tfrl policy, or a function from one observation to an action. The log has no probabilities for a
            function, nor for a deterministic policy with continuous actions, which has no density.
        env: Anything that `tfrl.envs.make` takes or returns.
        episodes: How many to run.
        seed: Makes both the environment and the policy's draws repeatable.
        max_episode_steps: An episode that lasts longer is taken to be endless, which is an error.

    Returns:
        The log, episode after episode.

    Example:
        >>> log = tfrl.logs.collect(agent.collect_policy, tfrl.envs.make("CartPole-v1"), episodes=50, seed=0)
    """
    rollout = Rollout(policy, env, episodes, seed, max_episode_steps)
    env, rows = rollout.env, rollout.env.num_envs
    first_ids, done = np.cumsum(rollout.shares) - rollout.shares, np.zeros(rows, np.int64)
    steps = []
    with rollout.seeded_policy():
        for transition, probabilities, counted in rollout.steps(scored=True):
            steps.append(rows_of({"step": transition, "p": probabilities, "id": first_ids + done}, counted))
            done = done + (transition.terminated | transition.truncated)
    joined = map_leaves(lambda *leaves: np.concatenate(leaves), *steps)
    joined = rows_of(joined, np.argsort(joined["id"], kind="stable"))
    step = joined["step"]
    scored, masses = isinstance(policy, Policy), None
    if isinstance(policy, Policy) and policy.action_coding.has_floats:
        first = policy.relevant_part(rows_of(step.observation, [0]), 1)
        distribution, _ = policy.distribution_in(first, policy.initial_leaves(1))
        scored, masses = not is_deterministic(distribution), has_mass_at_bounds(distribution)
    log = from_arrays(
        step.observation,
        step.action,
        step.reward,
        joined["p"] if scored else None,
        joined["id"],
        step.next_observation,
        step.terminated,
        step.truncated,
        like=env,
        min_probability=policy.probability_floor if isinstance(policy, Policy) else None,
    )
    return dataclasses.replace(log, meta=dataclasses.replace(log.meta, masses=masses))
