"""The part in which off-policy and on-policy agents differ."""

import abc
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agents._config import AgentConfig
from tfrl.agents._exploration import ExplorationClock
from tfrl.agents._reward_scales import RewardScale
from tfrl.agents._wiring import Wiring
from tfrl.agents.experience import Checked, Experience
from tfrl.buffers.ring import item_bytes
from tfrl.data import Transition
from tfrl.envs import Environment
from tfrl.internal.aliases import Array, Nest
from tfrl.internal.runtime.compiled import Compiled, Numbers, pad
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter
from tfrl.learners import Learner
from tfrl.networks import Preprocessor
from tfrl.networks.moments import Moments
from tfrl.specs.nests import leaves_by_path

_CHUNK_BYTES, _LEAST_ROWS = 2**16, 4  # Four steps are a usual round on Atari.


class Parts(NamedTuple):
    """What an agent hands to its trainer."""

    config: Any
    numbers: Numbers
    wiring: Wiring
    experience: Experience
    preprocessor: Preprocessor
    reward_moments: Moments | None
    clock: ExplorationClock


class Trainer(tf.Module, metaclass=abc.ABCMeta):
    """How an agent keeps its experience, when it learns, and how batches are made for its learner.

    Attributes:
        learning_starts: The transitions before the first round of learning.
        jit_compile: Whether XLA compiles the whole of a call that stores or learns.
        storing_changes_policy: Whether a step must be stored before the next action is chosen.
        state_extras: The extras that hold the leaves of the policy's state, if it has one.
    """

    buffer: Any
    learning_starts = 0
    storing_changes_policy = False
    state_extras: tuple[str, ...] = ()
    _reward_scale: RewardScale | None = None

    def __init__(self, parts: Parts, **targets: Any) -> None:
        super().__init__()
        config: AgentConfig = parts.config
        self.learner = Learner(
            parts.wiring.objectives,
            optimizer=config.optimizer,
            learning_rate=config.learning_rate,
            adam_beta_1=config.adam_beta_1,
            max_grad_norm=config.max_grad_norm,
            seed=config.seed,
            jit_compile=config.jit_compile,
            **targets,
        )
        self.env_steps, self._clock = counter(), parts.clock
        self.experience, self.preprocessor, self._numbers = parts.experience, parts.preprocessor, parts.numbers
        self._workers = self.learner.workers
        # An all-reduce stays outside XLA, and so does a write to a variable on several devices.
        self.jit_compile = config.jit_compile and self._workers.strategy is None
        self._computed = {name: extra for name, extra in parts.wiring.extras.items() if callable(extra)}
        self.experience.required = {name: x for name, x in parts.wiring.extras.items() if name not in self._computed}
        self.experience.extras = self.experience.required | {name: self._spec_of(name) for name in self._computed}

    @abc.abstractmethod
    def named_state(self) -> State:
        """What a save holds besides the learner, the buffer and the counters."""

    @abc.abstractmethod
    def reserve(self, steps: int, num_envs: int, caller: str) -> int:
        """Makes room for that many steps, and for all until the next round, or refuses.

        Returns how many stored transitions count towards that round, for `due`.
        """

    @abc.abstractmethod
    def note_restarts(self, restarted: np.ndarray) -> None:
        """Records that the next steps of these environments `[num_envs]` are the first of an episode."""

    @abc.abstractmethod
    def due(self, before: Array, num_envs: int, held: Array) -> Array:
        """The count for `learn_ops` that a step earns, after `before` transitions and with `held` now stored.

        It takes and gives integers, or int64 tensors. 0 means that no round is due.
        """

    @abc.abstractmethod
    def steps_between_rounds(self, num_envs: int) -> float:
        """How many steps each environment takes between two rounds, on average."""

    @abc.abstractmethod
    def count(self, gradient_steps: int | None) -> int:
        """The count for `learn_ops`, from the argument of `Agent.learn`."""

    @abc.abstractmethod
    def learn_ops(self, count: tf.Tensor) -> tf.Tensor:
        """Learns from the buffer, unless `count` is 0, and returns the learner's report."""

    @abc.abstractmethod
    def train_ops(
        self, given: Checked, weights: tf.Tensor, usable: tf.Tensor, *, trajectory: bool
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Learns from the caller's experience, if it is `usable`. `weights` are for the rows of `Experience.steps`.

        Returns the learner's report and, if there are any, those rows' absolute errors.
        """

    def variant(self) -> Hashable:
        """What the ops were traced for, besides their arguments."""
        return self.experience.clips_rewards

    def set_env(self, env: Environment) -> None:
        """Gives its parts the environment."""

    def take_error(self) -> Exception | None:
        """One that Python code inside a round has met, and that stopped the round."""
        return None

    def make_room(self, rows: int) -> float:
        """Lets the buffer take that many transitions in one compiled call. Returns how many it now can."""
        return math.inf

    def state_ops(self, observations: Nest) -> list[tf.Tensor]:
        """The leaves of the state in which the policy meets each environment's next observation."""
        return []

    def keep_state(self, leaves: Sequence[np.ndarray]) -> None:
        """Takes those leaves from a loop that has carried them itself."""

    def reward_unit(self) -> tf.Tensor:
        """What rewards are divided by before an objective gets them."""
        return tf.constant(1.0) if self._reward_scale is None else self._reward_scale.value()

    def store_ops(self, steps: Transition, count: tf.Tensor, *, at_once: bool = False) -> None:
        """Stores and counts the first `count` transitions.

        The normalisers take them in as the next round starts, so that a loop may store them whenever it likes, and
        act in NumPy until then. With `at_once`, an off-policy agent's do so now.
        """
        self._write_ops(steps, count, at_once)
        self.env_steps.assign_add(count)
        self._clock.steps.assign_add(count)

    def store(self, given: Checked, *, at_once: bool = False) -> None:
        """`store_ops` for any number of transitions, from Python."""
        for chunk in self._chunks(given.leaves):
            self._store_chunk(chunk, given.extras, at_once=at_once)

    def store_all_but_last_chunk(self, given: Checked, last_rows: int = 0) -> list[Array]:
        """Writes transitions to the buffer in chunks of one size, so that the write compiles once.

        Returns the last chunk unwritten, as its row count and then its padded leaves, for the caller to write in its
        own compiled call. With `last_rows`, that chunk is exactly so many rows.
        """
        leaves, rows = given.leaves, len(given.leaves[0])
        if last_rows:
            if rows > last_rows:
                self.store(given._replace(leaves=[leaf[:-last_rows] for leaf in leaves]))
            self.make_room(last_rows)
            return [np.int64(last_rows), *(leaf[-last_rows:] for leaf in leaves)]
        *full, last = self._chunks(leaves)
        for chunk in full:
            self._store_chunk(chunk, given.extras, at_once=False)
        self.make_room(int(last[0]))
        return last

    def advance_clock_ops(self) -> None:
        """Follows learning from experience that wasn't observed."""
        self._clock.catch_up_ops(self.env_steps, self._transitions_implied())

    @abc.abstractmethod
    def _write_ops(self, steps: Transition, count: tf.Tensor, at_once: bool) -> None:
        """Puts the first `count` transitions in the buffer."""

    @abc.abstractmethod
    def _transitions_implied(self) -> tf.Tensor:
        """How many transitions `tfrl.train` would have taken for the gradient steps so far."""

    def _store_chunk(self, chunk: list[Array], extras: tuple[str, ...], *, at_once: bool) -> None:
        self.make_room(int(chunk[0]))
        self._store(*chunk, extras=extras, at_once=at_once)

    def _chunks(self, leaves: Sequence[Array]) -> Iterator[list[Array]]:
        """Each is its row count, and then its padded leaves."""
        rows = len(leaves[0])
        size = self._chunk_rows or rows
        for start in range(0, rows, size):
            yield [np.int64(min(rows - start, size)), *(pad(leaf[start : start + size], size) for leaf in leaves)]

    def _prepare_storing(self, most_rows: int) -> None:
        """Ends a subclass's `__init__`. With `most_rows` of 0, each call stores exactly what it is given."""

        def store_leaves_ops(
            count: tf.Tensor, *leaves: tf.Tensor, extras: tuple[str, ...], at_once: bool
        ) -> list[tf.Tensor]:
            self.store_ops(self.experience.steps(Checked(list(leaves), extras))[0], count, at_once=at_once)
            return []

        self._chunk_rows = min(max(_CHUNK_BYTES // item_bytes(self.buffer.schema.specs), _LEAST_ROWS), most_rows)
        self._store = Compiled(store_leaves_ops, jit_compile=self.jit_compile, variant=self.variant)

    def _with_extras(self, steps: Transition, **own: Callable[[], tf.Tensor]) -> Transition:
        """Fills in the extras that didn't come with the transitions: the trainer's `own`, and the wiring's."""
        extras = dict(steps.extras)
        missing = {name: functools.partial(self._compute, name, steps) for name in self._computed} | own
        return steps._replace(extras=extras | {name: make() for name, make in missing.items() if name not in extras})

    def _compute(self, name: str, steps: Transition) -> tf.Tensor:
        return tf.convert_to_tensor(
            self._computed[name](steps._replace(action=self.experience.actions.encode(steps.action)))
        )

    def _spec_of(self, name: str) -> tf.TensorSpec:
        """That of an extra that a function computes, found by tracing it."""
        schema, rows = self.experience.transitions, 7

        def compute(leaves: Sequence[tf.Tensor], extras: dict[str, tf.Tensor]) -> tf.Tensor:
            return self._compute(name, schema.pack(leaves)._replace(extras=extras))

        specs = [spec for _, spec in leaves_by_path(schema.coded_spec)], self.experience.required
        batch = tf.nest.map_structure(lambda spec: tf.TensorSpec([rows, *spec.shape], spec.dtype), specs)
        found = tf.function(compute, autograph=False).get_concrete_function(*batch).structured_outputs
        if not (found.shape.is_fully_defined() and found.shape[:1] == [rows]) or found.dtype == tf.string:
            raise ValueError(
                f"The extra {name!r} must be numbers with a row for each transition, but for {rows} of those it is "
                f"{found.dtype.name} with shape {found.shape}."
            )
        return tf.TensorSpec(found.shape[1:], found.dtype)
