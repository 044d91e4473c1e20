"""Off-policy estimation: what a policy would have earned, judged from another policy's log."""

from tfrl.ope._compare import EstimateCallback, Report, compare
from tfrl.ope._estimator import OffPolicyEstimate, OffPolicyEstimator
from tfrl.ope._importance import ImportanceSampling, WeightedImportanceSampling
from tfrl.ope._independent import IndependentImportanceSampling
from tfrl.ope._modelled import DirectMethod, DoublyRobust
from tfrl.ope._replay import Replay, replay

__all__ = [
    "DirectMethod",
    "DoublyRobust",
    "EstimateCallback",
    "ImportanceSampling",
    "IndependentImportanceSampling",
    "OffPolicyEstimate",
    "OffPolicyEstimator",
    "Replay",
    "Report",
    "WeightedImportanceSampling",
    "compare",
    "replay",
]
