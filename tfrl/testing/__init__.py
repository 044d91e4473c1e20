"""Checks for your own losses and agents. They raise `AssertionError`, and so work under `tf.test` and pytest."""

from tfrl.testing._contract import AgentContract
from tfrl.testing._losses import assert_gradients_flow, assert_matches_numpy
from tfrl.testing._probes import GraphMatch, Match, Probe
from tfrl.testing._values import random_values

__all__ = [
    "AgentContract",
    "GraphMatch",
    "Match",
    "Probe",
    "assert_gradients_flow",
    "assert_matches_numpy",
    "random_values",
]
