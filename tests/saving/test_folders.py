"""What `save` and `load` accept, refuse and leave behind."""

import json
import os
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import SIGNS, UNIT, same, small, small_dqn, transitions, values


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    agent, path = small_dqn(optimizer="sgd", learning_rate=0.1), tmp_path_factory.mktemp("original")
    agent.observe(transitions(20, action_space=SIGNS))
    agent.save(path)
    return path


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "agent")


@pytest.fixture
def bandit():
    return tfrl.bandits.BernoulliThompson(3, seed=0)


def edit(path, **entries):
    manifest = path / "agent.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | entries))


def flip(path, pattern):
    (file,) = path.glob(pattern)
    data = bytearray(file.read_bytes())
    data[len(data) // 3] ^= 1
    file.write_bytes(data)


def contents(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: flip(path, "*.index"), "damaged.*index has changed"),
        (lambda path: flip(path, "*.data-*"), "damaged.*Checksum"),
        (lambda path: os.truncate(next(path.glob("*.data-*")), 100), "damaged"),
        (lambda path: next(path.glob("*.data-*")).unlink(), "damaged"),
        (lambda path: next(path.glob("*.index")).unlink(), "damaged"),
        (lambda path: os.truncate(path / "agent.json", 100), "damaged: agent.json is not JSON"),
        (lambda path: (path / "agent.json").unlink(), "not a saved agent"),
        (lambda path: edit(path, format_version=3), "newer tfrl, in format version 3.*Upgrade"),
        (lambda path: edit(path, checkpoint="../elsewhere"), "damaged: agent.json names no checkpoint"),
        (lambda path: edit(path, action_spec={"kind": "ghost"}), "damaged.*wrong entry"),
        (lambda path: edit(path, config={"hidden_sizes": [5]}), "damaged: its variables aren't those of the DQN"),
        (lambda path: edit(path, config={"gamma": 7}), "damaged.*gamma must be from 0 to 1"),
        (lambda path: edit(path, agent="this:Zen"), "class this.Zen, which hasn't been imported"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused_by_its_cause(saved, damage, message):
    damage(saved)
    with pytest.raises(ValueError, match=message):
        tfrl.load(saved)
    assert "this" not in sys.modules


def test_a_missing_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved agent"):
        tfrl.load(tmp_path / "nothing")


@pytest.mark.parametrize("files", [{"notes.txt": "mine"}, {"agent.json": '{"name": "Bond"}'}, {"a/b": ""}])
def test_save_replaces_nothing_but_a_saved_agent(bandit, tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    for path in (tmp_path, tmp_path / next(iter(files))):
        with pytest.raises(FileExistsError, match="Nothing was saved"):
            bandit.save(path)
    assert contents(tmp_path) == before


def test_a_newer_save_is_not_replaced(bandit, saved):
    edit(saved, format_version=3)
    with pytest.raises(FileExistsError, match="newer tfrl"):
        bandit.save(saved)


def test_saving_again_leaves_one_checkpoint_and_the_users_own_files(bandit, tmp_path):
    bandit.save(path := tmp_path / "new" / "lr [0.1] é")
    (path / "notes.txt").write_text("mine")
    bandit.update(None, 1, 1)
    bandit.add_arms(1)
    bandit.save(str(path))
    assert tfrl.load(path).predict() == pytest.approx([1 / 2, 2 / 3, 1 / 2, 1 / 2])
    assert len(contents(tmp_path)) == 4 and (path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("earlier", [True, False])
def test_at_every_moment_of_a_save_the_folder_is_the_old_one_or_the_new(bandit, tmp_path, monkeypatch, earlier):
    """Copies of the folder, taken before each change to the disk, are what a process that was killed would leave."""
    path, copies = tmp_path / "live" / "agent", []
    path.parent.mkdir()
    if earlier:
        bandit.save(path)
    bandit.update(None, 0, 1)

    def copying(function):
        def call(*arguments, **options):
            copies.append(shutil.copytree(path.parent, tmp_path / str(len(copies))))
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        bandit.save(path)
    rows = [int(tfrl.load(copy / "agent").env_steps) if (copy / "agent").exists() else None for copy in copies]
    old = 0 if earlier else None
    assert 0 < rows.count(old) < len(rows) and rows == [old] * rows.count(old) + [1] * rows.count(1)
    for copy in copies:
        bandit.save(copy / "agent")
        assert len(contents(copy)) == 3


@pytest.mark.parametrize("room", [100, 1000], ids=["in the checkpoint", "in the manifest"])
def test_a_full_disk_leaves_the_last_save_whole(tmp_path, room):
    resource = pytest.importorskip("resource")
    bandit = tfrl.bandits.BernoulliThompson(tfrl.specs.CategoricalSpec(["a" * 2000, *"bcdefghij"]))
    bandit.save(tmp_path)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        for path in (tmp_path, tmp_path / "another"):
            with pytest.raises(OSError, match="too large"):
                bandit.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 3


def test_only_the_filled_part_of_a_buffer_is_written_or_none(tmp_path):
    agent = small_dqn(buffer_size=10**6, prioritized=False)
    agent.observe(transitions(20, action_space=SIGNS))
    agent.save(tmp_path / "with")
    agent.save(tmp_path / "without", buffer=False)
    assert sum(map(len, contents(tmp_path / "with").values())) < 20_000
    whole, light = tfrl.load(tmp_path / "with"), tfrl.load(tmp_path / "without")
    np.testing.assert_array_equal(whole.buffer.gather_all().reward[0], transitions(20).reward)
    assert (int(light.buffer.num_frames()), int(light.env_steps)) == (0, 20)
    assert same(values(light.trainable_variables), values(agent.trainable_variables))


@pytest.mark.slow
def test_a_seed_starts_new_streams_and_keeps_what_was_learnt(bandit, tmp_path):
    bandit.update(None, 1, 1)
    bandit.save(tmp_path)
    loaded = [tfrl.load(tmp_path, exact=True), *(tfrl.load(tmp_path, seed=seed) for seed in (1, 1, 2))]
    draws = [tuple(one.choose(np.zeros((64, 0))).action) for one in (bandit, *loaded)]
    assert draws[0] == draws[1] and draws[2] == draws[3] and len(set(draws)) == 3
    assert loaded[3].predict() == pytest.approx([1 / 2, 2 / 3, 1 / 2]) and loaded[3].config.seed == 2


@pytest.mark.slow
def test_another_learning_rate_takes_effect(saved):
    def move(agent):
        before = values(agent.trainable_variables)[-1]
        agent.learn(1)
        return values(agent.trainable_variables)[-1] - before

    np.testing.assert_allclose(move(tfrl.load(saved, learning_rate=0.05)), move(tfrl.load(saved)) / 2, rtol=1e-4)


@pytest.mark.parametrize(
    "change",
    [{"hidden_sizes": (4,)}, {"buffer_size": 10}, {"n_step": 2}, {"prioritized": True}, {"activation": "tanh"}],
)
def test_an_option_that_the_variables_cannot_follow_is_refused_by_name(saved, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        tfrl.load(saved, **change)


def test_code_is_never_stored_and_is_handed_to_load(tmp_path):
    def encoder(spec):
        return keras.Sequential([keras.layers.Lambda(lambda x: 2 * x), keras.layers.Dense(3)])

    agent = small(tfrl.agents.BC, encoder=encoder, activation=lambda x: x**2)
    agent.save(tmp_path)
    assert "__lambda__" not in (tmp_path / "agent.json").read_text()
    with pytest.raises(ValueError, match=r"tfrl.load\(path, activation=...\)"):
        tfrl.load(tmp_path)
    with pytest.raises(ValueError, match=r"tfrl.load\(path, encoder=...\)"):
        tfrl.load(tmp_path, activation=tf.square)
    loaded = tfrl.load(tmp_path, encoder=encoder, activation=tf.square)
    np.testing.assert_allclose(loaded.policy([[0.3]]), agent.policy([[0.3]]), rtol=1e-5)


def test_a_lambda_that_someone_put_in_the_folder_is_not_run(saved):
    layer = keras.saving.serialize_keras_object(keras.layers.Lambda(lambda x: 1 / 0))
    edit(saved, config=json.loads((saved / "agent.json").read_text())["config"] | {"encoder": {"keras": layer}})
    with pytest.raises(ValueError, match="is Python code"):
        tfrl.load(saved)


def test_a_subclass_comes_back_with_its_own_variables(tmp_path):
    class DQN(tfrl.agents.DQN):
        def build(self):
            self.tally, self.parts = tf.Variable(0.0), {"frozen": [keras.layers.Dense(1)]}
            self.parts["frozen"][0].build((1, 1))
            return super().build()

    agent = small(DQN, UNIT, SIGNS, seed=None)
    agent.tally.assign(7)
    agent.save(tmp_path)
    loaded = tfrl.load(tmp_path)
    assert type(loaded) is DQN and float(loaded.tally) == 7
    assert same(*(one.parts["frozen"][0].get_weights() for one in (agent, loaded)))
