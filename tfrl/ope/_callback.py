"""Estimates while an agent trains."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from tfrl.internal import checks
from tfrl.logs import Log
from tfrl.ope._compare import compare, estimator_classes


class EstimateCallback:
    """A callback for `tfrl.train` and `tfrl.train_offline` that judges the agent from a log each time it is called.

    Args:
        log: Rows that the agent doesn't train on.
        estimators: As for `compare`. Those with a model fit it anew in each call.
        policy: Which of the agent's policies to judge.
        gamma: By default the agent's own.
        verbose: Whether to print a line for each estimate, on standard error.
        **options: Of the estimators.
    """

    def __init__(
        self,
        log: Log,
        estimators: Sequence[Any] = ("wis",),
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
        self._rows: list[dict[str, Any]] = []

    def __call__(self, agent: Any, metrics: Mapping[str, Any]) -> None:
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
        """A row for each call and estimator: `env_steps`, `gradient_steps`, `estimator` and the metrics."""
        return pd.DataFrame(self._rows)
