"""What is particular to CatalogBandit."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import build, chances, contexts, rows, snapshot
from tfrl.specs import CategoricalSpec, IdSpec

pytestmark = pytest.mark.slow
ITEMS = pd.DataFrame({"kind": np.resize(list("abcd"), 40)}, range(100, 140))


def test_follows_the_documented_update_in_numpy():
    """Without a context, the weights are the intercept and one for each arm, and there is one prior to learn."""
    _, actions, rewards = rows(300)
    precisions, weighted, log_prior, squares, intercept, sureness = np.zeros(4), np.zeros(4), 0.0, 0.1, 0.0, 0.0
    for arm, reward in zip(actions, rewards, strict=True):
        prior = np.exp(-log_prior)
        variance, common = 1 / (precisions[arm] + prior), 1 / (sureness + 1 / 30)
        mean = weighted[arm] * variance
        rate = 1 / (1 + np.exp(-intercept - mean))
        curvature = rate * (1 - rate)
        step = (reward - rate) / (1 + curvature * (variance + common))
        precisions[arm] += curvature / (1 + curvature * common)
        weighted[arm] = (mean + variance * step) * (precisions[arm] + prior)
        intercept, sureness = intercept + common * step, sureness + curvature / (1 + curvature * variance)
        squares += (slope := step * mean * variance * prior) ** 2
        log_prior += 0.5 * slope / np.sqrt(squares)
    variances = 1 / (precisions + np.exp(-log_prior))
    scores, widths = intercept + weighted * variances, np.sqrt(variances)
    softmax, share = np.exp((scores + 1.3 * widths) / (0.1 * widths.mean())), 1 / np.sqrt(301)

    bandit = build("CatalogBandit", 0)
    bandit.update(None, actions, rewards)
    np.testing.assert_allclose(bandit.predict(None), 1 / (1 + np.exp(-scores)), rtol=1e-4)
    expected = (1 - share) * softmax / softmax.sum() + share / 4
    np.testing.assert_allclose(chances(bandit.policy, np.zeros((1, 0)))[0], expected, rtol=1e-3)


@pytest.mark.parametrize("many", [False, True])
def test_finds_the_cross_that_matters_among_ids_that_dont(many):
    rng = np.random.default_rng(0)

    def visits(count):
        users = rng.integers(60, size=count)
        noise = [f"n{i}" for i in rng.integers(3000, size=count)]
        cells = [[f"u{user}", *rng.choice(list("xyz"), user % 3)] if many else f"u{user}" for user in users]
        return pd.DataFrame({"user": cells, "noise": noise}), users % 4

    bandit = build("CatalogBandit", {"user": IdSpec(many), "noise": IdSpec()}, ITEMS, table_size=2**18)
    for _ in range(40):
        seen, likes = visits(128)
        shown = bandit.choose(seen).action
        bandit.update(seen, shown, rng.random(128) < np.where(shown % 4 == likes, 0.6, 0.1))
    seen, likes = visits(128)
    assert np.mean(bandit.greedy_policy.act(seen) % 4 == likes) > 0.9


def test_other_rewards_are_learnt_in_any_unit_also_after_many_zeros():
    features, actions, clicks = rows(4000)
    revenue = np.where(np.arange(4000) < 100, 0, clicks * (2 + np.sign(features[:, 0])))
    found = []
    for unit, offset, scale in [(1, 0, 1), (1e-6, 2000, 10), (1e7, 0, 1e-4)]:
        bandit = build("CatalogBandit")
        bandit.update(offset + scale * features, actions, 1.5 * unit * revenue)
        found.append(bandit.predict(offset + scale * contexts(500)) / unit / 1.5)
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=0.01)
    assert found[0].mean(0) == pytest.approx([0.4, 0.6, 1.4, 0.8], abs=0.12)
    bandit = build("CatalogBandit")
    bandit.update(features, actions, 1e6 + 0.5 + clicks)
    assert bandit.predict(contexts(500)).mean(0) - 1e6 == pytest.approx([0.7, 0.8, 1.2, 0.9], abs=0.05)


def test_forgetting_follows_a_change_for_as_long_as_it_runs():
    bandit = build("CatalogBandit", 0, forgetting=0.5)
    for call in range(100):
        _, actions, clicks = rows(400, call)
        bandit.update(None, actions, clicks if call < 90 else 1 - clicks)
    assert bandit.predict(None) == pytest.approx([0.8, 0.7, 0.3, 0.6], abs=0.1)


def test_an_id_is_the_same_in_every_form_and_in_an_export(tmp_path):
    spec = {"user": IdSpec(), "words": IdSpec(many=True), "os": CategoricalSpec(["ios"]), "age": tf.TensorSpec(())}
    bandit = build("CatalogBandit", spec, ITEMS)
    table = pd.DataFrame({"user": [7, 8], "words": [["a", 5], []], "os": ["ios", "web"], "age": [30, None]})
    bandit.update(table.loc[[0, 1] * 20], [100, 101] * 20, [1, 0, 0, 1, 1] * 8)
    expected = bandit.predict(table)
    assert not np.allclose(bandit.predict(table.assign(user=[8, 7])), expected)
    assert not np.allclose(bandit.predict(table.assign(os=["ios", "tv"])), expected)
    for same in [
        table.assign(user=["7", "8"], words=["5 a a", None]),
        table.assign(user=[7.0, 8.0], words=['["a", "5"]', "[]"]).to_dict("records"),
        table.to_dict("list"),
        table.to_dict("list") | {"words": tf.ragged.constant([["5", "a"], []])},
    ]:
        np.testing.assert_allclose(bandit.predict(same), expected, rtol=1e-6)
    for row in (0, 1):
        for one in (table.iloc[row], table.iloc[row].to_dict()):
            np.testing.assert_allclose(bandit.predict(one), expected[row], rtol=1e-6)
    tfrl.export(bandit.policy, tmp_path / "1")
    model = tf.saved_model.load(tmp_path / "1")
    given = {"user": ["7", "8"], "words": [["5", "a", "5"], ["", "", ""]], "os": ["ios", "web"], "age": [30, np.nan]}
    served = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in given.items()})
    np.testing.assert_allclose(served["probability"], np.exp(bandit.policy.log_prob(table, served["action"])), 1e-4)


def test_decides_and_learns_inside_a_users_xla_function():
    spec = {"user": IdSpec(dtype=tf.int64), "words": IdSpec(True), "candidates": IdSpec(True)}
    inside, outside = (build("CatalogBandit", spec, ITEMS) for _ in range(2))
    seen = {
        "user": np.arange(32) % 3,
        "words": np.arange(64).reshape(32, 2) % 5,
        "candidates": np.tile([101, 105, 130], (32, 1)),
    }

    @tf.function(jit_compile=True)
    def play(seen):
        page = inside.policy.rank(seen, 2)
        shown = inside.policy(seen)
        inside.train(tfrl.Transition(seen, shown, tf.cast(shown == 105, tf.float32), (), (), ()))
        return page, shown

    page, shown = play(seen)
    assert set(page.action.numpy().ravel()) == {101, 105, 130}
    np.testing.assert_allclose(page.probability, [[1 / 3, 1 / 2]] * 32)
    outside.update(seen, shown.numpy(), shown.numpy() == 105)
    np.testing.assert_allclose(inside.predict(seen), outside.predict(seen), rtol=1e-5)
    inside.remove_arms([105])
    assert 105 not in play(seen)[0].action.numpy()
    assert np.isnan(play(seen | {"candidates": np.tile([101, 99, 130], (32, 1))})[0].probability).all()


def test_a_simulation_reads_ids_and_categories_as_choose_does():
    users = np.arange(2400) % 1300
    table = pd.DataFrame({"user": [f"u{i}" for i in users], "os": np.array(["ios", "web"])[users % 2]})
    env = tfrl.envs.TableBandit.from_labels(table, users % 2, seed=0, num_envs=8)
    assert env.observation_spec["user"] == IdSpec()
    bandit = build("CatalogBandit", env.observation_spec, env.action_spec)
    tfrl.train(bandit, env, 800, progress=False)
    assert np.mean(bandit.greedy_policy.act(table) == users % 2) > 0.99


def test_its_memory_doesnt_grow_with_ids_and_a_longer_list_of_tags_fits():
    bandit = build("CatalogBandit", {"user": IdSpec()}, pd.DataFrame({"tags": [["a"], ["b"]]}, ["x", "y"]))
    size = sum(map(len, snapshot(bandit)))
    bandit.update({"user": np.arange(20_000)}, ["x", "y"] * 10_000, [1, 0] * 10_000)
    assert sum(map(len, snapshot(bandit))) == size
    bandit.add_arms(pd.DataFrame({"tags": [["a", *"cdefghijk"], ["b"]]}, ["like x", "like y"]))
    assert sum(map(len, snapshot(bandit))) == size + bandit.problem.room * (16 - 8) * 8  # Wider lists of int64 tags.
    x, y, like_x, like_y = bandit.predict({"user": "new"})
    assert y < like_y < like_x < x


def test_a_function_that_was_traced_before_the_model_was_replaced_says_so():
    bandit = build("CatalogBandit", 3, pd.DataFrame({"tags": [["a"], ["b"]]}))
    train = tf.function(lambda: bandit.train(tfrl.Transition(contexts(1), [0], [1.0], (), (), ())))
    train()
    bandit.add_arms(pd.DataFrame({"tags": [list("abcdefghijk")]}))
    train()
    with pytest.raises(ValueError, match="traced before add_arms"):
        bandit.predict(contexts(1))
    assert int(bandit.env_steps) == 1


def test_rewards_of_very_different_sizes_stay_finite_or_are_refused():
    bandit = build("CatalogBandit", forgetting=0.1)
    for _ in range(8):
        bandit.update(contexts(3), [0, 1, 2], [1e-40, 1, 1e12])
    assert bandit.predict(contexts(3))[2].argmax() == 2 and np.isfinite(bandit.rank(contexts(3), 3).probability).all()
    with pytest.raises(ValueError, match=r"takes rewards from -1e\+12 to 1e\+12"):
        bandit.update(contexts(1), [0], [1e37])


def test_prices_with_a_long_tail_are_read_as_logarithms_in_any_unit_and_after_a_load(tmp_path):
    rng = np.random.default_rng(0)
    logs, shown = rng.normal(size=200), rng.integers(200, size=4000)
    clicks = rng.random(4000) < 1 / (1 + np.exp(logs[shown]))
    for unit in (1e-4, 30):
        bandit = build("CatalogBandit", 0, pd.DataFrame({"price": unit * np.exp(logs)}))
        bandit.update(None, shown, clicks)
        bandit.add_arms(pd.DataFrame({"price": unit * np.exp([-1.5, 0, 1.5, np.nan])}, range(200, 204)))
        assert bandit.predict(None)[200:203] == pytest.approx(1 / (1 + np.exp([-1.5, 0, 1.5])), abs=0.05)
    bandit.add_arms(pd.DataFrame({"price": [-1.0]}, [204]))
    bandit.save(tmp_path)
    np.testing.assert_array_equal(tfrl.load(tmp_path).predict(None), bandit.predict(None))
