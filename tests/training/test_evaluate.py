import numpy as np
import pytest

import tfrl
from tests.probes import UNIT, Counter
from tfrl.envs import make
from tfrl.testing import Match, Probe


def idle(observation):
    return np.zeros(1)


def test_each_environments_share_is_fixed_beforehand():
    lengths = iter([1, 10, 4])
    result = tfrl.evaluate(idle, make(lambda: Probe(next(lengths)), 3), episodes=5)
    assert result.returns.tolist() == result.lengths.tolist() == [1, 1, 10, 10, 4]
    assert (result.mean, result.std) == pytest.approx((5.2, np.sqrt(218 / 5 - 5.2**2)))


def test_a_function_gets_one_observation_at_a_time():
    assert tfrl.evaluate(lambda observation: [observation.item() / 2], make(Match, 4), 6).returns.tolist() == [0] * 6


def test_a_seed_repeats_the_episodes():
    env = make(Counter, 2, lengths=(1, 40))
    first, again, other = (tfrl.evaluate(idle, env, 6, seed).returns.tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_its_seed_does_not_decide_the_next_episodes_of_an_unseeded_environment():
    plain, names = Counter(), set()
    env = make(plain)
    env.reset()
    for _ in range(5):
        tfrl.evaluate(idle, plain, 1, seed=0)
        names.add(env.step([[0.0]])[0].observation[0, 0])
    assert len(names) > 1


def test_a_tfrl_policy_on_a_plain_environment():
    policy = tfrl.policies.UniformPolicy(UNIT, UNIT, seed=0)
    assert tfrl.evaluate(policy, Match(), 2000, seed=0).mean == pytest.approx(-(1.5**2 + 0.5**2) / 4, abs=0.05)


def test_an_endless_episode_stops_at_the_cap():
    assert tfrl.evaluate(idle, Probe(20), 1, max_episode_steps=20).mean == 20
    with pytest.raises(ValueError, match=r"max_episode_steps=20.*TimeLimit"):
        tfrl.evaluate(idle, Probe(21), 1, max_episode_steps=20)


def test_bad_input():
    with pytest.raises(TypeError, match=r"agent\.policy"):
        tfrl.evaluate("policy", Probe())
    with pytest.raises(ValueError, match="episodes"):
        tfrl.evaluate(idle, Probe(), 0)
    with pytest.raises(ValueError, match=r"'action' has shape \(\), but its spec is \(1,\)"):
        tfrl.evaluate(lambda observation: 0.0, Probe())
    with pytest.raises(ValueError, match="doesn't fit"):
        tfrl.evaluate(tfrl.policies.UniformPolicy(UNIT, UNIT), Counter())
