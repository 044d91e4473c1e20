"""A guess at a column's role or type is right, or is an error that names the column and the option."""

import json
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

from tfrl.logs import read
from tfrl.specs import CategoricalSpec

NAN = np.nan


@pytest.fixture
def csv(tmp_path):
    def write(cells, name="x", separator=",", encoding="utf-8", **others):
        frame = pd.DataFrame({"action": "a", "reward": 1, **others, name: cells})
        frame.to_csv(tmp_path / "log.csv", sep=separator, index=False, encoding=encoding)
        return tmp_path / "log.csv"

    return write


@pytest.fixture
def jsonl(tmp_path):
    def write(cells, reward=1):
        (tmp_path / "log.jsonl").write_text(
            "\n".join(json.dumps({"x": x, "action": "a", "reward": reward}) for x in cells)
        )
        return tmp_path / "log.jsonl"

    return write


def clicks(rows=400):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"item": rng.choice(["hat", "scarf"], rows), "click": rng.integers(2, size=rows), "propensity": 0.5}
    )


@pytest.mark.parametrize("words", [{}, {"item": "action", "click": "reward"}])
@pytest.mark.parametrize(
    ("name", "option", "cells"),
    [
        ("timeout", "truncated", np.arange(400) % 100 == 7),
        ("done", "terminated", np.arange(400) % 100 == 7),
        ("episode", "episode", np.arange(400) % 5),
    ],
)
def test_a_lone_column_does_not_reshape_a_log(name, option, cells, words):
    frame = clicks().assign(**{name: cells}).rename(columns=words)
    with pytest.raises(ValueError, match=f"'{name}' .* {option}='{name}' or {option}=False"):
        read(frame)
    first = read(frame, **{option: False})
    assert (first.num_episodes, read(frame, like=first).num_episodes, list(first.extras)) == (400, 400, [name])
    assert read(frame, **{option: name}).num_episodes == 5


@pytest.mark.parametrize(
    "columns",
    [
        {"episode": [0, 1, 0, 1], "step": [0, 0, 1, 1]},
        {"episode": [0, 0, 1, 1], "done": [0, 1, 0, 1]},
        {"eps_id": [0, 1, 0, 1]},
        {"done": [0, 1, 0, 0], "obs": 0, "next_obs": 1},
    ],
)
def test_episodes_are_found_where_more_than_a_name_says_so(columns):
    assert read(clicks(4).assign(**columns)).num_episodes == 2


def test_a_state_of_the_union_and_a_kind_of_event_are_not_taken_for_roles():
    states = clicks(4).assign(state=["CA", "NY"] * 2)
    with pytest.raises(ValueError, match=r"'state' .* observation='state' or observation=False"):
        read(states)
    assert read(states, observation="state").observation_spec == CategoricalSpec(["CA", "NY"])
    events = pd.DataFrame({"item_id": [7, 9], "action": ["view", "click"], "click": [0, 1]})
    with pytest.raises(ValueError, match=r"'action', 'item_id' could be the action.*option action"):
        read(events)
    with pytest.raises(ValueError, match="'action' has events"):
        read(events.rename(columns={"item_id": "sku"}))
    assert read(events, action="item_id").actions.tolist() == [7, 9]


@pytest.mark.parametrize(
    ("name", "cell"), [("propensityScore", 0.25), ("logging_prob", 0.25), ("action_logp", np.log(0.25))]
)
def test_probabilities_are_found_in_every_format(name, cell, tmp_path):
    frame = clicks(3).drop(columns="propensity").assign(**{name: cell})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for source in (frame, *tmp_path.iterdir()):
        assert read(source).probabilities == pytest.approx([0.25] * 3)


def test_a_likely_probability_is_named():
    with pytest.warns(UserWarning, match="without probabilities, but has 'serve_prob'"):
        assert read(clicks(3).rename(columns={"propensity": "serve_prob"})).probabilities is None


@pytest.mark.parametrize(
    ("cells", "separator", "numbers"),
    [
        (["31", "", "NA", "null", "n/a", "\\N", "#N/A"], ",", [31, *[NAN] * 6]),
        (["1.5", "05", "2.25"], ",", [1.5, 5, 2.25]),
        (["2,349.30", "12.5", "1,000"], ",", [2349.3, 12.5, 1000]),
        (["2.349,30", "12,5", "1.000"], ";", [2349.3, 12.5, 1000]),
        (["2\u00a0349,3", "1'000", "-0,5"], ";", [2349.3, 1000, -0.5]),
        (["1,23,456", "12,34,567"], ",", [123456, 1234567]),
        (["50%", "12.5%", "0"], ",", [0.5, 0.125, 0]),
        (["$1,200.50", "($4.00)", "-$3"], ",", [1200.5, -4, -3]),
        (["12,50 €", "\u22123 €"], ";", [12.5, -3]),
        (["\uff11\uff12", "\u0663", "1e-2"], ",", [12, 3, 0.01]),
        (["1.234", "2.500"], ",", [1.234, 2.5]),
        (["$5", "$ -"], ",", [5, 0]),
        (["TRUE", "false", ""], ",", [1, 0, NAN]),
    ],
)
def test_numbers_are_read_as_people_write_them(csv, cells, separator, numbers):
    log = read(csv(cells, separator=separator), observation="x")
    assert log.observation_spec == tf.TensorSpec(())
    np.testing.assert_allclose(log.observations, numbers)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["1,234", "5"], ",", "row 2 .* '1,234'.*decimal"),
        (["1.234", "5"], ";", "row 2 .* '1.234'.*decimal"),
        (["1.5", "2.5", "3,5"], ";", "row 4 .* '3,5'"),
        (["50%", "20%", "50"], ",", "row 4 .* '50'"),
        (["$5", "$2", "€5"], ",", "row 4 .* '€5'"),
        (["1.5", "#DIV/0!", "2"], ",", "row 3 .* '#DIV/0!'"),
        (["2026-01-31T12:00:00Z", "2026-01-31T12:00:05Z"], ",", "'x' .* not a time.*categorical"),
        (["31/01/2026", "01/02/2026"], ",", "'x' .* not a time"),
        (["1767225600000000000", "1767312000000000000"], ",", "'x' .* may be a time.*numeric"),
        (["1767225600000000", "1767312000000000"], ",", "'x' .* may be a time"),
        (["1767225600000001", "1767225600000002"], ",", "'x' .* may be a time"),
        (["Mon, 05 Jan 2026 10:00:00 GMT"], ",", "not a time"),
        (["13:05:10", "13:05:11"], ",", "not a time"),
        (["Jan 5, 2026", "05-Jan-26", "05.01.26"], ",", "not a time"),
        ([f"{i}.5 kg" for i in range(13)], ",", "without its unit"),
        (["0.12", "T", "0.5"], ",", "row 3 .* 'T'"),
        (["1.5", "2.5", *["unknown"] * 3], ",", "row 4 .* 'unknown'"),
        (["1.234", "987"], "\t", "'1.234'.*decimal"),
        (["1.23457E+15", "1.23458E+15"], ",", "all its digits"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_doubtful_feature_is_refused(csv, cells, separator, message):
    with pytest.raises(ValueError, match=message):
        read(csv(cells, separator=separator), observation="x")


def test_options_and_other_columns_settle_a_doubt(csv):
    def values(path, **options):
        return read(path, observation="x", **options).observations.tolist()

    assert [values(csv(["1,234"]), decimal=mark) for mark in ".,"] == [[1234], [1.234]]
    assert values(csv(["1.234", "5"], separator=";", propensity="0,5")) == [1234, 5]
    assert values(csv(["1,234", "5"], propensity="0.5")) == [1234, 5]
    assert (values(csv(["01", "12"])), values(csv(["01", "12"]), numeric="x")) == (["01", "12"], [1, 12])
    assert values(csv(["-1001234567890123", "-1001234567890124"])) == [-1001234567890123, -1001234567890124]
    times = read(csv(["1767225600000000", "1767312000000000"], "time_us"), observation="time_us")
    assert times.observation_spec == tf.TensorSpec(())
    for doubtful, options in [({"separator": ";", "tags": "1,2"}, {}), ({"reward": "12.5"}, {"decimal": ","})]:
        with pytest.raises(ValueError, match="decimal"):
            values(csv(["1.234"], **doubtful), **options)
    assert values(csv(["2026-01-31"]), categorical="x") == ["2026-01-31"]
    days = pd.date_range("2026-01-01", periods=2)
    for cells in (days, days - days[0], days.to_period("M"), days.time):
        with pytest.raises(ValueError, match="not a time"):
            values(clicks(2).assign(x=cells))


def test_json_numbers_do_not_become_categories(jsonl):
    np.testing.assert_equal(read(jsonl([12.5, "n/a", None, "3"]), observation="x").observations, [12.5, NAN, NAN, 3])
    with pytest.raises(ValueError, match=r"line 2 .* 'unknown'"):
        read(jsonl([12.5, "unknown"]), observation="x")
    with pytest.raises(ValueError, match=r"line 1 .* '41'.*numeric.*categorical"):
        read(jsonl(["41", "35"]), observation="x")
    assert read(jsonl(["41", "35"]), observation="x", numeric="x").observations.tolist() == [41, 35]
    assert read(jsonl(["41", "35"], reward="1"), observation="x").observations.tolist() == [41, 35]  # All is quoted.


@pytest.mark.parametrize(
    ("cells", "arms"),
    [
        (["9.99", "14.99", "19.90"], ["14.99", "19.9", "9.99"]),
        (["9,99", "14,99", "20"], ["14.99", "20", "9.99"]),
        (["0%", "10%"], ["0%", "10%"]),
        (["1,001", "1,001,002"], [1001, 1001002]),
        (["12e34", "56e78"], ["12e34", "56e78"]),
        (["+351912345678", "351912345678"], ["+351912345678", "351912345678"]),
        (["10.100.100.101", "100.200.300"], ["10.100.100.101", "100.200.300"]),
        (["9.99", "free"], ["9.99", "free"]),
        (["none", "1", "2"], ["1", "2", "none"]),
    ],
)
def test_arms_keep_their_names_from_day_to_day(csv, cells, arms):
    log = read(path := csv(cells * 2, "action"))
    assert log.action_spec == read(path, like=log).action_spec == CategoricalSpec(arms)


@pytest.mark.parametrize("blank", ["NULL", "\\N"])
def test_a_databases_blank_is_no_arm(csv, blank):
    with pytest.raises(ValueError, match=r"row 4 .* 'action'"):
        read(csv(["1", "2", blank], "action"))


def test_arms_that_would_be_merged_are_refused(csv):
    with pytest.raises(ValueError, match=r"'1\.10'.*categorical"):
        read(path := csv(["1.1", "1.10", "1.2"] * 2, "action"))
    assert read(path, categorical="action").action_spec == CategoricalSpec(["1.1", "1.10", "1.2"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("before", [0, 30_000])
def test_text_keeps_its_letters(csv, encoding, before):
    path = csv(["Lisboa"] * before + ["Côte d\u2019Ivoire", "5 € off"], encoding=encoding)
    assert read(path, observation="x").observations[-2:].tolist() == ["Côte d\u2019Ivoire", "5 € off"]


def test_an_accent_has_one_spelling_and_an_arm_may_be_called_total(csv, jsonl):
    for path in (csv(["Perú", "Peru\u0301"]), jsonl(["Perú", "Peru\u0301"])):
        assert read(path, observation="x").observation_spec == CategoricalSpec(["Perú"])
    assert read(csv(["Total", "Shell", "Total"], "action", note=None)).actions.tolist() == ["Total", "Shell", "Total"]
    assert len(read(csv(["BP", "Shell", "Total"], "action"))) == 3
    assert len(read(csv(["Alien", "Heat", "Total Recall"], "action", note=None))) == 3


def test_a_workbook_with_notes_totals_and_formulas(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "log.xlsx"
    book.active.append(["Read me first"])
    for name in ("May", "June"):
        sheet = book.create_sheet(name)
        for row in (["Clicks"], [], ["item", "click", "age"], ["007", 1, 31], [7, 0, None], ["Total", 1, 31]):
            sheet.append(row)
        book.save(path)
        log = read(path, observation="age", sheet=None if name == "May" else name)
        np.testing.assert_equal((log.actions, log.rewards, log.observations), (["007", "7"], [1, 0], [31, NAN]))
    with pytest.raises(ValueError, match=r"sheets 'May', 'June'. Name one as the option sheet"):
        read(path)
    book["June"]["C5"] = "=C4+1"
    book.save(path)
    with pytest.raises(ValueError, match=r"formula in C5 .* has no value"):
        read(path, sheet="June")


@pytest.mark.parametrize("footer", ["Total général;;10", "Ergebnis;800;10", "Total;;10\nAverage;40;0,5", "(20 rows)"])
def test_totals_are_no_arm_in_any_words(tmp_path, footer):
    rows = "item;age;click\n" + "a;40;1\nb;40;0\n" * 10
    (path := tmp_path / "log.csv").write_text(rows + footer, "utf-8")
    assert len(read(path)) == 20
    path.write_text(rows + "Yhteensä;;10", "utf-8")
    with pytest.raises(ValueError, match=r"Row 22 .* has the sum of the rows above"):
        read(path)


@pytest.mark.parametrize(
    "text",
    [
        ",item,click,brand\nu0,a,True,BP\nu1,b,False,Total\n",
        ",item,click,brand\nu0,a,yes,BP\nu1,b,no,Total\n",
        '"item" "click" "note"\n"1" "a" 1 "red, big"\n"2" "b" 0 "x"\n',
        "Report,Clicks\nExported by,Ann\n\nitem,click,age\na,1,3\nb,0,4\n",
        "Clicks, Berlin, January\n\nitem,click,age\na,1,3\nb,0,4\n",
        "# item,click,os\na,1,ios\nb,0,web\n",
        "item,age,click,brand\na,3,1,BP\nb,,0,Total\n",
    ],
)
def test_the_header_is_found_and_no_row_is_lost(tmp_path, text):
    (tmp_path / "1.csv").write_text(text)
    (tmp_path / "2.csv").touch()
    log = read(tmp_path)
    assert (log.actions.tolist(), log.rewards.tolist()) == (["a", "b"], [1, 0])


def test_a_null_object_and_a_field_that_a_file_leaves_out_are_blanks(tmp_path):
    for name, contexts in [("1", [{"age": 31, "os": "ios"}, None]), ("2", [{"os": "web"}])]:
        lines = (json.dumps({"context": context, "arm": 0, "reward": 0}) for context in contexts)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    np.testing.assert_equal(read(tmp_path).observations, {"age": [31, NAN, NAN], "os": ["ios", "", "web"]})


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="Arrow has had the type since 18.")
def test_a_uuid_is_its_text(tmp_path):
    table = pa.table({"item": pa.array([uuid.UUID(int=2**127).bytes], pa.uuid()), "click": [1]})
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    assert read(tmp_path).actions.tolist() == ["80000000-0000-0000-0000-000000000000"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Total,1\nBP,4,0\n", "Row 3 .* has 2 cells"),
        ("Total Recall,1\n", "Row 3 .* has 2 cells"),
        ("BP,4,0\nTotal,,5\n", "Row 4 .* may be totals"),
    ],
)
def test_a_row_that_may_be_data_is_not_dropped_as_totals(tmp_path, rows, message):
    (path := tmp_path / "log.csv").write_text("item,age,reward\nShell,3,1\n" + rows)
    with pytest.raises(ValueError, match=message):
        read(path)
