"""Shape checks that make a silent broadcast impossible."""

from typing import Any

import tensorflow as tf

_MAY_BE_NUMBERS = frozenset({"alpha", "gamma", "weights"})


def per_sample(**arguments: Any) -> list[tf.Tensor]:
    """Checks a loss's arguments, and returns them in order, as `[B]` tensors of the first one's float dtype.

    Arguments are `[B]` or `[B, 1]`; those named `gamma`, `alpha` or `weights` may also be one number.
    Anything else raises a `ValueError` that names the argument.

    Example:
        >>> q_t, rewards_tp1, gamma = per_sample(q_t=q_t, rewards_tp1=rewards_tp1, gamma=0.99)
    """
    return Axes().each(**arguments)


class Axes:
    """Converts a loss's arguments one by one, and checks each against the dtype and axis sizes of the earlier ones."""

    def __init__(self) -> None:
        self._dtype: tf.DType | None = None
        self._sizes: dict[str, tuple[Any, str]] = {}  # An axis's size, and the argument that set it.

    def floats(self, name: str, value: Any, axes: str) -> tf.Tensor:
        """`value` with one axis for each letter of `axes`."""
        if value is None and name != "weights":
            raise TypeError(f"'{name}' must be a tensor, but is None.")
        tensor = tf.convert_to_tensor(1.0 if value is None else value, dtype_hint=self._dtype)
        if self._dtype is None:
            self._dtype = tensor.dtype if tensor.dtype.is_floating else tf.float32
        tensor = tf.cast(tensor, self._dtype)
        if tensor.shape.rank == 0 and name in _MAY_BE_NUMBERS and self._sizes:
            return tf.broadcast_to(tensor, [self._sizes[axis][0] for axis in axes])
        return self._shaped(name, tensor, axes)

    def each(self, axes: str = "B", /, **arguments: Any) -> list[tf.Tensor]:
        return [self.floats(name, value, axes) for name, value in arguments.items()]

    def indices(self, name: str, value: Any) -> tf.Tensor:
        """Per-sample integers, as int64 `[B]`."""
        tensor = tf.convert_to_tensor(value)
        if not tensor.dtype.is_integer:
            raise TypeError(f"'{name}' must hold integer indices, but is {tensor.dtype.name}.")
        return self._shaped(name, tf.cast(tensor, tf.int64), "B")

    def _shaped(self, name: str, tensor: tf.Tensor, axes: str) -> tf.Tensor:
        column = axes == "B"
        forms = [[None] * len(axes), [None, 1]] if column else [[None] * len(axes)]
        if not any(tensor.shape.is_compatible_with(form) for form in forms):
            expected = "[B] or [B, 1]" if column else f"[{', '.join(axes)}]"
            raise ValueError(f"'{name}' has shape {tensor.shape}, but must be {expected}.")
        for i, axis in enumerate(axes):
            size = tf.shape(tensor)[i] if tensor.shape[i] is None else tensor.shape[i]
            known, source = self._sizes.setdefault(axis, (size, name))
            if isinstance(known, int) and isinstance(size, int):
                if size != known:
                    raise ValueError(f"'{name}' has shape {tensor.shape}, but {axis} is {known} in '{source}'.")
            elif source != name:
                tf.debugging.assert_equal(size, known, f"'{name}' and '{source}' differ in {axis}.")
        # XLA drops that assertion, but then the reshape fails.
        return tf.reshape(tensor, [self._sizes[axis][0] for axis in axes])


def number(name: str, value: Any, like: tf.Tensor) -> tf.Tensor:
    """One number, in the dtype of `like`."""
    tensor = tf.cast(tf.convert_to_tensor(value, dtype_hint=like.dtype), like.dtype)
    if not tensor.shape.is_compatible_with([]):
        raise ValueError(f"'{name}' must be one number, but has shape {tensor.shape}.")
    return tensor
