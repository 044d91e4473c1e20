"""Optimising: objectives, target networks, and the one counter that times them."""

from tfrl import _keras  # noqa: F401
from tfrl.learners._learner import Learner
from tfrl.learners._metrics import Metrics
from tfrl.learners._objective import Batch, Objective, RolloutBatch

__all__ = ["Batch", "Learner", "Metrics", "Objective", "RolloutBatch"]
