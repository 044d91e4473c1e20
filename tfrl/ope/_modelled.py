"""The direct method, and doubly robust estimation (Dudík, Langford and Li, 2011; Jiang and Li, 2016)."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tfrl.internal import checks
from tfrl.ope import _diagnostics
from tfrl.ope._batch import BatchLike, PolicyLike, require_batch
from tfrl.ope._bounds import ReturnRange
from tfrl.ope._catalog_fit import CatalogFit, has_ids, suits_catalog_model
from tfrl.ope._cross_fit import CrossFit, ModelOptions, ModelValues
from tfrl.ope._estimator import OffPolicyEstimate
from tfrl.ope._importance import StandardEstimator
from tfrl.ope._intervals import Intervals, episode_weights, model_intervals, weighted_intervals, with_remainders
from tfrl.ope._offers import OfferTarget
from tfrl.ope._weighted_log import WeightedLog


class _ModelledEstimator(StandardEstimator):
    """An estimator with a model of the policy's action values. `DirectMethod` lists the options."""

    def __init__(
        self,
        policy: PolicyLike,
        gamma: float = 1.0,
        *,
        model: str = "auto",
        folds: int = 5,
        hidden_sizes: Sequence[int] = (64, 64),
        **options: Any,
    ) -> None:
        super().__init__(policy, gamma, **options)
        if model not in ("auto", "table", "network"):
            raise ValueError(f"model must be 'auto', 'table' or 'network', but is {model!r}.")
        sizes = tuple(checks.count("hidden_sizes", size) for size in hidden_sizes)
        folds, settings = checks.integer("folds", folds, 2), self._settings
        self._model_options = ModelOptions(model, folds, sizes, settings.reward_range, self._seed, settings.cluster)
        self._fitted: CrossFit | CatalogFit | None = None

    @np.errstate(under="ignore")
    def fit(self, log: BatchLike) -> Self:
        """Fits the model to the policy as it is now. Only `process`, and `estimate` of a single episode, need this.

        Args:
            log: A log or a mapping, with at least two episodes.

        Returns:
            The estimator itself.
        """
        require_batch(log)
        weighted = WeightedLog(self.policy, log, self.gamma)
        if obstacle := _ModelledEstimator.weighted_log_obstacle(self, weighted):
            raise ValueError(obstacle)
        self._fitted = self._fit(weighted)
        return self

    def weighted_log_obstacle(self, weighted: WeightedLog) -> str | None:
        """Internal: a model needs the policy's other actions too."""
        log = weighted.log
        if weighted.target.no_candidates or self._uses_catalog_model(weighted):
            return weighted.target.no_candidates
        if has_ids(log) or log.positions is not None or isinstance(weighted.target, OfferTarget):
            return "Only model='auto' reads ids, candidates and pages, for a policy or a function on a bandit's log."
        return None

    def _uses_catalog_model(self, weighted: WeightedLog) -> bool:
        return self._model_options.model == "auto" and suits_catalog_model(weighted)

    def _fit(self, weighted: WeightedLog) -> CrossFit | CatalogFit:
        return (CatalogFit if self._uses_catalog_model(weighted) else CrossFit)(weighted, self._model_options)

    def _weigh(self, batch: BatchLike) -> WeightedLog:
        return WeightedLog(self.policy, batch, self.gamma, None if self._fitted is None else self._fitted.source.log)

    def _values(self, weighted: WeightedLog) -> ModelValues:
        def compute() -> ModelValues:
            single = weighted.episodes.count == 1
            return (self._fitted if single and self._fitted else self._fit(weighted)).values(weighted)

        return weighted.cached(self._model_options, compute)

    def _process(self, weighted: WeightedLog) -> list[OffPolicyEstimate]:
        if (fitted := self._fitted) is None:
            raise ValueError(
                f"{type(self).__name__} judges single episodes with a model. Call fit(log) before process."
            )
        self._validate(weighted)
        weighted.cached(self._model_options, lambda: fitted.values(weighted))
        return super()._process(weighted)


class DirectMethod(_ModelledEstimator):
    """Values the policy with a model of rewards or, for episodes, of action values. It is as biased as the model.

    It has little variance, needs no logged probabilities, and judges deterministic continuous policies too.

    Args:
        policy: The policy to judge, in any form that `OffPolicyEstimator` takes but an array `[N]`.
        gamma: The discount.
        model: "table" or "network". "auto" takes the table where the log has ten rows for each of its cells,
            and `CatalogBandit`'s model where a bandit's log has items, ids, candidates, pages or over 256 arms.
        folds: How many parts the episodes are split into. Each is judged by a model of the others.
        hidden_sizes: The widths of the network's layers.
        **options: `confidence`, `reward_range`, `max_weight`, `cluster` and `seed`, as for `ImportanceSampling`.
    """

    _name = "dm"

    def check_can_estimate_for(self, batch: BatchLike) -> None:
        """Raises a `ValueError` for a multi-agent batch. This estimator doesn't need `action_prob`.

        Args:
            batch: A log or a mapping.
        """
        require_batch(batch)

    def _episode_values(self, weighted: WeightedLog) -> np.ndarray:
        return self._values(weighted).starts

    def _intervals(self, weighted: WeightedLog, possible: ReturnRange) -> Intervals:
        found = model_intervals(weighted, self._settings, possible, self._values(weighted))
        return with_remainders(found, weighted, possible)

    def _warnings(self, weighted: WeightedLog, possible: ReturnRange) -> Iterator[str]:
        yield from _diagnostics.about_cells(self._values(weighted).support.unlogged, weighted)
        # Over many steps any other policy's weights shrink towards 0. That is no fault, so it gets no warning.
        if weighted.has_weights and weighted.episodes.longest == 1:
            yield from _diagnostics.about_mean_weight(episode_weights(weighted, possible))


class DoublyRobust(_ModelledEstimator):
    """The direct method, corrected by its importance-weighted errors. Either the model or the weights may be wrong.

    Args:
        policy: As for `DirectMethod`, whose other arguments it also takes.

    Example:
        >>> tfrl.ope.DoublyRobust(bandit.policy).estimate(log).metrics["v_target"]
    """

    _name = "dr"

    def weighted_log_obstacle(self, weighted: WeightedLog) -> str | None:
        """Internal: this needs both weights and a model."""
        return weighted.target.no_weights or super().weighted_log_obstacle(weighted)

    def _episode_values(self, weighted: WeightedLog) -> np.ndarray:
        values = self._values(weighted)
        return values.starts + weighted.episodes.totals(weighted.weights * weighted.discounted(values.td_errors))

    def _intervals(self, weighted: WeightedLog, possible: ReturnRange) -> Intervals:
        found = weighted_intervals(weighted, self._settings, possible, self._values(weighted))
        return with_remainders(found, weighted, possible)
