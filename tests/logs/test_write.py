import csv
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.logs.same import assert_same
from tfrl.logs import from_arrays, read
from tfrl.logs._format import FORMAT_VERSION
from tfrl.specs import CategoricalSpec

SUFFIXES = ["csv", "tsv.gz", "jsonl", "parquet", "zip"]


def rich_log():
    like = gymnasium.Env()
    image, position = spaces.Box(0, 255, (2, 1, 3), np.uint8), spaces.Box(np.float32([0, -np.inf]), np.inf)
    like.observation_spec = {
        "eye": image,
        "body": (position, spaces.Discrete(3, start=-1)),
        "id": CategoricalSpec([9, 4]),
    }
    like.action_spec = spaces.Box(-1, 1, (2,))
    rows = np.arange(4)
    observations = {
        "eye": np.arange(24, dtype=np.uint8).reshape(4, 2, 1, 3),
        "body": (np.float32(np.c_[rows, rows] / 3), rows % 3 - 1),
        "id": [4, 2**60 + 1, 9, 4],
    }
    extras = {"reward": [0.1, np.nan, 3, 4], "=note": ["=1+1", "", " 007", "'"], "when": rows.astype("M8[D]")}
    extras["infos"] = [{"a": [1]}, {}, None, "x"]
    arrays = observations, np.c_[rows, -rows] / 7, rows / 3, rows + 0.1, ["b", "a", "b", "a"], observations
    return from_arrays(*arrays, rows == 2, rows == 3, like=like, extras=extras)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_log_comes_back_whole(tmp_path, suffix):
    (log := rich_log()).write(tmp_path / f"log.{suffix}")
    found = read(tmp_path / f"log.{suffix}")
    assert_same(found, log)
    assert (repr(found), found.observations["body"][0].dtype) == (repr(log), np.float32)
    assert [path.name for path in tmp_path.iterdir()] == [f"log.{suffix}"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_version_opens(suffix, version):
    assert_same(read(Path(__file__).parent / f"version_{version}" / f"log.{suffix}"), rich_log())


TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=4)
TRICKY = st.sampled_from(["NA", "007", "7", "-1", "1.0", "true", "[1]", " ", "'", "\r", '"'])


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(TEXTS | TRICKY, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=5),
    st.sampled_from(SUFFIXES),
)
def test_any_text_and_any_number_come_back(tmp_path_factory, rows, suffix):
    texts, numbers = map(list, zip(*rows, strict=True))
    actions = pd.Categorical(texts)
    log = from_arrays({"text": actions}, actions, numbers, episode_ids=texts, extras={texts[0]: texts})
    log.write(path := tmp_path_factory.getbasetemp() / f"any.{suffix}")
    assert_same(read(path), log)


def test_a_spreadsheet_would_run_nothing(tmp_path):
    texts = ["=SUM(A1)", "+1", "-1", "@a", "\t=1"]
    from_arrays({"=x": texts}, texts, [-1] * 5, extras={"=y": texts}).write(tmp_path / "log.csv")
    with (tmp_path / "log.csv").open(encoding="utf-8-sig", newline="") as stream:
        cells = [cell for row in csv.reader(stream, quoting=csv.QUOTE_NONNUMERIC) for cell in row]
    assert cells.count(-1) == 5
    assert not [cell for cell in cells if isinstance(cell, str) and cell.startswith(tuple("=+-@\t"))]


def test_written_days_join_and_keep_the_first_ones_order(tmp_path):
    from_arrays(None, ["b"], [1], action_spec=CategoricalSpec(["z", "b"])).write(tmp_path / "1.csv")
    from_arrays(None, ["a"], [2]).write(tmp_path / "2.parquet")
    log = read(tmp_path)
    assert (log.actions.tolist(), log.action_spec) == (["b", "a"], CategoricalSpec(["z", "b", "a"]))


def test_a_newer_format_is_refused_and_a_failed_write_loses_nothing(tmp_path, monkeypatch):
    (log := rich_log()).write(path := tmp_path / "log.jsonl")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tfrl.logs._format._cells", lambda *_: 1 / 0)
        log.write(path)
    assert_same(read(path), log)
    path.write_text(path.read_text().replace('version\\": 2', 'version\\": 3'))
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        read(path)


def test_a_table_that_has_lost_its_header_is_refused(tmp_path):
    from_arrays(None, ["+1", "-1"], [0, 0]).write(tmp_path / "log.csv")
    (frame := pd.read_csv(tmp_path / "log.csv"))[1:].to_csv(tmp_path / "rest.csv", index=False)
    for source in (frame, tmp_path / "rest.csv"):
        with pytest.raises(ValueError, match="apostrophes"):
            read(source)


@pytest.mark.parametrize("last", ["a", "Total"])
def test_a_last_row_that_looks_like_totals_comes_back(tmp_path, last):
    (log := from_arrays(None, ["a"] * 5 + [last], [1] * 5 + [5])).write(tmp_path / "log.csv")
    assert_same(read(tmp_path / "log.csv"), log)
