"""Policies: from observations to actions, with the exact probability of each."""

from tfrl.internal.runtime import keras_settings  # noqa: F401

# isort: split
from tfrl.policies._network import NetworkPolicy
from tfrl.policies._recurrent import RecurrentPolicy
from tfrl.policies._uniform import UniformPolicy
from tfrl.policies.distributions import (
    categorical,
    clipped_normal,
    deterministic,
    epsilon_greedy,
    joint,
    squashed_normal,
)
from tfrl.policies.policy import Decision, Policy

__all__ = [
    "Decision",
    "NetworkPolicy",
    "Policy",
    "RecurrentPolicy",
    "UniformPolicy",
    "categorical",
    "clipped_normal",
    "deterministic",
    "epsilon_greedy",
    "joint",
    "squashed_normal",
]
