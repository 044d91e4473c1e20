"""Tuned options for known tasks."""

import dataclasses
import importlib.resources
import tomllib
from typing import Any


@dataclasses.dataclass(frozen=True)
class Preset:
    """How to train an agent on a task. Later releases may tune the values further.

    Attributes:
        agent: The name of its class.
        env: A gymnasium id.
        steps: For `tfrl.train`.
        num_envs: For `tfrl.envs.make`.
        options: For the agent. What they leave out has its default.
    """

    agent: str
    env: str
    steps: int
    num_envs: int
    options: dict[str, Any]


def presets() -> list[Preset]:
    """Every preset."""
    tasks = tomllib.loads(importlib.resources.files(__package__).joinpath("presets.toml").read_text("utf-8"))
    return [
        Preset(agent, env, options.pop("steps"), options.pop("num_envs", 1), options)
        for env, agents in tasks.items()
        for agent, options in agents.items()
    ]


def preset(agent: str | type, env: str) -> Preset:
    """The preset that `tfrl train` uses for an agent, given by its name or class, on a gymnasium id."""
    name = agent.__name__ if isinstance(agent, type) else agent
    if not (isinstance(name, str) and isinstance(env, str)):
        raise TypeError(f"preset takes an agent's name or class and a gymnasium id, but got {agent!r} and {env!r}.")
    own = {found.env: found for found in presets() if found.agent.lower() == name.lower()}
    if env not in own:
        others = f"It has one for {', '.join(own)}." if own else "tfrl.presets() lists them all."
        raise ValueError(f"{name} has no preset for {env}. {others}")
    return own[env]
