"""Running a contestant in a process of its own, and the peers in an environment of their own."""

import contextlib
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

HERE = Path(__file__).resolve().parent


def peers_python(name: str) -> Path:
    """The interpreter of the environment for `<name>_peers.txt`, which is set up whenever that file changes."""
    folder, wanted = HERE / ".venv" / name, HERE / f"{name}_peers.txt"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    installed = folder / wanted.name
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        print(f"Installing the peers into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, installed)
    return python


def run(python: Path | str, script: str, library: str, work: dict[str, Any]) -> Any:
    """What `script LIBRARY WORK_AS_JSON` prints last, as JSON."""
    command = [python, HERE / script, library, json.dumps(work)]
    done = subprocess.run(command, env=_environment(work), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def race(entries: dict[str, tuple[Any, ...]], repeats: int) -> dict[str, list[Any]]:
    """Each entry has the arguments of `run`, for a script that calls `take_turns`.

    One after another they start and give a first result, which is their warm-up. Then they give `repeats` more in
    turns, because a machine's speed drifts.
    """
    with contextlib.ExitStack() as stack:
        turns, results = {}, {}
        for name, entry in entries.items():
            turns[name] = stack.enter_context(_waiting(*entry))
            results[name] = [turns[name]()]
        for name in list(entries) * repeats:
            results[name].append(turns[name]())
    return results


@contextlib.contextmanager
def _waiting(python: Path | str, script: str, library: str, work: dict[str, Any]) -> Iterator[Callable[[], Any]]:
    command, pipes = [python, HERE / script, library, json.dumps(work)], dict.fromkeys(["stdin", "stdout"], PIPE)
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, env=_environment(work), stderr=errors, text=True, **pipes) as process,
    ):

        def turn() -> Any:
            print(file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                errors.seek(0)
                sys.exit(f"{library} failed:\n{errors.read()}")
            return json.loads(line)

        yield turn


def take_turns(results: Iterator[Any]) -> None:
    """Prints the next result for each line of input, and is idle in between."""
    for _ in sys.stdin:
        with contextlib.redirect_stdout(sys.stderr):
            result = next(results)
        print(json.dumps(result), flush=True)


def _environment(work: dict[str, Any]) -> dict[str, str]:
    # These two pin OpenBLAS to an older processor, which would slow only some contestants.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return environment | {"CUDA_VISIBLE_DEVICES": "-1", **work.get("environment", {})}


def median_and_range(values: list[float], form: str = ",.0f") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def peak_megabytes() -> float:
    """Of this process. It needs Linux or macOS."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    return f"{name}, {os.cpu_count()} cores"
