"""What every agent must do. A new agent adds a class at the end."""

import functools
import itertools
import random

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests import probes
from tests.probes import SIGNS, UNEVEN, UNIT, GraphMatch, Match, Probe, Spaces, same, transitions, values
from tfrl.envs import make

ENVS = 4
ZERO = np.zeros((1, 1), np.float32)
FIRST, MID, LAST = tfrl.StepType.FIRST, tfrl.StepType.MID, tfrl.StepType.LAST
NESTED = spaces.Dict(
    [
        ("z", spaces.Tuple([SIGNS, spaces.Box(-1, 1, (), np.float64)])),
        ("image", spaces.Box(0, 255, (7, 7, 3), np.uint8)),
        ("choices", spaces.MultiDiscrete([[2, 3], [4, 2]])),
        ("bits", spaces.MultiBinary(2)),
    ]
)

train = functools.partial(tfrl.train, progress=False)


class Contract:
    """A subclass names the agent, and says how to read its value of the probes' one state."""

    kind = None
    action_space = UNIT
    options = ()
    base = ()

    @classmethod
    def build(cls, observation_spec=UNIT, action_space=None, **options):
        options = {"learning_rate": 5e-3, "gamma": 0.9, **dict(cls.base), **dict(cls.options), **options}
        return probes.small(cls.kind, observation_spec, action_space or cls.action_space, **options)

    @pytest.fixture(scope="class")
    @classmethod
    def rewind(cls):
        return probes.rewinder(cls.build())

    @pytest.fixture
    def agent(self, rewind):
        return rewind()

    @pytest.fixture(scope="class")
    @classmethod
    def graph_env(cls):
        return make(GraphMatch(cls.action_space), ENVS)

    def env(self, task, **kwargs):
        return make(task, ENVS, seed=0, action_space=self.action_space, **kwargs)

    def assert_solves_match(self, agent):
        best = Match(self.action_space).share
        assert agent.policy.act([[-1], [1]]).ravel() == pytest.approx([-best, best], abs=0.15)

    def own_loop(self, agent, env, steps):
        """What `tfrl.train` is documented to do, by the public calls. Returns the rewards and the endings."""
        observations, seen = env.reset(), []
        for _ in range(steps // ENVS):
            transition, observations = env.step(agent.collect_policy.act(observations))
            agent.observe(transition)
            self.learn_if_due(agent)
            seen.append((transition.reward, transition.terminated | transition.truncated))
        return map(np.array, zip(*seen, strict=True))

    def trajectory(self, agent, env, buffer, episodes):
        """That many one-step episodes of each environment, as TF-Agents would lay them out."""
        buffer.clear()
        observations, ones, rows = env.reset(), np.ones(ENVS, np.int32), []
        for _ in range(episodes):
            action, probability = agent.collect_policy.choose(observations)
            step, observations = env.step(action)
            info = {"log_prob": np.log(probability)} if agent.collect_data_spec.policy_info else ()
            rows.append(
                tfrl.Trajectory(FIRST * ones, step.observation, action, info, LAST * ones, step.reward, 0 * ones)
            )
            rows.append(tfrl.Trajectory(LAST * ones, step.next_observation, action, info, FIRST * ones, 9 * ones, ones))
        buffer.add_batch(tf.nest.map_structure(lambda *column: np.stack(column, 1), *rows))
        return buffer.gather_all()

    @pytest.mark.parametrize(
        ("length", "ending", "value"), [(5, ["truncated"], 10), (1, ["terminated", "truncated"], 1)]
    )
    def test_only_termination_cuts_the_bootstrap(self, agent, length, ending, value):
        train(agent, self.env(Probe, length=length, ending=ending), self.steps)
        assert self.value(agent) == pytest.approx(value, rel=0.05)

    def test_learns_under_tfrl_train(self, agent):
        train(agent, self.env(Match), self.steps)
        self.assert_solves_match(agent)

    def test_learns_in_a_users_own_loop(self, agent):
        self.own_loop(agent, self.env(Match), self.steps)
        self.assert_solves_match(agent)

    def test_learns_from_a_users_own_buffer(self, agent):
        env, update = self.env(Match), tf.function(agent.train, autograph=False)
        buffer = tfrl.buffers.TFUniformReplayBuffer(agent.collect_data_spec, ENVS, 32)
        for _ in range(40):
            experience = self.trajectory(agent, env, buffer, 16)
            infos = [update(experience) for _ in range(self.uses_of_a_batch)]
        self.assert_solves_match(agent)
        assert np.isfinite(infos[-1].loss) and int(agent.env_steps) == 0 < int(agent.exploration_steps)

    def test_learns_in_the_graph(self, agent, graph_env):
        graph_env.reset(seed=0)
        train(agent, graph_env, 3 * self.steps)
        self.assert_solves_match(agent)

    def test_both_loops_do_what_a_users_own_loop_does(self, rewind, graph_env):
        for env in (self.env(Match), graph_env):
            env.reset(seed=1)
            rewards, ended = self.own_loop(agent := rewind(), env, 160)
            expected = values([*agent.trainable_variables, agent.learner.step, agent.env_steps])
            env.reset(seed=1), env.reset()
            history = train(agent := rewind(), env, 160)
            for found, value in zip(
                values([*agent.trainable_variables, agent.learner.step, agent.env_steps]), expected, strict=True
            ):
                np.testing.assert_allclose(found, value, atol=1e-3)
            totals, returns = np.zeros(ENVS), []
            for reward, end in zip(rewards, ended, strict=True):
                returns.extend((totals + reward)[end])
                totals = (totals + reward) * ~end
            np.testing.assert_allclose(history.episode_returns, returns, atol=1e-2)
            np.testing.assert_array_equal(history.episode_steps, ENVS * (1 + ended.nonzero()[0]))

    def test_split_calls_and_callbacks_do_not_change_the_run(self, rewind, graph_env):
        for env in (self.env(Match), graph_env):
            env.reset(seed=1)
            train(agent := rewind(), env, 200)
            whole, seen = values(agent.variables), []
            env.reset(seed=1)
            rewind()
            for steps in (12, 0, 69, 116):
                train(agent, env, steps, callbacks=lambda _, m, seen=seen: seen.append(m.env_steps), callback_every=30)
            assert same(values(agent.variables), whole)
            assert seen == [32, 60, 92, 120, 152, 180]

    def test_a_refused_call_changes_nothing(self, agent):
        with pytest.raises(ValueError, match="buffer is empty"):
            agent.learn()
        agent.observe(good := transitions(ENVS, action_space=self.action_space))
        before = values(agent.variables)
        for changes, message in [
            ({"reward": [0, 0, np.nan, 0]}, r"'reward' is nan at index \[2\]"),
            ({"next_observation": good.observation * np.inf}, "'next_observation' is -?inf"),
            ({"observation": np.full((4, 1), 1e300)}, "'observation' is inf.*finite float32"),
            ({"action": good.action + 5}, "'action' .*maximum=1"),
            ({"reward": np.zeros(3)}, r"'reward' has shape \(3,\)"),
            ({"reward": np.zeros((4, 4))}, r"'reward' has shape \(4, 4\)"),
            ({"terminated": [0, 2, 0, 0]}, "'terminated' is 2"),
        ]:
            with pytest.raises(ValueError, match=f"observe: {message}.* Step 5 was not stored"):
                agent.observe(good._replace(**changes))
        assert same(values(agent.variables), before)
        with pytest.raises(ValueError, match=r"Step 1 .*'reward' is nan"):
            train(agent, make(Probe, ENVS, reward=lambda action: np.nan, action_space=self.action_space), 8)
        with pytest.raises(TypeError, match="Did you mean 'batch_size'"):
            self.build(batchsize=1)
        assert (int(agent.env_steps), int(agent.buffer.num_frames()), int(agent.learner.step)) == (ENVS, ENVS, 0)

    def test_a_step_that_is_not_finite_is_not_applied(self, rewind, graph_env):
        for env in (self.env(Match), graph_env):
            bias = self.critic(agent := rewind()).head.bias
            bias.assign(np.full(bias.shape, 3e38))  # Finite, but the loss overflows.
            before = values(agent.trainable_variables)
            with pytest.raises(FloatingPointError, match="gradient step 1"):
                train(agent, env, 200)
            assert same(values(agent.trainable_variables), before) and int(agent.learner.step) == 0

    def test_with_a_users_encoder_and_awkward_spaces(self, tmp_path):
        """One seed gives one run, a checkpoint goes on identically, and acting leaves no trace."""
        space = SIGNS if self.action_space == SIGNS else spaces.Box(*UNEVEN, dtype=np.float64)
        reordered = dict(reversed(tfrl.specs.from_space(NESTED).items()))
        agents, options = [], {"encoder": probes.noisy_encoder, "hidden_sizes": (), "normalize_observations": True}
        for seed in (3, 3, 4):
            agents.append(self.build(reordered, space, seed=seed, **options))
            random.random(), tf.random.normal([])
        agent, twin, other = agents
        assert same(values(agent.variables), values(twin.variables))
        assert not same(values(agent.trainable_variables), values(other.trainable_variables))
        assert tf.int32 not in {variable.dtype for variable in agent.variables}
        assert sum(variable.dtype == tf.uint8 for variable in agent.buffer.variables) == 2

        def run(agent):
            train(agent, make(lambda: Spaces(NESTED, space), ENVS, seed=0), 48)
            return values(agent.variables)

        run(agent)  # This stops inside a rollout, or at a target update.
        tf.train.Checkpoint(agent=other).restore(
            tf.train.Checkpoint(agent=agent).save(tmp_path / "a")
        ).assert_consumed()
        assert same(run(agent), run(other))

        seen, before = make(lambda: Spaces(NESTED, space), ENVS, seed=1).reset(), values(agent.policy.network.variables)
        actions = agent.policy.act(seen)
        np.testing.assert_array_equal(actions, agent.policy.act(dict(reversed(seen.items()))))
        assert same(values(agent.policy.network.variables), before)
        moving = [weight.numpy() for weight in self.actor(agent).weights if not weight.trainable]
        assert len(moving) == 2 and not np.isin(moving, [0, 1]).any()

        path = tf.train.Checkpoint(policy=agent.collect_policy).save(tmp_path / "p")
        tf.train.Checkpoint(policy=twin.collect_policy).restore(path).assert_consumed()
        np.testing.assert_array_equal(twin.collect_policy(seen), agent.collect_policy(seen))
        self.check_targets(agent)

    def test_reports_the_probability_with_which_it_explores(self, agent):
        train(agent, self.env(Match), 64)
        observations = np.ones((4096, 1))
        actions, probabilities = agent.collect_policy.choose(observations)
        np.testing.assert_allclose(
            np.exp(agent.collect_policy.log_prob(observations, actions)), probabilities, rtol=1e-4
        )
        if self.action_space == SIGNS:
            np.testing.assert_allclose(np.bincount(actions + 1)[actions + 1] / 4096, probabilities, atol=0.025)
        else:  # Between two quantiles of the draws, the density must integrate to the share between them.
            grid = np.linspace(*np.quantile(actions, [0.4, 0.6]), 200)
            density = np.exp(agent.collect_policy.log_prob(observations[:200], grid[:, None]))
            assert np.trapezoid(density, grid) == pytest.approx(0.2, abs=0.025)

    def test_runs_as_a_plain_graph(self, graph_env):
        agent = self.build(jit_compile=False)
        graph_env.reset(seed=0)
        train(agent, graph_env, 64)
        assert int(agent.learner.step) == self.steps_in_64

    def actor(self, agent):
        return agent.policy.network

    def check_targets(self, agent):
        assert agent.learner.target_variables == []


class OffPolicyContract(Contract):
    base = (("train_every", 4), ("gradient_steps", 3), ("target_update_interval", 4), ("tau", 0.5))
    steps, uses_of_a_batch, steps_in_64 = 1600, 15, 48

    def learn_if_due(self, agent):
        agent.learn()

    def value(self, agent):
        return float(self.critic(agent)(ZERO, agent.policy(ZERO))[0, 0])

    def check_targets(self, agent):
        """Moving statistics reach the targets, which share no weights with anything."""
        targets = agent.learner.target_variables
        moving = [w.numpy() for w in self.critic(agent).weights if not w.trainable]
        assert same([w.numpy() for w in targets if not w.trainable][:2], moving)
        assert len(set(map(id, targets + agent.trainable_variables))) == len(targets + agent.trainable_variables)

    def test_targets_follow_gradient_steps_with_three_a_round_and_an_interval_of_four(self, rewind):
        def targets_after(calls):
            (agent := rewind()).observe(transitions(50, action_space=self.action_space))
            seen = [values(agent.learner.target_variables)]
            for call in calls:
                call(agent)
                seen.append(values(agent.learner.target_variables))
            return seen, [not same(*pair) for pair in itertools.pairwise(seen)], values(agent.variables)

        singly, moved, state = targets_after([lambda agent: agent.learn(1)] * 12)
        assert moved == [False, False, False, True] * 3
        in_rounds, _, state_after_rounds = targets_after([lambda agent: agent.learn()] * 4)
        assert all(map(same, in_rounds, singly[::3])) and same(state_after_rounds, state)
        env = self.env(Match)
        assert targets_after([lambda agent: train(agent, env, 4)] * 8)[1] == [False, True, True, True] * 2

    def test_runs_as_a_plain_graph(self, graph_env):
        """And with both kinds of better replay: the one step that surprises it is replayed most."""
        agent = self.build(jit_compile=False, prioritized=True, n_step=2, learning_rate=0)
        steps = transitions(ENVS, action_space=self.action_space)
        agent.observe(steps._replace(reward=[0, 0, -1e4, 0], terminated=np.ones(ENVS, bool)))
        graph_env.reset(seed=0)
        train(agent, graph_env, 64)
        assert int(agent.learner.step) == self.steps_in_64
        items, info = agent.buffer.get_next(100)
        assert items.reward[np.argmax(info.probabilities)] == -1e4 and np.max(info.probabilities) > 0.25

    def test_a_target_moves_by_tau(self, agent):
        agent.observe(transitions(50, action_space=self.action_space))
        before = values(self.critic(agent).weights)
        agent.learn(4)
        for old, new, target in zip(before, self.critic(agent).weights, agent.learner.target_variables, strict=False):
            np.testing.assert_allclose(target, (old + new.numpy()) / 2, atol=1e-6)

    def test_takes_a_batch_of_transitions_even_of_one(self, agent):
        info = agent.train(transitions(1, action_space=self.action_space))
        assert isinstance(info["loss"], float) and np.isfinite(info.loss) and int(agent.learner.step) == 1


class TestDQN(OffPolicyContract):
    kind, action_space, options = tfrl.agents.DQN, SIGNS, (("epsilon_steps", 800),)

    def critic(self, agent):
        return agent.network

    def value(self, agent):
        return np.max(agent.network(ZERO))


class TestQuantileDQNFromTheDocs(TestDQN):
    kind = probes.documented("QRDQN")
    options = (("epsilon_steps", 800), ("quantiles", 4), ("prioritized", True), ("n_step", 2))

    def value(self, agent):
        return np.max(agent.q(agent.network(ZERO)))


class TestBootstrappedDQN(TestDQN):
    kind, options = tfrl.agents.BootstrappedDQN, (("num_heads", 8), ("prior_scale", 1), ("bootstrap_probability", 0.8))
    test_both_loops_do_what_a_users_own_loop_does = None  # They keep to one head, as test_bootstrapped_dqn.py shows.

    def actor(self, agent):
        return agent.network

    def value(self, agent):
        return np.max(agent.head_values(ZERO), axis=2).mean()


class TestDDPG(OffPolicyContract):
    kind, options = tfrl.agents.DDPG, (("action_noise", 0.5),)

    def critic(self, agent):
        return agent.critic


class TestTD3(OffPolicyContract):
    kind, options = tfrl.agents.TD3, (("action_noise", 0.5),)

    def critic(self, agent):
        return agent.critics[0]


class TestSAC(TestTD3):
    kind, options = tfrl.agents.SAC, (("alpha", 0.02),)


class TestPPO(Contract):
    kind, options = (
        tfrl.agents.PPO,
        (("rollout_steps", 8), ("epochs", 4), ("batch_size", 16), ("normalize_rewards", False)),
    )
    steps, uses_of_a_batch, steps_in_64 = 3200, 1, 16

    def learn_if_due(self, agent):
        if int(agent.buffer.num_frames()) == 8 * ENVS:
            agent.learn()

    def critic(self, agent):
        return agent.value

    def value(self, agent):
        return float(agent.value(ZERO)[0, 0])


class TestDiscretePPO(TestPPO):
    action_space = SIGNS
