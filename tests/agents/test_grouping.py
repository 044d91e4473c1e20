"""When `tfrl.train` takes an off-policy agent's gradient steps."""

import dataclasses

import pytest

import tfrl
from tests.probes import SIGNS, UNIT, same, transitions, values
from tfrl.testing import GraphMatch, Match


def steps_by(options, num_envs=1, task=None, kind=tfrl.agents.TD3, action_spec=UNIT):
    agent, seen = (
        kind(UNIT, action_spec, hidden_sizes=(), batch_size=4, learning_starts=12, **{"buffer_size": 200} | options),
        {},
    )
    env = tfrl.envs.make(task or Match(action_spec), num_envs)
    note = lambda _, metrics: seen.setdefault(metrics.gradient_steps, metrics.env_steps) and None  # noqa: E731
    tfrl.train(agent, env, 144 if action_spec is SIGNS else 80, False, note, callback_every=1)
    return agent, seen


@pytest.mark.slow
def test_by_default_rounds_are_grouped_at_the_same_ratio():
    agent, seen = steps_by({})
    assert seen == {0: 1, 32: 44, 64: 76}
    agent.learn()
    assert int(agent.learner.step) == 65
    assert steps_by({}, 5, GraphMatch())[1] == {0: 5, 32: 45, 64: 80}
    assert steps_by({}, kind=tfrl.agents.DQN, action_spec=SIGNS)[1] == {0: 1, 32: 140}


@pytest.mark.slow
def test_rounds_that_a_user_has_chosen_are_kept():
    assert steps_by({"train_every": 20})[1] == {0: 1, 1: 20, 2: 40, 3: 60, 4: 80}
    assert list(steps_by({"gradient_steps": 2})[1].items())[:3] == [(0, 1), (2, 13), (4, 14)]
    assert steps_by({"train_every": 10, "gradient_steps": 2, "group_updates": 5})[1] == {0: 1, 6: 40, 12: 70}
    assert steps_by({"buffer_size": 30})[1] == {0: 1, 30: 42, 60: 72}

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Own(tfrl.agents.DQNConfig):
        train_every: int = 50

    assert (Own().group_updates, Own(group_updates=3).group_updates, tfrl.agents.CQLConfig().group_updates) == (
        1,
        3,
        32,
    )


@pytest.mark.slow
def test_a_group_is_its_gradient_steps_one_by_one(tmp_path):
    first, second = (tfrl.agents.TD3(UNIT, UNIT, hidden_sizes=(4,), buffer_size=50, seed=0) for _ in range(2))
    for agent, calls in [(first, [32]), (second, [None] * 32)]:
        agent.observe(transitions(50))
        for count in calls:
            agent.learn(count)
    assert same(values(first.variables), values(second.variables))
    first.save(tmp_path / "agent")
    assert tfrl.load(tmp_path / "agent").config.group_updates == 32
    assert tfrl.load(tmp_path / "agent", train_every=50).config.group_updates == 1
