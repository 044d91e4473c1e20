"""Specs: the shapes, dtypes, bounds and vocabularies of observations and actions.

Wherever tfrl takes a spec, it also takes a gymnasium space, a TF-Agents spec, or a nest of these.
"""

from tensorflow import TensorSpec

from tfrl.specs._actions import Actions
from tfrl.specs._convert import from_space
from tfrl.specs._types import BoundedTensorSpec, CategoricalSpec, DiscreteSpec, MultiBinarySpec

__all__ = [
    "Actions",
    "BoundedTensorSpec",
    "CategoricalSpec",
    "DiscreteSpec",
    "MultiBinarySpec",
    "TensorSpec",
    "from_space",
]
