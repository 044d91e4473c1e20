"""Logs with items, ids, candidates and pages."""

import json

import numpy as np
import pandas as pd
import pytest

import tfrl
from tfrl.specs import CategoricalSpec, IdSpec

ITEMS = pd.DataFrame({"price": [1.5, 2, 3], "sku": ["a", "b", "c"], "kind": ["x", "y", "x"]})
PAGES = pd.DataFrame(
    {
        "page": ["p2", "p1", "p1", "p2", "p3"],
        "slot": [2, 1, 2, 1, 1],
        "user": [8, 7, 7, 8, 9],
        "age": [30, 20, 20, 30, None],
        "candidates": [["a", "c"], ["a", "b", "c"], ["a", "b", "c"], ["a", "c"], ["b"]],
        "sku": ["a", "b", "c", "c", "b"],
        "prob": [1, 0.2, 0.5, 0.4, 1],
        "click": [0, 1, 0, 0, 1],
    }
)
OPTIONS = {"observation": ["user", "age"], "ids": "user", "action": "sku", "slate": "page", "position": "slot"}


def read(table=PAGES, **options):
    return tfrl.logs.read(table, **OPTIONS | {"items": ITEMS} | options)


def assert_is_the_pages(log):
    assert (len(log), log.num_episodes, log.positions.tolist()) == (5, 3, [1, 0, 1, 0, 0])
    assert log.observation_spec["user"] == IdSpec() and log.observations["user"].tolist() == list("87789")
    assert list(map(list, log.observations["candidates"])) == PAGES.candidates.tolist() and not log.extras
    assert log.actions.tolist() == PAGES.sku.tolist() and log.probabilities.tolist() == PAGES.prob.tolist()
    assert log.items.to_dict("list") == {"price": [1.5, 2, 3], "kind": ["x", "y", "x"]}
    assert log.items.index.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("spelt", [str, json.dumps, " ".join, "|".join, ",".join, lambda x: str(np.array(x))])
def test_files_give_what_a_dataframe_does(spelt, tmp_path):
    PAGES.assign(candidates=PAGES.candidates.map(spelt), slot=PAGES.slot - 1).to_csv(
        tmp_path / "pages.csv", index=False
    )
    ITEMS.to_csv(tmp_path / "items.csv")
    assert_is_the_pages(read(tmp_path / "pages.csv", items=tmp_path / "items.csv"))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_written_log_comes_back_whole(suffix, tmp_path):
    assert_is_the_pages(log := read(items=ITEMS.set_index("sku")))
    log.write(path := tmp_path / f"log.{suffix}")
    assert_is_the_pages(tfrl.logs.read(path))
    lower = read(PAGES[PAGES.slot == 2], slate=None)
    lower.write(path)
    assert tfrl.logs.read(path).positions.tolist() == [1, 1] and tfrl.logs.read(path).num_episodes == 2


def test_a_split_keeps_pages_whole():
    for part in read().split(0.4, seed=0):
        assert sorted(part.positions) == sorted(PAGES.slot[PAGES.page.isin(part.episode_ids)] - 1)


def test_arrays_of_pages_become_a_row_for_each_slot():
    visits = pd.DataFrame({"user": [7, 8], "candidates": [[1, 2, 3], [1, 4]]})
    log = tfrl.logs.from_arrays(
        visits, [[2, 3], [4, 1]], [[1, 0], [0, 0]], [[0.2, 0.5], [0.4, 1]], slates=True, ids="user"
    )
    assert log.actions.tolist() == [2, 3, 4, 1] and log.positions.tolist() == [0, 1, 0, 1] and log.num_episodes == 2
    assert log.observations["candidates"].tolist() == [("1", "2", "3")] * 2 + [("1", "4")] * 2
    with pytest.raises(ValueError, match=r"the action has \(2, 2\) and the reward has \(2,\)"):
        tfrl.logs.from_arrays(visits, [[2, 3], [4, 1]], [1, 0], slates=True)
    with pytest.raises(ValueError, match="In row 1, slot 1, the item 4 is on its page a second time"):
        tfrl.logs.from_arrays(None, [[2, 3], [4, 4]], np.zeros((2, 2)), slates=True)


def test_without_items_a_candidate_that_was_never_shown_is_an_arm_too():
    assert read(PAGES[PAGES.page == "p1"], items=None).action_spec.values == ("b", "c", "a")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sku": list("abbcb")}, "In row 2 of the DataFrame, the item 'b' is on its page a second time"),
        ({"sku": list("bbccb")}, "In row 0 .* the action 'b' isn't among the candidates"),
        ({"sku": list("abccq")}, "In row 4 .* 'q', but must be in ItemsSpec"),
        ({"candidates": [*PAGES.candidates[:4], ["b", "q"]]}, "In row 4 .* the candidate 'q' isn't in the catalogue"),
        ({"slot": [1, 1, 2, 1, 1]}, "the page 'p2' has that position twice"),
        ({"slot": [3, 1, 2, 1, 1]}, "In row 0 .* is 3, but the page 'p2' lacks a position above it"),
        ({"slot": [1.5, 1, 2, 1, 1]}, "must be a position"),
        ({"age": [30, 20, 21, 30, 1]}, "In row 2 .* 'observation.age' isn't as in row 1"),
    ],
)
def test_refuses_a_wrong_page_by_its_row(changes, message):
    with pytest.raises(ValueError, match=message):
        read(PAGES.assign(**changes))


def test_refuses_an_item_twice_in_its_file(tmp_path):
    ITEMS.loc[[0, 1, 2, 1]].to_csv(tmp_path / "items.csv", index=False)
    with pytest.raises(ValueError, match=r"The item 'b' is in row 3 of .*items\.csv and again in row 5"):
        read(items=tmp_path / "items.csv")


@pytest.mark.parametrize(
    ("rows", "values", "spec"), [(1001, 1001, IdSpec), (3000, 1001, CategoricalSpec), (12_000, 5000, IdSpec)]
)
def test_text_with_very_many_values_is_ids(rows, values, spec):
    users = [f"u{i % values}" for i in range(rows)]
    log = tfrl.logs.from_arrays(pd.DataFrame({"user": users}), np.arange(rows) % 2, np.zeros(rows))
    assert type(log.observation_spec["user"]) is spec and log.observations["user"].tolist() == users


def test_words_are_lists_and_a_name_with_a_space_is_not():
    table = pd.DataFrame(
        {"query": ["red wool socks", "a b c", None], "city": ["New York", "Rome", "San Jose"], "arm": 0, "reward": 1}
    )
    log = tfrl.logs.read(table, observation=["query", "city"], ids=["query", "city"])
    assert log.observations["query"].tolist() == [("red", "wool", "socks"), ("a", "b", "c"), ()]
    assert log.observations["city"].tolist() == table.city.tolist()


@pytest.mark.slow
def test_a_bandit_learns_a_log_as_it_would_the_pages_and_only_once(tmp_path):
    shop, names = tfrl.envs.Shop(0, items=30, users=50, candidates=5), ["user", "country", "device"]
    items, visits = shop.next_day()[0], shop.visits(30)[[*names, "candidates"]]
    pages = np.array(visits.candidates.tolist())[:, :2]
    log = tfrl.logs.from_arrays(visits, pages, clicks := np.eye(30, 2), slates=True, items=items, ids="user")
    log.write(tmp_path / "log.csv")
    live, offline = (tfrl.bandits.CatalogBandit(log.observation_spec, items[:9], table_size=2**14) for _ in range(2))
    live.add_arms(items)
    live.update(visits, pages, clicks)
    for source in (tfrl.logs.scan(tmp_path / "log.csv", progress=False), log):
        tfrl.train_offline(offline, source, progress=False)
    tfrl.train_offline(live, log, progress=False)
    assert int(live.env_steps) == int(offline.env_steps) == 60 and offline.items.equals(live.items)
    np.testing.assert_allclose(offline.predict(visits), live.predict(visits), rtol=1e-5)


def test_a_blank_among_numbered_users_changes_no_other_id(tmp_path):
    table = pd.DataFrame({"user": [8, None, 9], "shopId": 3, "age": 20, "seen": [5, 6, None], "sku": "a", "click": 1})
    table.to_csv(tmp_path / "log.csv", index=False)
    for source in (table, tmp_path / "log.csv"):
        log = tfrl.logs.read(source, observation=["user", "shopId", "age", "seen"], action="sku", words="seen")
        assert {name: x.tolist() for name, x in log.observations.items()} == {
            "user": ["8", "", "9"],
            "shopId": ["3"] * 3,
            "age": [20] * 3,
            "seen": [("5",), ("6",), ()],
        }


def test_the_items_columns_can_be_chosen_and_typed():
    items = ITEMS.assign(posted="2026-01-31", title=["red hat", "hat", "cap"])
    with pytest.raises(ValueError, match=r"'posted'.*item_features"):
        read(items=items)
    found = read(items=items, item_features=["price", "title"], words="title").items
    assert found.to_dict("list") == {"price": [1.5, 2, 3], "title": [("red", "hat"), ("hat",), ("cap",)]}
    with pytest.raises(ValueError, match="The items' names are from their column 'id'"):
        read(items=ITEMS.rename(columns={"sku": "code"}).assign(id=list("xyz")))
