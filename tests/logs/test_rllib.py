import base64
import collections
import json
import pickle

import gymnasium
import lz4.frame
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tfrl.logs import read
from tfrl.logs._packed import unpack
from tfrl.logs._sources import Budget


def packed(value, protocol=5):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


def batch(**changes):
    rows = {"obs": packed(np.eye(2, 3)), "actions": [0, 1], "rewards": [1, 2], "action_logp": [0, np.log(0.25)]}
    return {"type": "SampleBatch", "eps_id": [2**60, 2**60 + 1], **rows, "infos": [{}, {}], "seq_lens": [2], **changes}


@pytest.fixture
def lines(tmp_path):
    def write(*records):
        (tmp_path / "output.json").write_text("\n".join(map(json.dumps, records)))
        return tmp_path / "output.json"

    return write


def test_episodes_run_across_lines(lines):
    flags = {"terminateds": [True, False], "truncateds": [False, True]}
    first = batch(terminateds=[False] * 2, truncateds=[False] * 2)
    log = read(lines(first, {"type": "MultiAgentBatch", "policy_batches": {"default_policy": batch(**flags)}}))
    assert (len(log), log.num_episodes, log.episode_ids.tolist()) == (4, 2, [2**60, 2**60 + 1] * 2)
    assert log.observations.tolist() == [[1, 0, 0], [0, 1, 0]] * 2
    assert log.probabilities == pytest.approx([1, 0.25] * 2)
    assert (log.terminated.tolist(), log.truncated.tolist()) == ([0, 0, 1, 0], [0, 0, 0, 1])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_a_pickle_is_never_run(lines, tmp_path):
    for value in (Trap(str(tmp_path / "sprung")), np.array([Trap(str(tmp_path / "sprung"))] * 2)):
        with pytest.raises(ValueError, match=r"'obs' in line 1 .* It wasn't run"):
            read(lines(batch(obs=packed(value))))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"policy_batches": {"a": batch(), "b": batch()}}, "multi-agent"),
        (batch(agent_index=[0, 1]), "multi-agent"),
        (batch(actions=[0]), "2 rewards in line 1 .* but 1 rows of 'actions'"),
        (batch(obs=packed(np.eye(2))[:80]), "cut short"),
        (batch(obs=packed(np.zeros((2, 10**5)))), "unpacks past the limit of 100,000 bytes"),
        (batch(rewards=[1, None]), "line 1 .*'rewards' is blank"),
    ],
)
def test_a_bad_batch_is_refused(lines, record, message):
    with pytest.raises(ValueError, match=message):
        read(lines(record), max_bytes=100_000)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    arrays.arrays(st.sampled_from(["?", "u1", "<i4", ">i8", "<f4", ">f8"]), arrays.array_shapes(max_side=3)),
    st.integers(3, 5),
    st.sampled_from("CF"),
)
def test_any_array_is_read_out_of_its_pickle(array, protocol, order):
    np.testing.assert_equal(unpack(packed(np.array(array, order=order), protocol), Budget([], None), "obs"), array)


def test_the_public_pendulum_logs(public_data):
    path, torque = public_data / "rllib" / "pendulum_expert_sac_50eps.zip", gymnasium.spaces.Box(-2, 2, (1,))
    stored, log = read(path), read(path, action_spec=torque, scaled_actions=True)
    assert (len(log), log.num_episodes, log.terminated.any()) == (10_000, 50, False)
    assert log.rewards.sum() / 50 == pytest.approx(-174.7, abs=0.05)
    assert log.observations[0] == pytest.approx([-0.29190654, 0.9564468, -0.12824623])
    np.testing.assert_allclose(log.actions, 2 * stored.actions, atol=1e-6)
    np.testing.assert_allclose(log.probabilities, stored.probabilities / 2)
    assert read(public_data / "rllib" / "pendulum_small.json").observations.shape == (40, 3)


def test_a_key_that_the_first_observation_lacks_is_not_lost(lines):
    log = read(lines(batch(obs=[{"age": 1}, {"age": 2, "os": "ios"}])))
    assert log.observations["os"].tolist() == ["", "ios"]


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_parquet_with_packed_cells_is_unpacked(tmp_path, kind):
    steps = {"eps_id": "e1", "module_id": None, "actions": [packed(np.int64(0)), packed(1)], "rewards": [1.0, 2.0]}
    frame = pd.DataFrame(steps | {"obs": list(map(packed, np.eye(2, 3))), "action_logp": [0, np.log(0.25)]})
    frame.to_parquet(path := tmp_path / "log.parquet")
    log = read(path)
    assert (log.observations.tolist(), log.actions.tolist()) == ([[1, 0, 0], [0, 1, 0]], [0, 1])
    assert log.probabilities == pytest.approx([1, 0.25])

    frame.assign(obs=[packed(kind(at=np.float32([i, 2]), fuel=i / 2)) for i in range(2)]).to_parquet(path)
    np.testing.assert_equal(read(path).observations, {"at": [[0, 2], [1, 2]], "fuel": [0, 0.5]})

    frame.assign(module_id=["a", "b"]).to_parquet(path)
    with pytest.raises(ValueError, match="multi-agent"):
        read(path)
    pd.DataFrame({"item": [b"\x85\xa3id_"]}).to_parquet(path)
    with pytest.raises(ValueError, match="RLlib's episode format"):
        read(path)
