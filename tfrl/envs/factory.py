"""Makes an `Environment` from an id, an environment or a function."""

import functools
from collections.abc import Callable
from types import NoneType
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from gymnasium.vector import VectorEnv

from tfrl.envs._atari import make_atari
from tfrl.envs._classic import CartPoleTwin, PendulumTwin
from tfrl.envs._deep_sea import DeepSea, DeepSeaTwin
from tfrl.envs._lifted_mask import LiftedMask
from tfrl.envs._table import TableBandit
from tfrl.envs._tf_env import TFEnv
from tfrl.envs._vector import Vector
from tfrl.envs.environment import Environment
from tfrl.envs.groups import OLD_GYM, EnvList, Group
from tfrl.envs.in_graph import InGraph
from tfrl.internal import checks
from tfrl.internal.aliases import EnvLike, Nest
from tfrl.internal.extras import imported
from tfrl.specs import Actions
from tfrl.specs.masks import ActionMask
from tfrl.time_steps import TimeStepEnv, gives_time_steps

_TWINS: dict[type, Callable[[Any], TFEnv]] = {
    CartPoleEnv: CartPoleTwin,
    PendulumEnv: PendulumTwin,
    DeepSea: DeepSeaTwin,
}


def make(
    env: EnvLike,
    num_envs: int = 1,
    seed: int | None = None,
    backend: str = "gymnasium",
    *,
    action_mask: str | bool | None = None,
    **kwargs: Any,
) -> Environment:
    """Returns a batch of environments that reset themselves.

    Args:
        env: A gymnasium id, `Env` or `VectorEnv`, a `TFEnv`, a `TableBandit`, or a function that makes one of these.
            An id that starts with "ALE/" gets Atari's usual preprocessing, and "module:Name" may name a class or a
            function. An object with TF-Agents' or dm_env's `reset`, `step`, `observation_spec()` and `action_spec()`
            counts as an `Env`.
        num_envs: How many copies to step together. A `VectorEnv` brings its own number.
        seed: Makes the episodes repeatable. Each copy gets an unrelated stream.
        backend: What runs the task of an id: "gymnasium", or "tf" for the same task as TensorFlow ops,
            which `tfrl.train` compiles with the agent. CartPole, Pendulum and Deep Sea support "tf".
        action_mask: The key of the legal actions; True means "action_mask". If the observation lacks it, it is
            taken from `info`, and an observation that isn't a `Dict` is wrapped in one, under "observation".
        **kwargs: Passed to `gymnasium.make`, or to the function.

    Example:
        >>> env = tfrl.envs.make("CartPole-v1", num_envs=4, seed=0)
    """
    num_envs = checks.count("num_envs", num_envs)
    seed = checks.optional(checks.integer)("seed", seed)
    if backend not in ("gymnasium", "tf"):
        raise ValueError(f"backend must be 'gymnasium' or 'tf', but is {backend!r}.")
    key = checks.mask_key("action_mask", action_mask)
    made = Environment(_group(env, num_envs, backend, key, kwargs), seed)
    if key is not None:
        made.action_mask = ActionMask(key, made.observation_spec, Actions(made.action_spec)).key
    if isinstance(env, str) and all(type(value) in (bool, int, float, str, NoneType) for value in kwargs.values()):
        made.recipe = {"id": env, "options": kwargs, "action_mask": key}
    return made


def as_environment(env: Any) -> Environment:
    return env if isinstance(env, Environment) else make(env)


def _group(env: EnvLike, num_envs: int, backend: str, mask_key: str | None, kwargs: dict[str, Any]) -> Group:
    if isinstance(env, str):
        new = functools.partial(_from_id, env, **kwargs)
    elif callable(env):
        new = functools.partial(env, **kwargs)
    elif kwargs:
        raise TypeError(f"{list(kwargs)} can't be passed to an environment that exists. Give its id, or a function.")
    else:
        new = functools.partial(lambda: env)

    first: Nest = new()
    if isinstance(first, TableBandit):
        first = first.task
    if backend == "tf" and not isinstance(first, TFEnv):
        first = _in_graph(env, first)
    if isinstance(first, TFEnv):
        return InGraph(first, num_envs)
    if isinstance(first, VectorEnv):
        if num_envs not in (1, first.num_envs):
            raise ValueError(f"num_envs is {num_envs}, but the vector environment has {first.num_envs}.")
        if _lacks(first.single_observation_space, mask_key):
            raise ValueError(
                "A mask can't be lifted from a vector environment. Give an id or a function, and num_envs."
            )
        return Vector(first)
    envs = [TimeStepEnv(x) if gives_time_steps(x) else x for x in [first, *(new() for _ in range(num_envs - 1))]]
    for one in envs:
        if not isinstance(one, gymnasium.Env):
            old = hasattr(one, "step") and hasattr(one, "observation_space")
            raise TypeError(
                f"Expected a gymnasium id, Env or VectorEnv, a TFEnv, one of TF-Agents' or dm_env's, or a function "
                f"that makes one, but got {one!r}." + f" {OLD_GYM}" * old
            )
    if mask_key is not None and _lacks(envs[0].observation_space, mask_key):
        envs = [LiftedMask(one, mask_key) for one in envs]
    return EnvList(envs)


def _lacks(space: gymnasium.Space[Any], key: str | None) -> bool:
    return key is not None and not (isinstance(space, gymnasium.spaces.Dict) and key in space.spaces)


def _in_graph(given: Nest, env: Any) -> TFEnv:
    """The same task as TensorFlow ops. It replaces the unwrapped environment and its time limit."""
    made = isinstance(given, str) and getattr(env, "spec", None) is not None
    bare = made and env.render_mode is None and not env.spec.additional_wrappers
    if not (bare and type(env.unwrapped) in _TWINS):
        raise ValueError(
            f"backend='tf' has CartPole-v1, Pendulum-v1 and DeepSea-v0, by id and without rendering, but got "
            f"{given!r}. Use backend='gymnasium', or write the task as a tfrl.envs.TFEnv."
        )
    return _TWINS[type(env.unwrapped)](env)


def _from_id(name: str, /, **kwargs: Any) -> EnvLike:
    module, _, bare = name.rpartition(":")
    maker = imported(name) if module else None  # The import may register the name, which then wins.
    try:
        if callable(maker) and not any(bare in (spec.id, spec.name) for spec in gymnasium.registry.values()):
            return maker(**kwargs)
        if bare.startswith("ALE/"):
            return make_atari(name, **kwargs)
        return gymnasium.make(name, **kwargs)
    except gymnasium.error.Error as error:
        raise ValueError(f"Can't make the environment {name!r}: {error}") from error
    except TypeError as error:
        # An option that the caller misspelt. Any other is an error in the environment's own code.
        if any(f"keyword argument {key!r}" in str(error) for key in kwargs):
            raise TypeError(f"Can't make the environment {name!r}: {error}") from error
        raise
