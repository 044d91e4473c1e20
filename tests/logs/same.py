import numpy as np

from tfrl.logs.log import ARRAYS


def assert_same(found, expected, *, specs=True):
    for name in (*ARRAYS, "extras"):
        np.testing.assert_equal(getattr(found, name), getattr(expected, name), name)
    assert found.num_episodes == expected.num_episodes
    if specs:
        assert (found.observation_spec, found.action_spec) == (expected.observation_spec, expected.action_spec)
