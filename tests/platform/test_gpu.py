"""What can be shown of a GPU without one."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.bandits.problems import build, contexts, rows
from tests.gpu_audit import eager_obstacles, has_cuda_registry
from tests.probes import SIGNS, Spaces, small, small_dqn
from tfrl.internal import memory
from tfrl.internal.runtime import devices

needs_registry = pytest.mark.skipif(not has_cuda_registry(), reason="This TensorFlow wasn't built for CUDA.")
SMALL_TYPES = spaces.Dict({kind: spaces.Box(0, 1, (2,), kind) for kind in ("bool", "int8", "uint8", "uint32")})


@needs_registry
def test_the_audit_sees_an_op_that_a_gpu_lacks():
    with eager_obstacles() as found:
        tf.slice(tf.zeros([2], tf.uint8), [0], [1])
    assert found == {"Slice on int32, uint8"}


@pytest.mark.slow
@needs_registry
@pytest.mark.parametrize("kind", [tfrl.agents.DQN, tfrl.agents.PPO])
def test_a_deep_agent_needs_no_op_that_a_gpu_lacks(kind, tmp_path):
    """conftest.py audits the plain graphs."""
    options = {"rollout_steps": 4, "epochs": 1} if kind is tfrl.agents.PPO else {"n_step": 2, "prioritized": True}
    with eager_obstacles() as found:
        agent = small(kind, SMALL_TYPES, SIGNS, jit_compile=False, **options)
        tfrl.train(agent, Spaces(SMALL_TYPES, SIGNS), 6, progress=False, out=tmp_path)
        tfrl.train(agent := tfrl.load(tmp_path), Spaces(SMALL_TYPES, SIGNS), 3, progress=False)
        seen = tf.nest.map_structure(lambda x: x[0], agent.buffer.gather_all().observation)
        agent.collect_policy.log_prob(seen, agent.collect_policy(seen))
    assert not found


@pytest.mark.slow
@needs_registry
@pytest.mark.parametrize("name", ["NeuralLinear", "BernoulliThompson"])
def test_nor_does_a_bandit(name, tmp_path):
    with eager_obstacles() as found:
        bandit = build(name, jit_compile=False)
        bandit.update(*rows(40))
        bandit.add_arms(1)
        bandit.save(tmp_path)
        policy = tfrl.load(tmp_path).policy
        policy.log_prob(contexts(2), policy(contexts(2)))
    assert not found


def test_a_buffer_that_the_gpu_cannot_hold_is_refused_and_told_where_to_go(monkeypatch):
    monkeypatch.setattr(devices, "_accelerator", lambda: True)
    monkeypatch.setattr(devices, "device_memory", lambda name: 10**8)
    with pytest.raises(ValueError, match=r"needs 0.2 GB, but the GPU has only 0.1 GB.*buffer_device='CPU'"):
        small_dqn(buffer_size=10**7)
    with pytest.raises(ValueError, match="buffer_device must be one of the devices"):
        small_dqn(buffer_device="disk")


@pytest.mark.parametrize("file", ["memory.max", "jobs/memory.max", "memory/jobs/7/memory.limit_in_bytes"])
def test_so_is_one_that_the_container_cannot_hold(file, monkeypatch, tmp_path):
    for name, text in {"self/cgroup": "0::/jobs/7\n", "jobs/7/memory.max": "max\n", file: "100000000\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for root in ("_PROC", "_CGROUPS"):
        monkeypatch.setattr(memory, root, tmp_path)
    with pytest.raises(ValueError, match=r"needs 0.2 GB, but this container or job may use only 0.1 GB"):
        tfrl.buffers.TFUniformReplayBuffer(tf.TensorSpec([50]), max_length=10**6)
    assert tfrl.buffers.TFUniformReplayBuffer(tf.TensorSpec([5]), max_length=10**6).capacity == 10**6


def test_a_clear_error_comes_before_the_memory_maps_run_out(monkeypatch, tmp_path):
    bandit = build("LinUCB", 11)
    bandit.update(np.ones(11), 0, 1.0)
    for name, text in {"sys/vm/max_map_count": "65530\n", "self/maps": "a map\n" * 62_000}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    with monkeypatch.context() as patch:
        patch.setattr(memory, "_PROC", tmp_path)
        with pytest.raises(RuntimeError, match=r"62,000 of the 65,530 memory maps.*new process"):
            bandit.choose(np.ones(11))
        bandit.update(np.ones(11), 0, 1.0)
        bandit.save(tmp_path / "saved")
    assert int(tfrl.load(tmp_path / "saved").env_steps) == 2
