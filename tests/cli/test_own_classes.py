import json
import sys

import pandas as pd
import pytest

import tfrl
from tfrl.cli import main

MODULE = """
import dataclasses
import tfrl
from tests.training.test_watching import Clock

@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(tfrl.agents.SACConfig):
    hidden_sizes: tuple[int, ...] = (4,)
    mood: int = 1

class Moody(tfrl.agents.SAC):
    config_class = Options

class Picky(tfrl.bandits.LinUCB):
    pass
"""


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    (tmp_path / "my_project.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_project", None)


def result(capsys, command):
    assert main([*command.split(), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_an_agent_and_an_environment_of_your_own_are_trained_resumed_and_evaluated(capsys, tmp_path):
    both = "my_project:Moody my_project:Clock"
    found = result(
        capsys, f"train {both} --env-option length=3 --mood 7 --steps 6 --out run --log-every 3 --info-keys won"
    )
    assert (found["agent"], found["mean"]) == ("Moody", 1 + 2 + 3)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["config"]["mood"] == 7
    assert result(capsys, f"train {both} --steps 12 --out run --resume")["resumed_at"] == 6
    assert pd.read_csv("run/step_metrics.csv")[["env_steps", "won"]].values.tolist() == [
        [3, 1],
        [6, 1],
        [9, 1],
        [12, 1],
    ]

    del sys.modules["my_project"]
    for command, remedy in [
        ("evaluate run", "--agent my_project:Moody"),
        ("train --resume --out run", "as my_project:Moody"),
    ]:
        assert main(command.split()) == 2
        assert remedy in capsys.readouterr().err
        assert "my_project" not in sys.modules
    assert result(capsys, "evaluate run --agent my_project:Moody --env my_project:Clock --video a.gif")["mean"] == 6
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF")


def test_a_bandit_of_your_own_is_fitted(capsys, tmp_path):
    (tmp_path / "log.csv").write_text("x,action,reward\n1.5,a,1\n2.5,b,0\n")
    found = result(capsys, "fit my_project:Picky log.csv --observation x --out picky")
    assert (found["agent"], found["rows"]) == ("Picky", 2)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("my_project:Clock Pendulum-v1", "my_project:Clock must be module:Class, with a subclass of an agent"),
        ("no_project:Moody Pendulum-v1", "Can't import 'no_project:Moody'"),
        ("sac no_project:Clock", "Can't import 'no_project:Clock'"),
        ("sac my_project:Clok", "Can't make the environment 'my_project:Clok'"),
        ("sac my_project:Clock --env-option size=3", "unexpected keyword argument 'size'"),
    ],
)
def test_a_wrong_name_is_one_message(names, message, capsys):
    assert main(["train", *names.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:An evaluation's episode didn't end")
@pytest.mark.parametrize("flags", ["", "--out run"])
def test_a_task_that_never_ends_is_trained_to_the_end_without_evaluations(flags, capsys, monkeypatch):
    monkeypatch.setattr("tfrl.training._run.MAX_EPISODE_STEPS", 5)
    monkeypatch.setitem(tfrl.evaluate.__kwdefaults__, "max_episode_steps", 5)
    command = f"train my_project:Moody my_project:Clock --steps 1100 --learning-starts 2000 {flags}"
    found = result(capsys, command)
    assert (found["steps"], found["episodes"], found["mean"]) == (1100, 0, None)
    assert not flags or pd.read_csv("run/step_metrics.csv").env_steps.tolist() == [1000, 1100]
    assert main([*command.split(), "--episodes", "1", "--overwrite"]) == 2
