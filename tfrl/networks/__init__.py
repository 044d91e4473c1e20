"""Keras 3 networks built from specs."""

from tfrl import _keras  # noqa: F401
from tfrl.networks._network import Network
from tfrl.networks._preprocessor import Preprocessor
from tfrl.networks._prior import WithPrior

__all__ = ["Network", "Preprocessor", "WithPrior"]
