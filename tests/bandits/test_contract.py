"""What every bandit does."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import ARMS, BEST, MASKED, NAMES, build, chances, contexts, rows, snapshot

pytestmark = pytest.mark.parametrize("name", NAMES)

LEGAL = np.array([True, False, True, True])


def masked(features, legal=LEGAL):
    return {"x": features, "legal": np.broadcast_to(legal, (*features.shape[:-1], len(legal)))}


@pytest.mark.slow
def test_draws_follow_the_reported_probabilities(name):
    bandit = build(name, MASKED, action_mask="legal", min_probability=0.02)
    features, actions, rewards = rows(40)
    bandit.update({"x": features}, actions, rewards)
    batch = masked(np.tile(contexts(1), (1024 * 20, 1)))
    drawn = bandit.choose(batch)

    reported = chances(bandit.policy, masked(contexts(1)))[0]
    assert reported[1] == 0 and reported[LEGAL].min() >= 0.02 - 1e-15 and reported.max() > 0.4
    assert reported.sum() == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(drawn.probability, reported[drawn.action], rtol=1e-5)
    shares = np.bincount(drawn.action, minlength=ARMS) / len(drawn.action)
    assert np.all(np.abs(shares - reported) <= 4 * np.sqrt(reported * (1 - reported) / len(drawn.action)))
    scored = [bandit.policy.log_prob(masked(contexts(1)), [arm])[0] for arm in range(ARMS)]
    np.testing.assert_allclose(np.exp(scored), reported, rtol=1e-12)


def test_starts_tied_then_learns_and_keeps_that_when_arms_are_added(name):
    bandit = build(name)
    policy, context = bandit.policy, contexts(1)[0]
    assert bandit.collect_policy is policy
    decision = bandit.choose(context)
    assert decision.action.shape == () and decision.probability == pytest.approx(1 / ARMS)

    bandit.update(*rows(2000))
    before = bandit.predict(contexts(8))
    assert before.argmax(axis=1).tolist() == [BEST] * 8
    assert bandit.greedy_policy.choose(context) == (BEST, 1)

    bandit.add_arms(1)
    assert bandit.policy is policy and bandit.action_spec.maximum == policy.action_spec.maximum == ARMS
    np.testing.assert_allclose(bandit.predict(contexts(8))[:, :ARMS], before, rtol=1e-6)
    assert chances(policy, context[None])[0, ARMS] > 0.002
    bandit.update(contexts(200), np.full(200, ARMS), np.ones(200))
    assert bandit.predict(contexts(8)).argmax(axis=1).tolist() == [ARMS] * 8


@pytest.mark.slow
def test_a_simulation_in_the_graph_finds_the_best_arm(name):
    outcomes = np.array([0.2, 0.3, 0.8, 0.4])[:, None] > np.arange(0.05, 1, 0.1)
    table = tfrl.envs.TableBandit(contexts(50), np.tile(outcomes, (50, 1, 1)), seed=0)
    bandit = build(name)
    regret = tfrl.train(bandit, table, 1500, progress=False).regret
    assert int(bandit.env_steps) == len(regret) == 1500
    assert regret[-1] - regret[-500] < 0.2 * 500 * table.uniform_regret


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (1, ARMS, "'action' is 4"),
        (1, -1, "'action' is -1"),
        (1, 0.5, "'action' is 0.5"),
        (2, np.nan, "'reward' is nan"),
    ],
)
def test_one_bad_row_refuses_the_whole_call(name, field, value, message):
    bandit, given = build(name), [np.array(column, float) for column in rows(3000)]
    before = snapshot(bandit)
    given[field][-1] = value
    with pytest.raises(ValueError, match=message):
        bandit.update(*given)
    assert snapshot(bandit) == before


@pytest.mark.slow
def test_goes_on_identically_from_a_checkpoint(name, tmp_path):
    first, second = build(name), build(name, seed=1)
    first.update(*rows(100))
    tf.train.Checkpoint(bandit=second).restore(tf.train.Checkpoint(bandit=first).save(tmp_path / "a")).assert_consumed()
    for bandit in (first, second):
        bandit.update(*rows(100, seed=1))
    for one, other in zip(first.choose(contexts(1)), second.choose(contexts(1)), strict=True):
        np.testing.assert_array_equal(one, other)
    assert snapshot(first.policy) == snapshot(second.policy)
    assert all(variable.dtype != tf.int32 for variable in first.variables)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"min_probability": 0.3}, ValueError, "min_probability is 0.3, but with 4 arms it can be at most 0.25"),
        ({"regularization": 0}, ValueError, "regularization must be a finite number above 0"),
        ({"forgetting": 0}, ValueError, "forgetting must be"),
        ({"forgeting": 0.9}, TypeError, "Did you mean 'forgetting'"),
        ({"gamma": 0.9}, TypeError, "has no option 'gamma'"),
    ],
)
def test_refuses_options_by_name(name, options, error, message):
    with pytest.raises(error, match=message):
        build(name, **options)
