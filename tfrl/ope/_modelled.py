"""The direct method, and doubly robust estimation (Dudík, Langford and Li, 2011; Jiang and Li, 2016)."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tfrl.internal import checks
from tfrl.ope import _diagnostics
from tfrl.ope._batch import require_batch
from tfrl.ope._cross_fit import CrossFit, Recipe, Values
from tfrl.ope._estimator import OffPolicyEstimate
from tfrl.ope._evidence import Evidence
from tfrl.ope._intervals import Intervals, episode_weights, model_intervals, weighted_intervals, with_remainders
from tfrl.ope._ranges import Range
from tfrl.ope._standard import StandardEstimator


class _ModelledEstimator(StandardEstimator):
    """An estimator with a model of the policy's action values.

    Args:
        model: "table" or "network". "auto" takes the table where the log has ten rows for each of its cells.
        folds: How many parts the episodes are split into. Each is judged by a model of the others.
        hidden_sizes: The widths of the network's layers.
        **options: `confidence`, `reward_range`, `max_weight`, `cluster` and `seed`.
    """

    def __init__(
        self,
        policy: Any,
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
        self._recipe = Recipe(
            model,
            checks.integer("folds", folds, 2),
            sizes,
            self._settings.reward_range,
            self._seed,
            self._settings.cluster,
        )
        self._fitted: CrossFit | None = None

    @np.errstate(under="ignore")
    def fit(self, log: Any) -> Self:
        """Fits the model that `process` and single episodes need, to the policy as it is now."""
        require_batch(log)
        evidence = Evidence(self.policy, log, self.gamma)
        if evidence.target.no_options:
            raise ValueError(evidence.target.no_options)
        self._fitted = CrossFit(evidence, self._recipe)
        return self

    def _obstacle(self, evidence: Evidence) -> str | None:
        return evidence.target.no_options

    def _evidence(self, batch: Any) -> Evidence:
        return Evidence(self.policy, batch, self.gamma, None if self._fitted is None else self._fitted.source.log)

    def _values(self, evidence: Evidence) -> Values:
        def compute() -> Values:
            single = evidence.episodes.count == 1
            return (self._fitted if single and self._fitted else CrossFit(evidence, self._recipe)).values(evidence)

        return evidence.once(self._recipe, compute)

    def _process(self, evidence: Evidence) -> list[OffPolicyEstimate]:
        if (fitted := self._fitted) is None:
            raise ValueError(
                f"{type(self).__name__} judges single episodes with a model. Call fit(log) before process."
            )
        self._admit(evidence)
        evidence.once(self._recipe, lambda: fitted.values(evidence))
        return super()._process(evidence)


class DirectMethod(_ModelledEstimator):
    """Believes a model of rewards, or for episodes of action values. It is steady, but as biased as the model.

    It needs no logged probabilities, and judges deterministic policies with continuous actions too.
    """

    _name = "dm"

    def check_can_estimate_for(self, batch: Any) -> None:
        """Raises a `ValueError` for a multi-agent batch."""
        require_batch(batch)

    def _each(self, evidence: Evidence) -> np.ndarray:
        return self._values(evidence).starts

    def _intervals(self, evidence: Evidence, possible: Range) -> Intervals:
        found = model_intervals(evidence, self._settings, possible, self._values(evidence))
        return with_remainders(found, evidence, possible)

    def _warnings(self, evidence: Evidence, possible: Range) -> Iterator[str]:
        yield from _diagnostics.about_cells(self._values(evidence).support.unlogged, evidence)
        # Over many steps weights fade for any other policy, which is when a model is of most use.
        if evidence.has_weights and evidence.episodes.longest == 1:
            yield from _diagnostics.about_mean_weight(episode_weights(evidence, possible))


class DoublyRobust(_ModelledEstimator):
    """The direct method, plus its errors under importance weights. Either the model or the weights may be wrong."""

    _name = "dr"

    def _obstacle(self, evidence: Evidence) -> str | None:
        return evidence.target.no_weights or evidence.target.no_options

    def _each(self, evidence: Evidence) -> np.ndarray:
        values = self._values(evidence)
        return values.starts + evidence.episodes.totals(evidence.weights * evidence.discounted(values.surprises))

    def _intervals(self, evidence: Evidence, possible: Range) -> Intervals:
        found = weighted_intervals(evidence, self._settings, possible, self._values(evidence))
        return with_remainders(found, evidence, possible)
