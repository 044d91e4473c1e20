import functools
import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

import tfrl
from tests.probes import UNIT, Counter, Spaces
from tfrl.envs import make
from tfrl.testing import Probe


def run(env, steps=20, action=None):
    """The transitions of that many steps, each field stacked to [T, B, ...]."""
    action = np.full((env.num_envs, 1), 0.5, np.float32) if action is None else action
    observations, taken = env.reset(), []
    for _ in range(steps):
        transition, following = env.step(action)
        np.testing.assert_array_equal(transition.observation, observations)
        taken.append(transition[:6])
        observations = following
    return tfrl.Transition(*map(np.stack, zip(*taken, strict=True)))


def test_transitions_stay_within_an_episode_and_are_copies():
    steps = run(make(Counter, 3, seed=0))
    np.testing.assert_array_equal(steps.next_observation, steps.observation + np.array([0, 1]))
    ended = (steps.terminated | steps.truncated)[:-1]
    np.testing.assert_array_equal(steps.observation[1:, :, 1] == 0, ended)
    assert steps.terminated.any() and steps.truncated.any()
    assert (steps.action == 0.5).all()
    assert (steps.reward.dtype, steps.terminated.dtype) == (np.float32, bool)


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_every_autoreset_mode_gives_the_same_transitions(vector, mode):
    def copying():  # In a subprocess, gymnasium overwrites a reused array before tfrl can see it.
        return gymnasium.wrappers.TransformObservation(Counter(), np.copy, None)

    parts = [copying if (vector, mode) == (AsyncVectorEnv, AutoresetMode.SAME_STEP) else Counter] * 3
    wrapper = DictInfoToList if vector is SyncVectorEnv else RecordEpisodeStatistics
    env = make(wrapper(vector(parts, autoreset_mode=mode)), seed=0)
    for found, expected in zip(run(env), run(make(Counter, 3, seed=0)), strict=True):
        np.testing.assert_array_equal(found, expected)
    env.close()


def test_a_vector_that_cannot_be_reset_in_part_is_refused():
    with pytest.raises(ValueError, match="SameStep"):
        make(gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point"))

    class ResetsAll(gymnasium.vector.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

    for wrapper in (ResetsAll, gymnasium.wrappers.vector.NormalizeObservation):
        with pytest.raises(ValueError, match="SameStep"):
            run(make(wrapper(SyncVectorEnv([Counter] * 3)), seed=0))


def test_the_advice_for_a_vector_of_gymnasiums_own_works():
    with pytest.raises(ValueError, match="CartPoleVectorEnv can't reset") as refusal:
        make(gymnasium.make_vec("CartPole-v1", 3))
    advice = re.search(r"gymnasium\.make_vec\(.*\)", str(refusal.value))[0]
    env = make(eval(advice, {"gymnasium": gymnasium, "id": "CartPole-v1", "num_envs": 3}), seed=0)
    assert run(env, 20, np.ones(3, int)).terminated.any(axis=0).all()


@pytest.mark.parametrize(("mode", "size"), [(AutoresetMode.NEXT_STEP, 1), (AutoresetMode.SAME_STEP, 8)])
def test_a_wrappers_state_is_as_under_gymnasium_alone_or_it_is_refused(mode, size):
    def wrapped(mode, size):
        parts = [functools.partial(Counter, (3 + i, 4 + i)) for i in range(size)]
        return gymnasium.wrappers.vector.NormalizeReward(SyncVectorEnv(parts, autoreset_mode=mode))

    alone, ended, expected = wrapped(mode, size), [False], []
    alone.reset(seed=0)
    while len(expected) < 40:
        _, reward, terminated, truncated, _ = alone.step(np.zeros((size, 1), np.float32))
        expected += [reward] * (mode == AutoresetMode.SAME_STEP or not ended[0])
        ended = terminated | truncated
    np.testing.assert_allclose(run(make(wrapped(mode, size)), 40, np.zeros((size, 1))).reward, expected, rtol=1e-6)
    for other in (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED):
        with pytest.raises(ValueError, match="NormalizeReward can't reset some of its environments alone"):
            make(wrapped(other, 8))


def test_follows_gymnasium():
    steps = run(make("CartPole-v1", seed=0), 8, np.array([1]))
    reference = gymnasium.make("CartPole-v1")
    reference.reset()
    reference.unwrapped.state = steps.observation[0, 0].astype(float)
    np.testing.assert_allclose(steps.next_observation[:, 0], [reference.step(1)[0] for _ in range(8)], atol=1e-5)


def test_seeds_repeat_and_share_no_streams():
    names = [make(Counter, 4, seed=seed).reset()[:, 0] for seed in (0, 1, 2)]
    assert len(np.unique(names)) == 12
    np.testing.assert_array_equal(make(Counter, 4).reset(seed=1)[:, 0], names[1])


def test_keyword_arguments_reach_the_environment():
    assert run(make("Pendulum-v1", max_episode_steps=2), 4).truncated[:, 0].tolist() == [False, True] * 2
    assert run(make(Probe, length=3), 3).terminated[:, 0].tolist() == [False, False, True]


def test_nested_spaces():
    space = spaces.Dict(b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, ())]), a=spaces.MultiBinary(2))
    env = make(lambda: Spaces(space, space), 2, seed=0)
    observations = env.reset()
    transition, _ = env.step({"a": observations["a"], "b": list(observations["b"])})
    assert [transition.next_observation["a"].shape, transition.action["b"][1].shape] == [(2, 2), (2,)]


def test_a_reward_may_be_an_array_of_one():
    assert run(make(Probe(reward=lambda action: action * 2)), 1).reward.tolist() == [[1.0]]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_names_the_field_and_step(bad):
    rewards = iter([1, 1, bad])
    with pytest.raises(ValueError, match=r"Step 3 .*'reward' is"):
        run(make(Probe(reward=lambda action: next(rewards))))
    broken = gymnasium.wrappers.TransformObservation(Counter((5, 6)), lambda x: x if x[1] < 2 else x * bad, None)
    with pytest.raises(ValueError, match=r"Step 2 .*'observation' is"):
        run(make(broken))


class OldStep(Probe):
    def step(self, action):
        return np.zeros(1), 0.0, False, {}


class OldReset(Probe):
    def reset(self):
        return np.zeros(1)


class OldGym:
    observation_space = action_space = UNIT
    step = OldStep.step


SHARED = Probe()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: make(SHARED, 2), ValueError, "function that makes a new one"),
        (lambda: make(lambda: gymnasium.Wrapper(SHARED), 2), ValueError, "function that makes a new one"),
        (lambda: make(SyncVectorEnv([lambda: SHARED] * 2)), ValueError, "function that makes a new one"),
        (lambda: make(SyncVectorEnv([Probe] * 2), 3), ValueError, "num_envs is 3"),
        (lambda: make(SHARED, length=2), TypeError, "length"),
        (lambda: make("Pendulm-v1"), ValueError, "Did you mean"),
        (lambda: make(Probe, 0), ValueError, "num_envs"),
        (lambda: make(Probe, seed=-1), ValueError, "seed"),
        (lambda: make(Probe, backend="jax"), ValueError, "backend"),
        (lambda: run(make(OldStep)), TypeError, "shimmy"),
        (lambda: run(make(OldReset)), TypeError, "shimmy"),
        (lambda: make(OldGym()), TypeError, "shimmy"),
        (lambda: make(Probe, 2).step(np.zeros(2)), ValueError, r"'action' has shape \(2,\).*\(2, 1\)"),
        (lambda: make("CartPole-v1").step([2]), ValueError, "'action' is 2"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
