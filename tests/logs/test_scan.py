"""Logs that are read piece by piece."""

import functools
import json

import numpy as np
import pandas as pd
import pytest

import tfrl
from tfrl.bandits import LinUCB
from tfrl.cli import main
from tfrl.logs import read, scan

OPTIONS = {"observation": ["age", "country"]}


@pytest.fixture(autouse=True)
def a_piece_for_each_file(monkeypatch):
    monkeypatch.setattr("tfrl.logs._scan._PIECE_BYTES", 1)


def day(number, rows=300):
    rng = np.random.default_rng(number)
    frame = pd.DataFrame(
        {"age": rng.normal(40, 9, rows).round(), "country": [f"c{i % (2 + number)}" for i in range(rows)]}
    )
    frame = frame.assign(
        item=rng.integers(2 + number, size=rows), propensity=1 / (2 + number), new=rng.uniform(0.2, 0.4, rows)
    )
    frame["user_id"] = rng.integers(40, size=rows)
    frame.loc[: number * 9 - 1, ["age", "user_id"]] = np.nan
    return frame.assign(click=1 * (rng.random(rows) < frame.user_id.fillna(9) / 40))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "days").mkdir()
    day(0).to_parquet(folder / "0.parquet")
    day(0)[:0].to_csv(folder / "1.csv", index=False)
    day(1).to_csv(folder / "2.csv", index=False)
    day(2).to_json(folder / "3.jsonl", orient="records", lines=True, double_precision=15)
    return folder


@pytest.mark.slow
def test_a_bandit_learns_from_pieces_what_it_does_from_the_whole(folder):
    pieces, whole = scan(folder, progress=False, **OPTIONS), read(folder, **OPTIONS)
    assert ([len(piece) for piece in pieces], pieces.action_spec) == ([300] * 3, whole.action_spec)
    bandits = [LinUCB(whole.observation_spec, 2, forgetting=0.5) for _ in range(2)]
    for bandit, log in zip(bandits, (pieces, whole), strict=True):
        tfrl.train_offline(bandit, log, progress=False, callbacks=lambda _, m: m.env_steps != 400, callback_every=400)
        assert int(bandit.env_steps) == 400
        for _ in range(2):
            tfrl.train_offline(bandit, log, progress=False)
        assert int(bandit.env_steps) == 900
    np.testing.assert_allclose(*(bandit.predict(day(3)) for bandit in bandits), atol=1e-9)
    assert tfrl.ope.compare(pieces, {"new": bandits[0].policy})._grounds["new"] == "it was trained on these rows"


def test_a_bad_row_in_the_last_piece_changes_nothing(folder):
    day(3).assign(click=2).to_csv(folder / "4.csv", index=False)
    bandit = tfrl.bandits.BernoulliThompson(2)
    with pytest.raises(ValueError, match="takes rewards from 0 to 1"):
        tfrl.train_offline(bandit, scan(folder), progress=False)
    assert (int(bandit.env_steps), bandit.problem.arms) == (0, 2)
    day(3).drop(columns="propensity").to_csv(folder / "4.csv", index=False)
    with pytest.raises(ValueError, match=r"Only some files have a column for the probability.*4\.csv"):
        scan(folder)


def assert_same_metrics(found, expected):
    for name, metrics in expected.items():
        assert found[name].pop("warnings") == metrics.pop("warnings")
        assert found[name] == pytest.approx(metrics)


def test_estimates_from_pieces_are_those_from_the_whole(folder, capsys):
    pieces, whole = scan(folder, **OPTIONS), read(folder, **OPTIONS)
    for policy in (
        tfrl.policies.UniformPolicy(whole.observation_spec, tfrl.specs.DiscreteSpec((), "int64", 0, 4)),
        whole.extras["new"],
    ):
        found, expected = (
            tfrl.ope.compare(pieces, {"p": policy}),
            tfrl.ope.compare(whole, {"p": policy}, 1, ["is", "wis"]),
        )
        assert (found.cluster, found.verdicts) == ("user_id", expected.verdicts)
        assert_same_metrics(found.metrics["p"], expected.metrics["p"])
    assert main(["ope", str(folder), "--policy", "new", "--estimators", "is", "--json"]) == 0
    out, err = capsys.readouterr()
    rows = pd.concat(map(day, range(3)))
    assert json.loads(out)["is"]["v_target"] == pytest.approx(np.mean(rows.new / rows.propensity * rows.click))
    assert "Judging: 100%" in err
    with pytest.raises(ValueError, match="whole log in memory"):
        tfrl.ope.compare(pieces, {"p": policy}, estimators=["dr"])


@pytest.mark.parametrize("columns", [["episode", "step"], ["terminated", "truncated"]])
def test_an_episode_may_go_on_in_the_next_file(tmp_path, columns):
    rng, steps = np.random.default_rng(0), np.arange(60)
    marks = pd.DataFrame({"episode": steps // 4, "step": steps % 4, "terminated": steps % 4 == 3, "truncated": False})
    frame = marks[columns].assign(action=rng.integers(2, size=60), reward=rng.random(60), propensity=0.5)
    frame[:22].to_csv(tmp_path / "1.csv", index=False)
    frame[22:].to_csv(tmp_path / "2.csv", index=False)
    estimator = tfrl.ope.WeightedImportanceSampling(rng.uniform(0.3, 0.7, 60), 0.9)
    found, expected = (estimator.estimate(log).metrics for log in (scan(tmp_path), read(frame)))
    assert found["episodes"] == 15
    assert_same_metrics({"": found}, {"": expected})


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "again"), [(300, False), (300, True), (400, True)])
def test_training_that_was_stopped_goes_on_as_one_call(folder, stop, again):
    pieces = scan(folder, progress=False, **OPTIONS)
    broken, whole = (LinUCB(pieces.observation_spec, 4, forgetting=0.5) for _ in range(2))
    fit = functools.partial(tfrl.train_offline, log=pieces, progress=False, again=again)
    for bandit in (broken, whole):
        bandit.update(day(5), 0 * day(5).click, day(5).click)
    fit(broken, callbacks=lambda _, metrics: metrics.env_steps < 300 + stop, callback_every=100)
    assert int(broken.env_steps) == 300 + stop
    for bandit in (broken, whole):
        fit(bandit)
        assert int(bandit.env_steps) == 1200
    np.testing.assert_allclose(broken.predict(day(3)), whole.predict(day(3)), atol=1e-9)


def test_a_column_that_is_blank_at_first_gets_the_type_that_it_has_later(folder):
    day(0).assign(country=None).to_parquet(folder / "0.parquet")
    assert set(scan(folder, **OPTIONS).observation_spec["country"].values) == {"", "c0", "c1", "c2", "c3"}
