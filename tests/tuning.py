"""Settings that make a process of tests quick. Tests are small, so tracing and compiling take most of their time.

    python -m tests.tuning MODULE ARGUMENT...   runs a module with them

A variable that is set already is left alone: `XLA_FLAGS= pytest` compiles as a user's process does, and
`TF_XLA_FLAGS= pytest` uses no cache.
"""

import functools
import gc
import hashlib
import importlib.metadata
import os
import platform
import re
import runpy
import shutil
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".xla_cache"
CACHE_BYTES = 2 * 10**9
_INHERITED = "TF_XLA_FLAGS" in os.environ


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
    if recent and sys.platform == "linux":
        os.environ.setdefault("TF_XLA_FLAGS", _cache_flags(version))


@functools.cache
def after_tensorflow():
    import keras
    import tensorflow as tf

    # Whole tracebacks show where a test failed, and filtering them slows tracing.
    tf.debugging.disable_traceback_filtering()
    keras.config.disable_traceback_filtering()
    gc.freeze()


def trim_cache():
    """XLA never removes an entry. Only the process that has chosen the cache empties it, before its tests start."""
    if not _INHERITED and sum(file.stat().st_size for file in CACHE.glob("*/*")) > CACHE_BYTES:
        shutil.rmtree(CACHE)


def _cache_flags(version):
    """The cache holds machine code. XLA writes an entry apart and then renames it, so processes can share a folder."""
    features = re.findall(r"(?m)^(?:flags|Features|model name)\s*:.*", Path("/proc/cpuinfo").read_text())[:2]
    key = repr((platform.machine(), features, os.environ["XLA_FLAGS"]))
    folder = CACHE / f"{version}-{hashlib.sha256(key.encode()).hexdigest()[:9]}"
    return f'--tf_xla_persistent_cache_directory="{folder}" --tf_xla_persistent_cache_device_types=CPU'


if __name__ == "__main__":
    del sys.argv[0]
    before_tensorflow()
    after_tensorflow()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
