"""Random streams whose whole state is one variable."""

import contextlib
import os
import random
import secrets
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter, unmirrored

_PYTHON_RANDOM = threading.RLock()


def derive(seed: int | None, purpose: str) -> int:
    """A seed for one purpose, unrelated to that of any other seed or purpose. None draws a fresh one."""
    seed = checks.optional(checks.integer)("seed", seed)
    sequence = np.random.SeedSequence(seed, spawn_key=[zlib.crc32(purpose.encode())])
    return int(sequence.generate_state(1)[0] >> 1)  # As a negative int32, XLA would draw other integers from it.


class Stream(tf.Module):
    """Seeds for stateless random ops, keyed by a seed and a count of the draws."""

    @unmirrored()
    def __init__(self, seed: int | None, purpose: str) -> None:
        super().__init__()
        self._purpose, self._branch = purpose, 0
        # int64, because an int32 variable stays on the host and breaks XLA on a GPU.
        self.variable = tf.Variable([derive(seed, purpose), 0], dtype=tf.int64, trainable=False)

    def named_state(self) -> State:
        return {"key_and_draws": self.variable}

    def next(self, count: int = 1, salt: "Salt | None" = None) -> list[tf.Tensor]:
        """`count` fresh seeds, each int32 `[2]`: TensorFlow Probability and XLA take no other."""
        key, draws = tf.unstack(self.variable.assign_add([0, 1]))
        key = self._own(key if salt is None else tf.bitwise.bitwise_xor(key, salt.value))
        key += draws // 2**32 * count  # The cast below wraps, so the high bits go into the key.
        return [tf.cast(tf.stack([key + i, draws]), tf.int32) for i in range(count)]

    def at(self, position: tf.Tensor) -> tf.Tensor:
        """The seed for a position that the caller counts."""
        return tf.cast(tf.stack([self._own(self.variable[0]) + position // 2**32, position]), tf.int32)

    def uniform(self, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        """A float64 from 0 to below 1 for each pair of int64 positions, which broadcast.

        A stateless op takes one seed for a whole tensor. Here each number depends on its own pair alone,
        however the pairs are batched.
        """
        bits = tf.bitcast(self._own(self.variable[0]), tf.uint64)
        for position in (first, second):
            bits = _mix(_mix(bits) + tf.bitcast(position, tf.uint64) * np.uint64(0x9E3779B97F4A7C15))
        return tf.cast(tf.bitwise.right_shift(bits, np.uint64(32)), tf.float64) / 2**32

    def key(self) -> int:
        """For draws outside TensorFlow, at positions that the caller counts. Eager only."""
        return int(self.variable.numpy()[0]) ^ self._branch

    def restart(self, seed: int) -> None:
        """Resets it to the start of this seed's stream."""
        self.variable.assign([derive(seed, self._purpose), 0])

    def fork(self, branch: int) -> None:
        """Makes it independent of other branches, even after all restore one state. Call it before any tracing."""
        self._branch = derive(branch, "branch")

    @contextlib.contextmanager
    def diverted(self, seed: int) -> Iterator[None]:
        """A context in which it draws from this seed. Afterwards it resumes where it was."""
        state = self.variable.numpy()
        self.restart(seed)
        try:
            yield
        finally:
            self.variable.assign(state)

    def take_back(self) -> None:
        """Undoes the last `next`, whose seeds went unused."""
        self.variable.assign_sub([0, 1])

    def _own(self, key: tf.Tensor) -> tf.Tensor:
        return tf.bitwise.bitwise_xor(key, self._branch) if self._branch else key


class Salt(tf.train.Checkpoint):
    """A number mixed into a policy's seeds, so that its copies, whose streams are in the same state, draw differently.

    It is 0 until the policy is loaded, copied or forked. `tfrl.train` draws without it, and so resumes exactly.
    It isn't a `tf.Module`, so it is in checkpoints but not among the policy's `variables`.
    """

    def __init__(self) -> None:
        super().__init__(value=counter())
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return Salt, (), {"renew": True}

    def __setstate__(self, _: Any) -> None:
        self.renew()

    def renew(self) -> None:
        self.value.assign(1 + secrets.randbelow(2**31 - 1))

    def follow_fork(self) -> None:
        """Renews it if this is a new process. A hook at the fork would run TensorFlow in children that never draw."""
        if self._process != os.getpid():
            self._process = os.getpid()
            self.renew()

    @contextlib.contextmanager
    def left_out(self) -> Iterator[None]:
        self.follow_fork()
        value = self.value.numpy()
        self.value.assign(0)
        try:
            yield
        finally:
            self.value.assign(value)


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """The output function of the SplitMix64 generator."""
    for shift, factor in np.array([(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)], np.uint64):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return bits


@contextlib.contextmanager
def seeded_layers(seed: int | None) -> Iterator[None]:
    """Makes the Keras layers built inside repeatable, and leaves Python's random state as it was.

    An initialiser or a dropout layer without a seed of its own draws one from Python's `random`,
    so this is the only way to reach those in a user's encoder.
    """
    with _PYTHON_RANDOM:
        state = random.getstate()
        random.seed(derive(seed, "layers"))
        try:
            yield
        finally:
            random.setstate(state)
