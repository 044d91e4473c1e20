"""Policies: from observations to actions, with the exact probability of each."""

from tfrl.policies._continuous import clipped_normal, deterministic, squashed_normal
from tfrl.policies._discrete import categorical, epsilon_greedy
from tfrl.policies._network import NetworkPolicy
from tfrl.policies._policy import Decision, Policy
from tfrl.policies._uniform import UniformPolicy

__all__ = [
    "Decision",
    "NetworkPolicy",
    "Policy",
    "UniformPolicy",
    "categorical",
    "clipped_normal",
    "deterministic",
    "epsilon_greedy",
    "squashed_normal",
]
