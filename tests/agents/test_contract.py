"""What every agent of ours must do. A new agent adds a class at the end."""

import functools
import itertools
import random

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests import probes
from tests.probes import SIGNS, UNEVEN, Spaces, same, transitions, values
from tfrl.envs import make
from tfrl.internal.runtime.in_numpy import InNumPy
from tfrl.testing import Match

ENVS = 4
NESTED = spaces.Dict(
    [
        ("z", spaces.Tuple([SIGNS, spaces.Box(-1, 1, (), np.float64)])),
        ("image", spaces.Box(0, 255, (7, 7, 3), np.uint8)),
        ("choices", spaces.MultiDiscrete([[2, 3], [4, 2]])),
        ("bits", spaces.MultiBinary(2)),
    ]
)

train = functools.partial(tfrl.train, progress=False)


def first_actions(policy, observations):
    return policy.step(observations, policy.initial_state(ENVS))[0].action


class Contract(tfrl.testing.AgentContract):
    """The public contract, and what needs to know more of an agent, such as which network is its critic."""

    @pytest.fixture
    def agent(self):
        return self.fresh()

    @property
    def action_space(self):
        return self._actions()

    def test_both_loops_do_what_a_users_own_loop_does(self, monkeypatch):
        """NumPy has random numbers of its own, so where it acted, the user's loop takes the actions that it drew."""
        drawn, draw = [], InNumPy.__call__
        monkeypatch.setattr(InNumPy, "__call__", lambda *arguments: drawn.append(draw(*arguments)) or drawn[-1])
        for env in (self._env(Match), self._graph_env(seed=1)):
            env.reset(seed=1), env.reset()
            history = train(agent := self.fresh(), env, 160)
            trained = values([*agent.trainable_variables, agent.learner.step, agent.env_steps])
            env.reset(seed=1)
            with monkeypatch.context() as patch:
                if drawn:
                    patch.setattr(tfrl.testing._contract, "_step", lambda _, __, state: (drawn.pop(0)[0], state))
                steps = self._own_loop(agent := self.fresh(), env, 160)
            assert not drawn
            rewards, ended = (
                [step.reward for step in steps],
                np.array([step.terminated | step.truncated for step in steps]),
            )
            expected = values([*agent.trainable_variables, agent.learner.step, agent.env_steps])
            for found, value in zip(trained, expected, strict=True):
                np.testing.assert_allclose(found, value, atol=1e-3)
            totals, returns = np.zeros(ENVS), []
            for reward, end in zip(rewards, ended, strict=True):
                returns.extend((totals + reward)[end])
                totals = (totals + reward) * ~end
            np.testing.assert_allclose(history.episode_returns, returns, atol=1e-2)
            np.testing.assert_array_equal(history.episode_steps, ENVS * (1 + ended.nonzero()[0]))

    def test_a_step_that_is_not_finite_is_not_applied(self):
        for env in (self._env(Match), self._graph_env(seed=1)):
            bias = self.critic(agent := self.fresh()).head.bias
            bias.assign(np.full(bias.shape, 3e38))  # Finite, but the loss overflows.
            before = values(agent.trainable_variables)
            with pytest.raises(FloatingPointError, match="gradient step 1"):
                train(agent, env, 200)
            assert same(values(agent.trainable_variables), before) and int(agent.learner.step) == 0

    @pytest.mark.slow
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
        actions = first_actions(agent.policy, seen)
        np.testing.assert_array_equal(actions, first_actions(agent.policy, dict(reversed(seen.items()))))
        assert same(values(agent.policy.network.variables), before)
        moving = [weight.numpy() for weight in self.actor(agent).encoder.weights if not weight.trainable]
        assert len(moving) == 2 and not np.isin(moving, [0, 1]).any()

        path = tf.train.Checkpoint(policy=agent.collect_policy).save(tmp_path / "p")
        tf.train.Checkpoint(policy=twin.collect_policy).restore(path).assert_consumed()
        np.testing.assert_array_equal(
            first_actions(twin.collect_policy, seen), first_actions(agent.collect_policy, seen)
        )
        self.check_targets(agent)

    @pytest.mark.slow
    def test_runs_as_a_plain_graph(self):
        agent = self.build(jit_compile=False)
        train(agent, self._graph_env(seed=0), 64)
        assert int(agent.learner.step) == self.steps_in_64

    def actor(self, agent):
        return agent.policy.network

    def check_targets(self, agent):
        assert agent.learner.target_variables == []


class OffPolicyContract(Contract):
    steps_in_64 = 48

    def value(self, agent, observations):
        return float(self.critic(agent)(observations, agent.policy(observations))[0, 0])

    def check_targets(self, agent):
        """Moving statistics reach the targets, which share no weights with anything."""
        targets = agent.learner.target_variables
        moving = [w.numpy() for w in self.critic(agent).encoder.weights if not w.trainable]
        assert same([w.numpy() for w in targets if not w.trainable][:2], moving)
        assert len(set(map(id, targets + agent.trainable_variables))) == len(targets + agent.trainable_variables)

    def test_targets_follow_gradient_steps_with_three_a_round_and_an_interval_of_four(self):
        def targets_after(calls):
            (agent := self.fresh()).observe(transitions(50, action_space=self.action_space))
            seen = [values(agent.learner.target_variables)]
            for call in calls:
                call(agent)
                seen.append(values(agent.learner.target_variables))
            return seen, [not same(*pair) for pair in itertools.pairwise(seen)], values(agent.variables)

        singly, moved, state = targets_after([lambda agent: agent.learn(1)] * 12)
        assert moved == [False, False, False, True] * 3
        in_rounds, _, state_after_rounds = targets_after([lambda agent: agent.learn()] * 4)
        assert all(map(same, in_rounds, singly[::3])) and same(state_after_rounds, state)
        env = self._env(Match)
        assert targets_after([lambda agent: train(agent, env, 4)] * 8)[1] == [False, True, True, True] * 2

    @pytest.mark.slow
    def test_runs_as_a_plain_graph(self):
        """And with both kinds of better replay: the one step that surprises it is replayed most."""
        agent = self.build(jit_compile=False, prioritized=True, n_step=2, learning_rate=0, normalize_rewards=False)
        steps = transitions(ENVS, action_space=self.action_space)
        agent.observe(steps._replace(reward=[0, 0, -1e4, 0], terminated=np.ones(ENVS, bool)))
        train(agent, self._graph_env(seed=0), 64)
        assert int(agent.learner.step) == self.steps_in_64
        items, info = agent.buffer.get_next(100)
        assert items.reward[np.argmax(info.probabilities)] == -1e4 and np.max(info.probabilities) > 0.25

    def test_a_target_moves_by_tau(self, agent):
        agent.observe(transitions(50, action_space=self.action_space))
        before = values(weights := self.critic(agent).trainable_weights)
        agent.learn(4)
        for old, new, target in zip(before, weights, agent.learner.target_variables, strict=False):
            np.testing.assert_allclose(target, (old + new.numpy()) / 2, atol=1e-6)

    def test_takes_a_batch_of_transitions_even_of_one(self, agent):
        info = agent.train(transitions(1, action_space=self.action_space))
        assert isinstance(info["loss"], float) and np.isfinite(info.loss) and int(agent.learner.step) == 1


class TestDQN(OffPolicyContract):
    agent_class, discrete, options = tfrl.agents.DQN, True, {"epsilon_steps": 800}

    def critic(self, agent):
        return agent.network

    def value(self, agent, observations):
        return np.max(agent.network(observations))


@pytest.mark.slow
class TestQuantileDQNFromTheDocs(TestDQN):
    agent_class, options = (
        probes.documented("QRDQN"),
        {"epsilon_steps": 800, "quantiles": 4, "prioritized": True, "n_step": 2},
    )

    def value(self, agent, observations):
        return np.max(agent.q(agent.network(observations)))


@pytest.mark.slow
class TestBootstrappedDQN(TestDQN):
    agent_class, options = tfrl.agents.BootstrappedDQN, {"num_heads": 8, "prior_scale": 1, "bootstrap_probability": 0.8}
    test_both_loops_do_what_a_users_own_loop_does = None  # They keep to one head, as test_bootstrapped_dqn.py shows.

    def actor(self, agent):
        return agent.network

    def value(self, agent, observations):
        return np.max(agent.head_values(observations), axis=2).mean()


@pytest.mark.slow
class TestDDPG(OffPolicyContract):
    agent_class, options = tfrl.agents.DDPG, {"action_noise": 0.5}

    def critic(self, agent):
        return agent.critic


@pytest.mark.slow
class TestTD3(OffPolicyContract):
    agent_class, options = tfrl.agents.TD3, {"action_noise": 0.5}

    def critic(self, agent):
        return agent.critics[0]


class TestSAC(TestTD3):
    agent_class, options = tfrl.agents.SAC, {"alpha": 0.02}


@pytest.mark.slow
class TestTQC(TestSAC):
    agent_class, options = tfrl.agents.TQC, {"alpha": 0.02, "quantiles": 5, "dropped_quantiles": 1}

    def value(self, agent, observations):
        return np.mean(agent.critics[0](observations, agent.policy(observations)))


@pytest.mark.slow
class TestCrossQ(TestSAC):
    """The statistics of small batches are noisy, so it needs larger ones and smaller steps."""

    agent_class, options, steps = tfrl.agents.CrossQ, {"alpha": 0.02, "batch_size": 128, "learning_rate": 1e-3}, 4800
    test_a_target_moves_by_tau = test_targets_follow_gradient_steps_with_three_a_round_and_an_interval_of_four = None
    check_targets = Contract.check_targets


@pytest.mark.slow
class TestIQL(TestTD3):
    agent_class, options, steps = tfrl.agents.IQL, {"learning_rate": 2e-3}, 3200


@pytest.mark.slow
class TestPPO(Contract):
    agent_class, steps_in_64 = tfrl.agents.PPO, 16

    def critic(self, agent):
        return agent.value

    def value(self, agent, observations):
        return float(agent.value(observations)[0, 0])


class TestDiscretePPO(TestPPO):
    discrete = True


@pytest.mark.slow
class TestRecurrentPPO(TestPPO):
    discrete, options = False, {"recurrent_size": 4, "sequence_length": 4}

    def actor(self, agent):
        return agent.recurrent.gates

    def value(self, agent, observations):
        return float(agent.value(agent.recurrent(observations, agent.policy.initial_state(1))[0])[0, 0])
