"""The warnings that come with an estimate. Each `about_` function yields a sentence if there is cause for one."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import special

from tfrl.internal.aliases import Json
from tfrl.ope._bounds import possible_returns
from tfrl.ope._clusters import Clusters
from tfrl.ope._intervals import UNLOGGED, EpisodeWeights
from tfrl.ope._weighted_log import LARGEST_LOG_WEIGHT, WeightedLog


def against_any_interval(weighted: WeightedLog, clusters: Clusters | None) -> Iterator[str]:
    """Yields the reasons why no interval narrower than the whole range can be trusted."""
    if weighted.trained_on:
        yield (
            "The policy was trained on these rows, or on some of them, so it looks better here than it is. Judge it on "
            "rows that it hasn't seen: a later log, or the other part of log.split."
        )
    if clusters and clusters.count == 1:
        yield f"All rows have the same {clusters.name!r}. If they are independent all the same, pass cluster=False."


def contradicts_probabilities(weights: EpisodeWeights) -> bool:
    """Whether the mean weight is too far above 1 for the logged probabilities to be right."""
    return weights.mean - 1 > _tolerance(weights)


def about_episodes(weighted: WeightedLog) -> Iterator[str]:
    if cut := np.count_nonzero(weighted.cut_short):
        yield (
            f"{cut:,} of the {weighted.episodes.count:,} episodes are unfinished. Importance sampling and v_behavior "
            "count only the steps that were logged, while a model adds what would have followed."
        )


def about_actions(weighted: WeightedLog) -> Iterator[str]:
    if (share := weighted.unlogged_share) > UNLOGGED:
        yield f"{share:.1%} of the policy's actions are never taken in the log, so it can't say what they would earn."


def about_sample_size(weighted: WeightedLog) -> Iterator[str]:
    size, count = weighted.effective_sample_size, weighted.episodes.count
    if size == 0:
        yield "The effective sample size is 0: every logged episode has an action that the policy never takes."
    elif size < max(10, min(count / 2, 100), min(count / 20, 500)):
        cause = ", because a few large weights carry the estimate" * (size < count / 2)
        yield f"The effective sample size is small, {size:,.1f} of {count:,} episodes{cause}."
    if weighted.log_weights.max() > LARGEST_LOG_WEIGHT:
        yield "Weights above 1e130 were cut off there, except in the weighted estimate."


def about_mean_weight(weights: EpisodeWeights) -> Iterator[str]:
    if abs(weights.mean - 1) <= _tolerance(weights):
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


def about_cells(unlogged: float, weighted: WeightedLog) -> Iterator[str]:
    if unlogged > weighted.unlogged_share + 0.01:
        yield f"{unlogged:.1%} of the policy's actions are never logged in such a context, so the model guesses."


def about_horizon(
    weighted: WeightedLog, reward_range: tuple[float, float] | None, metrics: Mapping[str, Json]
) -> Iterator[str]:
    if weighted.gamma == 1 and not (weighted.limited or weighted.log.meta.time_limit):
        low, high = possible_returns(weighted, reward_range, weighted.episodes.longest)
        if metrics["lower"] < low[0] or metrics["upper"] > high[0]:
            yield (
                f"The policy's episodes may be longer than any in the log. Up to {weighted.horizon:,} steps were "
                "allowed for; if there is a time limit, read the log with time_limit."
            )


def about_range(value: float, low: float, high: float) -> Iterator[str]:
    slack = 1e-9 * (high - low)
    if not low - slack <= value <= high + slack:
        yield (
            f"The estimate, {value:.4g}, is outside the range that the rewards allow, {low:.4g} to {high:.4g} "
            "(see reward_range). It is reported as it is; the interval stays inside."
        )


def _tolerance(weights: EpisodeWeights) -> float:
    return max(float(special.stdtrit(len(weights.each) - 1, 0.999)) * weights.error, 0.011)
