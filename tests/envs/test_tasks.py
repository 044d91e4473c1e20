"""Deep Sea, Atari, and masks that are lifted from the info."""

import functools
import itertools
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import SIGNS, UNIT, small_dqn
from tfrl.envs import make
from tfrl.testing import Probe


@pytest.mark.parametrize("backend", ["gymnasium", "tf"])
def test_every_dive_in_a_small_deep_sea(backend):
    dives = np.array(list(itertools.product([0, 1], repeat=4)))
    env, right = (
        make("DeepSea-v0", 16, backend=backend, size=4),
        gymnasium.make("DeepSea-v0", size=4, render_mode=None).unwrapped.right,
    )
    for seed in (0, 1):
        observations, columns, totals, rights = env.reset(seed), np.zeros(16, int), 0, 0
        for row, actions in enumerate(dives.T):
            np.testing.assert_array_equal(observations.reshape(16, 16), np.eye(16)[4 * row + columns])
            step, observations = env.step(actions)
            went_right = actions == right[row, columns]
            columns, rights = np.maximum(columns + 2 * went_right - 1, 0), rights + went_right
            totals += step.reward
            assert (step.terminated == (row == 3)).all() and not step.truncated.any()
        np.testing.assert_allclose(totals, (rights == 4) - 0.0025 * rights, atol=1e-6)
        assert np.sum(totals > 0) == 1 and not step.next_observation.any()


def test_deep_seas_mapping_is_random_and_follows_its_own_seed():
    first, same, other = (gymnasium.make("DeepSea-v0", size=30, mapping_seed=s).unwrapped.right for s in (0, 0, 1))
    assert np.array_equal(first, same)
    assert [first.mean(), np.mean(first == other)] == pytest.approx([0.5, 0.5], abs=0.06)
    with pytest.raises(ValueError, match="size must be an integer of at least 1"):
        make("DeepSea-v0", size=0)


def test_pong_has_the_usual_preprocessing():
    env = make("ale_py:ALE/Pong-v5", seed=0, max_episode_steps=3)
    assert env.observation_spec == tfrl.specs.BoundedTensorSpec((4, 84, 84), "uint8", 0, 255)
    game = env.group.cores[0].ale
    env.reset()
    start, steps = game.getEpisodeFrameNumber(), [env.step([0])[0] for _ in range(2)]
    assert game.getEpisodeFrameNumber() == start + 8
    np.testing.assert_array_equal(steps[1].next_observation[:, :3], steps[0].next_observation[:, 1:])
    assert not steps[1].truncated and env.step([0])[0].truncated


def test_atari_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(ModuleNotFoundError, match="ALE/Pong-v5 needs tfrl's extra 'atari'"):
        make("ALE/Pong-v5")


def test_taxis_mask_is_lifted_into_every_observation():
    name = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    env, taxi = make(name, 2, seed=0, action_mask=True, max_episode_steps=3), gymnasium.make(name).unwrapped
    env.reset()
    for action in range(6):
        step, observations = env.step([action] * 2)
        for seen in (step.next_observation, observations):
            np.testing.assert_array_equal(seen["action_mask"], [taxi.action_mask(s) for s in seen["observation"]])
    with pytest.raises(ValueError, match=r"illegal actions.*action_mask='action_mask'"):
        tfrl.train(small_dqn(env.observation_spec, action_spec=env.action_spec), env, 1)
    uniform = functools.partial(tfrl.policies.UniformPolicy, env.observation_spec, env.action_spec, jit_compile=False)
    with pytest.warns(UserWarning, match="may take illegal actions"):
        tfrl.evaluate(uniform(), env, 2)
    with pytest.raises(ValueError, match=r"in its info, make it with tfrl.envs.make\(action_mask="):
        tfrl.evaluate(uniform(action_mask=True), name)


class Informing(Probe):
    observation_space = spaces.Dict(x=UNIT)

    def __init__(self, info):
        super().__init__(action_space=SIGNS)
        self.info = info

    def reset(self, **arguments):
        return {"x": super().reset(**arguments)[0]}, self.info

    def step(self, action):
        observation, *rest = super().step(action)
        return {"x": observation}, *rest


def test_a_dict_gains_the_key_and_the_last_step_needs_no_mask():
    env = make(Informing({"legal": [True, False, True]}), action_mask="legal")
    step, _ = env.step([1])
    assert step.observation.keys() == {"x", "legal"}
    assert (step.observation["legal"].tolist(), step.next_observation["legal"].tolist()) == ([[1, 0, 1]], [[0, 0, 0]])


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Informing({"mask": [1, 1, 1]}), r"info has only \['mask'\]"),
        (lambda: Informing({"legal": [0, 2]}), "a 0 or 1 for each of 3 actions"),
        (lambda: Informing({"legal": [0, 1, 2]}), "a 0 or 1 for each of 3 actions"),
        (Probe, "is for discrete actions"),
        (lambda: gymnasium.make_vec("CartPole-v1", 1), "can't be lifted from a vector environment"),
    ],
)
def test_a_mask_that_cannot_be_lifted(env, message):
    with pytest.raises(ValueError, match=message):
        make(env, action_mask="legal").reset()
