"""Validation of values against their specs. It comes before any compiled call, because XLA drops assertions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs import ids, nests
from tfrl.specs.types import (
    BoundedTensorSpec,
    DiscreteSpec,
    IdSpec,
    as_spec,
    bounds,
    categories,
    category_index,
    is_list_spec,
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


BATCH = Layout({"B": "a batch"})
ONE_OR_BATCH = Layout({"": "one", "B": "a batch"})


class Schema:
    """A nest of specs, with methods that flatten, validate and pack values for it.

    Args:
        spec: Any nest of specs or spaces.
        name: What messages call the whole nest.
        finite: Whether NaN and infinity are refused. In a `FeatureSpec`, NaN is a missing value, and never is.
        bounded: Whether all integers must keep their bounds. Those of a `DiscreteSpec` always must.
            Bounds on floats are never enforced, because environments often overstep their own.
    """

    def __init__(self, spec: Spec, name: str = "", *, finite: bool = True, bounded: bool = False) -> None:
        self.spec = as_spec(spec)
        self._root = (name,) if name else ()
        found = dict(nests.leaves_by_path(self.spec, self._root))
        if not found:
            raise ValueError(f"The {name or 'data'} spec has no leaves: {spec!r}.")
        self.paths = list(found)
        self.specs: list[tf.TensorSpec] = list(found.values())
        self.has_strings = any(leaf.dtype == tf.string or isinstance(leaf, IdSpec) for leaf in self.specs)
        self.id_limits: Mapping[nests.Path, np.ndarray] = {}
        self._single = isinstance(self.spec, tf.TensorSpec)
        self._leaves = [
            (_IdLeaf if isinstance(leaf, IdSpec) else _Leaf)(nests.label(path), leaf, finite, bounded)
            for path, leaf in found.items()
        ]

    @property
    def names(self) -> list[str]:
        """One for each leaf, such as "observation.age"."""
        return nests.distinct(".".join(map(str, path)) or "value" for path in self.paths)

    def flatten(self, values: Any, caller: str) -> list[Array]:
        if self._single and isinstance(values, np.ndarray):  # This runs for each environment at each step.
            return [values]
        return list(nests.match(self.spec, values, self._root, caller))

    def pack(self, leaves: Sequence[Array]) -> Nest:
        return leaves[0] if self._single else nests.pack(self.spec, iter(leaves))

    def check(self, leaves: Sequence[Array], caller: str, layout: Layout) -> list[Array]:
        """`leaves` in their specs' dtypes and the layout's longest form, or an error that names the field.

        Eagerly this gives NumPy arrays. In a graph it gives tensors, and can't look at their values.
        """
        eager = tf.executing_eagerly()
        pairs = zip(self._leaves, leaves, strict=True)
        values = [leaf.array(given, caller) if eager else leaf.tensor(given, caller) for leaf, given in pairs]
        if eager and self._in_longest_form(values, layout):
            return values
        axes = layout.axes
        checked: list[Any] = []
        first: tuple[int | None, ...] = ()
        for leaf, value in zip(self._leaves, values, strict=True):
            outer = leaf.outer_shape(value, axes, caller, layout)
            first = first if checked else outer
            if not _compatible(outer, first):
                raise ValueError(
                    f"{caller}: {leaf.label} has shape {tuple(value.shape)}, so [{', '.join(axes)}] is "
                    f"{list(outer)}, but for {self._leaves[0].label} it is {list(first)}."
                )
            while len(value.shape) < len(axes) + len(leaf.shape):
                axis = len(value.shape) - len(leaf.shape)
                value = value[(slice(None),) * axis + (None,)]
            checked.append(value if eager else tf.ensure_shape(value, outer + leaf.shape))
        return checked

    def outer_rank(self, given: Sequence[Array]) -> int:
        """How many axes, such as a batch's, the first of these leaves has besides those of its spec."""
        if is_list_spec(spec := self.specs[0]):
            return ids.as_lists(given[0]).ndim if ids.is_sequence(given[0]) else 0
        return int(len(unboxed_shape(given[0])) - spec.shape.rank)

    def limit_ids(self, limits: Mapping[nests.Path, np.ndarray], *fields: str) -> None:
        """From now on, refuses an id that an `Embedding` lacks.

        `limits` has, by their paths within each of these fields, how many ids the entries of some leaves may take.
        """
        self.id_limits = limits
        for path, leaf in zip(self.paths, self._leaves, strict=True):
            if path[0] in fields and path[1:] in limits:
                leaf.id_limits = limits[path[1:]]

    def check_ids(self, arrays: Sequence[np.ndarray], caller: str) -> None:
        """That check alone, for arrays that have passed the others."""
        for leaf, array in zip(self._leaves, arrays, strict=True):
            if leaf.id_limits is not None:
                leaf.check_ids(array, caller)

    def inspect(self, leaves: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In a graph, for each leaf, whether its values would pass the checks that `check` makes eagerly."""
        return [leaf.inspect(tensor) for leaf, tensor in zip(self._leaves, leaves, strict=True)]

    def cast(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Casts arrays, already validated against compatible specs, to the dtypes of these."""
        pairs = zip(arrays, self._leaves, strict=True)
        return [x if isinstance(leaf, _IdLeaf) else x.astype(leaf.dtype, copy=False) for x, leaf in pairs]

    def coded(self, leaves: Sequence[Array]) -> list[Array]:
        """Checked leaves, with each string replaced by its position in its spec or, for an id, by its code."""
        if not self.has_strings:
            return list(leaves)
        look_up = positions if tf.executing_eagerly() else category_index
        pairs = zip(self.specs, leaves, strict=True)
        return [
            coded_ids(spec, x) if isinstance(spec, IdSpec) else look_up(spec, x) if spec.dtype == tf.string else x
            for spec, x in pairs
        ]

    def decoded(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inverse of `coded`. An id's code stays, and stands for it wherever the id could."""
        pairs = zip(self.specs, arrays, strict=True)
        return [
            categories(spec, x) if spec.dtype == tf.string and not isinstance(spec, IdSpec) else x for spec, x in pairs
        ]

    @property
    def coded_spec(self) -> Spec:
        """The spec of what `coded` gives."""
        return self.pack([tf.TensorSpec((), tf.int64) if spec.dtype == tf.string else spec for spec in self.specs])

    def conform(self, values: Any, caller: str, layout: Layout) -> list[Array]:
        """Flattens a nest, and validates its leaves."""
        return self.check(self.flatten(values, caller), caller, layout)

    def tensors(self, values: Any, caller: str) -> Nest:
        """A checked batch as a nest of tensors, through which gradients still flow."""
        leaves = self.flatten(values, caller)
        checked = self.check(leaves, caller, BATCH)
        return self.pack(
            [
                tf.cast(given, spec.dtype)
                if tf.is_tensor(given) and not isinstance(spec, IdSpec)
                else tf.convert_to_tensor(value, None if isinstance(spec, IdSpec) else spec.dtype)
                for given, value, spec in zip(leaves, self.rectangular(checked), self.specs, strict=True)
            ]
        )

    def rectangular(self, leaves: Sequence[Array]) -> list[Array]:
        """Checked leaves, with any lists of ids as matrices of text."""
        pairs = zip(self.specs, leaves, strict=True)
        return [ids.as_texts(x) if is_list_spec(spec) and not tf.is_tensor(x) else x for spec, x in pairs]

    def _in_longest_form(self, arrays: list[np.ndarray], layout: Layout) -> bool:
        """A fast check for the usual case, in which the arrays need no reshaping."""
        outer = arrays[0].shape[: len(axes := layout.axes)]
        return (
            len(outer) == len(axes)
            and outer == tuple(map(layout.sizes.get, axes, outer))
            and [array.shape for array in arrays] == [outer + leaf.shape for leaf in self._leaves]
        )


class _Leaf:
    """The checks for one spec, worked out beforehand because they run at every step."""

    def __init__(self, label: str, spec: tf.TensorSpec, finite: bool, bounded: bool) -> None:
        self.label = label
        self.spec = spec
        self._shape = tuple(spec.shape)
        self.dtype = np.dtype(spec.dtype.as_numpy_dtype)
        self.finite = finite and spec.dtype.is_floating
        self.blanks = takes_blanks(spec)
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
            if _compatible(outer + shape[rank:], (*map(layout.sizes.get, axes), *self.shape)):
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


class _IdLeaf(_Leaf):
    """Text or integers. A list is one cell of an array, but an axis of a tensor."""

    @property
    def shape(self) -> tuple[Any, ...]:
        return (None,) if self.spec.many and not tf.executing_eagerly() else ()

    def array(self, given: Nest, caller: str) -> np.ndarray:
        try:
            return ids.as_lists(given) if self.spec.many else ids.as_ids(given)
        except ValueError as error:
            raise ValueError(f"{caller}: {self.label} {error}.") from None

    def tensor(self, given: Nest, caller: str) -> tf.Tensor:
        if not any(map(tf.is_tensor, tf.nest.flatten(given))):
            array = self.array(given, caller)
            return tf.constant(ids.as_texts(np.atleast_1d(array)) if self.spec.many else array)
        if not isinstance(given, tf.RaggedTensor):
            given = tf.convert_to_tensor(given)
        if not (given.dtype == tf.string or given.dtype.is_integer):
            raise TypeError(f"{caller}: {self.label} is {given.dtype.name}, but ids are strings or integers.")
        given = given if given.dtype == tf.string else tf.cast(given, tf.int64)
        if isinstance(given, tf.RaggedTensor):
            return given.to_tensor("" if given.dtype == tf.string else ids.NO_ID)
        return given


def coded_ids(spec: IdSpec, leaf: Array) -> Array:
    """The codes of a checked leaf."""
    if not tf.is_tensor(leaf):
        return ids.list_codes(leaf) if spec.many else ids.codes_of(leaf)
    return ids.distinct_ops(ids.code_ops(leaf), ids.NO_ID) if spec.many else ids.code_ops(leaf)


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


def _compatible(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> bool:
    return first == second or all(a == b or a is None or b is None for a, b in zip(first, second, strict=True))
