"""A policy stepping an environment."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.data import Transition
from tfrl.envs import Environment
from tfrl.envs.environment import Episode
from tfrl.envs.factory import as_environment
from tfrl.envs.groups import rows
from tfrl.internal import checks
from tfrl.internal.aliases import EnvLike, Nest
from tfrl.internal.runtime.random import derive
from tfrl.policies import NetworkPolicy, Policy, RecurrentPolicy, UniformPolicy
from tfrl.specs import Actions, BoundedTensorSpec, CategoricalSpec, DiscreteSpec, IdSpec
from tfrl.specs.nests import label, leaves_by_path
from tfrl.specs.types import all_categories, bounds, category_counts, columns_in, is_image, positions
from tfrl.specs.validation import Layout
from tfrl.tables.spec_names import leaves_by_key, names_for
from tfrl.time_steps import restarted

_ONE = Layout({"": "one action"})


class EndlessEpisode(ValueError):
    """An episode has outlasted `max_episode_steps`."""


def require_match(policy: Policy, env: Environment, who: str) -> None:
    """Refuses a policy that was built for other observations or actions than the environment's."""
    pairs = {
        "observation": (policy.observation_spec, policy.relevant_spec(env.observation_spec)),
        "action": (policy.action_spec, env.action_spec),
    }
    for name, specs in pairs.items():
        ours, theirs = (dict(leaves_by_path(spec, (name,))) for spec in specs)
        for path in ours | theirs:
            if not (path in ours and path in theirs and _fits(ours[path], theirs[path], name == "action")):
                unlifted = policy.legal_mask is not None and ("observation", policy.legal_mask.key) not in theirs
                raise ValueError(
                    f"The {who} doesn't fit the environment: its {label(path)} is {ours.get(path, 'missing')}, "
                    f"but the environment's is {theirs.get(path, 'missing')}."
                    + " If the mask is in its info, make it with tfrl.envs.make(action_mask=...)."
                    * (unlifted and name == "observation")
                )
    leaves = leaves_by_key(env.observation_spec)
    for key, leaf in leaves_by_key(policy.observation_spec).items():
        names, others = names_for(leaf, key, policy.lent_names()), columns_in(leaves.get(key, leaf))
        if min(len(names), len(others)) > 1 and names != others:
            raise ValueError(
                f"The {who} doesn't fit the environment: it takes the columns {list(names)} in that order, but the "
                f"table has {list(others)}."
            )


class Rollout:
    """Runs a policy for a number of whole episodes, from a reset.

    Attributes:
        shares: Each environment's episodes, fixed beforehand. Taking the first to finish would favour short ones.
        finished: The episodes that have ended, among those.
    """

    def __init__(self, policy: Any, env: EnvLike, episodes: int, seed: int | None, max_episode_steps: int) -> None:
        if not callable(policy):
            raise TypeError(f"policy must be a policy, such as agent.policy, or a function, but is {policy!r}.")
        episodes = checks.count("episodes", episodes)
        self._policy, self._seed, self._limit = policy, seed, checks.count("max_episode_steps", max_episode_steps)
        env = as_environment(env)
        if isinstance(policy, Policy):
            require_match(policy, env, "policy")
        if env.action_mask and isinstance(policy, NetworkPolicy | UniformPolicy) and policy.legal_mask is None:
            warnings.warn(
                f"The policy may take illegal actions: it was built without action_mask={env.action_mask!r}.",
                stacklevel=3,
            )
        self.env: Environment = env.borrow(seed)
        self.shares = (episodes + np.arange(env.num_envs)[::-1]) // env.num_envs
        self.finished: list[Episode] = []

    def steps(
        self, *, scored: bool, after_reset: Callable[[], object] = tuple
    ) -> Iterator[tuple[Transition, np.ndarray, np.ndarray]]:
        """Yields each step, its actions' probabilities (NaN unless known and `scored`), and the rows that count."""
        policy, env, owed = self._policy, self.env, self.shares.copy()
        probabilities = np.full(env.num_envs, np.nan)
        observations = env.reset()
        after_reset()
        state = start = policy.initial_state(env.num_envs) if isinstance(policy, RecurrentPolicy) else None
        while (counted := owed > 0).any():
            if not isinstance(policy, Policy):
                actions = _row_by_row(policy, env, observations)
            elif state is not None:
                (actions, probabilities), state = policy.step(observations, state)
            elif scored:
                actions, probabilities = policy.choose(policy.relevant_part(observations, env.num_envs))
            else:
                actions = policy.act(policy.relevant_part(observations, env.num_envs))
            transition, observations = env.step(actions)
            state = restarted(transition.terminated | transition.truncated, state, start)
            for episode in env.finished:
                if owed[episode.env]:
                    owed[episode.env] -= 1
                    self.finished.append(episode)
            if np.any((env.episode_steps >= self._limit) & (owed > 0)):
                raise EndlessEpisode(
                    f"An episode didn't end within max_episode_steps={self._limit:,}. Wrap the environment "
                    "in gymnasium.wrappers.TimeLimit, or raise max_episode_steps."
                )
            yield transition, probabilities, counted

    @contextlib.contextmanager
    def seeded_policy(self) -> Iterator[None]:
        """A context in which the policy draws from the seed, if there is one. Its own stream resumes afterwards."""
        if self._seed is None or not isinstance(self._policy, Policy):
            yield
            return
        policy = self._policy
        with (
            policy.call_lock,
            policy.random_salt.left_out(),
            policy.random_stream.diverted(derive(self._seed, "rollout")),
        ):
            yield


def _row_by_row(function: Callable[[Any], Any], env: Environment, batch: Any) -> Nest:
    observations, actions = env.group.observations, env.group.actions
    leaves = observations.flatten(batch, "policy")
    chosen = [actions.conform(function(row), "policy", _ONE) for row in rows(observations, leaves)]
    return actions.pack(list(map(np.stack, zip(*chosen, strict=True))))


def _fits(ours: tf.TensorSpec, theirs: BoundedTensorSpec, action: bool) -> bool:
    if isinstance(ours, IdSpec):
        return bool(theirs.shape == () and not (ours.many or theirs.dtype.is_floating))
    if ours.shape != theirs.shape or (ours.dtype == tf.string) != (theirs.dtype == tf.string):
        return False
    if action and (isinstance(ours, CategoricalSpec) or isinstance(theirs, CategoricalSpec)):
        if not Actions(ours).kind == Actions(theirs).kind == "discrete":
            return False
        arms = positions(theirs, all_categories(ours))
        return bool(np.all((arms >= 0) & (arms < category_counts(theirs))))
    if not action and not isinstance(ours, DiscreteSpec):
        return is_image(theirs) or not is_image(ours)
    inner, outer = (bounds(ours), bounds(theirs)) if action else (bounds(theirs), bounds(ours))
    inside = np.all(np.float32(inner[0]) >= np.float32(outer[0])) and np.all(
        np.float32(inner[1]) <= np.float32(outer[1])
    )
    return bool(inside) and ours.dtype.is_floating == theirs.dtype.is_floating
