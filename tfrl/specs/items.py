"""The spec of arms that have features: a table of items."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.specs.ids import NO_ID
from tfrl.specs.types import CategoricalSpec, is_list_spec


class ItemsSpec(CategoricalSpec):
    """Named arms, with a row of features for each. A bandit or a log makes one from a DataFrame of items.

    It equals the `CategoricalSpec` of its names, so any policy can use it.

    Attributes:
        feature_specs: The spec of each feature, by its column's name. A category's lists the values that it began with.
        features: Each feature's values `[K, ...]`, in the order of `values`.
        index_name: What the table called the items' names.
    """

    def __init__(
        self,
        values: Iterable[Any],
        feature_specs: Mapping[str, tf.TensorSpec],
        features: Mapping[str, np.ndarray],
        index_name: str | None = None,
    ) -> None:
        super().__init__(values)
        self.feature_specs, self.features, self.index_name = dict(feature_specs), dict(features), index_name

    def to_frame(self) -> pd.DataFrame:
        """The table, with the names as its index."""
        columns = {name: list(x) if x.ndim > 1 else x for name, x in self.features.items()}
        for name, values in self.features.items():
            if values.dtype == np.int64 and (values == NO_ID).any():
                columns[name] = pd.arrays.IntegerArray(values, values == NO_ID)
        return pd.DataFrame(columns, pd.Index(self.array, name=self.index_name))

    def with_values(self, more: Iterable[Any]) -> "ItemsSpec":
        """Internal: the same table, with these items after its own. Their features are blank."""
        names = [*self.values, *more]
        features = {
            name: np.concatenate([values, _blanks(self.feature_specs[name], values, len(names) - len(values))])
            for name, values in self.features.items()
        }
        return ItemsSpec(names, self.feature_specs, features, self.index_name)

    def updated(self, other: "ItemsSpec") -> "ItemsSpec":
        """Internal: the same table with the rows of another, which has its columns. New names come last."""
        merged = self.with_values(name for name in other.values if name not in self.positions)
        rows = [merged.positions[name] for name in other.values]
        for name, values in merged.features.items():
            values[rows] = other.features[name]
        return merged

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.feature_specs, self.features, self.index_name)

    def __repr__(self) -> str:
        names = super().__repr__().partition("(")[2][:-1]
        return f"ItemsSpec({names}, features={list(self.features)})"


def _blanks(spec: tf.TensorSpec, like: np.ndarray, rows: int) -> np.ndarray:
    if is_list_spec(spec):
        return np.fromiter([()] * rows, object, rows)
    return np.full([rows, *like.shape[1:]], {"O": "", "i": NO_ID, "f": np.nan}[like.dtype.kind], like.dtype)
