"""What every deep agent must do."""

import functools
import tempfile
import unittest
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from tfrl import training
from tfrl.agents import Agent, OffPolicyConfig
from tfrl.base.state import entries
from tfrl.buffers import TFUniformReplayBuffer
from tfrl.data import StepType, Trajectory
from tfrl.envs import Environment, make
from tfrl.internal.aliases import Nest, Spec
from tfrl.policies import Policy, RecurrentPolicy
from tfrl.serving import export
from tfrl.testing._probes import SIGNS, UNIT, GraphMatch, Match, Probe
from tfrl.testing._values import random_values
from tfrl.time_steps import TimeStep, restarted

ENVS = 4

_SMALL = {"seed": 0, "hidden_sizes": (16,), "batch_size": 32, "learning_rate": 5e-3, "gamma": 0.9}
_OFF_POLICY = {"buffer_size": 2000, "learning_starts": 0, "train_every": 4, "gradient_steps": 3}
_OFF_POLICY_TARGETS = {"target_update_interval": 4, "tau": 0.5}
_ON_POLICY = {"rollout_steps": 8, "epochs": 4, "batch_size": 16, "normalize_rewards": False}

_train = functools.partial(training.train, progress=False)
_raises = unittest.TestCase().assertRaisesRegex


class AgentContract:
    """Tests that any deep agent should pass, on tiny networks and the probe environments. Mix it into a test case.

    Attributes:
        agent_class: The agent.
        discrete: Whether it takes a discrete action, or else a continuous one.
        options: For the agent, on top of the small sizes, high `learning_rate` and `gamma` of 0.9 that the tests set.
        steps: The transitions in which it must learn a probe. By default 1,600, or on-policy 3,200.

    Example:
        >>> class QRDQNTest(tfrl.testing.AgentContract, tf.test.TestCase):
        ...     agent_class, discrete = QRDQN, True
    """

    agent_class: ClassVar[type[Agent]]
    discrete: ClassVar[bool] = False
    options: ClassVar[Mapping[str, Any]] = {}
    steps: ClassVar[int | None] = None

    def value(self, agent: Any, observations: np.ndarray) -> float:
        """Override it to return the agent's value of a batch of one observation. That enables the bootstrap test."""
        raise unittest.SkipTest("Write the method value(agent, observations) to check what the agent bootstraps from.")

    @classmethod
    def build(cls, observation_spec: Spec = UNIT, action_spec: Spec = None, **options: Any) -> Any:
        """A new small agent, by default with the probes' specs."""
        usual = _OFF_POLICY | _OFF_POLICY_TARGETS if cls._off_policy() else _ON_POLICY
        options = {**_SMALL, **usual, **cls.options, **options}
        return cls.agent_class(observation_spec, cls._actions() if action_spec is None else action_spec, **options)

    @classmethod
    def fresh(cls) -> Any:
        """The class's shared agent, reset to its initial state. That is faster than tracing a new one."""
        return _shared(cast(Any, cls))[0]()

    def test_only_termination_cuts_the_bootstrap(self) -> None:
        state = np.zeros((1, 1), np.float32)
        self.value(agent := self.fresh(), state)
        endless = 1 / (1 - agent.config.gamma)
        for length, ending, value in [(5, ["truncated"], endless), (1, ["terminated", "truncated"], 1)]:
            _train(agent := self.fresh(), self._env(Probe, length=length, ending=ending), self._steps())
            assert_allclose(
                self.value(agent, state), value, rtol=0.05, err_msg=f"The value, where episodes end {ending}."
            )

    def test_learns_under_tfrl_train(self) -> None:
        _train(agent := self.fresh(), self._env(Match), self._steps())
        self._assert_solves_match(agent)

    def test_learns_in_a_users_own_loop(self) -> None:
        self._own_loop(agent := self.fresh(), self._env(Match), self._steps())
        self._assert_solves_match(agent)

    def test_learns_from_a_users_own_buffer(self) -> None:
        agent, env = self.fresh(), self._env(Match)
        update, buffer = (
            tf.function(agent.train, autograph=False),
            TFUniformReplayBuffer(agent.collect_data_spec, ENVS, 32),
        )
        for _ in range(self._steps() // (40 if self._off_policy() else 80)):
            buffer.add_batch(_episodes(agent, env, 16))
            experience = buffer.gather_all()
            infos = [update(experience) for _ in range(15 if self._off_policy() else 1)]
        self._assert_solves_match(agent)
        found = np.isfinite(infos[-1].loss), int(agent.env_steps), int(agent.exploration_steps) > 0
        assert_equal(found, (True, 0, True), "A finite loss, env_steps, and whether schedules have moved.")

    def test_learns_in_the_graph(self) -> None:
        _train(agent := self.fresh(), self._graph_env(seed=0), 3 * self._steps())
        self._assert_solves_match(agent)

    def test_split_calls_and_callbacks_do_not_change_the_run(self) -> None:
        seen: list[int] = []
        for env in (self._env(Match), self._graph_env(seed=1)):
            env.reset(seed=1)
            _train(agent := self.fresh(), env, 200)
            whole, seen[:] = _state(agent), []
            env.reset(seed=1)
            self.fresh()
            for steps in (12, 0, 69, 116):
                _train(agent, env, steps, callbacks=lambda _, m: seen.append(m.env_steps), callback_every=30)
            assert_equal(_state(agent), whole)
            assert_equal(seen, [32, 60, 92, 120, 152, 180])

    def test_a_refused_call_changes_nothing(self) -> None:
        agent = self.fresh()
        with _raises(ValueError, "buffer is empty"):
            agent.learn()
        agent.observe(good := random_values(agent.transition_spec, ENVS, seed=0))
        before = _state(agent)
        for changes, message in [
            ({"reward": [0, 0, np.nan, 0]}, r"'reward' is nan at index \[2\]"),
            ({"next_observation": good.observation * np.inf}, "'next_observation' is -?inf"),
            ({"observation": np.full((4, 1), 1e300)}, "'observation' is inf.*finite float32"),
            ({"action": good.action + 5}, "'action' .*maximum=1"),
            ({"reward": np.zeros(3)}, r"'reward' has shape \(3,\)"),
            ({"reward": np.zeros((4, 4))}, r"'reward' has shape \(4, 4\)"),
            ({"terminated": [0, 2, 0, 0]}, "'terminated' is 2"),
        ]:
            with _raises(ValueError, f"observe: {message}.* Step 5 was not stored"):
                agent.observe(good._replace(**changes))
        assert_equal(_state(agent), before)
        with _raises(ValueError, r"Step 1 .*'reward' is nan"):
            _train(agent, self._env(Probe, reward=lambda action: np.nan), 8)
        with _raises(TypeError, "Did you mean 'batch_size'"):
            self.build(batchsize=1)
        assert_equal((int(agent.env_steps), int(agent.buffer.num_frames()), int(agent.learner.step)), (ENVS, ENVS, 0))

    def test_reports_the_probability_with_which_it_explores(self) -> None:
        _train(agent := self.fresh(), self._env(Match), 64)
        policy, observations = agent.collect_policy, np.ones((4096, 1))
        (actions, probabilities), _ = policy.step(observations, policy.initial_state(4096))
        assert_allclose(_probabilities(policy, observations, actions), probabilities, rtol=1e-4)
        if self.discrete:
            assert_allclose(np.bincount(actions + 1)[actions + 1] / 4096, probabilities, atol=0.025)
        else:  # Between two quantiles of the draws, the density must integrate to the share between them.
            low, high = np.quantile(actions, [0.4, 0.6])
            grid = np.linspace(low, high, 200)
            density = _probabilities(policy, observations[:200], grid[:, None])
            assert_allclose(np.trapezoid(density, grid), 0.2, atol=0.025)

    def test_goes_on_identically_from_a_save_and_serves_the_same_actions(self) -> None:
        _train(agent := self.fresh(), self._env(Match), 44)
        observations = random_values(UNIT, 8, seed=0)
        with tempfile.TemporaryDirectory() as folder:
            agent.save(saved := Path(folder, "saved"))
            loaded = training.load(saved, exact=True, **{name: x for name, x in self.options.items() if callable(x)})
            export(loaded.policy, served := Path(folder, "served"))
            model = tf.saved_model.load(served)
        state = {"state": tf.constant(agent.policy.initial_state(8))} if agent.policy.state_schema else {}
        found = model.signatures["serving_default"](observation=observations, **state)
        if "probability" not in found:
            for twin in (agent, loaded):
                assert_allclose(found["action"], _first_actions(twin.policy, observations), atol=1e-6)
        assert_equal(loaded.learn(), agent.learn())
        drawn, expected = (_first_actions(twin.collect_policy, observations) for twin in (loaded, agent))
        assert_array_equal(drawn, expected)
        assert_equal(_state(loaded), _state(agent))

    @classmethod
    def _off_policy(cls) -> bool:
        return issubclass(cls.agent_class.config_class, OffPolicyConfig)

    @classmethod
    def _actions(cls) -> Any:
        return SIGNS if cls.discrete else UNIT

    def _steps(self) -> int:
        return self.steps or (1600 if self._off_policy() else 3200)

    def _env(self, task: Any, **kwargs: Any) -> Environment:
        return make(task, ENVS, seed=0, action_space=self._actions(), **kwargs)

    def _graph_env(self, seed: int) -> Environment:
        (env := _shared(cast(Any, type(self)))[1]).reset(seed=seed)
        return env

    def _assert_solves_match(self, agent: Agent) -> None:
        best = Match(self._actions()).share
        learnt = _first_actions(agent.policy, np.array([[-1], [1]])).ravel()
        assert_allclose(learnt, [-best, best], atol=0.15, err_msg="The actions learnt.")

    def _own_loop(self, agent: Agent, env: Environment, steps: int) -> list[Any]:
        """Does what `tfrl.train` is documented to do, with public calls only. Returns the transitions."""
        observations, seen = env.reset(), []
        state = start = agent.collect_policy.initial_state(ENVS)
        for _ in range(steps // ENVS):
            actions, state = _step(agent.collect_policy, observations, state)
            transition, observations = env.step(actions)
            state = restarted(transition.terminated | transition.truncated, state, start)
            agent.observe(transition)
            if self._off_policy() or int(agent.buffer.num_frames()) == agent.config.rollout_steps * ENVS:
                agent.learn()
            seen.append(transition)
        return seen


@functools.lru_cache(maxsize=1)
def _shared(contract: Any) -> tuple[Callable[[], Agent], Environment]:
    agent = contract.build()
    start = [
        (variable, variable.numpy())
        for variable in (*agent.variables, *entries(agent).values())
        if isinstance(variable, tf.Variable)
    ]

    def rewind() -> Agent:
        for variable, value in start:
            variable.assign(value)
        return agent

    return rewind, make(GraphMatch(SIGNS if contract.discrete else UNIT), ENVS)


def _step(policy: Policy, observations: np.ndarray, state: Nest) -> tuple[np.ndarray, Nest]:
    if not isinstance(policy, RecurrentPolicy):
        return policy.act(observations), ()
    decision, state = policy.step(observations, state)
    return decision.action, state


def _first_actions(policy: Policy, observations: np.ndarray) -> np.ndarray:
    """Those at the start of an episode."""
    return _step(policy, observations, policy.initial_state(len(observations)))[0]


def _probabilities(policy: Policy, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Likewise."""
    distribution, _ = policy.distribution_in(observations, policy.initial_leaves(len(observations)))
    return np.exp(policy.score_ops(distribution, tf.cast(actions, policy.action_spec.dtype)))


def _state(agent: Agent) -> dict[str, np.ndarray]:
    return {name: np.array(entry.read_value()) for name, entry in entries(agent).items()}


def _episodes(agent: Agent, env: Environment, count: int) -> Trajectory:
    """That many one-step episodes of each environment, as TF-Agents would lay them out."""
    observations, ones, rows = env.reset(), np.ones(ENVS, np.int32), []
    first, last = StepType.FIRST * ones, StepType.LAST * ones
    for _ in range(count):
        action, _, info = agent.collect_policy.action(TimeStep(first, 0 * ones, ones, observations))
        step, observations = env.step(action)
        rows.append(Trajectory(first, step.observation, action, info, last, step.reward, 0 * ones))
        rows.append(Trajectory(last, step.next_observation, action, info, first, 9 * ones, ones))
    return tf.nest.map_structure(lambda *column: np.stack(column, 1), *rows)
