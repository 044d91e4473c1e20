"""What an on-policy agent needs in order to remember: each episode's state, and minibatches of sequences."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.buffers.replay import differs
from tfrl.data import POLICY_STATE, Transition
from tfrl.internal.aliases import Nest, Seed
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import assign_rows, gather, storable, unmirrored, zeros
from tfrl.learners import Objective, RolloutBatch
from tfrl.networks import RecurrentEncoder
from tfrl.specs.nests import map_leaves
from tfrl.specs.validation import Schema

_RESTARTS = f"{POLICY_STATE}.restarts"


class EpisodeStates(tf.Module):
    """The state in which each environment takes its next step, and the observation that it should take it from."""

    @unmirrored()
    def __init__(self, recurrent: RecurrentEncoder, observation_spec: Any) -> None:
        super().__init__()
        self._schema = Schema({"state": recurrent.state_spec, "observation": observation_spec})
        # One spare row, the last, takes the writes that `advance_ops` must drop.
        self._columns = [
            tf.Variable(zeros([1, *spec.shape], storable(spec.dtype)), shape=[None, *spec.shape], trainable=False)
            for spec in self._schema.specs
        ]

    def named_state(self) -> State:
        return dict(zip(self._schema.names, self._columns, strict=True))

    def resize(self, num_envs: int) -> None:
        """If the number of environments changes, all start afresh."""
        if len(self._columns[-1].numpy()) != num_envs + 1:
            for column in self._columns:
                column.assign(zeros([num_envs + 1, *column.shape[1:]], column.dtype))

    def restart(self, restarted: np.ndarray) -> None:
        self.assign(np.where(restarted[:, None], 0, self._columns[-1].numpy()[:-1]))

    def assign(self, states: np.ndarray) -> None:
        assign_rows(self._columns[-1], np.arange(len(states)), states)

    def read_ops(self, envs: tf.Tensor, observations: Nest) -> tf.Tensor:
        """A user's loop may reset an environment without saying so. Then it is elsewhere, and starts afresh."""
        pairs = zip(self._columns, self._schema.specs, strict=True)
        held = self._schema.pack([tf.cast(gather(column, envs), spec.dtype) for column, spec in pairs])
        return tf.where(differs(held["observation"], observations)[:, None], 0.0, held["state"])

    def advance_ops(self, rows: tf.Tensor, steps: Transition, following: tf.Tensor) -> None:
        """Notes where these steps have left the environments in these `rows`."""
        state = tf.where((steps.terminated | steps.truncated)[:, None], 0.0, following)
        leaves = self._schema.flatten({"state": state, "observation": steps.next_observation}, "observe")
        for column, leaf in zip(self._columns, leaves, strict=True):
            assign_rows(column, rows, tf.cast(leaf, column.dtype))


def as_sequences(
    rollout: RolloutBatch, kept: tf.Tensor, ended: tf.Tensor, width: Any, length: int
) -> tuple[RolloutBatch, tf.Tensor]:
    """From `[T * width, ...]`, one time step after another, to sequences `[N, length, ...]` of one environment each.

    They run through the ends of episodes, so that their shape is fixed. Also returns which have any `kept` step.
    """
    total = tf.size(kept) if kept.shape[0] is None else kept.shape[0]
    sequences = tf.range(-(-total // (width * length)) * width)[:, None]
    places = (sequences // width * length + tf.range(length)) * width + sequences % width
    rows = tf.minimum(places, total - 1)
    counted = tf.gather(kept, rows) & (places < total)
    goes_on = counted & ~tf.gather(ended, rows)
    restarts = ~tf.concat([tf.zeros_like(goes_on[:, :1]), goes_on[:, :-1]], 1)
    # A row that doesn't count may hold anything, so one that does takes its place.
    rows = tf.where(counted, rows, tf.argmax(tf.cast(kept, tf.float32), output_type=tf.int32))
    cut = RolloutBatch(*(map_leaves(lambda leaf: gather(leaf, rows), field) for field in rollout))
    used, share = tf.reduce_any(counted, 1), tf.cast(counted, tf.float32)
    scale = tf.math.divide_no_nan(length * tf.reduce_sum(tf.cast(used, tf.float32)), tf.reduce_sum(share))
    return cut._replace(weight=cut.weight * share * scale, extras={**cut.extras, _RESTARTS: restarts}), used


def unrolling(objective: Objective, recurrent: RecurrentEncoder) -> Objective:
    """The objective for a batch of such sequences. Its own loss gets their steps as rows, with `remembered`."""

    def loss(sequences: RolloutBatch, seed: Seed) -> Any:
        batch = RolloutBatch(*(map_leaves(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), field) for field in sequences))
        extras = {name: extra for name, extra in batch.extras.items() if name not in (_RESTARTS, POLICY_STATE)}
        trained = any(part is recurrent for part in objective.trains)
        outputs = recurrent.unroll(batch.observation, batch.extras[POLICY_STATE], sequences.extras[_RESTARTS], trained)
        found = objective.loss(batch._replace(extras=extras, remembered=outputs), seed)
        return found[:2] if isinstance(found, tuple) else found  # On-policy, no one reads the rows' errors.

    return dataclasses.replace(objective, loss=loss)
