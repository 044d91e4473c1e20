"""The base of every bandit."""

import abc
import functools
import operator
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfrl.bandits._config import BanditConfig
from tfrl.bandits._model import Model, counted, repeat, state
from tfrl.bandits._policy import OUTGROWN, BanditPolicy, chunk_rows
from tfrl.bandits._pool import Pool
from tfrl.bandits._probabilities import at_least, best
from tfrl.bandits._problem import Problem
from tfrl.bandits._ridge import ROW_BY_ROW
from tfrl.base.agent import BaseAgent
from tfrl.base.options import make_config
from tfrl.data import Trajectory
from tfrl.internal.runtime.compiled import Compiled, Numbers, gather, pad
from tfrl.internal.runtime.random import derive
from tfrl.internal.runtime.workers import joining, unmirrored
from tfrl.learners import Metrics
from tfrl.policies import Decision
from tfrl.specs import BoundedTensorSpec, DiscreteSpec
from tfrl.specs.validation import ONE_OR_BATCH

_PARCEL = 256  # The most rows that one call learns from.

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
    """

    config_class: ClassVar[type[BanditConfig]]

    def __init__(self, observation_spec: Any, action_spec: Any, **options: Any) -> None:
        super().__init__()
        self.config: Any = make_config(self.config_class, options, type(self).__name__)
        arms_key = getattr(self.config, "arm_features", None)
        problem = Problem(observation_spec, action_spec, self.config.action_mask, arms_key)

        def policy(rule: Any, purpose: str) -> BanditPolicy:
            seed = derive(self.config.seed, purpose)
            made = BanditPolicy(problem, self._model, rule, seed=seed, jit_compile=self.config.jit_compile)
            self._own(made, operator.attrgetter(purpose))
            return made

        with unmirrored():
            self.env_steps, self._numbers = state(0, tf.int64), Numbers(tf.float64, **vars(self.config))
            self._fault, self._in_callers_graph = state(0, tf.int64), False
            self._require_floor(problem)
            self.problem = problem
            self._require_saveable_specs()
            self._adopt(problem, self._build(problem))
            self.policy, self.greedy_policy = policy(self._chances, "policy"), policy(self._exploit, "greedy_policy")
        self.greedy_policy._greedy = True
        self._follow(problem)
        self._part_ways()

    @abc.abstractmethod
    def _build(self, problem: Problem) -> Model:
        """The model of rewards."""

    @abc.abstractmethod
    def _explore(self, features: Any, legal: tf.Tensor) -> tf.Tensor:
        """Each arm's chance, `[B, K]`. It isn't asked if `exploration` is 0."""

    @property
    def collect_policy(self) -> BanditPolicy:
        return self.policy

    @property
    def observation_spec(self) -> Any:
        return self.problem.observation_spec

    @property
    def action_spec(self) -> Any:
        return self.problem.actions.spec

    @property
    def collect_data_spec(self) -> Trajectory:
        """The spec of one row of a `Trajectory`, for a buffer of your own."""
        step_type, discount = DiscreteSpec((), tf.int32, 0, 2), BoundedTensorSpec((), tf.float32, 0, 1)
        reward = tf.TensorSpec((), tf.float32)
        return Trajectory(step_type, self.observation_spec, self.action_spec, (), step_type, reward, discount)

    def choose(self, contexts: Any) -> Decision:
        """Draws an arm for one context or each of a batch, and gives the probability with which it was drawn."""
        self._enter("choose")
        return Decision(*self.policy._run("choose", contexts, scored=True))

    def predict(self, contexts: Any) -> np.ndarray:
        """Each arm's expected reward, legal or not: `[B, K]`, or `[K]` for one context."""
        with self.call_lock:
            self._enter("predict")
            leaves, single = self.problem.contexts(contexts, "predict", ONE_OR_BATCH, masked=False)
            (rewards,) = self.policy._in_chunks(self._predict, leaves)
            rewards = rewards[:, : self.problem.arms]
        return rewards[0] if single else rewards

    def update(self, contexts: Any, actions: Any, rewards: Any) -> None:
        """Learns from one row or any number, in any order, and whichever policy chose them.

        Every row is new evidence, so give each only once. If one is refused, nothing is learnt.
        Among several workers, every one must call it, if need be without rows, and all learn from all the rows.
        """
        # An empty list has no width to check.
        empty = all(isinstance(given, list) and not given for given in (contexts, actions, rewards))
        with self.call_lock:
            with self.workers.all_or_none():
                self._enter("update")
                problem = self.problem
                leaves = problem.no_outcomes() if empty else problem.outcomes(contexts, actions, rewards, "update")
                self._require_rewards(leaves[-1], "update")
            self._learn(leaves)
            self.ledger.note_live(leaves, problem.fingerprints)

    @tf.autograph.experimental.do_not_convert
    def train(self, experience: Any) -> Metrics:
        """`update`, from a `Trajectory` or `Transition` `[B]` or `[B, T]`. Every row counts, whatever its step type.

        The `loss` returned is the mean squared error of the predictions before they were learnt from.
        It works inside `tf.function`. There bad values can't raise, so they skip the batch and make the
        metrics NaN, and the next eager call raises.
        """
        return joining(self._train_on, experience)

    def add_arms(self, count_or_names: Any) -> None:
        """Adds that many numbered arms, or arms with these names, and keeps what is learnt.

        It replaces `action_spec`, and the specs of a mask and of arm features. The model keeps room for arms up to the
        next power of two, and compiles again only when that runs out.
        A `tf.function` of your own that has called `train` or a policy must be made anew.
        """
        with self.call_lock:
            self._enter("add_arms")
            problem = self.problem.with_more_arms(count_or_names)
            if problem.arms > self.problem.arms:
                self._require_floor(problem)
                self._follow(problem)

    def __repr__(self) -> str:
        if not hasattr(self, "problem"):
            return f"{type(self).__name__}(not built)"
        with tf.init_scope():
            return f"{type(self).__name__}(arms={self.problem.arms}, env_steps={int(self.env_steps)})"

    def _train_on(self, experience: Any) -> Metrics:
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
                    self._require_rewards(leaves[-1], "train")
            if not tf.executing_eagerly():
                if self.workers.count > 1:
                    raise TypeError("train: among several workers, a bandit learns only outside tf.function.")
                self._in_callers_graph = True
                return self._learn_in_graph(leaves)
            self._enter("train")
            loss = self._squared_error(leaves)
            metrics = Metrics(self._learn(leaves), loss=loss)
            self.ledger.note_live(leaves, self.problem.fingerprints)
            return metrics

    def _require_floor(self, problem: Problem) -> None:
        if (floor := self.config.min_probability) * problem.arms > 1 + 1e-12:
            raise ValueError(
                f"min_probability is {floor}, but with {problem.arms} arms it can be at most {1 / problem.arms:.6g}."
            )

    def _sizes(self) -> dict[str, int]:
        return {"room": self.problem.room}

    def _resize(self, sizes: Mapping[str, int]) -> None:
        self._follow(self.problem.with_room(sizes.get("room", 0)))

    def _follow(self, problem: Problem) -> None:
        """Takes up a problem with as many arms or more, in a larger model if it has more room."""
        if problem.room > self.problem.room:
            with unmirrored(), tf.device(self.env_steps.device):
                model = self._build(problem.filled())
                model.take_over(self._model)
                self._adopt(problem.filled(), model)
        self.problem = problem
        self._kept = types.SimpleNamespace()  # What `tfrl.train` has compiled for this bandit.
        for policy in (self.policy, self.greedy_policy):
            policy._follow(problem, self._model)
        self.policy.probability_floor = self._floor() or None

    def _adopt(self, problem: Problem, model: Model) -> None:
        self._model = model
        self._parcel_rows = min(chunk_rows(model.row_size), _PARCEL)
        compiled = functools.partial(Compiled, jit_compile=self.config.jit_compile)
        self._take, self._settle = compiled(self._take_ops), compiled(self._settle_ops)
        self._predict, self._score = compiled(self._predict_ops), compiled(self._score_ops)
        self._pool = None
        if self.workers.count > 1 and model.evidence():
            self._pool = Pool(self.workers, problem, model, self._build(problem), jit_compile=self.config.jit_compile)

    def _part_ways(self) -> None:
        for policy in (self.policy, self.greedy_policy) if self.workers.index else ():
            policy._stream.fork(self.workers.index)

    def _chances(self, features: Any, legal: tf.Tensor) -> tf.Tensor:
        chances = (self._explore if getattr(self.config, "exploration", 1) else self._exploit)(features, legal)
        return at_least(chances, legal, self._numbers.min_probability) if self.config.min_probability else chances

    def _floor(self) -> float:
        """The least chance that a legal arm can have."""
        return float(self.config.min_probability)

    def _exploit(self, features: Any, legal: tf.Tensor) -> tf.Tensor:
        return best(self._model.belief(features).mean, legal)

    def _enter(self, caller: str) -> None:
        if not tf.executing_eagerly():
            raise TypeError(
                f"{caller} is compiled already. Inside a tf.function, call policy(contexts) and train(experience)."
            )
        if self._in_callers_graph and (fault := self._fault.numpy()):
            self._fault.assign(0)
            if fault == _NOT_FINITE:
                raise FloatingPointError("train, inside a tf.function, met a batch or a loss that was not finite.")
            if fault == _OUTGROWN:
                raise ValueError(f"train skipped a batch. {OUTGROWN}")
            raise ValueError(
                "train, inside a tf.function, skipped a batch with an action, category or reward outside its range. "
                "Call it eagerly to see which."
            )

    def _parcel_size(self, rows: int | None) -> int:
        """Rows are learnt from in parcels of three sizes, so that few programs are compiled."""
        return next((size for size in (1, ROW_BY_ROW) if rows is not None and rows <= size), self._parcel_rows)

    def _parcels(self, leaves: Sequence[np.ndarray], earlier: int = 0) -> Iterator[list[np.ndarray]]:
        """Each parcel's place, which is its first row and the number of all rows, and then its padded leaves.

        The places count `earlier` rows, which the same call has learnt from.
        """
        size = self._parcel_size(rows := len(leaves[-1]))
        for start in range(0, rows, size):
            place = np.array([earlier + start, earlier + rows], np.int64)
            yield [place, *(pad(leaf[start : start + size], size) for leaf in leaves)]

    def _squared_error(self, leaves: Sequence[np.ndarray]) -> float:
        return sum(float(self._score(*parcel)[0]) for parcel in self._parcels(leaves)) / max(len(leaves[-1]), 1)

    def _require_rewards(self, rewards: np.ndarray, caller: str) -> None:
        low, high = self._model.reward_range
        if np.isfinite(low) and (outside := (rewards < low) | (rewards > high)).any():
            raise ValueError(
                f"{caller}: 'reward' is {rewards[outside][0]} in row {outside.argmax()}, but {type(self).__name__} "
                f"takes rewards from {low:g} to {high:g}. Rescale them, or use LinearThompson."
            )

    def _learn(self, leaves: Sequence[np.ndarray], earlier: int = 0, steps: int | None = None) -> Metrics:
        """A model with a network takes that many gradient `steps`, or by default those that the rows have earned."""
        due = False
        if self._pool is not None:
            rows = self._pool.share(self._parcels(leaves), len(leaves[-1]), self.config.forgetting)
            self.env_steps.assign_add(rows)
            due = rows > 0
        else:
            if self.workers.count > 1:  # No sums stand for the rows that a network learns from.
                leaves = list(map(np.concatenate, zip(*self.workers.collect(leaves), strict=True)))
            for parcel in self._parcels(leaves, earlier):
                due = self._take(*parcel)[0].numpy()
        if steps is not None:
            return self._model.metrics(*self._settle(np.True_, np.int64(steps)))
        return self._model.metrics(*self._settle(np.True_)) if due else Metrics()

    def _learn_in_graph(self, leaves: Sequence[tf.Tensor]) -> Metrics:
        size, rows = self._parcel_size(leaves[0].shape[0]), tf.size(leaves[-1], tf.int64)
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in leaves if x.dtype.is_floating])
        current = self.policy._is_current()
        sound = current & self.problem.is_sound(leaves) & self._in_range(leaves[-1])

        def sum_over_parcels(function: Compiled) -> tf.Tensor:
            def advance(start: tf.Tensor, total: tf.Tensor) -> list[tf.Tensor]:
                chosen = tf.minimum(start + tf.range(size, dtype=tf.int64), rows - 1)
                (result,) = function(tf.stack([start, rows]), *(gather(leaf, chosen) for leaf in leaves))
                return [start + size, total + tf.cast(result, tf.float64)]

            first = [tf.zeros_like(rows), tf.zeros((), tf.float64)]
            return tf.while_loop(lambda start, _: sound & (start < rows), advance, first, parallel_iterations=1)[1]

        loss = tf.cast(sum_over_parcels(self._score) / tf.cast(rows, tf.float64), tf.float32)
        sum_over_parcels(self._take)
        (report,) = self._settle(self._model.due())
        finite &= ~tf.reduce_any(tf.math.is_nan(report))
        fault = tf.where(current, tf.where(finite, tf.where(sound, 0, _INVALID), _NOT_FINITE), _OUTGROWN)
        self._fault.assign(tf.where(fault > 0, tf.cast(fault, tf.int64), self._fault))
        metrics = Metrics(self._model.metrics(report), loss=loss)
        return Metrics({name: tf.where(fault > 0, np.nan, value) for name, value in metrics.items()})

    def _in_range(self, rewards: tf.Tensor) -> tf.Tensor:
        low, high = self._model.reward_range
        return tf.reduce_all((rewards >= low) & (rewards <= high))

    def _score_ops(self, place: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        """A parcel's summed squared errors."""
        *features, arms, rewards = leaves
        errors = rewards - tf.gather(self._predict_ops(*features)[0], arms, batch_dims=1)
        return [tf.reduce_sum(tf.where(counted(place[1] - place[0], errors), tf.square(errors), 0))]

    def _take_ops(self, place: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        """Learns from a parcel, and returns whether settling is due."""
        start, rows = tf.unstack(place)
        self._add_ops(tf.minimum(rows - start, leaves[0].shape[0]), start == 0, *leaves)
        return [self._model.due()]

    def _settle_ops(self, due: tf.Tensor, steps: tf.Tensor | None = None) -> list[tf.Tensor]:
        return [self._model.settle(due, steps)]

    def _add_ops(self, count: tf.Tensor, first: tf.Tensor, *leaves: tf.Tensor) -> None:
        if self.config.forgetting < 1:
            repeat(first, lambda _: self._model.forget(self._numbers.forgetting))
        self.env_steps.assign_add(count)
        self._model.add(self.problem.rows.pack(leaves), count)

    def _predict_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        rewards = self._model.belief(self.problem.features.pack(leaves)).mean
        return [tf.broadcast_to(rewards, [leaves[0].shape[0], self.problem.room])]
