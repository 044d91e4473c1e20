"""What the loops need of whoever learns, which is a deep agent or a bandit."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.bandits import Bandit
from tfrl.envs.groups import Group
from tfrl.envs.in_graph import InGraph, Step
from tfrl.internal.runtime.compiled import gather
from tfrl.learners import Metrics
from tfrl.specs import CategoricalSpec
from tfrl.specs.types import categories, positions


class Trainee(abc.ABC):
    """Methods named `*_ops` build graph ops, on leaves as an environment in the graph has them.

    Attributes:
        learning_starts: The transitions before any round of learning.
        problems: What it means when each of its own checks of a step fails.
    """

    learning_starts = 0
    problems: Sequence[str] = ()

    def __init__(self, agent: Any, group: Group) -> None:
        self.agent, self._group, self.jit_compile = agent, group, agent.config.jit_compile

    def reserve(self) -> int:
        """Makes room for a round's steps, and returns how many stored transitions count towards it."""
        return 0

    def note_restarts(self, restarted: np.ndarray) -> None:  # noqa: B027
        """Records that the next steps of these environments `[num_envs]` are the first of an episode."""

    def variant(self) -> Hashable:
        """What the ops were traced for, besides their arguments."""
        return ()

    def check_ops(self, before: list[tf.Tensor], step: Step) -> list[tf.Tensor]:
        """For each of `problems`, whether the step is free of it."""
        return []

    @abc.abstractmethod
    def gradient_steps(self) -> int: ...

    @abc.abstractmethod
    def act_ops(self, observations: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The actions as the environment takes them, and as `store_ops` does."""

    @abc.abstractmethod
    def store_ops(self, good: tf.Tensor, before: list[tf.Tensor], actions: tf.Tensor, step: Step) -> tf.Tensor:
        """Takes in a step if it is `good`, and returns the count for `learn_ops` that is then due."""

    @abc.abstractmethod
    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        """Learns, unless `count` is 0, and returns a report, which is all NaN if that failed."""

    @abc.abstractmethod
    def blank_report(self) -> tf.Tensor: ...

    @abc.abstractmethod
    def metrics(self, report: np.ndarray) -> Metrics: ...


class DeepTrainee(Trainee):
    agent: Agent

    def __init__(self, agent: Agent, group: Group) -> None:
        super().__init__(agent, group)
        if group.observations.has_strings or group.actions.has_strings:
            raise ValueError(
                f"train: {type(agent).__name__} can't run on an environment with strings. Number them, or use a bandit."
            )
        self.learning_starts, self.jit_compile = agent._regime.learning_starts, agent._regime.jit_compile
        self.uniform_steps = 0 if agent._episode_policy else self.learning_starts  # Unless it has learnt already.
        if agent._mask is not None:
            self.problems = [f"the mask {agent._mask.key!r} allows no action, but the episode hasn't ended"]
        # Specs match by path, so the agent may keep an observation's leaves in another order.
        self._order = [group.observations.paths.index(path) for path in agent.policy.observation_schema.paths]

    def ordered(self, observations: Sequence[Any]) -> list[Any]:
        return [observations[i] for i in self._order]

    def observations(self, leaves: Sequence[Any]) -> Any:
        return self.agent.policy.observation_schema.pack(self.ordered(leaves))

    def check_ops(self, before: list[tf.Tensor], step: Step) -> list[tf.Tensor]:
        if (mask := self.agent._mask) is None:
            return []
        goes_on = mask.has_choice(self.observations(step.observations)) | step.terminated | step.truncated
        return [tf.reduce_all(mask.has_choice(self.observations(before)) & goes_on)]

    def transition_leaves(self, before: Any, actions: Any, outcome: Any) -> list[Any]:
        """A step's leaves in the order of the agent's `transition_spec`."""
        after, reward, terminated, truncated = outcome[:4]
        return [*self.ordered(before), actions, reward, *self.ordered(after), terminated, truncated]

    def reserve(self) -> int:
        return self.agent._regime.reserve(1, self._group.size, "train")

    def note_restarts(self, restarted: np.ndarray) -> None:
        self.agent._regime.note_restarts(restarted)

    def variant(self) -> Hashable:
        return self.agent._regime.variant()

    def gradient_steps(self) -> int:
        return int(self.agent.learner.step)

    def act_ops(self, observations: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        agent, group = self.agent, cast(InGraph, self._group)
        observations = _cast(self.ordered(observations), agent.policy.observation_schema.specs)

        def explore() -> tf.Tensor:
            return agent._explore_ops(observations, group.lengths)

        def warm_up() -> tf.Tensor:
            return agent._warm_up_policy._decide_ops(*observations, scored=False)[0]

        starts = self.uniform_steps
        untrained = (agent.env_steps < starts) & (agent.learner.step == 0)
        actions = tf.cond(untrained, warm_up, explore) if starts else explore()
        return tf.cast(actions, self._group.actions.specs[0].dtype), actions

    def store_ops(self, good: tf.Tensor, before: list[tf.Tensor], actions: tf.Tensor, step: Step) -> tf.Tensor:
        agent, rows, env_steps = self.agent, self._group.size, self.agent.env_steps.read_value()
        leaves = _cast(self.transition_leaves(before, actions, step), agent._experience.transitions.specs)
        agent._store_ops(tf.cast(good, tf.int64) * rows, *leaves)
        return tf.where(good, agent._regime.due(env_steps, rows, agent.buffer.num_frames()), 0)

    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        return self.agent._learn_ops(count)[0]

    def blank_report(self) -> tf.Tensor:
        return self.agent.learner.blank_report()

    def metrics(self, report: np.ndarray) -> Metrics:
        return self.agent._metrics(report)


class BanditTrainee(Trainee):
    agent: Bandit

    def __init__(self, agent: Bandit, group: Group) -> None:
        super().__init__(agent, group)
        self.problem, self._model = agent.problem, agent._model
        low, high = self._model.reward_range
        self.problems = [
            f"the mask {self.problem.mask_key!r} allows no arm",
            f"'reward' is outside {low:g} to {high:g}, the range that {type(agent).__name__} takes",
        ]

    def gradient_steps(self) -> int:
        return self._model.gradient_steps()

    def act_ops(self, observations: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        indices, _ = self.agent.policy._draw_ops(*self._contexts(observations))
        spec = self._group.actions.specs[0]
        arms = categories(self.agent.action_spec, np.arange(self.problem.arms))
        theirs = positions(spec, arms) if spec.dtype == tf.string else arms.astype(spec.dtype.as_numpy_dtype)
        return gather(theirs, indices), indices

    def check_ops(self, before: list[tf.Tensor], step: Step) -> list[tf.Tensor]:
        _, legal = self.problem.split(self._contexts(before))
        return [tf.reduce_all(tf.reduce_any(legal, 1)), self.agent._in_range(step.rewards)]

    def store_ops(self, good: tf.Tensor, before: list[tf.Tensor], actions: tf.Tensor, step: Step) -> tf.Tensor:
        features = self._contexts(before)[: len(self.problem.features.specs)]
        rewards = tf.cast(step.rewards, tf.float64)
        self.agent._add_ops(tf.cast(good, tf.int64) * self._group.size, good, *features, actions, rewards)
        return tf.cast(good & self._model.due(), tf.int64)

    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        return self._model.settle(self._model.due())

    def blank_report(self) -> tf.Tensor:
        return self._model.blank_report()

    def metrics(self, report: np.ndarray) -> Metrics:
        return self._model.metrics(report)

    def _contexts(self, observations: list[tf.Tensor]) -> list[tf.Tensor]:
        """The leaves that `Problem.contexts` would give."""
        problem, schema = self.problem, self._group.observations
        found = dict(zip(schema.paths, zip(observations, schema.specs, strict=True), strict=True))
        leaves = [tf.zeros([self._group.size, 0])]
        if not problem.blind:
            pairs = zip(problem.features.paths, problem.features.specs, strict=True)
            leaves = problem.padded([_translate(*found[path], spec) for path, spec in pairs])
        if problem.mask_key is not None:
            leaves.append(problem.with_spare_rows(found["observation", problem.mask_key][0]))
        return leaves


def _translate(leaf: tf.Tensor, theirs: tf.TensorSpec, ours: tf.TensorSpec) -> tf.Tensor:
    """Strings are positions in a vocabulary, and the bandit's may be another than the environment's."""
    if not (isinstance(theirs, CategoricalSpec) and ours.dtype == tf.string):
        return tf.cast(leaf, ours.dtype)
    return leaf if ours == theirs else tf.gather(positions(ours, np.array(theirs.values, object)), leaf)


def _cast(leaves: Sequence[tf.Tensor], specs: Sequence[tf.TensorSpec]) -> list[tf.Tensor]:
    return [tf.cast(leaf, spec.dtype) for leaf, spec in zip(leaves, specs, strict=True)]
