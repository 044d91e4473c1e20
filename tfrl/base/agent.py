"""The one base of deep agents and bandits."""

import abc
import functools
import math
import os
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import tensorflow as tf

from tfrl.base import saving
from tfrl.base.options import Options, make_config
from tfrl.data import StepType, Trajectory, Transition
from tfrl.internal import checks
from tfrl.internal.aliases import Array, EnvLike, Json, Nest, Spec
from tfrl.internal.files import local_path
from tfrl.internal.ledger import Ledger
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter
from tfrl.internal.runtime.workers import current_workers, joining
from tfrl.learners import Learner, Metrics
from tfrl.policies import Policy
from tfrl.specs import BoundedTensorSpec, DiscreteSpec, serialization
from tfrl.tables.fields import is_table

T = TypeVar("T")
# Attributes that tfrl sets once, and that a user's subclass might otherwise take for its own.
RESERVED = frozenset(["call_lock", "collect_policy", "env_steps", "ledger", "policy", "workers"])


class ProgramCache:
    """What has been compiled for one agent, and outlives the call that made it. No checkpoint looks inside."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, object] = {}

    def get(self, key: Hashable, make: Callable[[], T], fits: Callable[[T], bool] = lambda _: True) -> T:
        """The entry under `key`. If there is none that `fits`, `make` gives it."""
        if key not in self._entries or not fits(cast(T, self._entries[key])):
            self._entries[key] = make()
        return cast(T, self._entries[key])


class BaseAgent(tf.Module, metaclass=abc.ABCMeta):
    """What deep agents and bandits both do: they have specs, options and policies, learn, and are saved.

    `copy.deepcopy` and `pickle` go through the save format, and give what `tfrl.load` would.

    Attributes:
        config: The options, frozen.
        policy: The policy to deploy.
        collect_policy: The policy that explores.
        env_steps: How many transitions it has been given.
    """

    config_class: ClassVar[type[Options]]
    policy: Policy
    collect_policy: Policy
    env_steps: tf.Variable
    _reserved = RESERVED

    def __init__(self, options: Mapping[str, object]) -> None:
        for name in vars(self).keys() & self._reserved:
            raise self._taken(name)
        super().__init__()
        self.config: Any = make_config(self.config_class, options, type(self).__name__)
        self.call_lock, self.workers, self.ledger = threading.RLock(), current_workers(), Ledger()
        self.provenance, self.program_cache = saving.Provenance(), ProgramCache()
        # `train` can't raise inside a caller's graph, so it leaves a code here for the next eager call.
        self._fault, self._in_callers_graph = counter(), False

    @property
    @abc.abstractmethod
    def observation_spec(self) -> Spec:
        """The spec of one observation."""

    @property
    @abc.abstractmethod
    def action_spec(self) -> Spec:
        """The spec of one action."""

    @property
    def collect_data_spec(self) -> Trajectory:
        """The spec of one row of a `Trajectory`, for a buffer of your own."""
        return trajectory_spec(self.observation_spec, self.action_spec)

    @tf.autograph.experimental.do_not_convert
    def train(self, experience: Transition | Trajectory, weights: Array | None = None) -> Metrics:
        """Learns from a batch of your own. It works inside `tf.function` too.

        An off-policy agent takes one gradient step, and an on-policy agent runs all its epochs. A bandit learns from
        every row, whatever its step type, and reports as `loss` its mean squared error before that.

        Inside a `tf.function`, bad values can't raise. They skip the update and make the metrics NaN, and the agent's
        next eager call raises. Each new batch size compiles again.

        Args:
            experience: A `Transition` `[B]` or a `Trajectory` `[B, T]`. An on-policy agent takes only the latter.
            weights: For a deep agent, the factor on each row's loss: `[B]`, or for a trajectory also `[B, T]`.

        Returns:
            The metrics, such as `loss`. A deep agent's also have `errors`, each row's absolute error `[B]` before the
            update, for a prioritised buffer.

        Example:
            >>> experience, _ = buffer.get_next(sample_batch_size=64, num_steps=2)
            >>> loss = agent.train(experience).loss
        """
        return joining(self._train_on, self._by_name(experience), *([] if weights is None else [weights]))

    def save(self, path: str | os.PathLike[str], *, buffer: bool = True) -> None:
        """Writes a folder from which `tfrl.load` gives the agent back, to learn on exactly as this one would.

        It replaces an earlier save in one step, so a crash or a full disk leaves that one whole. It refuses
        a folder that holds anything else, and waits for another process that is saving there. Of several
        workers, only the chief writes.

        Args:
            path: The folder.
            buffer: Whether to include the stored transitions, which acting doesn't need.
        """
        with self.call_lock:
            self.begin_call("save")
            if self.workers.is_chief:
                saving.write(self, local_path(path), buffer=checks.flag("buffer", buffer))

    def set_env(self, env: EnvLike) -> None:
        """Tells the agent which environment its experience is from. `tfrl.train` does so by itself.

        A deep agent with `hindsight` takes `compute_reward` from it. One on Atari starts to clip rewards for learning,
        unless it was built with `clip_rewards=False`.

        Args:
            env: Anything that `tfrl.envs.make` takes or returns.
        """

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._reserved and name in vars(self):
            raise self._taken(name)
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[object, ...]:
        return saving.from_pickle, saving.pickled(self, buffer=True)

    # What a loop drives: act, store, update. Observations and actions are batches in the agent's own specs, with a
    # row for each environment, and with each string replaced by its position in its spec.

    @abc.abstractmethod
    def act_ops(self, observations: Nest, episode_steps: tf.Tensor) -> tuple[Nest, Nest]:
        """Explores, in episodes that have had that many steps. Returns the actions, and their transitions' `extras`."""

    @abc.abstractmethod
    def store_ops(self, transitions: Transition, count: tf.Tensor) -> None:
        """Takes in the first `count` transitions."""

    @abc.abstractmethod
    def due_ops(self, num_envs: int) -> tf.Tensor:
        """How much learning the step that has just been stored makes due, as an int64 that is 0 for none."""

    @abc.abstractmethod
    def update_ops(self, due: tf.Tensor) -> tf.Tensor:
        """Does the learning that `due_ops` found. Returns a report, which is all NaN if that failed."""

    def check_ops(self, transitions: Transition) -> dict[str, tf.Tensor]:
        """From each reason for which it might refuse a step, to whether these transitions are free of it."""
        return {}

    @abc.abstractmethod
    def blank_report(self) -> tf.Tensor:
        """Internal: the report of no learning, which is zeros in the shape of every report."""

    @abc.abstractmethod
    def read_report(self, report: Array) -> Metrics:
        """Internal: a report's metrics. It raises `FloatingPointError` if the learning failed."""

    @abc.abstractmethod
    def count_gradient_steps(self) -> int:
        """Internal: how many it has taken."""

    def reserve_round(self, num_envs: int) -> int:
        """Internal: makes room for the steps until its next update, or refuses. Returns how many it holds for that."""
        return 0

    def check_env(self, env: Any) -> None:
        """Internal: refuses an `Environment` that lacks what `set_env` needs."""

    def make_room(self, rows: int) -> float:
        """Internal: lets its buffer take that many transitions without Python's help. Returns how many it now can."""
        return math.inf

    def note_restarts(self, restarted: np.ndarray) -> None:
        """Internal: the next steps of these environments `[num_envs]` are the first of an episode."""

    def steps_before_learning(self) -> int:
        """Internal: the `env_steps` before which no update is due."""
        return 0

    def program_options(self) -> tuple[bool, Callable[[], Hashable]]:
        """Internal: whether XLA compiles a whole round, and what its ops are traced for besides their arguments."""
        return self.config.jit_compile, tuple

    def begin_call(self, caller: str) -> None:
        """Internal: starts every eager call. It raises what a `train` inside a caller's graph couldn't."""
        if not tf.executing_eagerly():
            raise TypeError(
                f"{caller} is compiled already. Call it outside tf.function, or use train(experience) and "
                "policy(observations) there."
            )
        if self._in_callers_graph:
            self._raise_fault()
        self.require_same_trainable(caller)

    def require_same_trainable(self, caller: str) -> None:
        """Internal: refuses, and undoes, a change to the `trainable` of any layer that it trains."""
        for learner in self.program_cache.get(Learner, lambda: list(saving.parts_of(self, Learner).values())):
            learner.require_same_trainable(caller)

    def device_names(self) -> str:
        """Internal: where it runs, such as GPU:0."""
        return ", ".join(name.rpartition("device:")[2] for name in self.workers.devices or [self.env_steps.device])

    # What a save holds: specs and options decide the variables, which are all the state.

    @abc.abstractmethod
    def named_state(self) -> State:
        """Internal: all its variables, under their names in a save."""

    @classmethod
    def from_specs(cls, observation_spec: Spec, action_spec: Spec, options: Mapping[str, object]) -> Self:
        """Internal: a new one, whatever arguments the class takes."""
        return cast(Callable[..., Self], cls)(observation_spec, action_spec, **options)

    def built_spec(self) -> Spec:
        """Internal: the observation spec that `from_specs` must be given."""
        return self.observation_spec

    def saved_sizes(self) -> dict[str, Json]:
        """Internal: whatever else decides the variables' shapes."""
        return {}

    def restore_sizes(self, sizes: Mapping[str, Json]) -> None:
        """Internal: takes up `saved_sizes`, before anything is learnt."""

    @abc.abstractmethod
    def _train_on(self, experience: Transition | Trajectory, weights: Array | None = None) -> Metrics:
        """`train`, on a worker's whole batch."""

    def _by_name(self, experience: T) -> T:
        """Experience whose observations are tables, with those matched to the spec."""
        for name in ("observation", "next_observation"):
            given = getattr(experience, name, None)
            if hasattr(experience, "_replace") and any(
                map(is_table, given.values() if type(given) is dict else [given])
            ):
                experience = experience._replace(**{name: self.policy.from_table(given)})
        return experience

    def _taken(self, name: str) -> ValueError:
        return ValueError(f"{type(self).__name__} sets self.{name}, which is the base's. Choose another name.")

    def _fault_error(self, code: int) -> Exception:
        """The error that a code in `_fault` stands for."""
        raise NotImplementedError

    def _raise_fault(self) -> None:
        if code := int(self._fault.numpy()):
            self._fault.assign(0)
            raise self._fault_error(code)

    def _require_saveable_specs(self) -> None:
        """Refuses now what a save would refuse only after the training."""
        serialization.to_plain(self.observation_spec)

    def _own(self, policy: Policy, pick: Callable[[Self], Policy]) -> None:
        """Makes a policy this agent's. `pick` gives the same policy of a copy of the agent."""
        policy.call_lock, policy.workers, policy.ledger = self.call_lock, self.workers, self.ledger
        policy.learnt_columns = lambda: self.provenance.columns
        policy.snapshot_recipe = functools.partial(saving.pickled_policy, self, pick)


def trajectory_spec(observation_spec: Spec, action_spec: Spec) -> Trajectory:
    """The spec of one row, without `policy_info`."""
    step_type = DiscreteSpec((), tf.int32, StepType.FIRST, StepType.LAST)
    reward, discount = tf.TensorSpec((), tf.float32), BoundedTensorSpec((), tf.float32, 0, 1)
    return Trajectory(step_type, observation_spec, action_spec, (), step_type, reward, discount)
