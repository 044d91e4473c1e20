"""A bandit learns each row of a log once, and rows that merely look alike all count."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import build, contexts, rows
from tfrl.cli import main
from tfrl.internal.ledger import ledger
from tfrl.logs import from_arrays, read

KINDS = ["alike", "timed", "distinct"]  # Six kinds of row; the same with a time; with a number as the context.


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()


def day(kind, count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=count) * (kind == "distinct"), "item": rng.integers(3, size=count)})
    frame["click"] = 1 * (rng.random(count) < 0.2 + 0.2 * frame.item)
    return frame.assign(time=1.7e9 + seed * 86_400 + np.arange(count)) if kind == "timed" else frame


def shuffled(frame):
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


class Job:
    """Fits one bandit on one log after another, and says how many rows each added."""

    def __init__(self):
        self.bandit = build("LinUCB", tf.TensorSpec(()), 3)

    def __call__(self, source, **options):
        before = int(self.bandit.env_steps)
        log = source if isinstance(source, tfrl.logs.Log) else read(source, observation="x")
        tfrl.train_offline(self.bandit, log, progress=False, **options)
        return int(self.bandit.env_steps) - before

    def has_learnt(self, *frames):
        once, frame = build("LinUCB", tf.TensorSpec(()), 3), pd.concat(frames)
        once.update(frame.x, frame.item, frame.click)
        return np.allclose(self.bandit.predict([-1.0, 2.0]), once.predict([-1.0, 2.0]), atol=1e-9)


@pytest.fixture
def fit():
    return Job()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_log_given_twice_in_another_order_or_grown(fit, kind):
    first, more = day(kind, 200, 0), day(kind, 100, 1)
    grown = pd.concat([first, more])
    assert [fit(first), fit(first), fit(shuffled(first)), fit(grown), fit(shuffled(grown))] == [200, 0, 0, 100, 0]
    assert fit.has_learnt(grown)
    assert fit(grown, again=True) == 300 and fit.has_learnt(grown, grown)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_whose_files_come_grow_and_go(fit, kind):
    days, added = [day(kind, 150, seed) for seed in range(4)], []
    for name, frame in [("b", days[0]), ("c", days[1][:100]), ("a", days[2]), ("c", days[1]), ("b", shuffled(days[0]))]:
        frame.to_csv(f"logs/{name}.csv", index=False)
        added.append(fit("logs"))
    Path("logs/a.csv").unlink()
    days[3].to_csv("logs/d.csv", index=False)
    assert [*added, fit("logs"), fit(shuffled(pd.concat(days)))] == [150, 100, 150, 50, 0, 150, 0]
    assert fit.has_learnt(*days)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_exports_that_overlap_and_parts_of_a_log(fit, kind):
    frame = day(kind, 1000, 0)
    assert [fit(frame[200:500]), fit(frame[400:700]), fit(frame[100:300]), fit(frame[450:600])] == [300, 200, 100, 0]
    assert fit(frame) == 400 and fit.has_learnt(frame)


@pytest.mark.parametrize("kind", KINDS)
def test_the_parts_of_a_split(fit, kind):
    first, second = (log := read(day(kind, 300, 0), observation="x")).split(0.5, seed=0)
    assert [fit(first), fit(log), fit(second), fit(log.split(0.1, seed=1)[0])] == [150, 150, 0, 0]


@pytest.mark.parametrize("kind", KINDS[1:])
def test_rows_that_can_be_told_apart_are_known_in_any_order(fit, kind):
    frame = shuffled(day(kind, 300, 0))
    assert [fit(frame[:200].sort_index(ascending=False)), fit(shuffled(frame[100:]))] == [200, 100]
    assert fit.has_learnt(frame)


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [lambda x: x, lambda x: x.sort_values(["item", "click"])], ids=["as is", "sorted"])
def test_fresh_days_of_look_alike_rows_all_count(fit, arrange):
    sizes = [300, 300, 3000, 20, 300, 1000, 8, 300, 50, 50]
    assert [fit(arrange(day("alike", size, seed))) for seed, size in enumerate(sizes)] == sizes


def test_so_do_equal_rows_in_one_log_on_another_day_or_at_other_times(fit):
    dull = pd.DataFrame({"x": 0, "item": np.arange(300) % 3, "click": 0})
    for name in "ab":
        dull.to_csv(f"logs/{name}.csv", index=False)
        assert [fit(f"logs/{name}.csv"), fit("logs")] == [300, 0]
    timed = day("timed", 300, 0)
    assert [fit(timed), fit(timed.assign(time=timed.time + 86_400))] == [300, 300]


def test_so_do_customers_who_come_every_day(fit):
    """Nearly every row of the second day equals one of the first."""
    customers = day("distinct", 1000, 0)
    days = [customers.assign(click=1 * (np.random.default_rng(seed).random(1000) < 0.01)) for seed in range(2)]
    assert [fit(days[0]), fit(days[1]), fit(shuffled(days[1]))] == [1000, 1000, 0]


def test_and_some_who_come_back_to_the_same_arm(fit):
    customers, rng = day("distinct", 5000, 0), np.random.default_rng(0)
    for _ in range(12):
        log = read(
            customers.sample(500, random_state=rng).assign(click=rng.random(500) < 0.01, propensity=0.97),
            observation="x",
        )
        assert "trained" not in str(tfrl.ope.compare(log, {"": fit.bandit.policy}, estimators=["is"]))
        assert fit(log) == 500


def test_and_the_days_of_an_experiment_with_equal_arms(fit):
    rng = np.random.default_rng(0)
    days = [
        pd.DataFrame({"x": 0, "item": rng.permutation(300) % 3, "click": rng.random(300) < 0.003}) for _ in range(20)
    ]
    assert list(map(fit, days)) == [300] * 20


def test_an_export_that_differs_in_small_ways(fit):
    frame = day("alike", 1200, 0).assign(time=pd.date_range("2026-01-01", periods=1200, freq="61s"))
    frame["session"] = [bytes([255, i % 256]) for i in range(1200)]
    assert fit(frame[:1000].assign(exported_at="Monday", row=range(1000))) == 1000
    frame.loc[frame.click.idxmin(), "click"] = 1  # It came late.
    shuffled(frame).assign(exported_at="Tuesday", row=range(1200)).to_csv("export.csv", index=False)
    assert fit("export.csv") == 201


def test_a_sorted_file_of_categories_that_grew(fit):
    frame = day("alike", 500, 0).assign(x=np.random.default_rng(1).integers(100, size=500))
    assert [fit(frame[:300].sort_values("x")), fit(frame.sort_values("x"))] == [300, 200] and fit.has_learnt(frame)


def test_rows_from_update_are_known_too_and_a_checkpoint_takes_the_record_back(fit):
    frame, checkpoint = day("distinct", 100, 0), tf.train.Checkpoint(bandit=fit.bandit)
    blank = checkpoint.save("blank")
    for row in frame[:60].itertuples():
        fit.bandit.update(row.x, row.item, row.click)
    assert fit(frame) == 40 and fit.has_learnt(frame)
    full = checkpoint.save("full")
    checkpoint.restore(blank)
    assert fit(frame[:50]) == 50
    checkpoint.restore(full)
    assert fit(frame) == 0


def test_old_logs_are_known_whole_and_a_part_of_one_is_refused(fit, monkeypatch):
    monkeypatch.setattr(ledger, "_IN_FULL", 1000)
    days = [day("distinct", 1000, seed) for seed in range(3)]
    assert [fit(days[0]), fit(days[1]), fit(shuffled(days[0])), fit(pd.concat(days))] == [1000, 1000, 0, 1000]
    with pytest.raises(ValueError, match="has learnt some of these rows"):
        fit(shuffled(days[0])[:500])
    assert fit.has_learnt(*days) and len(fit.bandit.ledger.to_arrays()["fingerprints"]) < 1000


def test_the_command_line_says_what_it_skipped(capsys):
    found = []
    for seed, command in enumerate(["bernoulli-thompson logs --out shop", "shop logs"]):
        day("alike", 200 - 100 * seed, seed).to_csv(f"logs/{seed}.csv", index=False)
        assert main(["fit", *command.split(), "--json"]) == 0
        found.append(json.loads((output := capsys.readouterr()).out))
    assert [(one["rows"], one["total_rows"]) for one in found] == [(200, 200), (100, 300)]
    assert "had learnt 200 of these rows already" in output.err


def test_a_bandit_of_format_1_knows_the_log_that_it_learnt():
    """The fixture is `build("LinUCB")` after `train_offline` on `rows(300)`, saved by tfrl 0.1.0."""
    shutil.copytree(Path(__file__).parent / "fitted_in_format_1", "old")
    bandit, whole = tfrl.load("old"), build("LinUCB")
    grown = [np.concatenate(pair) for pair in zip(rows(300), rows(100, seed=1), strict=True)]
    for log in (from_arrays(*rows(300)), from_arrays(*grown)):
        tfrl.train_offline(bandit, log, progress=False)
    whole.update(*grown)
    assert int(bandit.env_steps) == 400
    np.testing.assert_allclose(bandit.predict(contexts(4)), whole.predict(contexts(4)), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_sorted_export_that_gains_rows_in_the_middle_adds_only_those(fit, kind):
    days = [day(kind, 400, 0), day(kind, 100, 1)]
    for count in (1, 2):
        pd.concat(days[:count]).sort_values("item", kind="stable").to_csv("logs/all.csv", index=False)
        assert fit("logs/all.csv") == len(days[count - 1])
    assert fit.has_learnt(*days)
    day(kind, 600, 2).sort_values("item", kind="stable").to_csv("logs/all.csv", index=False)
    assert fit("logs/all.csv") == 600
