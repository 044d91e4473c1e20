"""Keras 3 networks built from specs."""

from tfrl.networks._network import Network
from tfrl.networks._preprocessor import Preprocessor

__all__ = ["Network", "Preprocessor"]
