"""TF-Agents' and dm_env's interfaces, and loops written for them."""

import collections
import re
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, same, small, small_dqn, small_sac, transitions, values
from tfrl import TimeStep
from tfrl.agents import DQN, PPO, SAC, TD3
from tfrl.testing import Match
from tfrl.time_steps import from_transition

# dm_env's, whose first step has no reward and no discount.
Step = collections.namedtuple("Step", "step_type reward discount observation")


def spec(shape, dtype, **more):
    return types.SimpleNamespace(shape=shape, dtype=np.dtype(dtype), **more)


class Walk:
    """Ends at 2, and is cut off after four steps."""

    def __init__(self, discount=1.0):
        self.discount, self.seeds = discount, []

    def observation_spec(self):
        return collections.OrderedDict(
            place=spec((1,), "int32", minimum=-4, maximum=4), odd=spec((), "int64", minimum=0, maximum=1, num_values=2)
        )

    def action_spec(self):
        return spec((), "int32", minimum=-1, maximum=1)

    def seed(self, seed):
        self.seeds.append(seed)

    def get_info(self):
        return {"steps": self.steps}

    def render(self, mode="human"):
        return np.full((2, 2, 3), 10 * self.steps, np.uint8) if mode == "rgb_array" else None

    def reset(self):
        self.place = self.steps = 0
        return Step(0, None, None, self.seen())

    def seen(self):
        return {"place": np.int32([self.place]), "odd": self.steps % 2}

    def step(self, action):
        self.place, self.steps = self.place + int(action), self.steps + 1
        if self.place == 2:
            return TimeStep.termination(self.seen(), 5)
        return (TimeStep.truncation if self.steps == 4 else TimeStep.transition)(self.seen(), -1, self.discount)


def test_an_environment_of_time_steps_tells_an_ending_from_a_time_limit():
    env = tfrl.envs.make(Walk, 2, seed=0)
    assert env.action_spec == tfrl.specs.DiscreteSpec((), tf.int32, -1, 1)
    assert [type(env.observation_spec[key]).__name__ for key in ("place", "odd")] == [
        "BoundedTensorSpec",
        "DiscreteSpec",
    ]
    steps = [env.step([1, -1])[0] for _ in range(4)]
    assert [step.reward.tolist() for step in steps] == [[-1, -1], [5, -1], [-1, -1], [5, -1]]
    assert [step.terminated.tolist() for step in steps] == [[False, False], [True, False]] * 2
    assert [step.truncated.tolist() for step in steps] == [[False, False]] * 3 + [[False, True]]
    assert steps[3].next_observation["place"].tolist() == [[2], [-4]]
    (first,), (second,) = env.call("seeds")
    assert first != second
    env.step([0, 0])
    assert env.render()[:, 0, 0, 0].tolist() == [10, 10]


@pytest.mark.slow
def test_an_agent_learns_on_one():
    env = tfrl.envs.make(Walk())
    agent = small(PPO, env.observation_spec, env.action_spec, rollout_steps=64, learning_rate=0.01)
    history = tfrl.train(agent, env, 600, progress=False, info_keys=["steps"])
    assert tfrl.evaluate(agent.policy, Walk(), 1).mean == 4
    frame = history.to_frame()
    np.testing.assert_allclose(frame.steps, (frame.episode_length + 1) / 2)


def test_a_batch_of_one_is_unpacked_and_a_larger_one_refused():
    class Batched(Walk):
        batch_size = 1

        def reset(self):
            return tf.nest.map_structure(lambda x: tf.constant(x)[None], TimeStep.restart(super().reset().observation))

        def step(self, action):
            assert action.shape == (1,)
            return tf.nest.map_structure(lambda x: tf.constant(x)[None], super().step(action[0]))

        get_info = dict

    assert tfrl.evaluate(lambda observation: 1, Batched(), 1).mean == 4
    Batched.batch_size = 8
    with pytest.raises(ValueError, match="Batched steps a batch of 8"):
        tfrl.envs.make(Batched())


def test_a_discount_within_an_episode_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match=r"the discount 0.5 within an episode.*Multiply gamma"):
        tfrl.envs.make(Walk(0.5)).step([0])


def test_action_takes_one_time_step_or_a_batch_and_works_in_a_graph():
    policy, seen = small_sac().policy, np.float32([[0.5], [-1]])
    batch = TimeStep(np.int32([0, 1]), np.zeros(2, np.float32), np.ones(2, np.float32), seen)
    assert (batch.is_first().tolist(), batch.is_mid().tolist(), batch.is_last().any()) == (
        [True, False],
        [False, True],
        False,
    )
    for call in (policy.action, tf.function(policy.action)):
        action, state, info = call(batch)
        np.testing.assert_allclose(action.numpy(), policy.act(seen), atol=1e-6)
        assert state == info == ()
    np.testing.assert_allclose(policy.action(TimeStep.restart(seen[0])).action, policy.act(seen[0]))
    with pytest.raises(TypeError, match=r"takes a tfrl\.TimeStep, but got ndarray"):
        policy.action(seen)


def test_a_state_starts_again_with_each_episode():
    class Counting(tfrl.policies.RecurrentPolicy):
        def distribution_and_state(self, observations, state):
            return tfrl.policies.deterministic(state / 10, UNIT), state + 1

    policy, state = Counting(UNIT, UNIT, tf.TensorSpec([1])), ()
    for kinds in ([0, 0], [1, 2], [1, 0]):
        action, state, _ = policy.action(TimeStep(np.int32(kinds), 0, 1, np.zeros((2, 1))), state)
    np.testing.assert_allclose(action, [[0.2], [0]], atol=1e-7)


def test_an_on_policy_agents_rows_have_their_log_probabilities():
    agent, step = small(PPO), TimeStep.restart(np.float32([0.5]))
    row = from_transition(step, taken := agent.collect_policy.action(step), TimeStep.termination([0.0], 3))
    tf.nest.assert_same_structure(row, agent.collect_data_spec)
    expected = agent.collect_policy.log_prob([[0.5]], taken.action[None])[0]
    assert float(row.policy_info["log_prob"]) == pytest.approx(float(expected), abs=1e-5)
    assert (row.step_type, row.next_step_type, row.reward, row.discount) == (0, 2, 3, 0)


@pytest.mark.parametrize("steps_per_update", [1, 3])
def test_epsilon_falls_as_fast_as_the_users_steps(steps_per_update):
    agent, env = small_dqn(epsilon_steps=100, epsilon_end=0), tfrl.envs.make(lambda: Match(SIGNS), 3)
    observations = env.reset()
    for _ in range(5):
        for _ in range(steps_per_update):
            transition, observations = env.step(agent.collect_policy.act(observations))
        agent.policy.act(observations)
        agent.train(transition)
    agent.train(transition)
    agent.collect_policy(observations)  # This one counts at the next update.
    least = agent.collect_policy.distribution(observations).probs_parameter().numpy().min()
    assert 3 * least == pytest.approx(1 - 15 * steps_per_update / 100)


def sgd_dqn():
    return small_dqn(optimizer="sgd", normalize_observations=False, normalize_rewards=False, double=False)


@pytest.mark.slow
def test_weights_multiply_each_rows_loss():
    steps, weighted, repeated = transitions(3, 0, SIGNS), sgd_dqn(), sgd_dqn()
    found = weighted.train(steps, weights=[2, 0, 1])
    expected = repeated.train(tfrl.Transition(*(leaf[[0, 0, 2]] for leaf in steps[:6])))
    assert found.loss == pytest.approx(expected.loss)
    for ours, theirs in zip(values(weighted.trainable_variables), values(repeated.trainable_variables), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)
    assert sgd_dqn().train(steps, weights=3.0).loss == pytest.approx(3 * sgd_dqn().train(steps).loss)


@pytest.mark.slow
def test_errors_are_each_rows_in_the_users_units():
    agent, steps = small_dqn(double=False, gamma=0.5), transitions(6, 0, SIGNS)
    agent.observe(steps := steps._replace(reward=100 * steps.reward))
    for train in (agent.train, lambda batch: tf.function(agent.train)(batch, tf.ones(6))):
        q, following = (
            agent.reward_unit * x for x in (agent.network(steps.observation), agent.target(steps.next_observation))
        )
        target = steps.reward + 0.5 * ~steps.terminated * np.max(following, axis=1)
        np.testing.assert_allclose(
            train(steps).errors, np.abs(target - q.numpy()[range(6), steps.action + 1]), rtol=1e-4
        )
    assert all(np.ndim(value) == 0 for value in agent.train(steps).values())


def trajectories():
    """Of two rows, the second has one transition and then starts again."""
    kinds, seen = np.int32([[0, 1, 1, 1], [0, 2, 0, 1]]), np.zeros((2, 3, 1), np.float32)
    rewards, discounts = np.float32([[1, 3, 0], [7, 0, 0]]), np.zeros((2, 3), np.float32)
    return tfrl.Trajectory(kinds[:, :3], seen, np.zeros((2, 3), np.int64), (), kinds[:, 1:], rewards, discounts)


@pytest.mark.slow
def test_a_trajectory_has_a_weight_and_an_error_for_each_sequence():
    for weights, loss in [([1, 2], 1 + 9 + 2 * 49), ([[0, 1, 5], [1, 5, 5]], 9 + 49)]:
        agent = sgd_dqn()
        agent.network.set_weights([0 * w for w in agent.network.get_weights()])
        found = agent.train(trajectories(), weights=weights)
        assert found.errors.tolist() == [2, 7]
        assert found.loss == pytest.approx(loss / 2 / 3)
    agent = small(PPO, action_spec=SIGNS, epochs=1)
    before = values(agent.trainable_variables)
    assert agent.train(trajectories(), weights=[0, 0]).errors.shape == (2,)
    assert same(values(agent.trainable_variables), before)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1], r"'weights' has shape \(2,\)"), ([1, -1, 1], "negative"), ([1, np.nan, 1], "finite")],
)
def test_wrong_weights_change_nothing(weights, message):
    agent = small_dqn()
    with pytest.raises(ValueError, match=message):
        agent.train(transitions(3, 0, SIGNS), weights=weights)
    assert int(agent.learner.step) == 0


def test_a_bandit_refuses_weights():
    with pytest.raises(TypeError, match="a bandit takes no weights"):
        tfrl.bandits.LinUCB(UNIT, SIGNS).train(transitions(3, 0, SIGNS), weights=[1, 1, 1])


def test_every_option_in_the_migration_table_is_named_in_the_error():
    text = (Path(__file__).parents[1] / "docs" / "migrating.md").read_text(encoding="utf-8")
    rows = re.search(r"## Options\n\n.*?\n.*?\n(.*?)\n\n", text, re.DOTALL)[1].splitlines()
    spaces_of, tried = {SAC: UNIT, TD3: UNIT, DQN: SIGNS, PPO: spaces.Discrete(2)}, 0
    for row in rows:
        ours, *theirs = (re.findall(r"`([a-z_]+)`", cell) for cell in row.split("|")[1:-1])
        for kind in (kind for kind in spaces_of if all(hasattr(kind.config_class, name) for name in ours)):
            for name in {name for cell in theirs for name in cell if not hasattr(kind.config_class, name)}:
                tried += 1
                with pytest.raises(TypeError, match=f"no option '{name}'. In tfrl, use .*'({'|'.join(ours)})'"):
                    kind(UNIT, spaces_of[kind], **{name: 1})
    assert tried > 80
    with pytest.raises(TypeError, match=r"SAC has no option 'ent_coef'. In tfrl, use 'alpha'\. "):
        small_sac(ent_coef=0.1)


def test_a_time_step_in_place_of_an_observation_is_named():
    for kind in (DQN, tfrl.bandits.LinUCB):
        with pytest.raises(TypeError, match=r"Give time_step_spec\.observation"):
            kind(TimeStep(SIGNS, UNIT, UNIT, UNIT), SIGNS)
    with pytest.raises(TypeError, match=r"Call policy\.action"):
        small_dqn().policy.act(TimeStep.restart([0.5]))
