"""Lets two processes write to one folder at the same moment, again and again. No save may be lost.

In one kind of race both save a bandit. In the other both load a run, and go on in its folder with a log of their own.
"""

import argparse
import collections
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import Any

ROWS = 50


def writer(number: int, folder: Path, races: int, barrier: Any, results: Any) -> None:
    import numpy as np

    import tfrl

    own = tfrl.bandits.BernoulliThompson(2 + number)
    for race in range(races):
        barrier.wait()
        own.save(folder / f"save {race // 2}")  # Every other folder is new.
        barrier.wait()
        results.put(f"saved by writer {int(tfrl.load(folder / f'save {race // 2}').action_spec.maximum) - 1}")

        rng = np.random.default_rng([number, race])
        log, bandit = tfrl.logs.from_arrays(None, np.arange(ROWS) % 2, rng.random(ROWS)), tfrl.load(folder / "run")
        barrier.wait()
        try:
            tfrl.train_offline(bandit, log, progress=False, out=folder / "run")
            results.put("learnt")
        except ValueError as refusal:
            results.put("refused" if "another run" in str(refusal) else str(refusal))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--races", type=int, default=200)
    races = parser.parse_args().races
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tfrl

    processes = multiprocessing.get_context("spawn")
    barrier, results = processes.Barrier(2, timeout=120), processes.Queue()
    with tempfile.TemporaryDirectory() as name:
        folder, first = Path(name), tfrl.logs.from_arrays(None, [0, 1], [0, 1])
        tfrl.train_offline(tfrl.bandits.BernoulliThompson(2), first, progress=False, out=folder / "run")
        writers = [processes.Process(target=writer, args=(i, folder, races, barrier, results)) for i in range(2)]
        for process in writers:
            process.start()
        found = collections.Counter(results.get(timeout=120) for _ in range(4 * races))
        for process in writers:
            process.join()
        assert found["learnt"] == found["refused"] == races, found
        assert int(tfrl.load(folder / "run").env_steps) == len(first) + ROWS * races, "A log was lost."
        assert not list(folder.rglob(".*")), "Drafts or lock files were left."
    wins = " and ".join(str(found[f"saved by writer {i}"] // 2) for i in range(2))
    print(f"{races} races to save: every folder loaded, and the two writers were last in {wins}.")
    print(f"{races} races to go on with a run: each time one was refused by name, and the other's log was learnt.")


if __name__ == "__main__":
    main()
