import csv
import gzip
import io
import json
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.logs.same import assert_same
from tfrl.logs import from_arrays, read
from tfrl.specs import CategoricalSpec

HEADER = "age,country,item,click,propensity\n"
ROWS = "31,PT,007,1,0.5\n45.5,NA,7,0,0.25\n20,None,007,0,0.125\n"
CLEAN = HEADER + ROWS
FEATURES = {"observation": ["age", "country"]}
EXPECTED = from_arrays(
    {"age": [31, 45.5, 20], "country": ["PT", "NA", "None"]}, ["007", "7", "007"], [1, 0, 0], [0.5, 0.25, 0.125]
)
FRAME = pd.DataFrame(
    {**EXPECTED.observations, "item": EXPECTED.actions, "click": [1, 0, 0], "propensity": EXPECTED.probabilities}
)


@pytest.fixture
def save(tmp_path):
    def write(content, name="log.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (("\n" + HEADER + "\n" + ROWS).replace("\n", ",,\n") + "\n\n", {}),
        ("\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.split()), {}),
        (HEADER.upper().replace("PROPENSITY", "Propensity Score") + ROWS, {}),
        (CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"), {}),
        (CLEAN.replace(",1,", ",yes,").replace(",0,", ",no,"), {}),
        (CLEAN.replace(",1,", ",t,").replace(",0,", ",f,"), {}),
        (CLEAN.replace("0.5", "50%").replace("0.25", "25%").replace("0.125", "12.5 %"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {}),
        (CLEAN.replace(",", "||"), {"separator": "||"}),
        (CLEAN.replace(",", ", ").replace("PT", '"PT"'), {}),
        ("Clicks in May\n\n" + CLEAN, {}),
        ("Clicks in May,,,,\nRows,3,,,\n,,,,\n" + CLEAN, {}),
        ("Customer,,Offer,Outcome,\n" + CLEAN, {}),
        ("# Exported by a, b, c, d, e and f\n# Source: shop\n" + HEADER + "# Monday\n" + ROWS + "# End,,,,\n", {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        ("```csv\n" + CLEAN + "```\n", {}),
        (CLEAN + "96.5,,Total,1,0.875\n", {}),
        (CLEAN + "96.5,all,Grand Total,1,0.875\n\n", {}),
        (CLEAN + "Total,3 rows\n", {}),
        (HEADER + ROWS.replace("\n", ",\n"), {}),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(save, content, options):
    assert_same(read(save(content), **FEATURES, **options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.25", "25%"), "row 3 of .*'propensity' is '25%'.*percentages"),
        (CLEAN.replace("7,0,", "7,,", 1), "row 3 of .*'click' is blank"),
        (HEADER + "\n\n" + ROWS.replace("0.125", "0"), "row 6 of .*'propensity' is 0.0"),
        (CLEAN.replace("45.5", "about 45"), "row 3 of .*'age' is 'about 45'.*categorical"),
        (CLEAN.replace("0.25", "0,25"), "Row 3 of .* has 6 cells, but the header has 5"),
        (HEADER + ROWS.replace("\n", ",9\n"), "Row 2 of .* has 6 cells"),
        (
            "Clicks\n\n# Of May\n" + HEADER + "# None on Monday\n" + ROWS.replace("0.25", "2"),
            "row 7 of .*'propensity' is 2",
        ),
        (HEADER + "years,,,-,-\n" + ROWS, "row 2 of "),
        (CLEAN.replace("NA,", ""), "Row 3 of .* has 4 cells"),
        (
            CLEAN.replace("PT", '"PT').replace("None", 'No"ne'),
            "row 2 of .* opens a quote that takes in the next 2 rows",
        ),
        (CLEAN.replace("007", "8").replace(",7,", ",#N/A,"), "row 3 of .*'item' is '#N/A'"),
        (CLEAN.replace("007", "1.23457E+15"), "row 2 of .*all its digits"),
        (CLEAN + CLEAN, "row 5 of"),
        (CLEAN.replace("country", "age"), "two columns named 'age'"),
        (CLEAN.replace("click", "bought"), "reward, so name it. The columns are 'age', 'country', 'item', 'bought'"),
        (CLEAN.replace("age", "ages"), "Did you mean 'ages'"),
        (
            CLEAN.replace("PT", "Москва").encode("cp1251"),
            "can't be read as UTF-8, UTF-16 or Windows-1252 text.*encoding",
        ),
        (HEADER, "has no rows"),
        ("", "is empty"),
    ],
)
def test_what_is_wrong_with_a_csv_is_named(save, content, message):
    with pytest.raises(ValueError, match=message):
        read(save(content), **FEATURES)


def test_every_format_and_container_gives_the_same_log(tmp_path, save):
    FRAME.to_parquet(tmp_path / "log.parquet")
    FRAME.to_csv(tmp_path / "log.csv.zip", index=False)
    FRAME.to_excel(tmp_path / "log.xlsx", index=False, startrow=2, startcol=1)
    lines = FRAME.to_json(orient="records", lines=True)
    first, *rest = ROWS.splitlines(keepends=True)
    parts = {"part-2.csv": HEADER + first, "part-10.csv": HEADER + "".join(rest), "part-11.csv": HEADER, "_SUCCESS": ""}
    with zipfile.ZipFile(tmp_path / "parts.zip", "w") as archive:
        for name, content in parts.items():
            archive.write(save(content, f"parts/{name}"), name)
        archive.writestr("__MACOSX/._part-2.csv", b"\0\5")
    sources = [FRAME, FRAME.convert_dtypes(), save(lines, "a.jsonl"), save(FRAME.to_json(orient="records"), "a.json")]
    sources += [save(gzip.compress(lines.encode()), "a.jsonl.gz"), save(CLEAN.replace(",", "\t"), "a.tsv")]
    for source in [
        *sources,
        *(tmp_path / name for name in ("log.parquet", "log.xlsx", "log.csv.zip", "parts", "parts.zip")),
    ]:
        assert_same(read(source, **FEATURES), EXPECTED)


def test_a_file_that_does_not_belong_is_named(save):
    folder = save(CLEAN, "days/1.csv").parent
    odd = save("item,price\n7,3\n", "days/items.csv")
    with pytest.raises(ValueError, match=r"items\.csv lacks the column 'click'"):
        read(folder)
    odd.rename(folder / "2.pkl")
    with pytest.raises(ValueError, match=r"2\.pkl is no kind of log"):
        read(folder)


@pytest.mark.parametrize("late", ["007", "sku-1"])
def test_an_id_keeps_its_spelling_however_late_it_comes(save, late):
    log = read(save("action,reward,obs,note\n" + "7,0,1,2\n" * 2000 + f"{late},1,01,02\n"))
    assert log.action_spec == CategoricalSpec(sorted(["7", late]))
    assert (log.observations[-1], log.extras["note"][-1]) == ("01", "02")


def test_ids_above_two_to_the_53_are_exact(save):
    ids = [2**53 + 1, 2**53 + 2, 2**53 + 1]
    records = [{"eps_id": i, "action": i, "reward": 0, "user": i} for i in ids]
    frame = pd.DataFrame(records)
    text = frame.to_csv(index=False) + "\n"
    for source in (frame, save(text), save("\n".join(map(json.dumps, records)), "log.jsonl")):
        log = read(source, observation="user")
        assert log.actions.tolist() == log.episode_ids.tolist() == log.observations.tolist() == ids
        assert log.observation_spec == CategoricalSpec(ids[:2])


def test_like_decides_the_types_and_lends_the_names(save):
    names = {"observation": ["zip", "size"], "action": "sku", "reward": "paid"}
    first = read(save("zip,size,sku,paid\n007,1.10,NA,1\n12,2,5,0\n"), categorical="size", **names)
    second = read(save("paid,sku,size,zip\n1,5,1.1,12\n0,3,1.10,7\n"), like=first)
    assert second.action_spec == CategoricalSpec(["5", "NA", "3"])
    assert second.observation_spec["zip"] == CategoricalSpec(["007", "12", "7"])
    assert second.observations["size"].tolist() == ["1.1", "1.10"]


def test_observations_come_from_numbered_columns_lists_patterns_and_objects(save):
    frame = pd.DataFrame({"action": [0, 1], "reward": 0, **{f"obs_{i}": [i, -i] for i in (10, 2, 1)}})
    frame = frame.join(frame.iloc[:, 2:].add_prefix("next_") + 1)
    log = read(frame)
    assert (log.observations.tolist(), log.observation_spec) == ([[1, 2, 10], [-1, -2, -10]], tf.TensorSpec([3]))
    assert (log.next_observations == log.observations + 1).all()
    assert read(frame, observation="obs_1*").observations.tolist() == [[10, 1], [-10, -1]]
    assert read(frame, observation=False).observations is None
    assert read(save('state,action,reward\n"[1, 2.5]",0,0\n"[3, 4]",1,0\n')).observations.tolist() == [[1, 2.5], [3, 4]]
    nested = read(save('{"context": {"age": 3, "os": "ios"}, "arm": 0, "reward": 1}', "log.jsonl"))
    assert nested.observation_spec == {"age": tf.TensorSpec(()), "os": CategoricalSpec(["ios"])}


@pytest.mark.parametrize(("steps", "message"), [([0, 1, 1, 2], "repeats that of row 1"), ([0, 1, 2, 4], "leaves out")])
def test_steps_that_repeat_or_are_missing_are_refused(steps, message):
    with pytest.raises(ValueError, match=message):
        read(pd.DataFrame({"episode": "a", "step": steps, "action": 0, "reward": 0}))


def test_two_candidates_for_a_role_are_refused():
    with pytest.raises(ValueError, match="'reward', 'rewards' could be the reward"):
        read(pd.DataFrame({"action": [0], "reward": 0, "rewards": 1}))


def test_columns_that_cannot_be_named_so():
    frame = pd.DataFrame({"x": [0], "action": 0, "reward": 0})
    with pytest.raises(TypeError, match=r"not a dict.*from_arrays"):
        read(frame, observation={"x": "x"})
    with pytest.raises(ValueError, match="add a column of zeros"):
        read(frame, reward=False)


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, save, monkeypatch):
    monkeypatch.setattr("tfrl.logs._sources._ALLOWANCE", 1000)
    text = b"action,reward\n" + b"0,0\n" * 10**6
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", text)
    pd.DataFrame({"action": np.zeros(10**6, int), "reward": 0}).to_parquet(tmp_path / "log.parquet")
    for path in (save(gzip.compress(text), "log.csv.gz"), tmp_path / "log.zip", tmp_path / "log.parquet"):
        with pytest.raises(ValueError, match=r"unpacks past the limit.*max_bytes"):
            read(path)
        assert len(read(path, max_bytes=10**7)) == 10**6


@pytest.mark.parametrize("name", ["log.csv.gz", "log.zip", "log.parquet", "log.jsonl", "log.xlsx"])
def test_a_damaged_file_is_named(save, name):
    with pytest.raises(ValueError, match=name):
        read(save(gzip.compress(CLEAN.encode())[:30], name))


def test_a_missing_extra_is_named(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ModuleNotFoundError, match="extra 'excel'"):
        read(save("", "log.xlsx"))


def test_episode_ids_may_be_folders_or_an_index(tmp_path):
    frame = pd.DataFrame({"episode": ["a/b", "c", "c"], "action": 0, "reward": [1, 2, 3]})
    frame.to_parquet(tmp_path, partition_cols=["episode"], index=False)
    for source in (tmp_path, frame.set_index("episode")):
        assert_same(read(source), read(frame))


def test_like_keeps_a_vectors_order_and_misses_no_column():
    frame = pd.DataFrame({"u_age": [30], "u_income": 1000, "u_click": 1, "action": 0})
    first = read(frame, observation="u_*", reward="u_click")
    assert first.observations.tolist() == [[30, 1000]]
    turned = frame.iloc[:, ::-1]
    assert_same(read(turned, observation="u_*", like=first), first)
    assert_same(read(turned.rename(columns=str.upper), like=first), first)
    assert from_arrays(turned[["u_income", "u_age"]], [0], [1], like=first).observations.tolist() == [[30, 1000]]
    with pytest.raises(ValueError, match="Expected the observation in 'u_age', 'u_income'"):
        read(frame.drop(columns="u_age"), like=first)
    both = frame.assign(next_u_income=2000, next_u_age=31)
    assert read(both, next_observation="next_*", like=first).next_observations.tolist() == [[31, 2000]]


@pytest.mark.parametrize("cell", ["[14, 1]", "(14, 1)", "[np.int64(14), True]"])
def test_a_vector_in_a_cell_is_numbers_but_an_interval_is_a_category(save, cell):
    log = read(save(f'x,band,action,reward\n"{cell}","[18, 25)",0,0\n'), observation=["x", "band"])
    assert (log.observations["x"].tolist(), log.observations["band"].tolist()) == ([[14, 1]], ["[18, 25)"])


def test_decimal_commas_leave_text_alone_and_refuse_points(save):
    text = "day;action;reward\n31.01.2026;a;1,5\n"
    log = read(save(text), decimal=",")
    assert (log.extras["day"].tolist(), log.rewards.tolist()) == (["31.01.2026"], [1.5])
    with pytest.raises(ValueError, match=r"row 3 of .* is '1\.234'"):
        read(save(text + "1.02.2026;a;1.234\n"), decimal=",")


def test_flags_find_episodes_and_a_step_that_goes_back_is_refused():
    frame = pd.DataFrame({"action": 0, "reward": 0, "terminated": [0, 0, 1], "done": [0, 1, 1], "step": [0, 1, 0]})
    assert read(frame, terminated="terminated").truncated.tolist() == [False, True, False]
    with pytest.raises(ValueError, match=r"row 2 .* goes back"):
        read(frame.drop(columns="done"))


NAMES = st.sampled_from(["NA", "None", "007", "null", "a,b", 'say "hi"', "a;b", "é", "two\nlines", "=1+1", "nan"])
STEPS = st.tuples(st.integers(0, 2**62), NAMES, st.integers(-(10**6), 10**6), st.integers(1, 64))


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    st.lists(STEPS, min_size=1, max_size=12), st.sampled_from([",", ";", "\t", "json", "parquet"]), st.integers(1, 3)
)
def test_any_rows_in_any_format_and_any_number_of_files_come_back(tmp_path_factory, rows, form, files):
    ids, names, rewards, chances = zip(*rows, strict=True)
    expected = from_arrays(None, list(names), np.divide(rewards, 8), np.divide(chances, 64), list(ids))
    frame = pd.DataFrame({"episode": ids, "action": names, "reward": expected.rewards, "prob": expected.probabilities})
    folder = tmp_path_factory.mktemp("log")
    for i, chosen in enumerate(np.array_split(np.arange(len(frame)), files)):
        if form == "json":
            frame.iloc[chosen].to_json(folder / f"{i}.jsonl.gz", orient="records", lines=True)
        elif form == "parquet":
            frame.iloc[chosen].to_parquet(folder / f"{i}.parquet", index=False)
        else:
            frame.iloc[chosen].to_csv(folder / f"{i}.csv", sep=form, index=False)
    assert_same(read(folder, episode="episode"), expected)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.integers(0, len(CLEAN)), st.integers(0, 3), st.text(',;"\n .-0aé%', max_size=3))
def test_a_damaged_csv_keeps_every_row_or_is_refused(tmp_path_factory, place, removed, added):
    text = CLEAN[:place] + added + CLEAN[place + removed :]
    (path := tmp_path_factory.getbasetemp() / "damaged.csv").write_text(text, encoding="utf-8")
    try:
        log = read(path, **FEATURES)
    except ValueError as error:
        assert "damaged.csv" in str(error)
    else:
        records = [row for row in csv.reader(io.StringIO(text), skipinitialspace=True) if "".join(row).strip(" ;")]
        header = next(i for i, row in enumerate(records) if "click" in "".join(row))  # Above it is a title.
        assert len(log) == len(records) - header - 1
