"""Saves that the release wrote go on as they did under the release.

`from_release/` was written by commit aa1fb5e and is never rewritten. It has `subclasses.trained` and `marked`, and in
`next_rounds.json` what `next_rounds` gave there for the former and for the saves in `version_1/`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.saving import kinds, subclasses

HERE = Path(__file__).parent
FOLDERS = {name: HERE / "version_1" / name for name in kinds.NAMES_BY_VERSION["version_1"]}
FOLDERS |= {kind.__name__: HERE / "from_release" / kind.__name__ for kind in subclasses.OPTIONS}


def next_rounds(agent):
    """The metrics, draws and probabilities of two rounds, and what the agent then holds."""
    rounds, weights = kinds.go_on(agent, seed=5)
    if isinstance(agent, tfrl.bandits.Bandit):
        return [rounds, agent.predict(kinds.observations(agent)).tolist()]
    return json.loads(json.dumps([rounds, [np.ravel(weight)[:6].tolist() for weight in weights]]))


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS)
def test_it_takes_the_same_next_rounds_and_can_be_saved_again(name, tmp_path):
    expected = json.loads((HERE / "from_release" / "next_rounds.json").read_text())[name]
    tfrl.load(FOLDERS[name], exact=True).save(tmp_path)
    found = next_rounds(tfrl.load(tmp_path, exact=True))
    tf.nest.assert_same_structure(found, expected)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert ours == (pytest.approx(theirs, rel=2e-4, abs=2e-6) if isinstance(theirs, float) else theirs)


def test_whatever_a_subclass_holds_comes_back(tmp_path):
    for name in ("Thrifty", "Collector"):
        tfrl.load(HERE / "from_release" / name).save(tmp_path / name)
    bandit, agent = tfrl.load(tmp_path / "Thrifty"), tfrl.load(tmp_path / "Collector")
    assert [float(x.numpy()) for x in (bandit.spent, agent.frozen.extra, agent.aux.step)] == [5, 5, 5]


def test_options_that_do_not_fit_are_refused_by_name():
    with pytest.raises(ValueError, match="can't be loaded with another hidden_sizes"):
        tfrl.load(FOLDERS["SAC"], hidden_sizes=(4, 4))
