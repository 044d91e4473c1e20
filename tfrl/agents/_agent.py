"""The base of every deep agent."""

import abc
import functools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents._config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from tfrl.agents._experience import EXTRAS, Experience, is_trajectory
from tfrl.agents._off_policy import Replay
from tfrl.agents._on_policy import Epochs
from tfrl.agents._wiring import Head, Wiring
from tfrl.base.agent import BaseAgent
from tfrl.base.options import make_config
from tfrl.buffers.ring import item_bytes
from tfrl.data import Trajectory, Transition
from tfrl.internal.runtime.compiled import Compiled, Numbers, pad
from tfrl.internal.runtime.devices import where_xla_runs
from tfrl.internal.runtime.keras_settings import float32_by_default
from tfrl.internal.runtime.random import Stream, derive, seeded_layers
from tfrl.internal.runtime.workers import counter, joining
from tfrl.learners import Metrics
from tfrl.learners._optimizers import raw
from tfrl.networks import Network, Preprocessor
from tfrl.policies import NetworkPolicy, Policy, UniformPolicy
from tfrl.specs import Actions
from tfrl.specs.actions import ActionMask
from tfrl.specs.validation import ONE_OR_BATCH

_PARCEL_BYTES = 2**16  # Transitions reach the buffer in parcels of one size, so that storing compiles once.

_NOT_FINITE, _INVALID = 1, 2  # Why `train` skipped an update.


class Agent(BaseAgent):
    """Wires specs, networks, a buffer and a learner together. A subclass writes `build`.

    There are three ways to train one: `tfrl.train`; your own loop with `observe` and `learn`; or your
    own buffer with `train`. The options are the fields of `config_class`, whose base says whether the
    agent is off-policy or on-policy.

    It lives on the default device, or where `tf.device` says when it is built. Built in the scope of a
    `tf.distribute` strategy, it trains on all of that strategy's devices and workers.

    Attributes:
        config: The options, frozen.
        actions: What the action spec means to a network.
        policy: The deterministic policy to deploy.
        collect_policy: The policy that explores.
        buffer: The transitions observed.
        learner: Has the gradient-step counter `step`, `trainable_variables` and `target_variables`.
        env_steps: How many transitions have been observed.
        exploration_steps: The variable for exploration schedules to follow. It counts the transitions
            observed or, until there is one, as many as `tfrl.train` would take for the calls of `train`.
    """

    config_class: ClassVar[type[AgentConfig]] = OffPolicyConfig
    _bootstraps = True  # Whether it learns from what follows a step.

    @float32_by_default()
    @where_xla_runs()
    def __init__(self, observation_spec: Any, action_spec: Any, **options: Any) -> None:
        super().__init__()
        if not issubclass(self.config_class, OffPolicyConfig | OnPolicyConfig):
            raise TypeError(
                f"{type(self).__name__}.config_class must be a subclass of OffPolicyConfig or OnPolicyConfig."
            )
        config: Any = make_config(self.config_class, options, type(self).__name__)
        self.config, self._numbers = config, Numbers(tf.float32, **vars(config))
        self.actions = Actions(action_spec)
        self.exploration_steps = counter()
        self._mask_key = key = getattr(config, "action_mask", None)
        self._mask = None if key is None else ActionMask(key, observation_spec, self.actions)
        self._preprocessor = Preprocessor(observation_spec, normalize=config.normalize_observations, action_mask=key)
        self._require_saveable_specs()
        self._networks: list[Network] = []
        with seeded_layers(config.seed):
            wiring = self.build()
        if not isinstance(wiring, Wiring):
            raise TypeError(f"{type(self).__name__}.build must return a Wiring, but returned {wiring!r}.")
        for name in vars(self).keys() & {"policy", "collect_policy", "buffer", "learner", "env_steps"}:
            raise ValueError(f"{type(self).__name__} sets self.{name}, which is the base's. Choose another name.")

        on_policy = isinstance(config, OnPolicyConfig)
        heads = len(wiring.bootstrap_probabilities)
        extras = EXTRAS if on_policy else {"bootstrap_masks": tf.TensorSpec([heads], tf.bool)} if heads else {}
        self._experience = Experience(self.observation_spec, self.actions, self._mask, extras, on_policy=on_policy)
        self._make_policies(wiring)
        explore = functools.partial(self.collect_policy._apply, wiring.collect_policy)
        parts = config, self._numbers, wiring, self._experience
        self._regime = Epochs(*parts, explore) if on_policy else Replay(*parts)
        self.buffer, self.learner, self.env_steps = self._regime.buffer, self._regime.learner, self._regime.env_steps
        # What exploring may depend on besides the network, so that the policy can be checkpointed alone.
        loose = [part for goal in wiring.objectives for part in goal.trains if not isinstance(part, keras.Layer)]
        self.collect_policy._head_state = [self.exploration_steps, *map(raw, loose)]
        self._fault = counter()
        self._in_callers_graph = False
        self.buffer.call_lock = self.call_lock

        self._parcel_rows = min(
            max(_PARCEL_BYTES // item_bytes(self.buffer._schema.specs), 1), self._regime.parcel_rows
        )
        if on_policy and self.collect_policy._reads(self.exploration_steps):
            # An action is scored as it is stored, so each step is stored whole before the schedule moves on.
            self._regime.storing_changes_policy, self._parcel_rows = True, 0
        self._compile = functools.partial(Compiled, jit_compile=self._regime.jit_compile, variant=self._regime.variant)
        self._store, self._learn = self._compile(self._store_ops), self._compile(self._learn_ops)
        self._train = Compiled(self._train_ops, jit_compile=self._regime.jit_compile)
        self._kept = types.SimpleNamespace()  # What `tfrl.train` has compiled for this agent.
        self._part_ways()

    @abc.abstractmethod
    def build(self) -> Wiring:
        """Makes the networks, with `make_network`, and declares how they act and learn."""

    def make_network(
        self, outputs: int, *, action_size: int = 0, heads: int | None = None, name: str | None = None
    ) -> Network:
        """A new network as the config describes it. With `heads`, that many share its encoder."""
        network = Network(
            self._preprocessor,
            outputs,
            action_size=action_size,
            heads=heads,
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
        if action_size == self.actions.size and not self.actions.free.all():
            # No stored action varies there, so an actor would exploit weights that were never trained.
            network._action_mask = self.actions.free
        self._networks.append(network)
        return network

    def legal_actions(self, observations: Any) -> tf.Tensor | None:
        """In a loss, which actions are legal, as bool `[B, size * choices]`; None without the option `action_mask`.

        A mask may be empty where an episode has ended. It then says nothing, and every action counts.
        """
        return None if self._mask is None else self._mask.legal(observations)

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
        return self._experience.trajectories.spec._replace(
            policy_info=dict(EXTRAS) if self._experience.on_policy else ()
        )

    @property
    def trainable_variables(self) -> list[Any]:
        return self.learner.trainable_variables

    def observe(self, transition: Transition) -> None:
        """Stores one step, of one environment or of a batch in which row i is always environment i. It does not learn.

        An on-policy agent records the action's log-probability under `collect_policy` as it is now,
        unless `extras` is `{"log_prob": ...}`. An ensemble likewise draws its "bootstrap_masks".
        """
        with self.call_lock:
            self._enter("observe")
            try:
                leaves = self._experience.transition_leaves(transition, "observe", ONE_OR_BATCH)
            except ValueError as error:
                raise ValueError(f"{error} Step {int(self.env_steps) + 1} was not stored.") from None
            if len(leaves[0]):
                self._regime.reserve(1, len(leaves[0]), "observe")
                self._store(*self._last_parcel(leaves))

    def learn(self, gradient_steps: int | None = None) -> Metrics:
        """Takes that many gradient steps on the buffer (default: one round), and returns their mean metrics.

        An on-policy agent takes no count: it runs all epochs over what it has observed, and then drops that.
        Raises `FloatingPointError` at a step whose loss or gradient isn't finite, without applying it.
        """
        count = self._regime.count(gradient_steps)
        with self.call_lock:
            with self.workers.all_or_none():
                self._enter("learn")
                if not self.buffer._count():
                    raise ValueError("learn: the buffer is empty. Call observe first, or train(experience).")
            return self._metrics(*self._learn(np.int64(count)))

    @tf.autograph.experimental.do_not_convert
    def train(self, experience: Transition | Trajectory) -> Metrics:
        """Takes one gradient step on your own batch: a `Transition` `[B]` or a `Trajectory` `[B, T]`.

        An on-policy agent takes only a `Trajectory`, and runs all epochs over it.
        It works inside `tf.function`. There bad values can't raise, so they skip the update and make the
        metrics NaN, and the agent's next eager call raises. Each new batch size compiles again.
        """
        return joining(self._train_on, experience)

    def __repr__(self) -> str:
        if not hasattr(self, "_regime"):  # An error in `build` may show the agent.
            return f"{type(self).__name__}(not built)"
        with tf.init_scope():
            return f"{type(self).__name__}(env_steps={int(self.env_steps)}, gradient_steps={int(self.learner.step)})"

    def _train_on(self, experience: Transition | Trajectory) -> Metrics:
        trajectory = is_trajectory(experience)
        if self._experience.on_policy and not trajectory:
            raise TypeError(
                f"train: {type(self).__name__} needs steps in order, as a tfrl.Trajectory [B, T], but got "
                f"{type(experience).__name__}. Give transitions to observe, and then call learn."
            )
        door = self._experience.trajectory_leaves if trajectory else self._experience.transition_leaves
        with self.call_lock:
            with self.workers.all_or_none():
                leaves = door(experience, "train")
                if leaves[0].shape[0] == 0:
                    raise ValueError("train: the batch is empty.")
            if not tf.executing_eagerly():
                self._in_callers_graph = True
                return self.learner.read_report(*self._train(*leaves, trajectory=trajectory))
            self._enter("train")
            (report,) = self._train(*leaves, trajectory=trajectory)
            self._raise_fault()
            return self.learner.read_report(report)

    def _make_policies(self, wiring: Wiring) -> None:
        self._acting = wiring.network
        self.policy = self._make_policy(wiring.policy, operator.attrgetter("policy"))
        self.collect_policy = self._make_policy(
            wiring.collect_policy, operator.attrgetter("collect_policy"), "collect_policy"
        )
        self._episode_policy = wiring.episode_policy
        self._episode_draws = wiring.episode_policy and Stream(self.config.seed, "episodes")
        self._warm_up_policy: Policy = self.collect_policy
        if self.actions.kind != "unbounded":
            self._warm_up_policy = UniformPolicy(self.observation_spec, self.action_spec, **self._options("warm-up"))

    def _make_policy(self, head: Head, pick: Callable[[Any], Policy], purpose: str = "policy") -> NetworkPolicy:
        policy = NetworkPolicy(self._acting, head, self.action_spec, **self._options(purpose))
        self._own(policy, pick)
        return policy

    def _options(self, purpose: str) -> dict[str, Any]:
        """For a policy."""
        seed = derive(self.config.seed, purpose)
        return {"action_mask": self._mask_key, "seed": seed, "jit_compile": self.config.jit_compile}

    def _explore_ops(self, leaves: Sequence[tf.Tensor], lengths: tf.Tensor, waiting: Any = 0) -> tf.Tensor:
        """What `tfrl.train` does in episodes of these lengths so far, while steps are `waiting` to be stored."""
        policy = self.collect_policy
        if self._episode_policy is None or self._episode_draws is None:
            return policy._decide_ops(*leaves, scored=False)[0]
        # An episode is named by its environment and its first step, so no state has to follow it.
        envs = lengths.shape[0]
        draws = self._episode_draws.uniform(self.env_steps + waiting - envs * lengths, np.arange(envs))
        observations = policy.observation_schema.pack(leaves)
        return policy._sample(
            policy.check_distribution(policy._apply(self._episode_policy, observations, draws)), observations
        )

    def _last_parcel(self, leaves: Sequence[np.ndarray], usual: int = 0) -> list[Any]:
        """Stores all of `leaves` but the last parcel, and returns that: its count, then its padded leaves.

        With `usual`, a caller's usual number of rows, that parcel is the last so many.
        """
        rows = len(leaves[0])
        if usual:
            if rows > usual:
                self._store(*self._last_parcel([leaf[:-usual] for leaf in leaves]))
            return [np.int64(usual), *(leaf[-usual:] for leaf in leaves)]
        size = self._parcel_rows or rows
        *full, last = (
            [np.int64(min(rows - start, size)), *(pad(leaf[start : start + size], size) for leaf in leaves)]
            for start in range(0, rows, size)
        )
        for parcel in full:
            self._store(*parcel)
        return last

    def _metrics(self, report: Any) -> Metrics:
        metrics = self.learner.read_report(report)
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
                "spec, a mask that is empty or forbids the action, or a 'next_step_type' unlike the next 'step_type'. "
                "Call it eagerly to see which."
            )

    def _not_finite(self) -> FloatingPointError:
        return FloatingPointError(
            f"An update was skipped, at gradient step {int(self.learner.step) + 1} or before, because its batch, "
            "loss or gradient was not finite. The weights are still finite. Check the scale of rewards and "
            "observations, or try a lower learning_rate or a max_grad_norm."
        )

    def _store_ops(self, count: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        self._regime.store_ops(count, leaves)
        self.env_steps.assign_add(count)
        self.exploration_steps.assign_add(count)
        return []

    def _learn_ops(self, count: tf.Tensor) -> list[tf.Tensor]:
        if self.workers.count == 1:
            return [self._regime.learn_ops(count)]
        # Workers are in step only where a round is due, so nothing may be exchanged elsewhere.
        return [tf.cond(count > 0, lambda: self._regime.learn_ops(count), self.learner.blank_report)]

    def _imply_steps_ops(self) -> None:
        implied = self._regime.transitions_implied()
        self.exploration_steps.assign(tf.where(self.env_steps == 0, implied, self.exploration_steps))

    def _train_ops(self, *leaves: tf.Tensor, trajectory: bool) -> list[tf.Tensor]:
        valid = self._experience.is_valid(leaves, trajectory=trajectory)
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in leaves if x.dtype.is_floating])
        report = self._regime.train_ops(leaves, valid & finite, trajectory=trajectory)
        self._imply_steps_ops()
        finite &= ~tf.reduce_all(tf.math.is_nan(report))
        fault = tf.cast(tf.where(finite, tf.where(valid, 0, _INVALID), _NOT_FINITE), tf.int64)
        self._fault.assign(tf.where(fault > 0, fault, self._fault))
        return [tf.where(fault > 0, math.nan, report)]
