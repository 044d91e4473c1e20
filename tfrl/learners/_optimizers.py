"""From gradients to new weights: Keras's optimisers, and a quicker form of the default one."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.internal.runtime.programs import unfused

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7  # Keras's.
_SMALL = 2**13  # Entries. Copying a larger gradient into a vector costs more than its own variables do.


def make_optimizer(
    optimizer: str | keras.Optimizer, rate: Callable[[], tf.Tensor], variables: Sequence[Any]
) -> "FlatAdam | KerasOptimizer":
    if isinstance(optimizer, str) and optimizer.lower() == "adam" and all(v.dtype == "float32" for v in variables):
        return FlatAdam(rate, variables)
    return KerasOptimizer(optimizer, rate, variables)


class FlatAdam:
    """Keras's Adam, with the moments of all small weights in two vectors. A call pays for each variable it uses."""

    def __init__(self, rate: Callable[[], tf.Tensor], variables: Sequence[Any]) -> None:
        self._rate, self._weights = rate, variables
        self._sizes = [raw(variable).shape.num_elements() for variable in variables]
        small = [i for i, size in enumerate(self._sizes) if size <= _SMALL]
        self._groups = [[i] for i in range(len(variables)) if i not in small] + [small] * bool(small)
        lengths = [sum(self._sizes[i] for i in group) for group in self._groups]
        self.state = [tf.Variable(tf.zeros(length), trainable=False) for length in lengths for _ in range(2)]

    def arrange(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        """The gradients in the form that `apply` takes."""
        # Fused with the sums that make the gradients, a concatenation can take a hundred times as long.
        parts = unfused([tf.reshape(gradient, [-1]) for gradient in gradients])
        return unfused([tf.concat([parts[i] for i in group], 0) for group in self._groups])

    def apply(self, gradients: list[tf.Tensor], number: tf.Tensor) -> None:
        """Makes the update with that number, from 1."""
        number = tf.cast(number, tf.float32)
        rate = tf.cast(self._rate(), tf.float32) * tf.sqrt(1 - _BETA_2**number) / (1 - _BETA_1**number)
        for group, gradient, first, second in zip(
            self._groups, gradients, self.state[::2], self.state[1::2], strict=True
        ):
            mean = first + (gradient - first) * (1 - _BETA_1)
            square = second + (tf.square(gradient) - second) * (1 - _BETA_2)
            first.assign(mean)
            second.assign(square)
            moves = tf.split(mean * rate / (tf.sqrt(square) + _EPSILON), [self._sizes[i] for i in group])
            for i, move in zip(group, moves, strict=True):
                weight = self._weights[i]
                moved = raw(weight) - tf.reshape(move, weight.shape)
                raw(weight).assign(moved if weight.constraint is None else weight.constraint(moved))

    def slots(self) -> list[np.ndarray]:
        """Each weight's two moments, in its own shape."""
        found: dict[int, np.ndarray] = {}
        for k, group in enumerate(self._groups):
            moments = np.stack([variable.numpy() for variable in self.state[2 * k : 2 * k + 2]])
            found |= zip(group, np.split(moments, np.cumsum([self._sizes[i] for i in group])[:-1], axis=1), strict=True)
        return [found[i].reshape(2, *weight.shape) for i, weight in enumerate(self._weights)]

    def set_slots(self, slots: Sequence[np.ndarray]) -> None:
        vectors = [np.hstack([slots[i].reshape(2, -1) for i in group]) for group in self._groups]
        for variable, value in zip(self.state, (moment for pair in vectors for moment in pair), strict=True):
            variable.assign(value)


class KerasOptimizer:
    """A clone of any Keras optimiser, with the same methods."""

    def __init__(
        self, optimizer: str | keras.Optimizer, rate: Callable[[], tf.Tensor], variables: Sequence[Any]
    ) -> None:
        template = keras.optimizers.get(optimizer)
        self._clone = type(template).from_config({**template.get_config(), "learning_rate": rate})
        if excluded := getattr(template, "_exclude_from_weight_decay_pattern", None):  # It isn't in the config.
            self._clone.exclude_from_weight_decay(var_names=[excluded.pattern])
        self._clone.build(variables)
        self._weights, self._distributed = variables, tf.distribute.has_strategy()
        self.state = [raw(variable) for variable in self._clone.variables]

    def arrange(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        return gradients

    def apply(self, gradients: list[tf.Tensor], number: tf.Tensor) -> None:
        def update(_: Any = None) -> None:
            self._clone.apply(gradients, self._weights)

        if self._distributed:
            update()  # The gradients have been reduced.
        else:
            # In a replica's context Keras would all-reduce the gradients. Even on one device that enters
            # a gradient in a global registry, which then keeps the graph and all its variables for good.
            tf.distribute.get_replica_context().merge_call(update)

    def slots(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.state]

    def set_slots(self, slots: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self.state, slots, strict=True):
            variable.assign(value)


def raw(variable: Any) -> tf.Variable:
    """The TensorFlow variable inside a Keras one."""
    return variable.value if isinstance(variable, keras.Variable) else variable
