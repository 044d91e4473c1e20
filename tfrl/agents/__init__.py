"""Agents: specs decide the networks, a buffer feeds a learner, and the learner minimises the losses."""

from tfrl.internal.runtime import keras_settings  # noqa: F401

# isort: split
from tfrl.agents._agent import Agent
from tfrl.agents._bc import BC, BCConfig
from tfrl.agents._bootstrapped_dqn import BootstrappedDQN, BootstrappedDQNConfig
from tfrl.agents._config import ActorCriticConfig, AgentConfig, OffPolicyConfig, OnPolicyConfig
from tfrl.agents._cql import CQL, CQLConfig
from tfrl.agents._crossq import CrossQ, CrossQConfig
from tfrl.agents._ddpg import DDPG, DDPGConfig
from tfrl.agents._dqn import DQN, DQNConfig
from tfrl.agents._iql import IQL, IQLConfig
from tfrl.agents._ppo import PPO, PPOConfig
from tfrl.agents._sac import SAC, SACConfig
from tfrl.agents._td3 import TD3, TD3Config
from tfrl.agents._td3bc import TD3BC, TD3BCConfig
from tfrl.agents._tqc import TQC, TQCConfig
from tfrl.agents._wiring import Wiring
from tfrl.base.options import MaskConfig

__all__ = [
    "BC",
    "CQL",
    "DDPG",
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "TD3",
    "TD3BC",
    "TQC",
    "ActorCriticConfig",
    "Agent",
    "AgentConfig",
    "BCConfig",
    "BootstrappedDQN",
    "BootstrappedDQNConfig",
    "CQLConfig",
    "CrossQ",
    "CrossQConfig",
    "DDPGConfig",
    "DQNConfig",
    "IQLConfig",
    "MaskConfig",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "PPOConfig",
    "SACConfig",
    "TD3BCConfig",
    "TD3Config",
    "TQCConfig",
    "Wiring",
]
