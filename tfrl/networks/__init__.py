"""Keras 3 networks built from specs."""

from tfrl.internal.runtime import keras_settings  # noqa: F401

# isort: split
from tfrl.networks._network import Network, WithPrior
from tfrl.networks._recurrent import RecurrentEncoder
from tfrl.networks.preprocessor import Preprocessor
from tfrl.networks.users_models import CriticInputs

__all__ = ["CriticInputs", "Network", "Preprocessor", "RecurrentEncoder", "WithPrior"]
