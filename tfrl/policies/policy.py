"""The base of every policy."""

import abc
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.internal import checks
from tfrl.internal.aliases import Array, Nest, Seed, Spec
from tfrl.internal.ledger import Ledger, fingerprints
from tfrl.internal.runtime.compiled import Compiled, bucket, in_chunks
from tfrl.internal.runtime.in_keras import as_keras_ops
from tfrl.internal.runtime.random import Salt, Stream
from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.workers import Workers
from tfrl.networks.plain_keras import policy_as_keras
from tfrl.policies import _parts
from tfrl.policies._labels import Labels
from tfrl.policies.distributions import is_certain
from tfrl.specs import Actions
from tfrl.specs.masks import ActionMask
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.validation import BATCH, ONE_OR_BATCH, Schema
from tfrl.tables.fields import is_table
from tfrl.tables.items import as_action_spec
from tfrl.tables.matching import is_plain, observations_from
from tfrl.tables.names import ColumnNames
from tfrl.tables.spec_names import is_named
from tfrl.time_steps import PolicyStep, TimeStep, policy_step, refuse_time_step

CHUNK = 1024  # The most rows in one compiled call.


class Decision(NamedTuple):
    """An action, and the probability with which it was drawn: a density, for continuous actions."""

    action: Nest
    probability: Array


class Offer(NamedTuple):
    """What a policy would do in B contexts, whichever of their C arms on offer were left.

    Attributes:
        arms: Their indices `[B, C]`, with -1 where there is none.
        probabilities: From some of the rows `[P]`, and the arms that are left in them `[P, C]`, to `[P, C]`.
    """

    arms: np.ndarray
    probabilities: Callable[[np.ndarray, np.ndarray], np.ndarray]


class Policy(tf.Module, metaclass=abc.ABCMeta):
    """A distribution over actions for each observation. A subclass writes `distribution`.

    Observations and actions go in and out in the user's own units. `act` and `choose` are the fast
    way to step an environment; the other methods take batches, give tensors, and work in a graph.

    Observations may also be a DataFrame, a row of one or a list of records, whose columns are matched by name.

    `act` and `choose` trace `distribution` once, so a number that changes later, such as a decaying
    epsilon, must be a `tf.Variable`.

    `copy.deepcopy` and `pickle` give a snapshot. It draws afresh, as the policy itself does after a fork.

    Args:
        observation_spec: Any nest of specs or spaces.
        action_spec: One spec or space or, for a mixed action, a nest of them.
        seed: Makes the draws repeatable.
        jit_compile: Whether `act` and `choose` use XLA. With strings in a spec they never do.

    Example:
        >>> action, probability = agent.collect_policy.choose(observation)
    """

    # These are for tfrl's other packages. An agent sets the last six on its own policies.

    legal_mask: ActionMask | None = None
    state_schema: Schema | None = None  # That of one episode's state, if it carries one.
    probability_floor: float | None = None  # The least probability of any legal action, if that is known.
    only_breaks_ties = False  # Whether it draws for no other reason, so that an export need not draw.
    draw_counter: tf.Variable | None = None  # Counts the actions that a user draws.
    reports_log_prob = False  # Whether `action` does, for `Trajectory.policy_info`.
    workers = Workers()
    ledger: Ledger | None = None
    learnt_columns: Callable[[], Mapping[str, ColumnNames]] = dict  # Those of the agent's last table, by role.
    snapshot_recipe: Callable[[], tuple[Any, ...]] | None = None  # An agent's policy is copied with the agent.

    def __init__(
        self, observation_spec: Spec, action_spec: Spec, *, seed: int | None = None, jit_compile: bool = True
    ) -> None:
        super().__init__()
        refuse_time_step(observation_spec, "Give time_step_spec.observation.")
        self.observation_schema = Schema(observation_spec, "observation")
        self.action_coding = Actions(as_action_spec(action_spec))
        self._action_schema = Schema(self.action_coding.spec, "action")
        self.random_stream, self.random_salt = Stream(seed, "policy"), Salt()
        self._labels = Labels(self.observation_schema.spec, self.action_coding.spec)
        self.call_lock = threading.RLock()
        strings = self.observation_schema.has_strings or self._action_schema.has_strings
        jit_compile = checks.flag("jit_compile", jit_compile) and not strings
        self._decide = Compiled(self._decide_ops, jit_compile=jit_compile)
        self._rescore = Compiled(self._rescore_ops, jit_compile=jit_compile)

    @property
    def observation_spec(self) -> Spec:
        """The spec of one observation."""
        return self.observation_schema.spec

    @property
    def action_spec(self) -> Spec:
        """The spec of one action."""
        return self.action_coding.spec

    @abc.abstractmethod
    def distribution(self, observations: Nest) -> tfp.distributions.Distribution:
        """The distribution over actions for a batch; for discrete actions, over their indices from 0."""

    def act(self, observation: Nest) -> Nest:
        """The NumPy action for one observation or a batch, ready for `env.step`."""
        return self._run("act", observation, scored=False)[0]

    def choose(self, observation: Nest) -> Decision:
        """Like `act`, with the probability of each action drawn."""
        return Decision(*self._run("choose", observation, scored=True))

    def initial_state(self, batch_size: int) -> Nest:
        """The state in which that many episodes start. It is `()` unless this is a `RecurrentPolicy`."""
        return ()

    def initial_leaves(self, batch_size: int) -> list[np.ndarray]:
        """Internal: those of `initial_state`."""
        schema = self.state_schema
        return [] if schema is None else schema.conform(self.initial_state(batch_size), "initial_state", BATCH)

    def step(self, observations: Nest, state: Nest) -> tuple[Decision, Nest]:
        """Like `choose`, for a loop that also serves policies with a state. Returns the decision and the next state."""
        return self.choose(observations), ()

    @tf.autograph.experimental.do_not_convert
    def action(self, time_step: TimeStep, policy_state: Nest = ()) -> PolicyStep:
        """As in TF-Agents: the action for one `tfrl.TimeStep` or a batch, as a tensor, with the next state."""
        return policy_step(self, time_step)

    def to_keras(self) -> keras.Model:
        """A snapshot as a plain Keras model, from a batch of raw observations to their actions.

        It has the normalisers, vocabularies and masks inside. It saves as `.keras`, and loads without tfrl.
        A policy that explores is refused, since the model draws nothing: `tfrl.export` takes that.

        Example:
            >>> agent.policy.to_keras().save("policy.keras")
        """
        with self.call_lock:
            return policy_as_keras(self.observation_schema, self._keras_actions)

    def _keras_actions(self, leaves: list[keras.KerasTensor]) -> Nest:
        """From the symbolic leaves of observations, whose strings are positions."""
        return self._in_keras(lambda *given: self._certain_action(*self._forward_ops(given)[:2]), leaves)

    def _in_keras(self, decide: Callable[..., Nest], inputs: list[keras.KerasTensor]) -> Nest:
        def part(i: int, *given: tf.Tensor) -> tf.Tensor:
            return self.action_coding.split(decide(*given))[i]

        count = len(self.action_coding.parts)
        return self.action_coding.join(as_keras_ops(functools.partial(part, i), inputs) for i in range(count))

    def _certain_action(self, observations: Nest, distribution: tfp.distributions.Distribution) -> Nest:
        if not (self.only_breaks_ties or is_certain(distribution)):
            raise ValueError(
                "to_keras: this policy draws its actions, and a Keras model can't. Use a deep agent's policy, or give "
                "this one to tfrl.export."
            )
        return self._as_actions(distribution.mode(), observations)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, observations: Nest) -> Nest:
        """Actions for a batch, as a tensor."""
        observations = self._tensors(observations, "policy")
        with self.call_lock:
            if tf.executing_eagerly():
                self.random_salt.follow_fork()
            if self.draw_counter is not None:
                self.draw_counter.assign_add(tf.shape(tf.nest.flatten(observations)[0], tf.int64)[0])
            return self.sample_ops(self.distribution(observations), observations, salted=True)

    @tf.autograph.experimental.do_not_convert
    def log_prob(self, observations: Nest, actions: Nest) -> tf.Tensor:
        """The log-probability `[B]` of each action; minus infinity for one that is never taken."""
        observations, coding = self._tensors(observations, "log_prob"), self.action_coding
        actions = self._action_schema.tensors(actions, "log_prob")
        rows, taken = (tf.TensorShape(tf.nest.flatten(nest)[0].shape[:1]) for nest in (observations, actions))
        if not rows.is_compatible_with(taken):
            raise ValueError(f"log_prob: there are {rows[0]} observations, but {taken[0]} actions.")
        for part, values in zip(coding.parts, coding.split(actions), strict=True):
            if part.discrete and tf.executing_eagerly():
                part.check(values.numpy(), "log_prob")
        with self.call_lock:
            return self.score_ops(self.check_distribution(self.distribution(observations)), actions)

    def distribution_in(self, observations: Nest, state: Sequence[Array]) -> tuple[Any, list[tf.Tensor]]:
        """Internal: `step_ops` for a user's observations, which it checks."""
        with self.call_lock:
            return self.step_ops(self._tensors(observations, "distribution"), list(map(tf.convert_to_tensor, state)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return super().__reduce_ex__(protocol) if self.snapshot_recipe is None else self.snapshot_recipe()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"call_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, call_lock=threading.RLock())

    def named_state(self) -> State:
        """Internal: what a save holds."""
        return {"random": self.random_stream}

    def row_fingerprints(self, observations: Nest, actions: Nest, rewards: np.ndarray) -> np.ndarray:
        """Internal: the fingerprints of a log's rows, for its agent's ledger.

        An action may be one that the policy doesn't know."""
        contexts = self.observation_schema.coded(self.observation_schema.conform(observations, "The log", BATCH))
        return fingerprints(contexts, [leaf for _, leaf in leaves_by_path(actions)], [rewards])

    @property
    def checked_spec(self) -> Spec:
        """Internal: `observation_spec`, with a `FeatureSpec` wherever a value may be missing."""
        return self.observation_spec

    def lent_names(self) -> ColumnNames | None:
        """Internal: the columns that its agent has learnt the observation from, for a spec that names none."""
        return self.learnt_columns().get("observation")

    def from_table(self, given: Nest) -> Nest:
        """Internal: a table as observations. Anything else stays as it is."""
        if is_table(given) or (
            not is_plain(given, self.observation_spec) and (self.lent_names() or is_named(self.observation_spec))
        ):
            return observations_from(given, self.observation_spec, self.lent_names())
        return given

    def _tensors(self, observations: Nest, caller: str) -> Nest:
        observations = self.observation_schema.tensors(self.from_table(observations), caller)
        if self.legal_mask is not None and tf.executing_eagerly():
            self.legal_mask.check(observations, caller)
        return observations

    def _run(self, caller: str, observation: Nest, *, scored: bool, state: Sequence[np.ndarray] = ()) -> list[Any]:
        """The actions; if `scored`, their probabilities; and the next values of any leaves of `state`."""
        if not tf.executing_eagerly():
            raise TypeError(f"{caller} returns NumPy values. Inside a tf.function, call policy(observations).")
        refuse_time_step(observation, "Call policy.action with it.")
        schema = self.observation_schema
        given = schema.flatten(self.from_table(observation), caller)
        leaves = schema.check(given, caller, ONE_OR_BATCH)
        if self.legal_mask is not None:
            self.legal_mask.check(schema.pack(leaves), caller)
        coding, count = self.action_coding, len(self.action_coding.parts)
        if not len(leaves[0]):
            empty = coding.map(lambda part: np.empty((0, *part.spec.shape), part.spec.dtype.as_numpy_dtype))
            return [empty, np.empty(0), *state]
        with self.call_lock:
            self.random_salt.follow_fork()
            results = in_chunks(
                functools.partial(self._run_chunk, scored=scored), [*schema.rectangular(leaves), *state], CHUNK
            )
            if self.draw_counter is not None and (padding := -len(leaves[0]) % min(bucket(len(leaves[0])), CHUNK)):
                self.draw_counter.assign_sub(padding)
        with np.errstate(under="ignore"):
            probabilities = [np.exp(results.pop(count), dtype=np.float64)] if scored else []
        actions, following = results[:count], results[count:]
        for i, part in enumerate(coding.parts):
            if part.spec.dtype == tf.string:
                actions[i] = np.array([name.decode() for name in actions[i]], dtype=object)
            elif part.discrete:
                part.check(actions[i], f"{type(self).__name__}.distribution")
        if not schema.outer_rank(given):
            # A Box wants an array even of shape (); a Discrete environment may use its action as a key.
            actions = [x[0] if part.discrete else x[0, ...] for part, x in zip(coding.parts, actions, strict=True)]
            probabilities = [x[0] for x in probabilities]
        return [coding.join(actions), *probabilities, *following]

    def relevant_part(self, observations: Nest, rows: int) -> Nest:
        """Internal: the part of an environment's observations, a batch of `rows`, that the policy reads."""
        return observations

    def relevant_spec(self, spec: Spec) -> Spec:
        """Internal: the spec of `relevant_part`."""
        return spec

    def _run_chunk(self, *leaves: np.ndarray, scored: bool) -> Sequence[tf.Tensor]:
        if not (scored and self.action_coding.has_floats):
            return self._decide(*leaves, scored=scored, salted=True)
        # Within one call, XLA may compute the actions again for the score, and round them differently.
        results, count = self._decide(*leaves, scored=False, salted=True), len(self.action_coding.parts)
        actions = [x if x.dtype == tf.string else x.numpy() for x in results[:count]]
        return [*results[:count], *self._rescore(*actions, *leaves), *results[count:]]

    def step_ops(
        self, observations: Nest, state: Sequence[tf.Tensor]
    ) -> tuple[tfp.distributions.Distribution, list[tf.Tensor]]:
        """The distribution for a batch with these leaves of a state, and those of the next state."""
        return self.check_distribution(self.distribution(observations)), []

    def _forward_ops(self, leaves: Sequence[tf.Tensor]) -> tuple[Nest, tfp.distributions.Distribution, list[tf.Tensor]]:
        """From the leaves of observations and any state: the observations, the distribution and the next state."""
        observations = self.observation_schema.pack(leaves)
        return observations, *self.step_ops(observations, leaves[len(self.observation_schema.specs) :])

    def _decide_ops(self, *leaves: tf.Tensor, scored: bool, salted: bool) -> list[tf.Tensor]:
        observations, distribution, state = self._forward_ops(leaves)
        actions = self.sample_ops(distribution, observations, salted=salted)
        if self.draw_counter is not None:  # Here it costs no call of its own. `_run` takes back any padding.
            self.draw_counter.assign_add(leaves[0].shape[0])
        return [
            *self.action_coding.split(actions),
            *([self.score_ops(distribution, actions)] if scored else []),
            *state,
        ]

    def _rescore_ops(self, *leaves: tf.Tensor) -> list[tf.Tensor]:
        distribution = self._forward_ops(leaves[len(self.action_coding.parts) :])[1]
        return [self.score_ops(distribution, self.action_coding.join(leaves))]

    def draw_with_seed_ops(self, seed: Seed, *leaves: tf.Tensor) -> list[tf.Tensor]:
        """From the leaves of observations and any state, those of actions and the next state. It uses no stream."""
        observations, distribution, state = self._forward_ops(leaves)
        return [*self.action_coding.split(self._as_actions(distribution.sample(seed=seed), observations)), *state]

    def input_signature(self, rows: int) -> list[tf.TensorSpec]:
        """Internal: the specs of those leaves, for a batch of that size."""
        specs = [*self.observation_schema.specs, *(self.state_schema.specs if self.state_schema else ())]
        return [tf.TensorSpec([rows, *spec.shape], spec.dtype) for spec in specs]

    def serve_ops(
        self, observations: Nest, state: Sequence[tf.Tensor], new_seed: Callable[[], Seed]
    ) -> dict[str, Nest]:
        """An export's outputs, for a batch with these leaves of a state."""
        distribution, following = self.step_ops(observations, state)
        more = {"state": self.state_schema.pack(following)} if self.state_schema else {}
        if self.only_breaks_ties or is_certain(distribution):
            return {"action": self._as_actions(distribution.mode(), observations), **more}
        actions = self._as_actions(distribution.sample(seed=new_seed()), observations)
        probabilities = tf.exp(tf.cast(self.score_ops(distribution, actions), tf.float64))
        return {"action": actions, "probability": probabilities, **more}

    def check_distribution(self, distribution: Any) -> tfp.distributions.Distribution:
        """Internal: returns what a user's code gave, if it is a distribution that fits the action spec."""
        _parts.require_fit(self.action_coding, distribution, type(self).__name__)
        return distribution

    def sample_ops(
        self, distribution: tfp.distributions.Distribution, observations: Nest, *, salted: bool = False
    ) -> Nest:
        """Actions from the distribution for these observations, drawn from the policy's own stream."""
        return self._as_actions(
            self.check_distribution(distribution).sample(seed=self._next_seed(salted)), observations
        )

    def score_ops(self, distribution: tfp.distributions.Distribution, actions: Nest) -> tf.Tensor:
        """The log-probability `[B]` of actions in the user's units."""
        return _parts.score(self.action_coding, distribution, actions)

    def _next_seed(self, salted: bool) -> tf.Tensor:
        """A user's calls are salted, and those of `tfrl.train` are not."""
        return self.random_stream.next(salt=self.random_salt if salted else None)[0]

    def _as_actions(self, sample: Nest, observations: Nest) -> Nest:
        return _parts.as_actions(self.action_coding, sample, observations, type(self).__name__)
