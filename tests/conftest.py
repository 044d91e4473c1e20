import collections
import os
import signal
import statistics
from pathlib import Path

import pytest

from tests import tuning

tuning.before_tensorflow()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.


@pytest.fixture(scope="session", autouse=True)
def quick_tracing():
    tuning.after_tensorflow()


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


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would leave the files with few tests, however long, to the end.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # tf.test.TestCase has a method named test_session, which is not a test.
    items[:] = [item for item in items if item.name != "test_session"]
    slow = collections.defaultdict(list)
    for item in items:
        slow[item.path].append(item.get_closest_marker("slow") is not None)
    if hasattr(config, "workerinput"):  # With the quick files last, the workers end together.
        items.sort(key=lambda item: -statistics.fmean(slow[item.path]))
