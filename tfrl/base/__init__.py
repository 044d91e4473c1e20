"""What deep agents and bandits share: the interface that loops drive, options, and saving."""

from tfrl.internal.runtime import keras_settings  # noqa: F401
