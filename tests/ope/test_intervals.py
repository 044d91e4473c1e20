import math

import numpy as np
import pytest
from scipy import optimize, stats

from tests.ope.problems import JUDGED, NAMES, about, bandit_rows, episode_rows, estimate, judged

IS, WIS, DM, DR = NAMES


def heavy_rows(seed, count=2000):
    rng, chances = np.random.default_rng(seed), np.array([0.549, 0.450902, 0.000098])
    actions = rng.choice(3, count, p=chances)
    rewards = rng.random(count) < np.array([0.5, 0.3, 0.9])[actions]
    rows = {"observations": None, "actions": actions, "rewards": rewards, "probabilities": chances[actions]}
    return np.array([0, 0.902, 0.098])[actions], rows


def test_with_a_largest_weight_it_is_the_empirical_likelihood_interval():
    """Solved here as the primal problem, over the chance of each pair of a weight and a reward."""
    rows = bandit_rows(300)
    weights = JUDGED[rows["observations"], rows["actions"]] / rows["probabilities"]
    points, counts = np.unique(np.c_[weights, rows["rewards"]], axis=0, return_counts=True)
    w, r = np.r_[points, [[0, 0], [30, 0], [30, 1]]].T

    def likelihood(q):
        return counts @ np.log(q[: len(counts)])

    def least(objective, *more):
        constraints = [{"type": "eq", "fun": lambda q: [q.sum() - 1, q @ w - 1]}, *more]
        start, bounds = np.r_[counts / 300, 1e-4, 1e-4, 1e-4], [(1e-12, 1)] * len(w)
        return optimize.minimize(objective, start, bounds=bounds, constraints=constraints, tol=1e-13).fun

    floor = -300 * least(lambda q: -likelihood(q) / 300) - stats.f.ppf(0.9, 1, 299) / 2
    plausible = {"type": "ineq", "fun": lambda q: likelihood(q) - floor}
    expected = least(lambda q: q @ (w * r), plausible), -least(lambda q: -q @ (w * r), plausible)
    found = estimate(WIS, judged, rows, max_weight=30, confidence=0.9)
    assert (found["lower"], found["upper"]) == pytest.approx(expected, abs=1e-4)


def test_merging_points_into_cells_barely_moves_the_interval(monkeypatch):
    rng = np.random.default_rng(0)
    old = rng.uniform(0.01, 1, 10_000)
    new = np.minimum(old * rng.lognormal(-0.1, 0.8, 10_000), 1)
    rows = {"observations": None, "actions": 0 * old, "rewards": rng.gamma(1, 1 + new), "probabilities": old}
    merged = estimate(WIS, new, rows)
    monkeypatch.setattr("tfrl.ope._likelihood._MOST_POINTS", 10**6)
    exact = estimate(WIS, new, rows)
    assert merged == about(exact, abs=0.005 * (exact["upper"] - exact["lower"]))
    assert merged != exact


@pytest.mark.slow
def test_it_covers_under_heavy_weights():
    found = [estimate(IS, *heavy_rows(seed)) for seed in range(50)]
    assert sum(one["lower"] <= 0.902 * 0.3 + 0.098 * 0.9 <= one["upper"] for one in found) >= 46
    assert sum(bool(one["warnings"]) for one in found) >= 40


def test_with_mild_weights_it_is_about_as_wide_as_the_normal_one():
    rows = bandit_rows(5000)
    terms = rows["rewards"] * JUDGED[rows["observations"], rows["actions"]] / rows["probabilities"]
    found, cautious = (estimate(IS, judged, rows, max_weight=limit) for limit in (None, math.inf))
    assert 0.6 < (found["upper"] - found["lower"]) / (2 * 1.96 * terms.std() / 5000**0.5) < 1.3
    assert cautious["lower"] <= found["lower"] + 1e-9 < found["upper"] <= cautious["upper"] + 1e-9


def test_no_clicks_is_not_certainty():
    rows = {"observations": None, "actions": [0] * 200, "rewards": [0] * 200, "probabilities": [1] * 200}
    found = estimate(IS, [1] * 200, rows)
    assert found["lower"] == 0
    assert 1.92 / 200 < found["upper"] < 0.03


@pytest.mark.parametrize("name", NAMES)
def test_actions_that_the_log_could_not_have_widen_it(name):
    rows = bandit_rows(5000)
    found = estimate(name, lambda states: np.c_[0.6 * JUDGED[states], np.full(len(states), 0.4)], rows)
    known = 0.6 * estimate(WIS, judged, rows)["v_target"]
    assert found["lower"] <= known < known + 0.4 <= found["upper"]
    assert "mean weight is 0.6" in found["warnings"][0] or "mean weight is 0.59" in found["warnings"][0]
    assert "40.0% of the policy's actions are never taken" in found["warnings"][1]


def test_an_estimate_outside_the_range_is_reported_as_it_is():
    rows = {"observations": None, "actions": [0] * 20, "rewards": [1] * 20, "probabilities": [0.01] + [1] * 19}
    found = estimate(IS, [1] * 20, rows, reward_range=(0, 1))
    assert found["v_target"] == pytest.approx(119 / 20)
    assert 0 <= found["lower"] < found["upper"] <= 1
    assert "a few large weights" in found["warnings"][0]
    assert "outside the range" in found["warnings"][-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_weight": 2}, r"row \d+, the weight is 3.[45]"),
        ({"max_weight": 0.5}, "max_weight must be at least 1"),
        ({"reward_range": (0, 0.5)}, r"row \d+, the reward is 1.0"),
        ({"reward_range": (1, 0)}, "reward_range must be"),
        ({"confidence": 95}, "confidence must be between 0 and 1"),
    ],
)
def test_options_that_cannot_hold_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        estimate(IS, judged, bandit_rows(50), **options)


def test_the_direct_method_is_unsure_of_an_arm_with_few_rows_and_no_clicks():
    rows = {"observations": None, "actions": np.arange(2000) >= 1900, "rewards": np.arange(2000) < 10}
    found = estimate(DM, lambda x: np.tile([0, 1], (len(x), 1)), rows)
    assert (found["v_target"], found["upper"]) == pytest.approx(
        (0, stats.binomtest(0, 100).proportion_ci(method="wilson").high)
    )
    assert found["delta_upper"] > 0


def test_a_table_says_when_it_guesses():
    states = np.arange(400) % 2
    found = estimate(
        DM, lambda x: np.tile([0, 1], (len(x), 1)), {"observations": states, "actions": states, "rewards": states}
    )
    assert found["lower"] <= 0.5
    assert "50.0% of the policy's actions are never logged in such a context" in found["warnings"][0]


def test_shifting_the_rewards_of_equal_episodes_leaves_the_difference():
    rows = episode_rows(3000, length=2)
    base, shifted = (estimate(WIS, judged, rows | {"rewards": rows["rewards"] + shift}) for shift in (0, 1000))
    assert (shifted["delta_lower"], shifted["delta_upper"]) == pytest.approx((base["delta_lower"], base["delta_upper"]))
