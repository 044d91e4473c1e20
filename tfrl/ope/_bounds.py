"""The largest importance weight that an episode could have, where the log proves one."""

import math

import numpy as np

from tfrl.logs import Log
from tfrl.ope._evidence import Evidence
from tfrl.specs import Actions
from tfrl.specs.types import category_counts

LARGEST_WEIGHT = 1e12  # Empirical likelihood treats all weights far above the number of episodes alike.


def proven_max_weight(evidence: Evidence) -> float:
    """From the logging policy's floor, since no new probability is above 1. Without one it is infinite."""
    log = evidence.log
    floor = Actions(log.action_spec).discrete and (log._min_probability or _uniform_probability(log))
    if not floor or -math.log(floor) * evidence.horizon > math.log(LARGEST_WEIGHT):
        return math.inf
    return max(float(floor**-evidence.horizon), float(evidence.weights.max()))


def _uniform_probability(log: Log) -> float | None:
    """1 / K, if every row has that, to as many digits as it shows, and the log has no more actions than K."""
    assert log.probabilities is not None
    if (logged := float(log.probabilities[0])) != log.probabilities.min() or logged != log.probabilities.max():
        return None
    count, digits = round(1 / logged), len(np.format_float_positional(logged).partition(".")[2])
    exact = math.isclose(logged * count, 1, rel_tol=1e-6) or round(1 / count, digits) == logged
    return logged if exact and count >= max(np.prod(category_counts(log.action_spec), dtype=float), 2) else None
