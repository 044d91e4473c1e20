"""A recurrent agent's state, wherever its policy goes."""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special

import tfrl
from tests.probes import UNIT, same, small, values
from tfrl.envs import make

pytestmark = pytest.mark.slow
train = functools.partial(tfrl.train, progress=False)
TWO = spaces.Discrete(2)


class Cue(gymnasium.Env):
    """Shows -1 or 1, and then only 0. The last action pays 1 if it names that first sign."""

    observation_space, action_space = UNIT, TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), self.np_random.integers(3, 6)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), float(not self.left and action == self.cue), not self.left, False, {}


class GraphCue(tfrl.envs.TFEnv):
    observation_spec, action_spec = UNIT, TWO

    def reset(self, num_envs, seed):
        cue = tf.random.stateless_uniform([num_envs], seed, 0, 2, tf.int64)
        return (cue, tf.zeros_like(cue)), tf.cast(2 * cue - 1, tf.float32)[:, None]

    def step(self, state, actions, seed):
        cue, steps = state
        last = steps == 2
        return (cue, steps + 1), tf.zeros([cue.shape[0], 1]), tf.cast(last & (actions == cue), tf.float32), last


def new(**options):
    usual = {"recurrent_size": 8, "sequence_length": 8, "rollout_steps": 20, "epochs": 4, "learning_rate": 1e-2}
    return small(tfrl.agents.PPO, UNIT, TWO, **usual | options)


@pytest.fixture(scope="module")
def agent():
    train(agent := new(), make(Cue, 8, seed=0), 3200)
    return agent


@pytest.fixture(scope="module")
def hesitant():
    """Its actions are far from certain, and depend much on its state."""
    agent, rng = new(), np.random.default_rng(0)
    for weight in agent.trainable_variables:
        weight.assign(rng.normal(0, 0.6, weight.shape))
    return agent


def along(policy, log):
    """The state at each of a log's rows."""
    states, state = [], policy.initial_state(1)
    for observation, ended in zip(log.observations, log.terminated, strict=True):
        states.append(state[0])
        state = policy.initial_state(1) if ended else policy.step(observation, state)[1]
    return np.array(states)


def test_it_remembers_where_an_agent_without_memory_can_only_guess(agent):
    assert tfrl.evaluate(agent.policy, make(Cue, 7), 100, seed=0).mean == 1
    forgetful = tfrl.evaluate(lambda x: agent.policy.step(x, agent.policy.initial_state(1))[0].action, Cue, 100, seed=0)
    assert forgetful.mean < 0.7


def test_it_learns_to_remember_in_the_graph():
    train(agent := new(), env := make(GraphCue(), 8, seed=0), 3200)
    assert tfrl.evaluate(agent.policy, env, 64).mean == 1


def test_the_lstm_is_the_textbook_one_and_unrolls_as_it_steps(hesitant):
    recurrent, rng = hesitant.recurrent, np.random.default_rng(0)
    seen, starts = np.float32(rng.uniform(-1, 1, (2, 5, 1))), np.float32(rng.normal(size=(2, 5, 16)))
    restarts = np.array([[1, 0, 0, 1, 0], [1, 0, 0, 0, 0]], bool)
    state, expected = starts[:, 0], []
    for t in range(5):
        state = np.where(restarts[:, t, None], starts[:, t], state)
        stepped = recurrent(seen[:, t], state)[1]
        i, f, g, o = np.split(recurrent.gates(seen[:, t]).numpy() + state[:, :8] @ recurrent.kernel.numpy(), 4, 1)
        cell = special.expit(f) * state[:, 8:] + special.expit(i) * np.tanh(g)
        state = np.hstack([special.expit(o) * np.tanh(cell), cell], dtype=np.float32)
        np.testing.assert_allclose(stepped, state, atol=1e-5)
        expected.append(state[:, :8])
    found = recurrent.unroll(seen.reshape(10, 1), starts.reshape(10, 16), tf.constant(restarts))
    np.testing.assert_allclose(found[:, 1:], np.stack(expected, 1).reshape(10, 8), atol=1e-5)


def test_learning_sees_the_states_in_which_it_acted():
    """If its weights stand still, every ratio is 1, though episodes run across sequences, rollouts and calls."""
    agent, rng, seen = new(learning_rate=0, normalize_observations=False), np.random.default_rng(0), []
    for weight in agent.trainable_variables:
        weight.assign(rng.normal(0, 0.6, weight.shape))
    for env in (make(Cue, 8, seed=0), make(GraphCue(), 8, seed=0)):
        for steps in (56, 264):
            train(agent, env, steps, callbacks=lambda _, m: seen.append(m.get("approx_kl")), callback_every=160)
    assert len(seen) == 4 and max(seen) < 1e-6


def test_a_save_in_the_middle_of_an_episode_goes_on_identically(tmp_path):
    agent, env = new(), make(Cue, 8, seed=0)
    observations, state, steps = env.reset(), agent.collect_policy.initial_state(8), []
    for _ in range(6):
        (actions, _), state = agent.collect_policy.step(observations, state)
        transition, observations = env.step(actions)
        state = state * ~transition.terminated[:, None]
        steps.append(transition)
    for transition in steps[:2]:
        agent.observe(transition)
    agent.save(tmp_path / "agent")
    for twin in (agent, loaded := tfrl.load(tmp_path / "agent", exact=True)):
        for transition in steps[2:]:
            twin.observe(transition)
        twin.learn()
    assert same(values(agent.trainable_variables), values(loaded.trainable_variables))


def test_on_its_own_log_the_target_is_the_behaviour(hesitant, tmp_path):
    policy = hesitant.collect_policy
    log = tfrl.logs.collect(policy, make(Cue, 5), 60, seed=0)
    assert np.ptp(log.probabilities[log.observations[:, 0] == 0]) > 0.1
    log.write(tmp_path / "log.csv")
    for given in (log, tfrl.logs.read(tmp_path / "log.csv")):
        estimator = tfrl.ope.ImportanceSampling(policy)
        np.testing.assert_allclose(estimator.action_prob(given), log.probabilities, rtol=1e-4)
        found = estimator.estimate(given).metrics
        assert found["v_target"] == pytest.approx(found["v_behavior"], rel=1e-4)


def test_a_logs_own_states_serve_where_its_episodes_began_earlier(hesitant):
    policy = hesitant.collect_policy
    log = tfrl.logs.collect(policy, Cue, 20, seed=0)
    late, states = log.observations[:, 0] == 0, along(policy, log)
    columns = {"obs": log.observations, "actions": log.actions, "rewards": log.rewards}
    columns |= {"action_prob": log.probabilities, "eps_id": np.cumsum(~late), "state_in_0": states}
    batch, estimator = {name: x[late] for name, x in columns.items()}, tfrl.ope.ImportanceSampling(policy)
    np.testing.assert_allclose(estimator.action_prob(batch), log.probabilities[late], rtol=1e-4)
    with pytest.warns(UserWarning, match="aren't this policy's states"):
        found = estimator.action_prob(columns | {"state_in_0": states[::-1]})
    np.testing.assert_allclose(found, log.probabilities, rtol=1e-4)


def test_the_models_judge_it_by_its_state(agent):
    log = tfrl.logs.collect(tfrl.policies.UniformPolicy(UNIT, TWO), make(Cue, 20), 2000, seed=0)
    assert tfrl.ope.DoublyRobust(agent.policy).estimate(log).metrics["v_target"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("form", ["saved_model", "tflite"])
def test_an_export_takes_and_returns_the_state(hesitant, tmp_path, form):
    tfrl.export(policy := hesitant.policy, tmp_path / "served", form)
    if form == "tflite":
        serve = tf.lite.Interpreter(str(tmp_path / "served")).get_signature_runner()
    else:
        serve = (_ := tf.saved_model.load(tmp_path / "served")).signatures["serving_default"]
    ours = theirs = policy.initial_state(6)
    for seen in np.float32(np.random.default_rng(0).uniform(-1, 1, (4, 6, 1))):
        (actions, _), ours = policy.step(seen, ours)
        found = serve(observation=seen, state=theirs)
        np.testing.assert_array_equal(found["action"], actions)
        np.testing.assert_allclose(theirs := found["state"], ours, atol=1e-5)


def test_what_lacks_a_state_or_has_a_wrong_one_is_refused(agent):
    policy, seen = agent.policy, np.zeros((2, 1))
    for state in (np.zeros((2, 8)), np.zeros((3, 16)), None, (), np.full((2, 16), np.nan)):
        with pytest.raises((TypeError, ValueError), match=r"state.*initial_state\(2\)"):
            policy.step(seen, state)
    for call in (lambda: policy.act(seen), lambda: policy(seen)):
        with pytest.raises(TypeError, match="step"):
            call()
    with pytest.raises(TypeError, match=r"tfrl\.export"):
        policy.to_keras()
