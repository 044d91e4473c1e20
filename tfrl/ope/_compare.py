"""Several policies and estimators against the logging policy."""

import functools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tfrl.ope import _diagnostics, _ranges
from tfrl.ope._estimator import OffPolicyEstimator
from tfrl.ope._evidence import Evidence
from tfrl.ope._importance import ImportanceSampling, WeightedImportanceSampling
from tfrl.ope._intervals import episode_weights
from tfrl.ope._modelled import DirectMethod, DoublyRobust
from tfrl.ope._standard import StandardEstimator, metrics_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ESTIMATORS: dict[str, type[StandardEstimator]] = {
    kind._name: kind for kind in (ImportanceSampling, WeightedImportanceSampling, DirectMethod, DoublyRobust)
}
_TRUSTED = ["dr", "wis", "is"]  # The first that was run gives the verdict.
_UNSURE, _CONFIDENCE = "can't tell", 0.95
_MODEL_OPTIONS = ("model", "folds", "hidden_sizes")


class _Verdict(NamedTuple):
    word: str
    grounds: str


class Report:
    """What `compare` found. It prints as a table.

    Attributes:
        metrics: By the policy's name, and then by the estimator's.
        verdicts: By the policy's name: "better", "worse" or "can't tell".
        cluster: The column whose rows weren't taken to be independent, or None.
    """

    def __init__(
        self, metrics: dict[str, dict[str, dict[str, Any]]], verdicts: Mapping[str, _Verdict], confidence: float
    ) -> None:
        self.metrics, self._confidence = metrics, confidence
        self.verdicts = {name: verdict.word for name, verdict in verdicts.items()}
        self._grounds = {name: verdict.grounds for name, verdict in verdicts.items()}
        named = (one["cluster"] for found in metrics.values() for one in found.values() if "cluster" in one)
        self.cluster: str | None = next(named, None)

    def to_frame(self) -> pd.DataFrame:
        """A row for each policy and estimator, with the metrics and the policy's verdict."""
        return pd.DataFrame(
            {"policy": name, "estimator": estimator, **metrics, "verdict": self.verdicts[name]}
            for name, found in self.metrics.items()
            for estimator, metrics in found.items()
        )

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draws each estimate with its interval, on `ax` or in a new pyplot figure, and returns the figure."""
        from tfrl.internal import plots

        ax, frame = plots.axes_or_new(ax), self.to_frame()
        plots.estimates(ax, frame, f"value, with its {self._level} interval")
        return ax.figure  # type: ignore[return-value]

    def __repr__(self) -> str:
        frame = self.to_frame()
        rows = [
            ["policy", "estimator", "value", f"{self._level} interval", "difference", f"{self._level} interval", "ESS"]
        ]
        for row in frame.itertuples():
            value = [_number(row.v_target), _span(row.lower, row.upper)]
            delta = [_number(row.v_delta, "+"), _span(row.delta_lower, row.delta_upper, "+")]
            size = "-" if math.isnan(row.effective_sample_size) else f"{row.effective_sample_size:,.0f}"
            rows.append([str(row.policy), row.estimator, *value, *delta, size])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        earned = _number(frame.v_behavior[0])
        lines = [f"The logging policy earned {earned} an episode, over {frame.episodes[0]:,} episodes."]
        if self.cluster is not None:
            lines.append(f"The intervals allow for episodes with the same {self.cluster!r} being alike.")
        lines.append("")
        for cells in rows:
            pairs = enumerate(zip(cells, widths, strict=True))
            lines.append("  ".join(cell.ljust(width) if i < 2 else cell.rjust(width) for i, (cell, width) in pairs))
        for name, found in self.metrics.items():
            lines += ["", f"{name}: {self.verdicts[name]} ({self._grounds[name]})"]
            for warning in dict.fromkeys(warning for metrics in found.values() for warning in metrics["warnings"]):
                lines += textwrap.wrap(warning, 100, initial_indent="  - ", subsequent_indent="    ")
        return "\n".join(lines)

    @property
    def _level(self) -> str:
        return f"{100 * self._confidence:g}%"


@np.errstate(under="ignore")
def compare(
    log: Any, policies: Any, gamma: float = 1.0, estimators: Sequence[Any] | None = None, **options: Any
) -> Report:
    """Judges each policy against the one that wrote the log.

    A policy is better or worse if the interval of its difference leaves out 0. That interval is doubly robust's,
    or failing that the weighted or the plain estimate's. With several policies it is widened, so that the chance of any
    wrong verdict is at most 1 - `confidence`. There is no verdict on rows that the policy was trained on, nor from the
    direct method, unless that alone is asked for.

    Args:
        log: A `Log`.
        policies: From a name to a policy, in any form that `OffPolicyEstimator` takes.
        gamma: The discount.
        estimators: Of "is", "wis", "dm" and "dr", or classes. By default, all that can judge the policy from this log.
        **options: Of the estimators, such as `confidence`, `reward_range` and `cluster`.
    """
    if not (isinstance(policies, Mapping) and policies):
        raise TypeError(f"policies must map names to policies, as in {{'new': bandit.policy}}, but is {policies!r}.")
    kinds = list(ESTIMATORS.values()) if estimators is None else estimator_classes(estimators)
    metrics, verdicts = {}, {}
    for name, policy in policies.items():
        trial = _Trial(log, policy, gamma, options)
        metrics[name] = trial.run(kinds, optional=estimators is None)
        verdicts[name] = trial.verdict(rivals=len(policies))
    return Report(metrics, verdicts, options.get("confidence", _CONFIDENCE))


def estimator_classes(estimators: Any) -> list[type[OffPolicyEstimator]]:
    given = [estimators] if isinstance(estimators, str | type) else list(estimators)
    kinds = [ESTIMATORS.get(one.lower(), one) if isinstance(one, str) else one for one in given]
    if not (kinds and all(isinstance(kind, type) and issubclass(kind, OffPolicyEstimator) for kind in kinds)):
        raise ValueError(f"estimators must be some of {list(ESTIMATORS)}, or estimator classes, but is {estimators!r}.")
    return kinds  # type: ignore[return-value]


class _Trial:
    """One policy before the estimators."""

    def __init__(self, log: Any, policy: Any, gamma: float, options: dict[str, Any]) -> None:
        self._log, self._policy, self._gamma, self._options = log, policy, gamma, options
        self._kinds: dict[str, Any] = {}
        self._found: dict[str, dict[str, Any]] = {}

    def run(self, kinds: Sequence[Any], *, optional: bool) -> dict[str, dict[str, Any]]:
        """Each estimator's metrics. If they are `optional`, one that can't judge the policy is left out."""
        refusals, self._asked = [], not optional
        for kind in kinds:
            estimator = self._estimator(kind)
            if optional and (refusal := _refusal(estimator, self._evidence)):
                refusals.append(refusal)
                continue
            name, metrics = self._estimate(estimator)
            self._kinds[name], self._found[name] = kind, metrics
        if not self._found:
            raise ValueError(f"No estimator can judge this policy from this log. {' '.join(dict.fromkeys(refusals))}")
        return self._found

    def verdict(self, rivals: int) -> _Verdict:
        """After `run`, as one of that many."""
        judge = next((name for name in [*_TRUSTED, *self._found] if name in self._found and name != "dm"), "dm")
        kind, word = self._kinds[judge], _word(self._found[judge])
        if issubclass(kind, StandardEstimator) and (objection := self._objection(judge)):
            return _Verdict(_UNSURE, objection)
        grounds = f"by {judge}" + ", whose interval leaves out the model's bias" * (judge == "dm")
        if rivals > 1 and word != _UNSURE:  # Bonferroni's correction.
            confidence = 1 - (1 - self._options.get("confidence", _CONFIDENCE)) / rivals
            _, joint = self._estimate(self._estimator(kind, confidence=confidence))
            if (word := _word(joint)) == _UNSURE:
                span = _span(joint["delta_lower"], joint["delta_upper"], "+")
                grounds += f": allowing for {rivals} candidates, the difference is {span}"
        return _Verdict(word, grounds)

    @functools.cached_property
    def _evidence(self) -> Evidence:
        return Evidence(self._policy, self._log, float(self._gamma))

    def _estimator(self, kind: Any, **changes: Any) -> Any:
        own = self._options | changes if issubclass(kind, StandardEstimator) else {}
        if not issubclass(kind, DirectMethod | DoublyRobust):
            own = {name: value for name, value in own.items() if name not in _MODEL_OPTIONS}
        return kind(self._policy, self._gamma, **own)

    def _estimate(self, estimator: Any) -> tuple[str, dict[str, Any]]:
        if not isinstance(estimator, StandardEstimator):
            return _averaged(estimator, self._log)
        if type(estimator) not in ESTIMATORS.values():
            return estimator.estimate(self._log)
        estimator.check_can_estimate_for(self._log)
        return estimator._judge(self._evidence)

    def _objection(self, judge: str) -> str | None:
        evidence = self._evidence
        if evidence.trained_on:
            return "it was trained on these rows"
        if judge == "dm":
            alone = self._asked and len(self._found) == 1
            return None if alone else "only dm could judge it, and a model alone may be far off, however sure it seems"
        possible = _ranges.possible(evidence, self._options.get("reward_range"))
        if evidence.episodes.count > 1 and _diagnostics.contradicts_probabilities(episode_weights(evidence, possible)):
            return "the logged probabilities can't be right"
        return None


def _averaged(estimator: OffPolicyEstimator, log: Any) -> tuple[str, dict[str, Any]]:
    """A user's estimator judges one episode at a time. The mean of its numbers has no interval."""
    estimator.process(log)
    names, metrics = zip(*estimator.get_metrics(), strict=True)
    means = pd.DataFrame(metrics).mean(numeric_only=True).to_dict()
    behavior, target = (means.get(key, math.nan) for key in ("v_behavior", "v_target"))
    return names[0], means | metrics_of(behavior, target, math.nan, len(names))


def _refusal(estimator: StandardEstimator, evidence: Evidence) -> str | None:
    if evidence.log.probabilities is None and not isinstance(estimator, DirectMethod):
        return "Importance sampling needs the logged probabilities, 'action_prob'."
    if evidence.episodes.count == 1 and isinstance(estimator, DirectMethod | DoublyRobust):
        return "A model needs more than one episode."
    return estimator._obstacle(evidence)


def _word(metrics: Mapping[str, Any]) -> str:
    return "better" if metrics["delta_lower"] > 0 else "worse" if metrics["delta_upper"] < 0 else _UNSURE


def _number(value: float, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.4g}"


def _span(low: float, high: float, sign: str = "") -> str:
    return "-" if math.isnan(low) else f"{_number(low, sign)} to {_number(high, sign)}"
