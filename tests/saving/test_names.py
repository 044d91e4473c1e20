"""A save's names are its parts' own, so that code can move."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import SIGNS, UNIT, small, transitions
from tests.saving import kinds
from tests.saving.test_every_kind import VERSIONS
from tfrl.learners import Objective
from tfrl.policies import epsilon_greedy


def arrays(folder):
    reader = tf.train.load_checkpoint(str(folder / json.loads((folder / "agent.json").read_text())["checkpoint"]))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


@pytest.mark.parametrize("name", kinds.NAMES)
def test_no_built_in_kind_goes_by_an_attribute_or_a_position(name, tmp_path):
    tfrl.load(VERSIONS[-1] / name).save(tmp_path)
    parts = {part for key in arrays(tmp_path) for part in key.split("/")}
    assert "env_steps" in parts and not parts & {"attributes", "unnamed", "weights", "statistics"}
    assert not any(part.startswith("_") for part in parts)


def agent_class(attribute):
    def build(self):
        network = self.make_network(3, name="q")
        setattr(self, attribute, network)
        gradients = [np.float32(10 + i) for i in range(len(network.weights))]

        def loss(batch, seed):
            return sum(
                tf.reduce_sum(weight * gradient) for weight, gradient in zip(network.weights, gradients, strict=True)
            )

        heads = {"policy": epsilon_greedy, "collect_policy": epsilon_greedy}
        return tfrl.agents.Wiring(network=network, objectives=[Objective("linear", loss, [network])], **heads)

    return type("Renamed", (tfrl.agents.Agent,), {"build": build, "__module__": __name__})


@pytest.mark.parametrize("optimizer", ["adam", keras.optimizers.Adam(amsgrad=True)], ids=["packed", "Keras's"])
def test_slots_are_named_after_their_weights_and_attributes_can_be_renamed(optimizer, tmp_path):
    agent = small(agent_class("before"), UNIT, SIGNS, optimizer=optimizer)
    agent.train(transitions(2, 0, SIGNS))
    agent.save(tmp_path)
    found = arrays(tmp_path)
    for i, weight in enumerate(["hidden_0/kernel", "hidden_0/bias", "head/kernel", "head/bias"]):
        momentum = found[f"agent/learner/optimizers/linear/networks/q/{weight}/momentum"]
        np.testing.assert_allclose(
            momentum, np.full_like(found[f"agent/networks/q/{weight}"], (10 + i) / 10), rtol=1e-5
        )
    later = agent_class("after")
    loaded = tfrl.load(tmp_path)
    assert isinstance(loaded, later)
    for twin in (agent, loaded):
        twin.train(transitions(2, 0, SIGNS))
    np.testing.assert_array_equal(loaded.after.head.kernel, agent.before.head.kernel)
