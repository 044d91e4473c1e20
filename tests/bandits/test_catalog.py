"""What every bandit does with a table of items, candidates and pages."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import NAMES, build, chances, snapshot
from tfrl.internal.runtime import programs
from tfrl.specs import IdSpec

ITEMS = pd.DataFrame({"kind": list("aabbc"), "price": [1.0, 3, 2, 5, 4]}, pd.Index(list("vwxyz"), name="item"))
SPEC = {"age": tf.TensorSpec(()), "offer": IdSpec(many=True)}
RATES = dict(zip("vwxyz", [0.1, 0.2, 0.4, 0.55, 0.8], strict=True))
every_bandit = pytest.mark.parametrize("name", NAMES)


def visits(count, offer="vwxyz"):
    return pd.DataFrame({"age": np.resize([20.0, 40, 60], count), "offer": [list(offer)] * count})


def shop(name, rows=60, **options):
    bandit, rng = build(name, SPEC, ITEMS, candidates="offer", **options), np.random.default_rng(0)
    shown = rng.choice(ITEMS.index, rows)
    bandit.update(visits(rows), shown, 1.0 * (rng.random(rows) < pd.Series(RATES)[shown]))
    return bandit


def chances_among(bandit, offer):
    return dict(zip(bandit.action_spec.values, chances(bandit.policy, visits(1, offer))[0], strict=True))


@pytest.mark.slow
@every_bandit
def test_each_slot_is_drawn_as_if_only_the_rest_were_on_offer(name):
    bandit, count = shop(name, min_probability=0.05), 4096
    page = bandit.rank(visits(1, "zwvy").loc[[0] * count], 3)
    assert page.action.shape == page.probability.shape == (count, 3)
    drawn, total = pd.Series(map("".join, page.action)), 0
    for items in itertools.permutations("vwyz", 3):
        expected = [chances_among(bandit, set("vwyz") - set(items[:i]))[item] for i, item in enumerate(items)]
        rows, share = (drawn == "".join(items)).to_numpy(), np.prod(expected)
        np.testing.assert_allclose(page.probability[rows], np.tile(expected, (rows.sum(), 1)), rtol=1e-4)
        assert abs(rows.mean() - share) <= 4 * np.sqrt(share / count) + 1 / count
        total += rows.sum()
    assert total == count
    one = bandit.greedy_policy.rank({"age": 20, "offer": ["y", "v", "y", "z"]}, 3)
    order = np.argsort(-bandit.predict(visits(1))[0])
    assert one.action.tolist() == [x for x in ITEMS.index[order] if x in "vyz"] and one.probability.tolist() == [1] * 3


@pytest.mark.slow
@every_bandit
def test_items_come_and_go_without_compiling_and_a_save_keeps_them(name, tmp_path):
    bandit = shop(name, 600)
    assert bandit.greedy_policy.act(visits(1)).tolist() == ["z"]
    bandit.choose(visits(64)), bandit.predict(visits(1)), bandit.update(visits(1), ["z"], [1])
    compiled, before = len(programs._shared), bandit.predict(visits(1))
    bandit.remove_arms(["z"])
    bandit.add_arms(pd.DataFrame({"price": [5.0], "kind": ["b"]}, ["n"]))
    assert "z" not in bandit.choose(visits(64, "nvz")).action and bandit.items.index.tolist() == list("vwxyn")
    np.testing.assert_allclose(bandit.predict(visits(1))[:, :5], before)
    bandit.update(visits(1), ["z"], [0])
    assert bandit.predict(visits(1))[0, 4] < before[0, 4] and len(programs._shared) == compiled

    bandit.add_arms(pd.DataFrame({"price": [None] * 20, "kind": ["d"] * 20}, [f"m{i}" for i in range(20)]))
    bandit.save(tmp_path)
    for one in (bandit, loaded := tfrl.load(tmp_path)):
        assert chances_among(one, ["z", "m3"])["m3"] == pytest.approx(1)
        one.add_arms(["z"])
        assert one.greedy_policy.act(visits(1)).tolist() == ["z"]
    np.testing.assert_array_equal(loaded.predict(visits(3)), bandit.predict(visits(3)))
    pd.testing.assert_frame_equal(loaded.items, bandit.items)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB", "NeuralLinear", "CatalogBandit"])
def test_a_new_item_is_judged_by_its_features_and_a_known_one_gets_new_ones(name):
    items = pd.DataFrame({"kind": ["a", "b"] * 20}, [f"i{i}" for i in range(40)])
    bandit, rng = build(name, 0, items), np.random.default_rng(0)
    shown = rng.integers(40, size=2000)
    bandit.update(None, items.index[shown].to_numpy(), 1.0 * (rng.random(2000) < np.where(shown % 2, 0.7, 0.2)))
    bandit.add_arms(pd.DataFrame({"kind": ["a", "b", "b"]}, ["new a", "new b", "i0"]))
    assert bandit.predict(None)[[40, 41, 0]] == pytest.approx([0.2, 0.7, 0.7], abs=0.08)


def test_a_table_of_items_is_what_arm_features_in_every_row_would_be():
    table, rng = np.random.default_rng(1).normal(size=(5, 2)).astype(np.float32), np.random.default_rng(0)
    x, shown, rewards = rng.normal(size=(50, 3)), rng.integers(5, size=50), rng.normal(size=50)
    once = build("LinUCB", 3, pd.DataFrame(table, columns=["p", "q"]))
    repeated = build("LinUCB", {"x": tf.TensorSpec([3]), "arms": tf.TensorSpec([5, 2])}, 5, arm_features="arms")
    once.update(x, shown, rewards)
    repeated.update(seen := {"x": x, "arms": np.tile(table, (50, 1, 1))}, shown, rewards)
    np.testing.assert_allclose(once.predict(x), repeated.predict(seen), atol=1e-10)


@pytest.mark.slow
@every_bandit
def test_pages_teach_the_positions_apart_from_the_items(name):
    """The worst item is mostly at the top and the best at the bottom, so that their raw rates are alike."""
    rng, looks, count = np.random.default_rng(0), np.array([1, 0.5, 0.25]), 6000
    pages = np.where(rng.random((count, 1)) < 0.6, list("wxz"), rng.permuted(np.tile(list("wxz"), (count, 1)), axis=1))
    clicks = rng.random(pages.shape) < np.vectorize(RATES.get)(pages) * looks
    bandit = build(name, SPEC, ITEMS[[]], candidates="offer")
    bandit.update(visits(count), pages, clicks)
    assert int(bandit.env_steps) == 3 * count and bandit.position_effects == pytest.approx(looks, abs=0.05)
    assert bandit.predict(visits(3)).mean(0)[[1, 2, 4]] == pytest.approx([0.2, 0.4, 0.8], abs=0.06)


@pytest.mark.parametrize("name", ["BernoulliThompson", "CatalogBandit"])
def test_bad_input_is_refused_and_nothing_changes(name):
    bandit = shop(name)
    bandit.remove_arms("w")
    before, items = snapshot(bandit), bandit.items
    for call, arguments, message in [
        (bandit.choose, [visits(2, ["v", "q7"])], "the candidate 'q7' in row 0 isn't in the catalogue"),
        (bandit.update, [visits(1, ["v", "q7"]), ["v"], [1]], "the candidate 'q7'"),
        (bandit.choose, [visits(2, "w")], "allows no arm in row 0. Removed arms don't count"),
        (bandit.choose, [visits(2, "")], "allows no arm in row 0"),
        (bandit.rank, [visits(2, "vvwx"), 3], "only 2 arms in row 0, but a page has 3 slots"),
        (bandit.rank, [visits(2), 0], "k must be"),
        (bandit.rank, [visits(2)[["age"]], 2], "'observation.offer' is missing"),
        (bandit.update, [visits(2), [["v", "x"], ["y", "y"]], [[0, 1], [1, 0]]], "the page in row 1 has 'y' twice"),
        (bandit.update, [visits(2), [["v", "x"], ["y", "q"]], [[0, 1], [1, 0]]], "'action' holds q"),
        (bandit.update, [visits(2), [["v", "x"], ["y", "z"]], [1, 0]], r"'reward' has shape \(2,\)"),
        (bandit.add_arms, [ITEMS.loc[["v", "w", "v"]]], "The item 'v' is in row 0 and again in row 2"),
        (bandit.add_arms, [ITEMS[["kind"]]], "this table lacks 'price'"),
        (bandit.add_arms, [ITEMS.assign(price="free")], "'price' is 'free'"),
        (bandit.add_arms, [ITEMS.reset_index()], r"only counts its rows. Give it set_index\('item'\)"),
        (bandit.add_arms, [ITEMS.reset_index(drop=True)], "only counts its rows"),
        (bandit.remove_arms, [["v", "q"]], "there is no arm 'q'"),
        (bandit.remove_arms, [list("vxyz")], "would leave no arm"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(*arguments)
    assert snapshot(bandit) == before and bandit.items.equals(items)
    with pytest.raises(ValueError, match="The item 'v' is in row 0 and again in row 1"):
        build(name, SPEC, ITEMS.loc[["v", "v"]])


@pytest.mark.parametrize(
    ("offer", "best"),
    [(["b"], "b"), ([17, "b"], "17"), (["b", None], "b"), (["", "b"], "b"), (["é"], "é"), (["a\0b"], "a\0b")],
)
def test_a_large_batch_of_candidates_is_read_as_a_small_one_is(offer, best):
    names = ["a", "17", "b", "é", "a\0b"]
    bandit = tfrl.bandits.BernoulliThompson(pd.DataFrame(index=names), candidates="offer")
    bandit.update(None, ["17"] * 9, [1] * 9)
    offers = [["a"] * 20, ["é"] * 20] * 150 + [offer]
    for _ in range(2):
        assert bandit.greedy_policy.act({"offer": offers}).tolist() == ["a", "é"] * 150 + [best]
    offers[1][0] = "gone"
    with pytest.raises(ValueError, match="the candidate 'gone' in row 1 isn't in the catalogue"):
        bandit.update({"offer": offers}, ["a"] * 301, [0] * 301)
    assert int(bandit.env_steps) == 9


def test_numbered_arms_can_be_removed_and_listed_too():
    bandit = tfrl.bandits.BernoulliThompson(4, candidates=True)
    bandit.remove_arms([2])
    assert sorted(bandit.rank({"candidates": [3, "0", 2]}, 2).action) == [0, 3]
    bandit.add_arms([2])
    bandit.update({"candidates": [3, 2]}, [3, 2], [1, 0])  # One page.
    assert len(bandit.position_effects) == 2 and bandit.choose({"candidates": [[2], [1]]}).action.tolist() == [2, 1]


def test_other_models_refuse_ids_by_name():
    with pytest.raises(TypeError, match=r"'observation\.user'.*only CatalogBandit"):
        build("LinUCB", {"user": IdSpec()})
    with pytest.raises(TypeError, match=r"'observation\.user'.*only CatalogBandit"):
        tfrl.agents.DQN({"user": IdSpec()}, tfrl.specs.DiscreteSpec((), tf.int64, 0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinearThompson", "NeuralLinear", "CatalogBandit"])
def test_an_export_ranks_with_its_catalogue_inside(name, tmp_path):
    bandit = shop(name, min_probability=0.05)
    bandit.remove_arms(["x"])
    for folder, policy in [("drawn", bandit.policy), ("greedy", bandit.greedy_policy)]:
        tfrl.export(policy, tmp_path / folder, k=2)
    models = [tf.saved_model.load(tmp_path / folder) for folder in ("drawn", "greedy")]
    drawn, greedy = (model.signatures["serving_default"] for model in models)
    given = {"age": tf.fill([200], 20.0), "offer": tf.constant([["v", "x", "z", "", "y", "v"]] * 200)}
    found = drawn(**given)
    pages = found["action"].numpy().astype(str)
    assert set(pages.ravel()) == set("vyz") and len(set(map(tuple, pages))) > 2
    expected = [[chances_among(bandit, "vyz")[a], chances_among(bandit, set("vyz") - {a})[b]] for a, b in pages[:20]]
    np.testing.assert_allclose(found["probability"][:20], expected, rtol=1e-4)
    assert greedy(**given)["action"][0].numpy().astype(str).tolist() == list(
        bandit.greedy_policy.rank(visits(1, "vyz"), 2).action[0]
    )
    for offer, message in [
        (["v", "y", "q"], "candidate .* in the catalogue"),
        (["v", "x"], "fewer arms than the page.* 2 slots"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            drawn(age=tf.constant([20.0]), offer=tf.constant([offer]))


def test_without_features_sequences_stay_rows_and_names_are_enough():
    bandit = tfrl.bandits.BernoulliThompson(ITEMS.assign(brand=pd.Categorical([1, 2, 1, 2, 3])))
    bandit.update(np.zeros((2, 4, 0)), np.full((2, 4), "v"), np.ones((2, 4)))
    bandit.add_arms(pd.DataFrame(index=["q"]))
    assert bandit.predict()[0] == 9 / 10 and bandit.items.brand.isna().tolist() == [False] * 5 + [True]


@pytest.mark.slow
def test_tflite_ranks_for_a_linear_bandit(tmp_path):
    bandit = build("LinUCB", 1, ITEMS.set_axis(range(10, 15)))
    bandit.update(np.ones((5, 1)), range(10, 15), list(RATES.values()))
    tfrl.export(bandit.greedy_policy, tmp_path / "a.tflite", "tflite", k=3)
    with warnings.catch_warnings(action="ignore"):  # That the interpreter is moving to another package.
        run = tf.lite.Interpreter(str(tmp_path / "a.tflite")).get_signature_runner()
    expected = 10 + np.argsort(-bandit.predict([1]))[:3]
    assert run(observation=np.ones((2, 1), np.float32))["action"].tolist() == [expected.tolist()] * 2
