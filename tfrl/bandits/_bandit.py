"""The base of every bandit."""

import abc
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.bandits._config import BanditConfig
from tfrl.bandits._indicators import Indicator
from tfrl.bandits._intake import Intake
from tfrl.bandits._model import Model, state
from tfrl.bandits._policy import OUTGROWN, BanditPolicy
from tfrl.bandits._probabilities import at_least, best
from tfrl.bandits._problem import Problem
from tfrl.base.agent import BaseAgent, ProgramCache
from tfrl.data import Trajectory, Transition
from tfrl.internal.aliases import Array, Json, Nest, Spec
from tfrl.internal.runtime.compiled import Compiled, Numbers
from tfrl.internal.runtime.random import derive
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import gather, unmirrored
from tfrl.learners import Metrics
from tfrl.policies import Decision
from tfrl.specs.types import categories
from tfrl.specs.validation import BATCH, ONE_OR_BATCH
from tfrl.tables.column import as_column
from tfrl.tables.matching import cells_for, is_plain, observations_from
from tfrl.tables.names import ColumnNames
from tfrl.tables.spec_names import names_given

_NOT_FINITE, _INVALID, _OUTGROWN = 1, 2, 3  # What went wrong in `train`, inside a graph.


class Bandit(BaseAgent):
    """What every bandit can do. It is a type to check against: subclassing it is not part of the API.

    Args:
        observation_spec: One context, as any nest of specs or spaces, or the number of features.
        action_spec: A scalar integer spec, a `CategoricalSpec` of names or ids, or the number of arms.
        **options: The fields of `config_class`.

    Attributes:
        config: The options, frozen.
        policy: The policy to deploy, which goes on exploring. `collect_policy` is the same one.
        greedy_policy: The policy that only exploits.
        env_steps: How many rows have been learnt from, over all workers.

    Example:
        >>> bandit = tfrl.bandits.LinUCB(8, 3)
        >>> arm, probability = bandit.choose(context)
        >>> bandit.update(context, arm, reward)
    """

    config_class: ClassVar[type[BanditConfig]]
    policy: BanditPolicy

    def __init__(self, observation_spec: Spec, action_spec: Spec, **options: Any) -> None:
        super().__init__(options)
        arms_key = getattr(self.config, "arm_features", None)
        problem = Problem(observation_spec, action_spec, self.config.action_mask, arms_key)

        def policy(rule: Any, purpose: str) -> BanditPolicy:
            seed = derive(self.config.seed, purpose)
            made = BanditPolicy(problem, self._model, rule, seed=seed, jit_compile=self.config.jit_compile)
            self._own(made, operator.attrgetter(purpose))
            return made

        with unmirrored():
            self.env_steps, self._numbers = state(0, tf.int64), Numbers(tf.float64, **vars(self.config))
            self._require_floor(problem)
            self.problem = problem
            self._require_saveable_specs()
            self._adopt(problem, self._build(problem))
            self.policy, self.greedy_policy = (
                policy(self._probabilities, "policy"),
                policy(self._exploit, "greedy_policy"),
            )
        self.greedy_policy.only_breaks_ties = True
        self.collect_policy = self.policy
        self._follow(problem)
        for own in (self.policy, self.greedy_policy) if self.workers.index else ():
            own.random_stream.fork(self.workers.index)  # Workers draw apart, but their models must stay alike.

    @abc.abstractmethod
    def _build(self, problem: Problem) -> Model:
        """The model of rewards."""

    @abc.abstractmethod
    def _explore(self, features: Nest, legal: tf.Tensor) -> tf.Tensor:
        """Each arm's probability, `[B, K]`. It isn't asked if `exploration` is 0."""

    @property
    def observation_spec(self) -> Spec:
        return self.problem.observation_spec

    @property
    def action_spec(self) -> Spec:
        return self.problem.actions.spec

    def choose(self, contexts: Nest) -> Decision:
        """Draws an arm for one context, or for each of a batch.

        A DataFrame, a row of one, a dict or a list of records is matched by name. A blank number is a missing value.

        Returns:
            The arm, and the exact probability with which it was drawn.
        """
        self.begin_call("choose")
        return Decision(*self.policy.draw(contexts, "choose"))

    def predict(self, contexts: Nest) -> np.ndarray:
        """Each arm's expected reward, legal or not: `[B, K]`, or `[K]` for one context."""
        with self.call_lock:
            self.begin_call("predict")
            leaves, single = self.problem.contexts(
                self.policy.from_table(contexts), "predict", ONE_OR_BATCH, masked=False
            )
            (rewards,) = self.policy.call_in_chunks(self._predict, leaves)
            rewards = rewards[:, : self.problem.arms]
        return rewards[0] if single else rewards

    def update(self, contexts: Nest, actions: Array, rewards: Array) -> None:
        """Learns from one row or any number, in any order, and whichever policy chose them.

        Every row is new evidence, so give each only once. If one is refused, nothing is learnt.
        Among several workers, every one must call it, if need be without rows, and all learn from all the rows.

        Args:
            contexts: One context, or a batch.
            actions: The arms that were chosen for them.
            rewards: What those paid.
        """
        # An empty list has no width to check.
        empty = all(isinstance(given, list) and not given for given in (contexts, actions, rewards))
        with self.call_lock:
            with self.workers.all_or_none():
                self.begin_call("update")
                problem = self.problem
                contexts, names = self._as_contexts(contexts)
                outcomes = contexts, *self._as_outcomes(actions, rewards)
                leaves = problem.no_outcomes() if empty else problem.outcomes(*outcomes, "update")
                self.require_rewards(leaves[-1], "update")
            self.grow(features=problem.lacking(contexts, leaves, any_vocabulary=False))
            self.intake.learn(leaves)
            self.ledger.note_live(leaves, problem.fingerprints)
            if names:
                self.provenance.columns["observation"] = names

    def add_arms(self, count_or_names: Any) -> None:
        """Adds that many numbered arms, or arms with these names, and keeps what is learnt.

        It replaces `action_spec`, and the specs of a mask and of arm features. The model keeps room for arms up to the
        next power of two, and compiles again only when that runs out.
        A `tf.function` of your own that has called `train` or a policy must be made anew.

        Args:
            count_or_names: A number of arms or, if the arms have names or ids, a list of new ones.
        """
        with self.call_lock:
            self.begin_call("add_arms")
            problem = self.problem.with_more_arms(count_or_names)
            if problem.arms > self.problem.arms:
                self._follow(problem)

    def grow(self, arms: Any = None, features: Sequence[Indicator] = ()) -> None:
        """Internal: gains arms, as `add_arms` takes them, and the features that any worker lacks: all, or none."""
        if self.workers.count > 1:
            features = [one for found in self.workers.poll(list(features)) for one in found]
        if arms or features:
            problem = self.problem.with_more_arms(arms) if arms else self.problem
            self._follow(problem.with_features(features))

    def expect_blanks(self, contexts: Nest) -> None:
        """Internal: gains an indicator for each blank in these contexts, if any, before a compiled loop meets one."""
        features = []
        if contexts is not None and not self.problem.blind:
            leaves, _ = self.problem.contexts(contexts, "train", BATCH, masked=False)
            features = [
                one for one in self.problem.lacking(contexts, leaves, any_vocabulary=False) if one.category is None
            ]
        self.grow(features=features)

    def __repr__(self) -> str:
        if not hasattr(self, "problem"):
            return f"{type(self).__name__}(not built)"
        with tf.init_scope():
            return f"{type(self).__name__}(arms={self.problem.arms}, env_steps={int(self.env_steps)})"

    def act_ops(self, observations: Nest, episode_steps: tf.Tensor) -> tuple[tf.Tensor, Nest]:
        indices, _ = self.policy.draw_ops(*self.problem.coded_leaves(observations))
        if self.action_spec.dtype == tf.string:
            return indices, {"index": indices}
        return gather(categories(self.action_spec, np.arange(self.problem.arms)), indices), {"index": indices}

    def check_ops(self, transitions: Transition) -> dict[str, tf.Tensor]:
        _, legal = self.problem.split(self.problem.coded_leaves(transitions.observation))
        low, high = self._model.reward_range
        outside = f"'reward' is outside {low:g} to {high:g}, the range that {type(self).__name__} takes"
        return {
            f"the mask {self.problem.mask_key!r} allows no arm": tf.reduce_all(tf.reduce_any(legal, 1)),
            outside: self._in_range(transitions.reward),
        }

    def store_ops(self, transitions: Transition, count: tf.Tensor) -> None:
        features = self.problem.coded_leaves(transitions.observation)[: len(self.problem.features.specs)]
        self.intake.add_ops(
            count, count > 0, *features, transitions.extras["index"], tf.cast(transitions.reward, tf.float64)
        )

    def due_ops(self, num_envs: int) -> tf.Tensor:
        return tf.cast(self._model.due(), tf.int64)

    def update_ops(self, due: tf.Tensor) -> tf.Tensor:
        return self._model.settle(self._model.due())

    def blank_report(self) -> tf.Tensor:
        return self._model.blank_report()

    def read_report(self, report: Array) -> Metrics:
        return self._model.metrics(report)

    def count_gradient_steps(self) -> int:
        return self._model.gradient_steps()

    def named_state(self) -> State:
        policies = {"policy": self.policy, "greedy_policy": self.greedy_policy}
        return {"model": self._model, "env_steps": self.env_steps, "fault": self._fault, **policies}

    def _train_on(self, experience: Transition | Trajectory, weights: Array | None = None) -> Metrics:
        if weights is not None:
            raise TypeError(
                "train: a bandit takes no weights, since its uncertainty depends on each row counting once."
            )
        if missing := [name for name in ("observation", "action", "reward") if not hasattr(experience, name)]:
            raise TypeError(
                f"train: expected a tfrl.Trajectory, but got {type(experience).__name__}, which has no {missing[0]!r}."
            )
        with self.call_lock:
            with self.workers.all_or_none():
                leaves = self.problem.outcomes(experience.observation, experience.action, experience.reward, "train")
                if leaves[0].shape[0] == 0:
                    raise ValueError("train: the batch is empty.")
                if tf.executing_eagerly():
                    self.require_rewards(leaves[-1], "train")
            if not tf.executing_eagerly():
                if self.workers.count > 1:
                    raise TypeError("train: among several workers, a bandit learns only outside tf.function.")
                self._in_callers_graph = True
                return self._learn_in_graph(leaves)
            self.begin_call("train")
            self.grow(features=self.problem.lacking(experience.observation, leaves, any_vocabulary=False))
            loss = self.intake.squared_error(leaves)
            metrics = Metrics(self.intake.learn(leaves), loss=loss)
            self.ledger.note_live(leaves, self.problem.fingerprints)
            return metrics

    def _require_floor(self, problem: Problem) -> None:
        if (floor := self.config.min_probability) * problem.arms > 1 + 1e-12:
            raise ValueError(
                f"min_probability is {floor}, but with {problem.arms} arms it can be at most {1 / problem.arms:.6g}."
            )

    def _as_contexts(self, given: Nest) -> tuple[Nest, ColumnNames | None]:
        """Contexts to learn from and, if they bring the first names for a vector, all the names that it will lend."""
        spec, lent = self.observation_spec, self.policy.lent_names() or {}
        settled = is_plain(given, spec) or isinstance(lent, str) or (lent and isinstance(spec, tf.TensorSpec))
        if settled or not (new := names_given(given, spec)):
            return self.policy.from_table(given), None
        names = new | cast(dict[str, str], lent)
        return observations_from(given, spec, names), names

    def _as_outcomes(self, actions: Array, rewards: Array) -> tuple[Array, Array]:
        """A table's columns mean what they do in a log, such as the arm "9.99" for 9.99, and 1 for "yes"."""
        if isinstance(actions, pd.Series) or (self.action_spec.dtype == tf.string and not isinstance(actions, str)):
            actions = cells_for(actions, self.action_spec, "the action")
        if isinstance(rewards, pd.Series) and rewards.dtype.kind == "O" and len(rewards):
            rewards = as_column(rewards, "the reward").scalars()
        return actions, rewards

    def built_spec(self) -> Spec:
        return self.problem.built_spec

    def saved_sizes(self) -> dict[str, Json]:
        return {"room": self.problem.room, "gained": self.problem.gained}

    def restore_sizes(self, sizes: Mapping[str, Json]) -> None:
        problem = self.problem.with_room(int(sizes.get("room", 0))).with_features(sizes.get("gained", ()))
        self._follow(problem, solve=False)

    def _follow(self, problem: Problem, *, solve: bool = True) -> None:
        """Takes up a problem with as many arms and features or more, in a larger model if it needs more room."""
        self._require_floor(problem)
        model, before = self._model, self.problem
        with unmirrored(), tf.device(self.env_steps.device):
            if problem.indicator_rooms() != before.indicator_rooms():
                model, narrower = self._build(before.with_features(problem.gained).filled()), model
                model.widen(narrower)
            if problem.room > before.room:
                model, smaller = self._build(problem.filled()), model
                model.take_over(smaller)
            if model is not self._model:
                self._adopt(problem.filled(), model)
        model.follow(problem.gained)
        if self.intake.pool is not None:
            self.intake.pool.follow(problem.gained)
        self.problem = problem
        self.program_cache = ProgramCache()
        for policy in (self.policy, self.greedy_policy):
            policy.follow(problem, self._model)
        self.policy.probability_floor = self._floor() or None
        if solve and problem.gained != before.gained:
            self.intake.settle()

    def _adopt(self, problem: Problem, model: Model) -> None:
        self._model = model
        blank = functools.partial(self._build, problem)
        self.intake = Intake(problem, model, blank, self.config, self._numbers, self.env_steps, self.workers)
        self._predict = Compiled(self._predict_ops, jit_compile=self.config.jit_compile)

    def _probabilities(self, features: Nest, legal: tf.Tensor) -> tf.Tensor:
        probabilities = (self._explore if getattr(self.config, "exploration", 1) else self._exploit)(features, legal)
        return (
            at_least(probabilities, legal, self._numbers.min_probability)
            if self.config.min_probability
            else probabilities
        )

    def _floor(self) -> float:
        """The least probability that a legal arm can have."""
        return float(self.config.min_probability)

    def _exploit(self, features: Nest, legal: tf.Tensor) -> tf.Tensor:
        return best(self._model.belief(features).mean, legal)

    def _fault_error(self, code: int) -> Exception:
        if code == _NOT_FINITE:
            return FloatingPointError("train, inside a tf.function, met a batch or a loss that was not finite.")
        if code == _OUTGROWN:
            return ValueError(f"train skipped a batch. {OUTGROWN}")
        return ValueError(
            "train, inside a tf.function, skipped a batch with an action, category or reward outside its range. "
            "Call it eagerly to see which."
        )

    def require_rewards(self, rewards: np.ndarray, caller: str) -> None:
        """Internal: refuses rewards that its model can't learn from."""
        low, high = self._model.reward_range
        if np.isfinite(low) and (outside := (rewards < low) | (rewards > high)).any():
            raise ValueError(
                f"{caller}: 'reward' is {rewards[outside][0]} in row {outside.argmax()}, but {type(self).__name__} "
                f"takes rewards from {low:g} to {high:g}. Rescale them, or use LinearThompson."
            )

    def _learn_in_graph(self, leaves: Sequence[tf.Tensor]) -> Metrics:
        current = self.policy.is_current_ops()
        sound = current & self.problem.is_sound(leaves) & self._in_range(leaves[-1])
        finite = self.problem.is_finite(leaves)
        loss, report = self.intake.learn_ops(leaves, sound & finite)
        finite &= ~tf.reduce_any(tf.math.is_nan(report))
        fault = tf.where(current, tf.where(finite, tf.where(sound, 0, _INVALID), _NOT_FINITE), _OUTGROWN)
        self._fault.assign(tf.where(fault > 0, tf.cast(fault, tf.int64), self._fault))
        metrics = Metrics(self._model.metrics(report), loss=loss)
        return Metrics({name: tf.where(fault > 0, np.nan, value) for name, value in metrics.items()})

    def _in_range(self, rewards: tf.Tensor) -> tf.Tensor:
        low, high = self._model.reward_range
        return tf.reduce_all((rewards >= low) & (rewards <= high))

    def _predict_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        rewards = self._model.belief(self.problem.features.pack(leaves)).mean
        return [tf.broadcast_to(rewards, [leaves[0].shape[0], self.problem.room])]
