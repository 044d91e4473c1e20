"""The forms in which a policy may be given."""

from typing import Any

import numpy as np

from tfrl.logs import Log
from tfrl.logs._cells import Column
from tfrl.ope._drawn import Drawn
from tfrl.ope._listed import Discrete, Function, Likelihoods, Matrix, Uniform
from tfrl.ope._target import Target, log_of, own_rows
from tfrl.policies import Policy, UniformPolicy
from tfrl.specs import Actions


def require_policy(policy: Any) -> None:
    if hasattr(policy, "collect_policy") and not callable(policy):
        raise TypeError(f"Expected a policy, but got {type(policy).__name__}. Give its policy or its collect_policy.")
    if not (callable(policy) or hasattr(policy, "compute_log_likelihoods") or np.ndim(policy) in (1, 2)):
        raise TypeError(
            "policy must be a tfrl policy, a function from observations to [N, K] probabilities, an object with "
            f"compute_log_likelihoods, or an array of the logged actions' new probabilities, but is {policy!r}."
        )


def bind(policy: Any, log: Log, batch: Any) -> Target:
    require_policy(policy)
    kind: type[Target] = Function if callable(policy) else Given
    if isinstance(policy, Policy):
        listed = policy.action_coding.kind == "discrete"
        kind = (
            (Uniform if type(policy) is UniformPolicy and policy.legal_mask is None else Discrete) if listed else Drawn
        )
    elif hasattr(policy, "compute_log_likelihoods"):
        kind = Likelihoods
    elif kind is Given and np.ndim(policy) == 2 and np.shape(policy)[1] > 1:
        kind = Matrix
    return kind(policy, log, batch)


class Given(Target):
    no_options = (
        "A model needs the chance of every action, but the policy is an array of those of the logged ones. "
        "Give a policy or a function, or use importance sampling."
    )

    def log_probs(self) -> np.ndarray:
        column = Column(own_rows(self._policy, self._log, self._batch), "the new probability")
        return log_of(new_probabilities(column, self._log))


def new_probabilities(column: Column, log: Log) -> np.ndarray:
    """Those of the log's actions under the judged policy, checked. Unlike a logged one, any may be 0."""
    values, most = column.scalars(), 1 + 1e-6 if Actions(log.action_spec).discrete else np.inf
    column.require((values >= 0) & (values <= most), values, "from 0 to 1" if most < np.inf else "at least 0")
    return values
