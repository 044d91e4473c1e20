"""What a reader should know before trusting an estimate, in plain sentences."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from tfrl.ope._evidence import LARGEST_LOG_WEIGHT, Evidence
from tfrl.ope._intervals import UNLOGGED, Weights


def about_episodes(evidence: Evidence) -> Iterator[str]:
    if cut := np.count_nonzero(evidence.cut_short):
        yield (
            f"{cut:,} of the {evidence.episodes.count:,} episodes are unfinished. Importance sampling and v_behavior "
            "count only the steps that were logged, while a model adds what would have followed."
        )


def about_actions(evidence: Evidence) -> Iterator[str]:
    if (share := evidence.unlogged_share) > UNLOGGED:
        yield f"{share:.1%} of the policy's actions are never taken in the log, so it can't say what they would earn."


def about_sample_size(evidence: Evidence) -> Iterator[str]:
    size, count = evidence.effective_sample_size, evidence.episodes.count
    if size == 0:
        yield "The effective sample size is 0: every logged episode has an action that the policy never takes."
    elif size < max(10, min(count / 2, 100), min(count / 20, 500)):
        cause = ", because a few large weights carry the estimate" * (size < count / 2)
        yield f"The effective sample size is small, {size:,.1f} of {count:,} episodes{cause}."
    if evidence.log_weights.max() > LARGEST_LOG_WEIGHT:
        yield "Weights above 1e130 were cut off there, except in the weighted estimate."


def about_mean_weight(weights: Weights) -> Iterator[str]:
    by_chance = special.stdtrit(len(weights.excess) - 1, 0.999) * weights.error
    if abs(weights.mean - 1) <= max(by_chance, 0.01):
        return
    if weights.mean < 1:
        yield (
            f"The mean weight is {weights.mean:.3g}, far below 1: the policy takes actions that the log seldom or "
            "never could have, or the logged probabilities are too high."
        )
    else:
        yield (
            f"The mean weight is {weights.mean:.3g}, far above 1: the logged probabilities seem too low, or the "
            "policy has more actions than it was given. The interval relies on them."
        )


def about_range(value: float, low: float, high: float) -> Iterator[str]:
    slack = 1e-9 * (high - low)
    if not low - slack <= value <= high + slack:
        yield (
            f"The estimate, {value:.4g}, is outside the range that the rewards allow, {low:.4g} to {high:.4g} "
            "(see reward_range). It is reported as it is; the interval stays inside."
        )
