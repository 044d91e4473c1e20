"""Agents: specs decide the networks, a buffer feeds a learner, and the learner minimises the losses."""

from tfrl.agents._agent import Agent
from tfrl.agents._config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from tfrl.agents._ddpg import DDPG, DDPGConfig
from tfrl.agents._dqn import DQN, DQNConfig
from tfrl.agents._ppo import PPO, PPOConfig
from tfrl.agents._sac import SAC, SACConfig
from tfrl.agents._td3 import TD3, TD3Config
from tfrl.agents._wiring import Wiring

__all__ = [
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "Agent",
    "AgentConfig",
    "DDPGConfig",
    "DQNConfig",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "PPOConfig",
    "SACConfig",
    "TD3Config",
    "Wiring",
]
