"""Contextual bandits: one decision, one reward, and the exact probability of every decision."""

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._bernoulli_thompson import BernoulliThompson
from tfrl.bandits._epsilon_greedy import EpsilonGreedy
from tfrl.bandits._linear_thompson import LinearThompson
from tfrl.bandits._linucb import LinUCB
from tfrl.bandits._neural_linear import NeuralLinear
from tfrl.bandits._squarecb import SquareCB

__all__ = ["Bandit", "BernoulliThompson", "EpsilonGreedy", "LinUCB", "LinearThompson", "NeuralLinear", "SquareCB"]
