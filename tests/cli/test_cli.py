import dataclasses
import json
import subprocess
import sys

import gymnasium
import pytest

import tfrl
from tfrl.cli import main
from tfrl.cli._tasks import evaluation_line

QUICK = ["train", "sac", "Pendulum-v1", "--steps", "3", "--episodes", "0"]


@pytest.mark.slow
def test_trains_from_a_shell_with_nothing_but_progress_on_standard_error(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    flags = ["--steps", "2e2", "--num-envs", "2", "--hidden-sizes", "8", "--episodes", "2", "--out", "run", "--json"]
    command = [sys.executable, "-m", "tfrl", "train", "sac", "Pendulum-v1", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, encoding="utf-8")
    result = json.loads(done.stdout)
    assert (result["steps"], result["gradient_steps"], result["episodes"]) == (200, 96, 2)  # Three groups of 32.
    assert -200 * 16.3 < result["mean"] < 0
    first, *others = done.stderr.splitlines()
    assert first.startswith("Using the preset for SAC on Pendulum-v1")
    assert {line[:13] for line in others if line} == {f"SAC on {result['device']}:"}
    assert (tmp_path / "run" / "curve.png").exists()


@pytest.mark.parametrize(
    ("mean", "std", "text"), [(-165.43, 92.66, "-165.4 (std 92.7)"), (0.0412, 0.1987, "0.0412 (std 0.199)")]
)
def test_a_small_return_keeps_its_digits(mean, std, text):
    assert text in evaluation_line({"mean": mean, "std": std, "episodes": 100})


@pytest.mark.filterwarnings("always")
def test_a_warning_from_gymnasium_is_plain_text(capsys):
    assert main(["train", "dqn", "Pendulum-v0"]) == 2
    assert capsys.readouterr().err.startswith("tfrl: warning: The environment Pendulum-v0 is out of date.")


def test_flags_reach_the_config(tmp_path):
    flags = (
        "--learning-rate 1e-3 --alpha 0.2 --max-grad-norm none --no-jit-compile --value-network --hidden-sizes 8,4 2"
    )
    assert main([*QUICK, *flags.split(), "--out", str(tmp_path)]) == 0
    expected = {"learning_rate": 1e-3, "alpha": 0.2, "max_grad_norm": None, "jit_compile": False}
    expected |= {"value_network": True, "hidden_sizes": [8, 4, 2], "gamma": 0.98}  # The last is the preset's.
    assert expected.items() <= json.loads((tmp_path / "run.json").read_text())["config"].items()


def test_an_environment_registered_by_a_module_in_this_folder(tmp_path, monkeypatch, capsys):
    code = "import gymnasium; print('hello'); gymnasium.register('Mine-v0', 'tfrl.testing:Probe')"
    (tmp_path / "my_tasks.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    assert main(["train", "sac", "my_tasks:Mine-v0", "--steps", "3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "gradient_steps"),
    [
        ("dqn CartPole-v1 --learning-starts 2 --train-every 2 --dueling --temperature 1", 3),
        ("ddpg Pendulum-v1 --learning-starts 6 --group-updates 2", 2),
        ("td3 Pendulum-v1 --learning-starts 6 --target-update-interval none --train-every 1", 2),
        ("bootstrapped-dqn DeepSea-v0 --env-option size=3 --learning-starts 6 --train-every 1 --n-step 2", 2),
        ("ppo CartPole-v1 --backend tf --num-envs 2 --rollout-steps 4 --epochs 5", 5),
    ],
)
def test_every_agent_trains(arguments, gradient_steps, capsys):
    flags = "--no-preset --steps 8 --episodes 0 --hidden-sizes 2 --no-jit-compile --json"
    assert main(["train", *arguments.split(), *flags.split()]) == 0
    assert json.loads(capsys.readouterr().out)["gradient_steps"] == gradient_steps


@pytest.mark.parametrize("agent", ["DQN", "BootstrappedDQN", "DDPG", "TD3", "SAC", "PPO"])
def test_every_plain_option_is_a_flag(agent, capsys):
    with pytest.raises(SystemExit):
        main(["train", agent, "--help"])
    text = capsys.readouterr().out
    names = [field.name for field in dataclasses.fields(getattr(tfrl.agents, agent).config_class)]
    functions = ["encoder", "network", *["actor", "critic"] * ("DQN" not in agent)]
    assert [name for name in names if f"--{name.replace('_', '-')}" not in text] == functions


def test_an_earlier_run_is_replaced_only_when_asked(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    command = [*QUICK, "--out", str(tmp_path)]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 2, 0]
    assert "holds another run" in capsys.readouterr().err
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sac Pendulm-v1", "Did you mean: `Pendulum`"),
        ("sac CartPole-v1", "SAC takes continuous actions"),
        ("sac nowhere:Task-v0", "No module named 'nowhere'"),
        ("sac Pendulum-v1 --gamma 2", "gamma must be from 0 to 1"),
        ("sac Pendulum-v1 --steps many", "--steps must be an integer"),
        ("sac Pendulum-v1 --learning-rte 1", "Did you mean --learning-rate?"),
        ("ppo Acrobot-v1 --backend tf", "backend='tf' has CartPole-v1"),
        ("dqn DeepSea-v0 --env-option size", "expected NAME=VALUE"),
        ("dqn DeepSea-v0 --env-option size=0", "size must be an integer of at least 1"),
        ("dqn DeepSea-v0 --env-option sise=3", "unexpected keyword argument 'sise'"),
        ("dqn DeepSea-v0 --env-option seed=1", "a flag of its own, --seed"),
        ("dqn CartPole-v1 --action-mask legal", "info has only"),
        ("sax Pendulum-v1", "invalid choice"),
    ],
)
def test_a_mistake_prints_one_message(arguments, message, capsys):
    assert main(["train", *arguments.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and output.out == ""


@pytest.mark.parametrize("fault", ["int('abc')", "open('missing.txt')", "None + 1", "import absent"])
def test_an_error_in_the_users_own_environment_keeps_its_traceback(fault, tmp_path, monkeypatch):
    lines = ["import gymnasium", "from tfrl.testing import Probe", "class Faulty(Probe):", "  def step(self, action):"]
    lines += [f"    {fault}", "gymnasium.register('Faulty-v0', Faulty)"]
    (tmp_path / "faulty.py").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.raises((ValueError, OSError, TypeError, ImportError)) as caught:
            main(["train", "ddpg", "faulty:Faulty-v0", "--hidden-sizes", "2", "--buffer-size", "9"])
    finally:
        del sys.modules["faulty"], gymnasium.registry["Faulty-v0"]
    assert (caught.traceback[-1].path.name, caught.traceback[-1].lineno + 1) == ("faulty.py", 5)
