"""Thompson sampling for successes and failures (Thompson, 1933)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from tfrl.bandits._bandit import Bandit
from tfrl.bandits._config import BanditConfig, exploration
from tfrl.bandits._model import CELLS, Belief, Model, counted, state
from tfrl.bandits._probabilities import beta_thompson
from tfrl.bandits._problem import Problem, Rows, arms_of
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.internal.checks import mask_key
from tfrl.internal.memory import require_memory
from tfrl.internal.runtime.compiled import Numbers
from tfrl.internal.runtime.state import State
from tfrl.policies import Decision
from tfrl.specs import IdSpec
from tfrl.specs.types import CANDIDATES, NOTHING, is_list_spec

_STANDARD_ERRORS = 3  # How far from a half the overall rate must be, before the prior follows it.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BernoulliThompsonConfig(BanditConfig):
    """The options of `BernoulliThompson`."""

    exploration: float = exploration()


class _Tallies(Model):
    """Each arm's successes and failures. A reward between 0 and 1 counts as that share of a success."""

    reward_range = (0.0, 1.0)

    def __init__(self, problem: Problem, numbers: Numbers) -> None:
        arms = problem.room
        require_memory(f"A bandit with {arms:,} arms", 32 * CELLS * arms, "Use fewer, or one with arm_features.")
        super().__init__(problem)
        self._tallies, self._numbers = state(tf.zeros([arms, 2])), numbers

    def row_size(self, arms: int, leaves: Sequence[Array]) -> int:
        return 2 * arms

    def posterior(self) -> list[tf.Tensor]:
        """The two parameters `[1, K]` of each arm's beta distribution.

        A symmetric prior would rate a new arm at 0.5 among click rates of 0.01. So once the overall rate is clearly
        not a half, each prior gets enough pseudo-counts of the commoner outcome to match that rate. An arm loses one
        of them for every two rows of its own, so with enough rows its posterior depends on those alone.
        """
        tallies = tf.maximum(self._tallies, 0)  # A click low on a page takes more than one row's failure back.
        prior, totals = self._numbers.regularization, tf.reduce_sum(tallies, 0)
        odds = (totals + prior) / (totals[::-1] + prior)
        plain = tf.square(totals[0] - totals[1]) > _STANDARD_ERRORS**2 * tf.reduce_sum(totals)
        borrowed = tf.where(plain, prior * (odds - 1), 0) - tf.reduce_sum(tallies, 1, keepdims=True) / 2
        return tf.unstack((tallies + prior + tf.maximum(borrowed, 0))[None], axis=-1)

    def belief(self, features: Nest, arms: tf.Tensor | None = None) -> Belief:
        a, b = self.posterior()
        return Belief(a / (a + b), tf.sqrt(a * b / (a + b + 1)) / (a + b)).of(arms)

    def expected(self, rows: Rows) -> tf.Tensor:
        return tf.gather(self.belief(()).mean[0], rows.action)

    def forget(self, factor: tf.Tensor) -> None:
        self._tallies.assign(factor * self._tallies)

    def add(self, rows: Rows, count: tf.Tensor, looks: tf.Tensor | None = None) -> None:
        failures = (1 if looks is None else looks) - rows.reward
        outcomes = tf.where(counted(count, rows.reward)[:, None], tf.stack([rows.reward, failures], 1), 0)
        self._tallies.scatter_nd_add(rows.action[:, None], outcomes)

    def named_state(self) -> State:
        return {"tallies": self._tallies}

    def evidence(self) -> list[tf.Variable]:
        return [self._tallies]

    def absorb(self, *evidence: tf.Tensor) -> None:
        self._tallies.assign_add(*evidence)


class BernoulliThompson(Bandit):
    """Takes each arm with the probability that its success rate is the highest. Rewards are from 0 to 1.

    It ignores contexts, apart from a mask and candidates. Pass None or a vector for one decision, or a batch for one
    decision per row. The prior is `regularization` successes and as many failures. For an arm with few rows, such as a
    new one, the prior is shifted towards the success rate of all arms.

    Args:
        action_spec: A scalar integer spec, a `CategoricalSpec`, a table of items, or the number of arms.
        **options: The fields of `config_class`.

    Example:
        >>> arm, probability = tfrl.bandits.BernoulliThompson(3).choose()
    """

    config_class = BernoulliThompsonConfig
    _model: _Tallies
    _learns_from = "none"

    def __init__(self, action_spec: Spec, **options: Any) -> None:
        actions, spec = arms_of(action_spec), dict[str, tf.TensorSpec]()
        if (key := mask_key("action_mask", options.get("action_mask"))) is not None:
            spec[key] = tf.TensorSpec([actions.choices], tf.bool)
        if key := options.get("candidates"):
            spec[key if isinstance(key, str) else CANDIDATES] = IdSpec(many=True)
        super().__init__(spec or NOTHING, actions.spec, **options)

    def choose(self, contexts: Nest = None) -> Decision:
        return super().choose(contexts)

    def predict(self, contexts: Nest = None) -> Any:
        return super().predict(contexts)

    @classmethod
    def from_specs(cls, observation_spec: Spec, action_spec: Spec, options: Mapping[str, Any]) -> Self:
        if options.get("candidates") is None and isinstance(observation_spec, Mapping):
            options = {**options, "candidates": is_list_spec(observation_spec.get(CANDIDATES)) or None}
        return cls(action_spec, **options)

    def _build(self, problem: Problem) -> _Tallies:
        return _Tallies(problem, self._numbers)

    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        mean, width = belief
        rows = (mean * (1 - mean) / tf.square(width) - 1) / tf.square(self._numbers.exploration)  # Beta's a + b.
        return beta_thompson(mean * rows, (1 - mean) * rows, legal)
