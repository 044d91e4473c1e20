import json

import pytest

from tfrl.cli import main

LOG = "item,gain,propensity,new\n" + "a,-1,0.5,1\nb,-3,0.25,0\nc,0,0.25,0\na,-2,0.5,1\n" * 10


@pytest.fixture
def run(tmp_path, capsys):
    def run(*flags, log=LOG):
        (tmp_path / "log.csv").write_text(log)
        return main(["ope", str(tmp_path / "log.csv"), "--reward", "gain", *flags]), *capsys.readouterr()

    return run


def test_the_uniform_policy_as_json(run):
    status, out, _ = run("--policy", "uniform", "--json")
    found = json.loads(out, parse_constant=pytest.fail)
    assert (status, list(found)) == (0, ["is", "wis", "dm", "dr"])
    assert (found["is"]["v_behavior"], found["is"]["v_target"]) == pytest.approx((-1.5, -1.5))
    assert (found["is"]["v_gain"], found["is"]["episodes"]) == (None, 40)


def test_a_column_as_a_table(run):
    status, out, _ = run("--policy", "new", "--estimators", "wis")
    assert status == 0
    assert "Read 40 rows with 3 actions" in out
    assert out.splitlines()[4].split()[:3] == ["new", "wis", "-1.5"]


def test_continuous_actions_need_a_range(run):
    log = "action,gain,propensity\n0.5,1,2\n-0.5,3,1\n"
    assert "--action-range" in run(log=log)[2]
    status, out, _ = run("--action-range", "-2", "2", "--scaled-actions", "--estimators", "is", "--json", log=log)
    assert (status, json.loads(out)["is"]["v_target"]) == (0, pytest.approx((0.25 * 1 + 0.5 * 3) / 2))


@pytest.mark.parametrize(
    ("flags", "log", "message"),
    [
        (["--policy", "newer"], LOG, "The columns left are 'new'"),
        (["--policy", "new"], LOG.replace("0.25,0", "0.25,", 1), "In row 3 of"),
        (["--policy", "new", "--estimators", "dr"], LOG, "probability of every action"),
        (["--estimators", "ips"], LOG, "must be some of"),
        (["--gamma", "2"], LOG, "gamma must be from 0 to 1"),
        (["--action", "sku"], LOG, "The columns are 'item', 'gain'"),
    ],
)
def test_a_mistake_is_one_message(run, flags, log, message):
    status, out, err = run(*flags, log=log)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.filterwarnings("default")
def test_actions_that_look_alike_get_a_warning(run):
    status, _, err = run("--estimators", "is", log=LOG.replace("b,", "A.,", 1))
    assert (status, err.startswith("tfrl: warning: In the column 'item', ['A.', 'a'] look alike")) == (0, True)
