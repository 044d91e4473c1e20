"""With linear networks, a whole step of SGD can be written down."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

from tests.probes import AS_THEY_ARE, UNIT, same, small, transitions, values
from tfrl.agents import DDPG, TD3, TD3Config

ACTOR, TARGET_ACTOR = np.array([0.9, 0.2]), np.array([-0.4, 0.5])  # Weights for the observation and 1.
CRITICS = np.array([[0.3, -0.8, 0.1], [-0.2, 0.6, 0.0]])  # For the observation, the action and 1.
TARGETS = np.array([[0.5, 0.4, -0.3], [-0.7, 0.2, 0.2]])


def flat(variables):
    return np.concatenate([value.ravel() for value in values(variables)])


def assign(variables, weights):
    pieces = np.split(weights, np.cumsum([np.prod(variable.shape) for variable in variables])[:-1])
    for variable, piece in zip(variables, pieces, strict=True):
        variable.assign(piece.reshape(variable.shape))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "count", "options"), [(DDPG, 1, {}), (TD3, 2, {"policy_delay": 1, "target_noise": 0})]
)
def test_one_step_of_sgd_equals_numpy(kind, count, options):
    agent = small(
        kind, hidden_sizes=(), optimizer=keras.optimizers.SGD(0.1), gamma=0.5, tau=0.25, **options, **AS_THEY_ARE
    )
    critics, targets, batch = CRITICS[:count], TARGETS[:count], transitions(16)
    assign(agent.trainable_variables, np.append(critics, ACTOR))
    assign(agent.learner.target_variables, np.append(targets, TARGET_ACTOR))
    agent.train(batch)

    def features(observation, action):
        return np.hstack([observation, action, np.ones((16, 1))])

    following = features(batch.next_observation, np.tanh(batch.next_observation * TARGET_ACTOR[0] + TARGET_ACTOR[1]))
    y = batch.reward + 0.5 * ~batch.terminated * (following @ targets.T).min(1)
    x = features(batch.observation, batch.action)
    new_critics = critics - 0.1 * 2 * (critics @ x.T - y) @ x / 16
    own = features(batch.observation, np.tanh(batch.observation * ACTOR[0] + ACTOR[1]))
    ascent = critics[(own @ critics.T).argmin(1), 1] * (1 - own[:, 1] ** 2)
    expected = np.append(new_critics, ACTOR + 0.1 * ascent @ own[:, [0, 2]] / 16)
    np.testing.assert_allclose(flat(agent.trainable_variables), expected, atol=1e-5)
    moved = 0.75 * np.append(targets, TARGET_ACTOR) + 0.25 * expected
    np.testing.assert_allclose(flat(agent.learner.target_variables), moved, atol=1e-5)


@pytest.mark.slow
def test_td3_delays_the_actor_and_by_default_the_targets():
    agent, moves = small(TD3, hidden_sizes=(), policy_delay=3), []
    agent.observe(transitions(20))
    parts = [agent.critics[1].weights, agent.actor.weights, agent.learner.target_variables]
    for _ in range(6):
        before = list(map(values, parts))
        info = agent.learn(1)
        moves.append(
            [*(not same(old, values(part)) for old, part in zip(before, parts, strict=True)), "actor_loss" in info]
        )
    assert moves == ([[True, False, False, False]] * 2 + [[True] * 4]) * 2
    assert TD3Config(policy_delay=3, target_update_interval=4).target_update_interval == 4


@pytest.mark.slow
def test_td3_smooths_the_targets_action():
    agent = small(TD3, hidden_sizes=(), learning_rate=0.0, gamma=1.0, target_noise=10.0, target_noise_clip=0.25)
    assign(agent.trainable_variables, np.zeros(8))
    assign(agent.learner.target_variables, np.array([0, 1, 0] * 2 + [0, 0]))  # The target is the noise itself.
    batch = transitions(256)._replace(reward=np.zeros(256), terminated=np.zeros(256, bool))
    assert agent.train(batch).critic_loss == pytest.approx(2 * 0.25**2, rel=0.03)


@pytest.mark.parametrize("kind", [DDPG, TD3])
def test_noise_is_a_share_of_half_the_range(kind):
    space = spaces.Box(np.float32([0, -100]), np.float32([2, 100]))
    actions = small(kind, UNIT, space, action_noise=0.2).collect_policy.act(np.zeros((1024, 1)))
    np.testing.assert_allclose(actions.std(0), [0.2, 20], rtol=0.08)
    quiet = small(kind, UNIT, space, hidden_sizes=(), action_noise=0)  # Without a hidden layer, 0 gives 0.
    action, probability = quiet.collect_policy.choose([0.0])
    assert (action.tolist(), probability) == ([1, 0], 1)
