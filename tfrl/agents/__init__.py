"""Agents: specs decide the networks, a buffer feeds a learner, and the learner minimises the losses."""

from tfrl.agents._agent import Agent, Wiring
from tfrl.agents._config import AgentConfig, OffPolicyConfig
from tfrl.agents._sac import SAC, SACConfig

__all__ = ["SAC", "Agent", "AgentConfig", "OffPolicyConfig", "SACConfig", "Wiring"]
