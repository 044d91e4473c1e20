import dataclasses
import json

import gymnasium
import pytest

import tfrl
from tfrl.cli import main


def train(flags, folder, capsys):
    assert main(["train", *flags.split(), "--episodes", "0", "--json", "--out", str(folder)]) == 0
    output = capsys.readouterr()
    return json.loads(output.out), json.loads((folder / "run.json").read_text())["config"], output.err


@pytest.mark.parametrize("preset", tfrl.presets(), ids=lambda preset: f"{preset.agent}-{preset.env}")
def test_every_preset_names_a_task_and_valid_options(preset):
    kind = getattr(tfrl.agents, preset.agent)
    config = kind.config_class(**preset.options)
    assert gymnasium.spec(preset.env).id == preset.env and config != kind.config_class()
    assert tfrl.preset(kind, preset.env) == tfrl.preset(preset.agent.lower(), preset.env) == preset


def test_editing_a_preset_leaves_the_next_as_it_was():
    tfrl.preset("PPO", "Pendulum-v1").options.clear()
    assert tfrl.preset("PPO", "Pendulum-v1").options["gamma"] == 0.9


def test_a_missing_preset_names_those_there_are():
    with pytest.raises(ValueError, match=r"SAC has no preset for Ant-v5\. It has one for Pendulum-v1, HalfCheetah-v5"):
        tfrl.preset("SAC", "Ant-v5")
    with pytest.raises(TypeError, match="gymnasium id"):
        tfrl.preset("SAC", gymnasium.make("Pendulum-v1"))


def test_the_command_uses_it_says_so_and_lets_flags_override_it(tmp_path, capsys):
    result, config, said = train("ppo Pendulum-v1 --steps 1 --learning-rate 0.5", tmp_path, capsys)
    assert (result["preset"], result["steps"], config["gamma"], config["learning_rate"]) == (True, 4, 0.9, 0.5)
    line = said.splitlines()[0]
    assert "preset for PPO on Pendulum-v1" in line and "--num-envs 4" in line and "--gamma 0.9" in line
    assert "--learning-rate" not in line and "--steps" not in line

    result, config, said = train("ppo Pendulum-v1 --steps 5 --resume", tmp_path, capsys)
    assert (result["steps"], config["gamma"], config["learning_rate"]) == (8, 0.9, 0.5) and "preset" not in said


def test_the_steps_are_the_presets_too(tmp_path, capsys, monkeypatch):
    short = dataclasses.replace(tfrl.preset("PPO", "Pendulum-v1"), steps=12)
    monkeypatch.setattr(tfrl, "presets", lambda: [short], raising=False)
    assert train("ppo Pendulum-v1", tmp_path, capsys)[0]["steps"] == 12


@pytest.mark.parametrize("flag", ["--no-preset", "--env-option g=1"])
def test_without_it_the_defaults_hold(flag, tmp_path, capsys):
    result, config, said = train(f"ppo Pendulum-v1 --steps 1 {flag}", tmp_path, capsys)
    assert (result["preset"], result["steps"], config["gamma"]) == (False, 1, 0.99) and "Using" not in said


def test_a_run_too_short_to_learn_says_so(capsys):
    assert main(["train", "ppo", "Pendulum-v1", "--steps", "8", "--episodes", "0"]) == 0
    assert "too few for a round of learning" in capsys.readouterr().out
