"""Starting TensorFlow without its log lines."""

import contextlib
import os
import sys
from collections.abc import Iterator

from tfrl.internal.xla_cache import cache_compiled_code


def import_tensorflow() -> None:
    """Imports TensorFlow, and starts its devices and XLA. Set `TF_CPP_MIN_LOG_LEVEL=0` to see what it logs."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if "TF_XLA_FLAGS" not in os.environ:
        with contextlib.suppress(OSError, ValueError):  # Without a cache it only starts more slowly.
            cache_compiled_code()
    with quietly():
        import tensorflow as tf

        from tfrl.internal.runtime.devices import where_xla_runs

        with where_xla_runs():
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.ones(()))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Some lines are written by C++ whatever that setting says, so only the descriptor stops them."""
    sys.stderr.flush()
    stderr = os.dup(2)
    try:
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(stderr, 2)
        os.close(stderr)


def search_this_folder() -> None:
    """A user's module may be in the working folder, where `python -m tfrl` would find it too."""
    if (folder := os.getcwd()) not in sys.path:
        sys.path.append(folder)
