"""From gradients to new weights: Keras's optimisers, and a quicker form of the default one."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.internal.aliases import Variable
from tfrl.internal.checks import keras_name, non_negative
from tfrl.internal.runtime.programs import unfused
from tfrl.internal.runtime.state import State, View
from tfrl.networks.weights import raw

_BETA_2, _EPSILON = 0.999, 1e-7  # Keras's.
_SMALL = 2**13  # Entries. Copying a larger gradient into a vector costs more than its own variables do.


def check_rate(name: str, value: Any) -> Any:
    return value if isinstance(value, LearningRateSchedule) else non_negative(name, value)


def check_optimizer(name: str, value: Any) -> Any:
    if not isinstance(value, keras.Optimizer):
        return keras_name(name, value, keras.optimizers.get, "a Keras 3 optimiser, or a name such as 'adam'")
    own_rate(value)
    return value


def own_rate(optimizer: keras.Optimizer) -> Any:
    try:
        rate = optimizer.get_config()["learning_rate"]
        return keras.optimizers.schedules.deserialize(rate) if isinstance(rate, dict) else rate
    except (KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise TypeError(
            f"optimizer can't be cloned from its config: {optimizer!r}. Give one that wraps no other optimiser, "
            "and give a schedule of your own as the agent's learning_rate."
        ) from error


def make_optimizer(
    optimizer: str | keras.Optimizer, rate: Callable[[], tf.Tensor], variables: Sequence[Variable], beta_1: float
) -> "FlatAdam | KerasOptimizer":
    """`beta_1` is for the name "adam"."""
    if isinstance(optimizer, str) and optimizer.lower() == "adam":
        if all(variable.dtype == "float32" for variable in variables):
            return FlatAdam(rate, variables, beta_1)
        optimizer = keras.optimizers.Adam(beta_1=beta_1)
    return KerasOptimizer(optimizer, rate, variables)


class FlatAdam:
    """Keras's Adam, with the moments of all small weights in two vectors. A call pays for each variable it uses."""

    def __init__(self, rate: Callable[[], tf.Tensor], variables: Sequence[Variable], beta_1: float) -> None:
        self._rate, self._weights, self._beta_1 = rate, variables, beta_1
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
        rate = tf.cast(self._rate(), tf.float32) * tf.sqrt(1 - _BETA_2**number) / (1 - self._beta_1**number)
        for group, gradient, first, second in zip(
            self._groups, gradients, self.state[::2], self.state[1::2], strict=True
        ):
            mean = first + (gradient - first) * (1 - self._beta_1)
            square = second + (tf.square(gradient) - second) * (1 - _BETA_2)
            first.assign(mean)
            second.assign(square)
            moves = tf.split(mean * rate / (tf.sqrt(square) + _EPSILON), [self._sizes[i] for i in group])
            for i, move in zip(group, moves, strict=True):
                weight = self._weights[i]
                moved = raw(weight) - tf.reshape(move, weight.shape)
                raw(weight).assign(moved if weight.constraint is None else weight.constraint(moved))

    def slots(self, names: Sequence[str]) -> State:
        """For a save, each weight's two moments in its own shape, under its name in `names`."""
        found: State = {}
        for group, first, second in zip(self._groups, self.state[::2], self.state[1::2], strict=True):
            for i, end in zip(group, np.cumsum([self._sizes[i] for i in group]).tolist(), strict=True):
                where, shape = slice(end - self._sizes[i], end), tf.TensorShape(self._weights[i].shape)
                found[names[i]] = {"momentum": _view(first, where, shape), "velocity": _view(second, where, shape)}
        return found


def _view(vector: tf.Variable, where: slice, shape: tf.TensorShape) -> View:
    def assign(array: np.ndarray) -> None:
        values = vector.numpy()
        values[where] = array.ravel()
        vector.assign(values)

    return View(shape, vector.dtype, lambda: tf.reshape(vector.read_value()[where], shape), assign)


class KerasOptimizer:
    """A clone of any Keras optimiser, with the same methods."""

    def __init__(
        self, optimizer: str | keras.Optimizer, rate: Callable[[], tf.Tensor], variables: Sequence[Variable]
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

    def slots(self, names: Sequence[str]) -> State:
        """For a save, its variables, with each slot under the name that its weight has in `names`."""
        # Keras names a slot "<the weight's path>_<kind>". Weights with the same path get their slots in order.
        owners = collections.defaultdict(list)
        for weight, name in zip(self._weights, names, strict=True):
            path = getattr(weight, "path", weight.name)
            owners[path.replace("/", "_").replace(":", "_") + "_"].append(name)
        found: State = {}
        for i, slot in enumerate(self._clone.variables):
            prefix = max(filter(slot.name.startswith, owners), key=len, default="")
            wanted = [f"{name}/{slot.name.removeprefix(prefix)}" for name in owners.get(prefix, ())]
            wanted += ["iterations"] if slot is self._clone.iterations else [str(i)]
            found[next(name for name in wanted if name not in found)] = slot
        return found
