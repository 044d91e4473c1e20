"""Ctrl-C and SIGTERM, held back until a run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def held_signals(hold: bool) -> Iterator[list[int]]:
    """Gives a list that a signal is put in. Afterwards the signal takes its usual effect, as a second does at once."""
    caught: list[int] = []
    hold &= threading.current_thread() is threading.main_thread()  # No other may handle signals.
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if hold}
    usual = {number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        while usual:
            signal.signal(*usual.popitem())

    def note(number: int, _: Any) -> None:
        # Schedulers and shells may send SIGTERM twice, to a process and to its group, without meaning "now".
        if caught and number == signal.SIGINT:
            caught.clear()
            restore()
            signal.raise_signal(number)
        elif not caught:
            caught.append(number)

    for number in usual:
        signal.signal(number, note)
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
