"""The checks of one leaf against its spec."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Nest
from tfrl.specs import ids
from tfrl.specs.types import (
    BoundedTensorSpec,
    DiscreteSpec,
    bounds,
    category_index,
    positions,
    takes_blanks,
)


class Layout(NamedTuple):
    """The leading axes, such as batch and time, that a caller's values may have.

    `forms` maps each accepted sequence of axes, one letter for each, to its description in messages. Values come back
    in the longest form, with size 1 for any axis that they lacked. `sizes` fixes the sizes of some axes.
    """

    forms: Mapping[str, str]
    sizes: Mapping[str, int] = {}

    @property
    def axes(self) -> str:
        return max(self.forms, key=len)


class Leaf:
    """The checks for one spec, worked out beforehand because they run at every step."""

    def __init__(self, label: str, spec: tf.TensorSpec, finite: bool, bounded: bool) -> None:
        self.label = label
        self.spec = spec
        self._shape = tuple(spec.shape)
        self.dtype = np.dtype(spec.dtype.as_numpy_dtype)
        self.finite = finite and spec.dtype.is_floating
        self.blanks = takes_blanks(spec)
        self.exact = bounded
        enforced = isinstance(spec, BoundedTensorSpec if bounded else DiscreteSpec) and spec.dtype.is_integer
        self.bounds = bounds(spec) if enforced else None
        self.id_limits: np.ndarray | None = None

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape

    def array(self, given: Nest, caller: str) -> np.ndarray:
        try:
            array = np.asarray(given, object) if self.dtype == object else unboxed(given)
        except ValueError:
            raise ValueError(
                f"{caller}: {self.label} has rows of different shapes, but its spec is {self.shape}."
            ) from None
        if self.dtype == object:
            if others := [value for value in array.flat if not isinstance(value, str | bytes)]:
                raise TypeError(f"{caller}: {self.label} must hold strings, but holds {others[0]!r}.")
        elif array.dtype != self.dtype:
            array = self._cast(array, caller)
        if self.finite and np.count_nonzero(np.isfinite(array)) < array.size:  # Quicker than `all`.
            wrong = np.isinf(array) if self.blanks else ~np.isfinite(array)
            if wrong.any():
                raise self._refusal(array, wrong, caller, f"a finite {self.dtype}")
        if self.bounds and array.shape[array.ndim - len(self.shape) :] == self.shape:
            outside = (array < self.bounds[0]) | (array > self.bounds[1])
            if np.count_nonzero(outside):
                raise self._refusal(array, outside, caller, f"within {self.spec!r}")
        if self.id_limits is not None and array.shape[array.ndim - len(self.shape) :] == self.shape:
            self.check_ids(array, caller)
        return array

    def check_ids(self, array: np.ndarray, caller: str) -> None:
        ids, limits = positions(self.spec, array) if self.dtype == object else array, np.asarray(self.id_limits)
        if np.count_nonzero(beyond := np.isfinite(limits) & ((ids < 0) | (ids >= limits))):
            rows = int(np.broadcast_to(limits, array.shape)[beyond][0])
            kind = (
                f"among the first {rows} values of its spec" if self.dtype == object else f"an id from 0 to {rows - 1}"
            )
            raise self._refusal(array, beyond, caller, f"{kind}, since it goes into an Embedding with {rows} rows")

    def tensor(self, given: Nest, caller: str) -> tf.Tensor:
        if not any(map(tf.is_tensor, tf.nest.flatten(given))):
            return tf.constant(self.array(given, caller), self.spec.dtype)
        tensor, wanted = tf.convert_to_tensor(given), self.spec.dtype
        if (tensor.dtype == tf.string) != (wanted == tf.string) or (tensor.dtype.is_floating and wanted.is_integer):
            raise TypeError(f"{caller}: {self.label} is {tensor.dtype.name}, but its spec is {wanted.name}.")
        if tensor.shape.rank is None:
            raise ValueError(f"{caller}: {self.label} has an unknown rank. Give it one with tf.ensure_shape.")
        return tf.cast(tensor, wanted)

    def inspect(self, tensor: tf.Tensor) -> tf.Tensor:
        if self.id_limits is None:
            return self._fits_spec(tensor)
        ids = tf.cast(category_index(self.spec, tensor) if self.dtype == object else tensor, tf.float64)
        beyond = ((ids < 0) | (ids >= self.id_limits)) & np.isfinite(self.id_limits)
        return self._fits_spec(tensor) & ~tf.reduce_any(beyond)

    def _fits_spec(self, tensor: tf.Tensor) -> tf.Tensor:
        if self.bounds:
            return tf.reduce_all((tensor >= self.bounds[0]) & (tensor <= self.bounds[1]))
        if not self.finite:
            return tf.constant(True)
        return ~tf.reduce_any(tf.math.is_inf(tensor)) if self.blanks else tf.reduce_all(tf.math.is_finite(tensor))

    def outer_shape(self, value: Any, axes: str, caller: str, layout: Layout) -> tuple[int | None, ...]:
        """The sizes of `axes`, after checking that `value` has one of the layout's forms."""
        shape = tuple(value.shape)
        rank = len(shape) - len(self.shape)
        if rank >= 0 and rank <= len(axes) and axes[:rank] in layout.forms:
            outer = shape[:rank] + (1,) * (len(axes) - rank)
            if compatible(outer + shape[rank:], (*map(layout.sizes.get, axes), *self.shape)):
                return outer
        expected = ", or ".join(
            str((*(layout.sizes.get(axis) or axis for axis in form), *self.shape)).replace("'", "") + f" for {meaning}"
            for form, meaning in layout.forms.items()
        )
        raise ValueError(
            f"{caller}: {self.label} has shape {shape}, but its spec is {self.shape}. Expected {expected}."
        )

    def _cast(self, array: np.ndarray, caller: str) -> np.ndarray:
        if array.dtype.kind not in "biuf":
            found = repr(array.flat[0]) if array.size else array.dtype
            raise TypeError(f"{caller}: {self.label} must hold {self.dtype} numbers, but holds {found}.")
        with np.errstate(all="ignore"):
            cast = array.astype(self.dtype)
        if self.dtype.kind in "biu" and (changed := cast != array).any():
            raise self._refusal(array, changed, caller, f"a value that {self.dtype} can hold")
        return cast

    def _refusal(self, array: np.ndarray, wrong: np.ndarray, caller: str, expected: str) -> ValueError:
        index = tuple(np.argwhere(wrong)[0].tolist())
        where = f" at index {list(index)}" if array.size > 1 else ""
        return ValueError(f"{caller}: {self.label} is {array[index]}{where}, but must be {expected}.")


class IdLeaf(Leaf):
    """Text or integers. A list is one cell of an array, but an axis of a tensor."""

    @property
    def shape(self) -> tuple[Any, ...]:
        return (None,) if self.spec.many and not tf.executing_eagerly() else ()

    def array(self, given: Nest, caller: str) -> np.ndarray:
        try:
            array = ids.as_lists(given) if self.spec.many else ids.as_ids(given)
        except ValueError as error:
            raise ValueError(f"{caller}: {self.label} {error}.") from None
        if not self.exact or array.dtype == self.dtype:
            return array
        return np.vectorize(ids.id_text, [object])(array) if self.dtype == object else ids.codes_of(array)

    def tensor(self, given: Nest, caller: str) -> tf.Tensor:
        if not any(map(tf.is_tensor, tf.nest.flatten(given))):
            array = self.array(given, caller)
            return tf.constant(ids.as_texts(np.atleast_1d(array)) if self.spec.many else array)
        if not isinstance(given, tf.RaggedTensor):
            given = tf.convert_to_tensor(given)
        if not (given.dtype == tf.string or given.dtype.is_integer):
            raise TypeError(f"{caller}: {self.label} is {given.dtype.name}, but ids are strings or integers.")
        if self.exact:
            return super().tensor(given, caller)
        given = given if given.dtype == tf.string else tf.cast(given, tf.int64)
        if isinstance(given, tf.RaggedTensor):
            return given.to_tensor("" if given.dtype == tf.string else ids.NO_ID)
        return given


def unboxed(given: Nest) -> np.ndarray:
    """Converts to an array. Numbers held as objects, as in a DataFrame's column of lists, get a numeric dtype."""
    array = np.asarray(given)
    if array.dtype == object and (plain := np.array(array.tolist())).dtype.kind in "biuf":
        return plain
    return array


def unboxed_shape(given: Nest) -> tuple[int, ...]:
    """The shape that `unboxed` would give, told from the first cell without converting the rest."""
    array = np.asarray(given)
    return array.shape + (np.shape(array.flat[0]) if array.dtype == object and array.size else ())


def compatible(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> bool:
    return first == second or all(a == b or a is None or b is None for a, b in zip(first, second, strict=True))
