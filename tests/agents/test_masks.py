import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, same, small, values
from tfrl.agents import BC, CQL, DQN, PPO, BootstrappedDQN
from tfrl.envs import TFEnv, make

SPACE = spaces.Dict(x=UNIT, legal=spaces.MultiBinary(3))
train = functools.partial(tfrl.train, progress=False)


def masked(kind, space=SPACE, actions=SIGNS, **options):
    return small(kind, space, actions, **{"action_mask": "legal", "hidden_sizes": (), "jit_compile": False} | options)


def seen(*masks):
    return {"x": np.zeros((len(masks), 1), np.float32), "legal": np.array(masks, np.int8)}


def step(now=(1, 1, 1), action=0, after=(1, 1, 1), terminated=False, truncated=False):
    return tfrl.Transition(seen(now), [action], [0.0], seen(after), [terminated], [truncated])


def valuing(agent, q):
    """Whatever is observed, in every head, and in the target too."""
    for weight in [*agent.trainable_variables, *agent.learner.target_variables]:
        weight.assign(np.broadcast_to(q if "bias" in weight.name and weight.shape[-1] == 3 else 0, weight.shape))
    return agent


class Forbidden(TFEnv):
    """Forbids a random action, and pays 100 for taking it anyway, or else the action. The last mask is empty."""

    observation_spec, action_spec = SPACE, SIGNS

    def __init__(self, ends=True):
        self.ends = ends

    def reset(self, num_envs, seed):
        out = tf.random.stateless_uniform([num_envs], seed, 0, 3, tf.int64)
        return out, {"x": tf.zeros([num_envs, 1]), "legal": tf.cast(out[:, None] != np.arange(3), tf.int8)}

    def step(self, out, actions, seed):
        observations = tf.nest.map_structure(tf.zeros_like, self.reset(out.shape[0], seed)[1])
        return (
            out,
            observations,
            tf.where(actions + 1 == out, 100.0, tf.cast(actions, tf.float32)),
            (out >= 0) & self.ends,
        )


class ForbiddenInPython(gymnasium.Env):
    observation_space, action_space = SPACE, SIGNS

    def __init__(self, ends=True):
        self.env = make(Forbidden(), seed=0)
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        return {key: leaf[0] for key, leaf in self.env.reset().items()}, {}

    def step(self, action):
        outcome, _ = self.env.step([action])
        return {key: leaf[0] for key, leaf in outcome.next_observation.items()}, outcome.reward[0], self.ends, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (DQN, {"learning_starts": 100, "normalize_observations": True, "train_every": 2}),
        (BootstrappedDQN, {"num_heads": 3, "prior_scale": 1, "train_every": 2}),
        (PPO, {"rollout_steps": 8, "entropy_coef": 0.01}),
    ],
)
def test_no_illegal_action_is_taken_and_the_best_legal_one_is_learnt(kind, options):
    agent = masked(kind, jit_compile=True, learning_rate=0.03, **options)
    assert train(agent, make(Forbidden(), 4), 1200).episode_returns.max() == 1
    assert agent.policy.act(seen([1, 1, 0], [1, 0, 1], [0, 1, 1])).tolist() == [0, 1, 1]
    np.testing.assert_array_equal(agent.policy.network.preprocessor(seen([1, 0, 1]))["legal"], [[1, 0, 1]])
    for policy in (agent.policy, agent.collect_policy):
        assert policy.log_prob(seen([1, 1, 0]), [1]) == -np.inf
        with pytest.raises(ValueError, match=r"'observation.legal' allows no action at index \[1\]"):
            policy.act(seen([1, 1, 0], [0, 0, 0]))


@pytest.mark.slow
def test_both_loops_keep_to_the_mask_and_refuse_a_dead_end():
    agent = masked(DQN, learning_starts=20, train_every=1000)
    assert train(agent, ForbiddenInPython(), 40).episode_returns.max() == 1
    for env in (ForbiddenInPython(ends=False), Forbidden(ends=False)):
        with pytest.raises(ValueError, match=r"Step 1 of the environment: .*legal' allows no action"):
            train(agent, env, 4)
    assert int(agent.env_steps) == 40


@pytest.mark.parametrize(
    ("kind", "options", "chances"),
    [
        (DQN, {"epsilon_start": 0.5}, [0.25, 0, 0.75]),
        (DQN, {"temperature": 1}, [1 / (1 + np.e), 0, np.e / (1 + np.e)]),
        (BootstrappedDQN, {"prior_scale": 0}, [0, 0, 1]),
        (PPO, {}, [1 / (1 + np.e), 0, np.e / (1 + np.e)]),
        (BC, {}, [1 / (1 + np.e), 0, np.e / (1 + np.e)]),
    ],
)
def test_exploring_shares_its_chances_among_the_legal_actions(kind, options, chances):
    policy = valuing(masked(kind, **options), [0, 5, 1]).collect_policy
    np.testing.assert_allclose(np.exp(policy.log_prob(seen(*[[1, 0, 1]] * 3), [-1, 0, 1])), chances, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"), [(DQN, {"huber_delta": 1}), (BootstrappedDQN, {"num_heads": 1, "bootstrap_probability": 1})]
)
def test_the_target_takes_the_best_legal_action(kind, options):
    options |= {"prior_scale": 0} if kind is BootstrappedDQN else {}
    agent = valuing(masked(kind, gamma=0.1, learning_rate=0, **options), [0, 5, 1])
    for changes, value in [
        ({"after": (1, 0, 1)}, 1),
        ({"after": (0, 0, 0), "terminated": True}, 0),
        ({"after": (1, 0, 0), "truncated": True}, 0),
        ({"after": (0, 0, 0), "truncated": True}, 5),  # An empty mask says nothing.
    ]:
        assert agent.train(step(action=-1, **changes)).loss == pytest.approx((0.1 * value) ** 2 / 2)


@pytest.mark.slow
def test_offline_losses_count_the_legal_actions_and_the_logged_one():
    for kind, metric in [(BC, "loss"), (CQL, "penalty")]:
        agent = valuing(masked(kind, learning_rate=0), [0, 5, 1])
        for mask in [(1, 0, 1), (1, 0, 0)]:
            assert agent.train(step(mask, action=1))[metric] == pytest.approx(np.log(1 + np.e) - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "bad", "message"),
    [
        (DQN, step(now=(0, 0, 0), terminated=True), "'observation.legal' allows no action"),
        (DQN, step(after=(0, 0, 0)), "'next_observation.legal' allows no action"),
        (PPO, step(now=(1, 0, 1), terminated=True), r"'action' at index \[0.* 'observation.legal' forbids"),
    ],
)
def test_what_could_not_have_happened_is_refused(kind, bad, message):
    agent = masked(kind, epochs=1) if kind is PPO else masked(kind)
    with pytest.raises(ValueError, match=message):
        agent.observe(bad)

    def trajectory(step):
        observations = {key: np.stack([x, step.next_observation[key]], 1) for key, x in step.observation.items()}
        end = 2 if step.terminated[0] else 1
        return tfrl.Trajectory([[0, end]], observations, [[0, 0]], (), [[end, 0]], [[0.0, 0.0]], [[0.0, 0.0]])

    with pytest.raises(ValueError, match=message.replace("next_", "")):
        agent.train(trajectory(bad))
    before, update = values(agent.trainable_variables), tf.function(agent.train, autograph=False)
    as_tensors = functools.partial(tf.nest.map_structure, tf.constant)
    assert np.isnan(
        update(as_tensors(tfrl.Trajectory(*(np.array(x) if isinstance(x, list) else x for x in trajectory(bad))))).loss
    )
    with pytest.raises(ValueError, match="a mask that is empty or forbids"):
        agent.learn()
    assert same(values(agent.trainable_variables), before)
    assert np.isfinite(agent.train(trajectory(step(after=(0, 0, 0), terminated=True))).loss)


def test_several_entries_have_their_masks_side_by_side():
    actions, space = spaces.MultiDiscrete([2, 3], start=[0, 5]), spaces.Dict(legal=spaces.MultiBinary(5))
    observations = {"legal": np.tile([0, 1, 1, 0, 1], (200, 1))}
    for policy in (
        masked(PPO, space, actions).collect_policy,
        tfrl.policies.UniformPolicy(space, actions, action_mask="legal", seed=0, jit_compile=False),
    ):
        chosen, probabilities = policy.choose(observations)
        assert set(map(tuple, chosen)) == {(1, 5), (1, 7)} and probabilities == pytest.approx(0.5, abs=0.02)
        with pytest.raises(ValueError, match="allows no action"):
            policy.act({"legal": [0, 0, 1, 1, 1]})


@pytest.mark.parametrize(
    ("space", "actions", "message"),
    [
        (UNIT, SIGNS, "must be a dict.*lifts a mask from an environment's info"),
        (spaces.Dict(legal=spaces.MultiBinary(2)), SIGNS, r"has shape \(2,\), but must be \[3\]"),
        (SPACE, UNIT, "is for discrete actions"),
    ],
)
def test_a_mask_that_does_not_fit_the_specs(space, actions, message):
    with pytest.raises(ValueError, match=message):
        masked(PPO, space, actions)
