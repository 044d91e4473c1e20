"""Vowpal Wabbit's logs."""

import json

import numpy as np
import pytest

import tfrl

SPORTS = {"_tag": "s1", "i": {"constant": 1}, "j": [{"topic": "sports"}, {"length": 2.5}]}
FOOD = {"_tag": "f1", "j": [{"topic": "food"}, {"_URL": "ignored"}]}


def decision(index=1, actions=(SPORTS, FOOD), cost=-1, **context):
    order = [index + 1, *(i + 1 for i in range(len(actions)) if i != index)]
    labels = {"_label_cost": cost, "_label_probability": 0.8, "_label_Action": index + 1, "_labelIndex": index}
    return labels | {"EventId": "e", "a": order, "c": {**context, "_multi": list(actions)}, "p": [0.8, 0.2]}


def read(folder, *records, **options):
    (path := folder / "log.json").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return tfrl.logs.read(path, **options)


def test_a_decision_is_a_row_and_its_actions_are_items(tmp_path):
    unlabelled = {
        key: x
        for key, x in decision(0, [FOOD, SPORTS], 0, User={"id": "12"}).items()
        if "_label" not in key[:7] or "cost" in key
    }
    log = read(tmp_path, decision(User={"id": "7", "age": 31}, _text="red socks on sale"), unlabelled)
    assert (log.actions.tolist(), log.rewards.tolist(), log.probabilities.tolist()) == (["f1"] * 2, [1, 0], [0.8] * 2)
    assert {name: x.tolist() for name, x in log.observations.items()} == {
        "User.id": ["7", "12"],
        "User.age": [31, 0],
        "text": [("red", "socks", "on", "sale"), ()],
        "candidates": [("s1", "f1"), ("f1", "s1")],
    }
    assert log.items.to_dict("index") == {
        "s1": {"i.constant": 1, "j.topic": "sports", "j.length": 2.5},
        "f1": {"i.constant": 0, "j.topic": "food", "j.length": 0},
    }
    later = read(tmp_path, decision(actions=[SPORTS, {"_tag": "new"}], User={"os": "ios"}), like=log)
    assert later.action_spec.values == ("s1", "f1", "new") and np.isnan(later.observations["User.age"]).all()


def test_actions_are_named_by_an_id_or_else_by_their_features(tmp_path):
    by_id = read(tmp_path, decision(actions=[{"A": {"id": "x", "n": 1}}, {"A": {"id": "y", "n": 2}}]))
    assert by_id.actions.tolist() == ["y"] and by_id.items.to_dict("list") == {"A.n": [1, 2]}
    alike = [{"A": {"topic": "x"}}, {"A": {"topic": "y"}}, {"A": {"topic": "x"}}]
    assert read(tmp_path, decision(2, alike)).action_spec.values == ("A.topic=x", "A.topic=y", "A.topic=x#3")


def test_the_label_may_be_an_object(tmp_path):
    log = read(tmp_path, {"_label": {"Action": 2, "Cost": 0.5, "Probability": 0.25}, "_multi": [SPORTS, FOOD]})
    assert (log.actions[0], log.rewards[0], log.probabilities[0]) == ("f1", -0.5, 0.25)


def test_many_features_that_are_1_are_a_list_of_words(tmp_path):
    log = read(tmp_path, *(decision(W={f"w{i}": 1, "all": True}) for i in range(60)))
    assert list(log.observations) == ["W.words", "candidates"] and log.observations["W.words"][3] == ("W.all", "W.w3")


def test_many_rare_numbers_are_words_with_their_sizes(tmp_path):
    def story(i):
        return {"_tag": i, "j": [{"Tags": {f"t{i}": 0.2, f"u{i}": -17, f"v{i}": 0.9}}, {"mood": i / 100}]}

    log = read(tmp_path, *(decision(actions=[story(i), story(i + 1)]) for i in range(60)))
    words = ("j.Tags.t7:0.25", "j.Tags.u7:-16", "j.Tags.v7")
    assert log.items.loc["7"].to_dict() == {"j.mood": pytest.approx(0.07), "j.words": words}
    later = read(tmp_path, decision(actions=[story(7), {"_tag": "new", "j": {"Tags": {"w": 1}}}]), like=log)
    assert later.items["j.words"][["7", "new"]].tolist() == [words, ("j.Tags.w",)]


def test_a_short_file_has_the_words_of_a_long_one(tmp_path):
    log = read(tmp_path, *(decision(W={f"w{i}": 1}) for i in range(60)))
    assert read(tmp_path, decision(W={"w3": 1}), like=log).observations["W.words"].tolist() == [("W.w3",)]
    assert read(tmp_path, decision(), like=log).observations["W.words"].tolist() == [()]
    (tmp_path / "long.json").write_text("".join(f"{json.dumps(decision(W={f'w{i}': 1}))}\n" for i in range(60)))
    read(tmp_path, decision(W={"new": 1}))
    both = tfrl.logs.read([tmp_path / "long.json", tmp_path / "log.json"]).observations
    assert list(both) == ["W.words", "candidates"] and both["W.words"][-1] == ("W.new",)


def test_an_item_that_is_offered_twice_has_both_probabilities(tmp_path):
    twice = decision(2, [SPORTS, FOOD, {"_tag": "s1"}]) | {"p": [0.8, 0.15, 0.05]}
    log = read(tmp_path, decision(0), twice)
    assert log.actions.tolist() == ["s1", "s1"] and log.probabilities == pytest.approx([0.8, 0.95])
    assert log.items["j.topic"].to_dict() == {"s1": "sports", "f1": "food"}
    with pytest.raises(ValueError, match="offers 's1' twice, but has only one of the two probabilities"):
        read(tmp_path, {key: x for key, x in twice.items() if key != "p"})


def test_slots_are_a_page(tmp_path):
    outcomes = [{"_label_cost": 0, "_a": [1, 0], "_p": [0.7, 0.3]}, {"_label_cost": -1, "_a": [0], "_p": [1]}]
    log = read(tmp_path, *({"c": {"_multi": [SPORTS, FOOD], "_slots": [{}, {}]}, "_outcomes": outcomes},) * 2)
    assert log.actions.tolist() == ["f1", "s1"] * 2 and log.positions.tolist() == [0, 1] * 2 and log.num_episodes == 2
    assert log.probabilities.tolist() == [0.7, 1] * 2 and log.rewards.tolist() == [0, 1] * 2


def test_says_what_it_leaves_out_or_cant_read(tmp_path):
    with pytest.warns(UserWarning, match="1 lines marked _skipLearn"):
        assert len(read(tmp_path, decision(), decision() | {"_skipLearn": True})) == 1
    with pytest.warns(UserWarning, match="such as 'f1' change between decisions"):
        read(tmp_path, decision(), decision(actions=[SPORTS, FOOD | {"price": 2}]))
    for wrong, message in [
        ({"c": decision()["c"]}, "in line 2 .* lacks"),
        (decision() | {"_labelIndex": 2}, "in line 2 .* takes action 3, but offers 2"),
        (decision() | {"_label_probability": 0}, "In line 2 .* must be above 0"),
        (decision(cost=None), "in line 2 .* its cost a number, but they are 1 and None"),
        (decision() | {"pdrop": 0.5}, "pdrop differs"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(tmp_path, decision(), wrong)
