"""The base of every estimator. Its methods and errors follow RLlib's class of the same name."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.internal import checks
from tfrl.internal.aliases import Json
from tfrl.logs import Log
from tfrl.ope._batch import (
    BatchLike,
    PolicyLike,
    RLlibBatch,
    as_batch,
    as_log,
    has_probabilities,
    require_batch,
    split_episodes,
)
from tfrl.ope._discrete_targets import log_likelihoods
from tfrl.ope._weighted_log import as_target


class OffPolicyEstimate(NamedTuple):
    """The result of `OffPolicyEstimator.estimate`.

    Attributes:
        estimator_name: Such as "wis".
        metrics: By name. The built-in estimators give the estimate as `v_target`, with `lower` and `upper`, the
            logged mean return as `v_behavior`, their difference as `v_delta`, and `warnings`, among others.
    """

    estimator_name: str
    metrics: dict[str, Json]


class OffPolicyEstimator:
    """The base of the estimators, which judge a policy from logged steps. A subclass overrides `estimate`.

    A batch is a `Log`, or a mapping with `obs`, `actions`, `rewards` and `action_prob`. Without `eps_id`,
    a mapping is one episode, or a fragment of one.

    Args:
        policy: A tfrl policy, a function from a batch of observations to `[N, K]` probabilities (or that array), an
            object with RLlib's `compute_log_likelihoods`, or an array `[N]` of the logged actions' new probabilities.
        gamma: The discount.

    Attributes:
        new_estimates: What `process` has found since the last `get_metrics`.
    """

    def __init__(self, policy: PolicyLike, gamma: float = 1.0) -> None:
        self.policy = policy
        self.gamma = checks.fraction("gamma", gamma)
        self.new_estimates: list[OffPolicyEstimate] = []

    @classmethod
    def create(cls, agent: Any, **options: Any) -> Self:
        """Makes an estimator of an agent's `collect_policy`, with the agent's gamma.

        Args:
            agent: An agent or a bandit, or a mapping that holds just one.
            **options: Passed to the class.

        Returns:
            The estimator.
        """
        if isinstance(agent, Mapping):
            if len(agent) > 1:
                raise NotImplementedError(
                    "Off-policy estimation is not implemented for multi-agent training. Create one for each agent."
                )
            agent = next(iter(agent.values()), None)
        if not hasattr(agent, "collect_policy"):
            raise TypeError(f"create takes an agent, but got {agent!r}. For a policy, call {cls.__name__}(policy).")
        return cls(agent.collect_policy, getattr(getattr(agent, "config", None), "gamma", 1.0), **options)

    def estimate(self, batch: BatchLike) -> OffPolicyEstimate:
        """Estimates what the policy would have earned.

        Args:
            batch: A log or a mapping. `process` passes one episode at a time, with its length as `batch.count`.

        Returns:
            The estimator's name and its metrics.
        """
        raise NotImplementedError(f"{type(self).__name__} has no estimate. Use a subclass, such as DoublyRobust.")

    @np.errstate(under="ignore")
    def action_prob(self, batch: BatchLike) -> np.ndarray:
        """Computes the probability of each logged action under `policy`.

        Args:
            batch: A log, or a mapping with `actions`, and with `obs` if the policy needs them.

        Returns:
            float64 `[N]`.
        """
        require_batch(batch, "actions")
        if hasattr(self.policy, "compute_log_likelihoods"):
            return np.exp(log_likelihoods(self.policy, as_batch(batch)))
        rows = batch
        if not isinstance(batch, Log):  # Nothing else in it matters here.
            order = ("eps_id", "t") if getattr(self.policy, "state_schema", None) else ()
            rows = RLlibBatch({key: batch[key] for key in ("obs", "actions", *order) if key in batch})
            rows["rewards"] = np.zeros(rows.count)
            vars(rows).update(vars(batch) if isinstance(batch, RLlibBatch) else {})
        return np.exp(as_target(self.policy, as_log(rows, self.policy), batch).log_probs())

    def check_can_estimate_for(self, batch: BatchLike) -> None:
        """Checks that the estimator can use a batch.

        Args:
            batch: A log or a mapping.

        Raises:
            ValueError: For a multi-agent batch, or one that lacks `action_prob`. `DirectMethod` doesn't need that.
        """
        require_batch(batch)
        if not has_probabilities(batch):
            raise ValueError(
                f"{type(self).__name__} needs 'action_prob', the probability with which each action was drawn. "
                "Log what a policy's choose gives, and name that column as probability=. DirectMethod works without it."
            )

    def process(self, batch: BatchLike) -> None:
        """Estimates each episode under the policy as it is now, and appends the results to `new_estimates`.

        Args:
            batch: A log or a mapping.
        """
        self.new_estimates += [self.estimate(episode) for episode in split_episodes(batch)]

    def get_metrics(self) -> list[OffPolicyEstimate]:
        """Empties `new_estimates`.

        Returns:
            The estimates that it held, one for each episode.
        """
        estimates, self.new_estimates = self.new_estimates, []
        return estimates
