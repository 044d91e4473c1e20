import gc
import os
import signal
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Tests are small, so compiling takes most of their time. This leaves XLA as it is, and turns off LLVM's optimiser.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # Each core has a process of tests already.
os.environ.setdefault("MPLBACKEND", "Agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
gc.set_threshold(100_000)  # Tracing makes many objects, and each full collection walks all of TensorFlow's.


@pytest.fixture(scope="session", autouse=True)
def whole_tracebacks():
    """They show where a test failed, and filtering them slows tracing."""
    import keras
    import tensorflow as tf

    tf.debugging.disable_traceback_filtering()
    keras.config.disable_traceback_filtering()


@pytest.fixture(scope="session", autouse=True)
def nothing_compiled_is_for_a_cpu_only():
    """Every new program that a test makes, for XLA or as a plain graph, must be one that a GPU could run."""
    from tests.gpu_audit import obstacles
    from tfrl.internal.runtime import programs

    def audited(program, function, *, xla, start=programs.Program.__init__):
        known = len(programs._shared)
        start(program, function, xla=xla)
        assert (xla and len(programs._shared) == known) or not obstacles(function, xla=xla)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs.Program, "__init__", audited)
        yield


@pytest.fixture
def public_data():
    """The folder with obd/ and rllib/, which are other people's files and not part of this project."""
    folder = Path(os.environ.get("TFRL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.exists():
        pytest.skip("The public logs are absent. Set TFRL_DATA to their folder.")
    return folder


def pytest_collection_modifyitems(items):
    # tf.test.TestCase has a method named test_session, which is not a test.
    items[:] = [item for item in items if item.name != "test_session"]
