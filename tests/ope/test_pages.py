"""Judging pages and catalogues, against values that are enumerated."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tfrl
from tfrl.specs import IdSpec

RATES, LOOKS = np.array([[0.1, 0.3, 0.5, 0.8], [0.7, 0.2, 0.6, 0.1]]), np.array([1, 0.6, 0.3])
LOGGING, JUDGED = (
    np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.2, 0.5]]),
    np.array([[0.1, 0.1, 0.2, 0.6], [0.5, 0.1, 0.3, 0.1]]),
)
PAGES = np.array(list(itertools.permutations(range(4), 3)))


def conditionals(scores, pages):
    """For scores `[N, K]` and pages `[N, k]`."""
    own = np.take_along_axis(scores, pages, 1)
    return own / (scores.sum(1, keepdims=True) - own.cumsum(1) + own)


def page_probabilities(scores):
    return np.array([conditionals(np.tile(row, (len(PAGES), 1)), PAGES).prod(1) for row in scores])


def expected_clicks(groups, pages, *, cascade=False):
    """In a cascade, a good item takes attention from those below it."""
    rates = RATES[groups[:, None], pages]
    return rates * (np.cumprod(1 - rates, 1) / (1 - rates) if cascade else LOOKS)


def value(scores, **how):
    clicks = [expected_clicks(np.full(len(PAGES), group), PAGES, **how).sum(1) for group in (0, 1)]
    return float((page_probabilities(scores) * clicks).sum() / 2)


def marginals(scores):
    """`[group, slot, arm]`."""
    return np.einsum("gp,psa->gsa", page_probabilities(scores), PAGES[..., None] == np.arange(4))


def simulated(count, scores=LOGGING, *, clicks=True, **how):
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=count)
    pages = np.argsort(-np.log(scores[groups]) - rng.gumbel(size=(count, 4)))[:, :3]
    rewards = expected_clicks(groups, pages, **how)
    return (
        groups,
        pages,
        1.0 * (rng.random(pages.shape) < rewards) if clicks else rewards,
        conditionals(scores[groups], pages),
    )


def as_log(groups, *arrays):
    return tfrl.logs.from_arrays({"group": groups.astype(str).astype(object)}, *arrays, slates=True, action_spec=4)


def judged(seen):
    return JUDGED[seen["group"].astype(int)]


def estimates(log, policy, *names):
    return tfrl.ope.compare(log, {"": policy}, estimators=names or None).metrics[""]


def test_a_slots_weight_is_the_product_down_to_it():
    groups, pages, clicks, logged = simulated(300)
    new = conditionals(JUDGED[groups], pages)
    weights, log = np.cumprod(new / logged, 1), as_log(groups, pages, clicks, logged)
    for policy in (judged, JUDGED[groups], new, new.ravel()):
        found = estimates(log, policy, "is", "wis")
        assert found["is"]["v_target"] == pytest.approx((weights * clicks).sum(1).mean())
        assert found["wis"]["v_target"] == pytest.approx(((weights * clicks).sum(0) / weights.sum(0)).sum())
        assert (found["is"]["v_behavior"], found["is"]["episodes"]) == (pytest.approx(clicks.sum(1).mean()), 300)


def test_on_every_page_of_a_uniform_policy_the_estimates_are_exact():
    groups, pages = np.repeat([0, 1], len(PAGES)), np.tile(PAGES, (2, 1))
    log = as_log(
        np.tile(groups, 2),
        *(
            np.tile(x, (2, 1))
            for x in (pages, expected_clicks(groups, pages), np.tile(1 / np.array([4, 3, 2]), (48, 1)))
        ),
    )
    found = estimates(log, judged, "is", "wis", "iips")
    assert [one["v_target"] for one in found.values()] == pytest.approx([value(JUDGED)] * 3)


def test_independent_slots_are_right_for_a_logging_policy_that_isnt_uniform():
    """With four items, most of the weight would be lost to items that stood higher on the logged page."""
    found = estimates(as_log(*simulated(40_000, clicks=False)), judged, "iips")["iips"]
    assert found["v_target"] == pytest.approx(value(JUDGED), rel=0.01) and not found["warnings"]
    assert found["lower"] < value(JUDGED) < found["upper"] < found["lower"] + 0.05


@pytest.mark.slow
def test_doubly_robust_is_right_where_slots_depend_on_each_other_and_gives_the_verdict():
    report = tfrl.ope.compare(as_log(*simulated(20_000, cascade=True)), {"new": judged})
    found, truth = report.metrics["new"], value(JUDGED, cascade=True)
    assert list(found) == ["is", "wis", "dm", "dr", "iips"] and "new: better (by dr)" in str(report)
    assert found["dr"]["lower"] < truth < found["dr"]["upper"] < found["dr"]["lower"] + 0.12
    assert abs(found["iips"]["v_target"] - truth) > 3 * abs(found["dr"]["v_target"] - truth)
    assert estimates(as_log(*simulated(5000)), judged, "dm")["dm"]["v_target"] == pytest.approx(value(JUDGED), abs=0.05)


@pytest.mark.slow
def test_with_position_alone_a_probability_is_that_of_the_item_in_its_position():
    groups, pages, clicks, _ = simulated(3000)
    groups, slots = groups.repeat(3), np.tile([0, 1, 2], 3000)
    logged, new = (marginals(scores)[groups, slots, pages.ravel()] for scores in (LOGGING, JUDGED))
    table = pd.DataFrame(
        {"group": groups.astype(str), "item": pages.ravel(), "click": clicks.ravel(), "prob": logged, "at": slots + 1}
    )
    found = estimates(tfrl.logs.read(table, observation=["group"], position="at"), judged)
    assert found["is"]["v_target"] == pytest.approx(np.mean(new / logged * clicks.ravel())) and "iips" not in found
    assert found["dr"]["lower"] < value(JUDGED) / 3 < found["dr"]["upper"] < found["dr"]["lower"] + 0.05


def test_sampled_slots_above_leave_the_probability_of_a_position_unbiased():
    scores = 0.7 ** np.arange(100) * 0.3 / (1 - 0.7**100)
    first, second = scores[:, None], scores[None] / (1 - scores[:, None]) * (1 - np.eye(100))
    rest = 1 - scores[:, None] - scores[None]
    exact = np.sum((first * second * scores[0] / np.where(rest > 0, rest, 1))[1:, 1:])
    log = tfrl.logs.from_arrays(None, [0] * 2000, [1] * 2000, [1] * 2000, positions=[3] * 2000, action_spec=100)
    found = tfrl.ope.ImportanceSampling(lambda seen: np.tile(scores, (len(seen), 1))).action_prob(log)
    assert found.mean() == pytest.approx(exact, abs=3 * found.std() / np.sqrt(2000)) and 0 < found.std() < exact / 3


@pytest.mark.slow
def test_a_bandit_on_its_own_pages_has_weights_of_1_and_many_items_are_judged_slot_by_slot(tmp_path):
    shop = tfrl.envs.Shop(0, items=200, users=500, candidates=40)
    items, spec = shop.next_day()[0], {"country": IdSpec(), "offer": IdSpec(many=True)}
    bandit = tfrl.bandits.CatalogBandit(spec, items, candidates="offer", seed=0, table_size=2**14)
    visits = shop.visits(6000).rename(columns={"candidates": "offer"})
    uniform = np.array(visits.offer.tolist())[:, :3]
    rates = np.where(items.price[uniform.ravel()].to_numpy().reshape(-1, 3) < items.price.quantile(0.25), 0.6, 0.05)
    clicks = 1.0 * (np.random.default_rng(0).random(rates.shape) < rates)
    bandit.update(visits[:1000], uniform[:1000], clicks[:1000])

    page = bandit.rank(visits[:300], 3)
    own = tfrl.logs.from_arrays(visits[:300], page.action, clicks[-300:], page.probability, slates=True)
    np.testing.assert_allclose(tfrl.ope.ImportanceSampling(bandit.policy).action_prob(own), own.probabilities, 1e-4)

    rows = (
        visits[1000:].loc[lambda x: x.index.repeat(3)].assign(item=uniform[1000:].ravel(), click=clicks[1000:].ravel())
    )
    rows.assign(prob=np.tile(1 / np.array([40, 39, 38]), 5000)).to_csv(tmp_path / "log.csv", index_label="page")
    log = tfrl.logs.read(tmp_path / "log.csv", observation=["country"], slate="page", items=items)
    report = tfrl.ope.compare(log, {"new": bandit.policy}, cluster=False)
    chosen = items.price[bandit.rank(visits, 3).action.ravel()]
    truth = 3 * np.where(chosen < items.price.quantile(0.25), 0.6, 0.05).mean()
    found = report.metrics["new"]["iips"]
    assert found["lower"] < truth < found["upper"] and "new: better (by iips" in str(report)


def test_the_uniform_policy_keeps_to_the_logs_candidates():
    log = tfrl.logs.from_arrays({"candidates": [["a", "b"], ["a", "b", "c", "d", "d"]]}, ["a", "d"], [1, 1], [0.5, 0.5])
    uniform = tfrl.policies.UniformPolicy(log.observation_spec, log.action_spec)
    assert tfrl.ope.ImportanceSampling(uniform).action_prob(log) == pytest.approx([1 / 2, 1 / 4])


@pytest.mark.slow
def test_a_model_of_thousands_of_arms_needs_no_number_for_each_row_and_arm():
    rng, rows, arms = np.random.default_rng(0), 20_000, 5000
    items, shown = pd.DataFrame({"good": np.arange(arms) % 2}), rng.integers(arms, size=rows)
    clicks = rng.random(rows) < 0.1 + 0.5 * (shown % 2)
    log = tfrl.logs.from_arrays(rng.normal(size=(rows, 2)), shown, clicks, np.full(rows, 1 / arms), items=items)
    tracemalloc.start()
    found = estimates(log, lambda seen: np.tile([0.2, 1.8], (len(seen), arms // 2)) / arms, "dm", "dr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [one["v_target"] for one in found.values()] == pytest.approx([0.55] * 2, abs=0.02) and peak < 2 * rows * arms


@pytest.mark.slow
def test_the_open_bandit_dataset_goes_from_files_to_a_judged_ranker(public_data, tmp_path):
    options = {
        "observation": "user_feature_*",
        "items": public_data / "obd/bts/item_context.csv",
        "position": "position",
    }
    random, bts = (tfrl.logs.read(public_data / f"obd/{name}/all.csv.gz", **options) for name in ("random", "bts"))
    assert list(bts.items) == [f"item_feature_{i}" for i in range(4)] and len(bts.items) == 80
    bandit = tfrl.bandits.CatalogBandit(random.observation_spec, random.items, seed=0)
    tfrl.train_offline(bandit, random, progress=False)
    policies = {"ranker": bandit.policy, "uniform": tfrl.policies.UniformPolicy(bts.observation_spec, bts.action_spec)}
    report = tfrl.ope.compare(bts, policies)
    assert report.metrics["uniform"]["is"]["v_target"] == pytest.approx(0.00235964, rel=1e-5)
    assert 0.002 < report.metrics["ranker"]["dm"]["v_target"] < 0.008
    tfrl.export(bandit.policy, tmp_path / "1", k=3)


def test_independent_slots_are_right_for_a_logging_policy_that_is_mostly_greedy():
    """It puts the best item first, so neighbouring slots differ by more than their positions."""
    rng, rates, count = np.random.default_rng(0), np.array([0.9, 0.8, 0.7, 0.2, 0.1, 0.05]), 40_000
    left, pages, logged = np.ones((count, 6), bool), [], []
    for slot in range(3):
        probs = 0.8 * np.eye(6)[left.argmax(1)] + 0.2 * left / (6 - slot)
        pages.append(shown := (probs.cumsum(1) > rng.random((count, 1))).argmax(1))
        logged.append(probs[range(count), shown])
        left[range(count), shown] = False
    pages, truth = np.transpose(pages), rates.mean() * LOOKS.sum()
    log = tfrl.logs.from_arrays(
        None, pages, rng.random(pages.shape) < rates[pages] * LOOKS, np.transpose(logged), slates=True
    )
    found = estimates(log, np.full((count, 6), 1 / 6), "iips")["iips"]
    assert found["lower"] < truth < found["upper"] < found["lower"] + 0.1
    assert found["v_target"] == pytest.approx(truth, abs=0.015)
    weights = 1 / 6 / logged[0]
    assert found["effective_sample_size"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_an_array_of_all_arms_is_not_taken_for_the_logged_ones_when_a_page_has_them_all():
    pages, scores = np.array(list(itertools.permutations(range(3)))), np.array([0.1, 0.1, 0.8])
    log = tfrl.logs.from_arrays(None, pages, (pages == 2) * LOOKS, np.tile([1 / 3, 1 / 2, 1], (6, 1)), slates=True)
    new = conditionals(np.tile(scores, (6, 1)), pages)
    for policy in (np.tile(scores, (6, 1)), new):
        assert estimates(log, policy, "is")["is"]["v_target"] == pytest.approx(new.prod(1) @ (pages == 2) @ LOOKS)


def test_a_scan_judges_pages_as_read_does_and_refuses_one_in_two_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tfrl.logs._scan._PIECE_BYTES", 1)
    _, pages, clicks, logged = simulated(100)
    table = pd.DataFrame(
        {"page": np.arange(300) // 3, "item": pages.ravel(), "click": clicks.ravel(), "prob": logged.ravel()}
    )

    def judge(reader, *parts):
        for i, part in enumerate(parts):
            part.to_csv(tmp_path / f"{i}.csv", index=False)
        return estimates(reader(tmp_path, slate="page"), lambda seen: JUDGED[[0] * len(seen)], "is")["is"]

    assert judge(tfrl.logs.scan, table[:150], table[150:]) == judge(tfrl.logs.read, table[:150], table[150:])
    for parts in [(table[:151], table[151:]), (table[:150], table[150:].assign(page=lambda x: x.page - 50))]:
        with pytest.raises(ValueError, match="must lie in one file"):
            judge(tfrl.logs.scan, *parts)
