"""Environments: any gymnasium task, batched, checked, and resetting itself."""

from tfrl.envs._environment import Environment
from tfrl.envs._make import make

__all__ = ["Environment", "make"]
