"""Policies: from observations to actions, with the exact probability of each."""

from tfrl.policies._distributions import deterministic, squashed_normal
from tfrl.policies._network import NetworkPolicy
from tfrl.policies._policy import Decision, Policy
from tfrl.policies._uniform import UniformPolicy

__all__ = ["Decision", "NetworkPolicy", "Policy", "UniformPolicy", "deterministic", "squashed_normal"]
