"""The policy of a bandit."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.bandits._arms import UNKNOWN
from tfrl.bandits._catalog import size_of
from tfrl.bandits._draws import draw_page
from tfrl.bandits._inputs import Inputs
from tfrl.bandits._model import Belief, Model, chunk_rows, state
from tfrl.internal import checks
from tfrl.internal.aliases import Nest, Spec
from tfrl.internal.runtime.compiled import Compiled, in_chunks
from tfrl.policies import Decision, Policy
from tfrl.policies.policy import Offer
from tfrl.specs.ids import dense
from tfrl.specs.types import categories, positions
from tfrl.specs.validation import BATCH, ONE_OR_BATCH, Schema
from tfrl.tables.matching import is_plain, observations_from

OUTGROWN = "This tf.function was traced before add_arms, or before the bandit gained a feature. Make a new one."

Rule: TypeAlias = Callable[[Belief, tf.Tensor], tf.Tensor]  # From what is legal to each arm's probability.


class _Checked(list[Any]):
    """The leaves of contexts that have been validated."""


class _ArmDistribution(tfp.distributions.Categorical):
    """Scores an arm by looking its probability up, since a GPU lacks the usual op for float64."""

    def _log_prob(self, arms: tf.Tensor) -> tf.Tensor:
        probabilities = self.probs_parameter()
        chosen = tf.cast(arms, tf.int64)[..., None] == tf.range(probabilities.shape[-1], dtype=tf.int64)
        return tf.math.log(tf.reduce_sum(tf.where(chosen, probabilities, tf.zeros_like(probabilities)), -1))

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> Any:
        return tfp.distributions.Categorical.parameter_properties(dtype, num_classes)


class BanditPolicy(Policy):
    """A live view of a bandit. It computes every arm's probability, in float64, and draws from those very numbers."""

    def __init__(self, inputs: Inputs, model: Model, rule: Rule, *, seed: int, jit_compile: bool) -> None:
        super().__init__(inputs.problem.features.spec, inputs.problem.actions.spec, seed=seed, jit_compile=jit_compile)
        self._rule, self._jit_compile = rule, jit_compile
        self._arms, self._gained = state(0, tf.int64), state(0, tf.int64)
        self.follow(inputs, model)

    @property
    def observation_spec(self) -> Spec:
        return self.problem.observation_spec

    @property
    def checked_spec(self) -> Spec:
        return self.problem.checked_spec

    @tf.autograph.experimental.do_not_convert
    def rank(self, contexts: Nest, k: int) -> Decision:
        """Draws a page of k different arms for one context or a batch, each from those that the slots above have left.

        Returns:
            The arms `[B, k]`, and the probability of each given the slots above. Their product is the page's.
            They are NumPy arrays, or inside a `tf.function` tensors.
        """
        k = checks.count("k", k)
        if tf.executing_eagerly():
            return Decision(*self.draw(contexts, "rank", k=k))
        return Decision(**self._page_ops(contexts, k, self._next_seed(salted=True)))

    @tf.autograph.experimental.do_not_convert
    def distribution(self, observations: Nest) -> tfp.distributions.Distribution:
        with self.call_lock:
            leaves = self._tensors(observations, "distribution")
            if tf.executing_eagerly():
                (probabilities,) = self.call_in_chunks(self._probabilities, leaves, all_arms=True)
            else:
                (probabilities,) = self._probabilities_ops(*leaves)
                probabilities = tf.where(self._checked_ops(leaves, 1), probabilities, np.float64("nan"))
                tf.debugging.assert_all_finite(probabilities, "A context isn't finite.")
            return _ArmDistribution(probs=probabilities[:, : self.problem.arms])

    def from_table(self, given: Nest) -> Nest:
        """Internal: a bandit's contexts are always a user's data, so a mapping is a table too."""
        problem = self.problem
        if is_plain(given, problem.observation_spec) or (problem.blind and not problem.limit_keys):
            return given
        return observations_from(given, problem.observation_spec, self.lent_names())

    def follow(self, inputs: Inputs, model: Model) -> None:
        """Internal: takes up another problem. What has been compiled stays for as long as the model does."""
        if model is not getattr(self, "_model", None):
            self._model = model
            self._probabilities, self._draw, self._believe, self._apply_rule = (
                Compiled(ops, jit_compile=self._jit_compile)
                for ops in (self._probabilities_ops, self.draw_ops, self._offer_ops, self._rule_ops)
            )
        self._inputs, self.problem = inputs, (problem := inputs.problem)
        self._arms.assign(problem.arms)
        self._gained.assign(len(problem.gained))
        self.action_coding, self._action_schema = problem.actions, Schema(problem.actions.spec, "action")
        changes = (*problem.gained, *problem.removed)
        self._labels.follow(problem.observation_spec, problem.actions.spec, problem.arms, problem.room, changes)

    def row_fingerprints(self, observations: Nest, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        contexts, _ = self._inputs.features(observations, "The log", BATCH)
        return self._inputs.fingerprints([*contexts, positions(self.action_spec, actions.reshape(-1)), rewards])

    def is_current_ops(self) -> tf.Tensor:
        """In a graph, whether the model, and the numbers of arms and features, are those that it was traced with."""
        same = (self._arms == self.problem.arms) & (self._gained == len(self.problem.gained))
        return same & self._model.catalog.in_use.read_value()

    def draw(self, observation: Nest, caller: str, *, k: int | None = None, salted: bool = True) -> list[Any]:
        """Internal: the arms and their probabilities, with an axis for the slots if there is a `k`."""
        if not tf.executing_eagerly():
            raise TypeError(f"{caller} returns NumPy values. Inside a tf.function, call policy(observations).")
        with self.call_lock:
            self.random_salt.follow_fork()
            if k is None and (row := self._inputs.one_row.context(observation)) is not None:
                single, (indices, probabilities) = observation.ndim == 1, self._draw(row, k=1, salted=salted)
                indices, probabilities = indices.numpy(), probabilities.numpy()
            else:
                leaves, single = self._inputs.contexts(self.from_table(observation), caller, ONE_OR_BATCH, slots=k or 1)
                draw = functools.partial(self._draw, k=k or 1, salted=salted)
                indices, probabilities = self.call_in_chunks(draw, leaves)
            if np.count_nonzero(np.isnan(probabilities)):
                raise FloatingPointError(f"{caller}: the bandit's model gives probabilities that aren't finite.")
            found = categories(self.action_coding.spec, indices), probabilities
        return [x[0 if single else slice(None), slice(None) if k else 0] for x in found]

    def offer(self, observations: Nest, slots: np.ndarray, caller: str) -> Offer:
        """Internal: for pages with that many slots `[B]`. Where a batch has no candidates, all arms are on offer."""
        key = self.problem.candidates_key
        lacks = not (isinstance(observations, Mapping) and key in observations)
        with self.call_lock:
            leaves, _ = self._inputs.contexts(observations, caller, BATCH, slots=slots, all_on_offer=lacks)
            arms, mean, width = self.call_in_chunks(self._believe, leaves)
        size = chunk_rows(arms.shape[1] * self._model.cells)

        def probabilities(rows: np.ndarray, left: np.ndarray) -> np.ndarray:
            with self.call_lock:
                return in_chunks(self._apply_rule, [mean[rows], width[rows], left], size, least=size)[0]

        return Offer(arms, probabilities)

    def call_in_chunks(
        self, function: Callable[..., Any], leaves: list[np.ndarray], *, all_arms: bool = False
    ) -> list[np.ndarray]:
        """Internal: a compiled function's results for checked contexts. With `all_arms`, it computes one for each."""
        if not len(leaves[0]):
            return [x.numpy()[:0] for x in function(*(np.ones([1, *x.shape[1:]], x.dtype) for x in dense(leaves)))]
        _, offered = self._inputs.limits.among(leaves)
        arms = self.problem.room if offered is None else offered.shape[1]
        size = max(self._model.row_size(arms, leaves), arms * self._model.cells, self.problem.room * all_arms)
        return in_chunks(lambda *chunk: function(*dense(chunk)), leaves, chunk_rows(size))

    def relevant_part(self, observations: Nest, rows: int) -> Nest:
        return self._inputs.relevant(observations, rows)

    def relevant_spec(self, spec: Spec) -> Spec:
        if not self.problem.blind:
            return spec
        key = self.problem.mask_key
        if key is None:
            return self.observation_spec
        return {**self.observation_spec, key: spec[key]} if isinstance(spec, Mapping) and key in spec else {}

    def draw_ops(self, *leaves: tf.Tensor, k: int = 1, salted: bool = False) -> list[tf.Tensor]:
        """The arms' indices and their probabilities, each `[B, k]`, from the policy's own stream."""
        return self._drawn(leaves, k, self._next_seed(salted))

    def serve_ops(self, observations: Nest, state: Sequence[tf.Tensor], new_seed: Callable[[], Any]) -> dict[str, Nest]:
        return {name: page[:, 0] for name, page in self.serve_page_ops(observations, new_seed, 1).items()}

    def serve_page_ops(self, observations: Nest, new_seed: Callable[[], tf.Tensor], k: int) -> dict[str, tf.Tensor]:
        """An export's outputs for pages of `k`."""
        found = self._page_ops(observations, k, None if self.only_breaks_ties else new_seed())
        return {name: x for name, x in found.items() if name == "action" or not self.only_breaks_ties}

    def _run(self, caller: str, observation: Nest, **_: object) -> list[Any]:
        return self.draw(observation, caller)

    def _tensors(self, observations: Nest, caller: str) -> Nest:
        if isinstance(observations, _Checked):
            return observations
        return _Checked(self._inputs.contexts(self.from_table(observations), caller, BATCH)[0])

    def _page_ops(self, contexts: Nest, k: int, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
        sound = self._checked_ops(leaves := self._tensors(contexts, "rank"), k)
        indices, probabilities = self._drawn(leaves, k, seed)
        probabilities = tf.where(sound, probabilities, np.float64("nan"))
        return {"action": self.action_coding.decode(indices), "probability": probabilities}

    def _checked_ops(self, leaves: Sequence[tf.Tensor], k: int) -> tf.Tensor:
        """Asserts what an eager call would check. A caller's XLA drops assertions, so it also says if they hold."""
        _, offered = self._inputs.limits.among(leaves)
        counts = tf.reduce_sum(tf.cast(self.legal_ops(leaves)[1], tf.int32), 1)
        few = "allow no arm" if k == 1 else f"leave fewer arms than the page's {k} slots"
        found = {OUTGROWN: self.is_current_ops(), f"A context's mask or candidates {few}.": tf.reduce_all(counts >= k)}
        if offered is not None:
            found = {"A candidate isn't in the catalogue.": tf.reduce_all(offered != UNKNOWN)} | found
        for problem, passed in found.items():
            tf.debugging.Assert(passed, [problem])
        return tf.reduce_all(list(found.values()))

    def legal_ops(self, leaves: Sequence[tf.Tensor]) -> tuple[tf.Tensor | None, tf.Tensor]:
        """The arms on offer `[B, C]`, or None for all; and which of those may be chosen, `[B or 1, C]`."""
        mask, offered = self._inputs.limits.among(leaves)
        legal = self._model.catalog.live()
        legal = legal if mask is None else legal & tf.cast(mask, tf.bool)
        if offered is None:
            return None, legal
        arms = tf.maximum(offered, 0)
        legal = tf.gather(legal[0], arms) if mask is None else tf.gather(legal, arms, batch_dims=1)
        return arms, (offered >= 0) & legal

    def _belief(self, leaves: Sequence[tf.Tensor], arms: tf.Tensor | None) -> Belief:
        features = self.problem.features
        return self._model.belief(features.pack(leaves[: len(features.specs)]), arms)

    def _drawn(self, leaves: Sequence[tf.Tensor], k: int, seed: tf.Tensor | None) -> list[tf.Tensor]:
        arms, legal = self.legal_ops(leaves)
        rule = functools.partial(self._rule, self._belief(leaves, arms))
        places, probabilities = draw_page(rule, legal, size_of(leaves[0], 0), k, seed)
        return [places if arms is None else tf.gather(arms, places, batch_dims=1), probabilities]

    def _probabilities_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        (arms, legal), rows, room = self.legal_ops(leaves), size_of(leaves[0], 0), self.problem.room
        probabilities = self._rule(self._belief(leaves, arms), legal)
        if arms is None:
            return [tf.broadcast_to(probabilities, [rows, room])]
        cells = arms + room * tf.cast(tf.range(rows), tf.int64)[:, None]
        return [tf.reshape(tf.math.unsorted_segment_sum(probabilities, cells, rows * room), [rows, room])]

    def _offer_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        arms, legal = self.legal_ops(leaves)
        indices = tf.where(legal, tf.range(self.problem.room, dtype=tf.int64) if arms is None else arms, -1)
        return [
            tf.broadcast_to(x, [leaves[0].shape[0], legal.shape[1]]) for x in (indices, *self._belief(leaves, arms))
        ]

    def _rule_ops(self, mean: tf.Tensor, width: tf.Tensor, legal: tf.Tensor) -> list[tf.Tensor]:
        return [self._rule(Belief(mean, width), legal)]
