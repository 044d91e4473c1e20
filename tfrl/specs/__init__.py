"""Specs: the shapes, dtypes, bounds and vocabularies of observations and actions.

Wherever tfrl takes a spec, it also takes a gymnasium space, a TF-Agents spec, or a nest of these.
"""

from tensorflow import TensorSpec

from tfrl.specs.actions import Actions
from tfrl.specs.items import ItemsSpec
from tfrl.specs.types import (
    BoundedTensorSpec,
    CategoricalSpec,
    DiscreteSpec,
    FeatureSpec,
    IdSpec,
    MultiBinarySpec,
    from_space,
)

__all__ = [
    "Actions",
    "BoundedTensorSpec",
    "CategoricalSpec",
    "DiscreteSpec",
    "FeatureSpec",
    "IdSpec",
    "ItemsSpec",
    "MultiBinarySpec",
    "TensorSpec",
    "from_space",
]
