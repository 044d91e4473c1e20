"""What hindsight replay puts before an objective."""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, rewinder, small
from tfrl.envs import make

pytestmark = pytest.mark.slow
train = functools.partial(tfrl.train, progress=False)
PLACE = spaces.Box(-1, 1e6, (2,), np.float32)
SEEN = spaces.Dict(observation=UNIT, achieved_goal=PLACE, desired_goal=PLACE)


class Walk(gymnasium.Env):
    """What it achieves is a random name for the episode, and the step. Its own goal is never reached."""

    observation_space, action_space = SEEN, UNIT

    def __init__(self, lengths=(2, 9)):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.length = (
            np.float32([self.np_random.integers(10, 1e6), 0]),
            self.np_random.integers(*self.lengths),
        )
        return self.seen(), {}

    def step(self, action):
        self.place[1] += 1
        return self.seen(), -9.0, False, bool(self.place[1] == self.length), {}

    def seen(self):
        return {"observation": np.zeros(1, "f"), "achieved_goal": self.place.copy(), "desired_goal": -np.ones(2, "f")}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -min(float(np.linalg.norm(achieved_goal - desired_goal)), 9)  # It takes no batches.


class Arrives(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.all(achieved_goal == desired_goal, -1)


class Recorder(tfrl.agents.Agent):
    def build(self):
        self.network, self.last = self.make_network(1), tf.Variable(tf.zeros([self.config.batch_size, 11]), False)
        head = functools.partial(tfrl.policies.deterministic, action_spec=self.action_spec)
        objectives = [tfrl.learners.Objective("record", self.record, [self.network])]
        return tfrl.agents.Wiring(network=self.network, policy=head, collect_policy=head, objectives=objectives)

    def record(self, batch, seed):
        goals = [
            x[key] for x in (batch.observation, batch.next_observation) for key in ("achieved_goal", "desired_goal")
        ]
        numbers = tf.stack([batch.reward, tf.cast(batch.terminated, tf.float32), batch.discount], 1)
        self.last.assign(tf.concat([*goals, numbers], 1))
        return tf.reduce_sum(self.network.head.bias**2 + 0 * batch.reward), {}, batch.reward

    def sample(self):
        self.learn(1)
        *goals, numbers = np.split(self.last.numpy(), [2, 4, 6, 8], 1)
        return *goals, *numbers.T


def recorder(**options):
    usual = {"hindsight": True, "batch_size": 4000, "gamma": 0.5, "train_every": 10**6, "hidden_sizes": ()}
    return small(Recorder, SEEN, **usual | options)


@pytest.mark.parametrize("options", [{}, {"n_step": 3, "prioritized": True, "priority_exponent": 0}])
def test_goals_are_later_results_of_the_same_episode_and_bring_their_own_outcome(options):
    agent, n = recorder(buffer_size=23, **options), options.get("n_step", 1)
    for envs, steps in [(2, 14), (3, 39), (1, 7)]:  # The ring wraps, and episodes are left unfinished.
        train(agent, make(Arrives, envs, seed=envs), steps)
        held = {tuple(x) for x in agent.buffer.gather_all().next_observation["achieved_goal"][0].numpy()}
        start, goal, end, next_goal, reward, terminated, discount = agent.sample()
        other = goal[:, 0] >= 0
        assert other.mean() == pytest.approx(0.8, abs=0.03)
        np.testing.assert_array_equal(goal, next_goal)
        allowed = {(name, t - 1, name, later) for name, t in held for own, later in held if own == name and later >= t}
        assert set(map(tuple, np.hstack([start, goal])[other])) == allowed
        distance, taken = goal[:, 1] - start[:, 1], end[:, 1] - start[:, 1]
        np.testing.assert_array_equal(taken[other], np.minimum(distance, n)[other])
        each = np.where(other[:, None], np.arange(1, n + 1) - distance[:, None], -9)
        np.testing.assert_allclose(reward, np.sum(each * 0.5 ** np.arange(n) * (np.arange(n) < taken[:, None]), 1))
        np.testing.assert_array_equal(terminated, other & (taken == distance))
        np.testing.assert_allclose(discount, 0.5**taken)


def test_goals_are_spread_evenly_over_a_long_episode():
    train(agent := recorder(hindsight_probability=1), make(Walk, seed=0, lengths=(200, 201)), 200)
    start, goal, *_ = agent.sample()
    shares = (goal[:, 1] - start[:, 1] - 0.5) / (200 - start[:, 1])
    np.testing.assert_allclose(np.quantile(shares, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)


def test_the_environment_or_its_episodes_say_whether_a_goal_terminates():
    class Near(Walk):
        def compute_terminated(self, achieved_goal, desired_goal, info):
            return np.abs(achieved_goal - desired_goal).sum(-1) <= 1

    class Sparse(Walk):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return -9.0 * np.any(achieved_goal != desired_goal, -1)

    def with_goal_on_the_way(task, stops):
        class Passes(task):
            def seen(self):
                return super().seen() | {"desired_goal": np.float32([self.place[0], 4])}

            def step(self, action):
                seen, _, _, truncated, info = super().step(action)
                reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
                return seen, reward, stops and reward == 0, truncated, info

        return Passes

    rewind = rewinder(recorder(hindsight_probability=1))
    within = {
        Near: 1,
        Sparse: 0,
        Walk: -1,
        with_goal_on_the_way(Sparse, False): -1,
        with_goal_on_the_way(Walk, True): 0,
    }
    for task, distance in within.items():
        train(agent := rewind(), make(task, seed=0), 40)
        _, goal, end, _, _, terminated, _ = agent.sample()
        np.testing.assert_array_equal(terminated, goal[:, 1] - end[:, 1] <= distance)


@pytest.mark.parametrize("kind", ["SAC", "TD3", "DDPG", "DQN"])
def test_every_off_policy_agent_takes_it_and_goes_on_from_a_save(kind, tmp_path):
    task = type("Task", (Walk,), {"action_space": SIGNS if kind == "DQN" else UNIT})
    agent = small(getattr(tfrl.agents, kind), SEEN, task.action_space, hindsight=True)
    train(agent, make(task, 2, seed=0), 40)
    assert int(agent.learner.step) > 0
    if kind == "DQN":
        agent.save(tmp_path / "agent")
        with pytest.raises(ValueError, match="set_env"):
            tfrl.load(tmp_path / "agent").learn()
        (loaded := tfrl.load(tmp_path / "agent")).set_env(task)
        assert loaded.learn() == agent.learn()


def test_refusals():
    class Needy(Walk):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return info["bonus"]

    class Broken(Walk):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return np.nan

    class Lacking(gymnasium.Env):
        observation_space, action_space = SEEN, UNIT

    with pytest.raises(ValueError, match="achieved_goal"):
        small(tfrl.agents.SAC, hindsight=True)
    agent = recorder()
    with pytest.raises(TypeError, match="no method compute_reward"):
        train(agent, Lacking, 10)
    with pytest.raises(ValueError, match=r"empty info.*bonus"):
        train(agent, Needy, 10)
    assert int(agent.env_steps) == 0
    train(agent, Broken, 10)
    with pytest.raises(ValueError, match="compute_reward gave nan"):
        agent.learn()
    assert int(agent.learner.step) == 0
    train(agent := recorder(), gymnasium.wrappers.TransformReward(Walk(), lambda reward: reward / 9), 10)
    with pytest.raises(ValueError, match="paid -1 where compute_reward gives -9"):
        agent.learn()
