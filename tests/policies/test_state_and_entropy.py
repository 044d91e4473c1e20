import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, Counter
from tfrl import policies

WIDE = spaces.Box(2, 8, (1,), np.float32)


class Clock(policies.RecurrentPolicy):
    """Its action is around a tenth of the steps that it has seen."""

    def __init__(self):
        super().__init__(Counter.observation_space, UNIT, {"steps": tf.TensorSpec([1])}, seed=0)

    def distribution_and_state(self, observations, state):
        return tfp.distributions.Normal(state["steps"] / 10, 1e-3), {"steps": state["steps"] + 1}


def test_step_gives_the_decision_and_the_next_state():
    policy, seen = Clock(), np.zeros((3, 2))
    (actions, probabilities), state = policy.step(seen, {"steps": [[0], [1], [5]]})
    assert state["steps"].tolist() == [[1], [2], [6]]
    np.testing.assert_allclose(probabilities, scipy.stats.norm.pdf(actions[:, 0], [0, 0.1, 0.5], 1e-3), rtol=1e-3)
    decision, state = policy.step(seen[0], policy.initial_state(1))
    assert (decision.action.shape, state["steps"].tolist()) == ((1,), [[1]])
    with pytest.raises(ValueError, match=r"'state\.steps' has shape \(2, 1\)"):
        policy.step(seen, policy.initial_state(2))


def test_without_a_state_it_names_step_and_any_other_policy_has_an_empty_one():
    for call in (Clock().act, Clock().choose, Clock()):
        with pytest.raises(TypeError, match=r"Call step\(observations, state\)"):
            call(np.zeros((1, 2)))
    plain = policies.UniformPolicy(UNIT, SIGNS)
    decision, state = plain.step([[0.0]], plain.initial_state(1))
    assert state == () and decision.probability == pytest.approx([1 / 3])


def test_each_episode_of_a_log_starts_from_the_initial_state():
    log = tfrl.logs.collect(Clock(), tfrl.envs.make(Counter, 3), 10, seed=0)
    assert log.num_episodes == 10 and log.observations[:, 1].max() >= 3
    np.testing.assert_allclose(log.actions[:, 0], log.observations[:, 1] / 10, atol=0.01)


@pytest.mark.parametrize(("mean", "stddev"), [(0, 1), (0.7, 0.01), (-2, 0.5), (3, 7), (15, 0.5)])
def test_the_entropy_of_bounded_normals_is_their_integral(mean, stddev):
    normal, parameters = (
        scipy.stats.norm(mean, stddev),
        (tf.constant([[mean]], tf.float32), tf.constant([[stddev]], tf.float32)),
    )

    def integral(function, low, high):
        low, high = max(low, mean - 9 * stddev), min(high, mean + 9 * stddev)
        return scipy.integrate.quad(lambda x: normal.pdf(x) * function(x), low, high, limit=200)[0] if low < high else 0

    squashed = integral(lambda x: np.log(3 / np.cosh(x) ** 2) - normal.logpdf(x), -np.inf, np.inf)
    clipped = (
        integral(lambda x: np.log(3) - normal.logpdf(x), -1, 1)
        + scipy.special.entr([normal.cdf(-1), normal.sf(1)]).sum()
    )
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        found = [kind(*parameters, WIDE).entropy()[0] for kind in (policies.squashed_normal, policies.clipped_normal)]
    np.testing.assert_allclose(found, [squashed, clipped], rtol=1e-4, atol=1e-4)
    assert np.isfinite(tape.gradient(found, parameters)).all()


def test_the_other_distributions_have_an_entropy_too():
    values, half_fixed = tf.constant([[0.0, 1, 0]]), spaces.Box(np.float32([0, 1]), np.float32([4, 1]))
    for distribution, expected in [
        (policies.epsilon_greedy(values), 0),
        (policies.epsilon_greedy(values, 0.3), scipy.stats.entropy([0.1, 0.8, 0.1])),
        (policies.categorical(values, SIGNS, legal=[[1, 0, 1]]), np.log(2)),
        (policies.deterministic(values[:, :1], WIDE), 0),
        (
            policies.clipped_normal(values[:, :1], 2.0, spaces.Box(-np.inf, np.inf, (1,))),
            scipy.stats.norm(0, 2).entropy(),
        ),
        (policies.UniformPolicy(UNIT, half_fixed).distribution([[0.0]]), np.log(4)),
    ]:
        np.testing.assert_allclose(distribution.entropy(), [expected], atol=1e-6)
