import numpy as np
import pandas as pd
import pytest

import tfrl
from tests.ope import problems
from tests.ope.problems import JUDGED, LOGGING, NAMES, VALUE, about, bandit_rows, episode_rows, estimate, judged

IS, WIS, DM, DR = NAMES
UNEQUAL = {
    "observations": None,
    "actions": [0, 0, 0, 0],
    "rewards": [1, 2, 3, 4],
    "probabilities": [0.5, 0.25, 0.5, 0.1],
    "episode_ids": [0, 1, 1, 1],
}


def test_both_importance_samplers_by_hand():
    new = [1, 0.125, 1, 0.3]  # So the weights are 2, and 0.5, 1, 3. The first episode stays in the mean with its 2.
    plain, weighted = (estimate(name, new, UNEQUAL, 0.5) for name in (IS, WIS))
    assert plain["v_behavior"] == (1 + 2 + 3 / 2 + 4 / 4) / 2
    assert plain["v_target"] == pytest.approx((2 * 1 + 0.5 * 2 + 1 * 3 / 2 + 3 * 4 / 4) / 2)
    assert weighted["v_target"] == pytest.approx((2 * 1 + 0.5 * 2) / 2.5 + 1 / 3 * 3 / 2 + 3 / 5 * 4 / 4)
    assert plain["effective_sample_size"] == pytest.approx(25 / 13)
    assert (plain["episodes"], plain["v_delta"], plain["v_gain"]) == pytest.approx((2, 1, 3.75 / 2.75))


@pytest.mark.parametrize("name", NAMES)
def test_each_estimator_converges(name):
    cases = [(bandit_rows(40_000), 1, VALUE), (episode_rows(40_000), 0.9, problems.episode_value(0.9))]
    for rows, gamma, value in cases:
        found = estimate(name, judged, rows, gamma)
        assert found["v_target"] == pytest.approx(value, rel=0.04)
        assert found["lower"] < value < found["upper"] < found["lower"] + 0.2 * value
        assert found["delta_lower"] > 0
        assert found["warnings"] == []


@pytest.mark.parametrize(
    ("rows", "value"), [(bandit_rows(40_000), VALUE), (episode_rows(40_000, 2), problems.episode_value(1, 2))]
)
def test_doubly_robust_survives_a_wrong_model_or_wrong_probabilities(rows, value):
    wrong = rows | {"probabilities": np.full(len(rows["actions"]), 1 / 3)}
    assert abs(estimate(IS, judged, wrong)["v_target"] / value - 1) > 0.2
    assert estimate(DR, judged, wrong)["v_target"] == pytest.approx(value, rel=0.02)
    blind, chances = rows | {"observations": None}, JUDGED[rows["observations"]]
    assert abs(estimate(DM, chances, blind)["v_target"] / value - 1) > 0.1
    assert estimate(DR, chances, blind)["v_target"] == pytest.approx(value, rel=0.02)


@pytest.mark.parametrize("name", [IS, WIS])
def test_the_logging_policy_gets_its_own_value(name):
    found = estimate(name, LOGGING.__getitem__, episode_rows(300), 0.9)
    assert found["v_target"] == pytest.approx(found["v_behavior"], rel=1e-14)
    assert -0.1 < found["delta_lower"] <= 0 <= found["delta_upper"] < 0.1


@pytest.mark.parametrize("name", NAMES)
def test_the_order_of_rows_does_not_matter(name):
    rows = episode_rows(200)
    names = ["obs", "action", "reward", "prob", "episode"]
    frame = pd.DataFrame(dict(zip(names, rows.values(), strict=True))).assign(step=np.arange(800) % 4)
    expected = about(estimate(name, judged, rows, 0.9), rel=1e-7)
    assert estimate(name, judged, tfrl.logs.read(frame.sample(frac=1, random_state=0)), 0.9) == expected
    interleaved = frame.sort_values("step", kind="stable").drop(columns="step")
    assert estimate(name, judged, tfrl.logs.read(interleaved), 0.9) == expected


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("old", "new"), [(0.1, 0.9), (0.9, 0.1), (0.5, 0)])
def test_long_episodes_neither_overflow_nor_vanish(old, new):
    rows = {"observations": None, "actions": [0] * 3000, "rewards": [1] * 3000, "probabilities": [old] * 3000}
    rows["episode_ids"] = np.arange(3000) // 1000
    plain, weighted = (estimate(name, [new] * 3000, rows) for name in (IS, WIS))
    for found in (plain, weighted):
        assert np.isfinite([value for value in found.values() if not isinstance(value, list)]).all()
        assert found["warnings"]
    assert (weighted["v_target"], weighted["effective_sample_size"]) == pytest.approx((1000, 3) if new else (0, 0))


def test_negative_returns_have_a_difference_but_no_gain():
    rows = bandit_rows(2000)
    base, lowered = (estimate(WIS, judged, rows | {"rewards": 1000 * (rows["rewards"] - shift)}) for shift in (0, 5))
    assert np.isnan(lowered["v_gain"])
    for key in ("v_delta", "delta_lower", "delta_upper"):
        assert lowered[key] == pytest.approx(base[key], rel=1e-6)


def test_no_row_is_judged_by_a_model_that_saw_it():
    """Each row has a context of its own, so a model that had seen it would know its reward."""
    rewards = np.arange(100) % 2
    log = tfrl.logs.from_arrays(np.arange(100), np.zeros(100, int), rewards)
    estimator = tfrl.ope.DirectMethod(lambda rows: np.ones((len(rows), 1)), model="table").fit(log)
    estimator.process(log)
    assert np.abs([metrics["v_target"] - 0.5 for _, metrics in estimator.get_metrics()]).max() < 0.1


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_an_episode_that_was_cut_off_is_not_terminal_and_borrows_nothing(flag):
    """Whole episodes go through 0, 1, 2 and then earn 1. Cut ones stop after 1, and a 0 comes next in the log."""
    states = np.tile([0, 1, 2, 0, 1], 40)
    rows = {"observations": states, "actions": 0 * states, "rewards": states == 2, "probabilities": 1 + 0 * states}
    rows |= {"episode_ids": np.cumsum(states == 0), flag: np.arange(200) % 5 == (2 if flag == "terminated" else 4)}
    for name in (DM, DR):
        for following in (None, states + 1):
            found = estimate(name, lambda x: np.ones((len(x), 1)), rows | {"next_observations": following}, 0.5)
            assert (found["v_target"], found["v_behavior"]) == pytest.approx((0.25, 0.125))
            assert found["delta_lower"] <= 0
            assert "40 of the 80 episodes are unfinished" in found["warnings"][0]


@pytest.mark.parametrize(("options", "value"), [({}, 10), ({"time_limit": 5}, 4.0951)])
def test_a_model_looks_past_the_log_but_not_past_a_time_limit(options, value):
    ones = np.ones(100)
    log = tfrl.logs.from_arrays(ones, 0 * ones, ones, None, np.arange(100) // 5, ones, 0 * ones, **options)
    assert estimate(DM, lambda x: np.ones((len(x), 1)), log, 0.9)["v_target"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("path", "gamma", "size", "values"),
    [
        ("obd/bts/all.csv.gz", 1, (10_000, 10_000), (0.0042, 0.00235964, 0.00233371)),
        ("rllib/cartpole_small.json", 0.99, (102, 3), (28.081624, 18.108270, 26.163837)),
        ("rllib/cartpole_large.json", 0.99, (4137, 21), (86.038314, 9.019673, 74.810876)),
    ],
)
def test_the_uniform_policy_on_the_public_logs(public_data, path, gamma, size, values):
    log = tfrl.logs.read(public_data / path)
    policy = tfrl.policies.UniformPolicy(log.observation_spec, log.action_spec)
    plain, weighted = (estimate(name, policy, log, gamma) for name in (IS, WIS))
    assert (len(log), log.num_episodes) == size
    assert (plain["v_behavior"], plain["v_target"], weighted["v_target"]) == pytest.approx(values, rel=2e-6)
    if path.startswith("obd"):
        assert plain["effective_sample_size"] == pytest.approx(340.38, abs=0.005)
        assert plain["lower"] < 0.0038 < plain["upper"]


@pytest.mark.parametrize(("gamma", "time_limit", "value"), [(0.9, None, 10), (1, 30, 30)])
def test_a_policy_may_outlast_every_logged_episode(gamma, time_limit, value):
    """Each step pays 1, and action 0 ends the episode, so a policy that never takes it goes on."""
    actions = np.append(np.random.default_rng(0).integers(2, size=300), 0)
    ones = np.ones(301)
    log = tfrl.logs.from_arrays(ones, actions, ones, ones / 2, terminated=actions == 0, time_limit=time_limit)
    found = estimate(DM, lambda x: np.tile([0, 1], (len(x), 1)), log, gamma)
    assert found["v_target"] == pytest.approx(value)
    assert found["lower"] < found["upper"]
