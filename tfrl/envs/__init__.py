"""Batched, validated environments that reset themselves, from gymnasium or written as TensorFlow ops."""

from tfrl.envs._shop import Shop
from tfrl.envs._table import TableBandit
from tfrl.envs._tf_env import TFEnv
from tfrl.envs.environment import Environment
from tfrl.envs.factory import make

__all__ = ["Environment", "Shop", "TFEnv", "TableBandit", "make"]
