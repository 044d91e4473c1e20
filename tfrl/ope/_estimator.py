"""The base of every estimator. Its methods and errors follow RLlib's class of the same name."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.internal import checks
from tfrl.logs import Log
from tfrl.ope._batch import Batch, as_batch, as_log, has_probabilities, require_batch, split_episodes
from tfrl.ope._forms import bind
from tfrl.ope._listed import log_likelihoods


class OffPolicyEstimate(NamedTuple):
    """An estimator's name, and what it found."""

    estimator_name: str
    metrics: dict[str, Any]


class OffPolicyEstimator:
    """Judges a policy from logged steps. A subclass writes `estimate`.

    A batch is a `Log`, or a mapping with `obs`, `actions`, `rewards` and `action_prob`. Without `eps_id`,
    a mapping is one episode, or a fragment of one.

    Args:
        policy: A tfrl policy, a function from a batch of observations to `[N, K]` probabilities, an
            object with RLlib's `compute_log_likelihoods`, or an array `[N]` of the logged actions' new
            probabilities.
        gamma: The discount.

    Attributes:
        new_estimates: What `process` has found since the last `get_metrics`.
    """

    def __init__(self, policy: Any, gamma: float = 1.0) -> None:
        self.policy = policy
        self.gamma = checks.fraction("gamma", gamma)
        self.new_estimates: list[OffPolicyEstimate] = []

    @classmethod
    def create(cls, agent: Any, **options: Any) -> Self:
        """An estimator of an agent's `collect_policy`, with its gamma."""
        if isinstance(agent, Mapping):
            if len(agent) > 1:
                raise NotImplementedError(
                    "Off-policy estimation is not implemented for multi-agent training. Create one for each agent."
                )
            agent = next(iter(agent.values()), None)
        if not hasattr(agent, "collect_policy"):
            raise TypeError(f"create takes an agent, but got {agent!r}. For a policy, call {cls.__name__}(policy).")
        return cls(agent.collect_policy, getattr(getattr(agent, "config", None), "gamma", 1.0), **options)

    def estimate(self, batch: Any) -> OffPolicyEstimate:
        """What the policy would have earned. From `process`, the batch is one episode, with its length as `.count`."""
        raise NotImplementedError(f"{type(self).__name__} has no estimate. Use a subclass, such as DoublyRobust.")

    @np.errstate(under="ignore")
    def action_prob(self, batch: Any) -> np.ndarray:
        """The probability `[N]` of each logged action under `policy`."""
        require_batch(batch, "actions")
        if hasattr(self.policy, "compute_log_likelihoods"):
            return np.exp(log_likelihoods(self.policy, as_batch(batch)))
        rows = batch
        if not isinstance(batch, Log):  # Nothing else in it matters here.
            rows = Batch({key: batch[key] for key in ("obs", "actions") if key in batch})
            rows["rewards"] = np.zeros(rows.count)
            vars(rows).update(vars(batch) if isinstance(batch, Batch) else {})
        return np.exp(bind(self.policy, as_log(rows, self.policy), batch).log_probs())

    def check_can_estimate_for(self, batch: Any) -> None:
        """Raises a `ValueError` for a multi-agent batch, or one without the logging policy's probabilities."""
        require_batch(batch)
        if not has_probabilities(batch):
            raise ValueError(
                f"{type(self).__name__} needs 'action_prob', the probability with which each action was drawn. "
                "Log what a policy's choose gives, and name that column as probability=. DirectMethod works without it."
            )

    def process(self, batch: Any) -> None:
        """Estimates each episode in the batch, under the policy as it is now, and appends to `new_estimates`."""
        self.new_estimates += [self.estimate(episode) for episode in split_episodes(batch)]

    def get_metrics(self) -> list[OffPolicyEstimate]:
        """Returns `new_estimates`, and empties it."""
        estimates, self.new_estimates = self.new_estimates, []
        return estimates
