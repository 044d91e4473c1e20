"""The kinds of spec. Each is a `tf.TensorSpec`, so it also serves as an input signature."""

import functools
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from numpy.typing import ArrayLike

from tfrl.internal import checks
from tfrl.internal.aliases import Spec

CANDIDATES = "candidates"  # The usual key of the list of arms on offer.
NOTHING = tf.TensorSpec((0,), tf.float32)  # The observation of a bandit or a log that has none.
LARGEST = float(np.finfo(np.float32).max)  # Squares of products of such numbers still fit in float64.


class BoundedTensorSpec(tf.TensorSpec):
    """A spec of numbers from `minimum` to `maximum`, both included. The bounds broadcast to `shape`.

    Example:
        >>> torque = BoundedTensorSpec([1], tf.float32, -2.0, 2.0)
    """

    def __init__(self, shape: Any, dtype: Any, minimum: ArrayLike, maximum: ArrayLike, name: str | None = None) -> None:
        super().__init__(shape, dtype, name)
        if not (self.dtype.is_floating or self.dtype.is_integer or self.dtype.is_bool):
            raise TypeError(f"A bounded spec holds numbers, but dtype is {self.dtype.name}.")
        self._minimum, self._maximum = self._bound("minimum", minimum), self._bound("maximum", maximum)
        if not np.all(self._minimum <= self._maximum):
            raise ValueError(f"minimum must be at most maximum, but they are {self._minimum} and {self._maximum}.")

    @property
    def minimum(self) -> np.ndarray:
        """The lower bound."""
        return self._minimum

    @property
    def maximum(self) -> np.ndarray:
        """The upper bound."""
        return self._maximum

    def _bound(self, name: str, value: ArrayLike) -> np.ndarray:
        given = np.asarray(value)
        with np.errstate(invalid="ignore", over="ignore"):
            bound = given.astype(self.dtype.as_numpy_dtype)
        if not self.dtype.is_floating and np.any(bound != given):
            raise ValueError(f"{name} is {given}, which {self.dtype.name} can't hold.")
        try:
            np.broadcast_to(bound, [1 if size is None else size for size in self.shape])
        except ValueError:
            raise ValueError(f"{name} has shape {bound.shape}, but the spec's is {self.shape}.") from None
        bound.flags.writeable = False
        return bound

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundedTensorSpec)
            and super().__eq__(other)
            and bool(np.all(self.minimum == other.minimum) and np.all(self.maximum == other.maximum))
        )

    __hash__ = tf.TensorSpec.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shape, self.dtype, self.minimum, self.maximum, self.name)

    def __repr__(self) -> str:
        bounds = f"minimum={_brief(self.minimum)}, maximum={_brief(self.maximum)}"
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype.name}, {bounds})"


class DiscreteSpec(BoundedTensorSpec):
    """Integers that name categories, as in gymnasium's `Discrete` and `MultiDiscrete`.

    Networks see them one-hot. In any other spec, integers are numbers.
    """

    def __init__(self, shape: Any, dtype: Any, minimum: ArrayLike, maximum: ArrayLike, name: str | None = None) -> None:
        super().__init__(shape, dtype, minimum, maximum, name)
        if not self.dtype.is_integer:
            raise TypeError(f"A DiscreteSpec holds integers, but dtype is {self.dtype.name}.")


class MultiBinarySpec(BoundedTensorSpec):
    """Bits, as in gymnasium's `MultiBinary`: numbers in an observation, and yes-or-no choices in an action."""

    def __init__(self, shape: Any, dtype: Any = tf.int8, name: str | None = None) -> None:
        super().__init__(shape, dtype, 0, 1, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shape, self.dtype, self.name)


class CategoricalSpec(tf.TensorSpec):
    """A spec of one of `values`, which are all strings or all integer ids.

    A value that isn't listed is an error in an action. In an observation, its one-hot encoding is all zeros.

    Attributes:
        columns: If it was made from a table, the name of its column.

    Example:
        >>> device = CategoricalSpec(["phone", "laptop"])
    """

    def __init__(
        self, values: Iterable[str] | Iterable[int], name: str | None = None, columns: Iterable[str] = ()
    ) -> None:
        self.columns = tuple(columns)
        if isinstance(values, str):
            raise TypeError(f"values must be a list of categories, but is the string {values!r}.")
        self._values = tuple(value.item() if isinstance(value, np.generic) else value for value in values)
        kinds = {type(value) for value in self._values}
        if kinds not in ({str}, {int}):
            found = " and ".join(sorted(kind.__name__ for kind in kinds)) or "nothing"
            raise TypeError(f"values must be all strings or all integers, but holds {found}.")
        value, times = Counter(self._values).most_common(1)[0]
        if times > 1:
            raise ValueError(f"values must be distinct, but holds {value!r} {times} times.")
        super().__init__((), tf.string if kinds == {str} else tf.int64, name)
        self.array = np.array(self._values, self.dtype.as_numpy_dtype)
        self.positions: dict[Any, int] = {value: i for i, value in enumerate(self._values)}
        if kinds == {str}:  # Strings that have been through a tensor are bytes.
            self.positions |= {value.encode(): i for value, i in self.positions.items()}

    @property
    def values(self) -> tuple[Any, ...]:
        """The categories, in the order of their indices."""
        return self._values

    def with_values(self, more: Iterable[Any]) -> "CategoricalSpec":
        """Internal: the same spec, with these categories after its own."""
        return CategoricalSpec([*self.values, *more], self.name, self.columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CategoricalSpec) and (self.values, self.name) == (other.values, other.name)

    __hash__ = tf.TensorSpec.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.name, self.columns)

    def __repr__(self) -> str:
        return f"CategoricalSpec({_brief(np.array(self.values))})"


class FeatureSpec(tf.TensorSpec):
    """Numbers from a table. If they are floats, NaN is a missing value.

    It equals a plain `tf.TensorSpec` of its shape and dtype, which says nothing of names.

    Attributes:
        columns: The names of the columns that it was made from: one for each entry of a vector, or one for all.

    Example:
        >>> customer = FeatureSpec([2], columns=["age", "visits"])
    """

    def __init__(
        self, shape: Any, dtype: Any = tf.float32, name: str | None = None, columns: Iterable[str] = ()
    ) -> None:
        super().__init__(shape, dtype, name)
        self.columns = (columns,) if isinstance(columns, str) else tuple(map(str, columns))

    def __eq__(self, other: object) -> bool:
        named = isinstance(other, FeatureSpec) and self.columns == other.columns
        fields = operator.attrgetter("shape", "dtype", "name")
        return (named or type(other) is tf.TensorSpec) and bool(fields(self) == fields(other))

    __hash__ = tf.TensorSpec.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shape, self.dtype, self.name, self.columns)

    def __repr__(self) -> str:
        columns = f", columns={_brief(np.array(self.columns))}" * bool(self.columns)
        return f"FeatureSpec(shape={self.shape}, dtype={self.dtype.name}{columns})"


class IdSpec(tf.TensorSpec):
    """Strings or integers with no fixed vocabulary, such as users' ids. 17 and "17" are the same id.

    Only `CatalogBandit` learns from them.

    Args:
        many: Whether each cell is a list of any length, such as words or candidates. Their order and any repeats
            don't count. In a tensor, lists are ragged, or padded with "" or with repeats.
        dtype: What an export and a buffer take: `tf.string` or `tf.int64`. Other calls take either.
        columns: If it was made from a table, the name of its column.

    Example:
        >>> visit = {"user": IdSpec(), "query": IdSpec(many=True)}
    """

    def __init__(
        self, many: bool = False, *, dtype: Any = tf.string, name: str | None = None, columns: Iterable[str] = ()
    ) -> None:
        super().__init__((), dtype, name)
        if self.dtype not in (tf.string, tf.int64):
            raise TypeError(f"An IdSpec holds tf.string or tf.int64, but dtype is {self.dtype.name}.")
        self.many, self.columns = checks.flag("many", many), tuple(columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdSpec) and (self.many, self.dtype) == (other.many, other.dtype)

    __hash__ = tf.TensorSpec.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), dtype=self.dtype, name=self.name, columns=self.columns), (self.many,)

    def __repr__(self) -> str:
        return f"IdSpec({'many=True' * self.many})"


def is_list_spec(spec: object) -> bool:
    return isinstance(spec, IdSpec) and spec.many


def columns_in(spec: tf.TensorSpec) -> tuple[str, ...]:
    """The names of the columns that a leaf was made from, if it was."""
    return spec.columns if isinstance(spec, FeatureSpec | CategoricalSpec | IdSpec) else ()


def takes_blanks(spec: tf.TensorSpec) -> bool:
    return isinstance(spec, FeatureSpec) and spec.dtype.is_floating


def bounds(spec: tf.TensorSpec) -> tuple[np.ndarray, np.ndarray]:
    """The minimum and maximum in the spec's full shape; infinite where it has none."""
    low, high = (spec.minimum, spec.maximum) if isinstance(spec, BoundedTensorSpec) else (-np.inf, np.inf)
    return np.broadcast_to(low, tuple(spec.shape)), np.broadcast_to(high, tuple(spec.shape))


def is_image(spec: tf.TensorSpec) -> bool:
    """Whether `spec` is uint8, of rank 3, from 0 to 255."""
    if spec.dtype != tf.uint8 or spec.shape.rank != 3 or isinstance(spec, DiscreteSpec):
        return False
    return not isinstance(spec, BoundedTensorSpec) or bool(np.all((spec.minimum == 0) & (spec.maximum == 255)))


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Guesses the layout. Two equal adjacent axes are height and width; else the smaller end axis is the channels."""
    first, middle, last = shape
    return first != middle and (middle == last or first < last)


def category_counts(spec: tf.TensorSpec) -> np.ndarray:
    """How many values each entry of a categorical or bounded integer spec can take."""
    if isinstance(spec, CategoricalSpec):
        return np.array(len(spec.values))
    low, high = bounds(spec)
    return np.asarray(high.astype(np.int64) - low.astype(np.int64) + 1)


def category_index(spec: tf.TensorSpec, values: tf.Tensor) -> tf.Tensor:
    """The int64 position of each value among the spec's; -1 for a category that it doesn't list.

    XLA has no strings, so they are looked up before it. Integers given for a spec of strings are
    such positions already.
    """
    if not isinstance(spec, CategoricalSpec):
        return tf.cast(values, tf.int64) - spec.minimum.astype(np.int64)
    if spec.dtype == tf.string and values.dtype != tf.string:
        return values
    matches = tf.equal(values[..., None], tf.constant(spec.values, spec.dtype))
    return tf.where(tf.reduce_any(matches, -1), tf.argmax(tf.cast(matches, tf.float32), -1), -1)


def positions(spec: tf.TensorSpec, values: np.ndarray) -> np.ndarray:
    """`category_index` in NumPy."""
    if not isinstance(spec, CategoricalSpec):
        return values.astype(np.int64) - spec.minimum.astype(np.int64)
    found = [spec.positions.get(value, -1) for value in values.ravel().tolist()]
    return np.array(found, np.int64).reshape(values.shape)


def categories(spec: tf.TensorSpec, indices: np.ndarray) -> np.ndarray:
    """The inverse of `positions`."""
    if isinstance(spec, CategoricalSpec):
        return spec.array[indices]
    return (indices + spec.minimum.astype(np.int64)).astype(spec.minimum.dtype, copy=False)


def all_categories(spec: tf.TensorSpec) -> np.ndarray:
    """Every value of a scalar spec of choices, in order."""
    return categories(spec, np.arange(int(category_counts(spec))))


def _brief(values: np.ndarray) -> str:
    if values.size and values.dtype.kind != "U" and np.all(values == values.flat[0]):
        return str(values.flat[0])
    return np.array2string(values, separator=", ", threshold=10, max_line_width=10**6).replace("\n", "")


def from_space(space: spaces.Space[Any]) -> Any:
    """The spec of a gymnasium space. `Dict` and `Tuple` give a dict and a tuple of specs."""
    match space:
        case spaces.Box():
            return BoundedTensorSpec(space.shape, space.dtype, space.low, space.high)
        case spaces.Discrete():
            return DiscreteSpec((), space.dtype, space.start, int(space.start) + int(space.n) - 1)
        case spaces.MultiDiscrete():
            return DiscreteSpec(space.shape, space.dtype, space.start, space.start + (space.nvec - 1))
        case spaces.MultiBinary():
            return MultiBinarySpec(space.shape, space.dtype)
        case spaces.Dict():
            return {key: from_space(part) for key, part in space.spaces.items()}
        case spaces.Tuple():
            return tuple(from_space(part) for part in space.spaces)
    raise TypeError(
        f"Expected a gymnasium Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, but got {space!r}. "
        "Wrap the environment so that its observations and actions have a fixed shape."
    )


def as_spec(spec: Spec) -> Spec:
    """A nest of tfrl's specs, from any nest of specs and spaces."""
    if isinstance(spec, spaces.Space):
        return from_space(spec)
    if spec is None:
        return ()
    if isinstance(spec, Mapping):
        return {key: as_spec(part) for key, part in spec.items()}
    if hasattr(spec, "_make"):
        return spec._make(map(as_spec, spec))
    if isinstance(spec, list | tuple):
        return (list if isinstance(spec, list) else tuple)(map(as_spec, spec))
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")) or hasattr(spec, "__array__"):
        raise TypeError(
            f"Expected a spec such as tf.TensorSpec, a gymnasium space, or a nest of them, but got {spec!r}."
        )
    if not tf.TensorShape(spec.shape).is_fully_defined():
        raise ValueError(f"A spec needs a fixed shape, without a batch dimension, but got {spec!r}.")
    if isinstance(spec, BoundedTensorSpec | CategoricalSpec | FeatureSpec | IdSpec):
        return spec
    name = getattr(spec, "name", None)
    if hasattr(spec, "minimum"):
        return BoundedTensorSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum, name)
    return tf.TensorSpec(spec.shape, spec.dtype, name)
