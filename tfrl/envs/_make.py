"""From whatever a user has to an `Environment`."""

import functools
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from tfrl import _arguments
from tfrl.envs._classic import twin
from tfrl.envs._environment import Environment
from tfrl.envs._groups import OLD_GYM, EnvList, Group, Vector
from tfrl.envs._in_graph import InGraph
from tfrl.envs._table import TableBandit
from tfrl.envs._tf_env import TFEnv


def make(
    env: Any, num_envs: int = 1, seed: int | None = None, backend: str = "gymnasium", **kwargs: Any
) -> Environment:
    """A batched environment that resets itself.

    Args:
        env: A gymnasium id, `Env` or `VectorEnv`, a `TFEnv`, a `TableBandit`, or a function that makes one of these.
        num_envs: How many copies to step together. A `VectorEnv` brings its own number.
        seed: Makes the episodes repeatable. Each copy gets an unrelated stream.
        backend: What runs the task of an id: "gymnasium", or "tf" for the same task as TensorFlow ops,
            which `tfrl.train` compiles with the agent. CartPole and Pendulum have one.
        **kwargs: Passed to `gymnasium.make`, or to the function.
    """
    num_envs = _arguments.count("num_envs", num_envs)
    seed = _arguments.optional(_arguments.integer)("seed", seed)
    if backend not in ("gymnasium", "tf"):
        raise ValueError(f"backend must be 'gymnasium' or 'tf', but is {backend!r}.")
    return Environment(_group(env, num_envs, backend, kwargs), seed)


def as_environment(env: Any) -> Environment:
    return env if isinstance(env, Environment) else make(env)


def _group(env: Any, num_envs: int, backend: str, kwargs: dict[str, Any]) -> Group:
    if isinstance(env, str):
        new = functools.partial(_from_id, env, **kwargs)
    elif callable(env):
        new = functools.partial(env, **kwargs)
    elif kwargs:
        raise TypeError(f"{list(kwargs)} can't be passed to an environment that exists. Give its id, or a function.")
    else:
        new = functools.partial(lambda: env)

    first: Any = new()
    if isinstance(first, TableBandit):
        first = first._task
    if backend == "tf" and not isinstance(first, TFEnv):
        first = _in_graph(env, first)
    if isinstance(first, TFEnv):
        return InGraph(first, num_envs)
    if isinstance(first, VectorEnv):
        if num_envs not in (1, first.num_envs):
            raise ValueError(f"num_envs is {num_envs}, but the vector environment has {first.num_envs}.")
        return Vector(first)
    envs = [first, *(new() for _ in range(num_envs - 1))]
    for one in envs:
        if not isinstance(one, gymnasium.Env):
            old = hasattr(one, "step") and hasattr(one, "observation_space")
            raise TypeError(
                f"Expected a gymnasium id, Env or VectorEnv, a TFEnv, or a function that makes one, but got {one!r}."
                + f" {OLD_GYM}" * old
            )
    return EnvList(envs)


def _in_graph(given: Any, env: Any) -> TFEnv:
    task = twin(env) if isinstance(given, str) and env.render_mode is None else None
    if task is None:
        raise ValueError(
            f"backend='tf' has CartPole-v1 and Pendulum-v1, by id and without rendering, but got {given!r}. "
            "Use backend='gymnasium', or write the task as a tfrl.envs.TFEnv."
        )
    return task


def _from_id(name: str, /, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(name, **kwargs)
    except gymnasium.error.Error as error:
        raise ValueError(f"Can't make the environment {name!r}: {error}") from error
