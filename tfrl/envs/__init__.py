"""Environments: any gymnasium task, or one written as TensorFlow ops, batched, checked, and resetting itself."""

from tfrl.envs._table import TableBandit
from tfrl.envs._tf_env import TFEnv
from tfrl.envs.environment import Environment
from tfrl.envs.factory import make

__all__ = ["Environment", "TFEnv", "TableBandit", "make"]
