"""Rewards on a scale that suits any task."""

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl._team import unmirrored
from tfrl.networks._moments import CLIP, Moments


class RewardScale(tf.Module):
    """Divides rewards by the running root mean square of each episode's discounted return so far.

    The usual divisor is the standard deviation, but that is 0 where returns don't vary.
    """

    def __init__(self) -> None:
        super().__init__()
        self._moments = Moments(tf.TensorShape([]))
        # Each environment's return where the last rollout ended.
        with unmirrored():
            self._carried = tf.Variable(tf.zeros([0], tf.float64), shape=[None], trainable=False)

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
        self._moments.share()
        scale = tf.sqrt(self._moments.variance + tf.square(self._moments.mean))
        return tf.cast(tf.clip_by_value(tf.math.divide_no_nan(rewards, scale), -CLIP, CLIP), tf.float32)
