import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tfrl.envs import Shop, _shop


def opened(**options):
    shop = Shop(0, **{"items": 30, "users": 200, "candidates": 5} | options)
    return shop, shop.next_day()[0]


def first(visits, count):
    return np.array(visits["candidates"].tolist())[:, :count]


def test_the_catalogue_keeps_its_size_and_only_items_on_sale_are_offered():
    shop, items = opened(items=100)
    assert list(items) == ["category", "brand", "price"] and (items["price"] > 0).all()
    on_sale, ever = set(items.index), set(items.index)
    for _ in range(3):
        added, retired = shop.next_day()
        assert len(added) == len(retired) == 4 and set(retired) <= on_sale and ever.isdisjoint(added.index)
        on_sale, ever = on_sale - set(retired) | set(added.index), ever | set(added.index)
        visits = shop.visits(400)
        assert list(visits) == ["user", "country", "device", "age", "candidates"]
        assert set(visits["candidates"].explode()) == on_sale
        assert all(len(set(offered)) == 5 for offered in visits["candidates"])
        assert (visits.groupby("user")[["country", "device", "age"]].nunique() == 1).all(axis=None)


def test_a_seed_gives_the_same_items_and_visits_whatever_is_shown():
    (one, _), (other, _) = opened(), opened()
    visits = one.visits(20)
    pd.testing.assert_frame_equal(visits, other.visits(20))
    one.show(visits, first(visits, 3))
    pd.testing.assert_frame_equal(one.next_day()[0], other.next_day()[0])
    pd.testing.assert_frame_equal(one.visits(20), other.visits(20))
    assert not Shop(1, users=1).next_day()[0].equals(Shop(2, users=1).next_day()[0])


def test_clicks_follow_the_rates_and_the_position_effects():
    shop, _ = opened(position_effects=[1.0, 0.5, 0.1])
    visits = shop.visits(30_000)
    pages = first(visits, 3)
    expected = shop.rates(visits, pages).sum(axis=0) * [1.0, 0.5, 0.1]
    assert np.all(np.abs(shop.show(visits, pages).sum(axis=0) - expected) < 4 * np.sqrt(expected))
    assert shop.show(visits, pages[:, 0]).shape == shop.rates(visits, pages[:, 0]).shape == (30_000,)


@pytest.mark.parametrize("candidates", [5, None])
@pytest.mark.parametrize("effects", [[1.0], [0.9, 0.3], [0.4, 1.0, 0.7]])
def test_regret_agrees_with_an_enumeration_of_all_pages(candidates, effects):
    shop, items = opened(items=6, candidates=candidates, position_effects=effects)
    visits = shop.visits(8)
    offered = first(visits, 5) if candidates else np.tile(items.index, (8, 1))
    assert np.isnan(shop.regret)
    # The first permutation is the page that is shown.
    values = np.array(
        [
            [np.dot(page, effects) for page in itertools.permutations(rates, len(effects))]
            for rates in shop.rates(visits, offered)
        ]
    )
    for half in (slice(4), slice(4, None)):
        shop.show(visits[half], offered[half, : len(effects)])
    best = values.max(axis=1)
    assert shop.regret == pytest.approx(100 * np.sum(best - values[:, 0]) / np.sum(best - values.mean(axis=1)))


def test_the_young_mind_prices_more_than_the_middle_aged():
    shop, items = opened(items=1000, users=2000, candidates=None)
    visits = shop.visits(600).drop_duplicates("user")
    markup = np.log(items["price"]) - np.log(items["price"]).groupby(items["category"]).transform("mean")
    rates = shop.rates(visits, np.tile(items.index, (len(visits), 1)))
    slopes = np.polyfit(markup, np.log(rates).T, 1)[0]
    assert slopes[visits["age"] < 23].mean() < slopes[visits["age"].between(31, 37)].mean() - 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"items": 0}, "items must be an integer"),
        ({"users": 2.5}, "users must be an integer"),
        ({"seed": -1}, "seed must be an integer"),
        ({"items": 10}, "at most items"),
        ({"position_effects": [1.0, 1.5]}, "position_effects"),
        ({"position_effects": "top"}, "position_effects"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Shop(**options)


def test_a_bad_call_is_refused_and_changes_nothing():
    with pytest.raises(ValueError, match="next_day"):
        Shop(0, users=1).visits(1)
    shop, items = opened(position_effects=[1.0, 0.5])
    visits = shop.visits(2)
    pages = first(visits, 2)
    absent = items.index.difference(visits["candidates"][1])[0]
    for seen, shown, message in [
        (visits, [pages[0, 0], absent], f"'{absent}' is not on offer in visit 1"),
        (visits, pages[:, [1, 1]], f"'{pages[0, 1]}' is twice on the page of visit 0"),
        (visits, [pages[0, 0], "hat"], "'hat' is not one of the shop's items"),
        (visits, first(visits, 3), "at most 2 slots"),
        (visits, pages[:1], r"has shape \[1, 2\]"),
        (visits, [list(pages[0]), list(pages[1, :1])], "one length"),
        (visits.assign(user="nobody"), pages, "'nobody' is not one of the shop's users"),
        (visits.drop(columns="candidates"), pages, "the column 'candidates'"),
        (visits.to_dict(), pages, "is a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            shop.show(seen, shown)
    assert np.isnan(shop.regret)


def test_without_candidates_a_retired_item_is_refused():
    shop, _ = opened(candidates=None)
    retired, visits = shop.next_day()[1], shop.visits(1)
    assert "candidates" not in visits
    with pytest.raises(ValueError, match="is not on offer"):
        shop.show(visits, retired[:1])


def test_the_file_runs_without_tfrl():
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); assert not {'tfrl', 'tensorflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, _shop.__file__], check=True)
