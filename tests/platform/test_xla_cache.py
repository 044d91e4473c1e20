"""The cache of compiled code. Only a new process can start one."""

import os
import subprocess
import sys

import pytest
import tensorflow as tf

import tfrl
from tfrl.internal import xla_cache


@pytest.fixture
def unstarted(monkeypatch):
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=0")
    monkeypatch.setattr("tfrl.internal.runtime.programs.has_started", lambda: False)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's.")
def test_the_command_keeps_its_code_and_the_next_run_compiles_nothing(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TF_XLA_FLAGS"}
    environment["XDG_CACHE_HOME"] = str(home := tmp_path / "my cache")
    command = "train dqn CartPole-v1 --steps 40 --learning-starts 0 --train-every 8 --hidden-sizes 4 --episodes 1"
    runs = []
    for _ in range(2):
        arguments = [sys.executable, "-m", "tfrl", *command.split(), "--seed", "0", "--out", tmp_path / str(len(runs))]
        subprocess.run(arguments, env=environment, check=True, capture_output=True)
        weights = tfrl.load(tmp_path / str(len(runs))).network.get_weights()
        runs.append(({x: x.stat().st_mtime_ns for x in home.glob("tfrl/*/*")}, [x.tolist() for x in weights]))
    assert len(runs[0][0]) > 2 and runs[0] == runs[1]


def test_it_is_private_keyed_and_bounded(tmp_path, unstarted, monkeypatch):
    monkeypatch.setattr(xla_cache, "_MOST_BYTES", 25)
    (other := tmp_path / "xla-other").mkdir()
    for age, size in enumerate([10, 0, 10, 10]):
        (entry := other / f"xla_compile_cache_{age}.pb").write_bytes(bytes(size))
        os.utime(entry, (0, 100 - age))
    (other / "notes").write_bytes(bytes(99))
    own = tfrl.cache_compiled_code(tmp_path)
    assert own.stat().st_mode & 0o777 == 0o700 and tfrl.cache_compiled_code(tmp_path) == own
    assert os.environ["TF_XLA_FLAGS"].startswith("--tf_xla_auto_jit=0 ")
    assert sorted(entry.stem[-1] for entry in other.iterdir()) == ["0", "2", "s"]
    with pytest.raises(ValueError, match="another cache"):
        tfrl.cache_compiled_code(tmp_path / "elsewhere")
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    own.chmod(0o777)
    with pytest.raises(PermissionError, match="machine code"):
        tfrl.cache_compiled_code(tmp_path)
    monkeypatch.setenv("XLA_FLAGS", "--other")
    assert tfrl.cache_compiled_code(tmp_path) != own


def test_it_says_when_it_is_too_late(tmp_path, monkeypatch):
    tf.zeros(1)
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    with pytest.raises(RuntimeError, match="too late"):
        tfrl.cache_compiled_code(tmp_path)
    assert not list(tmp_path.iterdir())
