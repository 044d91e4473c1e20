"""Acting in NumPy must be the policy itself: the same values, and draws from the same distribution."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

import tfrl
from tests.probes import SIGNS, UNIT, Spaces, noisy_encoder, same, small, small_dqn, stored, values
from tfrl.agents import DQN, PPO, SAC, TD3
from tfrl.internal.runtime import in_numpy
from tfrl.internal.runtime.in_numpy import InNumPy, Untranslatable
from tfrl.training._host_loop import _Calls

RANGES = spaces.Box(np.float32([0, -7]), np.float32([1, -2]))
MIXED = spaces.Dict(kind=spaces.MultiDiscrete([2, 3]), place=spaces.Box(-3, 3, (2, 2), np.float64))
MASKED = spaces.Dict(action_mask=spaces.Box(0, 1, (3,), np.int8), place=UNIT)
CASES = {
    "dueling": (DQN, MIXED, SIGNS, {"dueling": True, "epsilon_start": 0.5}),
    "softmax": (DQN, MASKED, SIGNS, {"temperature": 0.3, "action_mask": True, "activation": "elu"}),
    "epsilon with a mask": (DQN, MASKED, SIGNS, {"action_mask": True, "epsilon_start": 0.5}),
    "several choices": (PPO, MIXED, spaces.MultiDiscrete([2, 3]), {}),
    "clipped": (PPO, UNIT, RANGES, {}),
    "squashed": (SAC, MIXED, RANGES, {"activation": "sigmoid"}),
    "noise": (TD3, UNIT, RANGES, {"action_noise": 0.7, "activation": "softplus"}),
}


def translated(agent, policy, leaves):
    return InNumPy(
        policy.draw_with_seed_ops, [tf.TensorSpec(x.shape, x.dtype) for x in leaves], agent.exploration_steps
    )


def samples(space, rows):
    space.seed(0)
    batch = tf.nest.map_structure(lambda *parts: np.stack(parts), *(space.sample() for _ in range(rows)))
    if isinstance(batch, dict) and "action_mask" in batch:
        batch["action_mask"][:] = 1, 0, 1
    return batch


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_every_kind_of_policy(case):
    kind, observation_space, action_space, options = CASES[case]
    agent, batch = small(kind, observation_space, action_space, **options), samples(observation_space, 50)
    leaves = agent.policy.observation_schema.flatten(batch, "test")
    best, rng = translated(agent, agent.policy, leaves), np.random.default_rng(0)
    for weight in agent.trainable_variables:
        weight.assign(rng.normal(0, 0.4, weight.shape))
    agent.trainer.preprocessor.update(batch, tf.ones(50, bool))
    best.refresh()
    np.testing.assert_allclose(best(0, 0, *leaves)[0], agent.policy(batch), atol=1e-5)

    repeated = tf.nest.map_structure(lambda leaf: np.repeat(leaf[:1], 4000, 0), batch)
    leaves = agent.policy.observation_schema.flatten(repeated, "test")
    for policy in (agent.collect_policy, agent.warm_up_policy):
        ours, theirs = translated(agent, policy, leaves)(0, 0, *leaves)[0], policy(repeated).numpy()
        assert ours.dtype == theirs.dtype and np.isfinite(policy.log_prob(repeated, ours)).all()
        assert np.min(stats.ks_2samp(ours, theirs, method="asymp").pvalue) > 1e-3


@pytest.mark.parametrize("name", sorted(in_numpy._PLAIN.keys() - {"Transpose", "SelectV2", "BiasAdd"}))
def test_each_plain_op_is_tensorflows(name):
    op, numbers = getattr(tf.raw_ops, name), np.float32([[-90, -0.5, 0, 0.3, 2], [1, -0.5, 3, 0, 90]])
    inputs = list(numbers > 0 if "Logical" in name else numbers)
    names = [key for key in inspect.signature(op).parameters if key in ("x", "y", "features")]

    def function(seed, *arguments):
        return [op(**dict(zip(names, arguments, strict=False)))]

    found = InNumPy(function, [tf.TensorSpec([5], x.dtype) for x in inputs], tf.Variable(0))(0, 0, *inputs)
    np.testing.assert_allclose(found[0], function(None, *inputs)[0], rtol=1e-6, atol=1e-30, strict=True)


def test_draws_follow_from_the_key_and_the_position_alone():
    drawn = InNumPy(lambda seed: [tf.random.stateless_normal([9], seed)], [], tf.Variable(0))
    first, second, again = drawn(5, 0), drawn(6, 0), drawn(5, 0)
    drawn.restart(1)
    assert np.array_equal(first, again) and len(np.unique([first, second, drawn(5, 0)])) == 27


@pytest.mark.parametrize(
    "function",
    [
        lambda seed, x: tf.math.erf(x),
        lambda seed, x: x + tf.random.uniform([1]),
        lambda seed, x: x + tf.cast(seed[:1], tf.float32),
        lambda seed, x: x + tf.function(lambda key: tf.random.stateless_normal([1], key))(seed),
    ],
    ids=["an unknown op", "a stateful op", "the seed's value", "a draw inside a function"],
)
def test_what_numpy_would_get_wrong_is_refused(function):
    with pytest.raises(Untranslatable):
        InNumPy(lambda *given: [function(*given)], [tf.TensorSpec([1])], tf.Variable(0))


def in_numpy(agent):
    return agent.program_cache.get(_Calls, None)._translations.get((id(agent.collect_policy), 1)) is not None


@pytest.mark.slow
def test_training_acts_on_the_newest_weights_and_the_schedule():
    agent = small_dqn(train_every=8, learning_rate=0.1, epsilon_start=0, epsilon_end=0, seed=1)
    env, expected = tfrl.envs.make(Spaces(UNIT, SIGNS), seed=0), []
    twin = small_dqn(train_every=8, learning_rate=0.1, epsilon_start=0, epsilon_end=0, seed=1)
    tfrl.train(agent, env, 64, progress=False)
    for start in range(0, 64, 8):
        steps = tfrl.Transition(*(leaf[start : start + 8] for leaf in stored(agent)[:6]))
        expected.extend(twin.policy.act(steps.observation))
        twin.observe(steps)
        twin.learn()
    assert in_numpy(agent) and stored(agent).action.tolist() == expected

    fading = small_dqn(train_every=1000, epsilon_start=1, epsilon_end=0, epsilon_steps=300)
    tfrl.train(fading, env, 400, progress=False)
    strayed = stored(fading).action != fading.policy.act(stored(fading).observation)
    assert 40 < strayed[:100].sum() < 70 and strayed[200:300].sum() < 20 and not strayed[300:].any()


@pytest.mark.slow
def test_split_calls_and_callbacks_do_not_change_the_run():
    whole, split = (small_dqn(train_every=4, learning_starts=5, epsilon_steps=20) for _ in range(2))
    tfrl.train(whole, tfrl.envs.make(Spaces(UNIT, SIGNS), seed=1), 30, progress=False)
    env = tfrl.envs.make(Spaces(UNIT, SIGNS), seed=1)
    for steps in (3, 8, 19):
        tfrl.train(split, env, steps, False, lambda agent, metrics: None, callback_every=7)
    assert in_numpy(whole) and same(values(whole.variables), values(split.variables))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "translatable"), [(noisy_encoder, True), (lambda spec: keras.layers.Activation("gelu"), False)]
)
def test_an_encoder_runs_in_numpy_if_it_can_and_otherwise_in_tensorflow(encoder, translatable):
    agent = small_dqn(encoder=encoder, train_every=100, epsilon_start=0, epsilon_end=0)
    tfrl.train(agent, Spaces(UNIT, SIGNS), 20, progress=False)
    assert in_numpy(agent) == translatable
    np.testing.assert_array_equal(stored(agent).action, agent.policy.act(stored(agent).observation))
