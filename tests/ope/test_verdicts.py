"""`compare` names no wrong winner, and still sees a real gain. benchmarks/verdicts.py has the rates."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import build, rows
from tests.ope.problems import NAMES, about, bandit_rows, episode_rows, estimate, judged
from tests.probes import SIGNS, Spaces, small
from tfrl.cli import main
from tfrl.logs import from_arrays, read
from tfrl.ope import compare

IS, WIS, DM, DR = NAMES
UNSURE = "can't tell"


def verdict(log, policy, **options):
    return compare(log, {"new": policy}, **{"estimators": ["wis"]} | options).verdicts["new"]


def noise(count, seed, arms=20):
    """All arms are equal."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(count, 3)), columns=["obs_0", "obs_1", "obs_2"])
    return frame.assign(item=rng.integers(arms, size=count), click=rng.random(count) < 0.3, propensity=1 / arms)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB", "BernoulliThompson"])
@pytest.mark.parametrize("how", ["train_offline", "update"])
def test_not_on_the_rows_that_a_policy_was_trained_on(name, how, tmp_path):
    frame, bandit = noise(400, 0), build(name, 3, 20)
    log = read(frame)
    if how == "update":
        bandit.update(log.observations, log.actions, log.rewards)
    else:
        tfrl.train_offline(bandit, log, progress=False)
    bandit.save(tmp_path)
    policy = tfrl.load(tmp_path).greedy_policy
    chances = policy.distribution(log.observations).probs_parameter().numpy()
    assert name != "LinUCB" or verdict(log, chances) == "better"  # Bare numbers have no past.

    parts = [frame, frame[100:300], frame.sample(frac=1, random_state=0), pd.concat([noise(300, 1), frame[:100]])]
    if (name, how) != ("BernoulliThompson", "update"):  # It was given no contexts to tell rows apart by.
        parts.append(frame.sample(200, random_state=0))
    for part in parts:
        report = compare(read(part), {"new": policy}, estimators=["is"])
        assert "new: can't tell (it was trained on these rows)" in str(report)
        assert (report.metrics["new"]["is"]["lower"], report.metrics["new"]["is"]["upper"]) == (0, 1)
    assert not any(
        "trained" in str(compare(read(noise(400, seed)), {"": policy}, estimators=["is"])) for seed in range(1, 21)
    )


def test_the_other_part_of_a_split_shows_a_real_gain():
    _, actions, rewards = rows(4000)
    log, bandit = from_arrays(None, actions, rewards, np.full(4000, 0.25)), build("BernoulliThompson")
    fit, held_out = log.split(0.5, seed=0)
    tfrl.train_offline(bandit, fit, progress=False)
    found = [verdict(part, bandit.greedy_policy) for part in (held_out, fit, log, fit.split(0.5, seed=0)[0])]
    assert found == ["better", UNSURE, UNSURE, UNSURE]


def test_two_samples_of_one_table_overlap_but_the_same_customers_on_another_day_do_not():
    frame, bandit = noise(3000, 0), build("LinUCB", 3, 20)
    frame[["obs_0", "obs_1", "obs_2"]] = (5 * frame[["obs_0", "obs_1", "obs_2"]]).round()  # So some contexts repeat.
    first, second = (frame.sample(1500, random_state=seed) for seed in range(2))
    tfrl.train_offline(bandit, read(first), progress=False)
    next_day = first.assign(**{name: noise(1500, 1)[name].to_numpy() for name in ("item", "click")})
    reports = [str(compare(read(one), {"": bandit.policy}, estimators=["is"])) for one in (second, next_day)]
    assert ["trained on these rows" in report for report in reports] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.5, 0.02])
def test_parts_of_a_log_of_look_alikes_and_rescaled_rewards(rate):
    def countries(seed, rows=2000):
        rng = np.random.default_rng(seed)
        return noise(rows, seed).assign(
            obs_0=rng.integers(10, size=rows), obs_1=0, obs_2=0, click=rng.random(rows) < rate
        )

    def alarms(*frames):
        return ["trained on these" in str(compare(read(x), {"": bandit.policy}, estimators=["is"])) for x in frames]

    bandit, frame, distinct = build("LinUCB", 3, 20), countries(1), noise(300, 0)
    for learnt in (frame, distinct.assign(click=distinct.click / 100)):
        tfrl.train_offline(bandit, read(learnt), progress=False)
    assert all(alarms(frame.sample(1000, random_state=0), frame[frame.obs_0 < 5], frame.drop(index=1000), distinct))
    assert not any(alarms(*(countries(seed, rows) for seed, rows in enumerate([30, 100, 300, 1000, 2000, 9000], 2))))
    assert alarms(distinct.assign(click=noise(300, 1).click)) == [False]  # The same design, run again.


def test_nor_on_a_deep_agents():
    logs = [from_arrays(**episode_rows(100, seed=seed)) for seed in range(2)]
    agent = small(tfrl.agents.BC, logs[0].observation_spec, logs[0].action_spec)
    tfrl.train_offline(agent, logs[0], 1, progress=False)
    found = [estimate(WIS, agent.collect_policy, log)["warnings"] for log in logs]
    assert ["trained on these rows" in " ".join(warnings) for warnings in found] == [True, False]


def test_not_from_a_model_alone_unless_that_is_asked_for():
    """Keen users get the second arm, which is truly worse by 0.1."""
    rng = np.random.default_rng(0)
    actions = (keen := rng.integers(2, size=2000)) ^ (rng.random(2000) < 0.1)
    log, second = (
        from_arrays(None, actions, rng.random(2000) < 0.2 + 0.6 * keen - 0.1 * actions),
        np.tile([0, 1], (2000, 1)),
    )
    report = compare(log, {"second": second})
    assert report.metrics["second"]["dm"]["delta_lower"] > 0 and "second: can't tell (only dm could" in str(report)
    assert verdict(log, second, estimators=["dm"]) == "better"


def test_not_from_probabilities_that_the_weights_contradict():
    honest = bandit_rows(3000)
    wrong = honest | {"probabilities": honest["probabilities"] / (1 + honest["rewards"])}
    assert verdict(from_arrays(**honest), judged) == "better"
    assert "can't tell (the logged probabilities can't be right)" in str(compare(from_arrays(**wrong), {"": judged}))


@pytest.mark.slow
def test_not_among_many_candidates():
    """Among 20, a two-sided 5% test needs a z-score of 3.02, where one alone needs 1.96."""
    spared = 0
    for seed, lead in [*((seed, 0) for seed in range(20)), (0, 0.2)]:
        rng = np.random.default_rng(seed)
        actions = rng.integers(20, size=5000)
        clicks, rows = rng.random(5000) < 0.3 + lead * (actions == 0), np.bincount(actions)
        z = np.abs(np.bincount(actions, clicks) / rows - clicks.mean()) / np.sqrt(clicks.var() * (1 / rows - 1 / 5000))
        log = from_arrays(None, actions, clicks, np.full(5000, 0.05))
        report = compare(log, {arm: 1.0 * (actions == arm) for arm in range(20)}, estimators=["wis"])
        named = np.array([word != UNSURE for word in report.verdicts.values()])
        alone = np.array([x["wis"]["delta_lower"] * x["wis"]["delta_upper"] > 0 for x in report.metrics.values()])
        assert not named[z < 2.9].any() and named[z > 3.3].all()
        spared += np.any(alone & ~named)
    assert spared >= 4 and np.flatnonzero(named).tolist() == [0]


def visits(seed, gain=0.0, name="user_id"):
    """Each of 300 users likes one arm."""
    rng = np.random.default_rng(seed)
    users, items = rng.integers(300, size=20_000), rng.integers(2, size=20_000)
    clicks = rng.random(20_000) < 0.2 + 0.6 * (rng.integers(2, size=300)[users] == items) + gain * (2 * items - 1)
    return pd.DataFrame({name: users, "item": items, "click": clicks, "propensity": 0.5})


SECOND = np.tile([0.0, 1], (20_000, 1))


def test_not_with_repeat_users():
    logs = [read(visits(seed)) for seed in range(20)]
    assert sum(verdict(log, SECOND, cluster=False) != UNSURE for log in logs) >= 8
    assert sum(verdict(log, SECOND) != UNSURE for log in logs) <= 2
    report = compare(read(visits(0, gain=0.1)), {"new": SECOND})
    assert (report.verdicts["new"], report.cluster) == ("better", "user_id") and "same 'user_id'" in str(report)


@pytest.mark.parametrize("name", [WIS, DM, DR])
def test_the_width_is_that_of_a_mean_over_users(name):
    frame = visits(0)
    found = estimate(name, SECOND, read(frame))
    gains = (frame.click - 0.5) * (2 * frame.item - 1)
    expected = 2 * 1.97 * np.linalg.norm((gains - gains.mean()).groupby(frame.user_id).sum()) / 20_000
    assert found["delta_upper"] - found["delta_lower"] == pytest.approx(expected, rel=0.8 if name == DM else 0.2)


@pytest.mark.parametrize(
    ("column", "reading", "options", "named"),
    [
        ("User ID", {}, {}, "User ID"),
        ("sessionId", {}, {}, "sessionId"),
        ("user", {"observation": "user"}, {}, "user"),
        ("user", {"observation": ["user"], "categorical": "user"}, {}, "user"),
        ("shop", {}, {"cluster": "shop"}, "shop"),
        ("shop", {}, {}, None),
    ],
)
def test_the_cluster_is_found_by_its_name(column, reading, options, named):
    found = estimate(WIS, SECOND, read(visits(0, name=column), **reading), **options)
    expected = estimate(WIS, SECOND, read(visits(0)), cluster=None if named else False)
    assert (found.get("cluster"), found["upper"]) == (named, expected["upper"])


def test_odd_clusters():
    frame = visits(0, gain=0.1)
    assert verdict(read(frame.assign(user_id=None)), SECOND) == "better"  # Anonymous rows stand alone.
    assert (
        "All rows have the same 'user_id'"
        in estimate(IS, SECOND, read(frame.assign(user_id=7)), cluster="user_id")["warnings"][0]
    )
    for columns in ({"member": frame.user_id % 2}, {"account_id": 7}):  # A category, and the shop's own id.
        assert "cluster" not in estimate(IS, SECOND, read(frame.drop(columns="user_id").assign(**columns)))
    boxed = frame.assign(user_id=[[user] for user in frame.user_id])
    assert estimate(IS, SECOND, read(boxed)) == estimate(IS, SECOND, read(frame))
    with pytest.raises(ValueError, match=r"cluster names 'shop', but the log has no such column\. It has 'user_id'"):
        verdict(read(frame), SECOND, cluster="shop")


def jackpot(seed):
    rng, chances = np.random.default_rng(seed), np.array([0.549, 0.450902, 0.000098])
    actions = rng.choice(3, 500, p=chances)
    log = from_arrays(None, actions, rng.random(500) < np.where(actions == 2, 1, 0.05), chances[actions])
    return np.array([0, 0.902, 0.098])[actions], log


def test_not_under_unseen_weight():
    found = [estimate(WIS, *jackpot(seed)) for seed in range(50)]
    assert sum(one["lower"] <= 0.902 * 0.05 + 0.098 <= one["upper"] for one in found) >= 46


@pytest.mark.parametrize(
    ("chances", "floor", "bound"),
    [
        ([0.5, 0.3, 0.2], None, math.inf),
        ([0.5, 0.3, 0.2], 0.1, 10),
        ([1 / 3] * 3, None, 3),
        ([0.333] * 3, None, 1 / 0.333),
        ([0.49995] * 2, None, math.inf),  # What is left over may be a rare action's.
    ],
)
def test_weights_are_bounded_only_where_the_log_proves_it(chances, floor, bound):
    rng, chances = np.random.default_rng(0), np.array(chances)
    actions = rng.choice(len(chances), 2000, p=chances / chances.sum())
    log = from_arrays(None, actions, rng.random(2000) < 0.005, chances[actions], min_probability=floor)
    found, told, cautious = (estimate(WIS, 1.0 * (actions == 0), log, max_weight=x) for x in (None, bound, math.inf))
    assert found == about(told) and (bound == math.inf or found["upper"] < cautious["upper"] * 0.8)


def test_a_floor_is_checked_and_carried_by_logs_that_tfrl_writes(tmp_path):
    with pytest.raises(ValueError, match=r"row \d+, the probability is 0.2.*at least 0.25.*min_probability"):
        from_arrays(**bandit_rows(50), min_probability=0.25)
    bandit = build("LinUCB", 1, SIGNS, min_probability=0.1)
    tfrl.logs.collect(bandit.policy, Spaces(action_space=SIGNS), 2, seed=0).split(0.5, 0)[0].write(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv").meta.min_probability == 0.1


def test_the_command_line_has_the_verdict_the_cluster_and_the_floor(tmp_path, capsys):
    visits(0, gain=0.1, name="shop").assign(new=lambda x: x.item).to_csv(file := tmp_path / "log.csv", index=False)
    command = ["ope", str(file), "--policy", "new", "--json"]
    assert main([*command, "--cluster", "shop", "--min-probability", "0.5"]) == 0
    assert {"cluster": "shop", "verdict": "better"}.items() <= json.loads(capsys.readouterr().out)["wis"].items()
    assert main([*command, "--min-probability", "0.6"]) == 2


@pytest.mark.parametrize("name", NAMES)
def test_every_form_of_a_masked_policy_gives_one_estimate(name):
    """The legal arms pay 0.5, and the others 0.1."""
    masks = np.tile([[1, 1, 0, 0], [0, 0, 1, 1]], (400, 1)).astype(bool)
    actions = np.arange(800) // 2 % 4
    log = from_arrays({"m": masks}, actions, np.where(masks[np.arange(800), actions], 0.5, 0.1), np.full(800, 0.25))
    policy = tfrl.policies.UniformPolicy({"m": tf.TensorSpec([4], tf.bool)}, log.action_spec, action_mask="m")
    forms = [policy, lambda seen: seen["m"] / 2, masks / 2] + [masks[np.arange(800), actions] / 2] * (name in (IS, WIS))
    first, *others = (estimate(name, form, log) for form in forms)
    assert first["v_target"] == pytest.approx(0.5) and others == [about(first, abs=1e-6)] * len(others)


def test_each_fold_of_the_network_model_starts_afresh(monkeypatch):
    from tfrl.ope._network_model import NetworkModel

    starts, regress = [], NetworkModel._regress

    def watched(model, *arguments):
        starts.append((int(model._learner.step), [x.numpy().tobytes() for x in model._learner.variables]))
        return regress(model, *arguments)

    monkeypatch.setattr(NetworkModel, "_regress", watched)
    estimate(DM, judged, bandit_rows(100), model="network", folds=2, hidden_sizes=(2,))
    assert starts[0] == starts[1] and starts[1][0] == 0
