"""The base of every bandit."""

import abc
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, cast

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.bandits._arms import with_more_arms, without_arms
from tfrl.bandits._config import BanditConfig
from tfrl.bandits._indicators import Indicator
from tfrl.bandits._inputs import Inputs
from tfrl.bandits._intake import Intake
from tfrl.bandits._model import Belief, Model, chunk_rows, state
from tfrl.bandits._policy import OUTGROWN, BanditPolicy
from tfrl.bandits._positions import Positions
from tfrl.bandits._probabilities import at_least, best
from tfrl.bandits._problem import Problem, Reading
from tfrl.base.agent import BaseAgent, ProgramCache
from tfrl.data import Trajectory, Transition
from tfrl.internal.aliases import Array, Json, Nest, Spec
from tfrl.internal.runtime.compiled import Compiled, Numbers, in_chunks
from tfrl.internal.runtime.random import derive
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import gather, unmirrored
from tfrl.learners import Metrics
from tfrl.policies import Decision
from tfrl.specs import ItemsSpec
from tfrl.specs.ids import dense
from tfrl.specs.types import all_categories
from tfrl.specs.validation import BATCH, ONE_OR_BATCH
from tfrl.tables.matching import is_plain, observations_from
from tfrl.tables.names import ColumnNames
from tfrl.tables.spec_names import names_given

_NOT_FINITE, _INVALID, _OUTGROWN = 1, 2, 3  # What went wrong in `train`, inside a graph.
_SIZES = ("room", "gained", "removed")


class Bandit(BaseAgent):
    """What every bandit can do. It is a type to check against: subclassing it is not part of the API.

    Args:
        observation_spec: One context, as any nest of specs or spaces, or the number of features.
        action_spec: A scalar integer spec, a `CategoricalSpec` of names or ids, or the number of arms. Or a table
            of items: a DataFrame whose index names the arms, and whose columns are their features.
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
    _learns_from: ClassVar[Literal["listed", "hashed", "none"]] = "listed"

    def __init__(self, observation_spec: Spec, action_spec: Spec, **options: Any) -> None:
        super().__init__(options)
        config = self.config
        keys = config.action_mask, getattr(config, "arm_features", None), config.candidates
        problem = Problem(observation_spec, action_spec, Reading(*keys, self._learns_from))

        def policy(rule: Any, purpose: str) -> BanditPolicy:
            seed = derive(self.config.seed, purpose)
            made = BanditPolicy(self.inputs, self._model, rule, seed=seed, jit_compile=self.config.jit_compile)
            self._own(made, operator.attrgetter(purpose))
            return made

        with unmirrored():
            self.env_steps, self._numbers = state(0, tf.int64), Numbers(tf.float64, **vars(self.config))
            self._require_floor(problem)
            self.problem, self.inputs, self._positions = problem, Inputs(problem), Positions()
            self._require_saveable_specs()
            self._adopt(problem, self._build(problem))
            self.policy, self.greedy_policy = (
                policy(self._probabilities, "policy"),
                policy(self._exploit, "greedy_policy"),
            )
        self.greedy_policy.only_breaks_ties = True
        self.collect_policy = self.policy
        self._take_up(problem)
        for own in (self.policy, self.greedy_policy) if self.workers.index else ():
            own.random_stream.fork(self.workers.index)  # Workers draw apart, but their models must stay alike.

    @abc.abstractmethod
    def _build(self, problem: Problem) -> Model:
        """The model of rewards."""

    @abc.abstractmethod
    def _explore(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        """Each arm's probability, `[B, K]`. It isn't asked if `exploration` is 0."""

    @property
    def observation_spec(self) -> Spec:
        return self.problem.observation_spec

    @property
    def action_spec(self) -> Spec:
        return self.problem.actions.spec

    @property
    def items(self) -> pd.DataFrame:
        """The arms that may be chosen, as the index of a table with their features, if they have any."""
        problem, spec = self.problem, self.action_spec
        frame = spec.to_frame() if isinstance(spec, ItemsSpec) else pd.DataFrame(index=all_categories(spec))
        return frame[problem.live[: problem.arms]]

    @property
    def position_effects(self) -> np.ndarray:
        """How much each position of a page is looked at, as learnt from pages. That of the first is 1."""
        return self._positions.effects()

    def choose(self, contexts: Nest) -> Decision:
        """Draws an arm for one context, or for each of a batch.

        A DataFrame, a row of one, a dict or a list of records is matched by name. A blank number is a missing value.

        Returns:
            The arm, and the exact probability with which it was drawn.
        """
        self.begin_call("choose")
        return Decision(*self.policy.draw(contexts, "choose"))

    def rank(self, contexts: Nest, k: int) -> Decision:
        """Draws a page of k different arms for one context or a batch, each from those that the slots above have left.

        Returns:
            The arms `[B, k]`, and the exact probability of each given the slots above. Their product is the page's.

        Example:
            >>> page = bandit.rank(visits, 3)
            >>> bandit.update(visits, page.action, clicks)
        """
        self.begin_call("rank")
        return self.policy.rank(contexts, k)

    def predict(self, contexts: Nest) -> np.ndarray:
        """Each arm's expected reward, legal or not, at the top of a page: `[B, K]`, or `[K]` for one context."""
        with self.call_lock:
            self.begin_call("predict")
            leaves, single = self.inputs.features(self.policy.from_table(contexts), "predict", ONE_OR_BATCH)
            (rewards,) = self.policy.call_in_chunks(self._predict, leaves)
            rewards = rewards[:, : self.problem.arms]
        return rewards[0] if single else rewards

    def update(self, contexts: Nest, actions: Array, rewards: Array) -> None:
        """Learns from one row or any number, in any order, and whichever policy chose them.

        Every row is new evidence, so give each only once. If one is refused, nothing is learnt.
        Among several workers, every one must call it, if need be without rows, and all learn from all the rows.

        Args:
            contexts: One context, or a batch.
            actions: The arms that were chosen for them: one each, or a page `[B, k]`.
            rewards: What those paid, in the same shape.
        """
        # An empty list has no width to check.
        empty = all(isinstance(given, list) and not given for given in (contexts, actions, rewards))
        with self.call_lock:
            if self.workers.count == 1 and (leaves := self.inputs.one_row.outcome(contexts, actions, rewards)):
                self.begin_call("update")
                self.require_rewards(leaves[-1], "update")
                self.intake.learn_row(leaves)
                self.ledger.note_live(leaves, self.inputs.fingerprints)
                return
            with self.workers.all_or_none():
                self.begin_call("update")
                inputs, (contexts, names) = self.inputs, self._as_contexts(contexts)
                leaves, slots = (inputs.no_outcomes(), None) if empty else inputs.for_update(contexts, actions, rewards)
                self.require_rewards(leaves[-1], "update")
            self.grow(self.problem, inputs.lacking(contexts, leaves, any_vocabulary=False))
            self.intake.learn(leaves, slots=slots)
            self.ledger.note_live(leaves, inputs.fingerprints)
            if names:
                self.provenance.columns["observation"] = names

    def add_arms(self, count_or_names: Any) -> None:
        """Adds arms, or brings removed ones back, and keeps what is learnt.

        It replaces `action_spec`, and the specs of a mask and of arm features. The model keeps room for arms up to the
        next power of two, and compiles again only when that runs out.
        A `tf.function` of your own that has called `train` or a policy must be made anew.

        Args:
            count_or_names: A number of arms; a list of names or ids; or a table of items, in which a name that is
                known gets its new features.
        """
        with self.call_lock:
            self.begin_call("add_arms")
            self._follow(with_more_arms(self.problem, count_or_names))

    def remove_arms(self, names: Any) -> None:
        """Retires these arms, so that they are never chosen. Late rewards for them still teach.

        They keep their places in `action_spec`, in a mask and in `predict`, and `add_arms` brings them back.
        """
        with self.call_lock:
            self.begin_call("remove_arms")
            self._follow(without_arms(self.problem, names))

    def predict_arms(self, leaves: Sequence[np.ndarray], arms: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Internal: the expected rewards of the `arms` `[B, C]`, for checked features and in these `slots` `[B]`."""
        size = chunk_rows(self._model.row_size(arms.shape[1], leaves))
        (rewards,) = (
            in_chunks(lambda *x: self._predict(*dense(x)), [*leaves, arms], size, size) if len(arms) else [arms]
        )
        return np.asarray(rewards * self._positions.effects(slots)[:, None])

    def inputs_with(self, inputs: Inputs, arms: Any) -> Inputs:
        """Internal: those checks, as they would be after `add_arms(arms)`."""
        return inputs if (problem := with_more_arms(inputs.problem, arms)) is inputs.problem else Inputs(problem)

    def grow(self, problem: Problem, features: Sequence[Indicator]) -> None:
        """Internal: takes up a problem with its arms or more, and gains the features that any worker lacks."""
        if self.workers.count > 1:
            features = [one for found in self.workers.poll(list(features)) for one in found]
        self._follow(problem.with_features(features))

    def expect_blanks(self, contexts: Nest) -> None:
        """Internal: gains an indicator for each blank in these contexts, if any, before a compiled loop meets one."""
        features = []
        if contexts is not None and not self.problem.blind:
            leaves, _ = self.inputs.features(contexts, "train", BATCH)
            features = [x for x in self.inputs.lacking(contexts, leaves, any_vocabulary=False) if x.category is None]
        self.grow(self.problem, features)

    def __repr__(self) -> str:
        if not hasattr(self, "problem"):
            return f"{type(self).__name__}(not built)"
        with tf.init_scope():
            return f"{type(self).__name__}(arms={self.problem.live.sum()}, env_steps={int(self.env_steps)})"

    def act_ops(self, observations: Nest, episode_steps: tf.Tensor) -> tuple[tf.Tensor, Nest]:
        indices = self.policy.draw_ops(*self.inputs.from_loop(observations))[0][:, 0]
        if self.action_spec.dtype == tf.string:
            return indices, {"index": indices}
        return gather(all_categories(self.action_spec), indices), {"index": indices}

    def check_ops(self, transitions: Transition) -> dict[str, tf.Tensor]:
        _, legal = self.policy.legal_ops(self.inputs.from_loop(transitions.observation))
        low, high = self._model.reward_range
        outside = f"'reward' is outside {low:g} to {high:g}, the range that {type(self).__name__} takes"
        return {
            f"the mask {self.problem.mask_key!r} allows no arm": tf.reduce_all(tf.reduce_any(legal, 1)),
            outside: self._in_range(transitions.reward),
        }

    def store_ops(self, transitions: Transition, count: tf.Tensor) -> None:
        features = self.inputs.from_loop(transitions.observation)[: len(self.problem.features.specs)]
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
        return {
            "model": self._model,
            "env_steps": self.env_steps,
            "fault": self._fault,
            "positions": self._positions.sums,
            **policies,
        }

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
                leaves = self.inputs.outcomes(experience.observation, experience.action, experience.reward, "train")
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
            self.grow(self.problem, self.inputs.lacking(experience.observation, leaves, any_vocabulary=False))
            loss = self.intake.squared_error(leaves)
            metrics = Metrics(self.intake.learn(leaves), loss=loss)
            self.ledger.note_live(leaves, self.inputs.fingerprints)
            return metrics

    def _require_floor(self, problem: Problem) -> None:
        floor, arms = self.config.min_probability, problem.live.sum()
        if floor * arms > 1 + 1e-12 and problem.candidates_key is None:
            raise ValueError(f"min_probability is {floor}, but with {arms} arms it can be at most {1 / arms:.6g}.")

    def _as_contexts(self, given: Nest) -> tuple[Nest, ColumnNames | None]:
        """Contexts to learn from and, if they bring the first names for a vector, all the names that it will lend."""
        spec, lent = self.observation_spec, self.policy.lent_names() or {}
        settled = is_plain(given, spec) or isinstance(lent, str) or (lent and isinstance(spec, tf.TensorSpec))
        if settled or not (new := names_given(given, spec)):
            return self.policy.from_table(given), None
        names = new | cast(dict[str, str], lent)
        return observations_from(given, spec, names), names

    def built_spec(self) -> Spec:
        return self.problem.built_spec

    def saved_sizes(self) -> dict[str, Json]:
        return {name: getattr(self.problem, name) for name in _SIZES}

    def restore_sizes(self, sizes: Mapping[str, Json]) -> None:
        problem, before = self.problem.changed(**{name: sizes[name] for name in _SIZES if name in sizes}), self.problem
        if (problem.room, problem.indicator_rooms()) != (before.room, before.indicator_rooms()):
            with unmirrored(), tf.device(self.env_steps.device):
                self._adopt(problem, self._build(problem))
        self._model.catalog.follow(problem)
        self._take_up(problem)

    def _follow(self, problem: Problem) -> None:
        """Takes up a problem with as many arms and features or more, in a larger model if it needs more room."""
        if problem is (before := self.problem):
            return
        self._require_floor(problem)
        model = self._model
        with unmirrored(), tf.device(self.env_steps.device):
            if problem.indicator_rooms() != before.indicator_rooms():
                model, narrower = self._build(before.with_features(problem.gained)), model
                model.widen(narrower)
            if problem.room > before.room or not model.catalog.follow(problem):
                model, smaller = self._build(problem), model
                model.take_over(smaller)
            if model is not self._model:
                self._model.catalog.in_use.assign(False)
                self._adopt(problem, model)
        self._take_up(problem)
        if problem.gained != before.gained:
            self.intake.settle()

    def _take_up(self, problem: Problem) -> None:
        self._model.follow(problem.gained)
        if self.intake.pool is not None:
            self.intake.pool.follow(problem)
        self.problem, self.inputs, self.program_cache = problem, Inputs(problem), ProgramCache()
        for policy in (self.policy, self.greedy_policy):
            policy.follow(self.inputs, self._model)
        self.policy.probability_floor = min(self._floor(), 1 / int(problem.live.sum())) or None

    def _adopt(self, problem: Problem, model: Model) -> None:
        self._model = model
        blank, counts = functools.partial(self._build, problem), (self.env_steps, self._positions)
        self.intake = Intake(problem, model, blank, self.config, self._numbers, *counts, self.workers)
        self._predict = Compiled(self._predict_ops, jit_compile=self.config.jit_compile)

    def _probabilities(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        found = (self._explore if getattr(self.config, "exploration", 1) else self._exploit)(belief, legal)
        return at_least(found, legal, self._numbers.min_probability) if self.config.min_probability else found

    def _floor(self) -> float:
        """The least probability that a legal arm can have."""
        return float(self.config.min_probability)

    def _exploit(self, belief: Belief, legal: tf.Tensor) -> tf.Tensor:
        return best(belief.mean, legal)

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
        if low > -np.inf and (outside := (rewards < low) | (rewards > high)).any():
            raise ValueError(
                f"{caller}: 'reward' is {rewards[outside][0]} in row {outside.argmax()}, but {type(self).__name__} "
                f"takes rewards from {low:g} to {high:g}. Rescale them, or use LinearThompson."
            )

    def _learn_in_graph(self, leaves: Sequence[tf.Tensor]) -> Metrics:
        current = self.policy.is_current_ops()
        sound = current & self.inputs.is_sound(leaves) & self._in_range(leaves[-1])
        finite = self.inputs.is_finite(leaves)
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
        """For the leaves of features, and after them any arms `[B, C]`."""
        count = len(self.problem.features.specs)
        rewards = self._model.rewards(self._model.belief(self.problem.features.pack(leaves[:count]), *leaves[count:]))
        return [tf.broadcast_to(rewards, [leaves[0].shape[0], rewards.shape[1]])]
