"""The linear bandits against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import ARMS, FEATURES, MASKED, build, chances, contexts, ridge, rows


def per_arm(features, actions, rewards, at, weights=None, **options):
    weights = np.ones(len(actions)) if weights is None else weights
    units = 2.0 ** np.round(np.log2(np.where(np.ptp(features, axis=0) > 0, features.std(axis=0, dtype=float), 1)))
    chosen = (actions == arm for arm in range(ARMS))
    fits = [ridge(features[own], rewards[own], at, weights[own], scaled=units, **options) for own in chosen]
    return np.transpose(fits, (1, 2, 0))


def scales(actions, rewards):
    return np.array([np.mean((rewards - rewards[actions == arm].mean()) ** 2) for arm in range(ARMS)])


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 7, 40, 120])
def test_is_a_ridge_regression_however_rows_are_ordered_and_batched(size):
    features, actions, rewards = rows(120)
    features = features * np.float32([1, 300, 0.01]) + np.float32([0, 5000, 0])
    bandit = build("LinUCB", regularization=3)
    for batch in np.split(np.random.default_rng(size).permutation(120), range(size, 120, size)):
        bandit.update(features[batch], actions[batch], rewards[batch])
    means, leverage = per_arm(features, actions, rewards, features[:8], penalty=3)
    np.testing.assert_allclose(bandit.predict(features[:8]), means, rtol=1e-9)
    width = bandit._model.belief(tf.constant(features[:8])).width
    np.testing.assert_allclose(width**2 / bandit._model.ridge.noise(), leverage, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ages beside incomes", "collinear and constant"])
def test_agrees_with_one_solve_after_a_million_rows_in_the_same_memory(kind):
    rng, count = np.random.default_rng(0), 1_000_000
    ages, incomes = rng.integers(18, 90, count), np.round(rng.lognormal(11, 1, count))
    columns = [ages, incomes, 1e7 + rng.integers(9, size=count)] if "ages" in kind else [ages, 2 * ages, 0 * ages + 7]
    features, actions = np.stack(columns, 1).astype(np.float32), rng.integers(ARMS, size=count)
    rewards = actions * ages / 50 + incomes / 1e5 + rng.normal(size=count)
    bandit = build("LinearThompson")
    shapes = [variable.shape for variable in bandit.variables]
    bandit.update(features[:-4000], actions[:-4000], rewards[:-4000])
    for batch in np.split(np.arange(count - 4000, count), 250):  # These are rank-one updates.
        bandit.update(features[batch], actions[batch], rewards[batch])
    means, _ = per_arm(features, actions, rewards, features[:8])
    np.testing.assert_allclose(bandit.predict(features[:8]), means, rtol=1e-6)
    assert np.all(bandit._model.belief(tf.constant(features[:8])).width > 0)
    assert [variable.shape for variable in bandit.variables] == shapes


def test_collinear_features_with_next_to_no_penalty():
    features, actions, _ = rows(4000)
    features[:, 1] = features[:, 2] = features[:, 0]
    bandit = build("LinUCB", regularization=1e-30)
    bandit.update(features, actions, actions * features[:, 0].astype(float))
    np.testing.assert_allclose(bandit.predict(features[:8]), features[:8, :1] * np.arange(ARMS), atol=1e-6)


def test_forgets_once_for_each_call_however_long():
    features, actions, rewards = rows(1000)
    bandit, calls = build("LinUCB", forgetting=0.5), np.split(np.arange(1000), [100, 700])
    for batch in calls:
        bandit.update(features[batch], actions[batch], rewards[batch])
        bandit.update([], [], [])
        bandit.update(features[:0], actions[:0], rewards[:0])
    means, _ = per_arm(features, actions, rewards, features[:8], np.repeat([0.25, 0.5, 1], list(map(len, calls))))
    np.testing.assert_allclose(bandit.predict(features[:8]), means, rtol=1e-9)


def test_forgetting_also_forgets_the_level_of_old_rewards():
    features, actions, rewards = rows(100)
    rewards += actions == 0

    def decide(level):
        bandit = build("LinearThompson", forgetting=0.5)
        for call in range(50):
            bandit.update(features, actions, rewards + level * (call == 0))
        return chances(bandit.policy, features[:8])

    np.testing.assert_allclose(decide(100), decide(0), atol=1e-4)


@pytest.mark.slow
def test_a_spread_that_is_forgotten_altogether_leaves_sound_chances():
    features, actions, rewards = rows(100)
    bandit = build("LinearThompson", forgetting=0.5)
    bandit.update(features, actions, rewards)
    for _ in range(1100):  # Half to this power underflows.
        bandit.update(features, actions, 0 * rewards)
        found = chances(bandit.policy, features[:8])
        np.testing.assert_allclose(found.sum(axis=1), 1)
    assert found.min() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB", "LinearThompson", "SquareCB"])
def test_decisions_do_not_depend_on_the_units_of_rewards_or_features(name):
    features, actions, rewards = rows(60)
    rewards += features[:, 0] * (actions == 0)

    def decide(scale, shift, stretch):
        bandit = build(name)
        bandit.update(features * stretch, actions, scale * rewards + shift)
        return chances(bandit.policy, features[:8] * stretch)

    plain = decide(1, 0, 1)
    assert len(set(plain.argmax(axis=1))) > 1
    for units in [(100, 0, 1), (0.01, -1000, np.array([1024, 1 / 64, 1]))]:
        np.testing.assert_allclose(decide(*units), plain, atol=1e-6)


def test_epsilon_is_shared_among_the_legal_arms():
    bandit = build("EpsilonGreedy", MASKED, action_mask="legal", epsilon=0.3)
    features, actions, _ = rows(40)
    bandit.update({"x": features}, actions, actions)
    found = chances(bandit.policy, {"x": contexts(2), "legal": [[1, 1, 1, 1], [1, 0, 1, 0]]})
    np.testing.assert_allclose(found, [[0.075, 0.075, 0.075, 0.775], [0.15, 0, 0.85, 0]])


def test_squarecb_weighs_by_inverse_gaps():
    features, actions, rewards = rows(40)
    bandit = build("SquareCB", exploration=2)
    bandit.update(features, actions, rewards)
    means = per_arm(features, actions, rewards, features[:8])[0]
    gaps = means.max(axis=1, keepdims=True) - means
    others = np.where(gaps > 0, 1 / (ARMS + 3 / 2 * np.sqrt(ARMS * 40 / scales(actions, rewards).mean()) * gaps), 0)
    expected = np.where(gaps > 0, others, 1 - others.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(chances(bandit.policy, features[:8]), expected)


def test_linucb_adds_standard_errors_to_the_prediction():
    features, actions, rewards = rows(40)
    bandit = build("LinUCB", exploration=1.5)
    bandit.update(features, actions, rewards)
    means, leverage = per_arm(features, actions, rewards, contexts(64, seed=1))
    fitted = per_arm(features, actions, rewards, features)[0][np.arange(40), actions]
    # A ridge regression's squared errors and its penalty add up to this.
    errors, seen = np.bincount(actions, rewards * (rewards - fitted)), np.bincount(actions) - 1
    own = (8 * scales(actions, rewards) + errors) / (8 + seen)
    noise = np.maximum(own, (8 * rewards.var() + errors.sum()) / (8 + seen.sum()))
    np.testing.assert_allclose(bandit._model.ridge.noise(), noise)
    bounds = means + 1.5 * 2 * np.sqrt(noise * leverage)
    assert np.any(bounds.argmax(axis=1) != means.argmax(axis=1))
    np.testing.assert_array_equal(bandit.choose(contexts(64, seed=1)).action, bounds.argmax(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB", "LinearThompson", "SquareCB"])
@pytest.mark.parametrize(
    ("unlucky", "other"),
    [([-35], [0] * 400), ([0] * 60, [0] * 3880 + [1] * 120)],
    ids=["one loss beside a safe arm", "no click yet where 3% click"],
)
def test_bad_luck_does_not_shut_an_arm_out(name, unlucky, other):
    bandit, actions = build(name, MASKED, action_mask="legal"), [0] * len(unlucky) + [1] * len(other)
    bandit.update({"x": np.zeros((len(actions), FEATURES))}, actions, unlucky + other)
    assert chances(bandit.policy, {"x": np.zeros((1, FEATURES)), "legal": [[1, 1, 0, 0]]})[0, 0] > 0.005


def test_hundreds_of_features():
    rng = np.random.default_rng(0)
    features, rewards = rng.choice([-1, 1], (400, 260)), rng.normal(size=400)
    bandit = build("LinUCB", 260, 1)
    bandit.update(features, np.zeros(400), rewards)
    np.testing.assert_allclose(bandit.predict(features[:8])[:, 0], ridge(features, rewards, features[:8])[0])


@pytest.mark.slow
@pytest.mark.parametrize(("year", "price"), [(0, 0), (2020, 50)])
def test_arms_with_features_share_one_model_of_context_arm_and_their_products_wherever_they_are_centred(year, price):
    rng = np.random.default_rng(0)
    users, items, actions = rng.normal(size=(200, 2)), rng.normal(size=(200, ARMS, 2)), rng.integers(ARMS, size=200)
    spec = {"user": tf.TensorSpec([2], tf.float64), "items": tf.TensorSpec([ARMS, 2], tf.float64)}
    bandit = build("LinUCB", spec, arm_features="items")

    def columns(users, items):
        return np.c_[users, items, (users[:, :, None] * items[:, None]).reshape(-1, 4)]

    pulled = items[np.arange(200), actions]
    rewards = np.sum(users * pulled, axis=1) + pulled[:, 0]
    for batch in np.split(np.arange(200), [184]):  # A solve, and then rank-one updates.
        bandit.update({"user": users[batch] + year, "items": items[batch] + price}, actions[batch], rewards[batch])
    bandit.add_arms(2)
    catalogue = rng.normal(size=(ARMS + 2, 2))
    expected, _ = ridge(columns(users, pulled), rewards, columns(np.tile(users[0], (ARMS + 2, 1)), catalogue))
    np.testing.assert_allclose(bandit.predict({"user": users[0] + year, "items": catalogue + price}), expected)


def test_statistics_beyond_memory_are_refused_before_they_are_allocated():
    with pytest.raises(ValueError, match=r"100,000 linear models of 5,000 features needs [\d,.]+ GB.*arm_features"):
        tfrl.bandits.LinUCB(5000, 100_000)
    bandit = build("LinUCB")
    with pytest.raises(ValueError, match="GB"):
        bandit.add_arms(10**12)
    assert bandit.predict(np.zeros((8, FEATURES))).shape == (8, ARMS)
