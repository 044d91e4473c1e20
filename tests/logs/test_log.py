import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.logs.same import assert_same
from tfrl.logs import collect, from_arrays
from tfrl.specs import BoundedTensorSpec, CategoricalSpec, DiscreteSpec

ROWS = {"observations": np.eye(3), "actions": [0, 1, 0], "rewards": [1, 0, 2], "probabilities": [0.5, 0.25, 1]}


def test_what_is_not_given_is_none_and_each_row_is_an_episode():
    log = from_arrays(None, [0, 1, 0], [1, 0, 2])
    assert (len(log), log.num_episodes, log.extras) == (3, 3, {})
    assert log.observations is log.probabilities is log.episode_ids is log.terminated is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, None, 2]}, "row 1, the reward is blank"),
        ({"rewards": np.ma.array([1, 0, 2], mask=[0, 1, 0])}, "row 1, the reward is blank"),
        ({"observations": {"age": [31, "old", 45]}}, "row 1, the observation.age is 'old'"),
        ({"rewards": [1, 2, np.inf]}, "row 2, the reward is inf"),
        ({"probabilities": [0.5, 0, 1]}, "row 1, the probability is 0.0"),
        ({"probabilities": [-0.5, 1, 1]}, "row 0, the probability is -0.5"),
        ({"probabilities": [0.5, np.nan, 1]}, "row 1, the probability is blank"),
        ({"probabilities": [0.5, 1, 1.5]}, "row 2, the probability is 1.5, but must be at most 1"),
        ({"actions": [0, 1]}, "3 rewards, but 2 rows of the action"),
        ({"actions": ["a", np.nan, "b"]}, "row 1, the action is blank"),
        ({"action_spec": 1}, "row 1, the action is 1, but must be in"),
        ({"actions": list("abc"), "action_spec": CategoricalSpec(["a", "b"])}, "row 2, the action is 'c'"),
        ({"observations": [[1, 2], [3], [4, 5]]}, "row 1, the observation is .*shape"),
        ({"observations": {"x": [1, np.inf, 2]}}, "row 1, the observation.x is inf"),
        ({"terminated": [0, 2, 1]}, "row 1, the terminated is 2"),
        ({"episode_ids": [7, 7, 7], "terminated": [0, 1, 0]}, "ends in row 1, but more rows"),
        ({"episode_ids": [7, 7, 7], "time_limit": 2}, "row 2 is step 3"),
        ({"scaled_actions": True}, "needs an action_spec"),
    ],
)
def test_bad_input_is_refused_by_row(change, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(**ROWS | change)


@pytest.mark.parametrize(
    ("actions", "spec"),
    [
        ([0, 2, 3], DiscreteSpec((), tf.int64, 0, 3)),
        ([1.0, 2.0, 1.0], DiscreteSpec((), tf.int64, 1, 2)),
        ([[-1], [0], [1]], DiscreteSpec((), tf.int64, -1, 1)),
        ([907, 12, 2**60 + 1], CategoricalSpec([12, 907, 2**60 + 1])),
        (["NA", "007", "None"], CategoricalSpec(["007", "NA", "None"])),
        ([-1, 1, 1], CategoricalSpec([-1, 1])),
        ([0, 5, 5], CategoricalSpec([0, 5])),
        ([0.5, 1, 2], tf.TensorSpec(())),
        ([[0, 1], [2, 0], [1, 1]], DiscreteSpec([2], tf.int64, 0, [2, 1])),
    ],
)
def test_the_guess_of_the_action_spec_shows(actions, spec):
    log = from_arrays(**ROWS | {"actions": actions})
    assert log.action_spec == spec
    assert log.actions.ravel().tolist() == np.array(actions, object).ravel().tolist()
    assert "guessed" in repr(log)


def test_a_given_spec_wins_and_allows_densities_above_one():
    log = from_arrays(**ROWS | {"probabilities": [3, 2, 1]}, action_spec=gymnasium.spaces.Box(-2, 2, (1,)))
    assert (log.actions.dtype, log.actions.shape) == (np.float32, (3, 1))
    assert "guessed" not in repr(log)


def test_scaled_actions_are_stretched_and_their_densities_thinned():
    spec = BoundedTensorSpec([2], tf.float32, [-2, 0], [2, 10])
    log = from_arrays(None, [[-1, 1], [0.5, 0]], [0, 0], [1, 5], action_spec=spec, scaled_actions=True)
    assert log.actions.tolist() == [[-2, 10], [1, 5]]
    assert log.probabilities.tolist() == [0.1, 0.5]


def test_a_time_limit_turns_a_done_flag_into_truncation():
    log = from_arrays(None, [0] * 8, [0] * 8, terminated=[0, 1, 0, 0, 1, 0, 0, 0], time_limit=3)
    assert (log.terminated.nonzero()[0].tolist(), log.truncated.nonzero()[0].tolist()) == ([1], [4, 7])
    assert log.num_episodes == 3


def test_like_keeps_the_order_of_categories_and_appends_new_ones():
    first = from_arrays({"land": ["PT", "DE"], "zip": pd.Categorical([10, 20])}, ["b", "c"], [0, 1])
    second = from_arrays({"zip": [30, 10], "land": ["AT", "PT"]}, ["a", "c"], [0, 1], like=first)
    assert second.action_spec == CategoricalSpec(["b", "c", "a"])
    assert second.observation_spec == {
        "land": CategoricalSpec(["DE", "PT", "AT"]),
        "zip": CategoricalSpec([10, 20, 30]),
    }


def test_a_split_is_by_episode_seeded_and_keeps_the_specs():
    ids = np.tile(np.arange(10), 3)
    log = from_arrays(np.arange(30), ids.astype(str), np.arange(30), episode_ids=ids, extras={"x": -np.arange(30)})
    first, second = log.split(0.7, seed=0)
    assert (first.num_episodes, len(first), second.num_episodes) == (7, 21, 3)
    assert sorted([*first.rewards, *second.rewards]) == list(range(30))
    assert not set(first.episode_ids) & set(second.episode_ids)
    assert (second.extras["x"] == -second.rewards).all()
    assert second.action_spec == log.action_spec
    assert_same(log.split(0.7, seed=0)[1], second)
    returns = tfrl.ope.ImportanceSampling(np.ones(9), 0.5)
    expected = np.mean([i + (i + 10) / 2 + (i + 20) / 4 for i in set(second.episode_ids)])
    ordered = from_arrays(None, second.actions, second.rewards, np.ones(9), second.episode_ids)
    assert returns.estimate(ordered).metrics["v_behavior"] == pytest.approx(expected)
    assert (second.episodes.order == ordered.episodes.order).all()
    with pytest.raises(ValueError, match="leaves one part empty"):
        log.split(0.99)


class Countdown(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(10), gymnasium.spaces.Discrete(3, start=-1)

    def __init__(self, lengths):
        self.length = next(lengths)

    def reset(self, seed=None, options=None):
        self.left = self.length
        return self.left, {}

    def step(self, action):
        self.left -= 1
        return self.left, float(action), self.left == 0, False, {}


def test_collect_shares_episodes_out_beforehand_and_is_repeatable():
    env = tfrl.envs.make(Countdown, 2, lengths=iter([1, 4]))
    policy, twin = (tfrl.policies.UniformPolicy(env.observation_spec, env.action_spec, seed=0) for _ in range(2))
    log = collect(policy, env, episodes=5, seed=1)
    assert log.observations.tolist() == [1] * 3 + [4, 3, 2, 1] * 2
    assert log.episode_ids.tolist() == [0, 1, 2, 3, 3, 3, 3, 4, 4, 4, 4]
    assert (log.next_observations == log.observations - 1).all()
    assert (log.terminated == (log.observations == 1)).all()
    assert (log.rewards == log.actions).all()
    assert log.probabilities == pytest.approx(1 / 3)
    assert log.action_spec == env.action_spec
    assert_same(collect(policy, env, episodes=5, seed=1), log)
    assert (policy.random_stream.variable == twin.random_stream.variable).numpy().all()
    assert collect(lambda observation: 1, env, episodes=2).probabilities is None


def test_numbered_actions_grow_or_turn_out_to_be_ids():
    first = from_arrays(None, [1, 2], [0, 0])
    assert from_arrays(None, [3], [0], like=first).action_spec == DiscreteSpec((), tf.int64, 1, 3)
    assert from_arrays(None, [900, 0], [0, 0], like=first).action_spec == CategoricalSpec([1, 2, 0, 900])
