"""Comparing policies with the logging policy: once, or repeatedly while an agent trains."""

import functools
import math
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from tfrl.base.agent import BaseAgent
from tfrl.internal import checks
from tfrl.internal.aliases import Json
from tfrl.logs import Log, ScannedLog
from tfrl.ope import _diagnostics
from tfrl.ope._batch import BatchLike, PolicyLike
from tfrl.ope._bounds import possible_returns
from tfrl.ope._estimator import OffPolicyEstimator
from tfrl.ope._importance import ImportanceSampling, StandardEstimator, WeightedImportanceSampling, metrics_of
from tfrl.ope._independent import IndependentImportanceSampling
from tfrl.ope._intervals import episode_weights
from tfrl.ope._modelled import DirectMethod, DoublyRobust
from tfrl.ope._scanned import weigh_pieces
from tfrl.ope._weighted_log import WeightedLog

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ESTIMATORS: dict[str, type[StandardEstimator]] = {
    "is": ImportanceSampling,
    "wis": WeightedImportanceSampling,
    "dm": DirectMethod,
    "dr": DoublyRobust,
    "iips": IndependentImportanceSampling,
}
Estimators: TypeAlias = Sequence[str | type[OffPolicyEstimator]]
_TRUSTED = ["dr", "wis", "is"]  # The first that was run gives the verdict.
_ENOUGH_PAGES = 100  # With a smaller effective sample size than this, iips gives it instead.
_UNSURE, _CONFIDENCE = "can't tell", 0.95
_MODEL_OPTIONS = ("model", "folds", "hidden_sizes")


class _Verdict(NamedTuple):
    word: str
    grounds: str


class Report:
    """The result of `compare`. It prints as a table.

    Attributes:
        metrics: Each estimate's metrics, by the policy's name and then by the estimator's.
        verdicts: "better", "worse" or "can't tell", by the policy's name.
        cluster: The column whose rows weren't taken to be independent, or None.
    """

    def __init__(
        self,
        metrics: dict[str, dict[str, dict[str, Json]]],
        verdicts: Mapping[str, _Verdict],
        confidence: float,
        pages: bool = False,
    ) -> None:
        self.metrics, self._confidence, self._pages = metrics, confidence, pages
        self.verdicts = {name: verdict.word for name, verdict in verdicts.items()}
        self._grounds = {name: verdict.grounds for name, verdict in verdicts.items()}
        named = (one["cluster"] for found in metrics.values() for one in found.values() if "cluster" in one)
        self.cluster: str | None = next(named, None)

    def to_frame(self) -> pd.DataFrame:
        """Puts the estimates in a table.

        Returns:
            A row for each policy and estimator, with the metrics and the policy's verdict.
        """
        return pd.DataFrame(
            {"policy": name, "estimator": estimator, **metrics, "verdict": self.verdicts[name]}
            for name, found in self.metrics.items()
            for estimator, metrics in found.items()
        )

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draws each estimate with its interval.

        Args:
            ax: The axes to draw on. By default, those of a new pyplot figure.

        Returns:
            The figure.
        """
        from tfrl.internal import plots

        ax, frame = plots.axes_or_new(ax), self.to_frame()
        plots.estimates(ax, frame, f"value, with its {self._level} interval")
        return ax.figure  # type: ignore[return-value]

    def __repr__(self) -> str:
        frame = self.to_frame()
        interval = f"{self._level} interval"
        rows = [["policy", "estimator", "value", interval, "difference", interval, "ESS"]]
        for row in frame.itertuples():
            value = [_number(row.v_target), _span(row.lower, row.upper)]
            delta = [_number(row.v_delta, "+"), _span(row.delta_lower, row.delta_upper, "+")]
            size = "-" if math.isnan(row.effective_sample_size) else f"{row.effective_sample_size:,.0f}"
            rows.append([str(row.policy), row.estimator, *value, *delta, size])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        earned = _number(frame.v_behavior[0])
        one, many = ("a page", "pages") if self._pages else ("an episode", "episodes")
        lines = [f"The logging policy earned {earned} {one}, over {frame.episodes[0]:,} {many}."]
        if self.cluster is not None:
            lines.append(f"The intervals allow for {many} with the same {self.cluster!r} being alike.")
        lines.append("")
        for cells in rows:
            pairs = enumerate(zip(cells, widths, strict=True))
            lines.append("  ".join(cell.ljust(width) if i < 2 else cell.rjust(width) for i, (cell, width) in pairs))
        for name, found in self.metrics.items():
            lines += ["", f"{name}: {self.verdicts[name]} ({self._grounds[name]})"]
            shown = [found["iips"]] if self._grounds[name].startswith("by iips") else found.values()
            for warning in dict.fromkeys(warning for metrics in shown for warning in metrics["warnings"]):
                lines += textwrap.wrap(warning, 100, initial_indent="  - ", subsequent_indent="    ")
        return "\n".join(lines)

    @property
    def _level(self) -> str:
        return f"{100 * self._confidence:g}%"


@np.errstate(under="ignore")
def compare(
    log: BatchLike,
    policies: Mapping[str, PolicyLike],
    gamma: float = 1.0,
    estimators: Estimators | None = None,
    **options: Any,
) -> Report:
    """Judges each policy against the one that wrote the log.

    A policy is better or worse if the interval of its difference leaves out 0. That interval is doubly robust's, or
    failing that the weighted or the plain estimate's. With several policies it is widened, so that the probability of
    any wrong verdict is at most 1 - `confidence`. There is no verdict on rows that the policy was trained on, nor from
    the direct method, unless that alone is asked for. For pages it is that of "iips" where the others' effective sample
    size is below 100.

    Args:
        log: A `Log`; or for "is" and "wis", the result of `tfrl.logs.scan`.
        policies: Maps names to policies, in any form that `OffPolicyEstimator` takes.
        gamma: The discount.
        estimators: Some of "is", "wis", "dm", "dr" and for pages "iips", or classes. By default, all that can
            judge from this log.
        **options: Passed to the estimators, such as `confidence`, `reward_range` and `cluster`.

    Returns:
        The estimates and the verdicts.

    Example:
        >>> report = tfrl.ope.compare(log, {"new": bandit.policy})
        >>> print(report.verdicts["new"])
    """
    if not (isinstance(policies, Mapping) and policies):
        raise TypeError(f"policies must map names to policies, as in {{'new': bandit.policy}}, but is {policies!r}.")
    pages = log.has_pages if isinstance(log, Log) else "slate" in getattr(log, "roles", ())
    kinds = estimator_classes(
        [name for name in ESTIMATORS if pages or name != "iips"] if estimators is None else estimators
    )
    metrics, verdicts = {}, {}
    for name, policy in policies.items():
        trial = _Trial(log, policy, gamma, options)
        metrics[name] = trial.run(kinds, optional=estimators is None)
        verdicts[name] = trial.verdict(rivals=len(policies))
    return Report(metrics, verdicts, options.get("confidence", _CONFIDENCE), pages)


def estimator_classes(estimators: Estimators | str | type) -> list[type[OffPolicyEstimator]]:
    given = [estimators] if isinstance(estimators, str | type) else list(estimators)
    kinds = [ESTIMATORS.get(one.lower(), one) if isinstance(one, str) else one for one in given]
    if not (kinds and all(isinstance(kind, type) and issubclass(kind, OffPolicyEstimator) for kind in kinds)):
        raise ValueError(f"estimators must be some of {list(ESTIMATORS)}, or estimator classes, but is {estimators!r}.")
    return kinds  # type: ignore[return-value]


class _Trial:
    """Runs the estimators on one policy, and gives its verdict."""

    def __init__(self, log: BatchLike, policy: PolicyLike, gamma: float, options: dict[str, Any]) -> None:
        self._log, self._policy, self._gamma, self._options = log, policy, gamma, options
        self._kinds: dict[str, type[OffPolicyEstimator]] = {}
        self._found: dict[str, dict[str, Json]] = {}

    def run(self, kinds: Sequence[type[OffPolicyEstimator]], *, optional: bool) -> dict[str, dict[str, Json]]:
        """Each estimator's metrics. If they are `optional`, one that can't judge the policy is left out."""
        refusals, self._asked = [], not optional
        for kind in kinds:
            estimator = self._estimator(kind)
            if (
                optional
                and isinstance(estimator, StandardEstimator)
                and (refusal := _refusal(estimator, self._weighted))
            ):
                refusals.append(refusal)
                continue
            name, metrics = self._estimate(estimator)
            self._kinds[name], self._found[name] = kind, metrics
        if not self._found:
            raise ValueError(f"No estimator can judge this policy from this log. {' '.join(dict.fromkeys(refusals))}")
        return self._found

    def verdict(self, rivals: int) -> _Verdict:
        """The verdict after `run`. `rivals` is how many policies are being compared, this one included."""
        judge = next((name for name in [*_TRUSTED, *self._found] if name in self._found and name != "dm"), "dm")
        if "iips" in self._found and self._found[judge]["effective_sample_size"] < _ENOUGH_PAGES:
            judge = "iips"
        kind, word = self._kinds[judge], _word(self._found[judge])
        if issubclass(kind, StandardEstimator) and (objection := self._objection(judge)):
            return _Verdict(_UNSURE, objection)
        grounds = f"by {judge}" + ", whose interval leaves out the model's bias" * (judge == "dm")
        grounds += ", which takes a page's slots as independent" * (judge == "iips")
        if rivals > 1 and word != _UNSURE:  # Bonferroni's correction.
            confidence = 1 - (1 - self._options.get("confidence", _CONFIDENCE)) / rivals
            _, joint = self._estimate(self._estimator(kind, confidence=confidence))
            if (word := _word(joint)) == _UNSURE:
                span = _span(joint["delta_lower"], joint["delta_upper"], "+")
                grounds += f": allowing for {rivals} candidates, the difference is {span}"
        return _Verdict(word, grounds)

    @functools.cached_property
    def _weighted(self) -> WeightedLog:
        if isinstance(self._log, ScannedLog):
            return weigh_pieces(self._policy, self._log, float(self._gamma), self._options.get("cluster"))
        return WeightedLog(self._policy, self._log, float(self._gamma))

    def _estimator(self, kind: type[OffPolicyEstimator], **changes: float) -> OffPolicyEstimator:
        own = self._options | changes if issubclass(kind, StandardEstimator) else {}
        if not issubclass(kind, DirectMethod | DoublyRobust):
            own = {name: value for name, value in own.items() if name not in _MODEL_OPTIONS}
        return kind(self._policy, self._gamma, **own)

    def _estimate(self, estimator: OffPolicyEstimator) -> tuple[str, dict[str, Json]]:
        if not isinstance(estimator, StandardEstimator):
            return _averaged(estimator, self._log)
        if type(estimator) not in ESTIMATORS.values():
            return estimator.estimate(self._log)
        if not isinstance(self._log, ScannedLog):
            estimator.check_can_estimate_for(self._log)
        return estimator.estimate_weighted_log(self._weighted)

    def _objection(self, judge: str) -> str | None:
        """The reason why the interval of the estimator `judge` can't give a verdict, or None."""
        weighted = self._weighted
        if weighted.trained_on:
            return "it was trained on these rows"
        if judge == "dm":
            alone = self._asked and len(self._found) == 1
            return None if alone else "only dm could judge it, and a model alone may be far off, however sure it seems"
        possible = possible_returns(weighted, self._options.get("reward_range"))
        if weighted.episodes.count > 1 and _diagnostics.contradicts_probabilities(episode_weights(weighted, possible)):
            return "the logged probabilities can't be right"
        return None


def _averaged(estimator: OffPolicyEstimator, log: BatchLike) -> tuple[str, dict[str, Json]]:
    """A user's estimator judges one episode at a time. The mean of its numbers has no interval."""
    estimator.process(log)
    names, metrics = zip(*estimator.get_metrics(), strict=True)
    means = pd.DataFrame(metrics).mean(numeric_only=True).to_dict()
    behavior, target = (means.get(key, math.nan) for key in ("v_behavior", "v_target"))
    return names[0], means | metrics_of(behavior, target, math.nan, len(names))


def _refusal(estimator: StandardEstimator, weighted: WeightedLog) -> str | None:
    if weighted.log.probabilities is None and not isinstance(estimator, DirectMethod):
        return "Importance sampling needs the logged probabilities, 'action_prob'."
    if weighted.episodes.count == 1 and isinstance(estimator, DirectMethod | DoublyRobust):
        return "A model needs more than one episode."
    return estimator.weighted_log_obstacle(weighted)


def _word(metrics: Mapping[str, Json]) -> str:
    return "better" if metrics["delta_lower"] > 0 else "worse" if metrics["delta_upper"] < 0 else _UNSURE


def _number(value: float, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.4g}"


def _span(low: float, high: float, sign: str = "") -> str:
    return "-" if math.isnan(low) else f"{_number(low, sign)} to {_number(high, sign)}"


class EstimateCallback:
    """A callback for `tfrl.train` and `tfrl.train_offline` that judges the agent from a log each time it is called.

    Args:
        log: Rows that the agent doesn't train on.
        estimators: As for `compare`. Those with a model fit it anew in each call.
        policy: Which of the agent's policies to judge: "policy", "collect_policy" or "greedy_policy".
        gamma: The discount. By default the agent's own.
        verbose: Whether to print a line for each estimate, on standard error.
        **options: Passed to the estimators.

    Example:
        >>> tfrl.train_offline(agent, training_log, callbacks=[tfrl.ope.EstimateCallback(held_out)])
    """

    def __init__(
        self,
        log: Log,
        estimators: Estimators = ("wis",),
        *,
        policy: str = "collect_policy",
        gamma: float | None = None,
        verbose: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(log, Log):
            raise TypeError(f"log must be a Log, as from tfrl.logs.read, but is {type(log).__name__}.")
        if policy not in ("policy", "collect_policy", "greedy_policy"):
            raise ValueError(f"policy must be 'policy', 'collect_policy' or 'greedy_policy', but is {policy!r}.")
        self._log, self._estimators, self._policy, self._options = log, estimator_classes(estimators), policy, options
        self._gamma, self._verbose = gamma, checks.flag("verbose", verbose)
        self._rows: list[dict[str, Json]] = []

    def __call__(self, agent: BaseAgent, metrics: Mapping[str, Json]) -> None:
        gamma = getattr(agent.config, "gamma", 1.0) if self._gamma is None else self._gamma
        report = compare(self._log, {"": getattr(agent, self._policy)}, gamma, self._estimators, **self._options)
        counts = {name: metrics[name] for name in ("env_steps", "gradient_steps")}
        for name, found in report.metrics[""].items():
            self._rows.append({**counts, "estimator": name, **found})
            if self._verbose:
                line = (
                    "Step {env_steps:,}: {estimator} {v_target:.4g} ({lower:.4g} to {upper:.4g}), "
                    "against the log's {v_behavior:.4g}."
                )
                tqdm.write(" ".join([line.format(**self._rows[-1]), *found["warnings"][:1]]), file=sys.stderr)

    def to_frame(self) -> pd.DataFrame:
        """Puts the estimates so far in a table.

        Returns:
            A row for each call and estimator: `env_steps`, `gradient_steps`, `estimator` and the metrics.
        """
        return pd.DataFrame(self._rows)
