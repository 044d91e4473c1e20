"""Neural-linear Thompson sampling (Riquelme, Tucker and Snoek, 2018, arXiv:1802.09127)."""

import dataclasses

import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._config import ContextualConfig, exploration
from tfrl.bandits._model import Belief
from tfrl.bandits._neural import NeuralModel
from tfrl.bandits._probabilities import normal_thompson
from tfrl.bandits._problem import Problem
from tfrl.base.options import NetworkOptions, option
from tfrl.internal.checks import count
from tfrl.internal.runtime.random import derive


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeuralLinearConfig(NetworkOptions, ContextualConfig):
    """The options of `NeuralLinear`."""

    learning_rate: float | LearningRateSchedule = 1e-3
    batch_size: int = 128
    hidden_sizes: tuple[int, ...] = (64, 32)
    exploration: float = exploration()
    buffer_size: int = option(100_000, count, "How many of the newest rows it learns from.")
    train_every: int = option(32, count, "The fewest new rows between rounds of training the network.")
    gradient_steps: int = option(32, count, "Gradient steps in each round.")


class NeuralLinear(Bandit):
    """`LinearThompson` on the last hidden layer of a network that learns to predict the rewards.

    The last layer learns from each row at once. The network learns in rounds, from a buffer, after
    which the last layer is fitted again to the whole buffer. So that this stays cheap, a round comes only
    after at least `train_every` new rows, and at least 3% more rows than last time.
    """

    config_class = NeuralLinearConfig

    def _build(self, problem: Problem) -> NeuralModel:
        config = self.config
        if self.workers.count > 1:  # Workers train one network on the same rows, so all take the chief's seed.
            own = derive(None, "network") if config.seed is None else config.seed
            config = dataclasses.replace(config, seed=self.workers.poll(own)[0])
        return NeuralModel(problem, config)

    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        return normal_thompson(belief, self._numbers.exploration, legal)
