"""Kills a run that saves often, at random moments, and resumes it each time.

After every kill the checkpoint and the best policy must load. In the end the run must equal one that was left alone.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

COMMAND = (
    "train dqn CartPole-v1 --no-preset --backend tf --num-envs 4 --seed 0 --hidden-sizes 16 --batch-size 16 "
    "--learning-starts 100 --n-step 2 --prioritized --episodes 0 --eval-every 200 --eval-episodes 1 "
    "--checkpoint-every 20"
)


def train(*flags: object) -> None:
    from tfrl.cli import main

    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere), contextlib.redirect_stdout(nowhere):
        sys.exit(main([*COMMAND.split(), *map(str, flags)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tfrl.training"])
    import numpy as np

    import tfrl.training
    from tfrl.internal import storage

    def start(*flags: object) -> multiprocessing.process.BaseProcess:
        (process := processes.Process(target=train, args=flags)).start()
        return process

    def saved(out: Path) -> str | None:
        return storage.current_name(out / "checkpoint")

    with tempfile.TemporaryDirectory() as folder:
        killed, whole, moments, steps, torn = Path(folder, "killed"), Path(folder, "whole"), random.Random(0), 0, 0
        for life in range(kills):
            seen, process = {saved(killed)}, start("--steps", 10**9, "--out", killed, *["--resume"] * bool(life))
            while len(seen) < 3:  # Until it has compiled, and is at work.
                assert process.is_alive(), "The run ended by itself."
                seen.add(saved(killed))
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.5))
            process.kill()
            process.join()
            torn += len(list((killed / "checkpoint").iterdir())) > 3 or any(killed.rglob("*.partial"))
            before, steps = steps, int(tfrl.load(killed).env_steps)
            assert steps > before
            if (killed / "best").exists():
                tfrl.load(killed / "best")
        total = steps + 400
        for process in [start("--steps", total, "--out", killed, "--resume"), start("--steps", total, "--out", whole)]:
            process.join()
            assert process.exitcode == 0
        pairs = zip(tfrl.load(killed).trainable_variables, tfrl.load(whole).trainable_variables, strict=True)
        assert all(np.array_equal(*pair) for pair in pairs), "The weights differ."
        for table in ("episodes.csv", "evaluations.csv"):
            assert (killed / table).read_bytes() == (whole / table).read_bytes(), f"{table} differs."
    print(f"{kills} kills, {torn} of them in the middle of a write. Every checkpoint loaded.")
    print(f"After {total:,} steps, the weights and the tables equal those of a run that was never killed.")


if __name__ == "__main__":
    main()
