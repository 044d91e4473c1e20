"""How an off-policy agent draws a batch from its replay."""

import abc
import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.buffers.replay import ReplayMemory, Sample
from tfrl.data import Transition
from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Seed, Spec
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.state import State
from tfrl.losses import returns


class Sampler(tf.Module, metaclass=abc.ABCMeta):
    """Decides which transitions a gradient step learns from. Write `sample`, and hand one to `Wiring(sampler=)`.

    Variables that it holds as attributes are saved with the agent.

    Attributes:
        follows_episodes: Whether it calls `ReplayMemory.links`, which costs 8 bytes for each transition.
        priority_exponent: If not None, the replay keeps each item's last error, and `ReplayMemory.draw` follows that to
            this power.
        n_step: How many rewards its transitions sum, which `Agent.train` then does with a `Trajectory` too.
        calls_python: Whether its ops include a `tf.numpy_function`. XLA then compiles each gradient step alone.
        error: Where such a function may leave an exception, and return NaN. The agent then raises it.

    Example:
        >>> class Newest(tfrl.buffers.Sampler):
        ...     def sample(self, replay, batch_size, seed, step):
        ...         oldest, end = replay.span()
        ...         start = tf.maximum(oldest, end - 1000)
        ...         return replay.take(tf.random.stateless_uniform([batch_size], seed, start, end, tf.int64))
    """

    follows_episodes = False
    priority_exponent: float | None = None
    n_step = 1
    calls_python = False
    error: Exception | None = None

    @abc.abstractmethod
    def sample(self, replay: ReplayMemory, batch_size: int, seed: Seed, step: tf.Tensor) -> Sample:
        """Builds the ops that draw one batch. It is traced once, without AutoGraph.

        Args:
            replay: The stored transitions. There is at least one.
            batch_size: The agent's option.
            seed: For stateless random ops. It is fresh at each step.
            step: How many gradient steps have been taken.
        """

    def set_env(self, env: Any) -> None:
        """Gets the `tfrl.envs.Environment` that the agent learns about, from `tfrl.train` or `Agent.set_env`."""

    def check_spec(self, observation_spec: Spec) -> None:
        """Internal: refuses an agent whose observations it can't work with."""

    def observations_to_measure(self, steps: Transition) -> list[Nest]:
        """Internal: the batches, like those that it will make of these steps, for the normaliser to take in."""
        return [steps.observation]

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return {}


class UniformSampler(Sampler):
    """Draws every transition with the same probability. It is the default."""

    def sample(self, replay: ReplayMemory, batch_size: int, seed: Seed, step: tf.Tensor) -> Sample:
        return replay.take(replay.draw(batch_size, seed)[0])


class PrioritizedSampler(Sampler):
    """Draws a transition more often if its last error was large (Schaul et al., 2015, arXiv:1511.05952).

    Args:
        priority_exponent: The probability is in proportion to the error to this power.
        importance_exponent: How far the weights make up for those probabilities at first; 1 does so fully.
        importance_steps: The gradient steps over which that rises to 1, in a straight line.
    """

    def __init__(
        self, priority_exponent: float = 0.6, importance_exponent: float = 0.4, importance_steps: int = 100_000
    ) -> None:
        super().__init__()
        self.priority_exponent = checks.fraction("priority_exponent", priority_exponent)
        exponent = checks.fraction("importance_exponent", importance_exponent)
        self._numbers = Numbers(tf.float32, exponent=exponent, steps=checks.count("importance_steps", importance_steps))

    def sample(self, replay: ReplayMemory, batch_size: int, seed: Seed, step: tf.Tensor) -> Sample:
        ids, probabilities = replay.draw(batch_size, seed)
        left = 1 - tf.minimum(tf.cast(step, tf.float32) / self._numbers.steps, 1)
        weights = probabilities ** tf.cast(left * (1 - self._numbers.exponent) - 1, tf.float64)
        return replay.take(ids)._replace(weight=tf.cast(weights / tf.reduce_mean(weights), tf.float32))


class NStepSampler(Sampler):
    """Sums up to `n_step` rewards from each item that another sampler draws, and fewer at an episode's end.

    Args:
        n_step: The most steps in one transition.
        starts: Chooses the first items and their weights, and changes nothing else. By default, uniformly.
    """

    follows_episodes = True

    def __init__(self, n_step: int, starts: Sampler | None = None) -> None:
        super().__init__()
        self.n_step, self.starts = checks.count("n_step", n_step), starts or UniformSampler()
        self.priority_exponent = self.starts.priority_exponent

    def sample(self, replay: ReplayMemory, batch_size: int, seed: Seed, step: tf.Tensor) -> Sample:
        first = self._first(replay, batch_size, seed, step)
        steps, discount = n_steps(lambda ids: (*replay.take(ids)[:2], replay.links(ids)), first.ids, self.n_step)
        return first._replace(transitions=steps, discount=discount)

    def _first(self, replay: ReplayMemory, batch_size: int, seed: Seed, step: tf.Tensor) -> Sample:
        first = self.starts.sample(replay, batch_size, seed, step)
        if first.stored is None or any(map(operator.is_not, *map(tf.nest.flatten, (first[:2], first.stored)))):
            raise ValueError(
                f"NStepSampler reads the transitions again, so what {type(self.starts).__name__} changed in them would "
                "be lost. Let that sampler call an NStepSampler, and change its Sample."
            )
        return first

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return {"starts": self.starts}


def n_steps(
    read: Callable[[tf.Tensor], tuple[Transition, tf.Tensor, tf.Tensor]], first: tf.Tensor, n: int
) -> tuple[Transition, tf.Tensor]:
    """One transition from each of the `first` rows `[B]` to up to `n` steps later, and the discount over those steps.

    `read` gives the transitions in any rows, their discounts, and their links, which are equal along an episode.
    XLA leaves out the reads whose results aren't used.
    """
    steps, gamma, links = read(first)
    if n == 1:
        return steps, gamma
    window, gammas, onward = read(first[:, None] + links[:, None] * tf.range(n, dtype=tf.int64))
    reward, discount, taken = returns.build_n_step(window.reward, onward == 0, gammas)
    last, _, _ = read(first + links * (taken - 1))
    ending = {name: getattr(last, name) for name in ("next_observation", "terminated", "truncated")}
    return steps._replace(reward=reward, **ending), discount
