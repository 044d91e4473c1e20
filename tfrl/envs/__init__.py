"""Environments: any gymnasium task, or one written as TensorFlow ops, batched, checked, and resetting itself."""

from tfrl.envs._environment import Environment
from tfrl.envs._make import make
from tfrl.envs._table import TableBandit
from tfrl.envs._tf_env import TFEnv

__all__ = ["Environment", "TFEnv", "TableBandit", "make"]
