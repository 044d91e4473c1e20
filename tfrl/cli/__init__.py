"""The `tfrl` command. It loads TensorFlow only once it needs to, so that `--help` answers at once."""

import contextlib
import dis
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence

import tfrl
from tfrl.cli import _bandit, _evaluate, _export, _fit, _ope, _train
from tfrl.cli._flags import Parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 2 for a user's mistake, 130 after Ctrl-C, 143 after SIGTERM.

    An error that isn't tfrl's own refusal, such as one in the user's environment, is raised as it is.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(prog="tfrl", description="Reinforcement learning for TensorFlow and Keras.")
    parser.add_argument("--version", action="version", version=f"tfrl {tfrl.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    try:
        for command in (_train, _evaluate, _export, _bandit, _fit, _ope):
            command.add_command(commands, arguments)
        options = parser.parse_args(arguments)
        with _as_a_command():
            options.run(options)
    except (ValueError, TypeError, FloatingPointError, OSError, ModuleNotFoundError) as error:
        if not _is_refusal(error):
            raise
        print(f"tfrl: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        terminated = isinstance(stop, _Terminated)
        word = "terminated" if terminated else "interrupted"
        print(f"tfrl: {word}.", *getattr(stop, "__notes__", ()), file=sys.stderr)
        return 143 if terminated else 130
    return 0


def _is_refusal(error: Exception) -> bool:
    """Whether a `raise` in tfrl made this error, or a file operation of tfrl's did. Others need their traceback."""
    places = [place for place, _ in traceback.walk_tb(error.__traceback__)]
    packages = [str(place.f_globals.get("__name__")).partition(".")[0] for place in places]
    if isinstance(error, OSError):
        return set(packages) <= {"tfrl", "filelock", "pandas", *sys.stdlib_module_names}
    last = error.__traceback__
    assert last is not None
    while last.tb_next:
        last = last.tb_next
    return packages[-1] == "tfrl" and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


class _Terminated(KeyboardInterrupt):
    """SIGTERM."""


@contextlib.contextmanager
def _as_a_command() -> Iterator[None]:
    """Inside, SIGTERM unwinds as Ctrl-C does, and a warning is one line."""

    def terminate(*_: object) -> None:
        raise _Terminated

    def show(message: object, *_: object, **__: object) -> None:
        plain = re.sub(r"\x1b\[\d+m(WARN: )?", "", str(message))  # Gymnasium colours and labels its own.
        print(f"tfrl: warning: {plain}", file=sys.stderr)

    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.showwarning = show
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield
