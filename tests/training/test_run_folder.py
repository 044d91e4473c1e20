import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import build, contexts, rows, snapshot
from tests.probes import SIGNS, Counter, same, small, small_sac, stored, values
from tfrl.envs import TableBandit, make
from tfrl.logs import from_arrays
from tfrl.testing import GraphMatch, Probe


def train(agent, env, steps, **options):
    return tfrl.train(agent, env, steps, progress=False, **options)


def collector(*spec):
    return small_sac(*spec, learning_starts=10**6)


def scalars(out, tag):
    (file,) = (out / "tensorboard").iterdir()
    events = [tf.compat.v1.Event.FromString(record.numpy()) for record in tf.data.TFRecordDataset(str(file))]
    return [(event.step, value.simple_value) for event in events for value in event.summary.value if value.tag == tag]


RUNS = {
    "off-policy": lambda: (
        small(tfrl.agents.BootstrappedDQN, action_spec=SIGNS, num_heads=2, n_step=2, prioritized=True, train_every=7),
        make(GraphMatch(SIGNS), 3),
    ),
    "on-policy": lambda: (small(tfrl.agents.PPO, rollout_steps=4, epochs=1), make(GraphMatch(), 3, seed=5)),
    "bandit": lambda: (build("LinUCB"), TableBandit(contexts(9), np.eye(9, 4), seed=0, num_envs=3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", RUNS)
def test_a_run_that_died_and_was_resumed_equals_one_that_did_not(kind, tmp_path):
    whole, died = tmp_path / "whole", tmp_path / "died"

    def leave_as_a_crash_would(agent, metrics):
        if metrics.env_steps == 45:
            shutil.copytree(whole, died)
            with open(died / "episodes.csv", "a") as table:
                table.write("99,1,1\n12")

    agent, env = RUNS[kind]()
    train(agent, env, 90, out=whole, checkpoint_every=31, callbacks=leave_as_a_crash_would, callback_every=45)
    resumed = tfrl.load(died)
    assert int(resumed.env_steps) == 33
    train(resumed, RUNS[kind]()[1], 57, out=died)
    assert same(values(resumed.policy.variables), values(agent.policy.variables))
    assert (died / "episodes.csv").read_text() == (whole / "episodes.csv").read_text()
    assert scalars(died, "train/episode_return") == scalars(whole, "train/episode_return") != []


@pytest.mark.slow
def test_a_run_folder_grows_with_its_agent_and_is_replaced_only_when_asked(tmp_path):
    agent, out = collector(), tmp_path / "new" / "run"
    train(agent, Probe(), 2, out=out, eval_env=Probe())
    train(agent, Probe(), 3, out=str(out))
    assert pd.read_csv(out / "episodes.csv").env_steps.tolist() == [1, 2, 3, 4, 5]
    assert scalars(out, "train/episode_return") == [(step, 1) for step in range(1, 6)]
    run = json.loads((out / "run.json").read_text())
    assert (run["format_version"], run["agent"], run["config"]["hidden_sizes"]) == (1, "SAC", [16])
    assert (out / "curve.png").read_bytes().startswith(b"\x89PNG")

    (out / "notes.txt").write_text("mine")
    other, stale = collector(), tfrl.load(out / "best")
    for stranger, folder in [(other, out), (stale, out)]:
        with pytest.raises(ValueError, match="holds another run"):
            train(stranger, Probe(), 1, out=folder)
    with pytest.raises(ValueError, match="not a run folder"):
        train(other, Probe(), 1, out=out / "best", overwrite=True)
    with pytest.raises(ValueError, match="doesn't fit"):
        train(other, Counter(), 1, out=out, overwrite=True)
    assert int(tfrl.load(out).env_steps) == 5
    train(other, Probe(), 1, out=out, overwrite=True)
    assert {path.name for path in out.iterdir()} == {
        *("run.json", "checkpoint", "episodes.csv", "step_metrics.csv", "curve.png", "tensorboard", "notes.txt")
    }
    assert len(pd.read_csv(out / "episodes.csv")) == int(tfrl.load(out).env_steps) == 1
    (out / "checkpoint" / "notes.txt").write_text("mine")
    (out / "checkpoint" / "agent.json").write_text("damaged")
    train(agent, Probe(), 1, out=out, overwrite=True)
    assert int(tfrl.load(out).env_steps) == 6 and (out / "checkpoint" / "notes.txt").exists()


def test_a_run_does_not_replace_a_save_that_was_put_in_its_place(tmp_path):
    def intrude(agent, metrics):
        collector().save(tmp_path / "checkpoint")

    with pytest.raises(FileExistsError, match="Another run"):
        train(collector(), Probe(), 1, out=tmp_path, callbacks=intrude, callback_every=1)
    assert int(tfrl.load(tmp_path).env_steps) == 0


def test_checkpoints_fall_due_on_each_crossing_or_by_the_clock(tmp_path, monkeypatch):
    def saved_steps(out, **options):
        seen = []

        def look(agent, metrics):
            seen.append(int(tfrl.internal.storage.read(out / "checkpoint").arrays["agent/env_steps"]))

        train(collector(), make(Probe, 4), 24, out=out, callbacks=look, callback_every=4, **options)
        return seen

    assert saved_steps(tmp_path / "a", checkpoint_every=10) == [0, 0, 12, 12, 20, 20]
    assert saved_steps(tmp_path / "b") == [0] * 6
    monkeypatch.setattr("tfrl.training.run_folder._SECONDS", 0)
    assert saved_steps(tmp_path / "c")[0] == 4


@pytest.mark.slow
def test_the_best_policy_is_kept_across_a_resume_and_evaluating_leaves_no_trace(tmp_path):
    scores, seen = iter([1, 3, 2, 0, 2, 4]), []
    judged = {"eval_env": Probe(reward=lambda action: next(scores)), "eval_every": 4, "eval_episodes": 1}
    watch = {"callbacks": lambda _, metrics: seen.append(metrics.get("evaluation_return")), "callback_every": 3}
    history = train(agent := collector(), Probe(), 14, out=tmp_path, **judged, **watch)
    assert history.evaluations[["env_steps", "mean_return"]].values.tolist() == [[4, 1], [8, 3], [12, 2], [14, 0]]
    assert seen == [None, 1, 3, 2]
    train(plain := collector(), Probe(), 14)
    assert same(values(agent.policy.variables), values(plain.policy.variables)) and same(stored(agent), stored(plain))
    train(resumed := tfrl.load(tmp_path), Probe(), 2, out=tmp_path, **judged)
    assert int(tfrl.load(tmp_path / "best").env_steps) == 8
    train(resumed, Probe(), 4, out=tmp_path, **judged)
    assert int(tfrl.load(tmp_path / "best").env_steps) == 20
    assert pd.read_csv(tmp_path / "evaluations.csv").mean_return.tolist() == [1, 3, 2, 0, 2, 4]


def test_resuming_on_gymnasium_starts_episodes_that_repeat_none(tmp_path):
    train(collector(Counter.observation_space), make(Counter, seed=0, lengths=(4, 5)), 6, out=tmp_path)
    train(agent := tfrl.load(tmp_path), make(Counter, 2, seed=0, lengths=(4, 5)), 4, out=tmp_path)
    names, steps = stored(agent).observation.T
    assert len(set(names)) == 4 and steps.tolist() == [0, 1, 2, 3, 0, 1, 0, 0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_step_and_the_save(number, tmp_path):
    calls, saved = [], []

    def reward(action):
        calls.append(action)
        if len(calls) == 3:
            os.kill(os.getpid(), number)
        return 1.0

    def usual(*_):
        saved.append(int(tfrl.load(tmp_path).env_steps))

    before = signal.signal(number, usual)
    try:
        train(collector(), Probe(reward=reward), 100, out=tmp_path)
        assert saved == [3] and signal.getsignal(number) is usual
    finally:
        signal.signal(number, before)


def test_a_second_ctrl_c_gets_out_of_a_step(tmp_path):
    def reward(action):
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        pytest.fail("The step went on.")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(collector(), Probe(reward=reward), 100, out=tmp_path)
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_bandit_goes_on_in_the_middle_of_a_log_and_knows_one_that_it_has_had(tmp_path):
    log, stop = from_arrays(*rows(900)), {"callbacks": lambda *_: False, "callback_every": 300, "progress": False}
    whole, split = (build("LinUCB", forgetting=0.5) for _ in range(2))
    tfrl.train_offline(whole, log, **stop | {"callbacks": lambda *_: True})
    tfrl.train_offline(split, log, out=tmp_path, **stop)
    tfrl.train_offline(split := tfrl.load(tmp_path), log, out=tmp_path, **stop | {"callbacks": lambda *_: True})
    assert snapshot(split) == snapshot(whole)
    assert pd.read_csv(tmp_path / "updates.csv").env_steps.tolist() == [300, 600, 900]
    tfrl.train_offline(again := tfrl.load(tmp_path), log, progress=False)
    assert snapshot(again) == snapshot(whole)


@pytest.mark.parametrize(
    "run", sorted(Path(__file__).parents[1].glob("saving/version_*/run")), ids=lambda run: run.parent.name
)
def test_a_run_folder_of_each_format_version_goes_on(run, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    assert int(tfrl.load(out / "best").env_steps) == 14
    train(agent := tfrl.load(out), env := make(GraphMatch(), 2), 0, out=out)
    assert int(agent.buffer.num_frames()) == 6 and env.steps_taken == 7
    for name in ("episodes.csv", "evaluations.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(out / name), pd.read_csv(run / name))
    (out / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match="newer tfrl"):
        tfrl.load(out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint_every": 5}, "checkpoint_every needs out"),
        ({"eval_every": 5}, "eval_every needs eval_env"),
        ({"eval_env": Counter()}, "doesn't fit the environment"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        train(collector(), Probe(), 1, **options)
