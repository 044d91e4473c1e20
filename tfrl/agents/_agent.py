"""The base of every deep agent."""

import abc
import dataclasses
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfrl.agents._config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from tfrl.agents._exploration import ExplorationClock
from tfrl.agents._given import NOT_FINITE, GivenBatches, fault_error
from tfrl.agents._networks import Networks, Role
from tfrl.agents._on_policy import OnPolicyTrainer
from tfrl.agents._wiring import Head, Wiring
from tfrl.agents.experience import Experience
from tfrl.agents.off_policy import OffPolicyTrainer
from tfrl.agents.trainer import Parts, Trainer
from tfrl.base.agent import RESERVED, BaseAgent
from tfrl.base.saving import parts_of
from tfrl.base.state import attributes, names_by_id
from tfrl.data import Trajectory, Transition
from tfrl.envs.factory import as_environment
from tfrl.internal.aliases import Array, EnvLike, Nest, Spec, Variable
from tfrl.internal.runtime.compiled import Compiled, Numbers
from tfrl.internal.runtime.devices import where_xla_runs
from tfrl.internal.runtime.keras_settings import float32_by_default
from tfrl.internal.runtime.random import Stream, derive, seeded_layers
from tfrl.internal.runtime.state import State
from tfrl.learners import Metrics
from tfrl.networks import Network, RecurrentEncoder
from tfrl.policies import NetworkPolicy, Policy, UniformPolicy
from tfrl.policies.recurrent_network import RecurrentNetworkPolicy
from tfrl.specs import Actions
from tfrl.specs.masks import ActionMask
from tfrl.specs.validation import ONE_OR_BATCH


class Agent(BaseAgent):
    """Wires specs, networks, a buffer and a learner together. A subclass names a `config_class` and writes `build`.

    There are three ways to train one: `tfrl.train`; your own loop with `observe` and `learn`; or your
    own buffer with `train`. It lives on the default device, or where `tf.device` says when it is built. Built in the
    scope of a `tf.distribute` strategy, it trains on all of that strategy's devices and workers.

    Args:
        observation_spec: One observation, as any nest of specs or spaces.
        action_spec: One action, as a spec or a space or, for an agent that takes mixed actions, a nest of them.
        **options: The fields of `config_class`, whose base says whether the agent is off-policy or on-policy.

    Attributes:
        config: The options, frozen.
        actions: What the action spec means to a network.
        policy: The deterministic policy to deploy.
        collect_policy: The policy that explores.
        buffer: The transitions observed.
        learner: Has the gradient-step counter `step`, `trainable_variables` and `target_variables`.
        env_steps: How many transitions have been observed.
        exploration_steps: The variable for exploration schedules to follow. It counts the transitions
            observed or, until there is one, the actions drawn from `collect_policy` before the last `train`.

    Example:
        >>> agent = tfrl.agents.SAC(env.observation_spec, env.action_spec, seed=0)
        >>> tfrl.train(agent, env, steps=20_000)
    """

    config_class: ClassVar[type[AgentConfig]] = OffPolicyConfig
    policy: NetworkPolicy
    collect_policy: NetworkPolicy
    needs_next_observations = True
    _reserved = RESERVED | {"buffer", "explores_by_episode", "learner", "trainer", "warm_up_policy", "warm_up_steps"}

    @float32_by_default()
    @where_xla_runs()
    def __init__(self, observation_spec: Spec, action_spec: Spec, **options: Any) -> None:
        name, earlier = type(self).__name__, set(vars(self))
        if not issubclass(self.config_class, OffPolicyConfig | OnPolicyConfig):
            raise TypeError(f"{name}.config_class must be a subclass of OffPolicyConfig or OnPolicyConfig.")
        super().__init__(options)
        config, key = self.config, getattr(self.config, "action_mask", None)
        self.actions, self._clock = Actions(action_spec), ExplorationClock()
        self.exploration_steps = self._clock.steps
        self._numbers = Numbers(tf.float32, **vars(config))
        self._legal_mask = None if key is None else ActionMask(key, observation_spec, self.actions)
        self._all_networks = Networks(observation_spec, self.actions, config)
        self._require_saveable_specs()

        ours = vars(self).keys() - earlier
        with seeded_layers(config.seed):
            wiring = self.build()
            if not isinstance(wiring, Wiring):
                raise TypeError(f"{name}.build must return a Wiring, but returned {wiring!r}.")
            from_subclass = vars(self).keys() - ours
            wiring = self._all_networks.adopt(wiring, {name: vars(self)[name] for name in from_subclass})
        self._connect(wiring)
        self._base_attributes = frozenset(vars(self).keys() - from_subclass)
        for stream in parts_of(self, Stream).values() if self.workers.index else ():
            stream.fork(self.workers.index)  # All workers' streams have started alike.

    @abc.abstractmethod
    def build(self) -> Wiring:
        """Makes the networks, with `make_network` or Keras, and declares how they act and learn."""

    def make_network(
        self,
        outputs: int,
        *,
        role: Role | None = None,
        action_size: int = 0,
        heads: int | None = None,
        hidden_sizes: Sequence[int] | None = None,
        normalization: Literal["layer", "batch", "renorm"] | None = None,
        dropout: float = 0.0,
        after: RecurrentEncoder | None = None,
        name: str | None = None,
    ) -> Network:
        """A new network, with the config's encoder, layers or whole model, and normaliser of observations.

        Args:
            outputs: The width of its last, linear layer.
            role: "actor" or "critic", for the option of that name to apply. See `ActorCriticConfig`.
            action_size: For a critic, the width of the actions that it takes after the observations.
            heads: With that many heads on one encoder, it gives `[B, heads, outputs]`.
            hidden_sizes: In place of the config's layers or model.
            normalization: "layer" or "batch", after each hidden layer; or "renorm", before every dense layer.
            dropout: The share of each hidden layer's outputs to drop in a call with `training=True`.
            after: From `make_recurrent`. The network then takes its outputs in place of observations.
            name: What a save calls it. Without one, it goes by the attribute that holds it.
        """
        layers: dict[str, Any] = {"heads": heads, "normalization": normalization, "dropout": dropout, "after": after}
        return self._all_networks.make(
            outputs, role=role, action_size=action_size, hidden_sizes=hidden_sizes, name=name, **layers
        )

    def make_recurrent(self, size: int) -> RecurrentEncoder:
        """The config's encoder and an LSTM of that many units, for `Wiring.recurrent` and `make_network(after=)`."""
        return self._all_networks.make_recurrent(size)

    def make_target(self, network: Network, *, name: str | None = None) -> Network:
        """A new network like one from `make_network`, to pair with it in `Wiring.targets`.

        With `share_encoder`, the targets have one encoder of their own.
        """
        return self._all_networks.make_target(network, name)

    def sync_targets(self) -> None:
        """Makes each target network a copy of its network. Call it after you have set weights.

        Example:
            >>> agent.network.set_weights(trained.network.get_weights())
            >>> agent.sync_targets()
        """
        with self.call_lock:
            self.begin_call("sync_targets")
            self.learner.sync_targets()

    def set_env(self, env: EnvLike) -> None:
        with self.call_lock:
            self.trainer.set_env(env := as_environment(env))
            if self.config.clip_rewards is None and env.wants_clipped_rewards:
                self.config = dataclasses.replace(self.config, clip_rewards=True)  # So that a save has it.
                self._experience.clips_rewards = True

    def legal_actions(self, observations: Nest) -> Nest:
        """In a loss, which actions are legal, as bool `[B, size * choices]`; None without the option `action_mask`.

        A mixed action has a nest of these. A mask may be empty where an episode has ended. It then says nothing, and
        every action counts.
        """
        return None if self._legal_mask is None else self._legal_mask.legal(observations)

    @property
    def observation_spec(self) -> Spec:
        return self._all_networks.preprocessor.observation_spec

    @property
    def action_spec(self) -> Spec:
        return self.actions.spec

    @property
    def transition_spec(self) -> Transition:
        """The spec of one `Transition`, for a buffer of your own."""
        return self._experience.transitions.spec._replace(extras=dict(self._experience.required) or ())

    @property
    def collect_data_spec(self) -> Trajectory:
        experience = self._experience
        reported = ["log_prob", *self.trainer.state_extras] if experience.on_policy else []
        info = experience.required | {name: experience.extras[name] for name in reported}
        return super().collect_data_spec._replace(policy_info=info or ())

    @property
    def trainable_variables(self) -> list[Variable]:
        """What the objectives train."""
        return self.learner.trainable_variables

    @property
    def reward_unit(self) -> tf.Tensor:
        """What `normalize_rewards` now divides rewards by, or 1. A network's value times this is in your units."""
        return self.trainer.reward_unit()

    def observe(self, transition: Transition) -> None:
        """Stores one step. It does not learn.

        Args:
            transition: Of one environment, or of a batch in which row i is always environment i. An on-policy agent
                records the action's log-probability under `collect_policy` as it is now, unless `extras` has
                "log_prob". An ensemble likewise draws its "bootstrap_masks", and a recurrent agent follows each
                episode's "policy_state".

        Example:
            >>> transition, observations = env.step(agent.collect_policy.act(observations))
            >>> agent.observe(transition)
        """
        with self.call_lock:
            self.begin_call("observe")
            try:
                given = self._experience.check_transitions(self._by_name(transition), "observe", ONE_OR_BATCH)
            except ValueError as error:
                raise ValueError(f"{error} Step {int(self.env_steps) + 1} was not stored.") from None
            if rows := len(given.leaves[0]):
                self.trainer.reserve(1, rows, "observe")
                self.trainer.store(given, at_once=True)

    def learn(self, gradient_steps: int | None = None) -> Metrics:
        """Learns from the buffer.

        Args:
            gradient_steps: How many to take; by default, one round's. An on-policy agent takes no count: it runs all
                epochs over what it has observed, and then drops that.

        Returns:
            The mean metrics of those steps.

        Raises:
            FloatingPointError: At a step whose loss or gradient isn't finite. That step isn't applied.
        """
        count = self.trainer.count(gradient_steps)
        with self.call_lock:
            with self.workers.all_or_none():
                self.begin_call("learn")
                if not self.buffer.count():
                    raise ValueError("learn: the buffer is empty. Call observe first, or train(experience).")
            return self.read_report(*self._learn(np.int64(count)))

    def __repr__(self) -> str:
        if not hasattr(self, "trainer"):  # An error in `build` may show the agent.
            return f"{type(self).__name__}(not built)"
        with tf.init_scope():
            return f"{type(self).__name__}(env_steps={int(self.env_steps)}, gradient_steps={int(self.learner.step)})"

    def act_ops(self, observations: Nest, episode_steps: tf.Tensor) -> tuple[Nest, Nest]:
        return self.explore_ops(observations, self.trainer.state_ops(observations), episode_steps)[0], ()

    def explore_ops(
        self,
        observations: Nest,
        state: Sequence[tf.Tensor],
        episode_steps: tf.Tensor,
        waiting: Array = 0,
        warming_up: bool | None = None,
    ) -> tuple[Nest, list[tf.Tensor]]:
        """The actions and the next state, for a loop in Python that has transitions `waiting` to be stored."""

        def draw(policy: Policy) -> tuple[Nest, list[tf.Tensor]]:
            distribution, following = policy.step_ops(observations, state)
            return policy.sample_ops(distribution, observations), following

        def warm_up() -> tuple[Nest, list[tf.Tensor]]:
            return draw(self.warm_up_policy)

        def explore() -> tuple[Nest, list[tf.Tensor]]:
            policy = self.collect_policy
            if self._episode_head is None:
                return draw(policy)
            # An episode is named by its environment and its first step, so no state has to follow it.
            envs = episode_steps.shape[0]
            draws = self._episode_draws.uniform(self.env_steps + waiting - envs * episode_steps, np.arange(envs))
            return policy.sample_ops(policy.head_ops(self._episode_head, observations, draws), observations), []

        if warming_up is None and self.warm_up_steps:
            return tf.cond((self.env_steps < self.warm_up_steps) & (self.learner.step == 0), warm_up, explore)
        return warm_up() if warming_up else explore()

    def check_ops(self, transitions: Transition) -> dict[str, tf.Tensor]:
        return self._experience.check_ops(transitions)

    def store_ops(self, transitions: Transition, count: tf.Tensor) -> None:
        self.trainer.store_ops(self._experience.as_learnt(transitions), count)

    def due_ops(self, num_envs: int) -> tf.Tensor:
        return self.trainer.due(self.env_steps - num_envs, num_envs, self.buffer.num_frames())

    def update_ops(self, due: tf.Tensor) -> tf.Tensor:
        if self.workers.count == 1:
            return self.trainer.learn_ops(due)
        # Workers are in step only where a round is due, so nothing may be exchanged elsewhere.
        return tf.cond(due > 0, lambda: self.trainer.learn_ops(due), self.blank_report)

    def blank_report(self) -> tf.Tensor:
        return self.learner.blank_report()

    def read_report(self, report: Array) -> Metrics:
        metrics = self.learner.read_report(report)
        if math.isnan(metrics["loss"]):
            raise self._fault_error(NOT_FINITE)
        return metrics

    def count_gradient_steps(self) -> int:
        return int(self.learner.step)

    def reserve_round(self, num_envs: int) -> int:
        if required := list(self._experience.required):
            raise ValueError(
                f"train: {type(self).__name__} needs the extras {required} with each transition, which an environment "
                "doesn't give. Call observe and learn in a loop of your own, or let the Wiring compute them."
            )
        return self.trainer.reserve(1, num_envs, "train")

    def check_env(self, env: Any) -> None:
        self.trainer.set_env(env)

    def make_room(self, rows: int) -> float:
        return self.trainer.make_room(rows)

    def note_restarts(self, restarted: np.ndarray) -> None:
        self.trainer.note_restarts(restarted)

    def steps_before_learning(self) -> int:
        return self.trainer.learning_starts

    def program_options(self) -> tuple[bool, Callable[[], Hashable]]:
        return self.trainer.jit_compile, self.trainer.variant

    def named_state(self) -> State:
        trainer = self.trainer
        return self._named_weights() | {
            "env_steps": self.env_steps,
            "exploration_steps": self.exploration_steps,
            "exploration": self._clock,
            "fault": self._fault,
            "learner": self.learner,
            "buffer": trainer.replay if isinstance(trainer, OffPolicyTrainer) else self.buffer,
            "trainer": trainer,
            "policy": self.policy,
            "collect_policy": self.collect_policy,
            "warm_up_policy": self.warm_up_policy,
            "episode_random": self._episode_draws if self._episode_head else None,
        }

    def _named_weights(self) -> State:
        own = {name: value for name, value in attributes(self).items() if name not in self._base_attributes}
        return self._all_networks.state_with(own)

    def _connect(self, wiring: Wiring) -> None:
        """Makes the policies, the trainer and the compiled calls that a wiring describes."""
        config, networks, on_policy = self.config, self._all_networks, isinstance(self.config, OnPolicyConfig)
        self.policy = self._make_policy(wiring.policy, operator.attrgetter("policy"))
        self.collect_policy = self._make_policy(
            wiring.collect_policy, operator.attrgetter("collect_policy"), "collect_policy"
        )
        self.collect_policy.head_variables = [self.exploration_steps, *networks.loose_variables]
        self.collect_policy.draw_counter, self.collect_policy.reports_log_prob = self._clock.drawn, on_policy
        self.warm_up_policy: Policy = (
            self.collect_policy
            if any(part.kind == "unbounded" for part in self.actions.parts)
            else UniformPolicy(self.observation_spec, self.action_spec, **self._policy_options("warm-up"))
        )
        self._episode_head, self._episode_draws = wiring.episode_policy, Stream(config.seed, "episodes")

        self._experience = Experience(
            self.observation_spec, self.actions, self._legal_mask, id_limits=networks.id_limits, on_policy=on_policy
        )
        self._experience.clips_rewards = bool(config.clip_rewards)
        parts = Parts(
            config, self._numbers, wiring, self._experience, networks.updated, networks.reward_moments, self._clock
        )
        if on_policy:
            scheduled = self.collect_policy.head_reads(self.exploration_steps)
            trainer: Trainer = OnPolicyTrainer(parts, self.collect_policy, scheduled=scheduled)
        else:
            trainer = OffPolicyTrainer(parts)
        self.trainer = trainer
        self.buffer, self.learner, self.env_steps = trainer.buffer, trainer.learner, trainer.env_steps
        self.buffer.call_lock = self.call_lock
        self.learner.name_weights = lambda: names_by_id(self._named_weights(), self)
        self.explores_by_episode = wiring.episode_policy is not None
        self.warm_up_steps = 0 if self.explores_by_episode else trainer.learning_starts  # Unless it has learnt already.
        self._learn = Compiled(
            lambda count: [self.update_ops(count)], jit_compile=trainer.jit_compile, variant=trainer.variant
        )
        self._given = GivenBatches(trainer, self._fault)

    def _make_policy(self, head: Head, pick: Callable[..., Policy], purpose: str = "policy") -> NetworkPolicy:
        wiring = self._all_networks.wiring
        parts = wiring.network, head, self.action_spec
        options = {"observation_spec": self.observation_spec, **self._policy_options(purpose)}
        if wiring.recurrent is None:
            policy = NetworkPolicy(*parts, **options)
        else:
            policy = RecurrentNetworkPolicy(wiring.recurrent, *parts, **options)
        policy.observation_schema.limit_ids(self._all_networks.id_limits, "observation")
        self._own(policy, pick)
        return policy

    def _policy_options(self, purpose: str) -> dict[str, Any]:
        key, seed = getattr(self.config, "action_mask", None), derive(self.config.seed, purpose)
        return {"action_mask": key, "seed": seed, "jit_compile": self.config.jit_compile}

    def _train_on(self, experience: Transition | Trajectory, weights: Array | None = None) -> Metrics:
        with self.call_lock:
            with self.workers.all_or_none():
                batch = self._given.check(experience, weights, type(self).__name__)
            if tf.executing_eagerly():
                self.begin_call("train")
            else:
                self.require_same_trainable("train")
                self._in_callers_graph = True
            metrics, errors = self._given.learn(*batch)
            if tf.executing_eagerly():
                self._raise_fault()
        if errors is not None:
            (vars(metrics) if weights is None else metrics)["errors"] = errors
        return metrics

    def _fault_error(self, code: int) -> Exception:
        return self.trainer.take_error() or fault_error(code, int(self.learner.step))
