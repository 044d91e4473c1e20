"""Tests that need two logical devices, which a process can only ask for as it starts. test_devices.py runs them."""

import numpy as np
import pytest
import tensorflow as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

import tfrl  # noqa: E402
from tests.devices import learners  # noqa: E402
from tests.ope.problems import bandit_rows, judged  # noqa: E402
from tests.probes import AS_THEY_ARE, SIGNS, noisy_encoder, same, small_dqn, transitions, values  # noqa: E402
from tfrl.internal.runtime import devices  # noqa: E402
from tfrl.testing import GraphMatch, Match  # noqa: E402

STRATEGY = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def assert_mirrored(agent):
    for variable in [*agent.learner.trainable_variables, *agent.learner.target_variables]:
        first, second = STRATEGY.experimental_local_results(variable.value)
        assert first.device != second.device
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("kind", learners.KINDS)
def test_an_update_equals_one_devices_and_a_probe_is_learnt(kind, tmp_path):
    alone = learners.build(kind)
    with STRATEGY.scope():
        agent = learners.build(kind)
        batch = learners.batch(agent, seed=0, rows=3)
        assert agent.train(batch) == pytest.approx(alone.train(batch), rel=1e-4, abs=1e-6)
        for ours, theirs in zip(agent.trainable_variables, alone.trainable_variables, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)
    learners.learn_match(agent, kind, out=tmp_path / "run")
    assert_mirrored(agent)
    assert same(values(tfrl.load(tmp_path / "run").trainable_variables), values(agent.trainable_variables))
    with STRATEGY.scope():
        assert_mirrored(tfrl.load(tmp_path / "run"))
        tfrl.export(agent.policy, tmp_path / "served")
    model = tf.saved_model.load(tmp_path / "served")
    assert model.signatures["serving_default"](tf.constant([[-1.0], [1.0]]))["action"].numpy().tolist() == [-1, 1]


def test_moving_statistics_priorities_and_a_batch_from_a_distributed_dataset():
    with STRATEGY.scope():
        agent = small_dqn(
            encoder=noisy_encoder, prioritized=True, batch_size=31, learning_rate=0, optimizer="sgd", **AS_THEY_ARE
        )
    steps = transitions(4, action_space=SIGNS)
    agent.observe(steps._replace(reward=[0, 0, -1e4, 0]))
    agent.learn(3)
    items, info = agent.buffer.get_next(100)
    assert items.reward[np.argmax(info.probabilities)] == -1e4 and np.max(info.probabilities) > 0.9
    moving = [STRATEGY.experimental_local_results(w.value) for w in agent.network.weights if not w.trainable]
    assert len(moving) == 2 and all(np.array_equal(*pair) and not np.isin(pair[0], [0, 1]).any() for pair in moving)

    (spread,) = STRATEGY.experimental_distribute_dataset(tf.data.Dataset.from_tensors(steps))
    metrics = tf.function(lambda batch: STRATEGY.run(agent.train, (batch,)), autograph=False)(spread)
    assert np.isfinite(metrics["loss"]) and int(agent.learner.step) == 4


def test_an_agent_stays_where_tf_device_put_it(tmp_path):
    with tf.device("CPU:1"):
        agent, bandit = learners.build("off-policy"), tfrl.bandits.BernoulliThompson(3)
        agent.save(tmp_path)
        loaded = tfrl.load(tmp_path)
    tfrl.train(agent, GraphMatch(SIGNS), 8, progress=False)
    tfrl.train(bandit, tfrl.envs.TableBandit(np.eye(3), np.eye(3)), 8, progress=False)
    bandit.add_arms(1)
    assert bandit.choose().action < 4 and int(agent.learner.step) > 0
    assert {variable.device[-5:] for one in (agent, bandit, loaded) for variable in one.variables} == {"CPU:1"}


def test_a_buffer_on_another_device_gives_the_same_run(tmp_path):
    with tf.device("CPU:1"):
        apart = small_dqn(n_step=2, prioritized=True, buffer_device="CPU:0")
        together = small_dqn(n_step=2, prioritized=True, jit_compile=False)  # XLA would draw other numbers.
    for agent in (apart, together):
        agent.observe(transitions(20, action_space=SIGNS))
    assert apart.learn(3) == pytest.approx(together.learn(3), rel=1e-4)
    for env in (Match(SIGNS), GraphMatch(SIGNS)):
        tfrl.train(apart, env, 8, progress=False)
    tfrl.train_offline(apart, tfrl.logs.collect(apart.collect_policy, Match(SIGNS), 5), 2, progress=False)
    assert {x.device[-5:] for x in apart.buffer.variables} == {"CPU:0"} and int(apart.learner.step) == 9
    assert {x.value.device[-5:] for x in apart.trainable_variables} == {"CPU:1"}


def test_what_would_go_on_a_device_without_xla_goes_on_the_cpu(monkeypatch):
    """As on Apple's GPUs. CPU:1 stands in for one."""
    monkeypatch.setattr(devices, "_accelerator", lambda: True)
    monkeypatch.setattr(devices, "_has_xla", lambda device: not device.endswith(":1"))
    with tf.device("CPU:1"):
        parts = [small_dqn(), tfrl.bandits.LinUCB(1, 2), tfrl.buffers.TFUniformReplayBuffer(SIGNS)]
        parts.append(tfrl.policies.UniformPolicy(SIGNS, SIGNS))
        model = tfrl.ope.DirectMethod(judged, model="network", folds=2, hidden_sizes=(2,))
        parts.append(model.fit(tfrl.logs.from_arrays(**bandit_rows(20)))._fitted._model._learner)
    assert {variable.device[-5:] for part in parts for variable in part.variables} == {"CPU:0"}
