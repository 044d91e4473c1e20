"""Saves and exports of every agent and bandit, each used by another process."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests import processes
from tests.saving import kinds

pytestmark = pytest.mark.slow
VERSIONS = sorted(Path(__file__).parent.glob("version_*"))
every_kind = pytest.mark.parametrize("name", kinds.NAMES)


def inputs_of(seen):
    if isinstance(seen, tuple):
        seen = dict(zip(getattr(seen, "_fields", "01"), seen, strict=True))
    named = seen if isinstance(seen, dict) else {"observation": seen}
    return {name: np.char.encode(x.astype(str)) if x.dtype == object else x for name, x in named.items()}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    saves, exports, ours = tmp_path_factory.mktemp("saves"), tmp_path_factory.mktemp("exports"), {}
    for name in kinds.NAMES:
        (agent := kinds.trained(name)).save(saves / name)
        ours[name] = agent
    elsewhere = processes.start("-m", "tests.saving.kinds", "go-on", saves)
    went_on = {name: json.loads(json.dumps(kinds.go_on(agent, 5))) for name, agent in ours.items()}
    for name, agent in ours.items():
        greedy = getattr(agent, "greedy_policy", agent.policy)
        lite = [(greedy, f"{name}.tflite")] * (name != "CatalogBandit")  # TFLite can't hash.
        for policy, file in [(greedy, name), *lite, (agent.collect_policy, f"{name}-exploring")]:
            tfrl.export(policy, exports / file, "tflite" if file.endswith("tflite") else "saved_model")
            np.savez(exports / f"{file}.npz", **inputs_of(kinds.observations(agent)))
    processes.finish(elsewhere, processes.start("tests/saving/serve.py", exports))
    return (
        ours,
        went_on,
        json.loads((saves / "went_on.json").read_text()),
        json.loads((exports / "results").read_text()),
    )


@every_kind
def test_another_process_goes_on_identically(results, name):
    _, here, there, _ = results
    assert there[name] == here[name]


@every_kind
def test_exports_act_as_the_policy_does_with_tensorflow_alone(results, name):
    agent, served = results[0][name], results[3]
    seen, exploring = kinds.observations(agent), served[f"{name}-exploring"]
    expected = getattr(agent, "greedy_policy", agent.policy).act(seen)
    for found in [served[name]] if name == "CatalogBandit" else [served[name], served[f"{name}.tflite"]]:
        assert list(found) == ["action"]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found["action"], expected, rtol=0, atol=1e-5)
        else:
            assert found["action"] == expected.tolist()
    chances = np.exp(agent.collect_policy.log_prob(seen, np.array(exploring["action"], expected.dtype)))
    assert np.all(chances > 0)
    np.testing.assert_allclose(exploring["probability"], chances, rtol=1e-4)


@pytest.mark.parametrize(
    ("version", "name"),
    [pytest.param(x, name, id=f"{x.name}-{name}") for x in VERSIONS for name in kinds.NAMES_BY_VERSION[x.name]],
)
def test_a_save_of_each_format_version_opens_whole(version, name):
    agent, record = tfrl.load(version / name), json.loads((version / "expected.json").read_text())[name]
    specs = tf.nest.flatten(agent.observation_spec)
    leaves = [np.array(x, spec.dtype.as_numpy_dtype) for x, spec in zip(record["observations"], specs, strict=True)]
    found = kinds.portrait(agent, tf.nest.pack_sequence_as(agent.observation_spec, leaves))
    assert type(agent).__name__ == name
    for key, expected in record["portrait"].items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-4, atol=1e-5, err_msg=key)


def test_every_kind_and_format_version_has_a_fixture():
    classes = [getattr(package, name) for package in (tfrl.agents, tfrl.bandits) for name in package.__all__]
    names = {kind.__name__ for kind in classes if hasattr(kind, "save")} - {"Agent", "Bandit"}
    assert names == set(kinds.NAMES) and len(VERSIONS) == tfrl.internal.storage.FORMAT_VERSION


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB_from_tables", "NeuralLinear_from_tables"])
def test_a_save_keeps_its_columns_and_the_features_that_it_gained(name):
    folder = Path(__file__).parent / "version_2"
    bandit, expected = tfrl.load(folder / name), json.loads((folder / "expected.json").read_text())[name]
    np.testing.assert_allclose(bandit.predict(kinds.visits(1).iloc[:, ::-1]), expected, rtol=1e-5)
    tfrl.train_offline(bandit, tfrl.logs.read(kinds.visits(1), like=bandit), progress=False)
    assert (int(bandit.env_steps), bandit.observation_spec["country"].values) == (8, ("Curaçao", "PT", "NA"))


@pytest.mark.parametrize("version", VERSIONS[1:], ids=lambda version: version.name)
def test_an_agent_with_a_users_models_opens_whole(version):
    agent = tfrl.load(version / "SAC_with_own_models")
    expected = json.loads((version / "expected.json").read_text())["SAC_with_own_models"]
    np.testing.assert_allclose(agent.policy.act([0, 1, 2]), expected, rtol=1e-5)
    assert agent.actor.encoder is agent.target_critics[1].encoder


@pytest.mark.parametrize("name", ["PPO_recurrent_mixed", "DQN_hindsight_frames"])
@pytest.mark.parametrize("version", VERSIONS[1:], ids=lambda version: version.name)
def test_an_agent_with_memory_mixed_actions_goals_or_frames_opens_whole(version, name):
    expected = json.loads((version / "expected.json").read_text())[name]
    np.testing.assert_allclose(kinds.parts_portrait(tfrl.load(version / name)), expected, rtol=1e-5, atol=1e-5)
