import json

import pytest

from tfrl.cli import main
from tfrl.cli._tables import read_table

HEADER = "age,country,drink\n"
ROWS = "31,PT,port\n45.5,NA,tea\n-2e1,007,tea\n60,PT,port\n"


@pytest.fixture
def table(tmp_path):
    def write(content):
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    ("content", "label", "options"),
    [
        (HEADER + ROWS, "drink", {}),
        (HEADER + ROWS, "2", {}),
        (HEADER.upper() + ROWS, "drink", {}),
        ("age,country,last\u00a0drink\n" + ROWS, "last drink", {}),
        (ROWS, "-1", {}),
        ("Sales in March\n" + HEADER + ROWS + "Total,,\n", "drink", {}),
        ((HEADER + ROWS).replace(",", ";").replace(".", ","), "drink", {}),
        ("0,1,2\n" + ROWS, "2", {}),
        ("\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"), "drink", {}),
        ((HEADER + ROWS).replace(",", ";"), "drink", {}),
        ((HEADER + ROWS).replace(",", "\t").encode("utf-16"), "drink", {"encoding": "utf-16"}),
        (ROWS.replace(",", "   "), "2", {}),
        ((HEADER + ROWS).replace(",", " , "), "drink", {}),
        ((HEADER + "\n" + ROWS).replace("\n", ",,\n") + "\n\n", "-1", {}),
        ("id," + HEADER + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS.split())), "drink", {"ignore": ["id"]}),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, content, label, options):
    found = read_table(table(content), label, **options)
    assert found.numbers.to_numpy().tolist() == [[31], [45.5], [-20], [60]]
    assert found.categories.to_numpy().tolist() == [["PT"], ["NA"], ["007"], ["PT"]]
    assert found.labels.tolist() == ["port", "tea", "tea", "port"]


@pytest.mark.parametrize(("first", "header"), [("kind,cap\n", True), ("e,x\n", False), ("e,rare\n", False)])
def test_a_table_of_text_has_a_header_if_no_name_comes_again(table, first, header):
    path = table(first + "p,x\ne,b\np,b\n")
    assert read_table(path, "0").header == header
    assert len(read_table(path, "0", header=not header).labels) == 3 + header


@pytest.mark.slow
def test_labels_that_look_alike_stay_apart_with_a_warning(table, capsys):
    path = table(HEADER + ROWS + "1,PT,Tea.\n")
    assert main(["bandit", "bernoullithompson", str(path), "--label", "drink", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["arms"] == 3
    assert "the labels ['tea', 'Tea.'] look alike" in err


def test_number_columns_can_be_categories(table):
    found = read_table(table(HEADER + ROWS + "?,PT,tea\n"), "drink", categorical=["age"])
    assert found.numbers.shape == (5, 0) and found.categories["age"].tolist()[-2:] == ["60", "?"]


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        (HEADER + ROWS, "class", "no such column. Give a position from 0 to 2, or one of the names"),
        (HEADER + ROWS + "inf,PT,tea\n", "drink", "the column 'age' is inf"),
        ("age;drink\n1.500;tea\n2.500;port\n", "drink", "the column 'age' is '1.500'"),
        (HEADER + ROWS + "1,PT,\n", "drink", "'drink' is blank"),
        (HEADER + ROWS + "1,PT\n", "drink", "Row 6 of"),
        (HEADER + ROWS + "1,PT,tea,more\n", "drink", "Row 6 of"),
        (HEADER + ROWS + HEADER + ROWS, "drink", "repeats the header"),
        ("a,a,drink\n" + ROWS, "drink", "two columns named 'a'"),
        ("x,price\n" + "".join(f"1,{i}.5\n" for i in range(30)), "price", "must be a class, but 'price' has 30"),
        ("id,y\n" + "".join(f"u{i},{i % 2}\n" for i in range(1001)), "y", "1,001 different texts, too many"),
        ((HEADER + ROWS + "1,Москва,tea\n").encode("cp1251"), "drink", "option encoding"),
        (HEADER, "drink", "no rows"),
        ("", "drink", "is empty"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_doubtful_table_prints_one_message_that_names_the_cause(table, content, label, message, capsys):
    assert main(["bandit", "linucb", str(table(content)), "--label", label]) == 2
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and output.out == ""


@pytest.mark.slow
def test_simulates_and_reports(table, tmp_path, capsys):
    command = ["bandit", "linear-thompson", str(table(HEADER + ROWS)), "--label", "drink", "--seed", "0"]
    assert main([*command, "--steps", "200", "--exploration", "0.5", "--json", "--out", str(tmp_path / "run")]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"rows": 4, "number_columns": 1, "text_columns": 1, "arms": 2, "steps": 200}.items() <= result.items()
    assert result["regret"] == pytest.approx(200 * (1 - result["mean_reward"]))
    assert result["relative_regret"] == pytest.approx(result["regret"]) and result["final_reward"] == 1
    assert json.loads((tmp_path / "run" / "run.json").read_text())["config"]["exploration"] == 0.5

    blanks = table("age,drink\n" + "30,tea\n,port\n40,tea\n")
    assert main(["bandit", "linucb", str(blanks), "--label", "drink", "--steps", "300", "--seed", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["final_reward"] == 1  # Only that it is missing tells port from tea.

    command[1] = "BernoulliThompson"
    assert main(command) == 0
    assert "Played 3 rounds of BernoulliThompson" in capsys.readouterr().out


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize("first", ["e,x,x,x\np,x,y,z\n", "e,,,x\np,,,z\n"])
def test_no_first_row_of_data_is_taken_for_a_title(table, first, header):
    assert len(read_table(table(first + "e,x,y,z\np,y,x,x\n"), "0", header=header).labels) == 4


def test_the_public_tables_keep_every_row(public_data):
    found = [
        read_table(public_data / "uci" / name, label) for name, label in [("mushroom.data", "0"), ("shuttle.trn", "-1")]
    ]
    assert [(*one.categories.shape, one.numbers.shape[1]) for one in found] == [(8124, 22, 0), (43500, 0, 9)]
