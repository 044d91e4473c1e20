"""Optimising: objectives, target networks, and the one counter that times them."""

from tfrl.internal.runtime import keras_settings  # noqa: F401

# isort: split
from tfrl.learners._learner import Learner
from tfrl.learners._objective import Batch, Metrics, Objective, RolloutBatch
from tfrl.learners._objective import Losses as Losses
from tfrl.learners._objective import check_objectives as check_objectives

__all__ = ["Batch", "Learner", "Metrics", "Objective", "RolloutBatch"]
