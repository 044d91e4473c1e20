import numpy as np
import pytest
from matplotlib.figure import Figure

import tfrl
from tests.bandits import problems as bandits
from tests.ope.problems import JUDGED, LOGGING, bandit_rows, estimate, judged
from tfrl.logs import from_arrays


def uniform_log(count):
    return from_arrays(*bandits.rows(count), np.full(count, 1 / bandits.ARMS))


def test_compare_gives_each_policy_a_verdict():
    rows = bandit_rows(3000)
    policies = {"$good$": judged, "bad": lambda states: JUDGED[1 - states], "same": LOGGING.__getitem__}
    report = tfrl.ope.compare(from_arrays(**rows), policies)
    assert report.verdicts == {"$good$": "better", "bad": "worse", "same": "can't tell"}
    frame = report.to_frame().set_index(["policy", "estimator"])
    assert list(frame.loc["bad"].index) == ["is", "wis", "dm", "dr"]
    assert frame.loc["$good$", "dr"].to_dict() == estimate("DoublyRobust", judged, rows) | {"verdict": "better"}
    assert f"{frame.v_target.iloc[0]:.4g}" in str(report)
    assert "bad: worse (by dr)" in str(report)
    axes = report.plot(Figure().subplots()).axes[0]
    assert axes.lines[0].get_xdata().tolist() == [frame.lower.iloc[0], frame.upper.iloc[0]]
    assert not axes.get_yticklabels()[0].get_parse_math()


def test_compare_uses_the_estimators_that_apply():
    rows = bandit_rows(200)
    bare = from_arrays(**rows | {"probabilities": None})
    assert list(tfrl.ope.compare(bare, {"new": judged}).metrics["new"]) == ["dm"]
    assert list(tfrl.ope.compare(from_arrays(**rows), {"new": rows["probabilities"]}).metrics["new"]) == ["is", "wis"]
    with pytest.raises(ValueError, match="action_prob"):
        tfrl.ope.compare(bare, {"new": judged}, estimators=["dr"])
    with pytest.raises(ValueError, match="No estimator can judge"):
        tfrl.ope.compare(bare, {"new": rows["probabilities"]})


def test_the_callback_follows_an_agent_as_it_learns(capsys):
    fit, held_out = uniform_log(3000).split(0.5, seed=0)
    bandit, callback = bandits.build("LinUCB"), tfrl.ope.EstimateCallback(held_out)
    tfrl.train_offline(bandit, fit, progress=False, callbacks=[callback], callback_every=500)
    frame = callback.to_frame()
    assert frame.env_steps.tolist() == [500, 1000, 1500]
    chosen = bandit.policy.act(held_out.observations) == held_out.actions
    assert frame.v_target.iloc[-1] == pytest.approx(held_out.rewards[chosen].mean())
    assert "Step 1,500: wis 0." in capsys.readouterr().err


@pytest.mark.slow
def test_replay_is_the_plain_loop():
    log, (bandit, twin) = uniform_log(300), (bandits.build("LinUCB") for _ in range(2))
    for agent in (bandit, twin):
        agent.update(*bandits.rows(20, seed=1))  # After this there are no ties to break at random.
    expected = []
    for row, (context, action, reward) in enumerate(zip(log.observations, log.actions, log.rewards, strict=True)):
        if twin.choose(context).action == action:
            twin.update(context, action, reward)
            expected.append(row)
    found = tfrl.ope.replay(bandit, log)
    assert found.rows.tolist() == expected
    assert found.lower < found.mean == log.rewards[expected].mean() < found.upper
    batched = tfrl.ope.replay(bandit, log, batch_size=7)
    assert int(bandit.env_steps) == 20 + len(expected) + len(batched.rows)
    with pytest.raises(ValueError, match=r"row 0, the probability is 0\.5.*uniform log"):
        tfrl.ope.replay(bandit, from_arrays(*bandits.rows(3), [0.5] * 3))
