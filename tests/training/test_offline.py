import numpy as np
import pandas as pd
import pytest

import tfrl
from tests.bandits.problems import build, contexts, rows, snapshot
from tfrl.logs import from_arrays
from tfrl.specs import CategoricalSpec


@pytest.mark.slow
@pytest.mark.parametrize("forgetting", [1, 0.5])
def test_it_equals_one_update_with_the_whole_log(forgetting, tmp_path):
    offline, online = (build("LinUCB", forgetting=forgetting) for _ in range(2))
    for bandit in (offline, online):
        bandit.update(*rows(300, seed=1))
    online.update(*rows(2500))
    seen = []
    callbacks = [lambda agent, metrics: seen.append(metrics.env_steps)]
    history = tfrl.train_offline(offline, from_arrays(*rows(2500)), progress=False, callbacks=callbacks, out=tmp_path)
    np.testing.assert_allclose(offline.predict(contexts(5)), online.predict(contexts(5)), atol=1e-8)
    assert (seen, int(offline.env_steps)) == ([1000, 2000], 2800)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "updates.csv"), history.to_frame())


def test_a_bandit_gains_the_logs_new_arms():
    bandit = build("BernoulliThompson", action_spec=CategoricalSpec(["z", "b"]))
    before = snapshot(bandit)
    with pytest.raises(ValueError, match="rewards from 0 to 1"):
        tfrl.train_offline(bandit, from_arrays(None, ["a", "b"], [0, 2]), progress=False)
    assert (snapshot(bandit), bandit.action_spec.values) == (before, ("z", "b"))
    tfrl.train_offline(bandit, from_arrays(contexts(3), ["a", "b", "a"], [1, 0, 1]), progress=False)
    assert bandit.action_spec.values == ("z", "b", "a")
    assert bandit.predict() == pytest.approx([1 / 2, 1 / 3, 3 / 4])


def test_a_network_takes_the_gradient_steps_asked_for():
    history = tfrl.train_offline(build("NeuralLinear"), from_arrays(*rows(2500)), 37, progress=False)
    assert history.to_frame().iloc[-1][["env_steps", "gradient_steps"]].tolist() == [2500, 37]


def test_a_callback_stops_it():
    bandit = build("LinUCB")
    tfrl.train_offline(bandit, from_arrays(*rows(900)), progress=False, callbacks=lambda *_: False, callback_every=300)
    assert int(bandit.env_steps) == 300
