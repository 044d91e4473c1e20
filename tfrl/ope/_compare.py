"""Several policies and estimators against the logging policy."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from tfrl.ope._estimator import OffPolicyEstimator
from tfrl.ope._evidence import Evidence
from tfrl.ope._importance import ImportanceSampling, WeightedImportanceSampling
from tfrl.ope._modelled import DirectMethod, DoublyRobust
from tfrl.ope._standard import StandardEstimator, metrics_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ESTIMATORS: dict[str, type[StandardEstimator]] = {
    kind._name: kind for kind in (ImportanceSampling, WeightedImportanceSampling, DirectMethod, DoublyRobust)
}
_TRUSTED = ["dr", "wis", "is", "dm"]  # The first that was run gives the verdict.
_MODEL_OPTIONS = ("model", "folds", "hidden_sizes")


class Report:
    """What `compare` found. It prints as a table.

    Attributes:
        metrics: By the policy's name, and then by the estimator's.
        verdicts: By the policy's name: "better", "worse" or "can't tell".
    """

    def __init__(self, metrics: dict[str, dict[str, dict[str, Any]]], confidence: float) -> None:
        self.metrics, self._confidence = metrics, confidence
        self._judges = {name: next(e for e in [*_TRUSTED, *found] if e in found) for name, found in metrics.items()}
        self.verdicts = {name: _verdict(metrics[name][judge]) for name, judge in self._judges.items()}

    def to_frame(self) -> pd.DataFrame:
        """A row for each policy and estimator, with the metrics and the policy's verdict."""
        return pd.DataFrame(
            {"policy": name, "estimator": estimator, **metrics, "verdict": self.verdicts[name]}
            for name, found in self.metrics.items()
            for estimator, metrics in found.items()
        )

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draws each estimate with its interval, on `ax` or in a new pyplot figure, and returns the figure."""
        from tfrl import _plots

        ax, frame = _plots.axes_or_new(ax), self.to_frame()
        _plots.estimates(ax, frame, f"value, with its {self._level} interval")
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
        lines = [f"The logging policy earned {earned} an episode, over {frame.episodes[0]:,} episodes.", ""]
        for cells in rows:
            pairs = enumerate(zip(cells, widths, strict=True))
            lines.append("  ".join(cell.ljust(width) if i < 2 else cell.rjust(width) for i, (cell, width) in pairs))
        for name, found in self.metrics.items():
            judge = self._judges[name]
            caveat = ", whose interval leaves out the model's bias" * (judge == "dm")
            lines += ["", f"{name}: {self.verdicts[name]} (by {judge}{caveat})"]
            for warning in dict.fromkeys(warning for metrics in found.values() for warning in metrics["warnings"]):
                lines += textwrap.wrap(warning, 100, initial_indent="  - ", subsequent_indent="    ")
        return "\n".join(lines)

    @property
    def _level(self) -> str:
        return f"{100 * self._confidence:g}%"


def compare(
    log: Any, policies: Any, gamma: float = 1.0, estimators: Sequence[Any] | None = None, **options: Any
) -> Report:
    """Judges each policy against the one that wrote the log.

    A policy is better or worse if the interval of its difference leaves out 0. That interval is doubly robust's,
    or failing that the first of the weighted, the plain and the direct estimate.

    Args:
        log: A `Log`, on which no policy was trained.
        policies: From a name to a policy, in any form that `OffPolicyEstimator` takes.
        gamma: The discount.
        estimators: Of "is", "wis", "dm" and "dr", or classes. By default, all that can judge the policy from this log.
        **options: Of the estimators, such as `confidence` and `reward_range`.
    """
    if not (isinstance(policies, Mapping) and policies):
        raise TypeError(f"policies must map names to policies, as in {{'new': bandit.policy}}, but is {policies!r}.")
    kinds = list(ESTIMATORS.values()) if estimators is None else estimator_classes(estimators)
    found = {
        name: _estimates(log, policy, gamma, kinds, options, estimators is None) for name, policy in policies.items()
    }
    return Report(found, options.get("confidence", 0.95))


def estimator_classes(estimators: Any) -> list[type[OffPolicyEstimator]]:
    given = [estimators] if isinstance(estimators, str | type) else list(estimators)
    kinds = [ESTIMATORS.get(one.lower(), one) if isinstance(one, str) else one for one in given]
    if not (kinds and all(isinstance(kind, type) and issubclass(kind, OffPolicyEstimator) for kind in kinds)):
        raise ValueError(f"estimators must be some of {list(ESTIMATORS)}, or estimator classes, but is {estimators!r}.")
    return kinds  # type: ignore[return-value]


def _estimates(
    log: Any, policy: Any, gamma: float, kinds: Sequence[Any], options: dict[str, Any], optional: bool
) -> dict[str, dict[str, Any]]:
    found, evidence, refusals = {}, None, []
    for kind in kinds:
        own = options if issubclass(kind, StandardEstimator) else {}
        if not issubclass(kind, DirectMethod | DoublyRobust):
            own = {name: value for name, value in own.items() if name not in _MODEL_OPTIONS}
        estimator = kind(policy, gamma, **own)
        if kind not in ESTIMATORS.values():
            name, metrics = (
                estimator.estimate(log) if isinstance(estimator, StandardEstimator) else _averaged(estimator, log)
            )
            found[name] = metrics
            continue
        if not optional:
            estimator.check_can_estimate_for(log)
        evidence = evidence or Evidence(policy, log, estimator.gamma)
        if optional and (refusal := _refusal(estimator, evidence)):
            refusals.append(refusal)
        else:
            found[kind._name] = estimator._judge(evidence).metrics
    if not found:
        raise ValueError(f"No estimator can judge this policy from this log. {' '.join(dict.fromkeys(refusals))}")
    return found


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


def _verdict(metrics: Mapping[str, Any]) -> str:
    return "better" if metrics["delta_lower"] > 0 else "worse" if metrics["delta_upper"] < 0 else "can't tell"


def _number(value: float, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.4g}"


def _span(low: float, high: float, sign: str = "") -> str:
    return "-" if math.isnan(low) else f"{_number(low, sign)} to {_number(high, sign)}"
