"""Starting TensorFlow without its log lines."""

import os
import sys


def import_tensorflow() -> None:
    """Imports TensorFlow, and starts its devices and XLA. Set `TF_CPP_MIN_LOG_LEVEL=0` to see what it logs."""
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    # Some lines are written by C++ before it reads that setting, so only the descriptor stops them.
    sys.stderr.flush()
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.ones(()))
    finally:
        sys.stderr.flush()
        os.dup2(stderr, 2)
        os.close(stderr)
