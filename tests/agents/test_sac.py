"""SAC finds the known values of probe environments."""

import keras
import numpy as np
import pytest

import tfrl
from tests.probes import AS_THEY_ARE, rewinder, small, small_sac, transitions
from tfrl.testing import Match, Probe

ZERO = np.zeros((1, 1), np.float32)
FAST = {"learning_rate": 1e-2, "tau": 0.2, "train_every": 10, "gradient_steps": 30}


def q_values(agent):
    return [float(critic(ZERO, agent.policy(ZERO))[0, 0]) for critic in agent.critics]


@pytest.mark.slow
def test_in_the_original_form_only_termination_cuts_the_bootstrap():
    rewind = rewinder(small_sac(gamma=0.9, alpha=0.0, value_network=True, batch_size=256, **FAST))
    for ending, value in [(["truncated"], 10), (["terminated", "truncated"], 1 / (1 - 0.9 * 0.8))]:
        tfrl.train(agent := rewind(), Probe(5, ending), 500, progress=False)
        assert q_values(agent) == pytest.approx([value] * 2, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("value_network", [False, True])
def test_entropy_counts_towards_the_value(value_network):
    # Without rewards the best policy is as near to uniform on [-1, 1] as a squashed normal gets: its
    # entropy is 0.68, against log(2). The value is then gamma * alpha * 0.68 / (1 - gamma).
    agent = small_sac(gamma=0.5, alpha=2.0, value_network=value_network, **FAST | {"learning_rate": 3e-3})
    tfrl.train(agent, Probe(5, ["truncated"], lambda action: 0.0), 500, progress=False)
    assert q_values(agent) == pytest.approx([1.36] * 2, abs=0.08)


def solves_match(agent):
    return agent.policy.act([[-1], [1]])[:, 0] == pytest.approx([-0.5, 0.5], abs=0.1)


@pytest.mark.slow
def test_learns_under_tfrl_train_and_meets_its_entropy_target():
    agent = small_sac(**FAST)
    tfrl.train(agent, Match(), 600, progress=False)
    assert solves_match(agent)
    info = agent.learn(200)
    assert info.entropy == pytest.approx(-1, abs=0.15)
    assert info.alpha == pytest.approx(float(agent.alpha), rel=0.3)


@pytest.mark.slow
def test_one_step_of_sgd_equals_numpy():
    """With linear networks, no entropy and almost no noise, the whole update can be written down."""
    agent = small_sac(
        hidden_sizes=(), optimizer=keras.optimizers.SGD(0.1), alpha=0.0, gamma=0.5, tau=0.25, **AS_THEY_ARE
    )
    critics = np.array([[0.3, -0.8, 0.1], [-0.2, 0.6, 0.0]])  # Weights for the observation, the action and 1.
    targets = np.array([[0.5, 0.4, -0.3], [-0.7, 0.2, 0.2]])
    agent.actor.set_weights([np.array([[0.9, 0]]), np.array([0.2, -10])])
    for i in range(2):
        agent.critics[i].set_weights([critics[i, :2, None], critics[i, 2:]])
        agent.learner.target_variables[2 * i].assign(targets[i, :2, None])
        agent.learner.target_variables[2 * i + 1].assign(targets[i, 2:])
    batch = transitions(16)
    agent.train(batch)

    def features(observation, action=None):
        return np.hstack(
            [observation, np.tanh(0.9 * observation + 0.2) if action is None else action, np.ones((16, 1))]
        )

    y = batch.reward + 0.5 * ~batch.terminated * (features(batch.next_observation) @ targets.T).min(1)
    x = features(batch.observation, batch.action)
    new_critics = critics - 0.1 * (critics @ x.T - y) @ x / 16
    own = features(batch.observation)
    slope = critics[(own @ critics.T).argmin(1), 1] * (1 - own[:, 1] ** 2)
    new_actor = np.array([0.9, 0.2]) + 0.1 * slope @ own[:, [0, 2]] / 16

    def flat(variables):
        return np.concatenate([variable.numpy().ravel() for variable in variables])

    np.testing.assert_allclose(flat(w for c in agent.critics for w in c.weights), new_critics.ravel(), atol=1e-4)
    np.testing.assert_allclose(flat(agent.actor.weights)[[0, 2]], new_actor, atol=1e-4)
    expected = 0.75 * targets + 0.25 * new_critics
    np.testing.assert_allclose(flat(agent.learner.target_variables), expected.ravel(), atol=1e-4)


def test_crossq_refuses_a_critic_without_batch_normalisation():
    def critic(*layers):
        return lambda spec, outputs: keras.Sequential([*(kind() for kind in layers), keras.layers.Dense(outputs)])

    with pytest.raises(ValueError, match="diverge without batch normalisation"):
        small(tfrl.agents.CrossQ, critic=critic())
    assert small(tfrl.agents.CrossQ, critic=critic(keras.layers.BatchNormalization)).learner.target_variables == []
