import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfrl
from tests import processes
from tests.agents.test_keras_models import IDS, embedding, frozen, whole
from tests.probes import SIGNS, UNIT, documented, small, small_dqn, small_sac, transitions
from tests.saving import kinds
from tfrl.testing import random_values

LOAD = """
import json, sys
sys.modules["tfrl"] = None
import keras, numpy as np, tensorflow as tf
for name, (leaves, expected) in json.load(open(sys.argv[1] + "/cases.json")).items():
    model = keras.saving.load_model(f"{sys.argv[1]}/{name}.keras")
    inputs = [tf.constant(leaves[x.name], x.dtype) for x in keras.tree.flatten(model.input)]
    found = model(keras.tree.pack_sequence_as(model.input, inputs)).numpy()
    if found.dtype == object:
        assert [x.decode() for x in found] == expected, name
    else:
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=name)
"""


def stirred(agent):
    """With statistics far from 0 and 1, and weights large enough for the actions to differ."""
    rng = np.random.default_rng(0)
    for variable in agent.trainable_variables:
        variable.assign(rng.normal(size=variable.shape))
    if not isinstance(agent, tfrl.agents.PPO):
        agent.observe(kinds.steps(agent, seed=0))
    return agent


def observations(agent):
    found = random_values(agent.observation_spec, 40, seed=3)
    legal = np.tile(~np.eye(4, 3, dtype=bool), (10, 1))
    return {**found, "legal": legal} if isinstance(found, dict) and "legal" in found else found


def residual(spec, outputs):
    inputs = keras.Input(spec.shape)
    x = layers.Dense(4)(inputs / 2)
    return keras.Model(inputs, layers.Dense(outputs)(x + keras.ops.tanh(layers.Dense(4)(x))))


def columns(spec):
    inputs = {key: keras.Input([1], name=key) for key in spec}
    return keras.Model(inputs, layers.concatenate(list(inputs.values())))


def agents():
    base = frozen()
    for name, (observation_spec, action_spec, options) in kinds.DEEP.items():
        yield name, small(getattr(tfrl.agents, name), observation_spec, action_spec, **options)
    yield "frozen", small_sac(encoder=lambda spec: base, hidden_sizes=())
    yield "whole", small(tfrl.agents.BootstrappedDQN, kinds.NUMBERS, SIGNS, network=whole)
    yield "residual", small(tfrl.agents.TD3, kinds.NUMBERS, network=residual)
    yield "scalars", small_sac(dict.fromkeys("ab", spaces.Box(0, 9, ())), encoder=columns, hidden_sizes=())
    yield "dueling", small_dqn(kinds.NUMBERS, dueling=True)
    yield "ids", small_dqn(IDS, encoder=lambda spec: embedding())
    yield "unbounded", small(tfrl.agents.PPO, spaces.MultiDiscrete([3, 2]), spaces.Box(-np.inf, np.inf, (2, 2)))
    yield "documented", small(documented("QRDQN"), kinds.NUMBERS, SIGNS)


@pytest.mark.slow
def test_it_loads_without_tfrl_and_gives_the_same_actions(tmp_path):
    cases = {}
    for name, agent in agents():
        model, seen = stirred(agent).policy.to_keras(), observations(agent)
        expected = agent.policy.act(seen)
        assert len(np.unique(expected.astype(str))) > 1, name
        model.save(tmp_path / f"{name}.keras")
        leaves = zip(keras.tree.flatten(model.input), tf.nest.flatten(seen), strict=True)
        cases[name] = {x.name: leaf.tolist() for x, leaf in leaves}, expected.tolist()
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    processes.finish(processes.start("-c", LOAD, tmp_path))


def test_it_is_a_snapshot_that_keras_can_run_and_train():
    agent, seen = small_sac(), np.float32([[-0.5], [0.5]])
    model, before = agent.policy.to_keras(), agent.policy.act(seen)
    agent.observe(transitions(8))
    agent.actor.head.bias.assign([1.0, 0.0])
    np.testing.assert_allclose(model.predict(seen, verbose=0), before, atol=1e-6)
    now = agent.policy.act(seen)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(seen, np.float32([[0.9], [0.9]]), verbose=0)
    assert (model(seen).numpy() > before).all()
    np.testing.assert_array_equal(agent.policy.act(seen), now)


def test_blanks_and_new_categories_are_handled_inside():
    table = pd.DataFrame(
        {"age": [20, 30, None, 60], "country": ["PT", "[UNK]", "PT", "NL"], "action": [0.1, -0.4, 0.3, 0.9]}
    )
    log = tfrl.logs.read(table.assign(reward=1.0), observation=["age", "country"], action_spec=spaces.Box(-1, 1, ()))
    agent = stirred(small(tfrl.agents.BC, log.observation_spec, log.action_spec))
    seen = {"age": np.float32([np.nan, 25, 40]), "country": np.array(["[UNK]", "new", "NL"], object)}
    found = agent.policy.to_keras()({key: tf.constant(x) for key, x in seen.items()})
    np.testing.assert_allclose(found, agent.policy.act(seen), atol=1e-5)


def test_a_policy_on_a_model_of_your_own_gives_one_too():
    model = keras.Sequential(
        [keras.Input([1]), layers.Dense(3, kernel_initializer=keras.initializers.Constant([[-1, 0, 1]]))]
    )
    policy = tfrl.policies.NetworkPolicy(model, tfrl.policies.epsilon_greedy, SIGNS, observation_spec=UNIT)
    assert policy.to_keras()(np.float32([[-2], [3]])).numpy().tolist() == [-1, 1]


def test_what_cannot_be_a_keras_model_is_refused_by_its_cause():
    for policy in (
        small_sac().collect_policy,
        tfrl.policies.UniformPolicy(UNIT, SIGNS),
        tfrl.bandits.LinUCB(2, 3).policy,
    ):
        with pytest.raises(ValueError, match=r"to_keras: .*tfrl\.export"):
            policy.to_keras()
    policy = tfrl.policies.NetworkPolicy(
        small_dqn().network, lambda q: tfrl.policies.epsilon_greedy(tf.math.erf(q)), SIGNS
    )
    with pytest.raises(ValueError, match="uses the op Erf"):
        policy.to_keras()
