import json
import signal
import socket

import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests import processes
from tests.devices import learners
from tests.saving import kinds


def start_workers(life, folder):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    tasks = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in (0, 1)]
    return [processes.start("-m", "tests.devices.worker", life, folder, TF_CONFIG=task) for task in tasks]


def compare_reports(life, folder):
    chief, other = (json.loads((folder / f"{life} {i}.json").read_text()) for i in (0, 1))
    assert chief["same"] == other["same"]
    assert all(ours != theirs for ours, theirs in zip(chief["different"], other["different"], strict=True))
    return chief["same"]


@pytest.mark.slow
def test_two_logical_devices():
    processes.finish(processes.start("-m", "pytest", "-n0", "-p", "no:cacheprovider", "tests/devices/two_devices.py"))


@pytest.mark.slow
def test_two_workers_stay_equal_and_resume_after_one_is_killed(tmp_path):
    chief, other = start_workers("first", tmp_path)
    try:
        processes.finish(other, status=-signal.SIGKILL)
    finally:
        chief.kill()  # As a scheduler would.
        print(chief.communicate()[0].decode(errors="replace")[-4000:])
    compare_reports("first", tmp_path)
    assert sorted(path.name for path in tmp_path.glob("* of *")) == ["off-policy of 0", "on-policy of 0"]

    processes.finish(*start_workers("second", tmp_path))
    start, end, _ = compare_reports("second", tmp_path)
    assert 880 <= start <= 904 and end == 1000  # The chief may have saved once more, on finding itself alone.
    assert pd.read_csv(tmp_path / "run" / "episodes.csv").env_steps.unique().tolist() == list(range(816, 1001, 4))


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="There is no GPU.")
@pytest.mark.parametrize("kind", learners.KINDS)
def test_learns_on_a_gpu(kind, tmp_path):
    learners.learn_match(agent := learners.build(kind), kind, out=tmp_path)
    assert all("GPU" in variable.device for variable in agent.variables)
    with tf.device("CPU"):
        assert tfrl.load(tmp_path).policy.act([[-1], [1]]).tolist() == [-1, 1]


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="There is no GPU.")
@pytest.mark.parametrize("name", kinds.NAMES)
def test_every_kind_runs_on_a_gpu(name):
    assert "GPU" in kinds.trained(name).env_steps.device
