"""Validation of values against their specs. It comes before any compiled call, because XLA drops assertions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs import ids, nests
from tfrl.specs._leaves import IdLeaf, Layout, Leaf, compatible, unboxed, unboxed_shape
from tfrl.specs.types import (
    IdSpec,
    as_spec,
    categories,
    category_index,
    is_list_spec,
    positions,
)

__all__ = ["BATCH", "ONE_OR_BATCH", "Layout", "Schema", "unboxed", "unboxed_shape"]

BATCH = Layout({"B": "a batch"})
ONE_OR_BATCH = Layout({"": "one", "B": "a batch"})


class Schema:
    """A nest of specs, with methods that flatten, validate and pack values for it.

    Args:
        spec: Any nest of specs or spaces.
        name: What messages call the whole nest.
        finite: Whether NaN and infinity are refused. In a `FeatureSpec`, NaN is a missing value, and never is.
        bounded: Whether all integers must keep their bounds. Those of a `DiscreteSpec` always must.
            Ids then get the dtype of their spec too.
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
            (IdLeaf if isinstance(leaf, IdSpec) else Leaf)(nests.label(path), leaf, finite, bounded)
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
            if not compatible(outer, first):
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
        return [x if isinstance(leaf, IdLeaf) else x.astype(leaf.dtype, copy=False) for x, leaf in pairs]

    def coded(self, leaves: Sequence[Array]) -> list[Array]:
        """Checked leaves, with each string replaced by its position in its spec or, for an id, by its code."""
        if not self.has_strings:
            return list(leaves)
        look_up = positions if tf.executing_eagerly() else category_index
        pairs = zip(self.specs, leaves, strict=True)
        return [
            ids.coded(spec, x) if isinstance(spec, IdSpec) else look_up(spec, x) if spec.dtype == tf.string else x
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
