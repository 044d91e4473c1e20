import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfrl.internal.runtime.compiled import Compiled

ONE = np.float32(1)


def accumulator(step, operation=tf.subtract):
    total = tf.Variable(10.0)

    def function(x):
        return [tf.cond(x > 0, lambda: total.assign(operation(total, x * step)), total.read_value)]

    return Compiled(function, jit_compile=True)


def test_equal_graphs_keep_their_own_variables_and_outlive_the_first():
    first, second = accumulator(2.0), accumulator(2.0)
    assert [float(function(ONE)[0]) for function in (first, first, second)] == [8, 6, 8]
    assert len({next(iter(function._traces.values()))._program._name for function in (first, second)}) == 1
    del first
    gc.collect()
    assert float(second(ONE)[0]) == 6


def test_graphs_that_differ_deep_inside_are_not_confused():
    variants = [accumulator(2.0), accumulator(3.0), accumulator(2.0, tf.add), accumulator(2.0, lambda a, b: b - a)]
    assert [float(function(ONE)[0]) for function in variants] == [8, 7, 12, -8]


@pytest.mark.slow
def test_xla_compiles_nothing_new_for_new_counts_or_a_like_agent(tmp_path):
    """Tracing counts don't show XLA compiling again, so this counts the modules that it dumps."""
    code = """
import glob, sys
from tests import tuning
tuning.before_tensorflow(), tuning.after_tensorflow()
import numpy as np, tensorflow as tf, tfrl
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
from tests.probes import small_sac, transitions
from tfrl.testing import Match

def use(counts, **options):
    with tf.device("CPU:1"):  # The calls below must find the variables there.
        agent = small_sac(hidden_sizes=(), **options)
    for count in counts:
        agent.observe(transitions(count))
        agent.learn(count)
        agent.collect_policy.act(np.zeros((count + 8, 1)))
        tfrl.train(agent, Match(), count, progress=False)
    assert {variable.device[-5:] for variable in agent.variables} == {"CPU:1"}
    print(len(glob.glob(sys.argv[1] + "/*before_optimizations.txt")))

use([1])
use([2, 3, 7], seed=1, gamma=0.5, learning_rate=0.1, tau=0.5, gradient_steps=5)
"""
    environment = os.environ | {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_dump_to={tmp_path}"}
    environment["TF_XLA_FLAGS"] = ""  # What XLA finds in its cache, it doesn't dump.
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path], env=environment, cwd=Path(__file__).parent.parent, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    first, later = map(int, done.stdout.split())
    assert first == later > 0
