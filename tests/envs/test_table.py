import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import ARMS, MASKED, build, contexts
from tests.probes import small
from tfrl.envs import TableBandit
from tfrl.specs import CategoricalSpec, DiscreteSpec

PEOPLE = pd.DataFrame({"age": [20, 30, 40, 50], "country": ["PT", "NA", "PT", "NA"]})
DRINKS = ["port", "tea", "port", "tea"]


def test_pays_the_shown_rows_reward_with_every_row_and_outcome_equally_likely():
    rewards = np.arange(18).reshape(3, 2, 3)
    table = tfrl.envs.make(TableBandit(np.arange(3)[:, None], rewards), num_envs=9000, seed=0)
    step, _ = table.step(np.arange(9000) % 2)
    assert step.terminated.all() and not step.truncated.any()
    np.testing.assert_array_equal(step.reward // 3, 2 * step.observation[:, 0] + step.action)
    assert np.abs(np.bincount(step.reward.astype(int)) - 500).max() < 90


@pytest.mark.parametrize(
    ("labels", "spec"),
    [
        ([3.0, 1.0, 2.0, 1.0], DiscreteSpec((), tf.int64, 1, 3)),
        ([True, False, True, True], DiscreteSpec((), tf.int64, 0, 1)),
        ([2**60 + 1, 5, 5, 5], CategoricalSpec([5, 2**60 + 1])),
        (pd.Series(DRINKS), CategoricalSpec(["port", "tea"])),
    ],
)
def test_the_labels_are_the_arms(labels, spec):
    table = TableBandit.from_labels(np.arange(4)[:, None], labels, seed=0)
    assert table.action_spec == spec
    assert tfrl.evaluate(lambda context: labels[int(context[0])], table, episodes=12).mean == 1


@pytest.mark.slow
def test_text_columns_and_labels_reach_the_bandit_by_name():
    table = TableBandit.from_labels(PEOPLE, DRINKS, seed=0)
    assert table.observation_spec == {"age": tf.TensorSpec(()), "country": CategoricalSpec(["NA", "PT"])}
    spec = {"country": CategoricalSpec(["ES", "PT", "NA"]), "age": tf.TensorSpec(())}  # Not the table's order.
    bandit = build("LinUCB", spec, CategoricalSpec(["tea", "port"]))
    tfrl.train(bandit, table, 100, progress=False)
    assert bandit.choose(PEOPLE).action.tolist() == DRINKS
    assert tfrl.evaluate(bandit.policy, table).mean == 1
    with pytest.raises(ValueError, match="'action' holds milk"):
        table.step(["milk"])
    with pytest.raises(ValueError, match="doesn't fit the environment: its 'action'"):
        tfrl.train(build("LinUCB", spec, CategoricalSpec(["milk"])), table, 1)


@pytest.mark.slow
def test_regret_is_in_expected_reward_against_the_best_legal_arm():
    rewards = np.tile([[0, 2], [9, 9], [-4, 10], [2, 2]], (5, 1, 1))  # The legal arms are worth 1, 3 and 2.
    features = {"x": contexts(5), "legal": np.tile([True, False, True, True], (5, 1))}
    table = TableBandit(features, rewards, seed=0, num_envs=2, action_mask="legal")
    history = tfrl.train(build("EpsilonGreedy", MASKED, action_mask="legal", epsilon=1), table, 100, progress=False)
    gaps, paid = np.diff(history.regret, prepend=0), history.episode_returns
    assert set(zip(gaps, paid, strict=True)) == {(2, 0), (2, 2), (0, -4), (0, 10), (1, 2)}
    assert table.uniform_regret == 1
    np.testing.assert_array_equal(history.to_frame()["regret"], history.regret)
    np.testing.assert_array_equal(history.episode_steps, np.repeat(np.arange(2, 101, 2), 2))


def test_a_masked_table_from_a_frame_refuses_a_bandit_without_the_mask():
    frame = pd.DataFrame({"x": list(contexts(5)), "legal": [[False, True, False, False]] * 5})
    table = TableBandit(frame, np.eye(5, ARMS), seed=0, num_envs=2, action_mask="legal")
    assert table.observation_spec == MASKED
    with pytest.raises(ValueError, match="action_mask='legal'"):
        tfrl.train(build("LinUCB", MASKED), table, 10, progress=False)


@pytest.mark.slow
def test_a_deep_agent_has_regret_too():
    table = TableBandit.from_labels([[0], [1]], [0, 1], seed=0)
    history = tfrl.train(small(tfrl.agents.DQN, table.observation_spec, table.action_spec), table, 30, progress=False)
    np.testing.assert_array_equal(history.regret, np.cumsum(1 - history.episode_returns))


@pytest.mark.slow
def test_a_run_does_not_depend_on_how_it_is_divided_and_equals_its_rows_given_to_update(tmp_path):
    def start():
        return build("LinUCB"), TableBandit(contexts(50), np.random.default_rng(0).normal(size=(50, ARMS, 10)), seed=0)

    (whole, table), (parts, again), (by_hand, stepped), seen = start(), start(), start(), []
    history = tfrl.train(whole, table, 60, progress=False)
    for _ in range(2):
        tfrl.train(parts, again, 30, False, lambda _, metrics: seen.append(metrics.env_steps), 25, tmp_path)
    assert seen == [25, 50]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "episodes.csv"), history.to_frame())
    np.testing.assert_array_equal(parts.predict(contexts(8)), whole.predict(contexts(8)))

    shown = stepped.reset()
    for _ in range(60):
        step, shown = stepped.step(by_hand.choose(shown).action)
        by_hand.update(step.observation, step.action, step.reward)
    np.testing.assert_allclose(by_hand.predict(contexts(8)), whole.predict(contexts(8)))


@pytest.mark.slow
def test_a_step_that_the_bandit_cannot_take_is_not_learnt_from():
    bandit = build("BernoulliThompson")
    with pytest.raises(ValueError, match=r"Step 1 .* 'reward' is outside 0 to 1"):
        tfrl.train(bandit, TableBandit(contexts(50), np.full((50, ARMS, 10), 5)), 10, progress=False)
    assert int(bandit.env_steps) == 0 and bandit.predict().tolist() == [0.5] * ARMS

    table = TableBandit({"x": contexts(5), "legal": np.zeros((5, ARMS), bool)}, np.ones((5, ARMS)))
    with pytest.raises(ValueError, match="the mask 'legal' allows no arm"):
        tfrl.train(build("BernoulliThompson", action_mask="legal"), table, 10, progress=False)


class Coins(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(ARMS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action == 2), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB", "BernoulliThompson"])
def test_bandits_run_on_gymnasium_environments(name):
    env = tfrl.envs.make(Coins, num_envs=2)
    bandit = build(name, env.observation_spec)
    history = tfrl.train(bandit, env, 100, progress=False)
    assert history.regret is None and len(history.episode_returns) == int(bandit.env_steps) == 100
    assert tfrl.evaluate(bandit.greedy_policy, env).mean == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TableBandit(contexts(3), np.zeros((2, 2))), r"N = 3 contexts.*\(2, 2\)"),
        (lambda: TableBandit(contexts(3), [0, 1, 1]), "from_labels"),
        (lambda: TableBandit(contexts(0), np.zeros((0, 2))), "not empty"),
        (lambda: TableBandit([1, 2], np.zeros((2, 2))), r"must be \[N, d\]"),
        (lambda: TableBandit([[0], [np.inf]], np.zeros((2, 2))), "row 1, the contexts is inf"),
        (lambda: TableBandit([[0]], [[1, np.inf]]), "'rewards' is inf"),
        (lambda: TableBandit([[0]], [[1, 2]], arms=["a"]), "1 arms, but rewards for 2"),
        (lambda: TableBandit({"legal": [[False]]}, [[1]], action_mask="legal"), "allows no arm in row 0"),
        (lambda: TableBandit(pd.DataFrame({"x": [[1], [1, 2]]}), np.eye(2)), "row 1, the column 'x' .* shape"),
        (lambda: TableBandit({"legal": [[1, None]]}, [[0, 1]], action_mask="legal"), "'legal' has a blank"),
        (lambda: TableBandit.from_labels(contexts(2), [1, 0.5]), "row 1, the label is 0.5"),
    ],
)
def test_refuses_a_table_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        make()
