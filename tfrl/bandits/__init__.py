"""Contextual bandits: one decision, one reward, and the exact probability of every decision."""

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._bernoulli_thompson import BernoulliThompson
from tfrl.bandits._catalog_bandit import CatalogBandit
from tfrl.bandits._epsilon_greedy import EpsilonGreedy
from tfrl.bandits._linear_thompson import LinearThompson
from tfrl.bandits._linucb import LinUCB
from tfrl.bandits._neural_linear import NeuralLinear
from tfrl.bandits._policy import BanditPolicy
from tfrl.bandits._squarecb import SquareCB

__all__ = [
    "Bandit",
    "BanditPolicy",
    "BernoulliThompson",
    "CatalogBandit",
    "EpsilonGreedy",
    "LinUCB",
    "LinearThompson",
    "NeuralLinear",
    "SquareCB",
]
