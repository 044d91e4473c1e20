"""Other Python processes, for what can't be tested in this one."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def start(*arguments, **environment):
    if arguments[0] == "-m" and arguments[1].startswith("tests."):
        arguments = "-m", "tests.tuning", *arguments[1:]
    command, environment = [sys.executable, *map(str, arguments)], os.environ | environment
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def finish(*processes, status=0):
    """Waits for them. The limit only keeps a deadlock from holding up the suite for good."""
    try:
        for process in processes:
            output, _ = process.communicate(timeout=600)
            assert process.returncode == status, output.decode(errors="replace")[-4000:]
    finally:
        for process in processes:
            process.kill()
