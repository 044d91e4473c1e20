import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import UNIT, Counter, Spaces, same, small_sac, stored, values
from tfrl.envs import make
from tfrl.testing import Match, Probe


def train(agent, env, steps, **options):
    return tfrl.train(agent, env, steps, progress=False, **options)


def collector(**options):
    """An agent that only collects."""
    return small_sac(Counter.observation_space, learning_starts=10**6, **options)


@pytest.mark.slow
def test_the_update_ratio_holds_for_any_number_of_environments_and_calls():
    agent = small_sac(train_every=5, gradient_steps=2, learning_starts=10)
    for num_envs, steps, total in [(1, 7, 7), (1, 10, 17), (4, 1, 21), (4, 37, 61), (1, 39, 100)]:
        train(agent, make(Match, num_envs), steps)
        assert int(agent.env_steps) == int(agent.buffer.num_frames()) == total
        assert int(agent.learner.step) == 2 * max((total - 10) // 5, 0)


@pytest.mark.slow
def test_split_calls_and_callbacks_do_not_change_the_run():
    whole, split = small_sac(train_every=2, learning_starts=4), small_sac(train_every=2, learning_starts=4)
    train(whole, make(Match, seed=1), 30)
    env = make(Match, seed=1)
    for steps in (3, 8, 0, 19):
        train(split, env, steps, callbacks=[lambda agent, metrics: None], callback_every=4)
    assert same(values(whole.variables), values(split.variables))


def test_more_steps_than_a_chunk_holds_are_stored_in_order():
    agent = collector()
    train(agent, make(Counter, 100, seed=0, lengths=(50, 51)), 700)
    steps = stored(agent)
    np.testing.assert_array_equal(steps.observation[:, 1], np.repeat(np.arange(7), 100))
    np.testing.assert_array_equal(steps.observation[:, 0], np.tile(steps.observation[:100, 0], 7))


@pytest.mark.parametrize("wrap", [make, lambda env: env], ids=["made", "plain"])
def test_evaluating_on_the_training_environment_joins_no_episodes_and_repeats_none(wrap):
    agent, env = collector(), wrap(Counter((5, 9)))

    def evaluate(agent, metrics):
        tfrl.evaluate(agent.policy, env, 2, seed=0)

    for _ in range(2):
        train(agent, env, 21, callbacks=[evaluate], callback_every=3)
    steps = stored(agent)
    np.testing.assert_array_equal(steps.next_observation, steps.observation + np.array([0, 1]))
    assert len(np.unique(steps.observation[:, 0])) == 14
    assert np.abs(steps.action).max() <= 1


def test_history_counts_episodes_that_span_calls():
    agent, env = small_sac(learning_starts=100), make(Probe, 2, length=3, reward=lambda action: 2.0)
    assert train(agent, env, 4).to_frame().empty
    history = train(agent, env, 8)
    assert history.to_frame().to_dict("list") == {
        "env_steps": [6, 6, 12, 12],
        "episode_return": [6] * 4,
        "episode_length": [3] * 4,
    }
    np.testing.assert_array_equal(history.plot().axes[0].lines[0].get_xydata(), [[6, 6]] * 2 + [[12, 6]] * 2)


@pytest.mark.slow
def test_callbacks_fire_on_each_crossing_and_can_stop():
    agent, seen = small_sac(), []

    def note(agent, metrics):
        seen.append((metrics["env_steps"], int(agent.env_steps), metrics.gradient_steps, metrics.episode_return))
        assert np.isfinite(metrics.loss)

    train(agent, make(Probe, 4), 100, callbacks=[lambda _, m: np.less(m.env_steps, 30), note], callback_every=10)
    assert seen == [(12, 12, 12, 1), (20, 20, 20, 1), (32, 32, 32, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("trouble", "error"), [("interrupt", KeyboardInterrupt), ("nan", ValueError)])
def test_after_trouble_the_agent_has_every_good_step_and_goes_on(trouble, error, tmp_path):
    calls = []

    def reward(action):
        calls.append(action)
        if len(calls) == 8 and trouble == "interrupt":
            raise KeyboardInterrupt
        return np.nan if len(calls) == 8 else 1.0

    agent, env = small_sac(train_every=5), make(Probe(3, reward=reward))
    with pytest.raises(error):
        train(agent, env, 20, out=tmp_path)
    assert (stored(agent).reward.tolist(), int(agent.learner.step)) == ([1] * 7, 1)
    assert len(pd.read_csv(tmp_path / "episodes.csv")) == 2
    assert train(agent, env, 3).episode_lengths.tolist() == [3]
    assert int(agent.learner.step) == 2


def test_the_progress_bar_goes_to_standard_error(capsys):
    tfrl.train(small_sac(learning_starts=100), Probe(), 5)
    output = capsys.readouterr()
    assert output.out == "" and "5/5" in output.err and "return 1" in output.err


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Counter(), {}, r"'observation' is .*\(1,\).*the environment's is .*\(2,\)"),
        (Spaces(spaces.Dict(x=UNIT)), {}, "the environment's is missing"),
        (Spaces(UNIT, spaces.Box(0, 1, (1,))), {}, "'action'.*minimum=0.0"),
        (Probe(), {"steps": -1}, "steps"),
        (Probe(), {"callback_every": 0}, "callback_every"),
        (Probe(), {"callbacks": ["save"]}, "callback"),
    ],
)
def test_bad_input(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(small_sac(), env, **{"steps": 5} | options)
