"""The commands that go on with, judge and export what another has saved."""

import json
import os
import shlex
import signal

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.probes import same, values
from tfrl.cli import main

PPO = "train ppo CartPole-v1 --backend tf --num-envs 2 --rollout-steps 8 --hidden-sizes 2 --seed 0 --episodes 2"
PPO += " --no-preset"
COLUMNS = "--observation age country --action item --reward click"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def call(command, status=0):
        """The JSON result, or after a mistake its message."""
        assert main([*shlex.split(command), "--json"]) == status, capsys.readouterr().err
        call.output = capsys.readouterr()
        return json.loads(call.output.out) if status == 0 else call.output.err

    return call


def write_day(name, items, seed, countries=("PT", "Curaçao", "NA")):
    """A uniform policy's log. Each country likes one item, and everyone likes the fourth."""
    rng, rows = np.random.default_rng(seed), 900
    country, item = rng.integers(len(countries), size=rows), rng.integers(len(items), size=rows)
    chance = np.where(item == 3, 0.5, np.where(item == country, 0.9, 0.1))
    table = {"age": rng.integers(18, 90, rows), "country": np.array(countries)[country], "item": np.array(items)[item]}
    table |= {"click": (rng.random(rows) < chance).astype(int), "propensity": 1 / len(items)}
    pd.DataFrame(table).to_csv(name, index=False)


@pytest.mark.slow
def test_a_daily_job(run):
    items = ["sku-9", "007", "café, large", "=new"]
    write_day("1.csv", items[:3], 1)
    write_day("2.csv", items, 2, ("PT", "Curaçao", "NA", "JP"))
    write_day("3.csv", items, 3)
    assert run(f"fit linucb 1.csv {COLUMNS} --min-probability 0.05 --out shop")["arms"] == 3
    assert "Add --resume" in run(f"fit linucb 2.csv {COLUMNS} --out shop", 2)
    assert {"total_rows": 1800, "new_arms": ["=new"]}.items() <= run("fit shop 2.csv").items()
    assert tfrl.load("shop").observation_spec["country"].values[-1] == "JP"

    assert "learnt that as a number" in run("fit shop 3.csv --categorical age", 2)

    judged = run("ope 3.csv --policy shop --estimators is")["is"]
    assert judged["lower"] < 0.85 * 0.9 + 0.05 * (0.1 + 0.1 + 0.5) < judged["upper"] and judged["delta_lower"] > 0
    assert run("ope 3.csv --policy shop --greedy --estimators is")["is"]["v_target"] > judged["v_target"]

    assert list(run("export shop serving/1")["inputs"]) == ["age", "country"]
    model = tf.saved_model.load("serving/1")
    serve = model.signatures["serving_default"]
    age = tf.fill([300], tf.constant(30, serve.structured_input_signature[1]["age"].dtype))
    found = serve(age=age, country=tf.constant(["PT", "Curaçao", "NA"] * 100))
    actions = np.array([name.decode() for name in found["action"].numpy()])
    np.testing.assert_allclose(found["probability"], np.where(actions == items[:3] * 100, 0.85, 0.05))
    assert set(actions) <= set(items)
    assert "exists" in run("export shop serving/1", 2) and "--greedy" in run("export shop shop.tflite", 2)


def test_numbered_items_are_ids_and_the_way_to_read_is_remembered(run):
    for day, items in enumerate([[1, 2, 3], [9, 0, 1001]]):
        table = pd.DataFrame({"item": items, "click": [0.5, 0, 1], "reward": 50, "episode": 1})
        table.to_csv(f"{day}.csv", sep=";", decimal=",", index=False)
    table.drop(columns="click").to_csv("2.csv", sep=";", index=False)
    run("fit bernoulli-thompson 0.csv --reward click --decimal , --without episode --out shop")
    assert run("fit shop 1.csv")["new_arms"] == [0, 9, 1001]
    assert tfrl.load("shop").predict() == pytest.approx([1 / 2, 1 / 3, 2 / 3, 1 / 3, 1 / 2, 2 / 3])
    assert "episode" not in tfrl.load("shop").provenance.columns
    assert "reward names 'click'" in run("fit shop 2.csv", 2)


def test_fit_goes_on_by_either_spelling_into_a_copy_or_in_a_plain_save(run):
    write_day("1.csv", ["a", "b"], 1)
    first = f"fit bernoulli-thompson 1.csv {COLUMNS} --out shop"
    run(first)
    assert run(f"{first} --resume")["total_rows"] == 900 and "nothing changed" in run.output.err
    assert run("fit shop/checkpoint 1.csv --again --forgetting 0.5")["total_rows"] == 1800
    assert pd.read_csv("shop/updates.csv").env_steps.tolist() == [900, 1800]
    assert run("fit shop 1.csv --again --out copy")["total_rows"] == 2700
    (bandit := tfrl.load("shop")).save("plain")
    assert (int(bandit.env_steps), bandit.config.forgetting) == (1800, 0.5)
    assert run("fit plain 1.csv --again")["total_rows"] == int(tfrl.load("plain").env_steps) == 2700
    assert len(os.listdir("plain")) == 3
    for command, message in [
        ("fit linucb 1.csv", "needs --out"),
        ("fit linucb 1.csv --out shop --resume", "is a BernoulliThompson"),
        ("fit shopp 1.csv", "neither a saved agent's folder nor"),
        ("fit shop 1.csv --regularization 3", "regularization can't be changed"),
        ("fit shop 1.csv --out copy", "holds another run"),
        ("fit shop 1.csv --overwrite", "is for a new agent"),
        ("fit linucb 1.csv --out plain --overwrite", "not a run folder"),
        ("evaluate shop", "tfrl ope"),
        ("export shop x --best", "has no folder best"),
        ("ope 1.csv --policy shopp", "a saved agent's folder or a column"),
    ]:
        assert message in run(command, 2)


@pytest.mark.slow
def test_train_is_terminated_resumed_evaluated_and_exported(run, monkeypatch):
    whole = run(f"{PPO} --steps 60 --eval-every 20 --out whole")
    assert whole["device"] in run.output.err

    def terminate(folder, evaluation, keep=tfrl.training.run_folder.RunFolder.keep_if_best):
        keep(folder, evaluation)
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(tfrl.training.run_folder.RunFolder, "keep_if_best", terminate)
        assert "terminated. To go on from the checkpoint in split" in run(
            f"{PPO} --steps 60 --eval-every 20 --out split", 143
        )
    for command, message in [
        (f"{PPO} --out split", "Add --resume"),
        (f"{PPO} --out nowhere --resume", "nothing to resume"),
        (f"{PPO} --resume", "needs --out"),
        ("train dqn CartPole-v1 --out split --resume", "is a PPO"),
        ("train ppo Acrobot-v1 --out split --resume", "is on CartPole-v1"),
        ("train --resume --out split --hidden-sizes 3", "another hidden_sizes"),
        ("train --resume --out split --env-option max_episode_steps=3", "another task"),
        ("train --resume --out split --num-envs 3", "num_envs=3"),
    ]:
        assert message in run(command, 2)
    resumed = run("train --resume --out split --seed 0")
    assert (resumed["resumed_at"], resumed["steps"], resumed["mean"]) == (20, 60, whole["mean"])
    assert same(*(values(tfrl.load(out).trainable_variables) for out in ("whole", "split")))
    for table in ("episodes.csv", "evaluations.csv"):
        assert pd.read_csv(f"whole/{table}").equals(pd.read_csv(f"split/{table}"))

    assert run("evaluate split --episodes 2 --seed 0")["mean"] == whole["mean"]
    assert run("evaluate split --best --env-option max_episode_steps=3")["returns"] == [3] * 10
    assert list(run("export split serving/1 --explore")["outputs"]) == ["action", "probability"]


def test_a_saved_file_does_not_choose_a_module_to_import(run):
    agent = tfrl.bandits.BernoulliThompson(2)
    agent.provenance.task = {"id": "this:Task-v0", "options": {}, "action_mask": None}
    agent.save("odd")
    assert "may not import a module" in run("evaluate odd", 2)


@pytest.mark.slow
def test_a_simulation_is_resumed(run):
    write_day("1.csv", ["a", "b"], 1)
    command = "bandit bernoulli-thompson 1.csv --label item --seed 0"
    run(f"{command} --steps 30 --out split")
    whole, split = run(f"{command} --steps 70"), run(f"{command} --steps 70 --out split --resume")
    assert (split["steps"], split["regret"]) == (70, whole["regret"])


@pytest.mark.slow
def test_a_catalogue_goes_from_files_through_fit_and_ope_to_an_exported_ranker(run):
    def write(name, seed, skus):
        rng = np.random.default_rng(seed)
        pages = rng.permuted(np.tile(skus, (300, 1)), axis=1)[:, :2].ravel()
        rows = {
            "page": np.arange(600) // 2,
            "user": np.arange(600) // 2 % 50,
            "item": pages,
            "on offer": "|".join(skus),
        }
        rows |= {"click": 1 * (rng.random(600) < np.where(pages == "b", 0.8, 0.1)), "prob": [1 / 3, 1 / 2] * 300}
        pd.DataFrame(rows).to_csv(name, index=False)

    write("monday.csv", 0, list("abc"))
    write("tuesday.csv", 1, list("bcd"))
    pd.DataFrame({"item": list("abc"), "price": [1, 2, 3]}).to_csv("items.csv", index=False)
    columns = "--observation user --ids user --slate page --candidates 'on offer' --items items.csv"
    assert run(f"fit catalogbandit monday.csv {columns} --table-size 4096 --out shop")["arms"] == 3
    assert run("ope monday.csv " + columns)["iips"]["effective_sample_size"] == pytest.approx(300)

    assert "'d'" in run("fit shop tuesday.csv --items items.csv", 2)
    pd.DataFrame({"item": list("bcd"), "price": [2, 30, 4]}).to_csv("items.csv", index=False)
    assert run("ope tuesday.csv --policy shop --items items.csv --estimators is")["is"]["verdict"] == "better"
    assert run("fit shop tuesday.csv --items items.csv")["new_arms"] == ["d"]
    assert tfrl.load("shop").items.price.to_dict() == {"a": 1, "b": 2, "c": 30, "d": 4}
    write("wednesday.csv", 2, list("abd"))
    assert run("ope wednesday.csv --policy shop --estimators is iips")["is"]["verdict"] == "better"
    assert run("fit shop tuesday.csv --items items.csv --retire")["rows"] == 0
    assert tfrl.load("shop").items.index.tolist() == list("bcd")
    assert "TFLite can't run this policy" in run("export shop shop.tflite --greedy", 2)
    ends = run("export shop served --k 2")
    assert ends["outputs"]["action"]["shape"] == [None, 2] and ends["inputs"]["candidates"]["shape"] == [None, None]
