"""What every loss is checked for."""

import functools

import numpy as np
import tensorflow as tf

from tfrl.testing import assert_gradients_flow, assert_matches_numpy

DONES = np.array([[0], [1], [0], [1]])
WEIGHTS = np.array([[0.5], [2.0], [1.5], [0.0]])


def columns(count, seed=0):
    """Arrays of shape (4, 1), spread widely enough that clips and Huber's linear part come into play."""
    return np.random.default_rng(seed).normal(0, 2, (count, 4, 1))


def huber(error, delta=1):
    return np.where(np.abs(error) <= delta, error**2 / 2, delta * (np.abs(error) - delta / 2))


class LossCase(tf.test.TestCase):
    def check(self, builder, expected, flows_into, **arguments):
        """Checks the value in every mode and layout, the dtype, the refusals, and where gradients flow."""
        arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
        constants = {name: value for name, value in arguments.items() if name not in arrays}

        def call(arrays):
            return builder(**arrays, **constants)

        assert_matches_numpy(builder, expected, arguments, rtol=1e-12, atol=1e-12)
        self.assertEqual(call(arrays).dtype, tf.float64)

        first = next(iter(arrays))
        single = call({**arrays, first: arrays[first].astype(np.float32)})
        self.assertEqual(single.dtype, tf.float32)
        self.assertAllClose(single, expected, rtol=1e-5, atol=1e-5)

        for name, value in arrays.items():
            if value.shape == (4, 1):
                self.assertAllClose(np.ravel(call({**arrays, name: value[:, 0]})), np.ravel(expected), msg=name)
                with self.assertRaisesRegex(ValueError, name):
                    call({**arrays, name: np.tile(value, 4)})
            if value.ndim and sum(other.ndim > 0 for other in arrays.values()) > 1:
                with self.assertRaisesRegex(ValueError, f"'{name}'"):
                    call({**arrays, name: value[:1]})
            if name.startswith(("dones", "terminated", "truncated")):
                for dtype in (bool, np.float32):
                    self.assertAllClose(call({**arrays, name: value.astype(dtype)}), expected)

        weights = {"weights": arrays.pop("weights")} if "weights" in arrays else {}
        assert_gradients_flow(functools.partial(builder, **weights, **constants), flows_into, arrays)

    def check_mean(self, builder, terms, flows_into, **arguments):
        """`check`, for a loss that is the mean of `terms`, without and with weights."""
        self.check(builder, terms.mean(), flows_into, **arguments)
        self.assertAllClose(builder(**arguments, weights=WEIGHTS), (WEIGHTS * terms).mean())
