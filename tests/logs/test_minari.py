"""Data sets that Minari itself has written."""

import json

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import tfrl

SEEN = spaces.Dict(place=spaces.Box(-99, 99, (2,), np.float64), gear=spaces.Discrete(9))
ACTIONS = spaces.Box(-2, 2, (1,))


def episode(number, steps):
    counts = np.arange(steps + 1)
    seen, last = {"place": np.stack([counts, 0 * counts + number], 1) * 1.0, "gear": counts}, counts[1:] == steps
    actions = np.float32(counts[:-1, None] / 4)
    return EpisodeBuffer(
        number,
        None,
        None,
        seen,
        actions,
        list(-counts[1:] * 1.0),
        last & (number == 0),
        last & (number > 0),
        {"n": counts},
    )


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.warns(UserWarning):
        return minari.create_dataset_from_buffers(
            "walk-v0", [episode(0, 3), episode(1, 2)], observation_space=SEEN, action_space=ACTIONS
        )


def test_a_data_set_and_its_folder_give_its_steps(dataset, tmp_path):
    for source in (dataset, tmp_path / "walk-v0", str(tmp_path / "walk-v0" / "data")):
        log = tfrl.logs.read(source)
        assert log.observations["place"].tolist() == [[0, 0], [1, 0], [2, 0], [0, 1], [1, 1]]
        assert log.next_observations["gear"].tolist() == log.extras["n"].tolist() == [1, 2, 3, 1, 2]
        assert log.actions[:, 0].tolist() == [0, 0.25, 0.5, 0, 0.25] and log.rewards.tolist() == [-1, -2, -3, -1, -2]
        assert (log.terminated.tolist(), log.truncated.tolist()) == ([0, 0, 1, 0, 0], [0, 0, 0, 0, 1])
        assert (log.observation_spec, log.action_spec) == (tfrl.specs.from_space(SEEN), tfrl.specs.from_space(ACTIONS))
    assert len(tfrl.logs.read(dataset.filter_episodes(lambda found: found.id == 1))) == 2


def test_refusals(dataset, tmp_path):
    with pytest.raises(ValueError, match="leave out reward"):
        tfrl.logs.read(dataset, reward="score")
    path = tmp_path / "walk-v0" / "data" / "metadata.json"
    path.write_text(json.dumps({k: x for k, x in json.loads(path.read_text()).items() if k != "action_space"}))
    with pytest.raises(ValueError, match="would run the code"):
        tfrl.logs.read(tmp_path / "walk-v0")
