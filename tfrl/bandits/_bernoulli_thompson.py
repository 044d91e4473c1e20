"""Thompson sampling for successes and failures (Thompson, 1933)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from tfrl._memory import require_memory
from tfrl.bandits._bandit import Bandit
from tfrl.bandits._chances import CELLS, beta_thompson
from tfrl.bandits._config import BanditConfig, exploration
from tfrl.bandits._model import Belief, Model, counted, state
from tfrl.bandits._problem import Problem, Rows
from tfrl.policies import Decision
from tfrl.specs._types import NOTHING


@dataclasses.dataclass(frozen=True, kw_only=True)
class BernoulliThompsonConfig(BanditConfig):
    """The options of `BernoulliThompson`."""

    exploration: float = exploration()


class _Tallies(Model):
    """Each arm's successes and failures. A reward between 0 and 1 counts as that share of a success."""

    reward_range = (0.0, 1.0)

    def __init__(self, arms: int, prior: float) -> None:
        super().__init__()
        require_memory(f"A bandit with {arms:,} arms", 32 * CELLS * arms, "Use fewer, or one with arm_features.")
        self._tallies, self._prior, self.row_size = state(tf.zeros([arms, 2])), prior, 2

    def posterior(self) -> list[tf.Tensor]:
        """The two parameters `[1, K]` of each arm's beta distribution."""
        return tf.unstack(self._tallies[None] + self._prior, axis=-1)

    def belief(self, features: Any) -> Belief:
        a, b = self.posterior()
        return Belief(a / (a + b), tf.sqrt(a * b / (a + b + 1)) / (a + b))

    def forget(self, factor: tf.Tensor) -> None:
        self._tallies.assign(factor * self._tallies)

    def add(self, rows: Rows, count: tf.Tensor) -> None:
        outcomes = tf.where(counted(count, rows.reward)[:, None], tf.stack([rows.reward, 1 - rows.reward], 1), 0)
        self._tallies.scatter_nd_add(rows.action[:, None], outcomes)

    def evidence(self) -> list[tf.Variable]:
        return [self._tallies]

    def absorb(self, *evidence: tf.Tensor) -> None:
        self._tallies.assign_add(*evidence)


class BernoulliThompson(Bandit):
    """Takes each arm with the chance that its success rate is the highest. Rewards are from 0 to 1.

    It reads nothing of a context but the mask, so any will do. None or a vector stands for one decision,
    and anything with rows for that many. The prior is `regularization` successes and as many failures.

    Args:
        action_spec: A scalar integer spec, a `CategoricalSpec` of names or ids, or the number of arms.
        **options: The fields of `config_class`.
    """

    config_class = BernoulliThompsonConfig
    _model: _Tallies

    def __init__(self, action_spec: Any, **options: Any) -> None:
        observation_spec: Any = NOTHING
        if isinstance(key := options.get("action_mask"), str):
            observation_spec = {key: tf.TensorSpec([Problem(NOTHING, action_spec, None, None).arms], tf.bool)}
        super().__init__(observation_spec, action_spec, **options)

    def choose(self, contexts: Any = None) -> Decision:
        return super().choose(contexts)

    def predict(self, contexts: Any = None) -> Any:
        return super().predict(contexts)

    @classmethod
    def _from_specs(cls, observation_spec: Any, action_spec: Any, options: Mapping[str, Any]) -> Self:
        return cls(action_spec, **options)

    def _build(self, problem: Problem) -> _Tallies:
        return _Tallies(problem.arms, self.config.regularization)

    def _explore(self, features: Any, legal: tf.Tensor) -> tf.Tensor:
        if not self.config.exploration:
            return self._exploit(features, legal)
        a, b = self._model.posterior()
        return beta_thompson(a / self.config.exploration**2, b / self.config.exploration**2, legal)
