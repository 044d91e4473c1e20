"""Settings that make a process of tests quick. Tests are small, so tracing and compiling take most of their time.

    python -m tests.tuning MODULE ARGUMENT...   runs a module with them

A variable that is set already is left alone: `XLA_FLAGS= pytest` compiles as a user's process does, and
`TF_XLA_FLAGS= pytest` uses no cache.
"""

import functools
import gc
import importlib.metadata
import os
import runpy
import sys
from pathlib import Path

import tfrl

CACHE = Path(__file__).resolve().parent.parent / ".xla_cache"


def before_tensorflow():
    gc.set_threshold(100_000)  # Tracing makes many objects, and each full collection walks all of TensorFlow's.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # Each core has a process of tests already.
    os.environ.setdefault("MPLBACKEND", "Agg")
    version = importlib.metadata.version(importlib.metadata.packages_distributions()["tensorflow"][0])
    recent = tuple(map(int, version.split(".")[:2])) >= (2, 22)  # An older XLA aborts on a flag that it lacks.
    flags = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
    if recent:  # The old emitters and one piece of code for each program also take far fewer memory maps.
        flags += [
            "--xla_cpu_opt_preset=FAST_COMPILE",
            "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
        ]
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    if recent and "TF_XLA_FLAGS" not in os.environ:
        tfrl.cache_compiled_code(CACHE)
    os.environ.setdefault("TF_XLA_FLAGS", "")  # So that no command writes to the user's own cache.


@functools.cache
def after_tensorflow():
    import keras
    import tensorflow as tf

    # Whole tracebacks show where a test failed, and filtering them slows tracing.
    tf.debugging.disable_traceback_filtering()
    keras.config.disable_traceback_filtering()
    gc.freeze()


if __name__ == "__main__":
    del sys.argv[0]
    before_tensorflow()
    after_tensorflow()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
