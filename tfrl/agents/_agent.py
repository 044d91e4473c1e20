"""The base of every deep agent."""

import abc
import dataclasses
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl import _arguments
from tfrl._compiled import Compiled, pad
from tfrl._random import derive, seeded_layers
from tfrl.agents._config import OffPolicyConfig, make_config
from tfrl.agents._experience import Experience, is_trajectory
from tfrl.buffers import TFUniformReplayBuffer
from tfrl.data import Trajectory, Transition
from tfrl.learners import Batch, Learner, Metrics, Objective
from tfrl.learners._learner import Setting
from tfrl.networks import Network, Preprocessor
from tfrl.policies import NetworkPolicy, Policy, UniformPolicy
from tfrl.specs import Actions
from tfrl.specs._schema import ONE_OR_BATCH

# Transitions reach the buffer in parcels of one size, so that storing compiles once.
_PARCEL_ROWS, _PARCEL_BYTES = 64, 2**16

_NOT_FINITE, _INVALID = 1, 2  # Why `train` skipped an update.

Head = Callable[[tf.Tensor], tfp.distributions.Distribution]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wiring:
    """An algorithm, as `Agent.build` declares it.

    Attributes:
        network: The network that acts.
        policy: From its outputs to the distribution to deploy.
        collect_policy: From its outputs to the distribution that explores.
        objectives: What to minimise.
        targets: Pairs of a network and its target network.
    """

    network: Network
    policy: Head
    collect_policy: Head
    objectives: Sequence[Objective]
    targets: Sequence[tuple[keras.Layer, keras.Layer]] = ()


class Agent(tf.Module, metaclass=abc.ABCMeta):
    """Wires specs, networks, a buffer and a learner together. A subclass writes `build`.

    There are three ways to train one: `tfrl.train`; your own loop with `observe` and `learn`; or your
    own buffer with `train`. The options are the fields of `config_class`.

    Attributes:
        config: The options, frozen.
        actions: What the action spec means to a network.
        policy: The deterministic policy to deploy.
        collect_policy: The policy that explores.
        buffer: The transitions observed.
        learner: Has the gradient-step counter `step`, `trainable_variables` and `target_variables`.
        env_steps: How many transitions have been observed.
    """

    config_class: ClassVar[type[OffPolicyConfig]] = OffPolicyConfig

    def __init__(self, observation_spec: Any, action_spec: Any, **options: Any) -> None:
        super().__init__()
        self.config = config = make_config(self.config_class, options, type(self).__name__)
        self.actions = Actions(action_spec)
        self._preprocessor = Preprocessor(observation_spec, normalize=config.normalize_observations)
        self._experience = Experience(self.observation_spec, self.actions)
        self._networks: list[Network] = []
        with seeded_layers(config.seed):
            wiring = self.build()

        jit = config.jit_compile
        self.buffer = TFUniformReplayBuffer(
            self._experience.stored_spec, max_length=config.buffer_size, seed=config.seed, jit_compile=jit
        )
        self.learner = Learner(
            wiring.objectives,
            targets=wiring.targets,
            optimizer=config.optimizer,
            learning_rate=config.learning_rate,
            max_grad_norm=config.max_grad_norm,
            tau=config.tau,
            target_update_interval=config.target_update_interval,
            seed=config.seed,
        )
        self.policy, self.collect_policy = (
            NetworkPolicy(wiring.network, head, self.action_spec, seed=derive(config.seed, name), jit_compile=jit)
            for name, head in [("policy", wiring.policy), ("collect_policy", wiring.collect_policy)]
        )
        self._warm_up_policy: Policy = self.collect_policy
        if self.actions.kind != "unbounded":
            seed = derive(config.seed, "warm-up")
            self._warm_up_policy = UniformPolicy(self.observation_spec, self.action_spec, seed=seed, jit_compile=jit)
        self.env_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._gamma = Setting(config.gamma)
        self._fault = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._in_callers_graph = False
        self._lock = self.buffer._lock = self.policy._lock = self.collect_policy._lock = threading.RLock()

        specs = self.buffer._schema.specs
        row_bytes = sum(math.prod(spec.shape) * spec.dtype.size for spec in specs)
        self._parcel_rows = min(max(_PARCEL_BYTES // row_bytes, 1), _PARCEL_ROWS)
        self._store = Compiled(self._store_ops, jit_compile=jit)
        self._learn = Compiled(self._learn_ops, jit_compile=jit)
        self._round = Compiled(self._round_ops, jit_compile=jit)
        self._train = Compiled(self._train_ops, jit_compile=jit)

    @abc.abstractmethod
    def build(self) -> Wiring:
        """Makes the networks, with `make_network`, and declares how they act and learn."""

    def make_network(self, outputs: int, *, action_size: int = 0, name: str | None = None) -> Network:
        """A new network as the config describes it."""
        network = Network(
            self._preprocessor,
            outputs,
            action_size=action_size,
            hidden_sizes=self.config.hidden_sizes,
            activation=self.config.activation,
            encoder=self.config.encoder,
            name=name,
        )
        if {id(w) for other in self._networks for w in other.weights} & {id(w) for w in network.weights}:
            raise ValueError(
                "Two networks would share weights. activation may have none, and encoder must make new layers each "
                "time it is called; to start from a trained model, use keras.models.clone_model and set_weights."
            )
        self._networks.append(network)
        return network

    @property
    def observation_spec(self) -> Any:
        return self._preprocessor.observation_spec

    @property
    def action_spec(self) -> Any:
        return self.actions.spec

    @property
    def transition_spec(self) -> Transition:
        """The spec of one `Transition`, for a buffer of your own."""
        return self._experience.transitions.spec

    @property
    def collect_data_spec(self) -> Trajectory:
        """The spec of one row of a `Trajectory`, for a buffer of your own."""
        return self._experience.trajectories.spec

    @property
    def trainable_variables(self) -> list[Any]:
        return self.learner.trainable_variables

    def observe(self, transition: Transition) -> None:
        """Stores one step, of one environment or of a batch of them. It does not learn."""
        with self._lock:
            self._enter("observe")
            try:
                leaves = self._experience.transition_leaves(transition, "observe", ONE_OR_BATCH)
            except ValueError as error:
                raise ValueError(f"{error} Step {int(self.env_steps) + 1} was not stored.") from None
            if len(leaves[0]):
                self._store(*self._last_parcel(leaves))

    def learn(self, gradient_steps: int | None = None) -> Metrics:
        """Takes that many gradient steps on the buffer (default: one round), and returns their mean metrics.

        Raises `FloatingPointError` at a step whose loss or gradient isn't finite, without applying it.
        """
        steps = self.config.gradient_steps if gradient_steps is None else gradient_steps
        steps = _arguments.count("gradient_steps", steps)
        with self._lock:
            self._enter("learn")
            if not self.buffer._ring.held():
                raise ValueError("learn: the buffer is empty. Call observe first, or train(experience).")
            return self._metrics(*self._learn(np.int64(steps)))

    @tf.autograph.experimental.do_not_convert
    def train(self, experience: Transition | Trajectory) -> Metrics:
        """Takes one gradient step on your own batch: a `Transition` `[B]` or a `Trajectory` `[B, T]`.

        It works inside `tf.function`. There bad values can't raise, so they skip the update and make the
        metrics NaN, and the agent's next eager call raises. Each new batch size compiles again.
        """
        trajectory = is_trajectory(experience)
        door = self._experience.trajectory_leaves if trajectory else self._experience.transition_leaves
        leaves = door(experience, "train")
        if leaves[0].shape[0] == 0:
            raise ValueError("train: the batch is empty.")
        with self._lock:
            if not tf.executing_eagerly():
                self._in_callers_graph = True
                return self.learner._metrics(*self._train(*leaves, trajectory=trajectory))
            self._enter("train")
            (report,) = self._train(*leaves, trajectory=trajectory)
            self._raise_fault()
            return self.learner._metrics(report)

    def __repr__(self) -> str:
        with tf.init_scope():
            return f"{type(self).__name__}(env_steps={int(self.env_steps)}, gradient_steps={int(self.learner.step)})"

    def _behaviour(self, env_steps: int) -> Policy:
        """The policy that `tfrl.train` follows after this many transitions."""
        return self._warm_up_policy if env_steps < self.config.learning_starts else self.collect_policy

    def _steps_due(self, before: int, after: int) -> int:
        """The gradient steps earned between two counts of transitions, however that span is divided."""
        every, start = self.config.train_every, max(before, self.config.learning_starts)
        return max(after // every - start // every, 0) * self.config.gradient_steps

    def _advance(
        self, transitions: Sequence[Transition], gradient_steps: int, observations: Any, *, act: bool
    ) -> tuple[Metrics, np.ndarray | None]:
        """`observe` for each of an environment's steps, `learn`, then `collect_policy.act` if `act` is set.

        A call costs more than a small network does, so when there is learning to do, this makes one.
        The environment has checked the values already.
        """
        steps, policy = self._experience.transitions, self.collect_policy
        columns = zip(*(steps.flatten(transition, "train") for transition in transitions), strict=True)
        leaves = steps.cast([column[0] if len(column) == 1 else np.concatenate(column) for column in columns])
        with self._lock:
            self._enter("train")
            if not gradient_steps:
                self._store(*self._last_parcel(leaves))
                return Metrics(), None
            seen = policy._observations.cast(policy._observations.flatten(observations, "train"))
            report, actions = self._round(np.int64(gradient_steps), *self._last_parcel(leaves), *seen)
            if not act:  # Not drawing would be another program to compile.
                policy._stream.take_back()
            return self._metrics(report), actions.numpy() if act else None

    def _last_parcel(self, leaves: Sequence[np.ndarray]) -> list[Any]:
        """Stores all of `leaves` but the last parcel, and returns that: its count, then its padded leaves."""
        rows, size = len(leaves[0]), self._parcel_rows
        *full, last = (
            [np.int64(min(rows - start, size)), *(pad(leaf[start : start + size], size) for leaf in leaves)]
            for start in range(0, rows, size)
        )
        for parcel in full:
            self._store(*parcel)
        return last

    def _metrics(self, report: tf.Tensor) -> Metrics:
        metrics = self.learner._metrics(report)
        if math.isnan(metrics["loss"]):
            raise self._not_finite()
        return metrics

    def _enter(self, caller: str) -> None:
        if not tf.executing_eagerly():
            raise TypeError(f"{caller} is compiled already. Call it outside tf.function, or use train(experience).")
        if self._in_callers_graph:
            self._raise_fault()

    def _raise_fault(self) -> None:
        if fault := self._fault.numpy():
            self._fault.assign(0)
            if fault == _NOT_FINITE:
                raise self._not_finite()
            raise ValueError(
                "train, inside a tf.function, skipped a batch with an action, category or discount outside its "
                "spec, or a 'next_step_type' unlike the next 'step_type'. Call it eagerly to see which."
            )

    def _not_finite(self) -> FloatingPointError:
        return FloatingPointError(
            f"An update was skipped, at gradient step {int(self.learner.step) + 1} or before, because its batch, "
            "loss or gradient was not finite. The weights are still finite. Check the scale of rewards and "
            "observations, or try a lower learning_rate or a max_grad_norm."
        )

    def _store_ops(self, count: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        self.buffer._in_turn(self.buffer._add_ops, count, *(leaf[None] for leaf in leaves))
        observations = self._experience.transitions.pack(leaves).observation
        self._preprocessor.update(observations, tf.range(self._parcel_rows, dtype=tf.int64) < count)
        self.env_steps.assign_add(count)
        return []

    def _learn_ops(self, gradient_steps: tf.Tensor) -> list[tf.Tensor]:
        def sample(seed: tf.Tensor) -> Batch:
            ids, _ = self.buffer._ring.draw([self.config.batch_size], 1, seed)
            return self._experience.batch(self.buffer._ring.read(ids), self._gamma())

        return [self.learner._run(gradient_steps, sample)]

    def _round_ops(self, gradient_steps: tf.Tensor, count: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        split = len(self._experience.transitions.specs)
        self._store_ops(count, *leaves[:split])
        return self._learn_ops(gradient_steps) + self.collect_policy._decide_ops(*leaves[split:], scored=False)

    def _train_ops(self, *leaves: tf.Tensor, trajectory: bool) -> list[tf.Tensor]:
        experience = self._experience
        batch = (experience.trajectory_batch if trajectory else experience.batch)(leaves, self._gamma())
        valid = experience.is_valid(experience.trajectories if trajectory else experience.transitions, leaves)
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in leaves if x.dtype.is_floating])
        used = (batch.weight > 0) & valid & finite
        # Where nothing is observed, the batches are all that the normaliser can learn from.
        self._preprocessor.update(batch.observation, used & (self.env_steps == 0))
        report = self.learner._run(tf.cast(tf.reduce_any(used), tf.int64), lambda _: batch)
        finite &= ~tf.reduce_all(tf.math.is_nan(report))
        fault = tf.cast(tf.where(finite, tf.where(valid, 0, _INVALID), _NOT_FINITE), tf.int64)
        self._fault.assign(tf.where(fault > 0, fault, self._fault))
        return [tf.where(fault > 0, math.nan, report)]
