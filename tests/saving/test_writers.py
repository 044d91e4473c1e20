"""Several writers, remote paths, permissions, and folders that misbehave."""

import concurrent.futures
import errno
import gzip
import os
import stat
import threading
from pathlib import Path

import pandas as pd
import pytest

import tfrl
from tests import processes
from tests.bandits.problems import build, rows
from tfrl.cli import main
from tfrl.logs import from_arrays


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def bandit():
    return build("BernoulliThompson")


def fit(agent, seed=0, **options):
    return tfrl.train_offline(agent, from_arrays(*rows(300, seed)), progress=False, **options)


def test_racing_saves_always_leave_one_of_them_whole():
    writers, start = [build("BernoulliThompson", action_spec=arms) for arms in (2, 3)], threading.Barrier(2)

    def save(writer, path):
        start.wait()
        writer.save(path)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for trial in range(40):
            list(pool.map(save, writers, [path := f"agent {trial // 4}"] * 2))  # Every fourth folder is new.
            assert tfrl.load(path).action_spec.maximum in (1, 2) and len(os.listdir(path)) == 3


@pytest.mark.slow
def test_a_second_run_in_a_folder_is_refused_by_name_and_changes_nothing():
    fit(build("BernoulliThompson"), out="shop")
    pd.DataFrame({"item": [0, 1], "click": 1}).to_csv("day.csv", index=False)
    first, second = tfrl.load("shop"), tfrl.load("shop")

    def intrude(*_):
        for options in ({}, {"overwrite": True}):
            with pytest.raises(ValueError, match="shop is in use by another run"):
                fit(second, 2, out="shop", **options)
        other = processes.start("-m", "tfrl", "fit", Path("shop").resolve(), Path("day.csv").resolve())
        assert b"in use by another run" in other.communicate(timeout=600)[0] and other.returncode == 2

    fit(first, 1, out="shop", callbacks=intrude, callback_every=600)
    with pytest.raises(ValueError, match="has gone on since this agent was loaded"):
        fit(second, 2, out="shop")
    assert (int(second.env_steps), int(tfrl.load("shop").env_steps)) == (300, 600)


def test_fit_does_not_replace_a_save_that_changed_while_it_read_its_log(bandit, monkeypatch, capsys):
    bandit.save("plain")
    pd.DataFrame({"item": [0, 1], "click": 1}).to_csv("day.csv", index=False)
    scan = tfrl.logs.scan
    monkeypatch.setattr(tfrl.logs, "scan", lambda *a, **k: bandit.save("plain") or scan(*a, **k))
    assert main(["fit", "plain", "day.csv"]) == 2 and "Another run has saved" in capsys.readouterr().err


@pytest.mark.parametrize("address", ["gs://bucket/x.csv", Path("s3://bucket/x.csv")])
def test_a_remote_address_is_refused(bandit, address, capsys):
    calls = [bandit.save, lambda path: tfrl.export(bandit.policy, path), lambda path: fit(bandit, out=path)]
    for call in [*calls, from_arrays(*rows(3)).write, tfrl.load, tfrl.logs.read]:
        with pytest.raises(ValueError, match=r"(gs|s3):// address.*only local"):
            call(address)
    assert main(["train", "ppo", "CartPole-v1", "--out", str(address)]) == 2 and "local" in capsys.readouterr().err
    assert not os.listdir()


def test_long_names_and_saves_inside_a_run(bandit):
    fit(build("BernoulliThompson"), out="a", callbacks=lambda agent, _: agent.save("a/run"), callback_every=300)
    bandit.save("x" * 250)
    assert [int(tfrl.load(path).env_steps) for path in ("a/run", "x" * 250)] == [300, 0]


def test_a_tilde_is_the_home_folder(bandit, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    bandit.save("~/agent")
    assert os.listdir() == ["home"] and tfrl.load("~/agent").action_spec == bandit.action_spec


def test_private_files_stay_private_and_a_link_stays_a_link(bandit):
    from_arrays(*rows(3)).write("log.csv.gz")
    bandit.save("agent")
    Path("latest.csv.gz").symlink_to("log.csv.gz")
    for file in [Path("log.csv.gz"), *Path("agent").iterdir()]:
        file.chmod(0o600)
    from_arrays(*rows(5)).write("latest.csv.gz")
    bandit.save("agent")
    assert {stat.S_IMODE(file.stat().st_mode) for file in [Path("log.csv.gz"), *Path("agent").iterdir()]} == {0o600}
    assert (
        Path("latest.csv.gz").is_symlink() and len(gzip.decompress(Path("log.csv.gz").read_bytes()).split(b"\n")) == 7
    )


@pytest.mark.slow
def test_the_next_write_removes_what_killed_ones_left_but_not_a_live_draft(bandit, tmp_path):
    code = """
import os, sys, tfrl
os.chdir(sys.argv[1])
def export_and_die(_):
    os.fsync = lambda _: os._exit(9)
    tfrl.export(tfrl.bandits.BernoulliThompson(2).policy, "serving/1")
os.fsync = export_and_die
tfrl.logs.from_arrays(None, [0], [1]).write("logs/1.csv")
"""
    processes.finish(processes.start("-c", code, tmp_path), status=9)
    assert os.listdir("logs") and os.listdir("serving")
    tfrl.export(bandit.policy, "serving/2")
    with tfrl.internal.files.staged(Path("logs/3.txt")) as draft:
        draft.write_text("under way")
        from_arrays(*rows(3)).write("logs/2.csv")
    assert (sorted(os.listdir("logs")), os.listdir("serving")) == (["2.csv", "3.txt"], ["2"])


def test_a_drive_that_cannot_sync_a_folder(bandit, monkeypatch):
    def fsync(descriptor, real=os.fsync):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    bandit.save("agent")
    assert tfrl.load("agent").action_spec == bandit.action_spec


def test_a_folder_with_only_a_file_managers_notes(bandit):
    Path(".DS_Store").write_text("icons")
    bandit.save(".")
    assert tfrl.load(".").action_spec == bandit.action_spec and Path(".DS_Store").read_text() == "icons"


@pytest.mark.parametrize("closed_again", [True, False])
def test_a_table_that_is_open_in_a_spreadsheet(monkeypatch, recwarn, closed_again):
    def refusing(real):
        def call(first, target, **options):
            if Path(target).name == "updates.csv":
                raise PermissionError(errno.EACCES, "The file is in use")
            return real(first, target, **options)

        return call

    def spreadsheet(agent, metrics):
        if metrics.env_steps == 100:
            patch.setattr(os, "replace", refusing(os.replace))
            patch.setattr(pd.DataFrame, "to_csv", refusing(pd.DataFrame.to_csv))
        elif metrics.env_steps == 250 and closed_again:
            patch.undo()

    with monkeypatch.context() as patch:
        fit(build("BernoulliThompson"), out="run", checkpoint_every=50, callbacks=spreadsheet, callback_every=50)
    assert int(tfrl.load("run").env_steps) == 300
    assert pd.read_csv("run/updates.csv").env_steps.tolist() == list(range(50, 301 if closed_again else 101, 50))
    assert any("updates.csv is out of date" in str(warning.message) for warning in recwarn) != closed_again
