"""What `normalize_rewards` divides by."""

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.data import Transition
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import unmirrored
from tfrl.networks import WithPrior
from tfrl.networks.moments import CLIP, Moments
from tfrl.networks.users_models import joined


class RewardScale(tf.Module):
    """Off-policy: the mean size of the rewards that weren't 0, and 1 until there is one.

    Zeros are left out so that a sparse reward is worth 1 however rare it is, and stays so as it gets more frequent.
    A root mean square would let a rare, large penalty shrink all other rewards below what a network can resolve.
    """

    def __init__(self, moments: Moments) -> None:
        super().__init__()
        self._moments = moments

    def named_state(self) -> State:
        return self._moments.named_state()

    def value(self) -> Tensor:
        """The scale, as a float32."""
        size = tf.cast(self._size(), tf.float32)
        return tf.where(size > 0, size, 1.0)

    def update(self, steps: Transition, counted: Tensor) -> None:
        self._moments.update(tf.cast(tf.abs(steps.reward), tf.float64), counted & (steps.reward != 0))

    def share(self) -> None:
        self._moments.share()

    def _size(self) -> Tensor:
        return self._moments.mean


class _RootMeanSquare(RewardScale):
    def _size(self) -> Tensor:
        return tf.sqrt(self._moments.variance + tf.square(self._moments.mean))


class ExplorersScale(_RootMeanSquare):
    """For an agent that explores by a prior, whose size stands for that of the rewards not yet found.

    It is a root mean square, since here a rare, large reward is the one that matters. Until a reward is positive, costs
    that could be avoided say nothing of that size. At 1 each, they would add up along a path to more than the prior,
    and teach the agent to stay put. So where an episode has several costs and several free steps, the scale is raised
    until those costs come to about an eighth of the prior's values.
    """

    def __init__(self, moments: Moments, network: WithPrior, gamma: float) -> None:
        super().__init__(moments)
        self._prior = lambda observations: max(abs(network.scale), 1.0) * network.prior(observations)
        self._least_end_rate = max(1 - gamma, 1e-3)  # Costs beyond the discount's horizon don't add up.
        self._steps = Moments(tf.TensorShape([5]))

    def named_state(self) -> State:
        return super().named_state() | {"steps": self._steps}

    def value(self) -> Tensor:
        gains, costs, free, ends, prior = tf.unstack(tf.cast(self._steps.mean, tf.float32))
        avoidable = tf.minimum(costs, free) / tf.maximum(ends, self._least_end_rate)  # In an episode.
        raised = tf.math.divide_no_nan(8 * (avoidable - 1), prior)
        return super().value() * tf.where(gains > 0, 1.0, tf.maximum(raised, 1.0))

    def update(self, steps: Transition, counted: Tensor) -> None:
        super().update(steps, counted)
        prior = tf.reduce_mean(tf.abs(joined(self._prior(steps.observation))), 1)
        facts = [steps.reward > 0, steps.reward < 0, steps.reward == 0, steps.terminated | steps.truncated, prior]
        self._steps.update(tf.stack([tf.cast(fact, tf.float64) for fact in facts], 1), counted)

    def share(self) -> None:
        super().share()
        self._steps.share()


class ReturnScale(_RootMeanSquare):
    """On-policy: the running root mean square of each episode's discounted return so far.

    The usual divisor is the standard deviation, but that is 0 where returns don't vary.
    """

    def __init__(self, moments: Moments) -> None:
        super().__init__(moments)
        # Each environment's return where the last rollout ended.
        with unmirrored():
            self._carried = tf.Variable(tf.zeros([0], tf.float64), shape=[None], trainable=False)

    def named_state(self) -> State:
        return super().named_state() | {"carried": self._carried}

    def resize(self, num_envs: int) -> None:
        if len(self._carried.numpy()) != num_envs:
            self._carried.assign(tf.zeros([num_envs], tf.float64))

    def restart(self, restarted: np.ndarray) -> None:
        """Forgets the returns of these environments `[num_envs]`, which start new episodes."""
        self._carried.assign(np.where(restarted, 0, self._carried.numpy()))

    def __call__(self, rewards: Tensor, ended: Tensor, gamma: Tensor, kept: Tensor, *, continues: bool) -> Tensor:
        """Counts the `kept` steps of a rollout `[T, B]`, which `continues` the last or not, and scales its rewards."""

        def advance(state: tuple[Tensor, Tensor], step: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            (carried, _), (reward, decay, counted) = state, step
            return tf.where(counted, decay * (carried + reward), carried), carried + reward

        rewards, decay = tf.cast(rewards, tf.float64), tf.cast(tf.where(ended, 0.0, gamma), tf.float64)
        start = tf.ensure_shape(self._carried, rewards.shape[1:]) if continues else tf.zeros_like(rewards[0])
        carried, returns = tf.scan(advance, (rewards, decay, kept), (start, start))
        if continues:
            self._carried.assign(carried[-1])
        self._moments.update(tf.reshape(returns, [-1]), tf.reshape(kept, [-1]))
        self.share()
        return tf.clip_by_value(tf.cast(rewards, tf.float32) / self.value(), -CLIP, CLIP)
