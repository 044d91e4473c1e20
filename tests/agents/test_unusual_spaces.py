"""A space that an agent accepts acts, is scored, saves and exports. Any other is refused when the agent is built."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, Spaces, small

HALF = spaces.Box(-2, 2, (2,), np.float16)
ODD_KEYS = spaces.Dict(
    {
        "pairs": spaces.Dict({(0, 1): UNIT, (1, 0): HALF}),
        "numbers": spaces.Dict({np.int64(1): UNIT}),
        "A": UNIT,
        "a": spaces.Box(0, 1, (0,)),
    }
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "observations", "actions"),
    [("PPO", ODD_KEYS, HALF), ("SAC", UNIT, HALF), ("TD3", UNIT, HALF), ("DQN", ODD_KEYS, SIGNS)],
)
def test_it_goes_all_the_way(kind, observations, actions, tmp_path):
    options = {"rollout_steps": 4, "epochs": 1} if kind == "PPO" else {}
    agent = small(getattr(tfrl.agents, kind), observations, actions, **options)
    tfrl.train(agent, Spaces(observations, actions), 8, progress=False)
    log = tfrl.logs.collect(agent.collect_policy, Spaces(observations, actions), 4, seed=0)
    agent.save(tmp_path / "saved")
    loaded = tfrl.load(tmp_path / "saved")
    scores = np.exp(loaded.collect_policy.log_prob(log.observations, log.actions))
    np.testing.assert_allclose(scores, log.probabilities, rtol=1e-3)
    assert (loaded.policy.choose(log.observations).probability == 1).all()

    tfrl.export(loaded.policy, tmp_path / "served")
    serve = (model := tf.saved_model.load(tmp_path / "served")).signatures["serving_default"]
    found = serve(
        **{name: tf.ones([1, *x.shape[1:]], x.dtype) for name, x in serve.structured_input_signature[1].items()}
    )
    ones = tf.nest.map_structure(lambda x: np.ones_like(x[:1]), log.observations)
    np.testing.assert_allclose(found["action"], agent.policy.act(ones), atol=2e-3, err_msg=str(model))


@pytest.mark.parametrize(("keys", "message"), [([b"a"], "key b'a', which can't be saved"), ([1, "a"], "of one type")])
@pytest.mark.parametrize("kind", [tfrl.agents.DQN, tfrl.bandits.NeuralLinear])
def test_or_is_refused_at_once(kind, keys, message):
    with pytest.raises(TypeError, match=message):
        kind(dict.fromkeys(keys, UNIT), SIGNS)
