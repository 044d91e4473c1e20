"""Missing values, and vocabularies that grow."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tfrl.bandits import LinUCB, NeuralLinear
from tfrl.cli import main
from tfrl.internal.runtime import programs
from tfrl.logs import read
from tfrl.specs import CategoricalSpec

FEATURES = ["age", "spend", "country", "shop"]


def day(number, rows=300):
    """Each day has a country and a shop more, every third an item more, and from the third on blanks."""
    rng = np.random.default_rng(number)
    country, shop, item = (rng.integers(2 + more, size=rows) for more in (number, number, number // 3))
    frame = pd.DataFrame({"age": rng.normal(40 + number, 10, rows).round(), "spend": rng.gamma(2, 500, rows).round(2)})
    frame = frame.assign(country=[f"c{i}" for i in country], shop=100.0 + shop, item=[f"sku{i}" for i in item])
    for first, name in enumerate(FEATURES, 2):
        frame.loc[rng.random(rows) < 0.1 * (number >= first), name] = None
    frame["reward"] = frame.age.fillna(90) / 40 * item + country % 3 - shop % 2 + rng.normal(0, 0.1, rows)
    return frame[rng.permutation(frame.columns)]


@pytest.mark.slow
def test_a_daily_job_ends_with_the_predictions_of_one_fit(tmp_path, capsys):
    flags = ["--observation", *FEATURES, "--categorical", "shop", "--json"]
    (folder := tmp_path / "days").mkdir()
    for i, number in enumerate([0, 1, 2, 3, 4, 5, 3, 6, 7, 8]):
        day(number).to_csv(path := folder / f"{number}.csv", index=False)
        first = ["linucb", str(path), *flags, "--out", str(tmp_path / "daily")]
        assert main(["fit", *([str(tmp_path / "daily"), str(path), "--json"] if i else first)]) == 0
        assert json.loads(capsys.readouterr().out)["rows"] == (0 if i == 6 else 300)
    assert main(["fit", "linucb", str(folder), *flags, "--out", str(tmp_path / "once")]) == 0
    daily, once = (tfrl.load(tmp_path / name) for name in ("daily", "once"))
    assert daily.action_spec == once.action_spec and len(daily.observation_spec["country"].values) == 11
    np.testing.assert_allclose(daily.predict(day(9)), once.predict(day(9)), atol=1e-6)
    np.testing.assert_allclose(*(x.policy.distribution(day(9)).probs for x in (daily, once)), atol=1e-6)


def ridge(features, rewards, asked):
    mean = features.mean(0)
    centred = features - mean
    weights = np.linalg.solve(centred.T @ centred + np.eye(len(mean)), centred.T @ (rewards - rewards.mean()))
    return rewards.mean() + (asked - mean) @ weights


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 40])
def test_a_blank_is_the_mean_and_a_flag(batch):
    rng = np.random.default_rng(0)
    x, rewards = rng.normal(1000, 1, (40, 2)).astype(np.float32), rng.normal(size=40)
    x[[0, 17, 31], 1] = np.nan
    bandit = LinUCB(2, 1)
    for start in range(0, 40, batch):
        bandit.update(x[start : start + batch], [0] * batch, rewards[start : start + batch])
    means = np.nanmean(x.astype(float), 0)

    def features(rows):  # Both deviations are near 1, so that is their unit.
        return np.c_[np.where(np.isnan(rows), [means[0], np.round(32 * means[1]) / 32], rows), np.isnan(rows[:, 1])]

    asked = np.float32([[1001, 999], [1001, np.nan], [np.nan, 999]])
    np.testing.assert_allclose(bandit.predict(asked)[:, 0], ridge(features(x), rewards, features(asked)), atol=1e-6)
    with pytest.raises(ValueError, match="is inf"):
        bandit.predict([np.inf, 0])
    with pytest.raises(ValueError, match="'reward' is nan"):
        bandit.update([0, 0], 0, np.nan)


@pytest.mark.slow
def test_with_arm_features_the_order_of_blanks_and_categories_does_not_matter():
    rng = np.random.default_rng(0)
    visits = {"age": rng.normal(40, 9, 400), "os": rng.choice(["a", "b"], 400), "items": rng.normal(9, 1, (400, 3, 2))}
    visits["os"][200::3], visits["age"][100::7], visits["items"][300::5, :, 1] = "c", np.nan, np.nan
    actions, rewards = rng.integers(3, size=400), rng.normal(size=400) + np.isnan(visits["age"])
    spec = {"age": tf.TensorSpec(()), "items": tf.TensorSpec([3, 2])}
    grown, whole = (LinUCB(spec | {"os": CategoricalSpec(list(x))}, 3, arm_features="items") for x in ("ab", "cab"))
    whole.update(visits, actions, rewards)
    for rows in np.split(np.arange(400), 4):
        log = tfrl.logs.from_arrays({key: x[rows] for key, x in visits.items()}, actions[rows], rewards[rows])
        tfrl.train_offline(grown, log, progress=False)
    np.testing.assert_allclose(grown.predict(visits), whole.predict(visits), atol=1e-7)
    shifted = LinUCB(whole.observation_spec, 3, arm_features="items")
    moved = visits | {"age": visits["age"] + 800, "items": visits["items"] + 16}  # By whole units.
    shifted.update(moved, actions, rewards)
    np.testing.assert_allclose(shifted.predict(moved), whole.predict(visits), atol=1e-4)


def country(name, reward, rows=64):
    return pd.DataFrame({"age": np.arange(rows) % 7, "country": name, "action": np.arange(rows) % 2, "reward": reward})


@pytest.mark.slow
def test_categories_are_gained_without_compiling_and_equal_rows_of_another_are_new():
    first = read(country("PT", 0.0), observation=["age", "country"])
    bandit, compiled = LinUCB(first.observation_spec, 2), []
    for i in range(16):
        tfrl.train_offline(bandit, read(country(f"land {i}", 1.0), like=bandit), progress=False)
        bandit.choose({"age": 1, "country": f"land {i}"})
        compiled.append(len(programs._shared))
    assert (compiled[8], int(bandit.env_steps)) == (compiled[15], 16 * 64)
    bandit.update(later := country("BR", 5.0), later.action, later.reward)
    assert bandit.predict({"age": 1, "country": "BR"}) == pytest.approx([5, 5], abs=0.2)


def test_a_vocabulary_that_the_user_wrote_grows_only_from_a_log_and_its_rows_count_once():
    bandit, rows = (
        LinUCB({"age": tf.TensorSpec(()), "country": CategoricalSpec(["PT"])}, 2),
        country("BR", np.arange(64.0)),
    )
    bandit.update(rows, rows.action, rows.reward)
    assert bandit.observation_spec["country"].values == ("PT",)
    tfrl.train_offline(bandit, read(rows, like=bandit), progress=False)
    assert (bandit.observation_spec["country"].values, int(bandit.env_steps)) == (("PT", "BR"), 64)


@pytest.mark.slow
@pytest.mark.parametrize("hidden_sizes", [(16,), ()])
def test_a_network_keeps_what_it_has_learnt_and_learns_the_new(hidden_sizes, tmp_path):
    known = pd.concat([country("PT", 0.0), country("DE", 1.0)])
    log = read(known, observation=["age", "country"])
    bandit = NeuralLinear(log.observation_spec, 2, hidden_sizes=hidden_sizes, learning_rate=0.01, seed=0)
    tfrl.train_offline(bandit, log, 200, progress=False)
    before, new = bandit.predict(known), pd.concat([country("BR", 3.0), country("PT", -2.0).assign(age=None)])
    twin = copy.deepcopy(bandit)
    twin.grow(twin.problem, [(1, 0, "BR"), (0, 0, None)])
    np.testing.assert_allclose(twin.predict(known), before, atol=1e-5)

    tfrl.train_offline(bandit, read(new, like=bandit), 400, progress=False)
    both = pd.concat([known, new])
    np.testing.assert_allclose(bandit.predict(both), np.c_[both.reward, both.reward], atol=0.2)
    bandit.save(tmp_path / "saved")
    np.testing.assert_equal(tfrl.load(tmp_path / "saved").predict(both), bandit.predict(both))
    tfrl.export(bandit.policy, tmp_path / "served")
    model, asked = tf.saved_model.load(tmp_path / "served"), {"age": [np.nan, 1, 1], "country": ["PT", "BR", "Mars"]}
    answer = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in asked.items()})
    np.testing.assert_allclose(
        answer["probability"], np.exp(bandit.policy.log_prob(asked, answer["action"])), rtol=1e-3
    )


def test_a_checkpoint_from_before_a_feature_was_gained_is_refused(tmp_path):
    bandit = LinUCB(1, 2)
    path = tf.train.Checkpoint(bandit=bandit).write(str(tmp_path / "checkpoint"))
    bandit.update([np.nan], 0, 1.0)
    with pytest.raises(ValueError, match="gained different features"):
        tf.train.Checkpoint(bandit=bandit).read(path)


@pytest.mark.slow
@pytest.mark.parametrize("normalize", [True, False])
def test_an_offline_agent_sees_the_mean_and_learns_from_blanks_that_come_later(normalize, tmp_path):
    first = pd.DataFrame({"x": np.linspace(1, 3, 64), "reward": 0}).assign(action=lambda rows: 1 * (rows.x > 2.5))
    log = read(first, observation=["x"])
    options = {"hidden_sizes": (16,), "learning_rate": 0.02, "normalize_observations": normalize}
    agent = tfrl.agents.BC(log.observation_spec, log.action_spec, seed=0, **options)
    tfrl.train_offline(agent, log, 300, progress=False)
    blank, mean = agent.collect_policy.log_prob([[np.nan], [2.0]], [1, 1]).numpy()
    assert blank == pytest.approx(mean) and agent.policy.act({"x": None}) == 0

    second = pd.concat([first, pd.DataFrame({"x": [np.nan] * 16, "reward": 0, "action": 1})])
    tfrl.train_offline(agent, read(second, like=agent), 300, progress=False)
    tfrl.export(agent.policy, tmp_path / "served")
    model = tf.saved_model.load(tmp_path / "served")
    assert model.signatures["columns"](x=tf.constant([np.nan, 2, 3]))["action"].numpy().tolist() == [1, 0, 1]


@pytest.mark.slow
def test_an_offline_agent_warns_of_a_category_that_it_cannot_learn():
    log = read(country("PT", 0.0), observation=["age", "country"])
    agent = tfrl.agents.BC(log.observation_spec, log.action_spec, hidden_sizes=())
    with pytest.warns(UserWarning, match=r"'observation\.country' has values that the agent's spec lacks: 'BR'"):
        tfrl.train_offline(agent, read(country("BR", 0.0), like=agent), 1, progress=False)
